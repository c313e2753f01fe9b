//! The install of a lock. It enters at the plan, as the lock is the solution.

use mlpkg_environment::{
    Transaction,
    python::{Site, create},
};
use mlpkg_index::{Host, Result};
use mlpkg_sources::Requirements;

use super::{
    amend,
    builds::LocalBuilds,
    framework::Provider,
    locked_builds,
    options::Installer,
    outcome::Outcome,
    plan::Plan,
    pythons::{bases, begin, existing_python, folder_to_create, no_base},
    target,
};
use crate::solve::Solution;

/// Installs exactly the solution that `solution_for` gives for the environment, and takes out what that lacks.
pub(crate) fn install_locked(
    installer: Installer<'_>,
    listed: &Requirements,
    solution_for: impl Fn(&Site<'_>, &Host) -> Result<Solution>,
) -> Result<Outcome> {
    let Installer { sources, machine, options, .. } = installer;
    let fill = |site: &Site<'_>, transaction: Option<&mut Transaction>| {
        let host = machine.target_here(Some(site.interpreter))?;
        let mut solution = solution_for(site, &host)?;
        let mut local = LocalBuilds::default();
        locked_builds::build(
            &Provider { installer, site, host: &host, listed, is_locked: true },
            &mut solution,
            &mut local,
        )?;
        solution.again = amend::outdated(sources, site, &solution, &host)?;
        let plan = Plan::new(site, &solution, false, true)?;
        let Some(transaction) = transaction else { return installer.preview(site, &plan, listed) };
        target::remember(machine, &host, &solution, &mut [&mut *transaction])?;
        let outcome = installer.apply(site, &plan, &host, listed, transaction, Vec::new())?;
        local.tidy(installer.builder)?;
        Ok(outcome.with_builds(local.built))
    };
    if let Some(folder) = folder_to_create(installer)? {
        let base = bases(installer)?.next().ok_or_else(|| no_base(installer))?;
        if options.dry_run {
            return fill(&Site::empty(&base.for_new_environment(&std::path::absolute(folder)?)), None);
        }
        return create::with_new_environment(folder, &base, sources, |python, transaction| {
            fill(&Site::read(python)?, Some(transaction))
        });
    }
    let python = existing_python(installer)?;
    let mut transaction = begin(installer, &python)?;
    fill(&Site::read(&python)?, transaction.as_mut())
}
