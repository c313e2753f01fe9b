//! `mlpkg hook pip`: constraints by which pip and uv come to the release that mlpkg would choose.
//!
//! `rules` and `vendor` work the constraints out; `environment` and `uv_project` put them where each installer reads them; `trial`
//! asks it whether it does.

mod environment;
mod pip_conf;
mod rule;
mod rules;
mod trial;
pub(crate) mod uv_project;
mod vendor;

use std::path::{Path, PathBuf};

use environment::Files;
use mlpkg_environment::{Transaction, python::Site};
use mlpkg_index::{Error, Name, Request, Result, hint};
use mlpkg_sources::Sources;
use mlpkg_system::{Reporter, host::Machine, python::Interpreter, user_file::Edits};
use rules::Installer;
use serde::Serialize;

const CONSTRAINTS: &str = "mlpkg-constraints.txt";
const COMMAND: &str = "hook pip";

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

/// Has a hooked environment's constraints follow what it now holds.
pub(crate) fn refresh(reporter: &dyn Reporter, python: &Interpreter) {
    let write = || {
        let files = Files::of(python);
        let mut edits = Edits::default();
        if let Some(state) = files.state()? {
            files.set_constraints(
                &rules::apply(&state.rules, &Site::read(python)?, Installer::Pip).constraints,
                &mut edits,
            )?;
        }
        Ok::<_, Error>(edits.keep())
    };
    if let Err(error) = write() {
        let command = hint::command("hook pip").with([hint::option("python", python.prefix.display())]);
        reporter.warn(&format!("pip's constraints are out of date; run `{command}` again: {error}"));
    }
}

/// `requests` narrow the choice, and say that a package with caps is going to be installed.
pub fn hook_environment(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    python: Option<&Path>,
    requests: &[Request],
    remove: bool,
) -> Result<Hooked> {
    let python = Interpreter::require(python)?;
    python.check_writable()?;
    let _lock = Transaction::begin(&python.prefix, sources.reporter)?;
    let files = Files::of(&python);
    let mut edits = Edits::default();
    let mut hooked = Hooked::default();
    if remove {
        files.remove(&mut edits)?;
    } else {
        let site = Site::read(&python)?;
        let rules = rules::for_host(sources, &python, &machine.target_here(Some(&python))?, requests)?;
        hooked = rules::apply(&rules, &site, Installer::Pip);
        files.set_constraints(&trial::with_its_line(&hooked.constraints), &mut edits)?;
        files.install(rules, &mut edits)?;
        trial::ask_pip(sources, &python)?;
        files.set_constraints(&hooked.constraints, &mut edits)?;
    }
    Ok(Hooked { files: vec![files.starter()?], changed: edits.keep(), ..hooked })
}

pub fn hook_project(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    folder: &Path,
    python: Option<&Path>,
    requests: &[Request],
    remove: bool,
) -> Result<Hooked> {
    if !folder.is_dir() {
        return Err(Error::usage(format!("there is no folder {}", folder.display())));
    }
    let mut edits = Edits::default();
    if remove {
        let files = uv_project::set(folder, None, &mut edits)?;
        return Ok(Hooked { files, changed: edits.keep(), ..Hooked::default() });
    }
    uv_project::require_own_settings(folder)?;
    let own = Some(folder.join(".venv")).filter(|venv| Interpreter::executable_of(venv).is_some());
    let named = python.or(own.as_deref());
    let python =
        Interpreter::for_reading(named)?.ok_or_else(|| Error::failed("there is no Python on PATH to choose for"))?;
    let site = if Interpreter::named(named).is_some() { Site::read(&python)? } else { Site::empty(&python) };
    let mut rules = rules::for_host(sources, &python, &machine.target(Some(&python))?, requests)?;
    let declared = uv_project::dependencies(folder)?;
    for rule in &mut rules {
        rule.is_named |= declared.contains(&rule.distribution);
    }
    let mut hooked = rules::apply(&rules, &site, Installer::Uv);
    uv_project::set(folder, Some(&trial::with_its_line(&hooked.constraints)), &mut edits)?;
    hooked.warnings.extend(trial::ask_uv(sources, &python, folder)?);
    let files = uv_project::set(folder, Some(&hooked.constraints), &mut edits)?;
    Ok(Hooked { files, changed: edits.keep(), ..hooked })
}
