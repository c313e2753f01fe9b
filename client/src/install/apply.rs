//! Carries a plan out: fetch, stage, load check, commit.

use std::{path::PathBuf, thread};

use mlpkg_index::{Accelerator, Artifact, Context, Name, Result};

use super::{
    Change, LoadCheck, Options, Outcome,
    plan::{Plan, Step},
};
use crate::{
    Session,
    fetch::Fetcher,
    host,
    python::{Distribution, Interpreter, Pip, Receipt, Site, check, dependencies::Question, layout::Stager},
    sdk,
    transaction::Transaction,
};

/// Without a transaction, this is a dry run.
pub(super) fn run(
    session: &Session<'_>,
    site: &Site<'_>,
    plan: &Plan<'_>,
    options: &Options,
    transaction: Option<&mut Transaction>,
) -> Result<Outcome> {
    let (interpreter, reporter) = (site.interpreter, session.reporter);
    let mut outcome = Outcome::of(plan, &interpreter.prefix, options);
    let fresh: Vec<&Step<'_>> = plan.steps.iter().filter(|step| step.kept.is_none()).collect();
    let cache = session.cache()?;
    let pip = Pip::new(site, cache);
    let mut leaving: Vec<&Distribution> = fresh.iter().flat_map(|step| step.replaces.iter().copied()).collect();
    outcome.warnings.extend(renamed_requirements(site, plan, &fresh));

    let question = Question::new(site, &plan.environment, &plan.ordinary, &leaving);
    let mut dependencies =
        question.as_ref().map(|question| question.ask(session, &plan.host, &pip)).transpose()?.unwrap_or_default();
    // pip does not know that a variant under another name provides a package.
    dependencies.retain(|dependency| {
        !plan.provides(&dependency.name) && site.find(&dependency.name).is_none_or(|found| found.managed().is_none())
    });
    leaving.extend(site.own().filter(|found| dependencies.iter().any(|dependency| dependency.name == found.name)));
    site.check_removable(&leaving)?;
    outcome.changed |= !dependencies.is_empty();
    outcome.dependencies = dependencies
        .iter()
        .map(|found| Change { name: found.name.to_string(), version: found.version.clone() })
        .collect();
    outcome.removed =
        leaving.iter().map(|found| Change { name: found.name.to_string(), version: found.version.clone() }).collect();
    let Some(transaction) = transaction.filter(|_| outcome.changed) else { return Ok(outcome) };

    let artifacts: Vec<&Artifact> = fresh.iter().flat_map(|step| step.managed.artifacts()).collect();
    let (trees, dependency_trees) = thread::scope(|scope| {
        let wheels =
            question.as_ref().map(|question| scope.spawn(|| question.fetch(&mut dependencies, session, cache, &pip)));
        let trees = Fetcher { session, cache, pip: Some(&pip) }.fetch_all(&artifacts);
        (trees, wheels.map(|wheels| wheels.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))).transpose())
    });
    let (trees, dependency_trees) = (trees?, dependency_trees?.unwrap_or_default());

    let stager = Stager { interpreter, cache, reporter };
    for (dependency, tree) in dependencies.iter().zip(&dependency_trees) {
        let receipt = Receipt::new(dependency.file.clone(), tree.archive, None);
        stager.stage(transaction, tree, &[], &receipt).context(|| format!("cannot install {}", dependency.file))?;
    }
    let mut files_of_steps = Vec::new();
    for step in &plan.steps {
        let files = match (step.kept, step.managed.artifacts().split_first()) {
            (None, Some((own, brought))) => {
                let closure: Vec<_> =
                    step.managed.closure.iter().zip(brought.iter().map(|artifact| &trees[&artifact.sha256])).collect();
                let receipt = Receipt::new(own.file.to_string(), own.sha256, Some(step.managed.clone()));
                let shared = step
                    .shares_core
                    .then(|| sdk::self_contained(cache, &step.managed, &trees[&own.sha256]))
                    .transpose()?;
                let staged =
                    stager.stage(transaction, shared.as_ref().unwrap_or(&trees[&own.sha256]), &closure, &receipt);
                staged
                    .context(|| format!("cannot install {}", own.file))?
                    .iter()
                    .map(|path| transaction.staged(path))
                    .collect()
            }
            (kept, _) => kept.map(Distribution::files).transpose()?.unwrap_or_default(),
        };
        files_of_steps.push(files);
    }
    site.make_room(&leaving, transaction)?;

    if !options.no_deps {
        let preview = transaction.preview(interpreter.folders()?[0])?;
        for ((step, files), package) in plan.steps.iter().zip(&files_of_steps).zip(&mut outcome.packages) {
            package.load_check = load_check(session, interpreter, step, &preview, files)?;
        }
    }
    transaction
        .commit(&interpreter.folders()?)
        .context(|| format!("cannot change {}", interpreter.prefix.display()))?;
    outcome.warnings.extend(shadows(interpreter, plan));
    Ok(outcome)
}

fn load_check(
    session: &Session<'_>,
    interpreter: &Interpreter,
    step: &Step<'_>,
    preview: &std::path::Path,
    files: &[PathBuf],
) -> Result<LoadCheck> {
    let name = format!("{} {}", step.choice.name, step.choice.build());
    session.reporter.status(&format!("Checking that {name} loads"));
    let local = (step.choice.accelerator != Accelerator::Cpu)
        .then(|| host::this_machine(session, Some(interpreter)))
        .transpose()?;
    let gpu = local.and_then(|local| step.managed.gpu_to_try(&local));
    check::load_check(interpreter, preview, files, &step.binding, gpu)
        .context(|| format!("{name} failed its load check, so the environment is unchanged"))
}

/// Packages keep working when a variant's name changes, but pip will no longer see their requirement as met.
fn renamed_requirements(site: &Site<'_>, plan: &Plan<'_>, fresh: &[&Step<'_>]) -> Vec<String> {
    let mut warnings = Vec::new();
    for step in fresh {
        let new_name = &step.binding.distribution;
        for old in step.replaces.iter().filter(|old| old.name != *new_name) {
            let needs_old = |user: &&Distribution| {
                plan.environment.active(&user.requires).iter().any(|needed| Name::from(&needed.name) == old.name)
            };
            warnings.extend(site.distributions.iter().filter(needs_old).map(|user| {
                format!("{} asks for {}, which is now installed as {new_name}: it works, but `pip check` will say otherwise", user.name, old.name)
            }));
        }
    }
    warnings
}

/// The install stands whether or not this can be found out.
pub(super) fn shadows(interpreter: &Interpreter, plan: &Plan<'_>) -> Vec<String> {
    let modules: Vec<String> = plan.steps.iter().flat_map(|step| step.binding.imports.clone()).collect();
    check::shadows(interpreter, &modules)
        .unwrap_or_else(|error| vec![format!("could not look for copies that shadow this install: {error}")])
}
