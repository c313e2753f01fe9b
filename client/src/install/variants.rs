//! Lets one build of a package stand for another, as `NAME-gpu` does for `NAME`. Both would write the same files.

use mlpkg_environment::python::Site;
use mlpkg_index::{
    Host, Name, RelativePath, Result,
    overlap::{self, Overlap},
};
use mlpkg_inspect::Wheel;
use mlpkg_sources::{Cache, Sources, cache::Tree};

use super::{fetching::Fetched, plan::Plan};
use crate::{solve::DependencyFile, wheel_facts};

/// Takes the files out of each incoming wheel for which another stands. Its metadata stays, for those that require it.
pub(super) fn settle(
    sources: &Sources<'_>,
    site: &Site<'_>,
    plan: &Plan<'_>,
    host: &Host,
    fetched: &mut Fetched,
) -> Result<()> {
    let cache = sources.cache()?;
    let staying = site.own().filter(|found| plan.leaving.iter().all(|gone| gone.path != found.path));
    let staying = Vec::from_iter(staying);
    // The solve has given variants one version, and their names begin alike.
    let may_be_variants = |name: &Name, version: &str, other: &Name, its_version: &str| {
        name != other && version == its_version && name.as_str().split('-').next() == other.as_str().split('-').next()
    };
    for dependency in &plan.incoming {
        let DependencyFile::Wheel(file) = &dependency.file else { continue };
        let name = &dependency.name;
        let mut others = Vec::new();
        for other in
            plan.incoming.iter().filter(|other| may_be_variants(name, &dependency.version, &other.name, &other.version))
        {
            if let DependencyFile::Wheel(theirs) = &other.file {
                others.push((
                    &other.name,
                    wheel_facts::of_tree(cache, &other.name, &fetched.archives[&theirs.sha256], host)?,
                ));
            }
        }
        for other in
            staying.iter().filter(|other| may_be_variants(name, &dependency.version, &other.name, &other.version))
        {
            others.push((&other.name, wheel_facts::of_installed(cache, other, host)?));
        }
        if others.is_empty() {
            continue;
        }
        let own = wheel_facts::of_tree(cache, name, &fetched.archives[&file.sha256], host)?.files;
        others.retain(|(other, facts)| {
            let overlaps = overlap::among(&[(name, &own), (other, &facts.files)]);
            overlaps.iter().any(|(_, overlap)| *overlap == Overlap::Variants)
                && overlap::rank(other, &facts.files) > overlap::rank(name, &own)
        });
        if let Some((greater, _)) = others.iter().max_by_key(|(other, facts)| overlap::rank(other, &facts.files)) {
            let requirement = format!("{greater}=={}", dependency.version);
            let tree = metadata_only(cache, &fetched.archives[&file.sha256], &requirement)?;
            fetched.archives.insert(file.sha256, tree);
            sources.reporter.status(&format!("{greater} stands for {name}, as both have the same modules"));
        }
    }
    Ok(())
}

fn metadata_only(cache: &Cache, wheel: &Tree, requirement: &str) -> Result<Tree> {
    let mut tree = wheel.clone();
    let is_kept = |path: &RelativePath| {
        path.as_str().split('/').next().is_some_and(|top| top.ends_with(".dist-info"))
            && path.file_name() != "entry_points.txt"
    };
    tree.files.retain(|path, _| is_kept(path));
    if let Some((_, file)) = tree.files.iter_mut().find(|(path, _)| Wheel::dist_info_of(path.as_str()).is_some()) {
        let metadata = cache.read(file)?;
        let mut lines = Vec::from_iter(metadata.split_inclusive(|byte| *byte == b'\n'));
        let added = format!("Requires-Dist: {requirement}\n");
        lines.insert(lines.len().min(1), added.as_bytes());
        *file = cache.store_text(lines.concat())?;
    }
    Ok(tree)
}
