//! Adds requirements to a project's file, and removes them. All else in it stays as it was typed.

use mlpkg_index::{Error, Name, Request, Result, VariantRequest, hint, requirement, text};
use mlpkg_sources::requirements::DirectRequirement;
use mlpkg_system::{secret, user_file};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, TableLike, value};

use super::{Part, Project, array, relative_to};
use crate::solve::Wanted;

const BOM: &str = "\u{feff}";
const OWN_LIST: [&str; 3] = ["tool", "mlpkg", "packages"];
const SOURCES: [&str; 3] = ["tool", "uv", "sources"];

pub(crate) struct Editor<'a> {
    project: &'a Project,
    document: DocumentMut,
    has_bom: bool,
    has_crlf: bool,
}

/// As the file spells it.
fn key_in(table: &dyn TableLike, key: &str) -> Option<String> {
    let is_it = |own: &&str| own.parse::<Name>().ok() == key.parse().ok();
    table.iter().map(|(own, _)| own).find(is_it).map(str::to_owned)
}

/// The name that a line gives, with its marker.
fn identity(line: &str) -> Option<(Name, String)> {
    let line = line.trim().trim_start_matches("-e ").trim_start();
    let end = line.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c)).unwrap_or(line.len());
    let marker = requirement::parse(line).ok().and_then(|one| one.marker.try_to_string());
    let is_place = line[end..].starts_with(['/', ':', '\\']) || line.starts_with("git+");
    if is_place { None } else { Some((line[..end].parse().ok()?, marker.unwrap_or_default())) }
}

impl<'a> Editor<'a> {
    pub(crate) fn open(project: &'a Project) -> Result<Self> {
        let bytes = user_file::read(&project.file())?;
        let text = text::decode(&bytes)?;
        let document = text.replace("\r\n", "\n").parse()?;
        Ok(Self { project, document, has_bom: bytes.starts_with(BOM.as_bytes()), has_crlf: text.contains("\r\n") })
    }

    pub(crate) fn text(&self) -> String {
        let text = self.document.to_string().replace('\n', if self.has_crlf { "\r\n" } else { "\n" });
        if self.has_bom { format!("{BOM}{text}") } else { text }
    }

    fn existing(&mut self, path: &[&str]) -> Option<&mut Item> {
        path.iter().try_fold(self.document.as_item_mut(), |item, key| {
            let table = item.as_table_like_mut()?;
            table.get_mut(&key_in(table, key)?)
        })
    }

    /// `empty` is put there if there is nothing.
    fn made(&mut self, path: &[&str], empty: Item) -> Result<&mut Item> {
        let mut item = self.document.as_item_mut();
        for (depth, key) in path.iter().enumerate() {
            let table = item
                .as_table_like_mut()
                .ok_or_else(|| Error::usage(format!("`{}` is no table", path[..depth].join("."))))?;
            let mut inner = Table::new();
            inner.set_implicit(true);
            let key = key_in(table, key).unwrap_or_else(|| (*key).to_owned());
            item = table.entry(&key).or_insert(if depth + 1 == path.len() { empty.clone() } else { inner.into() });
        }
        Ok(item)
    }

