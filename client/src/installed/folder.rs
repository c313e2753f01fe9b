//! `list`, `uninstall` and `verify` in an R library or a prefix.

use std::path::PathBuf;

use mlpkg_environment::{
    Change, Transaction,
    folder::{Folder, Receipt, Stage},
};
use mlpkg_index::hint::{self, Command};
use mlpkg_index::{Error, Name, Result, Sha256, cuda};
use mlpkg_inspect::is_library;
use mlpkg_system::{Reporter, files};

use super::{Fault, Listed, Materials, Verified, file_fault, libraries_of};
use crate::withdrawn::Held;

fn reinstall(request: impl std::fmt::Display, folder: &dyn Folder) -> String {
    Command::new("install", [request]).with([hint::switch("reinstall")]).with(folder.arguments()).to_string()
}

/// Each package whose receipt is damaged, with that file and the command that mends it.
fn damaged(folder: &dyn Folder) -> Result<Vec<Fault>> {
    let fault = |receipt: PathBuf| {
        let package: Name = files::file_name(files::parent(&receipt)).parse().ok()?;
        let fix = reinstall(&package, folder);
        Some(Fault::damaged_receipt(package, receipt, fix))
    };
    Ok(folder.damaged_receipts()?.into_iter().filter_map(fault).collect())
}

pub(super) fn list(reporter: &dyn Reporter, folder: &dyn Folder) -> Result<Vec<Listed>> {
    for fault in damaged(folder)? {
        fault.warn(reporter);
    }
    let listed = folder.receipts()?.into_iter().map(|Receipt { package, r, files, .. }| {
        let libraries = files.iter().filter(|(path, _)| is_library(path.file_name()));
        let native_files = libraries.map(|(path, file)| (path.to_string(), file.sha256)).collect();
        let archive = package.release.artifacts.first();
        Listed {
            name: package.name.clone(),
            version: package.release.version.to_string(),
            variant: Some(package.release.variant.clone()),
            distribution: r.map_or_else(|| package.name.to_string(), |r| r.package.to_string()),
            indexes: package.indexes.clone(),
            file: archive.map(|archive| archive.file.to_string()).unwrap_or_default(),
            sha256: archive.map_or_else(|| Sha256::of(""), |archive| archive.sha256),
            libraries: libraries_of(&package),
            materials: Materials { native_files, ..Materials::of(Some(&package)) },
            withdrawn: None,
            is_requested: true,
            held: Some(Held::of(&package)),
            target: folder.kind(),
            environment: folder.root().to_owned(),
        }
    });
    Ok(listed.collect())
}

/// The receipts of `names`, each of which must have one; with no names, all.
pub(crate) fn named(folder: &dyn Folder, names: &[Name]) -> Result<Vec<Receipt>> {
    let mut receipts = folder.receipts()?;
    if let Some(name) = names.iter().find(|name| receipts.iter().all(|receipt| receipt.package.name != **name)) {
        if let Some(fault) = damaged(folder)?.into_iter().find(|fault| fault.package == *name) {
            return Err(Error::failed(fault.detail).hint(fault.fix));
        }
        return Err(Error::failed(format!("mlpkg has not installed {name} in {}", folder.root().display()))
            .hint(format!("`{}` shows what it has", Command::new("list", [""; 0]).with(folder.arguments()))));
    }
    receipts.retain(|receipt| names.is_empty() || names.contains(&receipt.package.name));
    Ok(receipts)
}

/// Nothing changes before the transaction is committed.
pub(super) fn uninstall(
    reporter: &dyn Reporter,
    folder: &dyn Folder,
    names: &[Name],
) -> Result<(Transaction, Vec<Change>)> {
    let mut stage = Stage::begin(reporter, folder)?;
    let leaving = stage.remove(|receipt| names.contains(&receipt.package.name))?;
    Ok((stage.transaction, leaving.iter().map(Receipt::as_change).collect()))
}

pub(super) fn verify(folder: &dyn Folder, names: &[Name], verified: &mut Verified) -> Result<()> {
    let root = folder.root();
    if names.is_empty() {
        verified.faults.extend(damaged(folder)?);
    }
    for receipt in named(folder, names)? {
        let package = &receipt.package.name;
        let fix = reinstall(format!("{package}@{}", receipt.package.release.build()), folder);
        let mut report = |kind, file, detail| {
            verified.faults.push(Fault { kind, package: package.clone(), file, detail, fix: fix.clone() });
        };
        for (path, file) in &receipt.files {
            if let Some((kind, detail)) = file_fault(&root.join(path), |hash| hash == file.sha256)? {
                report(kind, Some(root.join(path)), detail);
            }
        }
        let libraries: Vec<_> = receipt.interface.libraries.iter().map(|path| root.join(path)).collect();
        let missing = folder.loader().closure(&libraries).missing;
        for (library, user) in missing.into_iter().filter(|(library, _)| !cuda::is_driver_library(library)) {
            let detail = format!("{library} is missing, and {} needs it", user.display());
            report("missing-library", Some(user), detail);
        }
        if let Some(detail) = folder.objection(&receipt) {
            let install = Command::new("install", [package]).with(folder.arguments());
            let fix = format!("use the R that it is for, or for this one: {install}");
            verified.faults.push(Fault { kind: "requirement", package: package.clone(), file: None, detail, fix });
        }
        verified.held.push((Held::of(&receipt.package), folder.kind().argument(root)));
        verified.packages += 1;
        verified.files += receipt.files.len();
    }
    Ok(())
}
