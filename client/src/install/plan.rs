//! Decides what an install will do. Nothing is downloaded and nothing changes.

use std::collections::{BTreeSet, VecDeque};

use mlpkg_index::{
    Binding, Error, Host, Name, Request, Result, Variant, VariantRequest,
    resolve::{BuildPolicy, Choice, Environment, Installed, Resolution, Situation},
};
use pep508_rs::Requirement;

use super::{
    Options, Overlay,
    overlay::{Chosen, resolve_found},
};
use crate::{
    Session, Targets,
    build::{Job, probe},
    fetch::missing_clients,
    host,
    indexes::{self, Found},
    managed::Managed,
    python::{Distribution, Interpreter, Site, dependencies},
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
    /// The record that it was chosen from, unless its receipt alone was read.
    pub(super) found: Option<Found>,
    /// Whether the same command puts its core into an R library or a prefix.
    pub(super) shares_core: bool,
    /// Set while it is still to be built; `managed` then holds what the recipe promises.
    pub(super) job: Option<Job>,
}

impl Step<'_> {
    fn is_same_build(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.managed, &other.managed);
        match other.job {
            Some(_) => ours.release.identity() == theirs.release.identity(),
            None => ours.is_same_build(theirs),
        }
    }
}

pub(super) struct Plan<'a> {
    pub(super) host: Host,
    pub(super) steps: Vec<Step<'a>>,
    /// As it will be with the steps taken.
    pub(super) environment: Environment,
    /// The requirements that are left to pip.
    pub(super) ordinary: Vec<Requirement>,
}

/// `mlpkg resolve`: with an environment named or active, what it holds counts too.
pub fn resolve(session: &Session<'_>, request: &Request, targets: &Targets, build: BuildPolicy) -> Result<Resolution> {
    let (found, python) = (indexes::require(session, &request.name)?, targets.python.as_deref());
    let interpreter = if targets.has_python() { Interpreter::for_reading(python)? } else { None };
    let environment = interpreter.as_ref().filter(|_| Interpreter::named(python).is_some()).map(|interpreter| {
        Transaction::settle(&interpreter.prefix, session.reporter)?;
        Site::read(interpreter)?.environment()
    });
    let runtime = if session.overrides.states_r() { None } else { targets.runtime()? };
    let mut host = host::target_with_r(session, interpreter.as_ref(), runtime.as_ref())?;
    host.python = host.python.filter(|_| targets.has_python());
    let (environment, toolchain) = (environment.transpose()?, &probe::toolchain(session, &found.package)?);
    let (missing_clients, needs) = (&missing_clients(), targets.needs(build));
    let situation =
        Situation { host: &host, environment: environment.as_ref(), missing_clients, build, toolchain, needs };
    resolve_found(request, &found, situation)
}

impl<'a> Plan<'a> {
    fn start(session: &Session<'_>, site: &Site<'_>) -> Result<Self> {
        let host = host::target_here(session, Some(site.interpreter))?;
        Ok(Self { host, steps: Vec::new(), environment: site.environment()?, ordinary: Vec::new() })
    }

