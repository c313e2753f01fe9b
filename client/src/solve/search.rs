//! The rounds of a solve. Each asks for a set, checks it, and either keeps it or learns why it will not do.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{Artifact, Error, Name, Request, Result, VariantRequest, catalog, resolve::Environment, text};
use mlpkg_sources::{
    Sources, indexes,
    uv::{Answer, Listed},
};
use mlpkg_system::network;
use pep440_rs::Version;

use super::{
    assemble,
    candidates::{Candidates, Survey},
    checks::{check_bystanders, check_libraries},
    explain,
    extensions::{self, Extensions},
    installed::{already_solved, spare_libraries},
    judging::{self, Judgement},
    lessons::Lessons,
    measure,
    offer::Tier,
    picks::{Pick, Picks},
    problem::{Problem, Scope},
    query::{Round, Tiers},
    r_sources,
    records::Records,
    roots::Roots,
    solution::Solved,
    solver::Solver,
    vendor::{VendorWheels, Vendors},
};

/// A solve of a real environment takes two to five.
const MAX_ROUNDS: usize = 64;
/// How many releases that no record has are downloaded to be measured, and how many bytes of them.
const MAX_MEASURED: (usize, u64) = (3, 4 << 30);

pub(crate) fn solve(sources: &Sources<'_>, problem: &Problem<'_>) -> Result<Solved> {
    loop {
        let solved = solve_with_what_is_known(sources, problem)?;
        if !r_sources::learn(sources, problem, &solved)? {
            return Ok(solved);
        }
    }
}

fn solve_with_what_is_known(sources: &Sources<'_>, problem: &Problem<'_>) -> Result<Solved> {
    if problem.scope == Scope::Cores {
        return assemble::cores(sources, problem);
    }
    if let Some(solution) = already_solved(sources, problem)? {
        return Ok(Solved::Found(solution));
    }
    let mut search = Search::new(sources, problem, true)?;
    match search.run() {
        Ok(Solved::Refused(refusal)) if search.solver.asked_registries_alone() => match network::require_upstream() {
            Ok(()) => {
                tracing::debug!("the registries' own packages are not enough: {}", refusal.error);
                Search::new(sources, problem, false)?.run()
            }
            Err(closed) => Err(explain::not_mirrored(refusal.error, closed, &sources.settings()?.registries)),
        },
        solved => solved,
    }
}

struct Search<'a> {
    problem: &'a Problem<'a>,
    solver: Solver<'a>,
    records: Records<'a>,
    vendors: Vendors<'a>,
    extensions: Extensions<'a>,
    /// The names that the user's own indexes were asked for.
    asked_for_own: BTreeSet<Name>,
    roots: Roots,
    from_source: BTreeSet<Name>,
    lessons: Lessons,
    /// The names of which a wheel was looked for in an older release.
    tried_for_wheels: BTreeSet<Name>,
    measured: Vec<Artifact>,
}

impl<'a> Search<'a> {
    fn new(sources: &'a Sources<'a>, problem: &'a Problem<'a>, may_use_shelves: bool) -> Result<Self> {
        let solver = Solver::new(sources, problem, may_use_shelves);
        let mut records = Records::new(sources, &problem.records);
        let listed = &problem.wanted.requirements;
        let mut from_source = BTreeSet::new();
        for (_, names) in listed.options.iter().filter(|(key, _)| key == "no-binary") {
            for name in names.expose().split(',').filter_map(|name| name.trim().parse::<Name>().ok()) {
                match records.get(&name)? {
                    Some(found) if found.package.sources.is_empty() && !found.is_owned => records.forget(&name),
                    _ => drop(from_source.insert(name)),
                }
            }
        }
        Ok(Self {
            problem,
            solver,
            records,
            vendors: Vendors::new(sources, problem),
            extensions: Extensions::new(problem),
            asked_for_own: BTreeSet::new(),
            roots: Roots::default(),
            from_source,
            lessons: Lessons::default(),
            tried_for_wheels: BTreeSet::new(),
            measured: Vec::new(),
        })
    }

