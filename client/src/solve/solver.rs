//! Puts a solve's questions to uv.

use std::{
    cell::{Cell, OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet},
};

use mlpkg_index::{
    Artifact, Error, Name, Origin, Result, Sha256, ShelfKind, Version, WheelFacts, resolve::Environment,
};
use mlpkg_sources::{
    MetadataWheel, Sources, indexes,
    requirements::DirectRequirement,
    shelves::ShelvedPackages,
    uv::{Answer, Listed, Query, Traced, Uv},
};
use mlpkg_system::{network, python::Interpreter};
use pep508_rs::VersionOrUrl;

use super::{
    build_inputs::BuildInputs,
    candidates::Candidates,
    lessons::Lessons,
    offer::Tier,
    picks::{Pick, Picks},
    problem::{Problem, Scope},
    query::{Round, Tiers},
    roots::Roots,
};

/// Nothing is opened or fetched before a question needs it.
pub(super) struct Solver<'a> {
    pub(super) sources: &'a Sources<'a>,
    problem: &'a Problem<'a>,
    may_use_shelves: bool,
    /// The ordinary names that may be needed, and the files that are known without reading them.
    needed: RefCell<(BTreeSet<Name>, BTreeSet<Sha256>)>,
    uv: OnceCell<(Uv<'a>, Option<ShelvedPackages>)>,
    names: OnceCell<BTreeMap<Name, bool>>,
    build_inputs: RefCell<Option<BuildInputs<'a>>>,
    /// The best release of each package, for a source to be built against.
    best_versions: RefCell<BTreeMap<Name, Version>>,
    /// The newest release that the requests allow, of the names for which a question has shown it.
    pub(super) newest: RefCell<BTreeMap<Name, String>>,
    /// The answers to `has_own_build` that came with another question.
    own_builds: RefCell<BTreeMap<Name, bool>>,
    has_asked: Cell<bool>,
}

impl<'a> Solver<'a> {
    pub(super) fn new(sources: &'a Sources<'a>, problem: &'a Problem<'a>, may_use_shelves: bool) -> Self {
        Self {
            sources,
            problem,
            may_use_shelves,
            needed: RefCell::default(),
            uv: OnceCell::new(),
            names: OnceCell::new(),
            build_inputs: RefCell::default(),
            best_versions: RefCell::default(),
            newest: RefCell::default(),
            own_builds: RefCell::default(),
            has_asked: Cell::new(false),
        }
    }

    pub(super) fn prepare(&self, roots: &Roots, candidates: &BTreeMap<Name, Candidates>) {
        let (names, known) = &mut *self.needed.borrow_mut();
        let offers = || candidates.values().flat_map(|own| &own.offers);
        let installed = self.problem.site.iter().flat_map(|site| &site.distributions).flat_map(|found| &found.requires);
        let requirements =
            roots.ordinary.iter().chain(offers().flat_map(|offer| &offer.wheel.requires)).chain(installed);
        names.extend(requirements.map(|one| Name::from(&one.name)));
        known.extend(
            offers().flat_map(|offer| offer.libraries()).flat_map(|part| &part.artifacts).map(|file| file.sha256),
        );
        let present =
            self.problem.site.iter().flat_map(|site| &site.distributions).filter_map(|found| found.resolved());
        known.extend(present.flat_map(|own| &own.closure).flat_map(|part| &part.artifacts).map(|file| file.sha256));
        let best = candidates.iter().filter_map(|(name, own)| {
            Some((name.clone(), own.offers.first()?.public_version().to_string().parse().ok()?))
        });
        *self.best_versions.borrow_mut() = best.collect();
    }