    /// The plan, if it is to change nothing. This reads no index, so a finished install needs no network.
    pub(super) fn already_done(
        session: &Session<'_>,
        site: &'a Site<'_>,
        requests: &[Request],
        options: &Options,
    ) -> Result<Option<Self>> {
        if options.chooses_anew() || requests.iter().any(|request| site.find(&request.name).is_none()) {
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
        overlay: &Overlay,
    ) -> Result<Self> {
        let mut plan = Self::start(session, site)?;
        // What is about to be chosen anew must not hold back the packages chosen before it.
        plan.environment.installed.retain(|installed| requests.iter().all(|request| request.name != installed.name));
        let mut queue: VecDeque<Request> = options.against.iter().chain(requests).cloned().collect();
        let mut deferred = BTreeSet::new();
        while let Some(mut request) = queue.pop_front() {
            if let Some(framework) = overlay.framework_of(session, &request.name)? {
                if let Some(first) = plan.framework_first(&framework, &request, &mut queue)
                    && deferred.insert(request.name.clone())
                {
                    [request, first].into_iter().for_each(|request| queue.push_front(request));
                    continue;
                }
                plan.inherit_gpus(&framework, &mut request);
            }
            // `--build always` is meant for the packages that were named, not for what they need.
            let is_named = requests.iter().any(|named| named.name == request.name);
            let is_forced = options.build == BuildPolicy::Always && !is_named;
            let policy = if is_forced { BuildPolicy::Auto } else { options.build };
            let step = match plan.keep(site, &request, options)? {
                Some(kept) if !options.chooses_anew() && !overlay.needs.contains_key(&request.name) => kept,
                kept => {
                    let fresh = plan.choose(session, site, request, options, overlay, policy)?;
                    match kept.filter(|kept| kept.is_same_build(&fresh)) {
                        Some(kept) if !fresh.shares_core => kept,
                        // The other targets need its archive, which a job first takes from the cache.
                        Some(Step { kept, .. }) if fresh.job.is_none() => Step { kept, replaces: Vec::new(), ..fresh },
                        _ => fresh,
                    }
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

    /// The request for an add-on's framework, where that must be planned before the add-on.
    fn framework_first(&self, framework: &Name, add_on: &Request, queue: &mut VecDeque<Request>) -> Option<Request> {
        if let Some(position) = queue.iter().position(|request| request.name == *framework) {
            return queue.remove(position);
        }
        let is_there = self.environment.installed.iter().any(|other| other.name == *framework && other.build.is_some());
        let named = Variant { debug: false, features: BTreeSet::new(), ..add_on.variant.named.clone() };
        let variant = VariantRequest { named, ..add_on.variant.clone() };
        (!is_there).then(|| Request { name: framework.clone(), version: None, variant })
    }

    /// An add-on that names no accelerator is for the GPUs that its framework's request names.
    fn inherit_gpus(&self, framework: &Name, add_on: &mut Request) {
        let step = self.steps.iter().find(|step| step.choice.name == *framework);
        if let Some(step) = step.filter(|_| !add_on.variant.names_accelerator()) {
            let named = &mut add_on.variant.named;
            named.sms.clone_from(&step.request.variant.named.sms);
            named.cuda = !named.sms.is_empty();
        }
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
            queue.push_back(Request::of_requirement(&requirement));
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
        let environment = Some(&self.environment).filter(|_| !managed.release.built_against.is_empty());
        let Some(resolution) = managed.recheck(request, &self.host, environment).filter(|_| !options.reinstall) else {
            return Ok(None);
        };
        let (Some(choice), Some(binding)) = (resolution.selected.clone(), managed.release.python.clone()) else {
            return Ok(None);
        };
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
            found: None,
            shares_core: false,
            job: None,
        }))
    }

    fn choose(
        &mut self,
        session: &Session<'_>,
        site: &'a Site<'_>,
        request: Request,
        options: &Options,
        overlay: &Overlay,
        policy: BuildPolicy,
    ) -> Result<Step<'a>> {
        // Even without dependencies, an add-on and its framework must suit each other.
        let is_paired = overlay.framework_of(session, &request.name)?.is_some()
            || self.environment.installed.iter().any(|other| other.built_against.contains_key(&request.name));
        let environment = Some(&self.environment).filter(|_| !options.no_deps || is_paired);
        let chosen = overlay.choose(session, &request, &self.host, environment, Some(site.interpreter), policy)?;
        let managed = chosen.managed(options.no_deps)?;
        let Chosen { found, resolution, choice, job } = chosen;
        let binding = managed.release.python.clone().ok_or_else(|| {
            Error::nothing_fits(format!("{} has no Python binding", managed.title()))
                .hint(format!("`mlpkg install {} --prefix DIR` installs it for other languages", request.quoted()))
        })?;
        let (replaces, shares_core) =
            (site.replaced_by(&choice.name, &binding)?, overlay.needs.contains_key(&request.name));
        Ok(Step {
            request,
            resolution,
            choice,
            managed,
            binding,
            kept: None,
            replaces,
            found: Some(found),
            shares_core,
            job,
        })
    }
}
