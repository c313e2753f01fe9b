//! Changes ordinary wheels on their way in. It goes by their files alone, so that a sync does as an install does.

mod preload;
mod shared;
mod variants;

use std::collections::BTreeSet;

use mlpkg_environment::python::{Distribution, Site, layout};
use mlpkg_index::{Host, Name, Result, catalog, cuda, overlap, requirement::accepts, resolve::Environment};
use mlpkg_inspect::Wheel;
use mlpkg_sources::{Cache, Sources, cache::Tree};
use pep508_rs::Requirement;

use super::{fetching::Fetched, plan::Plan};
use crate::{
    measured,
    solve::{DependencyFile, Solution},
};

struct Incoming<'a> {
    name: &'a Name,
    version: &'a str,
    tree: Tree,
}

/// Returns the warnings.
pub(super) fn all(
    sources: &Sources<'_>,
    site: &Site<'_>,
    plan: &Plan<'_>,
    host: &Host,
    fetched: &mut Fetched,
) -> Result<Vec<String>> {
    let mut wheels = Vec::new();
    for dependency in &plan.incoming {
        if let DependencyFile::Wheel(file) = &dependency.file {
            wheels.push(Incoming {
                name: &dependency.name,
                version: &dependency.version,
                tree: fetched.archives[&file.sha256].clone(),
            });
        }
    }
    let stays = |found: &&Distribution| plan.leaving.iter().all(|gone| gone.path != found.path);
    let staying = Vec::from_iter(site.own().filter(stays));
    variants::settle(sources, &mut wheels, &staying, host)?;
    for wheel in &mut wheels {
        let caps = catalog::caps(wheel.name)?;
        if !caps.is_empty() {
            declare(sources.cache()?, &mut wheel.tree, caps)?;
        }
    }
    if !host.gpus.is_empty() {
        let cache = sources.cache()?;
        for wheel in wheels.iter_mut().filter(|wheel| measured::has_libraries(&wheel.tree)) {
            let measured = measured::of_tree(cache, wheel.name, &wheel.tree, host)?;
            preload::add(cache, wheel.name, &mut wheel.tree, &measured, plan.solution)?;
        }
        for (name, (tree, _)) in fetched.built.iter_mut().filter(|(_, (tree, _))| measured::has_libraries(tree)) {
            let measured = measured::of_unpacked(cache, name, tree, host)?;
            preload::add(cache, name, tree, &measured, plan.solution)?;
        }
    }
    let mut trees = Vec::from_iter(wheels.iter_mut().map(|wheel| (wheel.name, &mut wheel.tree)));
    trees.extend(fetched.built.iter_mut().map(|(name, (tree, _))| (name, tree)));
    let warnings = shared::settle(sources.cache()?, &mut trees, &staying)?;
    fetched.archives.extend(wheels.into_iter().map(|wheel| (wheel.tree.archive, wheel.tree)));
    Ok(warnings)
}

fn is_met(solution: &Solution, requirement: &Requirement) -> bool {
    solution.version_of(&Name::from(&requirement.name)).is_some_and(|version| accepts(requirement, &version))
}

/// For a sync: the installed wheels that were amended for another set than `solution`, or that this one amends.
pub(super) fn outdated(
    sources: &Sources<'_>,
    site: &Site<'_>,
    solution: &Solution,
    host: &Host,
) -> Result<BTreeSet<Name>> {
    let environment = Environment::new(site.interpreter.markers.clone(), Vec::new());
    let new = Vec::from_iter(solution.dependencies.iter().filter(|one| site.find(&one.name).is_none()));
    let gets_libraries = !host.gpus.is_empty() && new.iter().any(|one| cuda::is_library_wheel(&one.name));
    let mut names = BTreeSet::new();
    for found in solution.dependencies.iter().filter_map(|one| site.find(&one.name)) {
        let is_outdated = if found.has_preloader() || found.stood_for_by().is_some() {
            !environment.active(&found.requires).iter().all(|one| is_met(solution, one))
        } else if new.iter().any(|one| one.version == found.version && overlap::may_be_variants(&one.name, &found.name))
        {
            true
        } else if gets_libraries {
            let (libraries, _) =
                measured::of_installed(sources.cache()?, found, host)?.facts.preloads(|one| is_met(solution, one));
            !libraries.is_empty()
        } else {
            false
        };
        names.extend(is_outdated.then(|| found.name.clone()));
    }
    Ok(names)
}

/// So that `pip check`, and later installs, know of them.
fn declare(cache: &Cache, tree: &mut Tree, requirements: &[impl std::fmt::Display]) -> Result<()> {
    if let Some((_, file)) = tree.files.iter_mut().find(|(path, _)| Wheel::dist_info_of(path.as_str()).is_some()) {
        *file = cache.store_text(layout::with_requirements(&cache.read(file)?, requirements))?;
    }
    Ok(())
}
