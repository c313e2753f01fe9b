//! Changes ordinary wheels on their way in. It goes by their files alone, so that a sync does as an install does.

mod preload;
mod strays;
mod variants;

use std::collections::BTreeMap;

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{Host, Name, Result, Sha256};
use mlpkg_inspect::Wheel;
use mlpkg_sources::{Cache, Sources, cache::Tree};

use super::plan::Plan;
use crate::solve::DependencyFile;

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
    archives: &mut BTreeMap<Sha256, Tree>,
) -> Result<Vec<String>> {
    let mut wheels = Vec::new();
    for dependency in &plan.incoming {
        if let DependencyFile::Wheel(file) = &dependency.file {
            wheels.push(Incoming {
                name: &dependency.name,
                version: &dependency.version,
                tree: archives[&file.sha256].clone(),
            });
        }
    }
    let stays = |found: &&Distribution| plan.leaving.iter().all(|gone| gone.path != found.path);
    let staying = Vec::from_iter(site.own().filter(stays));
    variants::settle(sources, &mut wheels, &staying, host)?;
    let warnings = strays::settle(&mut wheels, &staying)?;
    if !host.gpus.is_empty() {
        for wheel in &mut wheels {
            preload::add(sources.cache()?, wheel, plan.solution, host)?;
        }
    }
    archives.extend(wheels.into_iter().map(|wheel| (wheel.tree.archive, wheel.tree)));
    Ok(warnings)
}

/// So that `pip check`, and later installs, know of them.
fn declare(cache: &Cache, tree: &mut Tree, requirements: &[impl std::fmt::Display]) -> Result<()> {
    if let Some((_, file)) = tree.files.iter_mut().find(|(path, _)| Wheel::dist_info_of(path.as_str()).is_some()) {
        let metadata = cache.read(file)?;
        let added = String::from_iter(requirements.iter().map(|one| format!("Requires-Dist: {one}\n")));
        let mut lines = Vec::from_iter(metadata.split_inclusive(|byte| *byte == b'\n'));
        lines.insert(lines.len().min(1), added.as_bytes());
        *file = cache.store_text(lines.concat())?;
    }
    Ok(())
}
