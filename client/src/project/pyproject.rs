//! Reads what a `pyproject.toml` needs: its dependencies, extras and groups.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use mlpkg_index::{Context, Error, Name, Result, requirement};
use serde_json::Value as Json;

use super::{
    Declared, Part,
    document::{at, switch_at, table_at, text_at, texts_at},
    uv_sources::UvSources,
};

/// Among the needs of a project that is a package too.
pub(super) const ITSELF: &str = "-e .";

/// A part's own requirements, and the other parts that it takes in.
#[derive(Default)]
struct Listed {
    lines: Vec<String>,
    includes: Vec<Part>,
}

struct Reader<'a> {
    name: Option<Name>,
    sources: UvSources<'a>,
    declared: Declared,
}

impl Reader<'_> {
    fn list(&mut self, items: &Json, part: Option<&Part>) -> Result<Listed> {
        let mut listed = Listed::default();
        for item in items.as_array().ok_or_else(|| Error::usage("it must be a list in [ ]"))? {
            if let Some(group) = text_at(item, "include-group")? {
                listed.includes.push(Part::Group(group.parse()?));
                continue;
            }
            let line = item.as_str().ok_or_else(|| Error::usage("each requirement must be text in quotes"))?.trim();
            // Its URL may hold variables, which are filled in later.
            if line.split(';').next().is_some_and(|head| head.contains('@')) {
                listed.lines.push(line.to_owned());
                continue;
            }
            let needed = requirement::parse(line).context(|| format!("`{line:.200}` is no requirement"))?;
            if Some(Name::from(&needed.name)) == self.name {
                for extra in &needed.extras {
                    listed.includes.push(Part::Extra(extra.as_ref().parse()?));
                }
                continue;
            }
            listed.lines.extend(self.sources.lines_for(&needed, part, &mut self.declared.indexes)?);
        }
        Ok(listed)
    }
}

/// With those of all that it includes. A cycle adds nothing.
fn flatten(own: &Listed, all: &BTreeMap<Part, Listed>) -> Result<Vec<String>> {
    let mut lines = own.lines.clone();
    let mut seen = BTreeSet::new();
    let mut queue = Vec::from_iter(&own.includes);
    while let Some(part) = queue.pop() {
        let listed =
            all.get(part).ok_or_else(|| Error::usage(format!("it includes the {part}, which is not there")))?;
        if seen.insert(part) {
            lines.extend(listed.lines.iter().cloned());
            queue.extend(&listed.includes);
        }
    }
    Ok(lines)
}

fn default_groups(document: &Json, known: &BTreeMap<Part, Vec<String>>) -> Result<BTreeSet<Part>> {
    const KEY: &str = "tool.uv.default-groups";
    let names = match at(document, KEY) {
        Json::Null => vec![Part::DEV.to_owned()],
        Json::String(word) if word.eq_ignore_ascii_case("all") => {
            return Ok(known.keys().filter(|part| matches!(part, Part::Group(_))).cloned().collect());
        }
        _ => texts_at(document, KEY)?,
    };
    let mut groups = names.iter().map(|name| name.parse().map(Part::Group)).collect::<Result<BTreeSet<_>>>()?;
    groups.retain(|group| known.contains_key(group));
    Ok(groups)
}

pub(super) fn declared(folder: &Path, document: &Json) -> Result<Declared> {
    let name = text_at(document, "project.name")?.map(str::parse).transpose()?;
    let mut reader = Reader { name, sources: UvSources::new(folder, document), declared: Declared::default() };
    let mut lists = Vec::new();
    for (name, items) in table_at(document, "project.optional-dependencies")? {
        lists.push((Part::Extra(name.parse()?), items));
    }
    for (name, items) in table_at(document, "dependency-groups")? {
        lists.push((Part::Group(name.parse()?), items));
    }
    let of_uv = at(document, "tool.uv.dev-dependencies");
    if !of_uv.is_null() {
        lists.push((Part::Group(Part::DEV.parse()?), of_uv));
    }
    let mut parts = BTreeMap::<Part, Listed>::new();
    for (part, items) in lists {
        let listed = reader.list(items, Some(&part)).context(|| format!("in the {part}"))?;
        let all = parts.entry(part).or_default();
        all.lines.extend(listed.lines);
        all.includes.extend(listed.includes);
    }
    let own = match at(document, "project.dependencies") {
        Json::Null => Listed::default(),
        items => reader.list(items, None).context(|| "in `project.dependencies`")?,
    };

    let mut declared = reader.declared;
    declared.packages = flatten(&own, &parts)?;
    for (part, listed) in &parts {
        declared.parts.insert(part.clone(), flatten(listed, &parts).context(|| format!("in the {part}"))?);
    }
    // Only its build tells what a project with dynamic dependencies needs.
    let is_dynamic = texts_at(document, "project.dynamic")?.iter().any(|key| key.eq_ignore_ascii_case("dependencies"));
    if switch_at(document, "tool.uv.package")?.unwrap_or(is_dynamic || !at(document, "build-system").is_null()) {
        declared.packages.push(ITSELF.to_owned());
    }
    declared.default_parts = default_groups(document, &declared.parts)?;
    declared.constraints = texts_at(document, "tool.uv.constraint-dependencies")?;
    declared.overrides = texts_at(document, "tool.uv.override-dependencies")?;
    Ok(declared)
}
