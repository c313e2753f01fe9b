//! Chooses one package's build, from the indexes or from what this run has laid over them: a finished build,
//! or the user's own tree.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use mlpkg_index::{
    Ecosystem, Error, Host, Name, Package, Request, Result, Toolchain,
    resolve::{self, Action, BuildPolicy, Choice, Environment, Resolution, Situation},
};

use crate::{
    Session,
    build::{
        Built, Job,
        checkout::Checkout,
        own_tree::{self, OwnTree},
        probe,
    },
    fetch::conda,
    indexes::{self, Found},
    python::Interpreter,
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
}

pub(crate) struct Chosen {
    pub(super) found: Found,
    pub(crate) resolution: Resolution,
    pub(super) choice: Choice,
    /// Set where the choice is still to be built.
    pub(crate) job: Option<Job>,
}

pub(super) fn missing_clients() -> BTreeSet<Ecosystem> {
    conda::client().is_err().then_some(Ecosystem::Conda).into_iter().collect()
}

pub(super) fn resolve_found(request: &Request, found: &Found, situation: Situation<'_>) -> Result<Resolution> {
    let mut resolution = resolve::resolve(request, &found.package, situation)?;
    if resolution.selected.is_none() {
        resolution.hints.extend(found.hiding.clone());
    }
    Ok(resolution)
}

impl Overlay {
    /// For an add-on: the package that it is compiled against.
    pub(super) fn framework_of(&self, session: &Session<'_>, name: &Name) -> Result<Option<Name>> {
        let found = self.found.get(name).map_or_else(|| indexes::find(session, name), |own| Ok(Some(own.clone())))?;
        Ok(found.and_then(|found| found.package.framework().cloned()))
    }

    fn replace(&mut self, package: Package, offers_gpu: bool) {
        self.found.insert(package.name.clone(), Found { offers_gpu, ..Found::of(package, BUILT_HERE) });
    }

    /// From now on the package resolves to this build, like any binary.
    pub(super) fn add_built(&mut self, built: Built, offers_gpu: bool) {
        self.replace(built.record.clone(), offers_gpu);
        self.built.insert(built.record.name.clone(), built);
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
                self.replace(package, found.offers_gpu);
            }
            OwnTree::Built(built) => {
                // The tree is what it is, whatever this host would have been given.
                let is_cuda = built.record.offers().any(|(_, variant)| variant.cuda);
                request.variant.named.cuda |= is_cuda && !request.variant.names_accelerator();
                self.add_built(built, found.offers_gpu);
                self.found.entry(request.name.clone()).and_modify(|own| own.blobs = found.blobs);
            }
        }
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
        let missing_clients = &missing_clients();
        let attempt = |toolchain: &Toolchain| {
            let situation = Situation { host, environment, missing_clients, build, toolchain };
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
