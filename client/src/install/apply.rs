//! Carries a plan out: fetch, stage, load check, commit.

use std::path::PathBuf;

use mlpkg_environment::{
    Transaction,
    python::{Distribution, Interpreter, Site},
};
use mlpkg_index::{Accelerator, Context, Error, Name, Result};
use mlpkg_system::parallel;
use pep508_rs::Requirement;

use super::{
    Change, LoadCheck, Options, Outcome, mending,
    plan::{Plan, Step},
    staging::{self, Fetched},
};
use crate::{
    Session,
    fetch::Fetcher,
    host, indexes, pip_hook,
    python::{
        Pip,
        check::{self, Checker},
        dependencies::{Dependency, Question},
    },
};

/// So much is fetched while pip is still choosing. More would hold back its refusal, and gain little.
const MAX_EARLY_SIZE: u64 = 100 << 20;

/// Without a transaction, this is a dry run. `others` are the command's other targets, staged and checked; they are
/// committed together with this one.
pub(super) fn run(
    session: &Session<'_>,
    site: &Site<'_>,
    plan: &Plan<'_>,
    options: &Options,
    transaction: Option<&mut Transaction>,
    mut others: Vec<&mut Transaction>,
) -> Result<Outcome> {
    let interpreter = site.interpreter;
    let mut outcome = Outcome::of(plan, &interpreter.prefix, options);
    let fresh: Vec<&Step<'_>> = plan.steps.iter().filter(|step| step.kept.is_none()).collect();
    let cache = session.cache()?;
    let pip = Pip::new(site, cache);
    let mut leaving: Vec<&Distribution> = plan.leaving().collect();
    leaving.extend(site.own().filter(|found| plan.pinned.iter().any(|one| one.name == found.name)));
    outcome.warnings.extend(renamed_requirements(site, plan, &fresh));
    require_unshadowed(site, plan, options)?;

    let listed = &options.requirements;
    let mut artifacts = Vec::from_iter(plan.pinned.iter().map(|one| &one.artifact));
    for step in &fresh {
        let names = Vec::from_iter(plan.names_of(&step.managed));
        listed.check_hash(&names, step.managed.release.artifacts.iter().map(|file| file.sha256))?;
        artifacts.extend(plan.files_of(step, listed).into_iter().map(|(_, artifact)| artifact));
    }
    let damaged = if options.reinstall { mending::ordinary(site, plan)? } else { Vec::new() };
    let mut provided = plan.provided(site);
    provided.extend(
        site.own()
            .filter(|found| is_named(&damaged, &found.name))
            .map(|found| (found.name.clone(), found.version.clone())),
    );
    let questions = [
        Question::new(site, &plan.environment, &plan.ordinary, &leaving, provided, listed),
        Question::again(site, damaged.clone(), listed),
    ];
    let questions = Vec::from_iter(questions.into_iter().flatten());
    let fetch = || Fetcher { session, cache, pip: Some(&pip) }.fetch_all(&artifacts);
    let size = artifacts.iter().map(|artifact| artifact.size).fold(0, u64::saturating_add);
    let fetches_early = transaction.is_some() && !questions.is_empty() && size <= MAX_EARLY_SIZE;
    let (answers, early) = parallel::both(
        || questions.iter().map(|question| question.ask(session, &plan.host, &pip)).collect::<Result<Vec<_>>>(),
        || fetches_early.then(fetch),
    );
    let mut answers = answers?;
    if options.no_deps {
        for answer in &mut answers {
            answer.retain(|one| is_named(&plan.ordinary, &one.name) || is_named(&damaged, &one.name));
        }
    }
    let dependencies = answers.concat();
    outcome.also_needed = also_needed(session, plan, &dependencies)?;
    if !outcome.also_needed.is_empty() {
        return Ok(outcome);
    }
    leaving.extend(site.own().filter(|found| dependencies.iter().any(|dependency| dependency.name == found.name)));
    site.check_removable(&leaving, options.reinstall)?;
    let change = |name: &Name, version: &String| Change { name: name.to_string(), version: version.clone() };
    outcome.dependencies.extend(dependencies.iter().map(|one| change(&one.name, &one.version)));
    outcome.dependencies.extend(plan.pinned.iter().map(|one| change(&one.name, &one.version)));
    outcome.removed = leaving.iter().map(|found| change(&found.name, &found.version)).collect();
    let linked = if options.reinstall && !cache.shares_files() { site.linked_files(&leaving)? } else { Vec::new() };
    outcome.changed |= !outcome.dependencies.is_empty() || !outcome.removed.is_empty() || !linked.is_empty();
    for (name, hash) in dependencies.iter().filter_map(|one| Some((&one.name, one.sha256?))) {
        listed.check_hash(&[name], std::iter::once(hash))?;
    }
    let Some(transaction) = transaction else { return Ok(outcome) };
    if !outcome.changed {
        Transaction::commit(&mut others)?;
        return Ok(outcome);
    }

    let fetch_wheels = || {
        let mut wheels = Vec::new();
        for (question, mut answer) in questions.iter().zip(answers) {
            let trees = question.fetch(&mut answer, cache, &pip)?;
            wheels.extend(answer.into_iter().zip(trees));
        }
        Ok::<_, Error>(wheels)
    };
    let (trees, (wheels, is_new)) = parallel::both(
        || early.unwrap_or_else(fetch),
        || (fetch_wheels(), check::origins(interpreter, &modules(plan)).is_ok_and(|found| found.is_empty())),
    );
    let fetched = Fetched { trees: trees?, wheels: wheels? };
    let files_of_steps = staging::stage(session, site, plan, options, &fetched, &leaving, transaction)?;
    mending::unlink(session, interpreter, &linked, transaction)?;

    if !options.no_deps {
        let preview = transaction.preview(interpreter.folders()?[0])?;
        let uses_gpu = plan.steps.iter().any(|step| step.choice.accelerator != Accelerator::Cpu);
        let machine = match uses_gpu {
            true => host::this_machine(session, Some(interpreter))?,
            false => host::without_gpus(Some(interpreter))?,
        };
        let checker =
            Checker { interpreter, preview: &preview, machine, memory: (!options.reinstall).then_some(cache) };
        let check_all = || {
            for ((step, files), package) in plan.steps.iter().zip(&files_of_steps).zip(&mut outcome.packages) {
                (package.load_check, package.load_check_remembered) = load_check(session, &checker, step, files)?;
            }
            Ok::<_, Error>(())
        };
        // Windows cannot flush a library while it is loaded, so there the commit does it.
        let flush = || if cfg!(windows) { Ok(()) } else { transaction.flush() };
        let (checked, flushed) = parallel::both(check_all, flush);
        checked.and(flushed)?;
    }
    let changes_path = transaction.added().iter().any(|path| path.extension().is_some_and(|kind| kind == "pth"));
    let mut all = vec![transaction];
    all.extend(others.into_iter().map(|other| &mut *other));
    Transaction::commit(&mut all)?;
    pip_hook::refresh(session, interpreter);
    // Modules that could not be found before have no other copy, unless the path has changed.
    if !is_new || changes_path {
        outcome.warnings.extend(shadows(interpreter, plan));
    }
    Ok(outcome)
}

