//! The programs that download for mlpkg. They keep the user's credentials, and obey the network gate.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::Command,
};

use mlpkg_index::{Artifact, Ecosystem, Error, Origin, Result};

use crate::{
    files::env_path,
    network,
    process::{self, Finished},
};

/// Tells mlpkg's scripts around pip and R that upstream is closed.
const CLOSED: &str = "MLPKG_NO_UPSTREAM";

#[derive(Debug, Clone, Copy)]
pub enum Tool {
    Pip,
    Uv,
    Conda,
    Maven,
    Git,
    Apt,
    R,
}

/// A command of one of those programs. Where upstream is closed, it has only what lies on this machine.
pub struct Client(Command);

impl Client {
    pub fn new(tool: Tool, program: impl AsRef<OsStr>) -> Result<Self> {
        let mut command = Command::new(program);
        command.env_remove(CLOSED);
        if let Err(refusal) = network::require_upstream() {
            match tool {
                Tool::Pip => command.envs([(CLOSED, "1"), ("PIP_RETRIES", "0")]),
                Tool::Uv => command.env("UV_OFFLINE", "1"),
                Tool::Conda => command.envs([("CONDA_OFFLINE", "true"), ("MAMBA_OFFLINE", "true")]),
                Tool::Maven => command.arg("--offline"),
                Tool::Git => command.env("GIT_ALLOW_PROTOCOL", "file"),
                Tool::R => command.env(CLOSED, "1"),
                Tool::Apt => return Err(refusal),
            };
        }
        Ok(Self(command))
    }

    /// Calls `tick` now and then while the program runs.
    pub fn run(&mut self, tick: impl FnMut()) -> Result<Finished> {
        process::capture(&mut self.0, None, tick)
    }

    /// What it printed, unless it failed.
    pub fn stdout(&mut self) -> Result<String> {
        self.run(|| {})?.success()
    }

    /// For work that needs no credentials.
    pub fn into_command(self) -> Command {
        self.0
    }
}

impl Deref for Client {
    type Target = Command;

    fn deref(&self) -> &Command {
        &self.0
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut Command {
        &mut self.0
    }
}

pub fn conda() -> Result<PathBuf> {
    let on_path = ["micromamba", "mamba", "conda"].into_iter().filter_map(|name| which::which(name).ok());
    // An activated shell has only a function of that name, and the program's path in a variable.
    let activated = ["MAMBA_EXE", "CONDA_EXE"].into_iter().filter_map(env_path).filter(|path| path.is_file());
    on_path.chain(activated).next().ok_or_else(|| {
        Error::failed(format!("it comes from conda-forge, and {} was not found", Ecosystem::Conda.clients()))
            .hint("install one of them and put it on PATH; micromamba is a single file and needs no root")
    })
}

pub fn maven() -> Result<PathBuf> {
    which::which("mvn").map_err(|_| Error::failed("there is no mvn on PATH").hint("install Maven"))
}

/// The apt of another distribution has no mirror of Debian's.
pub fn has_debians_apt() -> bool {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    release.lines().any(|line| line == "ID=debian") && which::which("apt-get").is_ok()
}

pub fn missing() -> BTreeSet<Ecosystem> {
    let clients = [
        (Ecosystem::Conda, conda().is_ok()),
        (Ecosystem::Debian, has_debians_apt()),
        (Ecosystem::Maven, maven().is_ok()),
    ];
    clients.into_iter().filter(|(_, is_there)| !is_there).map(|(ecosystem, _)| ecosystem).collect()
}

/// The first of an artifact's alternatives that can be downloaded here; or else the first, whose download says why not.
pub fn pick(alternatives: &[Artifact]) -> Option<&Artifact> {
    let usable = alternatives.iter().find(|artifact| match &artifact.origin {
        Origin::Upstream(purl) => !missing().contains(&purl.ecosystem),
        Origin::Blob | Origin::Url(_) | Origin::Vendor(_) => true,
    });
    usable.or(alternatives.first())
}
