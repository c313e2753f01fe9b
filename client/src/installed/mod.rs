//! `list`, `uninstall` and `verify`: the commands on what is installed. None of them needs an index.

mod bill;
pub(crate) mod folder;
pub(crate) mod python;
mod python_faults;

use std::path::{Path, PathBuf};

use bill::Materials;
use mlpkg_environment::{Change, Destinations, Kind, ResolvedPackage, Transaction, python::known};
use mlpkg_index::{Name, Result, Sha256, Variant, hint::Argument};
use mlpkg_sources::Sources;
use mlpkg_system::{Reporter, files, host::Machine, interrupt};
use serde::Serialize;

use crate::{
    pip_hook,
    withdrawn::{self, Held, Withdrawal},
};

pub use bill::bill_of_materials;

#[derive(Debug, Serialize)]
pub struct Listed {
    pub name: Name,
    pub version: String,
    /// `None` for an ordinary dependency.
    pub variant: Option<Variant>,
    /// The name that pip or R knows it by.
    pub distribution: String,
    pub indexes: Vec<String>,
    pub file: String,
    pub sha256: Sha256,
    pub libraries: Vec<Change>,
    pub target: Kind,
    pub environment: PathBuf,
    /// Set where its registry has yanked or removed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withdrawn: Option<Withdrawal>,
    /// The user named it.
    #[serde(skip)]
    pub is_requested: bool,
    #[serde(skip)]
    held: Option<Held>,
    #[serde(skip)]
    materials: Materials,
}

#[derive(Debug, Serialize)]
pub struct Fault {
    pub kind: &'static str,
    pub package: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    pub detail: String,
    pub fix: String,
}

impl Fault {
    fn damaged_receipt(package: Name, file: PathBuf, fix: String) -> Self {
        let detail = format!("{} is damaged", file.display());
        Self { kind: "changed-file", package, file: Some(file), detail, fix }
    }

    fn warn(&self, reporter: &dyn Reporter) {
        reporter.warn(&format!("{} is not listed, as {}; to mend it: {}", self.package, self.detail, self.fix));
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Verified {
    pub packages: usize,
    pub files: usize,
    pub faults: Vec<Fault>,
    pub warnings: Vec<String>,
    /// With the flag that names the environment of each.
    #[serde(skip)]
    held: Vec<(Held, Argument)>,
}

impl Listed {
    pub fn warning(&self) -> Option<String> {
        Some(self.withdrawn.as_ref()?.for_environment(self.target.argument(&self.environment)))
    }
}

pub fn list(sources: &Sources<'_>, destinations: &Destinations) -> Result<Vec<Listed>> {
    let reporter = sources.reporter;
    let mut listed =
        if destinations.has_python() { python::list(sources, destinations.python.as_deref())? } else { Vec::new() };
    for folder in destinations.existing_folders(reporter)? {
        listed.extend(folder::list(reporter, &*folder)?);
    }
    let withdrawn = withdrawn::heard(sources, listed.iter().filter_map(|entry| entry.held.clone()).collect());
    for entry in &mut listed {
        entry.withdrawn = withdrawn.iter().find(|one| entry.held.as_ref().is_some_and(|held| one.is_of(held))).cloned();
    }
    Ok(listed)
}

/// Each name must be in every target, or nothing is removed.
pub fn uninstall(sources: &Sources<'_>, destinations: &Destinations, names: &[Name]) -> Result<Vec<Change>> {
    let reporter = sources.reporter;
    let folders = destinations.existing_folders(reporter)?;
    for folder in &folders {
        folder::named(&**folder, names).map(drop)?;
    }
    let python =
        destinations.has_python().then(|| known::interpreter(sources, destinations.python.as_deref())).transpose()?;
    let mut staged =
        Vec::from_iter(python.as_ref().map(|python| python::uninstall(reporter, python, names)).transpose()?);
    for folder in &folders {
        staged.push(folder::uninstall(reporter, &**folder, names)?);
    }
    Transaction::commit(&mut Vec::from_iter(staged.iter_mut().map(|(transaction, _)| transaction)))?;
    if let Some(python) = &python {
        pip_hook::refresh(reporter, python);
    }
    Ok(staged.into_iter().flat_map(|(_, removed)| removed).collect())
}

/// Checks the named packages, or all that mlpkg installed.
pub fn verify(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    destinations: &Destinations,
    names: &[Name],
) -> Result<Verified> {
    let mut verified = if destinations.has_python() {
        python_faults::verify(sources, machine, destinations.python.as_deref(), names)?
    } else {
        Verified::default()
    };
    for folder in destinations.existing_folders(sources.reporter)? {
        folder::verify(&*folder, names, &mut verified)?;
    }
    verified.warnings = withdrawn::warnings(sources, &verified.held);
    Ok(verified)
}

fn libraries_of(resolved: &ResolvedPackage) -> Vec<Change> {
    resolved
        .closure
        .iter()
        .map(|part| Change { name: part.name.to_string(), version: part.version.to_string() })
        .collect()
}

/// The kind and the wording of what is wrong with an installed file.
fn file_fault(path: &Path, is_right: impl FnOnce(Sha256) -> bool) -> Result<Option<(&'static str, String)>> {
    let hashed = files::hash(path);
    interrupt::check()?;
    Ok(match hashed.map(|(hash, _)| is_right(hash)) {
        Ok(true) => None,
        Ok(false) => Some(("changed-file", format!("{} was changed", path.display()))),
        Err(_) => Some(("missing-file", format!("{} is missing or unreadable", path.display()))),
    })
}