fn is_named(requirements: &[Requirement], name: &Name) -> bool {
    requirements.iter().any(|requirement| Name::from(&requirement.name) == *name)
}

/// A copy in the user site would be imported in place of the dependency that the environment gets.
pub(super) fn require_unshadowed(site: &Site<'_>, plan: &Plan<'_>, options: &Options) -> Result<()> {
    let requirements = Vec::from_iter(plan.steps.iter().flat_map(|step| plan.requirements(step)));
    let shadowing = if options.no_deps { Vec::new() } else { site.shadowing(&requirements)? };
    if shadowing.is_empty() {
        return Ok(());
    }
    Err(Error::nothing_fits("`import` would find other dependencies than this install needs")
        .because_of(shadowing)
        .hint("remove those copies with `pip uninstall`, or set PYTHONNOUSERSITE=1 wherever this environment is used"))
}

/// The requirements on an index's packages by which pip came to choose one of those itself.
fn also_needed(session: &Session<'_>, plan: &Plan<'_>, dependencies: &[Dependency]) -> Result<Vec<Requirement>> {
    let mut needed = Vec::new();
    for dependency in dependencies {
        let bare: Requirement = dependency.name.as_str().parse()?;
        let known = indexes::request_for(session, &bare)?;
        if known.is_some_and(|(request, found)| {
            found.package.has_python() && (request.name != dependency.name || !plan.provides(&request.name))
        }) {
            let declared = dependencies.iter().flat_map(|user| {
                let named = plan.ordinary.iter().filter(|one| Name::from(&one.name) == user.name);
                let extras = Vec::from_iter(named.flat_map(|one| one.extras.clone()));
                plan.environment.active_with_extras(&user.requires, &extras)
            });
            needed.extend(declared.chain([bare.clone()]).filter(|one| one.name == bare.name));
        }
    }
    Ok(needed)
}

fn load_check(
    session: &Session<'_>,
    checker: &Checker<'_>,
    step: &Step<'_>,
    files: &[PathBuf],
) -> Result<(LoadCheck, bool)> {
    let name = format!("{} {}", step.choice.name, step.choice.build());
    session.reporter.status(&format!("Checking that {name} loads"));
    let gpu = step.managed.gpu_to_try(&checker.machine).filter(|_| step.choice.accelerator != Accelerator::Cpu);
    check::load_check(checker, files, &step.binding, gpu)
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

fn modules(plan: &Plan<'_>) -> Vec<String> {
    plan.steps.iter().flat_map(|step| step.binding.imports.clone()).collect()
}

/// The install stands whether or not this can be found out.
pub(super) fn shadows(interpreter: &Interpreter, plan: &Plan<'_>) -> Vec<String> {
    check::shadows(interpreter, &modules(plan))
        .unwrap_or_else(|error| vec![format!("could not look for copies that shadow this install: {error}")])
}
