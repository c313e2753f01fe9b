//! Makes the builds that a solution calls for. A finished build is an ordinary release, judged by its measured facts.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use mlpkg_builder::{
    Builder, Built, Checkout, FrameworkFiles, Job, announce,
    own_tree::{self, OwnTree},
    probe,
};
use mlpkg_environment::ResolvedPackage;
use mlpkg_index::{
    Error, FrameworkBuild, Host, Name, Package, RSource, Request, Result, Toolchain,
    resolve::{Action, BuildPolicy},
};
use mlpkg_sources::{
    Sources,
    indexes::{self, BUILT_HERE, Found},
    requirements::DirectSource,
};

use super::options::Installer;
use crate::{
    solve::{Problem, Selected, Solution, Solved, projects::DirectProject, record_of_one, solve},
    ties,
};

/// What this run has built, or has taken from the user's own tree.
#[derive(Default)]
pub(crate) struct LocalBuilds {
    /// They take the place of the indexes' own.
    records: BTreeMap<Name, Found>,
    pub(crate) built: BTreeMap<Name, Built>,
    checkouts: BTreeMap<Name, Checkout>,
    /// Those that were asked for by a path or a URL.
    direct: BTreeMap<Name, DirectSource>,
    /// The packages whose own tree has an R binding, which must then be compiled.
    own_bindings: BTreeSet<Name>,
    /// Their directories stay until their results have passed the load check.
    finished: Vec<Job>,
}

impl LocalBuilds {
    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// `known` is what the indexes hold of it.
    fn replace(&mut self, mut package: Package, known: &Found) {
        package.inherit_sides(&known.package);
        self.records
            .insert(package.name.clone(), Found { offers_gpu: known.offers_gpu, ..Found::of(package, BUILT_HERE) });
    }

    fn add(&mut self, built: Built, known: &Found) {
        self.replace(built.record.clone(), known);
        self.built.insert(built.record.name.clone(), built);
    }

    /// A tree that has an R package of its own is given that one and no other.
    fn take_own_binding(&mut self, name: &Name, folder: &Path) {
        let Some(package) = self.records.get_mut(name).map(|own| &mut own.package) else { return };
        let version = package.versions().first().copied().cloned();
        let (Some(version), Some(r)) = (version, &mut package.r) else { return };
        let is_in_tree = |source: &RSource| folder.join(&source.folder).join("DESCRIPTION").is_file();
        let usable = r.sources.iter().filter(|source| source.repositories.is_none() && is_in_tree(source));
        let closest =
            usable.max_by_key(|source| (source.version.pep440() <= version.pep440(), source.version.pep440()));
        // The steps of another version are a guess, and a binary of this one is not.
        let has_binary = r.binaries.iter().any(|binary| binary.version == version);
        if let Some(source) = closest.filter(|source| source.version == version || !has_binary).cloned() {
            r.sources = vec![RSource { version, sources: Vec::new(), is_own: true, ..source }];
            r.binaries.clear();
            self.own_bindings.insert(name.clone());
        }
    }

    pub(crate) fn take_own_tree(
        &mut self,
        sources: &Sources<'_>,
        folder: &Path,
        request: &mut Request,
        host: &Host,
        rebuild: bool,
    ) -> Result<()> {
        let found = indexes::require(sources, &request.name)?;
        request.check_features(&found.package)?;
        match own_tree::open(sources, folder, request, &found.package, host, rebuild)? {
            OwnTree::Checkout(checkout, package) => {
                self.checkouts.insert(request.name.clone(), *checkout);
                self.replace(package, &found);
            }
            OwnTree::Built(built) => {
                // The tree is what it is, whatever this host would have been given.
                let is_cuda = built.record.offers().any(|(_, variant)| variant.cuda);
                request.variant.named.cuda |= is_cuda && !request.variant.names_accelerator();
                self.add(built, &found);
            }
        }
        self.take_own_binding(&request.name, folder);
        Ok(())
    }

    pub(crate) fn take_project(&mut self, project: DirectProject) -> Result<()> {
        let name = &project.package.name;
        if let Some(checkout) = project.checkout()? {
            self.checkouts.insert(name.clone(), checkout);
        }
        self.direct.insert(name.clone(), project.place);
        self.take_recipe(project.package);
        Ok(())
    }

    pub(super) fn take_recipe(&mut self, package: Package) {
        self.records.insert(package.name.clone(), Found::of(package, BUILT_HERE));
    }

    /// No other build of that package can then be chosen.
    pub(super) fn hold_to(&mut self, resolved: &ResolvedPackage) {
        self.records.insert(resolved.name.clone(), record_of_one(resolved));
    }

    /// Call it once every target has its files.
    pub(crate) fn tidy(&self, builder: &Builder<'_>) -> Result<()> {
        for job in &self.finished {
            job.tidy(builder)?;
        }
        Ok(())
    }

