//! A project: what it needs, and the hosts that it runs on. It is an `mlpkg.toml` or a `pyproject.toml`.
//!
//! | module | job |
//! |---|---|
//! | `document`, `pyproject`, `uv_sources` | Reads the file; the standard's tables; where uv would take a package from |
//! | `declared`, `parts` | What it needs; its extras and groups |
//! | `hosts` | Each host as a whole |
//! | `edit`, `array` | Adds and removes requirements, and keeps all else in the file |

mod array;
mod declared;
pub(crate) mod document;
pub(crate) mod edit;
mod hosts;
mod parts;
mod pyproject;
mod uv_sources;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mlpkg_index::{Context, Dotted, Error, HostOverrides, Name, Result, text};
use mlpkg_sources::index_settings;
use mlpkg_system::{files, user_file};
use pep440_rs::VersionSpecifiers;
use serde_json::Value as Json;

pub(crate) use declared::Declared;
use document::{at, text_at, texts_at};
pub(crate) use hosts::python_within;
pub use parts::{Part, Selection};

use crate::pip_hook::uv_project;

const OWN_FILE: &str = "mlpkg.toml";
const PYPROJECT: &str = "pyproject.toml";
const FORMAT: u32 = 1;
/// The host of a project that names none.
const THIS_MACHINE: &str = "default";
const EXAMPLE: &str = "an mlpkg.toml is as short as: packages = [\"torch\", \"scikit-learn\"]";

pub(crate) struct Project {
    pub(crate) folder: PathBuf,
    pub(crate) is_pyproject: bool,
    pub(crate) declared: Declared,
    pub(crate) python: Option<Dotted>,
    pub(crate) requires_python: Option<VersionSpecifiers>,
    /// `None` for the machine at hand.
    pub(crate) hosts: BTreeMap<String, Option<HostOverrides>>,
}

/// The folder that was named, or else each from here upwards.
pub(crate) fn folders_from(named: Option<&Path>) -> Result<Vec<PathBuf>> {
    let start = files::real(&std::path::absolute(named.unwrap_or(".".as_ref()))?);
    Ok(start.ancestors().take(if named.is_some() { 1 } else { usize::MAX }).map(Path::to_owned).collect())
}

/// It starts with a dot, so that it is not taken for a name.
pub(crate) fn relative_to(path: &Path, folder: &Path) -> String {
    let Some(relative) = pathdiff::diff_paths(path, folder) else { return path.display().to_string() };
    let text = text::join(relative.iter().map(|part| part.display()), "/");
    match text.as_str() {
        "" => ".".to_owned(),
        _ if text.starts_with("..") => text,
        _ => format!("./{text}"),
    }
}

fn pyproject_has(folder: &Path, path: &str) -> bool {
    document::read(&folder.join(PYPROJECT)).is_ok_and(|document| !at(&document, path).is_null())
}

fn is_for_mlpkg(folder: &Path) -> bool {
    folder.join(OWN_FILE).is_file() || pyproject_has(folder, "tool.mlpkg")
}

/// As its `pyproject.toml` has it.
fn name_in(folder: &Path) -> Option<Name> {
    at(&document::read(&folder.join(PYPROJECT)).ok()?, "project.name").as_str()?.parse().ok()
}

/// What the package in `folder` needs with these extras. `None` where only its build can tell.
pub(crate) fn stated_needs(folder: &Path, extras: &[Part]) -> Option<Vec<String>> {
    let document = document::read(&folder.join(PYPROJECT)).ok()?;
    let dynamic = texts_at(&document, "project.dynamic").ok()?;
    if at(&document, "project").is_null() || dynamic.iter().any(|key| key.ends_with("dependencies")) {
        return None;
    }
    let mut lines = pyproject::declared(folder, &document).ok()?.lines(|part| extras.contains(part));
    lines.retain(|line| line != pyproject::ITSELF);
    Some(lines)
}

impl Project {
    /// The nearest one that is written for mlpkg, or else the nearest `pyproject.toml`.
    pub(crate) fn locate(named: Option<&Path>) -> Result<Self> {
        let folders = folders_from(named)?;
        let found = folders.iter().find(|folder| is_for_mlpkg(folder));
        match found.or_else(|| folders.iter().find(|folder| folder.join(PYPROJECT).is_file())) {
            Some(folder) => Self::read(folder),
            None => Err(Error::usage(format!("there is no {OWN_FILE} or {PYPROJECT} in {}", folders[0].display()))
                .hint(EXAMPLE)),
        }
    }

    /// For a command that can do without: the one in `folder`, or the nearest above it that is written for mlpkg.
    pub(crate) fn around(folder: &Path) -> Result<Option<Self>> {
        let folder = files::real(folder);
        let own = Some(folder.as_path()).filter(|folder| pyproject_has(folder, "project"));
        own.or_else(|| folder.ancestors().find(|folder| is_for_mlpkg(folder))).map(Self::read).transpose()
    }

