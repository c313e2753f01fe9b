//! Finds the interpreter that `--python` means, and asks it about itself.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use mlpkg_index::{Context, Dotted, Error, Host, Result};
use pep508_rs::MarkerEnvironment;
use serde::{Deserialize, Serialize};

use super::{foreign, known::Venv};
use crate::{Session, process, session::env_path};

pub(super) const PROBE: &str = include_str!("scripts/probe.py");
const IN_A_PREFIX: [&str; 4] = ["bin/python", "bin/python3", "Scripts/python.exe", "python.exe"];

/// The folders have their links resolved, so that one file has one path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Interpreter {
    pub(crate) executable: PathBuf,
    pub(crate) version: Dotted,
    pub(crate) unusual_abi: Option<String>,
    pub(crate) markers: MarkerEnvironment,
    pub(crate) prefix: PathBuf,
    pub(super) scripts: PathBuf,
    /// mlpkg installs into the first.
    pub(crate) sites: Vec<PathBuf>,
    externally_managed: bool,
    pub(super) has_ensurepip: bool,
    pub(super) base_pips: Vec<PathBuf>,
    pub(super) bundled_pips: Vec<PathBuf>,
}

impl Interpreter {
    pub(crate) fn probe(executable: &Path) -> Result<Self> {
        let probe = || {
            let output = process::output(Command::new(executable).args(["-I", "-B", "-c", PROBE]))?;
            // A `.pth` file may print too.
            Ok::<_, Error>(serde_json::from_str(output.lines().last().unwrap_or_default())?)
        };
        probe().context(|| format!("{} is not a working Python 3", executable.display()))
    }

    /// The Python of a host that is only described. It can be planned for, but not run.
    pub(crate) fn described(host: &Host) -> Result<Self> {
        Ok(Self {
            executable: PathBuf::new(),
            version: foreign::python_of(host)?.clone(),
            unusual_abi: host.python_abi.clone(),
            markers: foreign::markers(host)?,
            prefix: PathBuf::new(),
            scripts: PathBuf::new(),
            sites: Vec::new(),
            externally_managed: false,
            has_ensurepip: false,
            base_pips: Vec::new(),
            bundled_pips: Vec::new(),
        })
    }

    /// `--python`, or else the active environment.
    pub(crate) fn named(python: Option<&Path>) -> Option<PathBuf> {
        python
            .map(Path::to_owned)
            .or_else(|| ["MLPKG_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().find_map(env_path))
    }

    /// The interpreter in an environment's folder, at a path, or of a name on `PATH`.
    pub(crate) fn executable_of(target: &Path) -> Option<PathBuf> {
        let found = if target.is_dir() {
            IN_A_PREFIX.iter().map(|path| target.join(path)).find(|path| path.is_file())
        } else if target.is_file() {
            Some(target.to_owned())
        } else {
            target
                .to_str()
                .filter(|name| name.starts_with("python") || name.starts_with("pypy"))
                .and_then(|name| which::which(name).ok())
        };
        std::path::absolute(found?).ok()
    }

    /// The environment that a command works on.
    pub(crate) fn require(python: Option<&Path>) -> Result<Self> {
        Self::probe(&Self::locate(python)?)
    }

    /// As `require`, for a command that uses the cache anyway.
    pub(crate) fn require_quickly(session: &Session<'_>, python: Option<&Path>) -> Result<Self> {
        let executable = Self::locate(python)?;
        let venv = session.cache().ok().and_then(|cache| Venv::of(cache, &executable));
        let probe = || Self::probe(&executable).inspect(|probed| venv.iter().for_each(|venv| venv.remember(probed)));
        venv.as_ref().and_then(Venv::recall).map_or_else(probe, Ok)
    }

    fn locate(python: Option<&Path>) -> Result<PathBuf> {
        let target = Self::named(python).ok_or_else(|| {
            Error::usage("no Python environment is active")
                .hint("name one with --python ENV; `install` also takes --create to make it")
        })?;
        Self::executable_of(&target).ok_or_else(|| {
            Error::failed(format!("there is no Python environment at {}", target.display()))
                .hint("check the path; `install` makes a new environment there if you add --create")
        })
    }

    /// As `require`, but with no environment named, any Python on `PATH` will do, and so will none.
    pub(crate) fn for_reading(python: Option<&Path>) -> Result<Option<Self>> {
        if Self::named(python).is_some() {
            return Self::require(python).map(Some);
        }
        Ok(Self::on_path().next())
    }

    /// The default Python first, then the others from the newest down.
    pub(crate) fn on_path() -> impl Iterator<Item = Self> {
        let names = ["python3", "python", "py"]
            .map(String::from)
            .into_iter()
            .chain((7..=20).rev().map(|minor| format!("python3.{minor}")));
        names.flat_map(|name| which::which_all(name).into_iter().flatten()).filter_map(|path| Self::probe(&path).ok())
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.externally_managed {
            return Err(Error::failed(format!(
                "{} belongs to the system's package manager",
                self.executable.display()
            ))
            .hint("install into an environment of your own: --python NEW_ENV --create"));
        }
        Ok(())
    }

    /// A command that leaves no bytecode behind.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.env("PYTHONDONTWRITEBYTECODE", "1").env("PYTHONIOENCODING", "utf-8").arg("-B");
        command
    }

    /// Site-packages and the scripts folder, relative to the prefix.
    pub(crate) fn folders(&self) -> Result<[&Path; 2]> {
        let site = self.sites.first().and_then(|site| site.strip_prefix(&self.prefix).ok());
        let folders = site.zip(self.scripts.strip_prefix(&self.prefix).ok()).map(Into::into);
        folders.ok_or_else(|| {
            Error::failed(format!("the packages or scripts of {} lie outside its prefix", self.executable.display()))
                .hint("install into an environment of your own: --python NEW_ENV --create")
        })
    }
}
