//! Decides what an install will do. Nothing is downloaded and nothing changes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use mlpkg_environment::{
    Managed,
    python::{Distribution, Site},
};
use mlpkg_index::{
    Artifact, Binding, Component, Error, Host, Name, Request, Result, Variant, VariantRequest,
    requirement::accepts,
    resolve::{BuildPolicy, Choice, Environment, Installed, Resolution},
};
use pep508_rs::Requirement;

use super::{
    Options, Overlay, choosing, extraneous,
    libraries::{self, Pinned},
    overlay::Chosen,
    wanted::{self, Wanted},
};
use crate::{
    Requirements, Session,
    build::Job,
    host,
    indexes::Found,
    python::{dependencies, stand_ins::Provided},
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
    /// Ordinary distributions whose very file is known, and that the environment lacks.
    pub(super) pinned: Vec<Pinned>,
    /// Those that go though no step takes their place.
    pub(super) unwanted: Vec<&'a Distribution>,
    pub(super) warnings: Vec<String>,
    /// From the other names by which a step was asked for, to its own.
    aliases: BTreeMap<Name, Name>,
}

impl<'a> Plan<'a> {
    fn start(session: &Session<'_>, site: &Site<'_>, host: Option<&Host>) -> Result<Self> {
        let host = host.cloned().map_or_else(|| host::target_here(session, Some(site.interpreter)), Ok)?;
        let (steps, ordinary, pinned, unwanted, aliases) = Default::default();
        Ok(Self {
            host,
            steps,
            environment: site.environment()?,
            ordinary,
            pinned,
            unwanted,
            warnings: Vec::new(),
            aliases,
        })
    }

