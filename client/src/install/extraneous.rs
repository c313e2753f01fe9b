//! What a `sync` takes out of an environment, and what it must not break there.

use std::collections::BTreeSet;

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{Error, Name, Result, hint, requirement::accepts, resolve::Environment};
use pep508_rs::Requirement;

use crate::solve::Solution;

/// Without these, nothing could be put back.
const INSTALLERS: [&str; 2] = ["mlpkg", "pip"];

/// Whether its receipt shows that it is there only because mlpkg brought it.
fn was_brought(found: &Distribution) -> Result<bool> {
    let Some(receipt) = found.receipt.as_ref().filter(|_| !found.is_damaged()) else { return Ok(false) };
    // Where the receipt does not say, only a package that mlpkg chose, or one of NVIDIA's libraries for it, is sure.
    let is_own = match receipt.adopted {
        Some(adopted) => !adopted,
        None => receipt.package.is_some() || found.to_installed()?.cuda_major.is_some(),
    };
    Ok(is_own && !INSTALLERS.contains(&found.name.as_str()))
}

fn is_locked(found: &Distribution, locked: &Solution) -> bool {
    let packages = locked.packages.iter().map(|one| &one.choice.name);
    packages.chain(locked.dependencies.iter().map(|one| &one.name)).any(|name| found.answers_to(name))
}

/// All that `users` need, directly or not, each with the distribution that asks for it.
fn needs_of<'a>(
    site: &'a Site<'_>,
    environment: &Environment,
    users: impl Iterator<Item = (&'a Distribution, Vec<Requirement>)>,
) -> Vec<(&'a Distribution, Requirement)> {
    let mut queue = Vec::from_iter(users);
    let mut needs = Vec::new();
    let mut seen = BTreeSet::new();
    while let Some((user, requirements)) = queue.pop() {
        for requirement in requirements {
            if let Some(found) = site.find(&Name::from(&requirement.name))
                && seen.insert((&found.path, requirement.extras.clone()))
            {
                let mut own = environment.active_with_extras(&found.requires, &requirement.extras);
                let libraries = found.resolved().into_iter().flat_map(|resolved| &resolved.closure);
                own.extend(
                    libraries.filter(|part| part.is_distribution).filter_map(|part| part.name.as_str().parse().ok()),
                );
                queue.push((found, own));
            }
            needs.push((user, requirement));
        }
    }
    needs
}

/// What mlpkg brought, the lock no longer has, and nothing of the user's may need.
pub(super) fn find<'a>(
    site: &'a Site<'_>,
    environment: &Environment,
    locked: &Solution,
) -> Result<Vec<&'a Distribution>> {
    let mut going = Vec::new();
    let mut users = Vec::new();
    for found in site.own().filter(|found| !is_locked(found, locked)) {
        if was_brought(found)? { going.push(found) } else { users.push((found, found.may_require(environment))) }
    }
    let needed = needs_of(site, environment, users.into_iter());
    going.retain(|found| !needed.iter().any(|(_, requirement)| found.answers_to(&Name::from(&requirement.name))));
    Ok(going)
}

/// Fails if a locked version would break a requirement, met today, of a distribution that stays. Returns
/// warnings for extras, of which nobody knows whether they are in use.
pub(super) fn require_unbroken(
    site: &Site<'_>,
    environment: &Environment,
    leaving: &[&Distribution],
    locked: &Solution,
) -> Result<Vec<String>> {
    let stays = |found: &Distribution| !is_locked(found, locked) && !leaving.iter().any(|gone| gone.path == found.path);
    let broken_of = |requirements: &dyn Fn(&Distribution) -> Vec<Requirement>| {
        let users = site.own().filter(|found| stays(found)).map(|found| (found, requirements(found)));
        let mut broken = BTreeSet::new();
        for (user, requirement) in needs_of(site, environment, users).into_iter().filter(|(user, _)| stays(user)) {
            let name = Name::from(&requirement.name);
            let version = locked.version_of(&name).filter(|version| !version.is_empty());
            let is_met = site.find(&name).is_some_and(|found| accepts(&requirement, &found.version));
            if let Some(version) = version.filter(|version| is_met && !accepts(&requirement, version)) {
                broken
                    .insert(format!("{} {} needs {requirement}, and the lock has {version}", user.name, user.version));
            }
        }
        broken
    };
    let broken = broken_of(&|found| environment.active(&found.requires));
    if broken.is_empty() {
        let of_extras = broken_of(&|found| found.may_require(environment));
        return Ok(of_extras.iter().map(|line| format!("for an extra, {line}")).collect());
    }
    Err(Error::nothing_fits("the lock would break packages that it does not have")
        .because_of(broken)
        .hint(format!("add them to the project and run `{}`, or uninstall them", hint::command("lock"))))
}
