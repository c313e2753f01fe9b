//! Decides what an install will do. Nothing is downloaded and nothing changes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::Path,
};

use mlpkg_index::{
    Accelerator, Artifact, Binding, Ecosystem, Error, Host, Name, Release, Request, Result, Sha256, VariantRequest,
    VersionRequest,
    resolve::{self, Action, BuildPolicy, Choice, Environment, Installed, Resolution, Situation, Toolchain},
};
use mlpkg_registry::Location;
use pep508_rs::{Requirement, VersionOrUrl};

use super::Options;
use crate::{
    Session,
    fetch::conda,
    host,
    indexes::{self, Found},
    python::{Distribution, Interpreter, Managed, Site, dependencies},
    transaction::Transaction,
};

/// One package of the plan.
pub(super) struct Step<'a> {
    pub(super) request: Request,
    pub(super) resolution: Resolution,
    pub(super) choice: Choice,
    pub(super) managed: Managed,
    pub(super) binding: Binding,
    /// Set where the environment has it already.
    pub(super) kept: Option<&'a Distribution>,
    pub(super) replaces: Vec<&'a Distribution>,
    /// Its own artifact, then one for each component of its closure.
    pub(super) artifacts: Vec<Artifact>,
}

pub(super) struct Plan<'a> {
    pub(super) host: Host,
    pub(super) steps: Vec<Step<'a>>,
    /// As it will be with the steps taken.
    pub(super) environment: Environment,
    /// The requirements that are left to pip.
    pub(super) ordinary: Vec<Requirement>,
    pub(super) blobs: BTreeMap<Sha256, Location>,
}

fn missing_clients() -> BTreeSet<Ecosystem> {
    conda::client().is_err().then_some(Ecosystem::Conda).into_iter().collect()
}

fn resolve_found(request: &Request, found: &Found, situation: Situation<'_>) -> Result<Resolution> {
    let mut resolution = resolve::resolve(request, &found.package, situation)?;
    if resolution.selected.is_none() {
        resolution.hints.extend(found.hiding.clone());
    }
    Ok(resolution)
}

/// `mlpkg resolve`: with an environment named or active, what it holds counts too.
pub fn resolve(
    session: &Session<'_>,
    request: &Request,
    python: Option<&Path>,
    build: BuildPolicy,
) -> Result<Resolution> {
    let found = indexes::require(session, &request.name)?;
    let interpreter = Interpreter::for_reading(python)?;
    let environment = interpreter.as_ref().filter(|_| Interpreter::named(python).is_some()).map(|interpreter| {
        Transaction::settle(&interpreter.prefix, session.reporter)?;
        Site::read(interpreter)?.environment()
    });
    let (host, environment) = (host::target(session, interpreter.as_ref())?, environment.transpose()?);
    let toolchain = &Toolchain::default();
    resolve_found(
        request,
        &found,
        Situation {
            host: &host,
            environment: environment.as_ref(),
            missing_clients: &missing_clients(),
            build,
            toolchain,
        },
    )
}

/// Whether an installed build answers `request` on `host`, from its receipt alone.
pub(super) fn recheck(request: &Request, managed: &Managed, host: &Host) -> Option<Resolution> {
    let (missing_clients, toolchain) = (&BTreeSet::new(), &Toolchain::default());
    let situation = Situation { host, environment: None, missing_clients, build: BuildPolicy::Never, toolchain };
    resolve::recheck(request, &managed.as_package(), managed.offers_gpu, situation)
}

/// The target host, with the facts that the environment itself settles.
fn host_of(session: &Session<'_>, interpreter: &Interpreter) -> Result<Host> {
    let host = host::target(session, Some(interpreter))?;
    if host.os != std::env::consts::OS.parse()? || host.arch != interpreter.markers.platform_machine().parse()? {
        return Err(Error::usage(format!(
            "the host file describes {} {}, which this environment is not",
            host.os, host.arch
        ))
        .hint("`mlpkg resolve` answers for any host; install on a machine of that kind"));
    }
    Ok(Host { python: Some(interpreter.version.clone()), python_abi: interpreter.unusual_abi.clone(), ..host })
}

impl<'a> Plan<'a> {
    fn start(session: &Session<'_>, site: &Site<'_>) -> Result<Self> {
        let host = host_of(session, site.interpreter)?;
        Ok(Self {
            host,
            steps: Vec::new(),
            environment: site.environment()?,
            ordinary: Vec::new(),
            blobs: BTreeMap::new(),
        })
    }

    /// The plan, if it is to change nothing. This reads no index, so a finished install needs no network.
    pub(super) fn already_done(
        session: &Session<'_>,
        site: &'a Site<'_>,
        requests: &[Request],
        options: &Options,
    ) -> Result<Option<Self>> {
        if options.upgrade || requests.iter().any(|request| site.find(&request.name).is_none()) {
            return Ok(None);
        }
        let mut plan = Self::start(session, site)?;
        for request in requests {
            let Some(step) = plan.keep(site, request, options)? else { return Ok(None) };
            if !options.no_deps && !dependencies::unmet(site, &plan.environment, &plan.requirements(&step)).is_empty() {
                return Ok(None);
            }
            plan.steps.push(step);
        }
        Ok(Some(plan))
    }

