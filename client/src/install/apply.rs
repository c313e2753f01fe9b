//! Carries a plan out: fetch, stage, load check, commit.

use std::path::{Path, PathBuf};

use mlpkg_environment::{
    Transaction,
    python::{Distribution, Site, bytecode::Bytecode, check::Checker, shadows},
};
use mlpkg_index::{Accelerator, Error, Host, Name, Result, text};
use mlpkg_sources::{Requirements, requirements::DirectSource, uv::Uv};
use mlpkg_system::{host, parallel, python::Interpreter};

use super::{
    amend, fetching,
    load_check::{self, Candidate},
    options::{Installer, Options},
    outcome::Outcome,
    plan::Plan,
    staging::{self, Staged},
};
use crate::{pip_hook, solve::source_built_here};

impl Installer<'_> {
    /// What `plan` would do. It fails on all that can be known before anything is fetched or built.
    pub(super) fn preview(&self, site: &Site<'_>, plan: &Plan<'_>, listed: &Requirements) -> Result<Outcome> {
        require_unshadowed(site, plan, self.options)?;
        for step in plan.fresh() {
            let resolved = &step.package.resolved;
            let hashes = resolved.release.artifacts.iter().map(|file| file.sha256).chain(source_built_here(resolved));
            listed.check_hash(&step.package.names(), hashes)?;
        }
        for (name, file) in plan.incoming.iter().filter_map(|one| Some((&one.name, one.artifact()?))) {
            listed.check_hash(&[name], std::iter::once(file.sha256))?;
        }
        site.check_removable(&plan.leaving, self.options.reinstall)?;
        let mut outcome = Outcome::of(plan, &site.interpreter.prefix, self.options);
        outcome.warnings.extend(renamed_requirements(site, plan));
        let checkouts = listed.direct.iter().filter(|direct| direct.is_editable && direct.is_git());
        outcome.warnings.extend(
            checkouts.map(|direct| {
                format!("{direct} is installed, but not as editable; clone it, and give -e its directory")
            }),
        );
        Ok(outcome)
    }

    /// `others` are the command's other targets, staged and checked; they are committed together with this one.
    pub(super) fn apply(
        &self,
        site: &Site<'_>,
        plan: &Plan<'_>,
        host: &Host,
        listed: &Requirements,
        transaction: &mut Transaction,
        others: Vec<&mut Transaction>,
    ) -> Result<Outcome> {
        let interpreter = site.interpreter;
        let mut outcome = self.preview(site, plan, listed)?;
        outcome.changed = outcome.changed || !self.shared_files(site, plan)?.is_empty();
        let mut is_new = true;
        if outcome.changed {
            let modules = modules(plan);
            let prepared;
            (prepared, is_new) = parallel::both(
                || self.prepare(site, plan, host, listed, transaction, &mut outcome),
                || modules.is_empty() || shadows::origins(interpreter, &modules).is_ok_and(|found| found.is_empty()),
            );
            prepared?;
        }
        for found in plan.newly_named(site) {
            found.mark_requested(&interpreter.prefix, transaction)?;
        }
        let changes_path = transaction.added().iter().any(|path| path.extension().is_some_and(|kind| kind == "pth"));
        let mut all = vec![transaction];
        all.extend(others.into_iter().map(|other| &mut *other));
        all.retain(|transaction| !transaction.added().is_empty() || !transaction.removed().is_empty());
        tracing::debug!("committing");
        parallel::discard(Transaction::commit(&mut all)?);
        if outcome.changed {
            pip_hook::refresh(self.sources.reporter, interpreter);
        }
        // Modules that could not be found before have no other copy, unless the path has changed.
        if !is_new || changes_path {
            outcome.warnings.extend(self.shadows(interpreter, plan));
        }
        Ok(outcome)
    }

    /// `--reinstall` also ends the sharing of the files that stay.
    fn shared_files(&self, site: &Site<'_>, plan: &Plan<'_>) -> Result<Vec<PathBuf>> {
        let must_unlink = self.options.reinstall && !self.sources.cache()?.shares_files();
        if must_unlink { site.linked_files(&plan.leaving, self.sources.cache()?) } else { Ok(Vec::new()) }
    }

    /// Fetches, stages and checks.
    fn prepare(
        &self,
        site: &Site<'_>,
        plan: &Plan<'_>,
        host: &Host,
        listed: &Requirements,
        transaction: &mut Transaction,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let interpreter = site.interpreter;
        let uv = Uv::new(self.sources, interpreter, listed)?;
        let mut fetched = fetching::fetch(&uv, site, plan, host, listed, self.options.no_deps)?;
        outcome.warnings.append(&mut fetched.warnings);
        outcome.warnings.extend(amend::all(self.sources, site, plan, host, &mut fetched)?);
        for change in &mut outcome.dependencies {
            if let Some((_, version)) = fetched.built.get(&change.name.parse()?) {
                change.version.clone_from(version);
            }
        }
        tracing::debug!("fetched and checked the files");
        let Staged { wheels, files_of_steps } = self.stage(site, plan, host, listed, &fetched, transaction)?;
        let cache = self.sources.cache()?;
        let bytecode = Bytecode { interpreter, cache, wheels: &wheels };
        bytecode.restore(transaction)?;
        tracing::debug!("staged {}", text::count(transaction.added().len(), "file"));
        staging::unlink(self.sources.reporter, interpreter, &self.shared_files(site, plan)?, transaction)?;
        let check = || {
            if self.options.no_deps {
                return Ok(());
            }
            let candidates = load_check::candidates(cache, site, plan, &fetched, host)?;
            if plan.steps.is_empty() && candidates.is_empty() {
                return Ok(());
            }
            let preview = transaction.preview(interpreter.folders()?[0])?;
            let checker = self.checker(&bytecode, transaction, &preview, plan, &candidates, host)?;
            if load_check::run(self.sources.reporter, &checker, plan, &files_of_steps, candidates, host, outcome)? {
                bytecode.restore(transaction)?;
            }
            Ok::<_, Error>(())
        };
        let (checked, ()) = parallel::both(check, || {
            parallel::give_way();
            cache.back_up(&Vec::from_iter(wheels.iter().map(|wheel| wheel.archive)));
        });
        checked?;
        parallel::discard((fetched, wheels, files_of_steps));
        Ok(())
    }

    /// The install stands whether or not this can be found out.
    pub(super) fn shadows(&self, interpreter: &Interpreter, plan: &Plan<'_>) -> Vec<String> {
        let found = match self.sources.cache() {
            Ok(cache) => shadows::find_or_recall(cache, interpreter, &modules(plan)),
            Err(_) => shadows::find(interpreter, &modules(plan)),
        };
        match found {
            Ok(found) => found.into_values().collect(),
            Err(error) => vec![format!("could not look for copies that shadow this install: {error}")],
        }
    }

    /// The GPUs are asked for only where a check may use one.
    fn checker<'c>(
        &'c self,
        bytecode: &'c Bytecode<'c>,
        transaction: &'c Transaction,
        preview: &'c Path,
        plan: &Plan<'_>,
        candidates: &[Candidate<'_>],
        host: &Host,
    ) -> Result<Checker<'c>> {
        let interpreter = bytecode.interpreter;
        let may_use_gpu = plan.steps.iter().any(|step| step.package.choice.accelerator != Accelerator::Cpu)
            || (host.has_gpu() && candidates.iter().any(Candidate::may_use_gpu));
        let machine =
            if may_use_gpu { self.machine.local(Some(interpreter))? } else { host::without_gpus(Some(interpreter))? };
        let memory = if self.options.reinstall { None } else { Some(self.sources.cache()?) };
        Ok(Checker { interpreter, preview, transaction, bytecode, machine, memory })
    }
}