    /// The plan, if it is to change nothing. This reads no index, so a finished install needs no network.
    pub(super) fn already_done(
        session: &Session<'_>,
        site: &'a Site<'_>,
        requests: &[Request],
        options: &Options,
    ) -> Result<Option<Self>> {
        let has_list = !options.requirements.wanted.is_empty();
        if options.chooses_anew()
            || options.reinstall
            || has_list
            || requests.iter().any(|request| site.find(&request.name).is_none())
        {
            return Ok(None);
        }
        let mut plan = Self::start(session, site, None)?;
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
        let mut plan = Self::start(session, site, overlay.host.as_ref())?;
        let wanted = Wanted::sort_out(session, &plan.environment, requests, &options.requirements, overlay)?;
        let requests = &wanted.requests;
        plan.ordinary.clone_from(&wanted.ordinary);
        plan.aliases.clone_from(&wanted.aliases);
        let spare = libraries::needed_only_by(site, &plan.environment, requests)?;
        if let Some(locked) = &overlay.locked {
            plan.unwanted = extraneous::find(site, &plan.environment, requests, locked)?;
        }
        // What is about to be chosen anew must not hold back the packages chosen before it.
        let open = requests.iter().map(|request| &request.name).chain(spare.iter().map(|(found, ..)| &found.name));
        let open = BTreeSet::from_iter(
            open.chain(plan.unwanted.iter().map(|gone| gone.managed().map_or(&gone.name, |own| &own.name))),
        );
        plan.environment.installed.retain(|installed| {
            !open.contains(&installed.name) && overlay.locked.iter().flatten().all(|one| one.name != installed.name)
        });
        let mut queue: VecDeque<Request> = options.against.iter().chain(requests).cloned().collect();
        let mut deferred = BTreeSet::new();
        while let Some(mut request) = queue.pop_front().map(|request| wanted.limited(&request)) {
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
                    if !options.no_deps && overlay.locked.is_none() {
                        let package = overlay.record(session, &request.name)?.package;
                        plan.environment.unmeetable = choosing::unmeetable(
                            session,
                            &request,
                            &package,
                            &plan.host,
                            &plan.environment,
                            &Vec::from_iter(queue.iter().map(|one| wanted.limited(one)).chain(wanted.limits.clone())),
                        )?;
                    }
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
            let extras = wanted.extras.get(name).map_or(&[][..], Vec::as_slice);
            let mut requirements = plan.requirements(&step);
            requirements.extend(plan.environment.active_with_extras(&step.binding.optional, extras));
            let user = step.request.variant.clone();
            plan.steps.push(step);
            for requirement in requirements.into_iter().filter(|_| !options.no_deps && overlay.locked.is_none()) {
                plan.place(session, site, requirement, &user, &mut queue)?;
            }
        }
        libraries::settle(&mut plan, site, &spare, overlay.locked.as_deref())?;
        if let Some(locked) = &overlay.locked {
            let leaving = Vec::from_iter(plan.leaving());
            let chosen = |name: &Name| Some(plan.step_for(name)?.managed.release.version.to_string());
            plan.warnings = extraneous::require_unbroken(site, &plan.environment, &leaving, chosen, requests, locked)?;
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

    pub(super) fn requirements(&self, step: &Step<'_>) -> Vec<Requirement> {
        self.environment.active(step.binding.requires.iter().chain(&step.binding.caps))
    }

    /// A name that an index has is never left to pip, which would look it up elsewhere. `user` is what needs it.
    fn place(
        &mut self,
        session: &Session<'_>,
        site: &Site<'_>,
        requirement: Requirement,
        user: &VariantRequest,
        queue: &mut VecDeque<Request>,
    ) -> Result<()> {
        let name = Name::from(&requirement.name);
        let installed = site.find(&name).filter(|found| accepts(&requirement, &found.version));
        if self.provides(&name) || installed.is_some_and(|found| found.managed().is_some()) {
            return Ok(());
        }
        if queue.iter().any(|request| request.name == name) {
            return Ok(());
        }
        match installed.map_or_else(|| choosing::dependency(session, &requirement, user), |_| Ok(None))? {
            Some((request, _)) if self.provides(&request.name) => {}
            Some((request, _)) => wanted::merge(queue, request),
            None => self.ordinary.push(requirement),
        }
        Ok(())
    }

    /// What pip is to take as given.
    pub(super) fn provided(&self, site: &Site<'_>) -> Provided {
        let staying = site.own().filter(|found| !self.leaving().any(|gone| gone.path == found.path));
        let packages = staying.filter_map(Distribution::managed).chain(self.steps.iter().map(|step| &step.managed));
        let names = packages
            .filter(|managed| managed.release.version.pep440().is_some())
            .flat_map(|managed| self.names_of(managed).map(|name| (name.clone(), managed.release.version.to_string())));
        names.chain(self.pinned.iter().map(|one| (one.name.clone(), one.version.clone()))).collect()
    }

    /// All that pip may call it.
    pub(super) fn names_of<'b>(&'b self, managed: &'b Managed) -> impl Iterator<Item = &'b Name> {
        let aliases = self.aliases.iter().filter(|(_, own)| **own == managed.name).map(|(alias, _)| alias);
        managed.release.python.iter().map(|binding| &binding.distribution).chain([&managed.name]).chain(aliases)
    }

    /// As `Managed::in_own_folder`. A requirement's hash is of one very file, so that one is installed and no repack.
    pub(super) fn files_of<'b>(
        &self,
        step: &'b Step<'_>,
        listed: &Requirements,
    ) -> Vec<(Option<&'b Component>, &'b Artifact)> {
        let names = Vec::from_iter(self.names_of(&step.managed));
        let mut files = step.managed.in_own_folder();
        if let Some((_, own)) = files.first_mut().filter(|(_, own)| !listed.allows(&names, own.sha256)) {
            *own =
                step.managed.release.artifacts.iter().find(|other| listed.allows(&names, other.sha256)).unwrap_or(own);
        }
        files
    }

    pub(super) fn leaving(&self) -> impl Iterator<Item = &'a Distribution> {
        self.steps.iter().flat_map(|step| step.replaces.iter().copied()).chain(self.unwanted.iter().copied())
    }

    fn step_for(&self, name: &Name) -> Option<&Step<'a>> {
        self.steps.iter().find(|step| step.managed.name == *name || step.binding.distribution == *name)
    }

    pub(super) fn provides(&self, name: &Name) -> bool {
        self.step_for(name).is_some()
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
        let names = Vec::from_iter(self.names_of(managed));
        let is_allowed = distribution.receipt.iter().all(|receipt| options.requirements.allows(&names, receipt.sha256));
        let is_whole = is_allowed && distribution.is_whole()?;
        // pip may since have put another variant over the same folder.
        let is_alone = site.replaced_by(&managed.name, &binding)?.len() == 1;
        let has_libraries = managed.closure.iter().all(|part| !part.is_distribution || site.find(&part.name).is_some());
        let (request, managed, kept) = (request.clone(), managed.clone(), Some(distribution));
        Ok((is_whole && is_alone && has_libraries).then(|| Step {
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
