//! What `--reinstall` does beyond the named packages. It installs again each one whose receipt or `RECORD` is lost,
//! and ends the sharing of files with other environments.

use std::path::PathBuf;

use mlpkg_environment::{
    Transaction,
    python::{Distribution, Interpreter, Site},
};
use mlpkg_index::{Request, Result, text};
use mlpkg_system::access;
use pep508_rs::Requirement;

use super::plan::Plan;
use crate::{Session, indexes};

/// A damaged distribution's name and version are still in the name of its directory.
fn pin(distribution: &Distribution) -> Result<Requirement> {
    mlpkg_index::requirement::parse(&format!("{}=={}", distribution.name, distribution.version))
}

/// The damaged ones that an index has, and that are not named anyway.
pub(super) fn indexed(session: &Session<'_>, site: &Site<'_>, named: &[Request]) -> Result<Vec<Requirement>> {
    let mut pins = Vec::new();
    for damaged in site.own().filter(|found| found.is_damaged()) {
        let pin = pin(damaged)?;
        let known = indexes::request_for(session, &pin)?;
        if known.is_some_and(|(request, _)| named.iter().all(|other| other.name != request.name)) {
            pins.push(pin);
        }
    }
    Ok(pins)
}

/// The other damaged ones, which pip brings.
pub(super) fn ordinary(site: &Site<'_>, plan: &Plan<'_>) -> Result<Vec<Requirement>> {
    let is_planned = |found: &Distribution| {
        plan.leaving().any(|gone| gone.path == found.path) || plan.pinned.iter().any(|one| one.name == found.name)
    };
    site.own().filter(|found| found.is_damaged() && !is_planned(found)).map(pin).collect()
}

/// Puts a copy in the place of each of these hard links.
pub(super) fn unlink(
    session: &Session<'_>,
    python: &Interpreter,
    linked: &[PathBuf],
    transaction: &mut Transaction,
) -> Result<()> {
    if !linked.is_empty() {
        session.reporter.status(&format!("Copying {} that had other hard links", text::count(linked.len(), "file")));
    }
    for path in linked {
        let copy = transaction.add(path)?;
        fs_err::copy(python.prefix.join(path), &copy)?;
        access::set_mode(&copy, 0o755)?;
        transaction.remove(path.clone());
    }
    Ok(())
}
