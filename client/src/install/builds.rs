//! Makes the builds that a plan calls for, until it holds only binaries.

use std::path::Path;

use mlpkg_environment::python::{Distribution, Site, create};
use mlpkg_index::{Context, Error, Name, Request, Result};

use super::{
    Options, Overlay, apply,
    plan::{Plan, Step},
};
use crate::{
    Session,
    build::{self, FrameworkFiles},
};

/// Each finished build goes into `overlay`, and the plan is made again on its measured facts.
/// `admit` may refuse the first plan, before anything is built.
pub(super) fn plan_with_builds<'a>(
    session: &Session<'_>,
    site: &'a Site<'_>,
    requests: &[Request],
    options: &Options,
    overlay: &mut Overlay,
    admit: impl FnOnce(&Plan<'_>) -> Result<()>,
) -> Result<Plan<'a>> {
    let mut plan = Plan::new(session, site, requests, options, overlay)?;
    for step in plan.steps.iter().filter(|step| step.kept.is_none()) {
        session.reporter.status(&format!("Resolved {} to {} {}", step.request, step.choice.name, step.choice.build()));
    }
    admit(&plan)?;
    if options.dry_run {
        return Ok(plan);
    }
    // A clash among the dependencies should show before the compiling and not after it.
    let check = || apply::run(session, site, &plan, options, None, Vec::new()).map(drop);
    build::announce(session, plan.steps.iter().filter_map(|step| step.job.as_ref()), options.yes, check)?;
    while let Some((job, known)) = plan.steps.iter().find_map(|step| step.job.as_ref().zip(step.found.as_ref())) {
        let framework = |folder: &Path| {
            job.framework.as_ref().map(|(name, _)| framework_files(session, site, &plan, name, folder)).transpose()
        };
        let built = job.cached_or_run(session, framework)?;
        overlay.finished.push(job.clone());
        overlay.add_built(built, known);
        plan = Plan::new(session, site, requests, options, overlay)?;
    }
    Ok(plan)
}

/// The environment's own copy of the framework, or, where this install is to bring it, a copy made in `folder`.
fn framework_files(
    session: &Session<'_>,
    site: &Site<'_>,
    plan: &Plan<'_>,
    name: &Name,
    folder: &Path,
) -> Result<FrameworkFiles> {
    let files_in = |site: &Site<'_>| {
        let found: &Distribution = site.find(name).ok_or_else(|| Error::failed(format!("{name} is not installed")))?;
        Ok(FrameworkFiles { site: found.site().to_owned(), files: found.files()? })
    };
    let Some(Step { request, managed, .. }) =
        plan.steps.iter().find(|step| step.choice.name == *name && step.kept.is_none())
    else {
        return files_in(site);
    };
    let mut overlay = Overlay::default();
    overlay.pin(managed);
    // A resumed build finds it made; its objects stay fresh only if the headers do not change.
    create::with_new_environment(folder, site.interpreter, session.reporter, |interpreter, transaction| {
        let (site, options) = (Site::read(interpreter)?, Options::default());
        let plan = Plan::new(session, &site, std::slice::from_ref(request), &options, &overlay)?;
        apply::run(session, &site, &plan, &options, Some(transaction), Vec::new())?;
        files_in(&Site::read(interpreter)?)
    })
    .context(|| format!("cannot install {name} to compile against"))
}
