//! The pins that would run, as near as can be to those that do not.

use std::collections::BTreeMap;

use mlpkg_index::{ErrorKind, Name, Request, Result, Version, cuda, requirement};

use super::{
    pins::{Checker, Pins},
    verdict::{self, Judged, Recorded},
};
use crate::solve::{Problem, Scope, Solution, Solved, solve};

/// The newest older version that runs, or else the oldest newer one.
fn nearest_version(checker: &Checker<'_>, recorded: &Recorded) -> Result<Option<Version>> {
    let package = &recorded.found.package;
    let own = package.version_rank(&recorded.release.version);
    let (older, mut newer): (Vec<_>, Vec<_>) =
        package.versions().into_iter().partition(|version| package.version_rank(version) <= own);
    newer.reverse();
    for version in older.into_iter().chain(newer) {
        let request = verdict::request_for(&recorded.found, &recorded.release, checker.host);
        let request = Request { version: Some(format!("=={version}").parse()?), ..request };
        if verdict::resolve_alone(&request, package, checker.host)?.selected.is_some() {
            return Ok(Some(version.clone()));
        }
    }
    Ok(None)
}

/// Holds each package with a record to its nearest version, but for one that must follow another.
fn near_constraints(checker: &Checker<'_>, judged: &Judged) -> Result<Vec<pep508_rs::Requirement>> {
    let mut constraints = Vec::new();
    for recorded in judged.recorded.values() {
        let mut needs = recorded.release.python.iter().flat_map(|binding| &binding.requires);
        if !needs.any(|needed| judged.recorded.get(&Name::from(&needed.name)).is_some_and(|other| !other.runs))
            && let Some(version) = nearest_version(checker, recorded)?
        {
            constraints.push(requirement::parse(&format!("{}=={version}", recorded.found.package.name))?);
        }
    }
    Ok(constraints)
}

fn changes(pins: &Pins, solution: &Solution) -> Vec<String> {
    let mut versions = BTreeMap::new();
    for package in &solution.packages {
        let name =
            package.resolved.release.python.as_ref().map_or(&package.resolved.name, |binding| &binding.distribution);
        versions.insert(name, solution.version_of(name));
    }
    for one in solution.dependencies.iter().filter(|one| solution.named.contains(&one.name)) {
        versions.insert(&one.name, Some(one.version.clone()));
    }
    versions.retain(|name, version| pins.releases.get(name).map(|pin| &pin.version) != version.as_ref());
    versions.into_iter().filter_map(|(name, version)| Some(format!("{name}=={}", version?))).collect()
}

/// Empty where there are none.
pub(super) fn pins(checker: &Checker<'_>, pins: &Pins, judged: &Judged) -> Result<Vec<String>> {
    let mut wanted = checker.wanted(pins)?;
    // NVIDIA's libraries follow what needs them.
    for name in pins.roots.iter().filter(|name| !cuda::is_library_wheel(name) && !pins.sources.contains(name)) {
        match judged.recorded.get(name) {
            Some(Recorded { found, release, .. }) => {
                wanted.requests.push((verdict::request_for(found, release, checker.host), None));
            }
            None => wanted.requirements.named.push(requirement::parse(name.as_str())?),
        }
    }
    // With these in place no vendor's index is asked, so that the pins work where the old ones did.
    let of_same_index = BTreeMap::from_iter(judged.recorded.values().map(|one| {
        let mut found = one.found.clone();
        found.package.sources.clear();
        (found.package.name.clone(), found)
    }));
    let attempts =
        [(near_constraints(checker, judged)?, of_same_index.clone()), (Vec::new(), of_same_index), Default::default()];
    for (constraints, records) in attempts {
        wanted.requirements.constraints = constraints;
        let problem = Problem {
            records,
            are_gpus_stated: true,
            earlier_versions: pins.releases.iter().map(|(name, pin)| (name.clone(), pin.version.clone())).collect(),
            ..Problem::new(&wanted, checker.host.clone(), Scope::Whole, Some(checker.python))
        };
        match solve(checker.sources, &problem) {
            Ok(Solved::Found(solution)) => return Ok(changes(pins, &solution)),
            Ok(Solved::Refused(_)) => {}
            Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
            // The verdict stands without them.
            Err(error) => tracing::debug!("no nearer pins: {error}"),
        }
    }
    Ok(Vec::new())
}
