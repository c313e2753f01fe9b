//! NVIDIA's wheels that only a leaving package needed.

use std::collections::BTreeSet;

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{
    Name,
    cuda::{self, NvidiaLibrary},
    resolve::Environment,
};
use pep508_rs::Requirement;

use crate::solve::{Dependency, Solution};

/// The package that gathers the wheels has the toolkit's version.
fn cuda_major(name: &Name, version: &str) -> Option<u32> {
    match NvidiaLibrary::of_wheel(name.as_str()) {
        Some((_, major)) => Some(major),
        None if cuda::is_library_wheel(name) => version.split('.').next()?.parse().ok(),
        None => None,
    }
}

fn was_brought(found: &Distribution) -> bool {
    found.receipt.as_ref().is_some_and(|receipt| receipt.adopted == Some(false)) && !found.is_requested()
}

pub(crate) fn by_uninstall<'a>(
    site: &'a Site<'_>,
    environment: &Environment,
    leaving: &[&Distribution],
) -> Vec<&'a Distribution> {
    let theirs = needed_by(site, environment, leaving, |user| user.may_require(environment));
    unneeded(site, environment, leaving, |found| theirs.contains(&found.name) && was_brought(found))
}

/// Those of an extra, and those of another installer, go only where builds for another CUDA major come in their place.
pub(super) fn by_install<'a>(
    site: &'a Site<'_>,
    environment: &Environment,
    solution: &Solution,
    incoming: &[&Dependency],
    leaving: &[&Distribution],
) -> Vec<&'a Distribution> {
    if solution.lacks_dependencies {
        return Vec::new();
    }
    let mut majors = BTreeSet::from_iter(incoming.iter().filter_map(|one| cuda_major(&one.name, &one.version)));
    let fresh = solution.packages.iter().filter(|package| !package.is_installed());
    majors.extend(fresh.filter_map(|package| package.choice.variant.cuda_major));
    let required = needed_by(site, environment, leaving, |user| environment.active(&user.requires));
    let optional = needed_by(site, environment, leaving, |user| user.may_require(environment));
    let is_replaced = |found: &Distribution| {
        !majors.is_empty() && cuda_major(&found.name, &found.version).is_some_and(|major| !majors.contains(&major))
    };
    unneeded(site, environment, leaving, |found| {
        let is_left = (required.contains(&found.name) && was_brought(found))
            || (optional.contains(&found.name) && is_replaced(found));
        is_left && solution.version_of(&found.name).is_none()
    })
}

/// The candidates that nothing which stays may need.
fn unneeded<'a>(
    site: &'a Site<'_>,
    environment: &Environment,
    leaving: &[&Distribution],
    is_candidate: impl Fn(&Distribution) -> bool,
) -> Vec<&'a Distribution> {
    let stays = |found: &&Distribution| leaving.iter().all(|gone| gone.path != found.path);
    let mut candidates = Vec::from_iter(site.own().filter(stays).filter(|found| is_candidate(found)));
    if !candidates.is_empty() {
        let others = Vec::from_iter(site.distributions.iter().filter(stays).filter(|found| !is_candidate(found)));
        let needed = needed_by(site, environment, &others, |user| user.may_require(environment));
        candidates.retain(|found| !needed.contains(&found.name));
    }
    candidates
}

/// NVIDIA's wheels that the `requirements` of `users` lead to.
fn needed_by(
    site: &Site<'_>,
    environment: &Environment,
    users: &[&Distribution],
    requirements: impl Fn(&Distribution) -> Vec<Requirement>,
) -> BTreeSet<Name> {
    let mut queue = Vec::new();
    let mut names = BTreeSet::new();
    for user in users {
        queue.extend(requirements(user));
        names.extend(user.resolved().iter().flat_map(|own| &own.closure).map(|part| part.name.clone()));
    }
    let mut followed = BTreeSet::new();
    while let Some(needed) = queue.pop() {
        let name = Name::from(&needed.name);
        if cuda::is_library_wheel(&name)
            && followed.insert((name.clone(), needed.extras.clone()))
            && let Some(found) = site.find(&name)
        {
            queue.extend(environment.active_with_extras(&found.requires, &needed.extras));
            names.insert(name);
        }
    }
    names
}
