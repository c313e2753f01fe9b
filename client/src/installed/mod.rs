//! `list`, `uninstall` and `verify`: the commands on what is installed. None of them reads an index.

mod bill;
pub(crate) mod folder;
pub(crate) mod python;

use std::path::{Path, PathBuf};

use bill::Materials;
pub use bill::bill_of_materials;
use mlpkg_index::{Name, Result, Sha256, Variant};
use mlpkg_registry::{files, interrupt};
use serde::Serialize;

use crate::{Kind, Session, Targets, install::Change, managed::Managed};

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

#[derive(Debug, Default, Serialize)]
pub struct Verified {
    pub packages: usize,
    pub files: usize,
    pub faults: Vec<Fault>,
}

pub fn list(session: &Session<'_>, targets: &Targets) -> Result<Vec<Listed>> {
    let mut listed = if targets.has_python() { python::list(session, targets.python.as_deref())? } else { Vec::new() };
    for folder in targets.existing_folders(session)? {
        listed.extend(folder::list(&*folder)?);
    }
    Ok(listed)
}

/// Each name must be in every target, or nothing is removed.
pub fn uninstall(session: &Session<'_>, targets: &Targets, names: &[Name]) -> Result<Vec<Change>> {
    let folders = targets.existing_folders(session)?;
    folders.iter().try_for_each(|folder| folder::named(&**folder, names).map(drop))?;
    let mut removed =
        if targets.has_python() { python::uninstall(session, targets.python.as_deref(), names)? } else { Vec::new() };
    for folder in &folders {
        removed.extend(folder::uninstall(session, &**folder, names)?);
    }
    Ok(removed)
}

/// Checks the named packages, or all that mlpkg installed.
pub fn verify(session: &Session<'_>, targets: &Targets, names: &[Name]) -> Result<Verified> {
    let mut verified = if targets.has_python() {
        python::verify(session, targets.python.as_deref(), names)?
    } else {
        Verified::default()
    };
    for folder in targets.existing_folders(session)? {
        folder::verify(&*folder, names, &mut verified)?;
    }
    Ok(verified)
}

fn libraries_of(managed: &Managed) -> Vec<Change> {
    managed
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
