//! The hook's entries in a project's `constraint-dependencies`.

use std::path::{Path, PathBuf};

use mlpkg_index::{Context, Error, Name, Result, text};
use toml_edit::Document;

use super::COMMAND;
use crate::{marked::Marked, read_user_file};

const KEY: &str = "constraint-dependencies";
/// Tells the hook's entries from those that the user put among them.
const MARK: &str = "# mlpkg";

/// The names that its `pyproject.toml` lists.
pub(super) fn dependencies(folder: &Path) -> Result<Vec<Name>> {
    let file = folder.join("pyproject.toml");
    let read = || Ok::<toml::Table, Error>(text::decode(&read_user_file(&file)?)?.parse()?);
    let document = file.exists().then(read).transpose().context(|| format!("cannot read {}", file.display()))?;
    let listed =
        document.iter().filter_map(|document| document.get("project")?.get("dependencies")?.as_array()).flatten();
    Ok(listed
        .filter_map(|line| Some(Name::from(&mlpkg_index::requirement::parse(line.as_str()?).ok()?.name)))
        .collect())
}

/// `uv lock` reads only `pyproject.toml`, and `uv pip` reads `uv.toml` in its place where there is one.
pub(super) fn set(folder: &Path, constraints: Option<&Vec<String>>) -> Result<(Vec<PathBuf>, bool)> {
    let (project, settings) =
        (std::path::absolute(folder.join("pyproject.toml"))?, std::path::absolute(folder.join("uv.toml"))?);
    let files = [
        (project.exists(), project.clone(), &["tool", "uv"][..]),
        (settings.exists() || !project.exists(), settings, &[]),
    ];
    let mut edited = Vec::new();
    for (_, file, table) in files.into_iter().filter(|(is_read, ..)| *is_read) {
        edited.push((edit(&file, table, constraints).context(|| format!("cannot change {}", file.display()))?, file));
    }
    let changes = edited.iter_mut().map(|(marked, _)| marked.save()).collect::<Result<Vec<_>>>()?;
    Ok((edited.into_iter().map(|(_, file)| file).collect(), changes.contains(&true)))
}

/// All that the file says apart from the constraints, which an edit must leave as it is.
fn meaning(bytes: &[u8], table: &[&str]) -> Result<toml::Value> {
    fn strip(own: &mut toml::Table, path: &[&str]) {
        let Some((name, rest)) = path.split_first() else { return drop(own.remove(KEY)) };
        if let Some(inner) = own.get_mut(*name).and_then(toml::Value::as_table_mut) {
            strip(inner, rest);
            inner.is_empty().then(|| own.remove(*name));
        }
    }
    let mut document = text::decode(bytes)?.parse()?;
    strip(&mut document, table);
    Ok(document.into())
}

fn edit(file: &Path, table: &[&str], constraints: Option<&Vec<String>>) -> Result<Marked> {
    let mut marked = Marked::read(file, COMMAND)?;
    let before = meaning(&marked.bytes, table)?;
    marked.replace_block(|lines| {
        let others = Vec::from_iter(lines.iter().copied().filter(|line| !line.trim_ascii().ends_with(MARK.as_bytes())));
        let has_own = others.iter().any(|line| line.iter().any(|byte| b"\"'".contains(byte)));
        if has_own { others.concat() } else { Vec::new() }
    })?;
    if let Some(constraints) = constraints {
        let (start, text) = (marked.start(), text::decode(&marked.bytes)?);
        let entries: String =
            constraints.iter().map(|line| format!("    {}, {MARK}\n", toml::Value::from(line.as_str()))).collect();
        let (document, whole) = (Document::parse(&text)?, format!("{KEY} = [\n{entries}]\n"));
        let own = table.iter().try_fold(document.as_item(), |item, name| item.get(name));
        let header = own.and_then(|own| own.as_table().filter(|own| !own.is_implicit())?.span());
        let (at, body) = match (own.and_then(|own| own.get(KEY)?.span()), header) {
            (Some(list), _) => (list.start + 1, entries),
            _ if table.is_empty() => (0, whole),
            (None, Some(header)) => {
                (text[header.start..].find('\n').map_or(text.len(), |end| header.start + end + 1), whole)
            }
            (None, None) => (text.len(), format!("[{}]\n{whole}", table.join("."))),
        };
        marked.insert(start + at, &body);
    }
    if meaning(&marked.bytes, table).ok() != Some(before) {
        return Err(Error::failed("that would change other settings in it")
            .hint("give uv's settings a [tool.uv] header of their own, and keep yours outside the block of mlpkg's"));
    }
    Ok(marked)
}