    fn run(&mut self) -> Result<Solved> {
        let environment = self.problem.bare_environment()?;
        let direct = match self.solver.name_direct(&environment)? {
            Answer::Found(direct) => direct,
            Answer::Refused(why) => return Ok(Solved::refused(explain::unreadable(&why), true)),
        };
        for name in direct.iter().flat_map(|direct| &direct.name) {
            self.records.forget(name);
        }
        let mut frameworks = Vec::new();
        for name in BTreeSet::from_iter(self.extensions.named()?.iter().map(|one| Name::from(&one.name))) {
            if catalog::vendor_of(&name).is_some_and(|vendor| vendor.framework == name)
                && self.may_have_own_build(&name)?
            {
                frameworks.push(name);
            }
        }
        self.extensions.examine_requests(&mut self.solver, &mut self.records, &frameworks)?;
        let mut extensions = None;
        let mut are_hashes_checked = false;
        for _ in 0..MAX_ROUNDS {
            // A name that has got a record is no longer an ordinary one, so all is sorted out anew.
            if extensions.replace(self.extensions.found.len()) != Some(self.extensions.found.len()) {
                let sources = self.solver.sources;
                self.roots = Roots::sort_out(sources, self.problem, &mut self.records, &environment, direct.clone())?;
                // No index lists these, so no round would ask for them.
                let unlisted = self.extensions.found.iter().chain(self.problem.records.keys());
                let reached = unlisted.filter(|name| !self.roots.packages.contains_key(name));
                self.lessons = Lessons { reached: reached.cloned().map(Request::bare).collect(), ..Lessons::default() };
                self.asked_for_own.clear();
                self.tried_for_wheels.clear();
                self.open_unlisted_versions()?;
                are_hashes_checked = false;
            }
            self.open_own_builds()?;
            let environment = self.environment()?;
            let state = self.vendors.state();
            let survey = Survey {
                problem: self.problem,
                roots: &self.roots,
                records: &mut self.records,
                vendors: &self.vendors,
                environment: &environment,
                from_source: &self.from_source,
                open_ended: &self.lessons.open_ended,
                begun: BTreeSet::new(),
                done: BTreeMap::new(),
            };
            let candidates = survey.run(&self.lessons.reached)?;
            let vendor_wheels = self.vendors.wheels(&self.roots, &candidates, &self.lessons)?;
            if self.vendors.state() != state {
                continue;
            }
            self.solver.prepare(&self.roots, &candidates);
            self.solver.also_need(&self.lessons.undeclared);
            if !are_hashes_checked {
                self.solver.guard_hashed(&self.roots, &mut self.lessons)?;
                are_hashes_checked = true;
            }
            if let Some(solved) = self.round(&candidates, &vendor_wheels, &environment)? {
                return Ok(solved);
            }
        }
        Ok(Solved::refused(explain::gave_up(&self.roots, &self.lessons, MAX_ROUNDS), false))
    }

    /// The catalog owns no name, so a version that it lacks may come from an index.
    fn open_unlisted_versions(&mut self) -> Result<()> {
        for (name, root) in &self.roots.packages {
            let Some(found) = self.records.get(name)? else { continue };
            let is_listed =
                |request: &Request| found.package.offers().any(|(version, variant)| request.names(version, variant));
            let request = self.roots.limited(&root.request);
            // Any build serves `+cpu`, and none of the catalog's is a `+rocm6.3`.
            let is_other_build =
                request.variant == VariantRequest::default() || !(request.variant.cpu || is_listed(&request));
            let is_unlisted = root.local.is_some() && is_other_build;
            let may_measure = self.problem.scope == Scope::Whole && !found.is_owned && found.package.has_python();
            if may_measure
                && !root.written.is_empty()
                && (is_unlisted || request.check_version(&found.package).is_err())
            {
                self.lessons.open_ended.insert(name.clone());
            }
        }
        Ok(())
    }

    /// A user whose own index has a vendor's builds gets those, as with pip. The catalog's files may not be there.
    fn open_own_builds(&mut self) -> Result<()> {
        let requested = self.roots.packages.keys().chain(self.lessons.reached.iter().map(|request| &request.name));
        let names = requested.filter_map(|name| Some([name.clone(), catalog::vendor_of(name)?.framework.clone()]));
        for name in Vec::from_iter(names.flatten()) {
            if self.asked_for_own.insert(name.clone())
                && self.may_have_own_build(&name)?
                && self.solver.has_own_build(&name)?
            {
                self.records.drop_releases(&name);
                self.lessons.open_ended.insert(name);
            }
        }
        Ok(())
    }

    fn may_have_own_build(&mut self, name: &Name) -> Result<bool> {
        Ok(self.problem.scope == Scope::Whole
            && self.records.get(name)?.is_some_and(|found| !found.is_owned)
            && self.vendors.settings()?.has_own_files())
    }

    /// With the installed packages that no choice may break.
    fn environment(&self) -> Result<Environment> {
        let mut environment = self.problem.bare_environment()?;
        let Some(site) = self.problem.site else { return Ok(environment) };
        let named = Vec::from_iter(self.roots.packages.keys());
        // Without the ordinary packages no round can show a clash among them, so all count from the start.
        let spare = if self.problem.scope == Scope::Records { Some(spare_libraries(site, &named)?) } else { None };
        for found in &site.distributions {
            let counts_anyway = spare.as_ref().is_some_and(|spare| {
                spare.iter().all(|(library, ..)| library.path != found.path)
                    && !named.iter().any(|name| found.answers_to(name))
            });
            if counts_anyway || self.lessons.bystanders.contains(&found.name) {
                environment.installed.push(found.to_installed()?);
            }
        }
        Ok(environment)
    }

