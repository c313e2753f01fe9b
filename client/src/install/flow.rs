//! One install, from the requests to the commit. Every target is staged and checked before any of them changes.

use std::{collections::BTreeMap, path::Path};

use mlpkg_builder::{Builder, Job};
use mlpkg_environment::{
    GpuTarget, Transaction,
    python::{Distribution, Site, create},
    r::Runtime,
};
use mlpkg_index::{Error, Host, Result, resolve::BuildPolicy};
use mlpkg_sources::Sources;
use mlpkg_system::{
    host::{self, Machine},
    parallel,
};

use super::{
    ahead,
    builds::LocalBuilds,
    folders::Folders,
    framework::Provider,
    options::{Installer, Options},
    outcome::Outcome,
    plan::Plan,
    pythons::{OTHER_BASE, bases, begin, existing_python, folder_to_create, no_base},
    target::{self, machine_for},
};
use crate::solve::{self, Problem, Scope, Solution, Solved, Wanted, projects};

pub fn install(sources: &Sources<'_>, machine: &Machine<'_>, wanted: &Wanted, options: &Options) -> Result<Outcome> {
    let destinations = &options.destinations;
    if !wanted.requirements.is_empty() && (destinations.has_folders() || options.from.is_some()) {
        return Err(Error::usage("a requirements file, a path, a URL and an extra are for a Python environment alone")
            .hint("leave out --r, --r-lib, --prefix and --from"));
    }
    wanted.require_one_environment()?;
    let builder = &Builder::new(sources, &machine.overrides, options.jobs).with_indexes_of(&wanted.requirements);
    let installer = Installer { sources, machine, builder, options };
    let runtime = destinations.runtime()?;
    let folders = destinations.folders(sources.reporter, runtime.clone(), Some(builder))?;
    let mut wanted = wanted.clone();
    let mut local = LocalBuilds::default();
    if let Some(folder) = &options.from {
        let [(request, _)] = &mut wanted.requests[..] else {
            return Err(Error::usage("--from takes one request").hint("install the others with a command of their own"));
        };
        let rebuild = options.build == BuildPolicy::Always;
        local.take_own_tree(sources, folder, request, &machine.target_here(None)?, rebuild)?;
    }
    if !wanted.requirements.direct.is_empty() && options.build != BuildPolicy::Never {
        for project in projects::take_from(sources, &mut wanted, &machine.target_here(None)?)? {
            local.take_project(project)?;
        }
    }
    let flow = Flow { installer, folders: Folders::read(installer, &folders)?, runtime, wanted };
    let outcome =
        if destinations.has_python() { flow.with_python(&mut local) } else { flow.without_python(&mut local) }?;
    local.tidy(builder)?;
    Ok(outcome.with_builds(local.built).with_unverified_named())
}

struct Flow<'a> {
    installer: Installer<'a>,
    folders: Folders<'a>,
    runtime: Option<Runtime>,
    wanted: Wanted,
}

