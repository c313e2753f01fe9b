//! Judges the wheels of a set that have no record.
//!
//! | module | job |
//! |---|---|
//! | `facts` | Where the facts of each come from |
//! | `host` | Whether each runs on the host; stepping back from one that does not |
//! | `libraries` | Its framework's CUDA major, and NVIDIA's libraries that it needs |
//! | `symbols` | The symbols that it takes from its framework |
//! | `overlaps` | Two that have one file |

mod facts;
mod host;
mod libraries;
mod overlaps;
mod symbols;

use std::collections::BTreeMap;

use mlpkg_index::{Artifact, Name, Result, WheelFacts, requirement, text};
use mlpkg_sources::uv::Query;

use super::{
    lessons::Lessons,
    offer::Tier,
    picks::Picks,
    problem::Scope,
    query::{Round, Tiers},
    solver::Solver,
};
use crate::measured::Measured;

enum Origin {
    Installed,
    Index(Box<Artifact>),
    /// A path or a URL.
    Direct,
}

struct Wheel<'a> {
    name: &'a Name,
    version: String,
    origin: Origin,
    /// It has only its facts until it is downloaded.
    measured: Measured,
}

impl Wheel<'_> {
    fn facts(&self) -> &WheelFacts {
        &self.measured.facts
    }

    fn is_installed(&self) -> bool {
        matches!(self.origin, Origin::Installed)
    }
}

/// What is to be said of a set. It counts only if nothing was learned.
#[derive(Default)]
pub(super) struct Judgement {
    pub(super) warnings: Vec<String>,
    pub(super) is_in_doubt: bool,
    /// Of the wheels that use a GPU.
    pub(super) facts: BTreeMap<Name, WheelFacts>,
}

/// The named packages that must stay at their versions in a trial.
#[derive(Clone, Copy)]
enum Kept {
    Nothing,
    OrdinaryRequests,
    AllRequests,
}

struct Judging<'a, 's> {
    solver: &'a Solver<'s>,
    round: &'a Round<'a>,
    picks: &'a Picks,
    learned: &'a mut Lessons,
    judgement: Judgement,
}

pub(super) fn judge(solver: &Solver<'_>, round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<Judgement> {
    let mut judging = Judging { solver, round, picks, learned, judgement: Judgement::default() };
    judging.run()?;
    Ok(judging.judgement)
}

impl<'a> Judging<'a, '_> {
    fn run(&mut self) -> Result<()> {
        let mut wheels = Vec::new();
        // The named ones go first, as stepping back from one of those changes the rest, and so its downloads.
        for are_named in [true, false] {
            let mut batch = self.batch(are_named)?;
            if self.round.problem.scope == Scope::Whole {
                // What is known may spare a download. It is then said again of the file itself.
                let said = std::mem::take(&mut self.judgement);
                self.check_each(&batch.known)?;
                if !self.learned.is_empty() {
                    return Ok(());
                }
                self.judgement = said;
                self.download(&mut batch)?;
            }
            if !batch.unknown.is_empty() {
                self.say_unknown(&batch.unknown);
            }
            batch.measured.append(&mut batch.known);
            self.check_each(&batch.measured)?;
            if !self.learned.is_empty() {
                return Ok(());
            }
            wheels.append(&mut batch.measured);
        }
        wheels.retain(|wheel| !matches!(wheel.origin, Origin::Direct));
        self.check_overlaps(&wheels)?;
        wheels.retain(|wheel| wheel.facts().code.uses_gpu());
        self.judgement.facts = wheels.into_iter().map(|wheel| (wheel.name.clone(), wheel.measured.facts)).collect();
        Ok(())
    }

    fn check_each(&mut self, wheels: &[Wheel<'_>]) -> Result<()> {
        for wheel in wheels {
            if self.check_framework(wheel)?
                && self.check_host(wheel)?
                && self.check_symbols(wheel)?
                && self.check_caps(wheel)?
            {
                self.bring_libraries(wheel)?;
            }
        }
        Ok(())
    }

    fn is_named(&self, name: &Name) -> bool {
        let is_listed = self.round.roots.names_ordinary(name) || self.round.roots.is_direct(name);
        is_listed && !self.round.problem.pins_only.contains(name)
    }

    fn say_unknown(&mut self, wheels: &[facts::Unmeasured<'_>]) {
        let may_matter = |wheel: &&facts::Unmeasured<'_>| {
            self.is_named(wheel.name) || !wheel.file.file.as_str().ends_with("-any.whl")
        };
        let names = text::list(wheels.iter().filter(may_matter).map(|wheel| wheel.name));
        if !names.is_empty() {
            self.doubt(format!("cannot tell whether {names} will run, as `resolve` downloads nothing"));
        }
    }

    fn doubt(&mut self, why: String) {
        self.judgement.is_in_doubt = true;
        self.judgement.warnings.push(why);
    }

    /// This round's question with every binary on offer. `free` may move, whatever is kept.
    fn trial(&self, free: &Name, kept: Kept) -> Result<Query> {
        let tiers = Tiers { usual: Tier::Binary, of: Default::default() };
        let mut query = self.solver.query(&Round { tiers: &tiers, ..*self.round })?;
        query.wheels_only.insert(free.to_string());
        let roots = self.round.roots;
        let is_kept = |name: &&Name| match kept {
            Kept::Nothing => false,
            Kept::OrdinaryRequests => roots.names_ordinary(name),
            Kept::AllRequests => roots.names_ordinary(name) || roots.packages.contains_key(name),
        };
        for name in self.picks.keys().filter(is_kept) {
            if name != free
                && let Some(version) = self.round.version_in(self.picks, name)
            {
                query.constraints.push(format!("{name}=={}", version.split('+').next().unwrap_or_default()));
            }
        }
        Ok(query)
    }

    /// Whether there is a set under one more constraint.
    fn has_set(&self, constraint: &str, kept: Kept) -> Result<bool> {
        let mut query = self.trial(&Name::from(&requirement::parse(constraint)?.name), kept)?;
        query.constraints.push(constraint.to_owned());
        Ok(self.solver.compile(&query)?.found().is_some())
    }
}
