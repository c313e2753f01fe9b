//! The hook's entries in a project's `constraint-dependencies`.

use std::path::{Path, PathBuf};

use mlpkg_index::{Context, Error, Name, Result, text};
use mlpkg_system::{
    files::{self, quoted},
    user_file::{self, Edits},
};
use toml_edit::Document;

use super::COMMAND;
use crate::marked_block::MarkedBlock;

const KEY: &str = "constraint-dependencies";
/// Tells the hook's entries from those that the user put among them.
const MARK: &str = "# mlpkg";

fn read_project(folder: &Path) -> Result<Option<toml::Table>> {
    let file = folder.join("pyproject.toml");
    let read = || user_file::read_if_present(&file)?.map(|bytes| Ok(text::decode(&bytes)?.parse()?)).transpose();
    let document: Result<_> = read();
    document.context(|| format!("cannot read {}", file.display()))
}

/// The names that its `pyproject.toml` lists.
pub(super) fn dependencies(folder: &Path) -> Result<Vec<Name>> {
    let document = read_project(folder)?;
    let listed =
        document.iter().filter_map(|document| document.get("project")?.get("dependencies")?.as_array()).flatten();
    Ok(listed
        .filter_map(|line| Some(Name::from(&mlpkg_index::requirement::parse(line.as_str()?).ok()?.name)))
        .collect())
}

/// uv reads the nearest directory's settings alone. Fails if the hook's would take the place of some further up.
pub(super) fn require_own_settings(folder: &Path) -> Result<()> {
    let folder = files::real(folder);
    for directory in folder.ancestors() {
        // uv passes over a project further up that it cannot read.
        let project = read_project(directory).ok().flatten().unwrap_or_default();
        let in_project = project.get("tool").and_then(|tool| tool.get("uv"));
        let file = directory.join(if directory.join("uv.toml").exists() { "uv.toml" } else { "pyproject.toml" });
        if in_project.is_none() && file.ends_with("pyproject.toml") {
            continue;
        }
        if directory == folder {
            return Ok(());
        }
        let error =
            Error::failed(format!("a hook in {} would hide uv's settings in {}", folder.display(), file.display()));
        return Err(match in_project.and_then(|settings| settings.get("workspace")) {
            Some(_) => error.hint(format!("hook the workspace: mlpkg hook pip --project {}", quoted(directory))),
            None => error.hint("copy them into a uv.toml of the project's own, then run the command again"),
        });
    }
    Ok(())
}

/// `uv lock` reads only `pyproject.toml`, and `uv pip` reads `uv.toml` in its place where there is one.
pub(super) fn set(folder: &Path, constraints: Option<&Vec<String>>, edits: &mut Edits) -> Result<Vec<PathBuf>> {
    let project = std::path::absolute(folder.join("pyproject.toml"))?;
    let settings = std::path::absolute(folder.join("uv.toml"))?;
    let files = [
        (project.exists(), project.clone(), &["tool", "uv"][..]),
        (settings.exists() || !project.exists(), settings, &[]),
    ];
    let mut edited = Vec::new();
    for (_, file, table) in files.into_iter().filter(|(is_read, ..)| *is_read) {
        let saved = edit(&file, table, constraints).and_then(|marked| marked.save(edits));
        saved.context(|| format!("cannot change {}", file.display()))?;
        edited.push(file);
    }
    Ok(edited)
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

/// What is left of the block without the hook's entries, and without the list if it has no others.
fn users_lines(lines: &[&[u8]], keeps_header: bool) -> Vec<u8> {
    let is_hooks = |line: &[u8]| {
        line.trim_ascii().ends_with(MARK.as_bytes()) || (!keeps_header && line.trim_ascii() == b"[tool.uv]")
    };
    let mut kept = Vec::from_iter(lines.iter().copied().filter(|line| !is_hooks(line)));
    let opening = format!("{KEY} = [");
    if let Some(at) =
        kept.windows(2).position(|pair| pair[0].trim_ascii() == opening.as_bytes() && pair[1].trim_ascii() == b"]")
    {
        kept.drain(at..at + 2);
    }
    kept.concat()
}

/// The text of a `pyproject.toml` without the hook's entries.
pub(crate) fn without_hook(file: &Path) -> Result<String> {
    let text = text::decode(&user_file::read(file)?)?;
    Ok(text.split_inclusive('\n').filter(|line| !line.trim_end().ends_with(&format!(", {MARK}"))).collect())
}

fn edit(file: &Path, table: &[&str], constraints: Option<&Vec<String>>) -> Result<MarkedBlock> {
    let mut marked = MarkedBlock::read(file, COMMAND)?;
    let before = meaning(&marked.bytes, table)?;
    let hooked = marked.bytes.clone();
    // The header goes too, unless lines that the user added need it.
    for keeps_header in [false, true] {
        marked.bytes.clone_from(&hooked);
        marked.replace_block(|lines| users_lines(lines, keeps_header))?;
        if meaning(&marked.bytes, table).is_ok_and(|after| after == before) {
            break;
        }
    }
    if let Some(constraints) = constraints {
        let start = marked.start();
        let text = text::decode(&marked.bytes)?;
        let entries: String =
            constraints.iter().map(|line| format!("    {}, {MARK}\n", toml::Value::from(line.as_str()))).collect();
        let document = Document::parse(&text)?;
        let whole = format!("{KEY} = [\n{entries}]\n");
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