    pub(super) fn new(
        session: &Session<'_>,
        site: &'a Site<'_>,
        requests: &[Request],
        options: &Options,
    ) -> Result<Self> {
        let mut plan = Self::start(session, site)?;
        // What is about to be chosen anew must not hold back the packages chosen before it.
        plan.environment.installed.retain(|installed| requests.iter().all(|request| request.name != installed.name));
        let mut queue: VecDeque<Request> = requests.iter().cloned().collect();
        while let Some(request) = queue.pop_front() {
            let step = match plan.keep(site, &request, options)? {
                Some(kept) if !options.upgrade => kept,
                kept => {
                    let fresh = plan.choose(session, site, request, options)?;
                    kept.filter(|kept| {
                        kept.managed.release == fresh.managed.release && kept.managed.closure == fresh.managed.closure
                    })
                    .unwrap_or(fresh)
                }
            };
            let Managed { name, release, closure, .. } = &step.managed;
            plan.environment.installed.retain(|installed| {
                installed.name != *name && step.replaces.iter().all(|gone| gone.name != installed.name)
            });
            plan.environment.installed.push(Installed::from_release(name, release, closure));
            let requirements = if options.no_deps { Vec::new() } else { plan.requirements(&step) };
            plan.steps.push(step);
            for requirement in requirements {
                plan.place(session, site, requirement, &mut queue)?;
            }
        }
        Ok(plan)
    }

    fn requirements(&self, step: &Step<'_>) -> Vec<Requirement> {
        self.environment.active(step.binding.requires.iter().chain(&step.binding.caps))
    }

    /// A name that an index has is never left to pip, which would look it up elsewhere.
    fn place(
        &mut self,
        session: &Session<'_>,
        site: &Site<'_>,
        requirement: Requirement,
        queue: &mut VecDeque<Request>,
    ) -> Result<()> {
        let name = Name::from(&requirement.name);
        let installed = site.find(&name).filter(|found| dependencies::accepts(&requirement, &found.version));
        if self.provides(&name)
            || queue.iter().any(|request| request.name == name)
            || installed.is_some_and(|found| found.managed().is_some())
        {
            return Ok(());
        }
        if installed.is_none() && indexes::find(session, &name)?.is_some() {
            let version = match requirement.version_or_url {
                Some(VersionOrUrl::VersionSpecifier(range)) => Some(VersionRequest::Range(range)),
                _ => None,
            };
            queue.push_back(Request { name, version, variant: VariantRequest::default() });
        } else {
            self.ordinary.push(requirement);
        }
        Ok(())
    }

    pub(super) fn provides(&self, name: &Name) -> bool {
        self.steps.iter().any(|step| step.managed.name == *name || step.binding.distribution == *name)
    }

    fn keep(&self, site: &'a Site<'_>, request: &Request, options: &Options) -> Result<Option<Step<'a>>> {
        let installed =
            site.own().find_map(|found| Some((found, found.managed().filter(|managed| managed.name == request.name)?)));
        let Some((distribution, managed)) = installed.filter(|(_, managed)| managed.load_checked || options.no_deps)
        else {
            return Ok(None);
        };
        let Some(resolution) = recheck(request, managed, &self.host).filter(|_| !options.reinstall) else {
            return Ok(None);
        };
        let (Some(choice), Some(binding)) = (resolution.selected.clone(), managed.release.python.clone()) else {
            return Ok(None);
        };
        // A GPU build may well compute on the CPU, but `+cpu` asks for the lighter one where there is one.
        if request.variant.cpu && managed.accelerator != Accelerator::Cpu {
            return Ok(None);
        }
        let is_whole = distribution
            .record()?
            .iter()
            .all(|row| row.path.metadata().is_ok_and(|found| row.size.is_none_or(|size| size == found.len())));
        // pip may since have put another variant over the same folder.
        let is_alone = site.replaced_by(&managed.name, &binding)?.len() == 1;
        let (request, managed, kept) = (request.clone(), managed.clone(), Some(distribution));
        Ok((is_whole && is_alone).then(|| Step {
            request,
            resolution,
            choice,
            managed,
            binding,
            kept,
            replaces: Vec::new(),
            artifacts: Vec::new(),
        }))
    }

    fn choose(
        &mut self,
        session: &Session<'_>,
        site: &'a Site<'_>,
        request: Request,
        options: &Options,
    ) -> Result<Step<'a>> {
        let found = indexes::require(session, &request.name)?;
        let (missing_clients, toolchain) = (&missing_clients(), &Toolchain::default());
        let environment = Some(&self.environment).filter(|_| !options.no_deps);
        let situation = Situation { host: &self.host, environment, missing_clients, build: options.build, toolchain };
        let resolution = resolve_found(&request, &found, situation)?;
        let choice = resolution.selected.clone().ok_or_else(|| resolution.refusal())?;
        let Action::Binary { release, closure } = &choice.action else {
            return Err(Error::nothing_fits(format!(
                "{request} has to be built from source, which this mlpkg cannot do"
            ))
            .hint("upgrade mlpkg"));
        };
        let release: Release = (**release).clone();
        let binding = release
            .python
            .clone()
            .ok_or_else(|| Error::nothing_fits(format!("{} {} has no Python binding", choice.name, choice.build())))?;
        let closure = if options.no_deps { Vec::new() } else { closure.clone() };
        let alternatives =
            std::iter::once(&release.artifacts).chain(closure.iter().map(|component| &component.artifacts));
        let artifacts = alternatives.filter_map(|alternatives| situation.pick(alternatives)).cloned().collect();
        let replaces = site.replaced_by(&choice.name, &binding)?;
        let (name, offers_gpu) = (choice.name.clone(), found.package.offers_gpu());
        let managed = Managed {
            name,
            accelerator: choice.accelerator,
            indexes: found.indexes,
            offers_gpu,
            load_checked: !options.no_deps,
            release,
            closure,
        };
        self.blobs.extend(found.blobs);
        Ok(Step { request, resolution, choice, managed, binding, kept: None, replaces, artifacts })
    }
}
