//! `mlpkg check`: whether what pip or uv would install from a file runs on a host. It installs and builds nothing.
//!
//! | module | job |
//! |---|---|
//! | `pins` | The releases that a file comes to on one host |
//! | `requirements`, `uv_lock`, `pylock` | Those of each kind of file |
//! | `verdict` | Judges them |
//! | `nearest` | The nearest pins that would run |

mod nearest;
mod pins;
mod pylock;
mod requirements;
mod uv_lock;
mod verdict;

use std::path::{Path, PathBuf};

use mlpkg_index::{Context, Dotted, Error, Host, Result, hint, text};
use mlpkg_sources::{Requirements, Sources};
use mlpkg_system::{files, host::Machine, python::Interpreter};
use serde::Serialize;
use serde_json::Value as Json;

use crate::project::{
    Project, Selection,
    document::{self, at},
};
use pins::Checker;

/// As for mlpkg's own lock.
const MAX_LOCK_SIZE: u64 = 32 << 20;
const THIS_HOST: &str = "this host";

#[derive(Debug, Default)]
pub struct Options {
    pub file: PathBuf,
    /// One of the project's hosts.
    pub target: Option<String>,
    /// The command line describes a host, which then counts in place of the project's.
    pub describes_host: bool,
    pub python: Option<Dotted>,
    pub parts: Selection,
}

#[derive(Debug, Serialize)]
pub struct Checked {
    pub file: PathBuf,
    pub hosts: Vec<CheckedHost>,
}

#[derive(Debug, Default, Serialize)]
pub struct CheckedHost {
    pub name: String,
    pub host: String,
    /// `runs`, `cannot-tell` or `will-not-run`.
    pub verdict: &'static str,
    pub packages: usize,
    pub faults: Vec<String>,
    pub warnings: Vec<String>,
    /// The pins to change, with which all would run. What those need moves with them.
    pub nearest: Vec<String>,
}

enum Input {
    Requirements(Requirements),
    UvLock(Json),
    Pylock(Json),
}

impl Input {
    fn read(file: &Path) -> Result<Self> {
        let name = files::file_name(file).to_lowercase();
        if ["mlpkg.lock", "mlpkg.toml", "pyproject.toml"].contains(&name.as_str()) {
            return Err(Error::usage("`check` takes a requirements file, a uv.lock or a pylock.toml").hint(format!(
                "a project is judged as it is locked; `{}` tells how to do that and write nothing",
                hint::Command::help("lock")
            )));
        }
        if name.ends_with(".toml") || name.ends_with(".lock") {
            let text = document::reading(file, || text::decode(&files::read_at_most(file, MAX_LOCK_SIZE)?))?;
            // Some tools give a requirements file such a name.
            if name == "uv.lock" || name.ends_with(".toml") || text.contains("[[") {
                return document::reading(file, || Self::of_lock(document::parse(&text)?));
            }
        }
        let mut listed = Requirements::default();
        listed.add_file(file)?;
        Ok(Self::Requirements(listed))
    }

    fn of_lock(lock: Json) -> Result<Self> {
        let major = |key| at(&lock, key).as_str().and_then(|version| version.trim().split('.').next());
        match (major("lock-version"), major("version")) {
            (Some("1"), _) => Ok(Self::Pylock(lock)),
            (None, Some("1")) => Ok(Self::UvLock(lock)),
            (None, None) => Err(Error::usage("it is neither a uv.lock nor a pylock.toml")
                .hint("have its own tool export it as a requirements file")),
            _ => Err(Error::usage("its format is newer than this mlpkg reads").hint("upgrade mlpkg")),
        }
    }
}

fn hosts(machine: &Machine<'_>, project: Option<&Project>, options: &Options) -> Result<Vec<(String, Host)>> {
    let mut hosts = Vec::new();
    if let Some(project) = project {
        for (name, stated) in project.hosts.iter().filter(|(_, stated)| stated.is_some() && !options.describes_host) {
            hosts.push((name.clone(), project.host(machine, stated.as_ref(), None)?));
        }
    }
    if let Some(target) = &options.target {
        let names = text::list(hosts.iter().map(|(name, _)| name));
        hosts.retain(|(name, _)| name.eq_ignore_ascii_case(target));
        if hosts.is_empty() {
            let hint =
                if names.is_empty() { "--gpu or --host describes one".to_owned() } else { format!("it has {names}") };
            return Err(Error::usage(format!("the project has no host named {target}")).hint(hint));
        }
    }
    if hosts.is_empty() {
        let host = match project {
            Some(project) => project.host(machine, None, None)?,
            None => machine.target(Interpreter::for_reading(None)?.as_ref())?,
        };
        hosts.push((THIS_HOST.to_owned(), host));
    }
    for (_, host) in &mut hosts {
        host.python = options.python.clone().or(host.python.take());
    }
    Ok(hosts)
}

pub fn check(sources: &Sources<'_>, machine: &Machine<'_>, options: &Options) -> Result<Checked> {
    let file = &options.file;
    let input = Input::read(file)?;
    let project = Project::around(files::parent(&std::path::absolute(file)?))?;
    let python = Interpreter::for_reading(None)?;
    let python =
        python.ok_or_else(|| Error::failed("`check` takes a Python, of any version").hint("put python3 on PATH"))?;
    let mut settings = Requirements::default();
    match (&input, &project) {
        (Input::Requirements(listed), _) => settings.options.clone_from(&listed.options),
        (_, Some(project)) => settings.indexes.clone_from(&project.declared.indexes),
        (_, None) => {}
    }
    let mut checked = Checked { file: file.clone(), hosts: Vec::new() };
    for (name, host) in hosts(machine, project.as_ref(), options)? {
        sources.reporter.status(&format!("Checking for {name} ({host})"));
        let checker = Checker { sources, python: &python, host: &host, settings: &settings };
        let pins = match &input {
            Input::Requirements(listed) => requirements::pins(&checker, listed)?,
            Input::UvLock(lock) => {
                document::reading(file, || uv_lock::pins(lock, &host, project.as_ref(), &options.parts))?
            }
            Input::Pylock(lock) => document::reading(file, || pylock::pins(lock, &host, &options.parts))?,
        };
        let judged = verdict::judge(&checker, &pins).context(|| format!("cannot check for {name}"))?;
        let mut nearest = Vec::new();
        if !judged.faults.is_empty() && !pins.roots.is_empty() {
            sources.reporter.status("Looking for the nearest pins that run");
            nearest = nearest::pins(&checker, &pins, &judged)?;
        }
        checked.hosts.push(CheckedHost {
            name,
            host: host.to_string(),
            verdict: if judged.faults.is_empty() {
                mlpkg_index::resolve::verdict(judged.is_in_doubt)
            } else {
                "will-not-run"
            },
            packages: pins.releases.len() + pins.sources.len(),
            faults: judged.faults,
            warnings: judged.warnings,
            nearest,
        });
    }
    Ok(checked)
}
