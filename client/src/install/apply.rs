//! Carries a plan out: fetch, stage, load check, commit.

use std::path::PathBuf;

use mlpkg_environment::{
    LoadCheck, Transaction,
    python::{
        Distribution, Site,
        check::{self, Checker},
    },
};
use mlpkg_index::{Accelerator, Context, Error, Host, Name, Result};
use mlpkg_sources::{Requirements, uv::Uv};
use mlpkg_system::{Reporter, host, parallel, python::Interpreter};

use super::{
    amend, fetching,
    options::{Installer, Options},
    outcome::Outcome,
    plan::{Plan, Step},
    staging,
};
use crate::pip_hook;

impl Installer<'_> {
    /// What `plan` would do. It fails on all that can be known before anything is fetched or built.
    pub(super) fn preview(&self, site: &Site<'_>, plan: &Plan<'_>, listed: &Requirements) -> Result<Outcome> {
        require_unshadowed(site, plan, self.options)?;
        for step in plan.fresh() {
            listed.check_hash(
                &step.package.names(),
                step.package.resolved.release.artifacts.iter().map(|file| file.sha256),
            )?;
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
        let must_unlink = self.options.reinstall && !self.sources.cache()?.shares_files();
        let linked = if must_unlink { site.linked_files(&plan.leaving)? } else { Vec::new() };
        outcome.changed |= !linked.is_empty();
        let mut is_new = true;
        if outcome.changed {
            let uv = Uv::new(self.sources, interpreter, listed)?;
            let modules = modules(plan);
            let fetched;
            (fetched, is_new) = parallel::both(
                || fetching::fetch(&uv, site, plan, host, listed, self.options.no_deps),
                || modules.is_empty() || check::origins(interpreter, &modules).is_ok_and(|found| found.is_empty()),
            );
            let mut fetched = fetched?;
            outcome.warnings.extend(amend::all(self.sources, site, plan, host, &mut fetched)?);
            for change in &mut outcome.dependencies {
                if let Some((_, version)) = fetched.built.get(&change.name.parse()?) {
                    change.version.clone_from(version);
                }
            }
            let files_of_steps = self.stage(site, plan, host, listed, &fetched, transaction)?;
            staging::unlink(self.sources.reporter, interpreter, &linked, transaction)?;
            if !self.options.no_deps && !plan.steps.is_empty() {
                self.check_loading(interpreter, plan, &files_of_steps, transaction, &mut outcome)?;
            }
        }
        let changes_path = transaction.added().iter().any(|path| path.extension().is_some_and(|kind| kind == "pth"));
        let mut all = vec![transaction];
        all.extend(others.into_iter().map(|other| &mut *other));
        all.retain(|transaction| !transaction.added().is_empty() || !transaction.removed().is_empty());
        Transaction::commit(&mut all)?;
        if outcome.changed {
            pip_hook::refresh(self.sources.reporter, interpreter);
        }
        // Modules that could not be found before have no other copy, unless the path has changed.
        if !is_new || changes_path {
            outcome.warnings.extend(shadows(interpreter, plan));
        }
        Ok(outcome)
    }

    fn check_loading(
        &self,
        interpreter: &Interpreter,
        plan: &Plan<'_>,
        files_of_steps: &[Vec<PathBuf>],
        transaction: &Transaction,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let preview = transaction.preview(interpreter.folders()?[0])?;
        let machine = match plan.steps.iter().any(|step| step.package.choice.accelerator != Accelerator::Cpu) {
            true => self.machine.local(Some(interpreter))?,
            false => host::without_gpus(Some(interpreter))?,
        };
        let memory = if self.options.reinstall { None } else { Some(self.sources.cache()?) };
        let checker = Checker { interpreter, preview: &preview, machine, memory };
        let check_all = || {
            for ((step, files), package) in plan.steps.iter().zip(files_of_steps).zip(&mut outcome.packages) {
                (package.load_check, package.load_check_remembered) =
                    load_check(self.sources.reporter, &checker, step, files)?;
            }
            Ok::<_, Error>(())
        };
        // Windows cannot flush a library while it is loaded, so there the commit does it.
        let flush = || if cfg!(windows) { Ok(()) } else { transaction.flush() };
        let (checked, flushed) = parallel::both(check_all, flush);
        checked.and(flushed)
    }
}

fn load_check(
    reporter: &dyn Reporter,
    checker: &Checker<'_>,
    step: &Step<'_>,
    files: &[PathBuf],
) -> Result<(LoadCheck, bool)> {
    let resolved = &step.package.resolved;
    let title = resolved.title();
    reporter.status(&format!("Checking that {title} loads"));
    let is_for_gpu = step.package.choice.accelerator != Accelerator::Cpu;
    let gpu = if is_for_gpu { resolved.gpu_to_try(&checker.machine) } else { None };
    check::load_check(checker, files, step.binding, gpu)
        .context(|| format!("{title} failed its load check, so the environment is unchanged"))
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
    plan.steps.iter().flat_map(|step| step.binding.imports.clone()).collect()
}

/// The install stands whether or not this can be found out.
pub(super) fn shadows(interpreter: &Interpreter, plan: &Plan<'_>) -> Vec<String> {
    match check::shadows(interpreter, &modules(plan)) {
        Ok(found) => found.into_values().collect(),
        Err(error) => vec![format!("could not look for copies that shadow this install: {error}")],
    }
}
