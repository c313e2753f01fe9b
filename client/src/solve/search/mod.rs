//! The rounds of a solve. Each asks for a set, checks it, and either keeps it or learns why it will not do.

mod checking;
mod unlisted;

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{Artifact, Name, Request, Result, catalog, resolve::Environment};
use mlpkg_sources::{Sources, indexes, uv::Answer};
use mlpkg_system::network;

use super::{
    assemble,
    candidates::{Candidates, Survey},
    explain,
    extensions::{self, Extensions},
    installed::{already_solved, spare_libraries},
    judging::{self, Judgement},
    lessons::Lessons,
    not_mirrored,
    offer::Tier,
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
            Err(closed) => Err(not_mirrored::refusal(sources, problem, refusal.error, closed)?),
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
        let frameworks = self.frameworks_to_ask_for()?;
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
            let words = explain::words_in(why).filter(|word| word.contains('-'));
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
}