    fn list_of<'p>(&self, part: Option<&'p Part>) -> Result<Vec<&'p str>> {
        Ok(match (self.project.is_pyproject, part) {
            (false, None) => vec!["packages"],
            (false, Some(_)) => {
                return Err(Error::usage("an mlpkg.toml has no extras or groups").hint("a pyproject.toml has"));
            }
            (true, None) => vec!["project", "dependencies"],
            (true, Some(Part::Extra(name))) => vec!["project", "optional-dependencies", name.as_str()],
            (true, Some(Part::Group(name))) => vec!["dependency-groups", name.as_str()],
        })
    }

    /// It takes the place of a line for the same package, unless it is a bare name.
    fn put(&mut self, path: &[&str], line: &str) -> Result<()> {
        let list = self.made(path, value(Array::new()))?.as_array_mut();
        let list = list.ok_or_else(|| Error::usage(format!("`{}` is no list", path.join("."))))?;
        let is_same = |old: &str| old == line || identity(old).is_some_and(|old| Some(old) == identity(line));
        let earlier = list.iter().position(|old| old.as_str().is_some_and(is_same));
        match earlier {
            Some(_) if line.parse::<Name>().is_ok() => {}
            Some(position) => drop(list.replace(position, line)),
            None => array::push(list, line),
        }
        Ok(())
    }

    /// `typed` is a request, or anything that pip takes. A path in it counts from where the user stands.
    pub(crate) fn add(&mut self, typed: &str, part: Option<&Part>, is_editable: bool) -> Result<()> {
        let typed = typed.trim();
        let list = self.list_of(part)?;
        if !secret::in_urls(typed).is_empty() && !typed.contains("${") {
            return Err(Error::usage("its URL holds a secret, which the project's file would keep")
                .hint("write ${VARIABLE} in its place, in single quotes"));
        }
        let wanted = Wanted::parse(&[typed.to_owned()], ".".as_ref())?;
        if let Some(direct) = wanted.requirements.direct.first() {
            return self.add_direct(&list, typed, direct, is_editable);
        }
        if is_editable {
            return Err(Error::usage("--editable takes a project's directory").hint(format!("for one here: ./{typed}")));
        }
        match wanted.requests.first() {
            Some((request, _))
                if self.project.is_pyproject && (typed.contains('@') || requirement::parse(typed).is_err()) =>
            {
                self.add_request(&list, request, part)
            }
            _ => self.put(&list, typed),
        }
    }

    /// Other tools read the same list, so a variant goes into mlpkg's own.
    fn add_request(&mut self, list: &[&str], request: &Request, part: Option<&Part>) -> Result<()> {
        let for_pip =
            Wanted::for_pip(request, None).ok_or_else(|| Error::usage("pip has no way to write that version"))?;
        self.put(list, &for_pip.to_string())?;
        if request.variant == VariantRequest::default() {
            return Ok(());
        }
        if part.is_some() {
            return Err(Error::usage("an extra or a group cannot name a variant")
                .hint("leave it out, and each host gets its own"));
        }
        self.put(&OWN_LIST, &Request { version: None, ..request.clone() }.to_string())
    }

    fn add_direct(&mut self, list: &[&str], typed: &str, direct: &DirectRequirement, is_editable: bool) -> Result<()> {
        let Some(path) = direct.path() else {
            if self.project.is_pyproject && !typed.split("://").next().is_some_and(|head| head.contains('@')) {
                return Err(Error::usage("a pyproject.toml needs a name for each URL")
                    .hint(format!("write \"NAME @ {direct}\"")));
            }
            return self.put(list, typed);
        };
        let relative = relative_to(&path, &self.project.folder);
        let name = direct.name.clone().or_else(|| super::name_in(&path));
        let extras =
            if direct.extras.is_empty() { String::new() } else { format!("[{}]", text::join(&direct.extras, ",")) };
        let marker = direct.marker.try_to_string().map(|marker| format!(" ; {marker}")).unwrap_or_default();
        if !self.project.is_pyproject {
            let flag = if is_editable { "-e " } else { "" };
            let head = name.map(|name| format!("{name} @ ")).unwrap_or_default();
            return self.put(list, &format!("{flag}{head}{relative}{extras}{marker}"));
        }
        let name = name
            .ok_or_else(|| Error::usage("its files do not give its name").hint(format!("write \"NAME @ {typed}\"")))?;
        self.put(list, &format!("{name}{extras}{marker}"))?;
        let mut source = InlineTable::from_iter([("path", relative)]);
        if is_editable {
            source.insert("editable", true.into());
        }
        *self.made(&[&SOURCES[..], &[name.as_str()]].concat(), value(""))? = value(source);
        Ok(())
    }

    fn take(&mut self, path: &[&str], name: &Name) -> bool {
        let Some(list) = self.existing(path).and_then(Item::as_array_mut) else { return false };
        let before = list.len();
        for position in (0..before).rev() {
            if list.get(position).and_then(|line| identity(line.as_str()?)).is_some_and(|(own, _)| own == *name) {
                array::remove(list, position);
            }
        }
        list.len() < before
    }

    pub(crate) fn remove(&mut self, name: &Name, part: Option<&Part>) -> Result<()> {
        let declared = &self.project.declared;
        let has_it = |lines: &[String]| lines.iter().any(|line| identity(line).is_some_and(|(own, _)| own == *name));
        let elsewhere = declared.parts.iter().filter(|(own, lines)| Some(*own) != part && has_it(lines));
        let elsewhere = Vec::from_iter(elsewhere.map(|(own, _)| own));
        let mut was_there = self.take(&self.list_of(part)?, name);
        match part {
            None => was_there |= self.take(&OWN_LIST, name),
            Some(Part::Group(group)) if group.as_str() == Part::DEV => {
                was_there |= self.take(&["tool", "uv", "dev-dependencies"], name);
            }
            Some(_) => {}
        }
        if !was_there {
            let place = part.map_or_else(|| "the project's own list".to_owned(), |part| format!("the {part}"));
            let hint = |part: &&Part| match part {
                Part::Extra(extra) => hint::Command::related("remove", [name]).with([hint::option("optional", extra)]),
                Part::Group(group) => hint::Command::related("remove", [name]).with([hint::option("group", group)]),
            };
            return Err(elsewhere
                .iter()
                .map(hint)
                .fold(Error::usage(format!("{name} is not in {place}")), Error::hint));
        }
        let is_still_needed = !elsewhere.is_empty() || (part.is_some() && has_it(&declared.packages));
        if !is_still_needed
            && let Some(sources) = self.existing(&SOURCES).and_then(Item::as_table_like_mut)
            && let Some(key) = key_in(sources, name.as_str())
        {
            sources.remove(&key);
        }
        Ok(())
    }
}
