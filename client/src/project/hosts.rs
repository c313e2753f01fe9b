//! The machines that a project runs on, and the Python of each.

use std::path::Path;

use mlpkg_index::{Dotted, Error, Host, HostOverrides, Os, Result, text};
use mlpkg_system::{
    host::Machine,
    python::{Interpreter, foreign},
    user_file,
};
use pep440_rs::VersionSpecifiers;

use super::Project;

/// No minor or patch number of Python 3 is higher.
const LAST_NUMBER: u32 = 30;

/// The version in uv's and pyenv's `.python-version`.
fn pinned_python(folder: &Path) -> Option<Dotted> {
    let text = text::decode(&user_file::read(&folder.join(".python-version")).ok()?).ok()?;
    text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'))?.parse().ok()
}

/// `python`, or the first later release of its series that is in `range`.
pub(crate) fn python_within(python: &Dotted, range: &VersionSpecifiers) -> Option<Dotted> {
    let later = (python.part(2) + 1..LAST_NUMBER).map(|patch| Dotted::new(&[python.part(0), python.part(1), patch]));
    [python.clone()].into_iter().chain(later).find(|one| one.satisfies(range))
}

impl Project {
    /// A named host takes from this machine only what it cannot do without, so that a lock is the same wherever it is made.
    pub(crate) fn host(
        &self,
        machine: &Machine<'_>,
        stated: Option<&HostOverrides>,
        earlier: Option<&Host>,
    ) -> Result<Host> {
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
        host.python = match stated {
            Some(python) => Some(self.allowed(python)?),
            None => self.default_python(earlier.and_then(|earlier| earlier.python.as_ref()))?,
        };
        if host.os == Os::Linux && host.musl.is_none() {
            host.glibc.get_or_insert(Dotted::new(&[2, foreign::USUAL_GLIBC]));
        }
        Ok(host)
    }

    pub(crate) fn allowed(&self, python: &Dotted) -> Result<Dotted> {
        let Some(range) = &self.requires_python else { return Ok(python.clone()) };
        python_within(python, range).ok_or_else(|| {
            Error::usage(format!("the project needs Python {range}, and a host has {python}"))
                .hint("change the host's `python`, or `requires-python`")
        })
    }

    fn default_python(&self, earlier: Option<&Dotted>) -> Result<Option<Dotted>> {
        let mut usual = earlier.cloned().or_else(|| pinned_python(&self.folder));
        if usual.is_none() {
            let active = Interpreter::for_reading(None)?;
            usual = active.map(|python| Dotted::new(&[python.version.part(0), python.version.part(1)]));
        }
        let Some(range) = &self.requires_python else { return Ok(usual) };
        let oldest_first = (8..LAST_NUMBER).map(|minor| Dotted::new(&[3, minor]));
        Ok(usual.into_iter().chain(oldest_first).find_map(|python| python_within(&python, range)))
    }
}
