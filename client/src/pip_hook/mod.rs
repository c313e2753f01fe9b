//! `mlpkg hook pip`: constraints by which pip and uv come to the release that mlpkg would choose.
//!
//! `rules` works the constraints out; `pip_conf` and `uv_project` put them where each installer reads them.

mod pip_conf;
mod rules;
mod uv_project;

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Context, Error, Name, Request, Result, text};
use mlpkg_registry::files;
use rules::Rule;
use serde::{Deserialize, Serialize};

use crate::{
    Session, host,
    python::{Interpreter, Site},
    session::env_path,
    transaction::Transaction,
};

const COMMAND: &str = "hook pip";
const STATE: &str = "mlpkg-hook.json";
const CONSTRAINTS: &str = "mlpkg-constraints.txt";
const FORMAT: u32 = 1;

/// What the constraints are written from again when mlpkg changes the environment.
#[derive(Serialize, Deserialize)]
struct State {
    format: u32,
    /// The user's own `constraint` setting.
    own_constraints: Option<String>,
    rules: Vec<Rule>,
}

#[derive(Debug, Default, Serialize)]
pub struct Hooked {
    pub files: Vec<PathBuf>,
    pub changed: bool,
    pub constraints: Vec<String>,
    /// The version that each distribution now comes to.
    pub chooses: Vec<String>,
    /// The distributions that only `mlpkg install` can make work.
    pub needs_mlpkg: Vec<Name>,
    /// Those of which no release fits this host.
    pub nothing_fits: Vec<Name>,
    pub warnings: Vec<String>,
}

fn read_state(prefix: &Path) -> Result<Option<State>> {
    let bytes = files::if_present(fs::read(prefix.join(STATE)))?;
    bytes
        .map(|bytes| text::from_versioned_json(&bytes, FORMAT))
        .transpose()
        .context(|| format!("cannot read {}", prefix.join(STATE).display()))
}

/// The `PIP_CONSTRAINT` under which mlpkg's own pip is free of the hook, and still keeps the user's constraints.
pub(crate) fn bypass(python: &Interpreter) -> Result<Option<String>> {
    let state = read_state(&python.prefix)?.filter(|_| env_path("PIP_CONSTRAINT").is_none());
    Ok(state.map(|state| state.own_constraints.unwrap_or_else(|| crate::python::NULL_FILE.to_owned())))
}

/// Has a hooked environment's constraints follow what it now holds.
pub(crate) fn refresh(session: &Session<'_>, python: &Interpreter) {
    let write = || {
        read_state(&python.prefix)?
            .map(|state| write_constraints(python, &rules::apply(&state.rules, &Site::read(python)?).constraints))
            .transpose()
    };
    if let Err(error) = write() {
        session.reporter.warn(&format!("pip's constraints are out of date; run `mlpkg hook pip` again: {error}"));
    }
}

fn write_if_changed(file: &Path, text: &str) -> Result<bool> {
    let is_new = files::if_present(fs::read(file))?.is_none_or(|old| old != text.as_bytes());
    is_new.then(|| files::write_atomically(file, text.as_bytes())).transpose().map(|_| is_new)
}

fn write_constraints(python: &Interpreter, lines: &[String]) -> Result<bool> {
    let text = format!("# Written by `mlpkg {COMMAND}`. `mlpkg resolve NAME` tells why.\n{}\n", lines.join("\n"));
    write_if_changed(&python.prefix.join(CONSTRAINTS), &text)
}

/// `requests` narrow the choice, and say that a package with caps is going to be installed.
pub fn hook_environment(
    session: &Session<'_>,
    python: Option<&Path>,
    requests: &[Request],
    remove: bool,
) -> Result<Hooked> {
    let python = Interpreter::require(python)?;
    python.check_writable()?;
    let _lock = Transaction::begin(&python.prefix, session.reporter)?;
    let (site, conf) = (Site::read(&python)?, python.prefix.join(if cfg!(windows) { "pip.ini" } else { "pip.conf" }));
    let failure = || format!("cannot change {}", conf.display());
    if remove {
        let mut changed = pip_conf::unhook(&conf).context(failure)?;
        for file in [STATE, CONSTRAINTS] {
            changed |= files::if_present(fs::remove_file(python.prefix.join(file)))?.is_some();
        }
        return Ok(Hooked { files: vec![conf], changed, ..Hooked::default() });
    }
    let rules = rules::for_host(session, &host::target_here(session, Some(&python))?, requests)?;
    let mut hooked = rules::apply(&rules, &site);
    hooked.changed = write_constraints(&python, &hooked.constraints)?;
    let (changed, own_constraints) =
        pip_conf::hook(session, &site, &conf, &python.prefix.join(CONSTRAINTS)).context(failure)?;
    write_if_changed(
        &python.prefix.join(STATE),
        &serde_json::to_string(&State { format: FORMAT, own_constraints, rules })?,
    )?;
    if env_path("PIP_CONSTRAINT").is_some() {
        let ours = pip_conf::as_setting(&python.prefix.join(CONSTRAINTS))?;
        hooked
            .warnings
            .push(format!("PIP_CONSTRAINT is set, and outranks the hook; add a space and this to it: {ours}"));
    }
    Ok(Hooked { files: vec![conf], changed: changed || hooked.changed, ..hooked })
}

pub fn hook_project(
    session: &Session<'_>,
    folder: &Path,
    python: Option<&Path>,
    requests: &[Request],
    remove: bool,
) -> Result<Hooked> {
    if !folder.is_dir() {
        return Err(Error::usage(format!("there is no folder {}", folder.display())));
    }
    let mut hooked = Hooked::default();
    if !remove {
        let own = Some(folder.join(".venv")).filter(|venv| Interpreter::executable_of(venv).is_some());
        let named = python.or(own.as_deref());
        let python = Interpreter::for_reading(named)?
            .ok_or_else(|| Error::failed("there is no Python on PATH to choose for"))?;
        let site = if Interpreter::named(named).is_some() { Site::read(&python)? } else { Site::empty(&python) };
        let mut rules = rules::for_host(session, &host::target(session, Some(&python))?, requests)?;
        let declared = uv_project::dependencies(folder)?;
        rules.iter_mut().for_each(|rule| rule.is_named |= declared.contains(&rule.distribution));
        hooked = rules::apply(&rules, &site);
    }
    (hooked.files, hooked.changed) = uv_project::set(folder, (!remove).then_some(&hooked.constraints))?;
    Ok(hooked)
}
