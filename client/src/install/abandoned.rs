//! NVIDIA's wheels that only a leaving package needed.

use std::collections::BTreeSet;

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{Name, cuda::NvidiaLibrary, resolve::Environment};

use crate::{
    solve::{Dependency, Solution},
    wheel_facts::is_nvidia_library,
};

/// The package that gathers the wheels has the toolkit's version.
fn cuda_major(name: &Name, version: &str) -> Option<u32> {
    match NvidiaLibrary::of_wheel(name.as_str()) {
        Some((_, major)) => Some(major),
        None if is_nvidia_library(name) => version.split('.').next()?.parse().ok(),
        None => None,
    }
}

/// They go only where wheels for another CUDA major come in their place.
pub(super) fn libraries<'a>(
    site: &'a Site<'_>,
    environment: &Environment,
    solution: &Solution,
    incoming: &[&Dependency],
    leaving: &[&Distribution],
) -> Vec<&'a Distribution> {
    let majors = BTreeSet::from_iter(incoming.iter().filter_map(|one| cuda_major(&one.name, &one.version)));
    if majors.is_empty() {
        return Vec::new();
    }
    let abandoned = needed_by(site, environment, leaving.iter().copied());
    let is_candidate = |found: &&Distribution| {
        abandoned.contains(&found.name)
            && cuda_major(&found.name, &found.version).is_some_and(|major| !majors.contains(&major))
            && solution.version_of(&found.name).is_none()
    };
    let stays = |found: &&Distribution| leaving.iter().all(|gone| gone.path != found.path) && !is_candidate(found);
    let needed = needed_by(site, environment, site.distributions.iter().filter(stays));
    site.own().filter(is_candidate).filter(|found| !needed.contains(&found.name)).collect()
}

fn needed_by<'a>(
    site: &Site<'_>,
    environment: &Environment,
    users: impl Iterator<Item = &'a Distribution>,
) -> BTreeSet<Name> {
    let mut queue = Vec::new();
    let mut names = BTreeSet::new();
    for user in users {
        queue.extend(user.may_require(environment));
        names.extend(user.resolved().iter().flat_map(|own| &own.closure).map(|part| part.name.clone()));
    }
    let mut followed = BTreeSet::new();
    while let Some(needed) = queue.pop() {
        let name = Name::from(&needed.name);
        if is_nvidia_library(&name)
            && followed.insert((name.clone(), needed.extras.clone()))
            && let Some(found) = site.find(&name)
        {
            queue.extend(environment.active_with_extras(&found.requires, &needed.extras));
            names.insert(name);
        }
    }
    names
}
