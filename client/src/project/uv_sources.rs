//! `[tool.uv.sources]`: where a project takes a package from, in place of the usual index.

use std::{collections::BTreeMap, path::Path};

use mlpkg_index::{Context, Error, Name, Result, catalog, requirement};
use mlpkg_system::files;
use pep508_rs::{MarkerTree, Requirement};
use serde_json::Value as Json;

use super::{
    PYPROJECT, Part,
    document::{self, at, list_at, switch_at, table_at, text_at, texts_at},
};

pub(super) struct UvSources<'a> {
    folder: &'a Path,
    document: &'a Json,
    /// Those of the workspace around it, if it is a member.
    workspace: Option<(&'a Path, Json)>,
}

fn source_of<'a>(document: &'a Json, name: &Name) -> Result<Option<&'a Json>> {
    let all = table_at(document, "tool.uv.sources")?;
    Ok(all.into_iter().find(|(own, _)| own.parse::<Name>().is_ok_and(|own| own == *name)).map(|(_, source)| source))
}

fn with_marker(line: String, marker: &MarkerTree) -> String {
    marker.contents().map_or(line.clone(), |marker| format!("{line} ; {marker}"))
}

impl<'a> UvSources<'a> {
    pub(super) fn new(folder: &'a Path, document: &'a Json) -> Self {
        let as_workspace = |top: &'a Path| {
            let document = document::read(&top.join(PYPROJECT)).ok()?;
            let is_member = members(top, &document).ok()?.iter().any(|member| member == folder);
            is_member.then_some((top, document))
        };
        Self { folder, document, workspace: folder.ancestors().skip(1).find_map(as_workspace) }
    }

    /// The project, or else its workspace.
    fn documents(&self) -> impl DoubleEndedIterator<Item = (&Path, &Json)> {
        [(self.folder, self.document)].into_iter().chain(self.workspace.iter().map(|(top, document)| (*top, document)))
    }

    /// `needed` as lines that pip takes. Where it is tied to an index, that goes into `indexes`.
    pub(super) fn lines_for(
        &self,
        needed: &Requirement,
        part: Option<&Part>,
        indexes: &mut BTreeMap<Name, String>,
    ) -> Result<Vec<String>> {
        let name = Name::from(&needed.name);
        let mut lines = Vec::new();
        let mut rest = needed.marker.clone();
        for (top, document) in self.documents() {
            let Some(sources) = source_of(document, &name)? else { continue };
            let failure = || format!("at `tool.uv.sources.{name}`");
            for source in sources.as_array().map_or(std::slice::from_ref(sources), Vec::as_slice) {
                if !applies_to(source, part).context(failure)? {
                    continue;
                }
                if let Some(index) = text_at(source, "index")? {
                    self.tie(&name, index, indexes).context(failure)?;
                    continue;
                }
                let mut marker = match text_at(source, "marker")? {
                    Some(marker) => requirement::parse(&format!("any; {marker}")).context(failure)?.marker,
                    None => MarkerTree::TRUE,
                };
                rest.and(marker.negate());
                marker.and(needed.marker.clone());
                if !marker.is_false() {
                    lines.push(with_marker(self.line(needed, source, top).context(failure)?, &marker));
                }
            }
            break;
        }
        if !rest.is_false() {
            lines.push(Requirement { marker: rest, ..needed.clone() }.to_string());
        }
        Ok(lines)
    }

    fn tie(&self, name: &Name, index: &str, indexes: &mut BTreeMap<Name, String>) -> Result<()> {
        let mut url = None;
        for (_, document) in self.documents().rev() {
            let named = list_at(document, "tool.uv.index")?.iter().find(|one| at(one, "name") == index);
            url = named.and_then(|one| at(one, "url").as_str()).or(url);
        }
        let url = url.ok_or_else(|| Error::usage(format!("no [[tool.uv.index]] has the name {index}")))?;
        // Which of a vendor's indexes suits a host is what mlpkg works out.
        if catalog::vendor_of(name).is_some_and(|vendor| url.starts_with(&vendor.url)) {
            return Ok(());
        }
        match indexes.insert(name.clone(), index.to_owned()) {
            Some(other) if other != index && catalog::vendor_of(name).is_some() => Err(Error::usage(format!(
                "it is tied to both {other} and {index}"
            ))
            .hint("if those mirror its makers' indexes, take the sources out, and set [indexes] in mlpkg's settings")),
            Some(other) if other != index => Err(Error::usage(format!("it is tied to both {other} and {index}"))
                .hint("mlpkg takes a package from one index on all hosts, so keep one")),
            _ => Ok(()),
        }
    }

    /// `top` is the folder of the file that has `source`.
    fn line(&self, needed: &Requirement, source: &Json, top: &Path) -> Result<String> {
        let head = Requirement { version_or_url: None, marker: MarkerTree::TRUE, ..needed.clone() };
        let fragment = text_at(source, "subdirectory")?.map(|folder| format!("#subdirectory={folder}"));
        let fragment = fragment.unwrap_or_default();
        if let Some(url) = text_at(source, "git")? {
            let reference = ["rev", "tag", "branch"].into_iter().find_map(|key| at(source, key).as_str());
            let reference = reference.map(|reference| format!("@{reference}")).unwrap_or_default();
            return Ok(format!("{head} @ git+{}{reference}{fragment}", url.trim_start_matches("git+")));
        }
        if let Some(url) = text_at(source, "url")? {
            return Ok(format!("{head} @ {url}{fragment}"));
        }
        let is_member = switch_at(source, "workspace")? == Some(true);
        let path = match text_at(source, "path")? {
            Some(path) => top.join(path.replace('\\', "/")),
            None if is_member => self.member(&Name::from(&needed.name))?,
            None => return Err(Error::usage("a source has one of git, url, path, workspace and index")),
        };
        let flag = if switch_at(source, "editable")?.unwrap_or(is_member) { "-e " } else { "" };
        Ok(format!("{flag}{head} @ {}", super::relative_to(&files::real(&path), self.folder)))
    }

    fn member(&self, name: &Name) -> Result<std::path::PathBuf> {
        for (top, document) in self.documents() {
            for folder in members(top, document)?.into_iter().chain([top.to_owned()]) {
                if super::name_in(&folder).as_ref() == Some(name) {
                    return Ok(folder);
                }
            }
        }
        Err(Error::usage(format!("no member of the workspace is named {name}")))
    }
}

fn members(top: &Path, document: &Json) -> Result<Vec<std::path::PathBuf>> {
    let mut folders = Vec::new();
    for pattern in texts_at(document, "tool.uv.workspace.members")? {
        folders.extend(glob::glob(&format!("{}/{pattern}", glob::Pattern::escape(&top.to_string_lossy())))?.flatten());
    }
    Ok(folders)
}

fn applies_to(source: &Json, part: Option<&Part>) -> Result<bool> {
    Ok(match (text_at(source, "extra")?, text_at(source, "group")?) {
        (Some(extra), _) => part == Some(&Part::Extra(extra.parse()?)),
        (_, Some(group)) => part == Some(&Part::Group(group.parse()?)),
        (None, None) => true,
    })
}