    /// The builds that `solution` calls for, each after its framework's.
    fn jobs<'s>(
        &self,
        sources: &Sources<'_>,
        problem: &Problem<'_>,
        solution: &'s Solution,
    ) -> Result<Vec<(Job, &'s Selected)>> {
        let mut chosen = BTreeMap::<&Name, FrameworkBuild>::new();
        let mut jobs = Vec::new();
        for package in &solution.packages {
            let name = &package.choice.name;
            let (Action::Build(plan), Some(found)) = (&package.choice.action, &package.found) else {
                chosen.insert(name, package.resolved.release.as_framework());
                continue;
            };
            let framework = plan.route.recipe.framework.as_ref().map(|framework| {
                let build = match (chosen.get(framework), problem.site.and_then(|site| site.find(framework))) {
                    (Some(build), _) => build.clone(),
                    (None, Some(found)) => ties::framework_build(sources.cache()?, found, &problem.host)?,
                    (None, None) => {
                        let message = format!("{name} is compiled against {framework}, which must be there");
                        return Err(Error::nothing_fits(message));
                    }
                };
                Ok((framework.clone(), plan.route.tie_to(&build)))
            });
            let job = Job {
                name: name.clone(),
                summary: found.package.summary.clone(),
                variant: package.choice.variant.clone(),
                plan: (**plan).clone(),
                host: problem.host.clone(),
                python: problem.site.map(|site| site.interpreter.clone()),
                framework: framework.transpose()?,
                checkout: self.checkouts.get(name).cloned(),
                is_direct: self.direct.contains_key(name),
            };
            chosen.insert(name, job.promise()?.as_framework());
            jobs.push((job, package));
        }
        Ok(jobs)
    }
}

/// Gives a build the files that it links to, by the solution and in a directory of the build's.
pub(crate) type ProvideFramework<'a> = &'a dyn Fn(&Solution, &Job, &Path) -> Result<FrameworkFiles>;

impl Installer<'_> {
    /// Solves with the local builds in place of the indexes' own.
    pub(crate) fn solve(&self, problem: &Problem<'_>, local: &mut LocalBuilds) -> Result<Solved> {
        let strict = |package: &Package| probe::toolchain(self.builder, package);
        // A build that is in the cache needs neither room nor CMake.
        let lenient = |package: &Package| Ok(Toolchain { free_bytes: None, only_cmake: None, ..strict(package)? });
        let mut problem = Problem { records: local.records.clone(), toolchain: &lenient, ..problem.clone() };
        for (name, needs) in &mut problem.needs {
            if local.own_bindings.contains(name) {
                needs.r = needs.r.and(Some(BuildPolicy::Always));
            }
        }
        let solution = match solve(self.sources, &problem)? {
            Solved::Found(solution) => solution,
            Solved::Refused(refusal) if refusal.resolution.is_none() => return Ok(Solved::Refused(refusal)),
            Solved::Refused(_) => return solve(self.sources, &Problem { toolchain: &strict, ..problem }),
        };
        let mut must_compile = false;
        for (job, package) in local.jobs(self.sources, &problem, &solution)? {
            let identity = job.promise()?.identity();
            // Another target would need its archive.
            if let Some(same) = package.installed.as_ref().filter(|own| own.release.identity() == identity)
                && !problem.needs.contains_key(&job.name)
            {
                local.hold_to(same);
                return self.solve(&problem, local);
            }
            must_compile |= !job.is_cached(self.builder)?;
        }
        if must_compile {
            solve(self.sources, &Problem { toolchain: &strict, ..problem })
        } else {
            Ok(Solved::Found(solution))
        }
    }

    /// Returns a solution of binaries alone, or for a dry run `solution` itself.
    pub(crate) fn build(
        &self,
        problem: &Problem<'_>,
        mut solution: Solution,
        local: &mut LocalBuilds,
        framework: ProvideFramework<'_>,
    ) -> Result<Solution> {
        if self.options.dry_run {
            return Ok(solution);
        }
        announce(
            self.builder,
            local.jobs(self.sources, problem, &solution)?.iter().map(|(job, _)| job),
            self.options.yes,
        )?;
        while let Some((job, Selected { found: Some(known), .. })) =
            local.jobs(self.sources, problem, &solution)?.into_iter().next()
        {
            let provide = |folder: &Path| framework(&solution, &job, folder);
            local.add(job.cached_or_run(self.builder, provide)?, known);
            local.finished.push(job);
            solution = self.solve(problem, local)?.or_error()?;
        }
        solution.direct.clone_from(&local.direct);
        Ok(solution)
    }

    /// As `build`, where no Python is among the targets.
    pub(crate) fn build_cores(
        &self,
        problem: &Problem<'_>,
        solution: Solution,
        local: &mut LocalBuilds,
    ) -> Result<Solution> {
        self.build(problem, solution, local, &|_, job, _| match &job.framework {
            Some((name, _)) => Err(Error::failed(format!("{name} needs a Python to be built against"))),
            None => Ok(FrameworkFiles::default()),
        })
    }
}