    fn python(&self) -> Result<&'a Interpreter> {
        self.problem.python.ok_or_else(|| {
            Error::failed("choosing these packages takes a Python, of any version").hint("put python3 on PATH")
        })
    }

    /// The trusted registries' own copies of ordinary packages come first, where there are any.
    fn open(&self) -> Result<&(Uv<'a>, Option<ShelvedPackages>)> {
        if let Some(open) = self.uv.get() {
            return Ok(open);
        }
        let listed = &self.problem.wanted.requirements;
        let uv = Uv::new(self.sources, self.python()?, listed)?;
        let (names, known) = &*self.needed.borrow();
        let mut shelved = None;
        if self.may_use_shelves && self.problem.scope != Scope::Records {
            // What a direct requirement needs is known only to uv.
            let names = listed.direct.is_empty().then_some(names);
            let mut shelf = indexes::shelf(self.sources, ShelfKind::Python)?;
            let earlier = self.problem.earlier_files.iter().flat_map(|shelf| &shelf.files);
            shelf.files.extend(earlier.filter(|file| file.made_from.is_none()).cloned());
            shelved = ShelvedPackages::gather(self.sources, &shelf, &self.problem.host, names, known)?;
        }
        let is_closed = self.problem.scope == Scope::Records || self.sources.settings()?.upstream_off_by.is_some();
        let uv = if is_closed || shelved.is_some() {
            uv.only_from(shelved.as_ref().map(ShelvedPackages::page))?
        } else {
            uv
        };
        Ok(self.uv.get_or_init(|| (uv, shelved)))
    }

    pub(super) fn uv(&self) -> Result<&Uv<'a>> {
        Ok(&self.open()?.0)
    }

    pub(super) fn uses_shelves(&self) -> bool {
        self.uv.get().is_some_and(|(_, shelved)| shelved.is_some())
    }

    /// Has the next question take these from the registries too.
    pub(super) fn also_need(&mut self, names: &BTreeSet<Name>) {
        let (needed, _) = self.needed.get_mut();
        if !names.is_subset(needed) {
            needed.extend(names.iter().cloned());
            self.uv.take();
        }
    }

    /// For after a question that came before it was known what may be needed of the registries.
    pub(super) fn gather_anew(&mut self) {
        if self.may_use_shelves && self.problem.wanted.requirements.direct.is_empty() {
            self.uv.take();
        }
    }

    pub(super) fn has_asked(&self) -> bool {
        self.has_asked.get()
    }

    /// Whether a Python index might have had what was missing.
    pub(super) fn asked_registries_alone(&self) -> bool {
        let is_closed = network::require_upstream().is_err() && self.has_asked();
        self.problem.scope != Scope::Records && (is_closed || self.uses_shelves())
    }

    /// `file` as a registry lists it, if it came from one.
    pub(super) fn as_shelved(&self, file: &Artifact) -> Artifact {
        let shelved = self.uv.get().and_then(|(_, shelved)| shelved.as_ref()?.find(file.sha256));
        shelved.map_or(file, |shelved| &shelved.artifact).clone()
    }

    pub(super) fn shelved_facts(&self, hash: Sha256) -> Option<&WheelFacts> {
        self.uv.get()?.1.as_ref()?.find(hash)?.facts.as_ref()
    }

    /// Every name that has a record, and whether a registry owns it.
    pub(super) fn names(&self) -> Result<&BTreeMap<Name, bool>> {
        if self.names.get().is_none() && self.problem.scope != Scope::Records {
            let _ = self.names.set(indexes::names(self.sources)?);
        }
        Ok(self.names.get_or_init(BTreeMap::new))
    }

    pub(super) fn query(&self, round: &Round<'_>) -> Result<Query> {
        round.query(self.names()?)
    }

    fn ask<T>(&self, query: &Query, ask: impl Fn(&Uv<'a>, &Query) -> Result<Answer<T>>) -> Result<Answer<T>> {
        let uv = self.uv()?;
        if !self.has_asked.replace(true) && self.problem.scope != Scope::Records {
            self.sources.reporter.status("Choosing versions");
        }
        let mut slot = self.build_inputs.borrow_mut();
        let inputs = match &mut *slot {
            Some(inputs) => inputs,
            empty => empty.insert(BuildInputs::new(self.sources, self.python()?)?),
        };
        inputs.versions.clone_from(&self.best_versions.borrow());
        inputs.attempt(|mut build_constraints| {
            build_constraints.extend(query.build_constraints.iter().cloned());
            ask(uv, &Query { build_constraints, ..query.clone() })
        })
    }

    pub(super) fn compile(&self, query: &Query) -> Result<Answer<Vec<Listed>>> {
        self.ask(query, Uv::compile)
    }

    pub(super) fn trace(&self, query: &Query) -> Result<Answer<BTreeMap<Name, Traced>>> {
        self.ask(query, Uv::trace)
    }

    /// A question on `requirements` alone, without what they need.
    pub(super) fn alone(&self, requirements: Vec<String>) -> Query {
        let host = self.problem.site.is_none().then(|| self.problem.host.clone());
        Query { requirements, no_deps: true, host, ..Query::default() }
    }

    /// Whether the best `name` of the user's own indexes has a local version, which no file of the catalog has.
    pub(super) fn has_own_build(&self, name: &Name) -> Result<bool> {
        if let Some(answer) = self.own_builds.borrow().get(name) {
            return Ok(*answer);
        }
        let mut query = self.alone(vec![name.to_string()]);
        query.wheels_only.insert(name.to_string());
        Ok(self.compile(&query)?.found().unwrap_or_default().iter().any(Listed::has_local_version))
    }

    /// Answers a question that is `alone`, and with it `has_own_build` of `frameworks`, which saves a run of uv.
    pub(super) fn compile_along(&self, query: &Query, frameworks: &[Name]) -> Result<Answer<Vec<Listed>>> {
        self.open()?;
        if frameworks.is_empty() || !query.constraints.is_empty() || self.uses_shelves() {
            return self.compile(query);
        }
        let mut wider = query.clone();
        wider.requirements.extend(frameworks.iter().map(Name::to_string));
        wider.wheels_only.extend(frameworks.iter().map(Name::to_string));
        let Answer::Found(mut listed) = self.compile(&wider)? else { return self.compile(query) };
        for framework in listed.extract_if(.., |one| frameworks.contains(&one.name)) {
            self.own_builds.borrow_mut().insert(framework.name.clone(), framework.has_local_version());
        }
        Ok(Answer::Found(listed))
    }

    /// The direct requirements that apply, each with its name. Asking for each alone also tells one that cannot be
    /// fetched from one that conflicts.
    pub(super) fn name_direct(&self, environment: &Environment) -> Result<Answer<Vec<DirectRequirement>>> {
        let mut direct = self.problem.wanted.requirements.direct.clone();
        direct.retain(|one| one.marker.evaluate(&environment.markers, &[]));
        for one in &mut direct {
            match self.compile(&self.alone(vec![one.line()?]))? {
                Answer::Found(listed) => one.name = listed.into_iter().next().map(|listed| listed.name),
                Answer::Refused(why) => return Ok(Answer::Refused(format!("{one}: {why}"))),
            }
        }
        Ok(Answer::Found(direct))
    }

    /// Keeps uv from running a source archive before its hash is checked.
    pub(super) fn guard_hashed(&self, roots: &Roots, lessons: &mut Lessons) -> Result<()> {
        let listed = &self.problem.wanted.requirements;
        lessons.wheels_only.extend(listed.hashes.keys().map(Name::to_string));
        lessons.wheels_only.extend(listed.requires_hashes.then(|| ":all:".to_owned()));
        let mut query = self.alone(Vec::new());
        for requirement in roots.ordinary.iter().chain(&roots.constraints) {
            let name = Name::from(&requirement.name);
            if let Some(VersionOrUrl::VersionSpecifier(range)) = &requirement.version_or_url
                && let [pin] = &range[..]
                && *pin.operator() == pep440_rs::Operator::Equal
                && listed.hashes.contains_key(&name)
                && !self.names()?.contains_key(&name)
            {
                query.requirements.push(format!("{name}{pin}"));
                query.known.push(MetadataWheel { name, version: pin.version().clone(), requires: Vec::new() });
            }
        }
        if query.requirements.is_empty() {
            return Ok(());
        }
        for release in self.compile(&query)?.found().unwrap_or_default() {
            let is_allowed = |file: &&Artifact| listed.allows(&[&release.name], file.sha256);
            let has_wheel = release.wheels.iter().any(|file| is_allowed(&file));
            if !has_wheel || self.uv()?.settings().wants_source(&release.name) {
                listed.check_hash(
                    &[&release.name],
                    release.wheels.iter().chain(&release.source).map(|file| file.sha256),
                )?;
                if let Some(source) = release.source.as_ref().filter(is_allowed) {
                    lessons.hashed_sources.insert(release.name.clone(), (release.version.parse()?, source.clone()));
                }
            }
        }
        Ok(())
    }

    /// Offers more builds until there is a set, and then takes back as many as it can. `tiers` ends as the set needs it.
    pub(super) fn best_set(&self, round: &Round<'_>, tiers: &mut Tiers) -> Result<Answer<Picks>> {
        let first = tiers.usual;
        let offered = |tiers: &Tiers| {
            let round = Round { tiers, ..*round };
            round.candidates.keys().map(|name| round.offers(name).count()).sum::<usize>()
        };
        let mut answer = self.one_set(&Round { tiers, ..*round })?;
        for usual in Tier::ALL.into_iter().filter(|tier| *tier > first) {
            let wider = Tiers { usual, of: BTreeMap::new() };
            if matches!(answer, Answer::Refused(_)) && offered(&wider) > offered(tiers) {
                *tiers = wider;
                answer = self.one_set(&Round { tiers, ..*round })?;
            }
        }
        let Answer::Found(mut picks) = answer else { return Ok(answer) };
        for name in round.candidates.keys() {
            for tier in Tier::ALL.into_iter().filter(|tier| *tier >= first) {
                let Some(Pick::Offer(position)) = picks.get(name) else { break };
                let mut narrower = tiers.clone();
                narrower.of.insert(name.clone(), tier);
                let narrowed = Round { tiers: &narrower, ..*round };
                let is_within = narrowed.offers(name).any(|(offered, _)| offered == *position);
                let mut better = if is_within { Some(picks.clone()) } else { self.one_set(&narrowed)?.found() };
                // What is installed stays even at the price of a lesser build of another package.
                let is_kept = narrowed.offers(name).any(|(_, offer)| offer.tier == Tier::Kept);
                if better.is_none() && is_kept && tier == Tier::Kept && narrower.usual < Tier::Binary {
                    narrower.usual = Tier::Binary;
                    better = self.one_set(&Round { tiers: &narrower, ..*round })?.found();
                }
                if let Some(better) = better {
                    picks = better;
                    *tiers = narrower;
                    break;
                }
            }
        }
        Ok(Answer::Found(picks))
    }

    fn one_set(&self, round: &Round<'_>) -> Result<Answer<Picks>> {
        if !self.problem.strategy.no_deps {
            return match round.first_choices()? {
                Some(picks) => Ok(Answer::Found(picks)),
                None => self.ask_for_set(round, self.query(round)?),
            };
        }
        // An add-on is tied to its framework even so, and uv would drop that with all other requirements.
        let tied = round.first_choices()?.unwrap_or_default();
        let has_others = !round.roots.ordinary.is_empty() || !round.roots.direct.is_empty();
        if !has_others && !tied.is_empty() {
            return Ok(Answer::Found(tied));
        }
        Ok(match self.ask_for_set(round, Query { no_deps: has_others, ..self.query(round)? })? {
            Answer::Found(picks) => Answer::Found(picks.into_iter().chain(tied).collect()),
            refused => refused,
        })
    }

    fn ask_for_set(&self, round: &Round<'_>, mut query: Query) -> Result<Answer<Picks>> {
        let mut answer = self.compile(&query)?;
        // The newest release may have only a source that does not build here, and an older one a wheel.
        if matches!(answer, Answer::Refused(_))
            && self.problem.scope != Scope::Records
            && query.wheels_only.insert(":all:".to_owned())
            && let Answer::Found(listed) = self.compile(&query)?
            && !listed.iter().any(|one| self.uv().is_ok_and(|uv| uv.settings().wants_source(&one.name)))
        {
            answer = Answer::Found(listed);
        }
        let mut picks = match answer {
            Answer::Found(listed) => round.read_answer(listed),
            Answer::Refused(why) => return Ok(Answer::Refused(why)),
        };
        if query.host.as_ref().is_some_and(|host| host.python_abi.is_some()) {
            self.list_all_wheels(&mut picks)?;
        }
        Ok(Answer::Found(picks))
    }

    /// uv cannot be told of another host's free-threaded Python, and lists only the usual one's wheels.
    fn list_all_wheels(&self, picks: &mut Picks) -> Result<()> {
        let mut query = Query { is_universal: true, ..self.alone(Vec::new()) };
        for (name, pick) in &*picks {
            if let Pick::Listed(Listed { version, wheels, direct: None, .. }) = pick
                && wheels.iter().any(|file| !matches!(file.origin, Origin::Vendor(_)))
            {
                query.requirements.push(format!("{name}=={version}"));
            }
        }
        if !query.requirements.is_empty() {
            picks.extend(
                self.compile(&query)?.or_error()?.into_iter().map(|listed| (listed.name.clone(), Pick::Listed(listed))),
            );
        }
        Ok(())
    }
}