    /// `None` where it has learned something, and must ask again.
    fn round(
        &mut self,
        candidates: &BTreeMap<Name, Candidates>,
        vendor_wheels: &VendorWheels,
        environment: &Environment,
    ) -> Result<Option<Solved>> {
        let first = if self.problem.strategy.upgrade { Tier::Best } else { Tier::Kept };
        let mut tiers = Tiers { usual: first, of: BTreeMap::new() };
        let mut lessons = std::mem::take(&mut self.lessons);
        let roots = self.roots.clone();
        let start = Round {
            problem: self.problem,
            roots: &roots,
            candidates,
            vendor_wheels,
            environment,
            lessons: &lessons,
            tiers: &tiers.clone(),
        };
        let answer = match explain::unfit_root(&start)? {
            Some(_) => Answer::Refused(String::new()),
            None => self.solver.best_set(&start, &mut tiers)?,
        };
        let round = Round { tiers: &tiers, ..start };
        let mut learned = Lessons::default();
        let solved = match answer {
            Answer::Found(picks) => {
                self.check(&round, &picks, &mut learned)?;
                let mut judgement = Judgement::default();
                if learned.is_empty() && self.problem.scope != Scope::Records {
                    judgement = judging::judge(&self.solver, &round, &picks, &mut learned)?;
                }
                if learned.is_empty() {
                    Some(Solved::Found(assemble::solution(&self.solver, &round, &picks, judgement)?))
                } else {
                    None
                }
            }
            Answer::Refused(why) => self.refuse(&round, &why, &mut learned)?,
        };
        lessons.add(learned);
        self.lessons = lessons;
        Ok(solved)
    }

