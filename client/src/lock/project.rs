//! `mlpkg.toml`: what a project needs, and the hosts that it runs on.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mlpkg_index::{Context, Dotted, Error, ErrorKind, Host, HostOverrides, Os, Result, text};
use mlpkg_sources::Requirements;
use mlpkg_system::{
    host::Machine,
    python::{Interpreter, foreign},
    secret, user_file,
};
use serde_json::Value as Json;
use toml_edit::{DocumentMut, Item, Value};

use super::file::{Entry, Lock};
use crate::solve::Wanted;

pub(super) const FILE: &str = "mlpkg.toml";
const FORMAT: u32 = 1;
/// The host of a project that names none.
const THIS_MACHINE: &str = "default";
const EXAMPLE: &str = "a project is as short as: packages = [\"torch\", \"scikit-learn\"]";

pub(super) struct Project {
    /// Requests, or requirements as pip writes them.
    pub(super) packages: Vec<String>,
    python: Option<Dotted>,
    /// `None` for the machine at hand.
    pub(super) hosts: BTreeMap<String, Option<HostOverrides>>,
}

/// The folder that was named, or else the nearest one from here upwards that has `file`.
pub(super) fn locate(named: Option<&Path>, file: &str) -> Result<PathBuf> {
    let start = std::path::absolute(named.unwrap_or(".".as_ref()))?;
    let found =
        start.ancestors().take(if named.is_some() { 1 } else { usize::MAX }).find(|folder| folder.join(file).is_file());
    found.map(Path::to_owned).ok_or_else(|| {
        let hint = if file == FILE { EXAMPLE } else { "`mlpkg lock` writes it" };
        Error::usage(format!("there is no {file} in {}", start.display())).hint(hint)
    })
}

/// A number keeps its spelling, so that `3.10` does not become 3.1.
fn to_json(item: &Item) -> Json {
    match (item.as_table_like(), item.as_value()) {
        (Some(table), _) => table.iter().map(|(key, item)| (key.to_owned(), to_json(item))).collect(),
        (_, Some(Value::Array(list))) => list.iter().map(|value| to_json(&value.into())).collect(),
        (_, Some(Value::String(text))) => text.value().as_str().into(),
        (_, Some(other)) => other.to_string().split('#').next().unwrap_or_default().trim().into(),
        (None, None) => {
            item.as_array_of_tables().into_iter().flatten().map(|table| to_json(&Item::Table(table.clone()))).collect()
        }
    }
}

