//! Which files of a mirror one run supersedes: the other files of the packages that it came to, and what only those need.

use std::collections::BTreeSet;

use mlpkg_index::{Name, Origin, Package, Release, Result, Sha256, ShelfKind, Shelved, Source};
use mlpkg_registry::{Contents, Draft};

pub(super) struct Superseded {
    hashes: BTreeSet<Sha256>,
    packages: Vec<Name>,
    /// For the user.
    pub(super) files: Vec<String>,
}

fn needs_of(package: &Package, release: &Release) -> Vec<String> {
    let required = release.python.iter().flat_map(|binding| &binding.requires).map(|one| Name::from(&one.name));
    let libraries =
        release.closures.iter().flatten().filter_map(|hash| Some(package.components.get(hash)?.name.clone()));
    required.chain(libraries).map(|name| name.to_string()).collect()
}

/// `current` are the files that the run came to, and `names` their packages.
pub(super) fn superseded(existing: &Contents, current: &BTreeSet<Sha256>, names: &BTreeSet<String>) -> Superseded {
    let mut hashes = BTreeSet::new();
    let mut packages = Vec::new();
    let mut needed_by_old = Vec::new();
    let mut needed = Vec::new();
    let mut used = current.clone();
    for package in &existing.packages {
        let is_named = names.contains(package.name.as_str());
        for release in package.releases.iter().filter(|release| !release.artifacts.is_empty()) {
            let is_old = is_named && release.artifacts.iter().all(|file| !current.contains(&file.sha256));
            if is_old { &mut needed_by_old } else { &mut needed }.extend(needs_of(package, release));
        }
        let own = package.artifacts().filter(|file| file.origin == Origin::Blob).map(|file| file.sha256);
        if is_named {
            hashes.extend(own);
            packages.push(package.name.clone());
        } else {
            used.extend(own);
        }
    }
    for shelf in existing.shelves.values() {
        let is_old = |file: &Shelved| {
            let owner = file.made_from.as_ref().map_or(file.name.as_str(), |(name, _)| name.as_str());
            names.contains(owner) && !current.contains(&file.artifact.sha256)
        };
        let old = Vec::from_iter(shelf.files.iter().filter(|file| is_old(file)));
        hashes.extend(old.iter().map(|file| file.artifact.sha256));
        let mut starts = needed_by_old.clone();
        starts.extend(old.iter().flat_map(|file| &file.needs).filter(|name| *name != Shelved::ANY).cloned());
        let mut orphans = BTreeSet::from_iter(shelf.reachable(starts, |_| true).iter().map(|file| &file.name));
        // What no old file needs was asked for by itself.
        let others =
            shelf.files.iter().map(|file| &file.name).filter(|name| !orphans.contains(name) && !names.contains(*name));
        let starts = others.cloned().chain(needed.clone()).collect();
        for file in shelf.reachable(starts, |file| !is_old(file)) {
            orphans.remove(&file.name);
        }
        hashes.extend(shelf.files.iter().filter(|file| orphans.contains(&file.name)).map(|file| file.artifact.sha256));
    }
    hashes.retain(|hash| !used.contains(hash));
    let blobs = existing.blobs();
    let mut files = Vec::from_iter(hashes.iter().filter_map(|hash| Some(blobs.get(hash)?.file.to_string())));
    files.sort();
    Superseded { hashes, packages, files }
}

impl Superseded {
    /// A build stays listed, as one that was never mirrored does.
    pub(super) fn take_out(&self, draft: &mut Draft<'_>) -> Result<()> {
        for name in &self.packages {
            let is_gone =
                |source: &Source| matches!(source, Source::Archive(file) if self.hashes.contains(&file.sha256));
            draft.package(name)?.map_files(|source| Some(source).filter(|source| !is_gone(source)));
        }
        for kind in ShelfKind::ALL {
            let shelf = draft.shelf(kind)?;
            shelf.files.retain(|file| !self.hashes.contains(&file.artifact.sha256));
            shelf.sets.retain(|_, files| files.iter().all(|hash| !self.hashes.contains(hash)));
        }
        Ok(())
    }
}
