//! Chooses one package's build, from the indexes or from what this run has laid over them: a finished build,
//! or the user's own tree.

use std::{collections::BTreeMap, path::Path};

use mlpkg_environment::{Managed, python::Interpreter};
use mlpkg_index::{
    Error, Host, Name, Package, RSource, Request, Result, Toolchain,
    resolve::{self, Action, BuildPolicy, Choice, Environment, Needs, Resolution, Situation},
};
use mlpkg_system::clients;
use pep508_rs::Requirement;

use super::{Outcome, Pinned};
use crate::{
    Session,
    build::{
        Built, Job,
        checkout::Checkout,
        own_tree::{self, OwnTree},
        probe,
    },
    indexes::{self, Found},
    r::Runtime,
};

const BUILT_HERE: &str = "built from source";

#[derive(Default)]
pub(crate) struct Overlay {
    /// Records that stand in for the indexes' own.
    pub(super) found: BTreeMap<Name, Found>,
    pub(crate) built: BTreeMap<Name, Built>,
    checkouts: BTreeMap<Name, Checkout>,
    /// Their folders stay until their results have passed the load check.
    pub(super) finished: Vec<Job>,
    /// For the packages that also go into an R library or a prefix.
    pub(super) needs: BTreeMap<Name, Needs>,
    pub(super) runtime: Option<Runtime>,
    /// What the ordinary dependencies turned out to need of the indexes' packages.
    pub(super) indirect: Vec<Requirement>,
    /// To plan for, in the place of this machine.
    pub(super) host: Option<Host>,
    /// For a sync: all ordinary distributions. Nothing else is then looked up.
    pub(super) locked: Option<Vec<Pinned>>,
}

pub(crate) struct Chosen {
    pub(super) found: Found,
    pub(crate) resolution: Resolution,
    pub(super) choice: Choice,
    /// Set where the choice is still to be built.
    pub(crate) job: Option<Job>,
}

impl Chosen {
    /// While it is still to be built, this holds what the recipe promises.
    pub(super) fn managed(&self, no_deps: bool) -> Result<Managed> {
        let (release, closure) = match (&self.choice.action, &self.job) {
            (Action::Binary { release, closure }, _) => ((**release).clone(), closure.clone()),
            (Action::Build(_), Some(job)) => (job.promise()?, Vec::new()),
            (Action::Build(plan), None) => (plan.route.promise(&self.choice.variant), Vec::new()),
        };
        Ok(Managed {
            name: self.choice.name.clone(),
            accelerator: self.choice.accelerator,
            indexes: self.found.indexes.clone(),
            offers_gpu: self.found.offers_gpu,
            load_checked: !no_deps,
            release,
            closure: if no_deps { Vec::new() } else { closure },
            native: self.found.package.native.clone(),
        })
    }
}

pub(super) fn resolve_found(request: &Request, found: &Found, situation: Situation<'_>) -> Result<Resolution> {
    let mut resolution = resolve::resolve(request, &found.package, situation)?;
    if resolution.selected.is_none() {
        resolution.hints.extend(found.hiding.clone());
    }
    Ok(resolution)
}

impl Overlay {
    pub(crate) fn for_host(host: Host) -> Self {
        Self { host: Some(host), ..Self::default() }
    }

    pub(crate) fn for_lock(dependencies: Vec<Pinned>) -> Self {
        Self { locked: Some(dependencies), ..Self::default() }
    }

    /// For an add-on: the package that it is compiled against.
    pub(super) fn framework_of(&self, session: &Session<'_>, name: &Name) -> Result<Option<Name>> {
        let found = self.found.get(name).map_or_else(|| indexes::find(session, name), |own| Ok(Some(own.clone())))?;
        Ok(found.and_then(|found| found.package.framework().cloned()))
    }

    pub(super) fn record(&self, session: &Session<'_>, name: &Name) -> Result<Found> {
        self.found.get(name).cloned().map_or_else(|| indexes::require(session, name), Ok)
    }

    /// From now on the package resolves to this build and no other.
    pub(crate) fn pin(&mut self, managed: &Managed) {
        let mut package = managed.as_package();
        package.native.clone_from(&managed.native);
        let found =
            Found { offers_gpu: managed.offers_gpu, indexes: managed.indexes.clone(), ..Found::of(package, "") };
        self.found.insert(managed.name.clone(), found);
    }

    /// `known` is what the indexes hold of it.
    fn replace(&mut self, mut package: Package, known: &Found) {
        package.inherit_sides(&known.package);
        let offers_gpu = known.offers_gpu;
        self.found.insert(package.name.clone(), Found { offers_gpu, ..Found::of(package, BUILT_HERE) });
    }

    /// From now on the package resolves to this build, like any binary.
    pub(super) fn add_built(&mut self, built: Built, known: &Found) {
        self.replace(built.record.clone(), known);
        self.built.insert(built.record.name.clone(), built);
    }