impl Project {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(FILE);
        let read =
            || Self::of(folder, &to_json(text::decode(&user_file::read(&file)?)?.parse::<DocumentMut>()?.as_item()));
        read().context(|| format!("cannot read {}", file.display())).map_err(|error| error.with_kind(ErrorKind::Usage))
    }

    fn of(folder: &Path, document: &Json) -> Result<Self> {
        let mut project = Self { packages: Vec::new(), python: None, hosts: BTreeMap::new() };
        for (key, value) in document.as_object().into_iter().flatten() {
            project.set(folder, &key.to_lowercase(), value).context(|| format!("at the key `{key}`"))?;
        }
        if project.packages.is_empty() {
            return Err(Error::usage("it lists no `packages`").hint(EXAMPLE));
        }
        if project.hosts.is_empty() {
            project.hosts.insert(THIS_MACHINE.to_owned(), None);
        }
        Ok(project)
    }

    fn set(&mut self, folder: &Path, key: &str, value: &Json) -> Result<()> {
        let text = |value: &Json| {
            value.as_str().map(|text| text.trim().to_owned()).ok_or_else(|| Error::usage("it must be text in quotes"))
        };
        match (key, value) {
            ("format", _) => text::check_format(text(value)?.parse()?, FORMAT)?,
            ("python", _) => self.python = Some(text(value)?.parse()?),
            ("packages", Json::Array(list)) => self.packages.extend(list.iter().map(text).collect::<Result<Vec<_>>>()?),
            ("packages", _) => return Err(Error::usage("it must be a list in [ ]").hint(EXAMPLE)),
            ("hosts", Json::Object(hosts)) => {
                for (name, host) in hosts {
                    let bytes = match host {
                        Json::String(file) => user_file::read(&folder.join(file.replace('\\', "/"))),
                        facts => Ok(facts.to_string().into_bytes()),
                    };
                    let stated = bytes
                        .and_then(|bytes| HostOverrides::parse(&bytes))
                        .context(|| format!("in the host {name}"))?;
                    self.hosts.insert(name.clone(), Some(stated));
                }
            }
            ("hosts", _) => return Err(Error::usage("each host needs a name, as in [hosts.laptop]")),
            _ => {
                return Err(
                    Error::usage("a project has no such key").hint("known keys: format, packages, python, hosts")
                );
            }
        }
        Ok(())
    }

    /// Each is a request, or a line as pip takes it. A path counts from the project's `folder`.
    pub(super) fn parse(packages: &[String], folder: &Path) -> Result<Wanted> {
        let filled = packages.iter().map(|text| Requirements::fill_variables(text));
        let (editable, others): (Vec<String>, Vec<String>) = filled.partition(|text| text.starts_with("-e"));
        let mut wanted = Wanted::parse(&others, folder)?;
        for text in editable {
            wanted.requirements.add_editable(text["-e".len()..].trim(), folder)?;
        }
        wanted.require_one_environment()?;
        Ok(wanted)
    }

    /// As a lock may hold them.
    pub(super) fn public_packages(&self) -> Vec<String> {
        self.packages.iter().map(|text| secret::mask_urls(text)).collect()
    }

    /// Fails if `lock` was made for other packages, hosts or Pythons than these.
    pub(super) fn require_current(&self, machine: &Machine<'_>, lock: &Lock) -> Result<()> {
        let stale = |what: &str| {
            Err(Error::failed("mlpkg.toml has changed since mlpkg.lock was written")
                .because(format!("{what} is not as it was locked"))
                .hint("run `mlpkg lock`"))
        };
        if self.public_packages() != lock.requested {
            return stale("the list of packages");
        }
        if !self.hosts.keys().eq(lock.entries.iter().map(|entry| &entry.name)) {
            return stale("the list of hosts");
        }
        for (stated, entry) in self.hosts.values().zip(&lock.entries) {
            match stated {
                Some(stated) if self.host(machine, Some(stated), Some(entry))? != entry.host => {
                    return stale(&format!("the host {} or its Python", entry.name));
                }
                None if self.python.is_some() && self.python != entry.host.python => return stale("`python`"),
                _ => {}
            }
        }
        Ok(())
    }

    /// A named host takes from this machine only what it cannot do without, so that a lock is the same wherever it is made.
    pub(super) fn host(
        &self,
        machine: &Machine<'_>,
        stated: Option<&HostOverrides>,
        earlier: Option<&Entry>,
    ) -> Result<Host> {
        let earlier = earlier.map(|entry| &entry.host);
        let mut host = match (stated, earlier) {
            (None, Some(earlier)) => machine.overrides.apply(earlier.clone()),
            (None, None) => machine.target(None)?,
            (Some(stated), _) => {
                let here = Host::bare(std::env::consts::OS.parse()?, std::env::consts::ARCH.parse()?);
                stated.apply(earlier.map_or(here, |earlier| Host::bare(earlier.os, earlier.arch.clone())))
            }
        };
        // The project's own word outranks the command line's, or the lock would be stale as it is written.
        let stated = stated.and_then(HostOverrides::python).or(self.python.as_ref()).or(match stated {
            Some(_) => None,
            None => machine.overrides.python(),
        });
        host.python = match stated.or(earlier.and_then(|earlier| earlier.python.as_ref())) {
            Some(python) => Some(python.clone()),
            None => Interpreter::for_reading(None)?
                .map(|python| Dotted::new(&[python.version.part(0), python.version.part(1)])),
        };
        if host.os == Os::Linux && host.musl.is_none() {
            host.glibc.get_or_insert(Dotted::new(&[2, foreign::USUAL_GLIBC]));
        }
        Ok(host)
    }
}
