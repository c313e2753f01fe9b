//! A path that two wheels have, with other contents. One gives way, and never in silence.

use std::collections::BTreeMap;

use foldhash::HashMap;
use mlpkg_environment::python::{Distribution, record};
use mlpkg_index::{Error, Name, RelativePath, Result, Sha256, overlap};
use mlpkg_inspect::is_library;
use mlpkg_sources::{Cache, cache::Tree};

use crate::measured::declares_namespace;

/// How much a wheel's copy of a file matters to it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// An `__init__.py` that does nothing.
    Namespace,
    Stray,
    Data,
    /// A plugin may ship its package's. That of the wheel named after the package counts first, and then the larger.
    Init {
        is_own: bool,
        size: u64,
    },
    Code,
}

fn claim(cache: &Cache, name: &Name, tree: &Tree, path: &RelativePath) -> Result<Claim> {
    let file = &tree.files[path];
    let is_init = path.file_name() == "__init__.py";
    Ok(if is_init && declares_namespace(&String::from_utf8_lossy(&cache.read(file)?)) {
        Claim::Namespace
    } else if overlap::is_stray(name, path.as_str(), tree.files.keys().map(RelativePath::as_str)) {
        Claim::Stray
    } else if is_init {
        Claim::Init {
            is_own: path.as_str().split('/').next() == Some(&name.as_str().replace('-', "_")),
            size: file.size,
        }
    } else if path.as_str().ends_with(".py") || is_library(path.as_str()) {
        Claim::Code
    } else {
        Claim::Data
    })
}

/// Of incoming copies the one with the best claim stays, and else the first. An installed one outranks a stray one;
/// staging refuses any other. Returns a warning for each pair of owners.
pub(super) fn settle(
    cache: &Cache,
    wheels: &mut [(&Name, &mut Tree)],
    staying: &[&Distribution],
) -> Result<Vec<String>> {
    let mut holders = HashMap::<&str, Vec<(usize, &RelativePath, Sha256)>>::default();
    for (position, (_, tree)) in wheels.iter().enumerate() {
        for (path, file) in &tree.files {
            holders.entry(path.as_str()).or_default().push((position, path, file.sha256));
        }
    }
    let claim_of = |position: usize, path| claim(cache, wheels[position].0, wheels[position].1, path);
    // By the wheel that gives way and the path: who keeps it, and the claim that was given up.
    let mut yielded = BTreeMap::<(usize, RelativePath), (Name, Claim)>::new();
    for copies in holders.values().filter(|copies| copies.iter().any(|(.., hash)| *hash != copies[0].2)) {
        let mut claims = Vec::new();
        for (position, path, hash) in copies {
            claims.push((claim_of(*position, path)?, *position, *path, *hash));
        }
        claims.sort_by_key(|(claim, position, ..)| (std::cmp::Reverse(*claim), *position));
        let (_, keeper, _, kept) = claims[0];
        for (claim, position, path, _) in claims.into_iter().filter(|(.., hash)| *hash != kept) {
            if claim == Claim::Code {
                return Err(Error::nothing_fits(format!(
                    "{} and {} each have their own {path}",
                    wheels[keeper].0, wheels[position].0
                ))
                .hint("install them into separate environments: --python new-env --create"));
            }
            yielded.insert((position, path.clone()), (wheels[keeper].0.clone(), claim));
        }
    }
    for found in if wheels.is_empty() { &[] } else { staying } {
        for row in found.record()? {
            let Some(place) = found.place_of(&row.path) else { continue };
            for (position, path, hash) in holders.get(place.as_str()).into_iter().flatten() {
                let claim = claim_of(*position, path)?;
                if claim <= Claim::Stray && record::parse_hash(&row.hash) != Some(*hash) {
                    yielded.insert((*position, (*path).clone()), (found.name.clone(), claim));
                }
            }
        }
    }
    let mut warnings = BTreeMap::new();
    for ((position, path), (keeper, claim)) in yielded {
        let (name, tree) = &mut wheels[position];
        tree.files.remove(&path);
        if claim != Claim::Namespace {
            let warning = format!("{name} and {keeper} both have {path}; that of {keeper} is kept");
            warnings.entry((position, keeper)).or_insert(warning);
        }
    }
    Ok(warnings.into_values().collect())
}