/// A copy in the user site would be imported in place of the dependency that the environment gets.
fn require_unshadowed(site: &Site<'_>, plan: &Plan<'_>, options: &Options) -> Result<()> {
    let requirements = Vec::from_iter(
        plan.steps
            .iter()
            .flat_map(|step| plan.environment.active(step.binding.requires.iter().chain(&step.binding.caps))),
    );
    let shadowing = if options.no_deps { Vec::new() } else { site.shadowing(&requirements)? };
    if shadowing.is_empty() {
        return Ok(());
    }
    Err(Error::nothing_fits("`import` would find other dependencies than this install needs")
        .because_of(shadowing)
        .hint("remove those copies with `pip uninstall`, or set PYTHONNOUSERSITE=1 wherever this environment is used"))
}

/// Packages keep working when a variant's name changes, but pip will no longer see their requirement as met.
fn renamed_requirements(site: &Site<'_>, plan: &Plan<'_>) -> Vec<String> {
    let mut warnings = Vec::new();
    for step in plan.fresh() {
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
    // An editable one is meant to be found elsewhere.
    let is_editable =
        |name| matches!(plan.solution.direct.get(name), Some(DirectSource::Directory { editable: true, .. }));
    let steps = plan.steps.iter().filter(|step| !is_editable(&step.package.resolved.name));
    steps.flat_map(|step| step.binding.imports.clone()).collect()
}
