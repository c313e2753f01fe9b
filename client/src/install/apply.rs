//! Carries a plan out: fetch, stage, load check, commit.

use std::path::PathBuf;

use mlpkg_index::{Accelerator, Artifact, Context, Name, Result};
use mlpkg_registry::parallel;
use pep508_rs::Requirement;

use super::{
    Change, LoadCheck, Options, Outcome, inherited,
    plan::{Plan, Step},
};
use crate::{
    Session,
    fetch::Fetcher,
    host, indexes, pip_hook,
    python::{
        Distribution, Interpreter, Pip, Receipt, Site,
        check::{self, Checker},
        dependencies::{Dependency, Question},
        layout::Stager,
    },
    sdk,
    transaction::Transaction,
};

/// So much is fetched while pip is still choosing. More would hold back its refusal, and gain little.
const MAX_EARLY_SIZE: u64 = 100 << 20;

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
    let mut leaving: Vec<&Distribution> = plan.leaving().collect();
    leaving.extend(site.own().filter(|found| plan.pinned.iter().any(|one| one.name == found.name)));
    outcome.warnings.extend(renamed_requirements(site, plan, &fresh));

    let (wanted, listed) = (&plan.ordinary, &options.requirements);
    let question = Question::new(site, &plan.environment, wanted, &leaving, plan.provided(site), listed);
    let artifacts = fresh.iter().flat_map(|step| step.managed.in_own_folder()).map(|(_, artifact)| artifact);
    let artifacts: Vec<&Artifact> = artifacts.chain(plan.pinned.iter().map(|one| &one.artifact)).collect();
    let fetch = || Fetcher { session, cache, pip: Some(&pip) }.fetch_all(&artifacts);
    let size = artifacts.iter().map(|artifact| artifact.size).fold(0, u64::saturating_add);
    let (answer, early) = match &question {
        Some(question) => parallel::both(
            || question.ask(session, &plan.host, &pip),
            || (transaction.is_some() && size <= MAX_EARLY_SIZE).then(fetch),
        ),
        None => (Ok(Vec::new()), None),
    };
    let mut dependencies = answer?;
    if options.no_deps {
        dependencies.retain(|one| wanted.iter().any(|named| Name::from(&named.name) == one.name));
    }
    outcome.also_needed = also_needed(session, plan, &dependencies)?;
    if !outcome.also_needed.is_empty() {
        return Ok(outcome);
    }
    leaving.extend(site.own().filter(|found| dependencies.iter().any(|dependency| dependency.name == found.name)));
    site.check_removable(&leaving)?;
    let change = |name: &Name, version: &String| Change { name: name.to_string(), version: version.clone() };
    outcome.dependencies.extend(dependencies.iter().map(|one| change(&one.name, &one.version)));
    outcome.dependencies.extend(plan.pinned.iter().map(|one| change(&one.name, &one.version)));
    outcome.removed = leaving.iter().map(|found| change(&found.name, &found.version)).collect();
    outcome.changed |= !outcome.dependencies.is_empty() || !outcome.removed.is_empty();
    for step in &fresh {
        let names = Vec::from_iter(plan.names_of(&step.managed));
        listed.check_hash(&names, step.managed.release.artifacts.iter().map(|file| file.sha256))?;
    }
    for (name, hash) in dependencies.iter().filter_map(|one| Some((&one.name, one.sha256?))) {
        listed.check_hash(&[name], std::iter::once(hash))?;
    }
    let Some(transaction) = transaction.filter(|_| outcome.changed) else { return Ok(outcome) };

    let (trees, (dependency_trees, is_new)) = parallel::both(
        || early.unwrap_or_else(fetch),
        || {
            let wheels = question.as_ref().map(|question| question.fetch(&mut dependencies, session, cache, &pip));
            (wheels.transpose(), check::origins(interpreter, &modules(plan)).is_ok_and(|found| found.is_empty()))
        },
    );
    let (trees, dependency_trees) = (trees?, dependency_trees?.unwrap_or_default());

    let stager = Stager { interpreter, cache, reporter };
    let chosen = dependencies.iter().zip(&dependency_trees).map(|(one, tree)| (&one.name, one.file.as_str(), tree));
    let pinned = plan.pinned.iter().map(|one| (&one.name, one.artifact.file.as_str(), &trees[&one.artifact.sha256]));
    for (name, file, tree) in chosen.chain(pinned) {
        listed.check_hash(&[name], std::iter::once(tree.archive))?;
        let receipt = Receipt::new(file.to_owned(), tree.archive, None);
        stager.stage(transaction, tree, &[], &receipt).context(|| format!("cannot install {file}"))?;
    }
    let mut files_of_steps = Vec::new();
    for step in &plan.steps {
        let files = match (step.kept, step.managed.in_own_folder().split_first()) {
            (None, Some(((_, own), brought))) => {
                let closure =
                    Vec::from_iter(brought.iter().filter_map(|(part, file)| Some(((*part)?, &trees[&file.sha256]))));
                if step.managed.release.inherits_facts {
                    inherited::check(cache, step, &trees[&own.sha256], &plan.host)
                        .context(|| format!("cannot install {}", own.file))?;
                }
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
        let uses_gpu = plan.steps.iter().any(|step| step.choice.accelerator != Accelerator::Cpu);
        let machine = match uses_gpu {
            true => host::this_machine(session, Some(interpreter))?,
            false => host::without_gpus(Some(interpreter))?,
        };
        let checker =
            Checker { interpreter, preview: &preview, machine, memory: (!options.reinstall).then_some(cache) };
        for ((step, files), package) in plan.steps.iter().zip(&files_of_steps).zip(&mut outcome.packages) {
            (package.load_check, package.load_check_remembered) = load_check(session, &checker, step, files)?;
        }
    }
    transaction
        .commit(&interpreter.folders()?)
        .context(|| format!("cannot change {}", interpreter.prefix.display()))?;
    pip_hook::refresh(session, interpreter);
    // Modules that could not be found before have no other copy, unless the path has changed.
    if !is_new || transaction.added().iter().any(|path| path.extension().is_some_and(|kind| kind == "pth")) {
        outcome.warnings.extend(shadows(interpreter, plan));
    }
    Ok(outcome)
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
