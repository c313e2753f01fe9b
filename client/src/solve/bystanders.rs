//! Installed packages outside a set. None may be broken, so each holds the set back; but an *orphan*, a dependency
//! that only the replaced releases needed, leaves instead.

use std::collections::BTreeSet;

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{Name, Result, cuda, requirement::accepts};
use pep508_rs::Requirement;

use super::{
    installed::spare_libraries,
    lessons::Lessons,
    offer::Supply,
    picks::{Pick, Picks},
    problem::Scope,
    query::{Round, is_upheld},
};

/// An installed package that nothing asked for stays as it is, so what it needs must hold.
pub(super) fn check_bystanders(round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
    let Some(site) = round.problem.site else { return Ok(()) };
    let fresh = Vec::from_iter(round.chosen(picks).filter(|offer| matches!(offer.supply, Supply::Build { .. })));
    let spare = spare_libraries(site, &Vec::from_iter(fresh.iter().map(|offer| &offer.wheel.name)))?;
    let leaving = leaving(round, picks);
    for found in site.distributions.iter().filter(|found| !leaving.contains(&found.name)) {
        let name = found.resolved().map_or(&found.name, |own| &own.name);
        let is_decided = picks.contains_key(round.package_of(name).unwrap_or(name))
            || spare.iter().any(|(library, ..)| library.path == found.path);
        if is_decided || round.lessons.bystanders.contains(&found.name) {
            continue;
        }
        let installed = found.to_installed()?;
        let clashes = fresh
            .iter()
            .filter_map(|offer| offer.choice())
            .any(|choice| installed.clashes_with(&choice.name, &choice.release(), choice.closure()));
        if clashes || is_broken(round, picks, found) {
            let lesson = if found.stood_for_by().is_some() { &mut learned.variants } else { &mut learned.bystanders };
            lesson.insert(found.name.clone());
        }
    }
    Ok(())
}

fn is_broken(round: &Round<'_>, picks: &Picks, found: &Distribution) -> bool {
    let is_unmet = |needed: &Requirement| {
        let version = round.version_in(picks, &Name::from(&needed.name));
        is_upheld(round.problem.site, needed) && version.is_some_and(|version| !accepts(needed, &version))
    };
    !round.problem.strategy.no_deps && round.environment.active(&found.requires).iter().any(is_unmet)
}

/// The orphans that `picks` would break or overwrite, and the orphans that need those.
pub(super) fn leaving(round: &Round<'_>, picks: &Picks) -> BTreeSet<Name> {
    let Some(site) = round.problem.site else { return BTreeSet::new() };
    let is_in_the_way = |found: &&Distribution| {
        !picks.contains_key(&found.name)
            && (round.lessons.overwritten.contains(&found.name) || is_broken(round, picks, found))
    };
    let mut leaving = BTreeSet::from_iter(site.own().filter(is_in_the_way).map(|found| found.name.clone()));
    if leaving.is_empty() {
        return leaving;
    }
    let orphans = orphans(round, site, picks);
    leaving.retain(|name| orphans.contains(name));
    loop {
        let needs_one = |found: &&Distribution| {
            orphans.contains(&found.name)
                && !leaving.contains(&found.name)
                && !needs(round, found).is_disjoint(&leaving)
        };
        let Some(user) = site.own().find(needs_one) else { return leaving };
        leaving.insert(user.name.clone());
    }
}

pub(super) fn orphans(round: &Round<'_>, site: &Site<'_>, picks: &Picks) -> BTreeSet<Name> {
    // Only a whole set shows what the new releases need.
    if !matches!(round.problem.scope, Scope::Whole | Scope::Known) || round.problem.strategy.no_deps {
        return BTreeSet::new();
    }
    let required = BTreeSet::from_iter(site.distributions.iter().flat_map(|user| needs(round, user)));
    let is_candidate = |found: &&Distribution| {
        let is_named = found.is_requested() || found.is_direct();
        // Not every installer marks what was named.
        let is_dependency = !is_named && (found.is_mlpkgs() || required.contains(&found.name));
        let has_rules_of_its_own = found.resolved().is_some() || cuda::is_library_wheel(&found.name);
        is_dependency
            && !has_rules_of_its_own
            && !picks.contains_key(round.package_of(&found.name).unwrap_or(&found.name))
    };
    let mut orphans = BTreeSet::from_iter(site.own().filter(is_candidate).map(|found| found.name.clone()));
    let mut users = Vec::from_iter(site.distributions.iter().filter(|found| !orphans.contains(&found.name)));
    while let Some(user) = users.pop() {
        // Nothing records which extras were asked for, so those of a replaced release count on.
        let former = if is_replaced(round, picks, user) { needs(round, user) } else { BTreeSet::new() };
        for needed in user.may_require(round.environment) {
            let name = Name::from(&needed.name);
            if !former.contains(&name) && orphans.remove(&name) {
                users.extend(site.find(&name));
            }
        }
    }
    orphans
}

fn is_replaced(round: &Round<'_>, picks: &Picks, found: &Distribution) -> bool {
    let name = round.package_of(&found.name).unwrap_or(&found.name);
    match picks.get(name) {
        Some(Pick::Listed(_)) => true,
        Some(Pick::Offer(position)) => matches!(round.candidates[name].offers[*position].supply, Supply::Build { .. }),
        _ => false,
    }
}

/// With no extra.
fn needs(round: &Round<'_>, user: &Distribution) -> BTreeSet<Name> {
    round.environment.active(&user.requires).iter().map(|needed| Name::from(&needed.name)).collect()
}
