//! Installed packages outside a set. None may be broken: one that the user asked for holds the set back, and a mere
//! dependency makes way.

use std::collections::BTreeSet;

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{Name, Result, cuda, requirement::accepts};

use super::{
    installed::spare_libraries,
    lessons::Lessons,
    offer::Supply,
    picks::{Pick, Picks},
    problem::Scope,
    query::{Round, is_upheld},
    solver::Solver,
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
        let is_broken = !round.problem.strategy.no_deps
            && round.environment.active(&found.requires).iter().any(|one| {
                let version = round.version_in(picks, &Name::from(&one.name));
                is_upheld(Some(site), one) && version.is_some_and(|version| !accepts(one, &version))
            });
        if clashes || is_broken {
            let lesson = if found.stood_for_by().is_some() { &mut learned.variants } else { &mut learned.bystanders };
            lesson.insert(found.name.clone());
        }
    }
    Ok(())
}

/// Has each dependency that `learned` found in the way move, or else leave if nothing needs it any more.
pub(super) fn make_way(solver: &Solver<'_>, round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
    let problem = round.problem;
    let Some(site) = problem.site else { return Ok(()) };
    let has_all_needs = matches!(problem.scope, Scope::Whole | Scope::Known) && !problem.strategy.no_deps;
    if !has_all_needs || (learned.bystanders.is_empty() && learned.variants.is_empty()) {
        return Ok(());
    }
    let orphans = orphans(round, site, picks);
    learned.dispensable.extend(learned.variants.extract_if(.., |name| orphans.contains(name)));

    let with_record = solver.names()?;
    let is_movable = |found: &&Distribution| {
        learned.bystanders.contains(&found.name)
            && !with_record.contains_key(&found.name)
            && is_ordinary_dependency(round, site, found)
    };
    let movable = BTreeSet::from_iter(site.own().filter(is_movable).map(|found| &found.name));
    // The others come first, as what they need may leave nothing in the way.
    if movable.len() < learned.bystanders.len() {
        learned.bystanders.retain(|name| !movable.contains(name));
        return Ok(());
    }
    for name in movable {
        match release_beside(solver, round, picks, name)? {
            Some(Pick::Listed(listed)) => drop(learned.moved.insert(name.clone(), listed.version)),
            None if orphans.contains(name) => drop(learned.dispensable.insert(name.clone())),
            _ => continue,
        }
        learned.bystanders.remove(name);
    }
    Ok(())
}

/// The dispensable ones that are still orphans beside `picks`, and the orphans that need those.
pub(super) fn leaving(round: &Round<'_>, picks: &Picks) -> BTreeSet<Name> {
    let Some(site) = round.problem.site.filter(|_| !round.lessons.dispensable.is_empty()) else {
        return BTreeSet::new();
    };
    let orphans = orphans(round, site, picks);
    let mut leaving = &orphans & &round.lessons.dispensable;
    loop {
        let needs_one = |found: &&Distribution| {
            orphans.contains(&found.name)
                && !leaving.contains(&found.name)
                && needs(round, found).any(|name| leaving.contains(&name))
        };
        let Some(user) = site.own().find(needs_one) else { return leaving };
        leaving.insert(user.name.clone());
    }
}

/// What `name` comes to while the named packages stay at their picks. Left free, uv would step those back instead.
fn release_beside(solver: &Solver<'_>, round: &Round<'_>, picks: &Picks, name: &Name) -> Result<Option<Pick>> {
    // No line has a hash for it.
    if round.problem.wanted.requirements.requires_hashes {
        return Ok(None);
    }
    let mut query = solver.query(round)?;
    query.requirements.push(name.to_string());
    query.wheels_only.insert(name.to_string());
    for named in round.roots.described().into_keys().filter(|named| !round.roots.is_direct(named)) {
        query.constraints.extend(round.version_in(picks, &named).map(|version| format!("{named}=={version}")));
    }
    Ok(solver.compile(&query)?.found().and_then(|answer| round.read_answer(answer).remove(name)))
}

/// The dependencies that nothing which stays may need, not even for an extra.
fn orphans(round: &Round<'_>, site: &Site<'_>, picks: &Picks) -> BTreeSet<Name> {
    let is_candidate =
        |found: &&Distribution| !picks.contains_key(&found.name) && is_ordinary_dependency(round, site, found);
    let mut orphans = BTreeSet::from_iter(site.own().filter(is_candidate).map(|found| found.name.clone()));
    let is_replaced = |found: &Distribution| {
        let name = round.package_of(&found.name).unwrap_or(&found.name);
        match picks.get(name) {
            Some(Pick::Listed(_)) => true,
            Some(Pick::Offer(position)) => {
                matches!(round.candidates[name].offers[*position].supply, Supply::Build { .. })
            }
            _ => false,
        }
    };
    let stays = |found: &&Distribution| !orphans.contains(&found.name) && !is_replaced(found);
    let mut users = Vec::from_iter(site.distributions.iter().filter(stays));
    while let Some(user) = users.pop() {
        for needed in user.may_require(round.environment) {
            let name = Name::from(&needed.name);
            if orphans.remove(&name) {
                users.extend(site.find(&name));
            }
        }
    }
    orphans
}

fn needs(round: &Round<'_>, user: &Distribution) -> impl Iterator<Item = Name> {
    round.environment.active(&user.requires).into_iter().map(|needed| Name::from(&needed.name))
}

/// Not every installer marks what was asked for, so of another's package it takes one that requires it.
fn is_ordinary_dependency(round: &Round<'_>, site: &Site<'_>, found: &Distribution) -> bool {
    let is_named = found.is_requested() || found.is_direct();
    let has_rules_of_its_own = found.resolved().is_some() || cuda::is_library_wheel(&found.name);
    let requires_it = |user: &Distribution| needs(round, user).any(|name| name == found.name);
    !is_named && !has_rules_of_its_own && (found.is_mlpkgs() || site.distributions.iter().any(requires_it))
}
