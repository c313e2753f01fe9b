//! Judges the wheels of a set that have no record.
//!
//! | module | job |
//! |---|---|
//! | `host` | Whether each runs on the host; stepping back from one that does not |
//! | `libraries` | Its framework's CUDA major, and NVIDIA's libraries that it needs |
//! | `overlaps` | Two that have one file |

mod host;
mod libraries;
mod overlaps;

use mlpkg_index::{Artifact, Name, Result, requirement, text};
use mlpkg_sources::uv::Query;

use super::{
    assemble,
    lessons::Lessons,
    offer::Tier,
    picks::{Pick, Picks},
    problem::Scope,
    query::{Round, Tiers},
    solution::DependencyFile,
    solver::Solver,
};
use crate::wheel_facts::{self, WheelFacts};

struct Wheel<'a> {
    name: &'a Name,
    version: String,
    /// `None` for one that is installed.
    file: Option<Artifact>,
    facts: WheelFacts,
}

/// The named packages that must stay at their versions in a trial.
#[derive(Clone, Copy)]
enum Kept {
    Nothing,
    OrdinaryRequests,
    AllRequests,
}

pub(super) struct Judging<'a, 's> {
    pub(super) solver: &'a Solver<'s>,
    pub(super) round: &'a Round<'a>,
    pub(super) picks: &'a Picks,
    pub(super) learned: &'a mut Lessons,
    pub(super) warnings: Vec<String>,
}

impl<'a> Judging<'a, '_> {
    /// Returns the warnings. They count only if nothing was learned.
    pub(super) fn run(mut self) -> Result<Vec<String>> {
        let roots = self.round.roots;
        let mut wheels = Vec::new();
        // The named ones go first, as stepping back from one of those changes the rest, and so its downloads.
        for are_named in [true, false] {
            let batch = self.measure(|name| roots.names_ordinary(name) == are_named)?;
            for wheel in &batch {
                if self.check_framework(wheel)? && self.check_host(wheel)? {
                    self.bring_libraries(wheel)?;
                }
            }
            if !self.learned.is_empty() {
                return Ok(Vec::new());
            }
            wheels.extend(batch);
        }
        self.check_overlaps(&wheels)?;
        Ok(self.warnings)
    }

    fn measure(&mut self, is_wanted: impl Fn(&Name) -> bool) -> Result<Vec<Wheel<'a>>> {
        let Self { solver, round, picks, .. } = *self;
        let problem = round.problem;
        let mut wheels = Vec::new();
        let mut files = Vec::new();
        for (name, pick) in picks.iter().filter(|(name, _)| is_wanted(name)) {
            match pick {
                Pick::Installed(version) => {
                    let Some(found) = problem.site.and_then(|site| site.find(name)) else { continue };
                    let facts = wheel_facts::of_installed(solver.sources.cache()?, found, &problem.host)?;
                    wheels.push(Wheel { name, version: version.clone(), file: None, facts });
                }
                // One of a build's closure was judged with that build.
                Pick::Listed(listed) if assemble::library_file(round, picks, name, &listed.version).is_none() => {
                    if let DependencyFile::Wheel(file) = assemble::file_of(solver, round, picks, listed)? {
                        files.push((name, &listed.version, file));
                    }
                }
                _ => {}
            }
        }
        if files.is_empty() {
            return Ok(wheels);
        }
        if problem.scope != Scope::Whole {
            let cache = solver.sources.cache()?;
            let unknown =
                files.extract_if(.., |(.., file)| wheel_facts::recall(cache, file.sha256, &problem.host).is_none());
            let is_told = |(name, _, file): &(&Name, _, Artifact)| {
                round.roots.names_ordinary(name) || !file.file.as_str().ends_with("-any.whl")
            };
            let native = text::list(unknown.filter(is_told).map(|(name, ..)| name));
            if !native.is_empty() {
                self.warnings.push(format!("cannot tell whether {native} will run, as `resolve` downloads nothing"));
            }
        }
        let named = Vec::from_iter(files.iter().map(|(name, _, file)| (*name, file)));
        let measured = wheel_facts::of_wheels(solver.uv()?, &named, &problem.host)?;
        for ((name, version, file), facts) in files.into_iter().zip(measured) {
            wheels.push(Wheel { name, version: version.clone(), file: Some(file), facts });
        }
        Ok(wheels)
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