    /// `None` where `folder` has none. A `pyproject.toml` counts only if `may_be_pyproject`.
    pub(crate) fn in_folder(folder: &Path, may_be_pyproject: bool) -> Result<Option<Self>> {
        let is_there = folder.join(OWN_FILE).is_file() || (may_be_pyproject && folder.join(PYPROJECT).is_file());
        is_there.then(|| Self::read(folder)).transpose()
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.folder.join(if self.is_pyproject { PYPROJECT } else { OWN_FILE })
    }

    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let mut project = Self {
            folder: folder.to_owned(),
            is_pyproject: !folder.join(OWN_FILE).is_file(),
            declared: Declared::default(),
            python: None,
            requires_python: None,
            hosts: BTreeMap::new(),
        };
        if !project.is_pyproject && pyproject_has(folder, "tool.mlpkg") {
            return Err(Error::usage(format!(
                "{} has both {OWN_FILE} and [tool.mlpkg] in {PYPROJECT}",
                folder.display()
            ))
            .hint("keep one of them"));
        }
        let file = project.file();
        if project.is_pyproject {
            document::reading(&file, || project.read_pyproject(&file))?;
            index_settings::use_project(folder);
        } else {
            let document = document::read(&file)?;
            document::reading(&file, || {
                project.read_settings(&document)?;
                if at(&document, "packages").is_null() {
                    return Err(Error::usage("it lists no `packages`").hint(EXAMPLE));
                }
                Ok(())
            })?;
        }
        if project.hosts.is_empty() {
            project.hosts.insert(THIS_MACHINE.to_owned(), None);
        }
        Ok(project)
    }

    fn read_pyproject(&mut self, file: &Path) -> Result<()> {
        // The hook's constraints are for one host.
        let document = document::parse(&uv_project::without_hook(file)?)?;
        if ["project", "dependency-groups", "tool.mlpkg"].iter().all(|table| at(&document, table).is_null()) {
            return Err(
                Error::usage("it has no [project] table").hint("list the dependencies there, or in an mlpkg.toml")
            );
        }
        self.declared = pyproject::declared(&self.folder, &document)?;
        let range = text_at(&document, "project.requires-python")?.map(str::parse).transpose();
        self.requires_python = range.context(|| "at the key `requires-python`")?;
        self.read_settings(at(&document, "tool.mlpkg")).context(|| "in [tool.mlpkg]")
    }

    fn read_settings(&mut self, settings: &Json) -> Result<()> {
        for (key, value) in settings.as_object().into_iter().flatten() {
            self.set(settings, &key.to_lowercase(), value).context(|| format!("at the key `{key}`"))?;
        }
        Ok(())
    }

    fn set(&mut self, settings: &Json, key: &str, value: &Json) -> Result<()> {
        let text = || value.as_str().map(str::trim).ok_or_else(|| Error::usage("it must be text in quotes"));
        match (key, value) {
            ("format", _) => text::check_format(text()?.parse()?, FORMAT)?,
            ("python", _) => self.python = Some(text()?.parse()?),
            ("packages", _) => self.declared.packages.extend(texts_at(settings, key).hint(EXAMPLE)?),
            ("extras", _) if self.is_pyproject => self.keep_only(&texts_at(settings, key)?, Part::Extra)?,
            ("groups", _) if self.is_pyproject => self.keep_only(&texts_at(settings, key)?, Part::Group)?,
            ("hosts", Json::Object(hosts)) => {
                for (name, host) in hosts {
                    let bytes = match host {
                        Json::String(file) => user_file::read(&self.folder.join(file.replace('\\', "/"))),
                        facts => Ok(facts.to_string().into_bytes()),
                    };
                    let stated = bytes
                        .and_then(|bytes| HostOverrides::parse(&bytes))
                        .context(|| format!("in the host {name}"))?;
                    self.hosts.insert(name.clone(), Some(stated));
                }
            }
            ("hosts", _) => return Err(Error::usage("each host needs a name, as in hosts.laptop")),
            _ => {
                let more = if self.is_pyproject { ", extras, groups" } else { "" };
                return Err(Error::usage("a project has no such key")
                    .hint(format!("known keys: format, packages, python, hosts{more}")));
            }
        }
        Ok(())
    }

    /// Drops the other parts of that kind.
    fn keep_only(&mut self, names: &[String], kind: fn(Name) -> Part) -> Result<()> {
        let named = names.iter().map(|name| name.parse().map(kind)).collect::<Result<_>>()?;
        let Declared { parts, default_parts, .. } = &mut self.declared;
        let kept = Selection { named, ..Selection::default() }.among(parts.keys(), &Default::default())?;
        parts.retain(|part, _| {
            let (Part::Extra(name) | Part::Group(name)) = part;
            kind(name.clone()) != *part || kept.contains(part)
        });
        default_parts.retain(|part| parts.contains_key(part));
        Ok(())
    }
}
