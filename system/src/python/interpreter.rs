//! Finds the interpreter that `--python` means, and asks it about itself.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use mlpkg_index::{Context, Dotted, Error, Result};
use pep508_rs::MarkerEnvironment;
use serde::{Deserialize, Serialize};

use crate::{files::env_path, process};

pub const PROBE: &str = include_str!("probe.py");
const IN_A_PREFIX: [&str; 4] = ["bin/python", "bin/python3", "Scripts/python.exe", "python.exe"];

/// The folders have their links resolved, so that one file has one path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub version: Dotted,
    pub unusual_abi: Option<String>,
    pub markers: MarkerEnvironment,
    pub prefix: PathBuf,
    pub scripts: PathBuf,
    /// mlpkg installs into the first.
    pub sites: Vec<PathBuf>,
    /// Where this Python has one. `import` looks there before it looks in `sites`.
    pub user_site: Option<PathBuf>,
    /// Python's own `sys.prefix`. A system's Python has its packages elsewhere.
    pub own_prefix: PathBuf,
    externally_managed: bool,
    /// Whether `import` looks in the first of `sites`.
    reads_site: bool,
    pub has_ensurepip: bool,
    pub base_pips: Vec<PathBuf>,
    pub bundled_pips: Vec<PathBuf>,
}

impl Interpreter {
    pub fn probe(executable: &Path) -> Result<Self> {
        let probe = || {
            let output = process::output(Command::new(executable).args(["-I", "-B", "-c", PROBE]))?;
            // A `.pth` file may print too.
            Ok::<_, Error>(serde_json::from_str(output.lines().last().unwrap_or_default())?)
        };
        probe().context(|| format!("{} is not a working Python 3", executable.display()))
    }

    /// To plan for a venv at `prefix` that is still to be made with it. That has none of its packages or settings.
    pub fn for_new_environment(mut self, prefix: &Path) -> Self {
        self.prefix = prefix.to_owned();
        self.own_prefix = prefix.to_owned();
        self.user_site = None;
        self
    }

    /// `--python`, or else the active environment.
    pub fn named(python: Option<&Path>) -> Option<PathBuf> {
        python
            .map(Path::to_owned)
            .or_else(|| ["MLPKG_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().find_map(env_path))
    }

    /// The interpreter in an environment's folder, at a path, or of a name on `PATH`.
    pub fn executable_of(target: &Path) -> Option<PathBuf> {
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
    pub fn require(python: Option<&Path>) -> Result<Self> {
        Self::probe(&Self::locate(python)?)
    }

    /// The interpreter of the environment that a command works on.
    pub fn locate(python: Option<&Path>) -> Result<PathBuf> {
        let target = Self::named(python).ok_or_else(|| {
            Error::usage("no Python environment is active").hint(
                "activate one, or name one with --python; `install` makes a new one with: --python new-env --create",
            )
        })?;
        Self::executable_of(&target).ok_or_else(|| {
            Error::failed(format!("there is no Python environment at {}", target.display()))
                .hint("check the path; `install` and `sync` make a new environment there if you add --create")
        })
    }

    /// As `require`, but with no environment named, any Python on `PATH` will do, and so will none.
    pub fn for_reading(python: Option<&Path>) -> Result<Option<Self>> {
        if Self::named(python).is_some() {
            return Self::require(python).map(Some);
        }
        Ok(Self::on_path().next())
    }

    /// The default Python first, then the others from the newest down.
    pub fn on_path() -> impl Iterator<Item = Self> {
        let names = ["python3", "python", "py"]
            .map(String::from)
            .into_iter()
            .chain((7..=20).rev().map(|minor| format!("python3.{minor}")));
        names.flat_map(|name| which::which_all(name).into_iter().flatten()).filter_map(|path| Self::probe(&path).ok())
    }

    pub fn check_writable(&self) -> Result<()> {
        // Undoing a `--create` that was cut short takes its Python away.
        Self::locate(Some(&self.executable))?;
        let why = match (self.externally_managed, self.reads_site) {
            (true, _) => "belongs to the system's package manager",
            (false, false) => "does not import from the directory that it names for new packages",
            (false, true) => return Ok(()),
        };
        Err(Error::failed(format!("{} {why}", self.executable.display()))
            .hint("install into an environment of your own: --python new-env --create"))
    }

    /// A command that leaves no bytecode behind.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.executable);
        command.env("PYTHONDONTWRITEBYTECODE", "1").env("PYTHONIOENCODING", "utf-8").arg("-B");
        command
    }

    /// Site-packages and the scripts folder, relative to the prefix.
    pub fn folders(&self) -> Result<[&Path; 2]> {
        let site = self.sites.first().and_then(|site| site.strip_prefix(&self.prefix).ok());
        let folders = site.zip(self.scripts.strip_prefix(&self.prefix).ok()).map(Into::into);
        folders.ok_or_else(|| {
            Error::failed(format!("the packages or scripts of {} lie outside its prefix", self.executable.display()))
                .hint("install into an environment of your own: --python new-env --create")
        })
    }
}