    fn refuse(&mut self, round: &Round<'_>, why: &str, learned: &mut Lessons) -> Result<Option<Solved>> {
        let unfit = explain::unfit_root(round)?;
        if unfit.is_none() {
            // A variant's name may be on no Python index. uv's refusal then has it among its words.
            let words = why.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|word| word.contains('-'));
            for name in words.filter_map(|word| word.parse::<Name>().ok()) {
                self.reach(round, &name, learned)?;
            }
            if !learned.is_empty() {
                return Ok(None);
            }
            for suspects in [self.extensions.named()?, extensions::pins_in(why)] {
                if self.extensions.examine(&self.solver, &mut self.records, suspects)? {
                    return Ok(None);
                }
            }
            for own in round.candidates.values().filter(|own| !own.found.is_owned) {
                if let Some(vendor) = catalog::vendor_of(&own.request.name)
                    && self.vendors.open(vendor)?
                {
                    return Ok(None);
                }
            }
        }
        let misfits = Vec::from_iter(round.lessons.misfits_in_force());
        if unfit.is_none() && !misfits.is_empty() {
            return Ok(Some(Solved::refused(explain::misfits(round, &misfits), false)));
        }
        let blamed = match unfit {
            Some(solved) => Some(solved),
            // What a mirror lacks is the likelier cause, and no question to uv would show it.
            None if self.solver.uses_shelves() && !round.candidates.values().any(|own| own.offers.is_empty()) => None,
            None => explain::unfit_dependency(&self.solver, round)?,
        };
        if let Some(solved) = blamed {
            return Ok(Some(solved));
        }
        if self.problem.scope == Scope::Whole {
            let catalogued = round.candidates.iter().filter(|(_, own)| !own.found.is_owned).map(|(name, _)| name);
            learned.open_ended.extend(catalogued.filter(|name| !round.lessons.open_ended.contains(name)).cloned());
        }
        let error = explain::conflict(round, why)?;
        Ok(learned.is_empty().then(|| Solved::refused(error, !round.roots.direct.is_empty())))
    }

    /// Notes `name` for the next round, if it has a record that has not been read.
    fn reach(&mut self, round: &Round<'_>, name: &Name, learned: &mut Lessons) -> Result<()> {
        let names = self.solver.names()?;
        let may_have_record =
            names.contains_key(name) || indexes::base_name(name).is_some_and(|base| names.contains_key(&base));
        if may_have_record && round.package_of(name).is_none() && !round.roots.names_ordinary(name) {
            match self.records.request_for(&name.as_str().parse()?)? {
                Some((request, _)) => learned.reached.push(request),
                // Its record is for another language.
                None => learned.ordinary_names.extend(names.get(name).map(|_| name.clone())),
            }
        }
        Ok(())
    }

    /// Each check counts only for a set that has passed those before it.
    fn check(&mut self, round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
        for (name, pick) in picks {
            match pick {
                Pick::Unread => self.reach(round, name, learned)?,
                Pick::Listed(listed) if listed.direct.is_none() && !round.lessons.ordinary_names.contains(name) => {
                    self.reach(round, name, learned)?;
                }
                _ => {}
            }
        }
        if learned.is_empty() {
            self.check_owners(round, picks, learned)?;
        }
        if learned.is_empty() {
            check_libraries(round, picks, learned);
            check_bystanders(round, picks, learned)?;
        }
        if learned.is_empty() {
            self.vendors.check(&self.solver, round, picks, learned)?;
        }
        if learned.is_empty() {
            self.check_files(round, picks, learned)?;
        }
        Ok(())
    }

    /// A package with a record comes from that record, or is measured first.
    fn check_owners(&mut self, round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
        for (name, listed) in listed_in(picks) {
            let Some(package) = round.package_of(name) else { continue };
            let found = &round.candidates[package].found;
            if listed.direct.is_some() {
                return Err(Error::nothing_fits(format!(
                    "a dependency takes {name} from a URL, and an index has a record of it"
                ))
                .hint("to have that very one, ask for its URL yourself"));
            }
            let version: Version = listed.version.parse()?;
            if !round.lessons.open_ended.contains(name) {
                let offered =
                    Vec::from_iter(round.candidates[package].offers.iter().map(|offer| offer.public_version()));
                learned.exclusions.insert(format!("{name}!={}", widest_gap(&version, &offered)));
                continue;
            }
            let is_known = |wheel: &&Artifact| {
                self.measured.contains(wheel) || found.package.artifacts().any(|own| own.sha256 == wheel.sha256)
            };
            let Some(wheel) = listed.wheel_for(&self.problem.host).filter(|wheel| !is_known(wheel)) else {
                learned.exclusions.insert(format!("{name}!={version}"));
                continue;
            };
            let bytes = self.measured.iter().map(|earlier| earlier.size).fold(wheel.size, u64::saturating_add);
            if self.measured.len() >= MAX_MEASURED.0 || (!self.measured.is_empty() && bytes > MAX_MEASURED.1) {
                return Err(explain::measured_enough(round, package, &self.measured)?);
            }
            let release = measure::release(self.solver.uv()?, &found.package, wheel)?;
            self.records.add_release(name, release);
            self.measured.push(wheel.clone());
            learned.has_new_records = true;
        }
        Ok(())
    }

    /// Each release must have a file for the host. As with pip's `--prefer-binary`, an older wheel beats a build.
    fn check_files(&mut self, round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
        for (name, listed) in listed_in(picks).filter(|(_, listed)| listed.direct.is_none()) {
            if listed.wheel_for(&self.problem.host).is_some() {
                continue;
            }
            let uv = self.solver.uv()?;
            let is_chosen_source = uv.settings().wants_source(name) || round.lessons.hashed_sources.contains_key(name);
            let has_other_wheels = !listed.wheels.is_empty();
            if listed.source.is_none() || (has_other_wheels && !is_chosen_source) {
                learned.exclusions.insert(format!("{name}!={}", listed.version));
            } else if !is_chosen_source && self.tried_for_wheels.insert(name.clone()) {
                let mut query = self.solver.query(round)?;
                query.wheels_only.insert(name.to_string());
                let answer = self.solver.compile(&query)?.found().unwrap_or_default();
                learned.wheels_only.extend(answer.iter().any(|one| one.name == *name).then(|| name.to_string()));
            }
            if learned.is_empty() {
                learned.has_new_records = self.extensions.examine_release(&self.solver, &mut self.records, listed)?;
            }
        }
        Ok(())
    }
}

fn listed_in(picks: &Picks) -> impl Iterator<Item = (&Name, &Listed)> {
    picks.iter().filter_map(|(name, pick)| if let Pick::Listed(listed) = pick { Some((name, listed)) } else { None })
}

/// The most that one `!=` can rule out around `foreign` without touching an offered version.
fn widest_gap(foreign: &Version, offered: &[Version]) -> String {
    let parts = foreign.release();
    let starts_with = |version: &Version, prefix: &[u64]| {
        version.release().iter().chain(std::iter::repeat(&0)).zip(prefix).all(|(own, wanted)| own == wanted)
    };
    let free = (1..=parts.len())
        .map(|length| &parts[..length])
        .find(|prefix| !offered.iter().any(|own| starts_with(own, prefix)));
    match free {
        Some(prefix) if foreign.epoch() == 0 => format!("{}.*", text::join(prefix, ".")),
        _ => foreign.to_string(),
    }
}
