//! `registry gc`: deletes the files that no reader and no publisher can still want.

use std::collections::BTreeSet;

use jiff::Timestamp;
use mlpkg_index::{Package, Result, Shelf, ShelfKind};
use mlpkg_system::parallel;
use serde::Serialize;
use serde_json::Value;
use sigstore_tuf::{Metadata, Snapshot, Targets};

use crate::{
    Contents, Location, Registry,
    layout::{self, Entry},
};

#[derive(Debug, Default, Serialize)]
pub struct Collected {
    pub files: usize,
    pub bytes: u64,
}

fn version_of(path: &str, role: &str) -> Option<u64> {
    path.strip_prefix("metadata/")?.strip_suffix(&format!(".{role}.json"))?.parse().ok()
}

/// Keeps every file written since `cutoff`, as a publisher may be about to name it, and all that was in force at any
/// time since, as a reader may be in the middle of it.
pub fn collect(registry: &mut Registry, cutoff: Timestamp, dry_run: bool) -> Result<Collected> {
    let mut kept: BTreeSet<String> = registry.documents()?.into_keys().collect();
    kept.extend(registry.contents()?.blobs().into_keys().map(layout::blob));
    let location = registry.location();
    let store = registry.location().store()?;
    let _lock = store.lock()?;
    let mut listed = Vec::new();
    for folder in layout::FOLDERS {
        listed.extend(store.list(folder)?);
    }
    let mut snapshots: Vec<_> =
        listed.iter().filter_map(|file| Some((version_of(&file.path, "snapshot")?, file))).collect();
    snapshots.sort_by_key(|(version, _)| std::cmp::Reverse(*version));
    let recent = snapshots.iter().rposition(|(_, file)| file.modified >= cutoff).map_or(0, |last| last + 1);
    // The one in force at the cutoff need not be the next older: a killed publisher leaves its own behind.
    let mut versions: BTreeSet<u64> = snapshots.iter().take(recent + 1).map(|(version, _)| *version).collect();
    for (_, file) in &snapshots[..recent] {
        let document = location
            .read(&file.path, layout::MAX_DOCUMENT_SIZE)?
            .and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        versions.extend(document.and_then(|document| document["signed"][layout::FOLLOWS_KEY].as_u64()));
    }
    for version in versions {
        keep_reachable(location, &layout::versioned("snapshot", version), &mut kept)?;
    }

    // Clients that pinned an old root need every later one.
    let stays =
        |path: &str| kept.contains(path) || matches!(layout::entry_at(path), Some(Entry::Root | Entry::Timestamp));
    listed.retain(|file| file.modified < cutoff && !stays(&file.path));
    let mut are_own = parallel::map(&listed, |file| location.is_own(&file.path))?.into_iter();
    listed.retain(|_| are_own.next() == Some(true));
    if !dry_run {
        parallel::map(&listed, |file| store.delete(&file.path))?;
    }
    Ok(Collected { files: listed.len(), bytes: listed.iter().map(|file| file.size).sum() })
}

/// These files are not verified: at worst they make it keep more.
fn keep_reachable(location: &Location, snapshot: &str, kept: &mut BTreeSet<String>) -> Result<()> {
    let mut read_new = |path: &str| {
        if kept.insert(path.to_owned()) { location.read(path, layout::MAX_DOCUMENT_SIZE) } else { Ok(None) }
    };
    let mut contents = Vec::new();
    let roles = read_new(snapshot)?.and_then(|bytes| Metadata::<Snapshot>::from_slice(&bytes).ok());
    for (file, meta) in roles.iter().flat_map(|snapshot| &snapshot.signed().meta) {
        let role = read_new(&layout::metadata(&format!("{}.{file}", meta.version)))?
            .and_then(|bytes| Metadata::<Targets>::from_slice(&bytes).ok());
        for (path, target) in role.iter().flat_map(|role| &role.signed().targets) {
            let hash = target.hashes.get("sha256").cloned().unwrap_or_default();
            let Some(bytes) = read_new(&layout::hashed_target_file(path, hash))? else { continue };
            let shelves = Shelf::from_json(&bytes).into_iter().map(|shelf| (ShelfKind::Python, shelf)).collect();
            contents.push(Contents { packages: Package::from_json(&bytes).into_iter().collect(), shelves });
        }
    }
    kept.extend(contents.iter().flat_map(|contents| contents.blobs().into_keys()).map(layout::blob));
    Ok(())
}