    /// Call it once every target has its files.
    pub(super) fn finish(self, session: &Session<'_>, mut outcome: Outcome) -> Result<Outcome> {
        for package in &mut outcome.packages {
            package.built = self.built.contains_key(&package.choice.name);
        }
        self.finished.iter().try_for_each(|job| job.tidy(session))?;
        Ok(Outcome { built: self.built, ..outcome })
    }

    /// A tree that has an R package of its own is given that one and no other.
    fn take_own_binding(&mut self, name: &Name, folder: &Path) {
        let Some(package) = self.found.get_mut(name).map(|own| &mut own.package) else { return };
        let version = package.versions().first().copied().cloned();
        let (Some(version), Some(r)) = (version, &mut package.r) else { return };
        let usable = r.sources.iter().filter(|source| folder.join(&source.folder).join("DESCRIPTION").is_file());
        let closest =
            usable.max_by_key(|source| (source.version.pep440() <= version.pep440(), source.version.pep440()));
        // The steps of another version are a guess, and a binary of this one is not.
        let has_binary = r.binaries.iter().any(|binary| binary.version == version);
        if let Some(source) = closest.filter(|source| source.version == version || !has_binary).cloned() {
            r.sources = vec![RSource { version, sources: Vec::new(), ..source }];
            r.binaries.clear();
            self.needs.entry(name.clone()).and_modify(|needs| needs.r = needs.r.and(Some(BuildPolicy::Always)));
        }
    }

    pub(crate) fn take_own_tree(
        &mut self,
        session: &Session<'_>,
        folder: &Path,
        request: &mut Request,
        host: &Host,
        rebuild: bool,
    ) -> Result<()> {
        let found = indexes::require(session, &request.name)?;
        request.check_features(&found.package)?;
        match own_tree::open(session, folder, request, &found.package, host, rebuild)? {
            OwnTree::Checkout(checkout, package) => {
                self.checkouts.insert(request.name.clone(), checkout);
                self.replace(package, &found);
            }
            OwnTree::Built(built) => {
                // The tree is what it is, whatever this host would have been given.
                let is_cuda = built.record.offers().any(|(_, variant)| variant.cuda);
                request.variant.named.cuda |= is_cuda && !request.variant.names_accelerator();
                self.add_built(built, &found);
            }
        }
        self.take_own_binding(&request.name, folder);
        Ok(())
    }

    pub(crate) fn choose(
        &self,
        session: &Session<'_>,
        request: &Request,
        host: &Host,
        environment: Option<&Environment>,
        python: Option<&Interpreter>,
        policy: BuildPolicy,
    ) -> Result<Chosen> {
        let (found, build) = match self.found.get(&request.name).cloned() {
            Some(own) if own.package.sources.is_empty() => (own, BuildPolicy::Never),
            Some(own) => (own, BuildPolicy::Always),
            None => (indexes::require(session, &request.name)?, policy),
        };
        let (missing_clients, needs) =
            (&clients::missing(), self.needs.get(&request.name).copied().unwrap_or_default());
        let host = &self.runtime.iter().fold(host.clone(), |host, runtime| runtime.describe(host));
        let attempt = |toolchain: &Toolchain| {
            let situation = Situation { host, environment, missing_clients, build, toolchain, needs };
            let resolution = resolve_found(request, &found, situation)?;
            let choice = resolution.selected.clone().ok_or_else(|| resolution.refusal())?;
            let Action::Build(plan) = &choice.action else { return Ok((resolution, choice, None)) };
            let framework = plan.route.recipe.framework.as_ref().map(|name| {
                let mut installed = environment.iter().flat_map(|environment| &environment.installed);
                let identity = installed.find(|other| other.name == *name).and_then(|other| other.build.clone());
                let missing =
                    || Error::nothing_fits(format!("{request} is compiled against {name}, which must be there"));
                identity.map(|identity| (name.clone(), identity)).ok_or_else(missing)
            });
            let job = Job {
                name: choice.name.clone(),
                summary: found.package.summary.clone(),
                variant: choice.variant.clone(),
                plan: (**plan).clone(),
                host: host.clone(),
                python: python.cloned(),
                framework: framework.transpose()?,
                checkout: self.checkouts.get(&request.name).cloned(),
            };
            Ok::<_, Error>((resolution, choice, Some(job)))
        };
        let toolchain = probe::toolchain(session, &found.package)?;
        // A build that is in the cache needs neither room nor CMake.
        let (resolution, choice, job) =
            match attempt(&Toolchain { free_bytes: None, only_cmake: None, ..toolchain.clone() }) {
                Ok(chosen) if chosen.2.as_ref().map_or(Ok(true), |job| job.is_cached(session))? => chosen,
                _ => attempt(&toolchain)?,
            };
        Ok(Chosen { found, resolution, choice, job })
    }
}