impl Flow<'_> {
    fn problem<'p>(
        &'p self,
        wanted: &'p Wanted,
        machine: &Machine<'_>,
        site: Option<&'p Site<'p>>,
    ) -> Result<Problem<'p>> {
        let options = self.installer.options;
        let python = site.map(|site| site.interpreter);
        let mut host = machine.target_here(python)?;
        let mut needs = BTreeMap::new();
        if options.destinations.has_folders() {
            host = self.runtime.iter().fold(host, |host, runtime| runtime.describe(host));
            needs.extend(
                wanted
                    .requests
                    .iter()
                    .map(|(request, _)| (request.name.clone(), options.destinations.needs(options.build))),
            );
        }
        let scope = if site.is_some() { Scope::Whole } else { Scope::Cores };
        Ok(Problem {
            site,
            needs,
            strategy: options.strategy(),
            are_gpus_stated: machine.overrides.states_gpus(),
            r: self.runtime.as_ref(),
            against: options.against.as_ref(),
            ..Problem::new(wanted, host, scope, python)
        })
    }

    fn solve(
        &self,
        problem: &Problem<'_>,
        local: &mut LocalBuilds,
        transaction: Option<&mut Transaction>,
    ) -> Result<Solved> {
        if self.installer.options.dry_run {
            return self.installer.solve(problem, local);
        }
        ahead::solve(self.installer.sources, problem, transaction, || self.installer.solve(problem, local))
    }

    fn say_resolved(&self, solution: &Solution) {
        for package in solution.packages.iter().filter(|package| !package.is_installed()) {
            self.installer.sources.reporter.status(&format!(
                "Resolved {} to {}",
                package.request,
                package.resolved.title()
            ));
        }
    }

    fn without_python(&self, local: &mut LocalBuilds) -> Result<Outcome> {
        let Installer { sources, options, .. } = self.installer;
        let root = self.folders.first_root().ok_or_else(|| Error::usage("no environment was named"))?;
        let machine = machine_for(self.installer.machine, root, sources.reporter)?;
        let host = machine.target_here(None)?;
        let mut outcome = Outcome::empty(root, options);
        let mut pending = Vec::new();
        for (request, _) in &self.wanted.requests {
            match self.folders.settled(request, &host) {
                Some((resolved, resolution)) => {
                    self.folders.report_settled(resolved, &resolution, &mut outcome);
                    outcome.warnings.extend(resolution.warnings);
                }
                None => pending.push(request.clone()),
            }
        }
        let wanted = Wanted::of(pending);
        let problem = self.problem(&wanted, &machine, None)?;
        let solution = self.installer.solve(&problem, local)?.or_error()?;
        self.say_resolved(&solution);
        self.folders.admit(&self.folders.picks_of(&solution, &problem.needs)?)?;
        let solution = self.installer.build_cores(&problem, solution, local)?;
        let mut staged = self.folders.stage(&self.folders.picks_of(&solution, &problem.needs)?)?;
        let mut transactions = staged.transactions();
        target::remember(&machine, &problem.host, &solution, &mut transactions)?;
        Transaction::commit(&mut transactions)?;
        staged.report(&mut outcome);
        for package in solution.packages {
            outcome.warnings.extend(package.resolution.warnings);
            outcome.hints.extend(package.resolution.hints);
        }
        Ok(outcome)
    }

    fn with_python(&self, local: &mut LocalBuilds) -> Result<Outcome> {
        let Installer { sources, options, .. } = self.installer;
        if let Some(folder) = folder_to_create(self.installer)? {
            return self.with_new_python(folder, local);
        }
        let python = existing_python(self.installer)?;
        let machine = machine_for(self.installer.machine, &python.prefix, sources.reporter)?;
        // What the system says of itself is kept for the rest of the run.
        let (site, _) = parallel::both(|| Site::read(&python), || host::without_gpus(Some(&python)));
        let site = site?;
        let mut wanted = self.wanted.with_settings_of(&python)?;
        if options.chooses_anew() || options.reinstall {
            target::keep_accelerators(&mut wanted, &machine, &machine.target_here(None)?, &site);
        }
        let mut problem = self.problem(&wanted, &machine, Some(&site))?;
        let mut settled = Outcome::default();
        for (request, _) in &wanted.requests {
            let in_python = site.find(&request.name).and_then(Distribution::resolved);
            if let Some((resolved, resolution)) =
                self.folders.settled(request, &Host { python: None, r: None, ..problem.host.clone() })
                && in_python.is_some_and(|own| own.is_same_build(resolved))
            {
                self.folders.report_settled(resolved, &resolution, &mut settled);
                problem.needs.remove(&request.name);
            }
        }
        let done = if local.is_empty() { solve::already_solved(sources, &problem)? } else { None };
        let has_news = |plan: &Plan<'_>| {
            let target = target::to_remember(&machine, &problem.host, plan.solution, &python.prefix)?;
            let has_other_target =
                target.is_some_and(|target| target.stated) && GpuTarget::read(&python.prefix)?.is_some();
            // An install with nothing to do succeeds in an environment that cannot be written, too.
            let has_names_to_mark = !plan.newly_named(&site).is_empty() && begin(self.installer, &python).is_ok();
            Ok::<_, Error>(has_other_target || has_names_to_mark)
        };
        let plan = done.as_ref().map(|solution| Plan::new(&site, solution, false, false)).transpose()?;
        let mut outcome = match plan {
            Some(plan) if !has_news(&plan)? => {
                let mut outcome = self.installer.preview(&site, &plan, &wanted.requirements)?;
                outcome.warnings.extend(self.installer.shadows(&python, &plan));
                outcome
            }
            _ => {
                let mut transaction = begin(self.installer, &python)?;
                // Another mlpkg may have changed it while this one waited.
                let site = Site::read(&python)?;
                let problem = Problem { site: Some(&site), ..problem };
                let solution = self.solve(&problem, local, transaction.as_mut())?.or_error()?;
                self.carry_out(&machine, &problem, &site, solution, local, transaction.as_mut())?
            }
        };
        outcome.packages.append(&mut settled.packages);
        Ok(outcome)
    }

    /// Takes the first Python for which there is a solution.
    fn with_new_python(&self, folder: &Path, local: &mut LocalBuilds) -> Result<Outcome> {
        let Installer { sources, machine, options, .. } = self.installer;
        let mut first_refusal = None;
        for base in bases(self.installer)? {
            let base = base.for_new_environment(&std::path::absolute(folder)?);
            let site = Site::empty(&base);
            let wanted = self.wanted.with_settings_of(&base)?;
            let problem = self.problem(&wanted, machine, Some(&site))?;
            let solution = match self.solve(&problem, local, None)? {
                Solved::Found(solution) => solution,
                Solved::Refused(refusal) if refusal.another_python_may_fit => {
                    first_refusal.get_or_insert(refusal.error);
                    continue;
                }
                Solved::Refused(refusal) => return Err(first_refusal.unwrap_or(refusal.error)),
            };
            if options.dry_run {
                return self.carry_out(machine, &problem, &site, solution, local, None);
            }
            return create::with_new_environment(folder, &base, sources, |python, transaction| {
                let site = Site::read(python)?;
                let problem = Problem { site: Some(&site), python: Some(python), ..problem };
                // Another mlpkg may have made it, and filled it, while this one waited.
                let solution = match site.own().any(Distribution::is_mlpkgs) {
                    true => self.installer.solve(&problem, local)?.or_error()?,
                    false => solution,
                };
                self.carry_out(machine, &problem, &site, solution, local, Some(transaction))
            });
        }
        Err(first_refusal.map_or_else(|| no_base(self.installer), |error| error.hint(OTHER_BASE)))
    }

    /// Without a transaction, this is a dry run.
    fn carry_out(
        &self,
        machine: &Machine<'_>,
        problem: &Problem<'_>,
        site: &Site<'_>,
        solution: Solution,
        local: &mut LocalBuilds,
        transaction: Option<&mut Transaction>,
    ) -> Result<Outcome> {
        let installer = self.installer;
        let listed = &problem.wanted.requirements;
        self.say_resolved(&solution);
        self.folders.admit(&self.folders.picks_of(&solution, &problem.needs)?)?;
        // What can refuse the install should do so before any compiling, and not after it.
        let mut outcome =
            installer.preview(site, &Plan::new(site, &solution, installer.options.reinstall, false)?, listed)?;
        let provider = Provider { installer, site, host: &problem.host, listed, is_locked: false };
        let framework = |solution: &Solution, job: &Job, folder: &Path| provider.files_for(solution, job, folder);
        let solution = installer.build(problem, solution, local, &framework)?;
        let mut staged = self.folders.stage(&self.folders.picks_of(&solution, &problem.needs)?)?;
        if let Some(transaction) = transaction {
            let mut others = staged.transactions();
            target::remember(machine, &problem.host, &solution, &mut others)?;
            target::remember(machine, &problem.host, &solution, &mut [&mut *transaction])?;
            let plan = Plan::new(site, &solution, installer.options.reinstall, false)?;
            let applied = installer.apply(site, &plan, &problem.host, listed, transaction, others);
            outcome = applied.map_err(|error| plan.explain_failure(error))?;
        }
        staged.report(&mut outcome);
        Ok(outcome)
    }
}
