//! Makes the `Solution` of a set that has passed its checks.

use mlpkg_environment::ResolvedPackage;
use mlpkg_index::{
    Error, Request, Result,
    resolve::{self, Choice, Resolution},
    text,
};
use mlpkg_sources::{
    Sources,
    indexes::{self, Found},
};

use super::{
    bystanders,
    candidates::Judge,
    explain,
    files::{file_of, library_file},
    judging::Judgement,
    offer::{Offer, Supply},
    picks::{Pick, Picks},
    problem::Problem,
    query::Round,
    records::Records,
    solution::{Dependency, DependencyFile, Selected, Solution, Solved},
    solver::Solver,
};

fn selected(problem: &Problem<'_>, request: &Request, found: &Found, resolution: Resolution) -> Result<Selected> {
    let choice: &Choice = resolution.selected.as_ref().ok_or_else(|| resolution.refusal())?;
    let no_deps = problem.strategy.no_deps;
    let resolved = ResolvedPackage {
        name: choice.name.clone(),
        accelerator: choice.accelerator,
        indexes: found.indexes.clone(),
        offers_gpu: found.offers_gpu,
        load_checked: !no_deps,
        release: choice.release().into_owned(),
        closure: if no_deps { Vec::new() } else { choice.closure().to_vec() },
        native: found.package.native.clone(),
    };
    Ok(Selected { found: Some(found.clone()), ..Selected::of(request, &resolved, resolution)? })
}

/// With no Python among the targets, nothing is left for uv to solve.
pub(super) fn cores(sources: &Sources<'_>, problem: &Problem<'_>) -> Result<Solved> {
    let mut records = Records::new(sources, &problem.records);
    let mut solution = Solution::default();
    for (request, _) in &problem.wanted.requests {
        let Some(found) = records.get(&request.name)? else { return Err(indexes::unknown(sources, &request.name)?) };
        let resolution = Judge::new(problem, &found, problem.strategy.build)?.resolve(request, &found, None)?;
        if resolution.selected.is_none() {
            return Ok(Solved::unfit(resolution));
        }
        if solution.packages.iter().all(|earlier| earlier.request.name != request.name) {
            solution.packages.push(selected(problem, request, &found, resolution)?);
        }
    }
    Ok(Solved::Found(solution))
}

pub(super) fn solution(
    solver: &Solver<'_>,
    round: &Round<'_>,
    picks: &Picks,
    judgement: Judgement,
) -> Result<Solution> {
    let Judgement { warnings, is_in_doubt, mut facts } = judgement;
    let lacks_dependencies = round.problem.strategy.no_deps;
    let mut solution = Solution { warnings, is_in_doubt, lacks_dependencies, ..Solution::default() };
    solution
        .named
        .extend(picks.keys().filter(|name| round.roots.names_ordinary(name) || round.roots.is_direct(name)).cloned());
    for (name, pick) in picks {
        let version = round.version_in(picks, name).unwrap_or_default();
        let file = match pick {
            Pick::Offer(position) => {
                let offer = &round.candidates[name].offers[*position];
                let Some(package) = package(solver, round, picks, offer)? else {
                    let version = offer.as_installed().version;
                    solution.dependencies.push(Dependency::new(name.clone(), version, DependencyFile::Installed));
                    continue;
                };
                solution.packages.push(package);
                continue;
            }
            Pick::Installed(_) => DependencyFile::Installed,
            Pick::Listed(listed) => file_of(solver, round, picks, listed)?,
            Pick::Library(_) | Pick::Unread => {
                let file = library_file(round, picks, name, &version);
                DependencyFile::Wheel(
                    file.ok_or_else(|| Error::failed(format!("no index has a file of {name} {version}")))?,
                )
            }
        };
        solution
            .dependencies
            .push(Dependency { facts: facts.remove(name), ..Dependency::new(name.clone(), version, file) });
    }
    solution
        .packages
        .sort_by_key(|package| package.found.as_ref().is_some_and(|found| found.package.framework().is_some()));
    solution.held_back = explain::held_back(solver, round, picks)?;
    solution.held_back.extend(explain::passed_over(round, picks));
    solution.again.clone_from(&round.lessons.again);
    solution.leaving = bystanders::leaving(round, picks);
    if !solution.leaving.is_empty() {
        solution.warnings.push(format!(
            "these would no longer work, and nothing needs them now, so they go: {}",
            text::list(&solution.leaving)
        ));
    }
    solution.needs_uv = solver.has_asked();
    name_indexes(solver, round, &mut solution)?;
    Ok(solution)
}

/// `None` for one that stays, and that was not named.
fn package(solver: &Solver<'_>, round: &Round<'_>, picks: &Picks, offer: &Offer) -> Result<Option<Selected>> {
    let own = &round.candidates[&offer.wheel.name];
    let package = match &offer.supply {
        Supply::Installed(_) => return Ok(None),
        Supply::Kept(kept) => {
            Selected { found: Some((*own.found).clone()), ..Selected::of(&own.request, &kept.0, kept.1.clone())? }
        }
        Supply::Build { position, environment, .. } => {
            let best =
                own.offers.iter().find(|other| matches!(other.supply, Supply::Build { .. })).and_then(Offer::choice);
            let is_unexplained =
                *position > 0 && best.is_some_and(|best| explain::outranked(round, picks, best).is_none());
            let usual = if is_unexplained && solver.has_asked() {
                explain::held_by(solver, round, &offer.wheel.name)?
            } else {
                None
            };
            let why = |better: &Choice| {
                explain::outranked(round, picks, better)
                    .or(usual.clone())
                    .unwrap_or_else(|| explain::NO_MATCH.to_owned())
            };
            let situation = own.judge.situation(Some(environment));
            let resolution = resolve::resolve_to(&own.request, &own.found.package, situation, *position, why);
            selected(round.problem, &own.request, &own.found, resolution)?
        }
    };
    Ok(Some(Selected { installed: own.installed.clone(), aliases: own.aliases.iter().cloned().collect(), ..package }))
}

/// Where uv's settings name their indexes, a lock says which one each file is from.
fn name_indexes(solver: &Solver<'_>, round: &Round<'_>, solution: &mut Solution) -> Result<()> {
    if !solver.has_asked() || round.problem.site.is_some() || solver.uv()?.settings().named_indexes().next().is_none() {
        return Ok(());
    }
    let traced = solver.trace(&solver.query(round)?)?.found().unwrap_or_default();
    for dependency in &mut solution.dependencies {
        let url = traced.get(&dependency.name).and_then(|one| one.index.as_deref());
        dependency.index = url.and_then(|url| solver.uv().ok()?.settings().name_of_index(url));
    }
    Ok(())
}
