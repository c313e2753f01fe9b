//! Lets one build of a package stand for another, as `NAME-gpu` does for `NAME`. Both would write the same files.

use mlpkg_environment::python::Distribution;
use mlpkg_index::{Host, Name, Result, overlap};
use mlpkg_inspect::Wheel;
use mlpkg_sources::Sources;

use super::{Incoming, declare};
use crate::measured;

/// Takes the files out of each wheel for which another stands. Its metadata stays, for those that require it.
pub(super) fn settle(
    sources: &Sources<'_>,
    wheels: &mut [Incoming<'_>],
    staying: &[&Distribution],
    host: &Host,
) -> Result<()> {
    let cache = sources.cache()?;
    for position in 0..wheels.len() {
        let Incoming { name, version, ref tree } = wheels[position];
        // The solve has given variants one version.
        let may_be_variant =
            |other: &Name, its_version: &str| version == its_version && overlap::may_be_variants(name, other);
        let mut others = Vec::new();
        for other in wheels.iter().filter(|other| may_be_variant(other.name, other.version)) {
            others.push((other.name, measured::of_tree(cache, other.name, &other.tree, host)?.files));
        }
        for other in staying.iter().filter(|other| may_be_variant(&other.name, &other.version)) {
            others.push((&other.name, measured::of_installed(cache, other, host)?.files));
        }
        if others.is_empty() {
            continue;
        }
        let own = measured::of_tree(cache, name, tree, host)?.files;
        others.retain(|(other, files)| {
            overlap::are_variants((name, &own), (other, files))
                && overlap::rank(other, files) > overlap::rank(name, &own)
        });
        if let Some((greater, _)) = others.iter().max_by_key(|(other, files)| overlap::rank(other, files)) {
            let tree = &mut wheels[position].tree;
            tree.files.retain(|path, _| {
                let is_metadata = path.as_str().split('/').next().is_some_and(|top| top.ends_with(".dist-info"));
                is_metadata && path.file_name() != "entry_points.txt"
            });
            if let Some(info) = tree.files.keys().find_map(|path| Wheel::dist_info_of(path.as_str())) {
                let mark = format!("{info}/{}", Distribution::STAND_IN_FILE).parse()?;
                tree.files.insert(mark, cache.store_text(greater.as_str())?);
            }
            declare(cache, tree, &[format!("{greater}=={version}")])?;
            sources.reporter.status(&format!("{greater} stands for {name}, as both have the same modules"));
        }
    }
    Ok(())
}
