//! `cache prune`: drops what was used longest ago, until the cache is within some limits.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    time::SystemTime,
};

use mlpkg_index::{Result, Sha256};
use mlpkg_system::{
    Reporter,
    files::{self, Access, file_name},
    interrupt, owned,
};
use serde::Serialize;

use super::{Area, Cache, Tree, Usage, builds, clean, root, shared, stored_at};

#[derive(Debug, Default)]
pub struct Limits {
    pub used_since: Option<SystemTime>,
    pub bytes: Option<u64>,
    pub files: Option<u64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    pub removed: Usage,
    pub kept: Usage,
}

/// What stays or goes as one.
struct Entry {
    used: SystemTime,
    paths: Vec<PathBuf>,
    /// For a build or a tool.
    lock: Option<PathBuf>,
    /// For an archive. Another may have some of them too.
    members: HashSet<Sha256>,
    /// Without those.
    usage: Usage,
}

fn last_use(path: &Path) -> SystemTime {
    path.symlink_metadata().and_then(|found| found.modified()).unwrap_or(SystemTime::UNIX_EPOCH)
}

impl Entry {
    fn of(paths: Vec<PathBuf>, used: SystemTime) -> Self {
        let mut usage = Usage::default();
        for path in &paths {
            usage += Usage::of(path);
        }
        Self { used, paths, lock: None, members: HashSet::new(), usage }
    }

    /// False for a build at which a run with another cache is at work.
    fn remove(&self) -> Result<bool> {
        let Some(lock) = &self.lock else {
            return self.paths.iter().try_for_each(|path| owned::remove(path)).map(|()| true);
        };
        let Some(_held) = files::try_lock(lock) else { return Ok(false) };
        self.paths.iter().try_for_each(|directory| builds::remove(directory, lock)).map(|()| true)
    }
}

/// The least recently used first.
fn entries(root: &Path, build_roots: &[PathBuf]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for area in Area::ALL.into_iter().filter(|area| ![Area::Files, Area::Locks, Area::Scratch].contains(area)) {
        let paths = clean::entries(root, area);
        if area.is_another_programs() {
            entries.push(Entry::of(paths, last_use(&root.join(area.name()))));
            continue;
        }
        // A build's record and its result share a key, as do an archive's list and its backup.
        let mut by_key = BTreeMap::<String, Vec<PathBuf>>::new();
        for path in paths {
            by_key.entry(file_name(&path).trim_end_matches(".json").to_owned()).or_default().push(path);
        }
        for paths in by_key.into_values() {
            let used = paths.iter().map(|path| last_use(path)).fold(SystemTime::UNIX_EPOCH, SystemTime::max);
            let mut entry = Entry::of(paths, used);
            if area == Area::Trees {
                let list = entry.paths[0].with_extension("json");
                let tree = std::fs::read(list).ok().and_then(|bytes| serde_json::from_slice::<Tree>(&bytes).ok());
                entry.members.extend(tree.iter().flat_map(|tree| tree.files.values()).map(|file| file.sha256));
            }
            entries.push(entry);
        }
    }
    for (directory, lock) in build_roots.iter().flat_map(|root| builds::directories(root)) {
        entries.push(Entry { lock: Some(lock.clone()), ..Entry::of(vec![directory], last_use(&lock)) });
    }
    entries.sort_by_key(|entry| entry.used);
    entries
}

/// The caller holds the lock of `root`.
fn prune(root: &Path, build_roots: &[PathBuf], limits: &Limits, dry_run: bool) -> Result<Pruned> {
    let entries = entries(root, build_roots);
    let mut users = HashMap::<Sha256, usize>::new();
    for hash in entries.iter().flat_map(|entry| &entry.members) {
        *users.entry(*hash).or_default() += 1;
    }
    let mut pruned = Pruned::default();
    let mut stored = HashMap::new();
    let mut loose = [Area::Locks, Area::Scratch].map(|area| clean::entries(root, area)).concat();
    for path in clean::entries(root, Area::Files) {
        let hash: Sha256 = file_name(&path).parse()?;
        if users.contains_key(&hash) {
            stored.insert(hash, Usage::of(&path));
        } else {
            loose.push(path);
        }
    }
    for usage in entries.iter().map(|entry| entry.usage).chain(stored.values().copied()) {
        pruned.kept += usage;
    }
    for path in &loose {
        pruned.removed += Usage::of(path);
    }
    for entry in &entries {
        let Usage { files, bytes } = pruned.kept;
        let is_over = limits.bytes.is_some_and(|most| bytes > most) || limits.files.is_some_and(|most| files > most);
        if !is_over && limits.used_since.is_none_or(|since| entry.used >= since) {
            break;
        }
        if !dry_run && !entry.remove()? {
            continue;
        }
        let mut freed = entry.usage;
        for hash in &entry.members {
            if *users.entry(*hash).and_modify(|count| *count -= 1).or_default() == 0 {
                freed += stored.get(hash).copied().unwrap_or_default();
                loose.push(stored_at(root, *hash));
            }
        }
        pruned.kept = Usage { files: files - freed.files, bytes: bytes - freed.bytes };
        pruned.removed += freed;
    }
    if !dry_run {
        for path in &loose {
            interrupt::check()?;
            owned::remove(path)?;
            // A quota counts directories too. One that is in use is not empty.
            let _ = std::fs::remove_dir(files::parent(path));
        }
    }
    Ok(pruned)
}

impl Cache {
    /// With no limit, only the files go that nothing lists.
    pub fn prune(folder: &Path, limits: &Limits, dry_run: bool, reporter: &dyn Reporter) -> Result<Pruned> {
        let root = root::locate(folder);
        if !root.exists() {
            return Ok(Pruned::default());
        }
        root::claim(&root)?;
        let waiting = || reporter.status("Waiting for other mlpkg runs to finish");
        let _lock =
            files::lock(&root.join(root::LOCK), if dry_run { Access::Shared } else { Access::Exclusive }, waiting)?;
        let build_roots =
            Vec::from_iter(builds::roots_apart(folder).into_iter().chain([root.join(Area::Builds.name())]));
        prune(&root, &build_roots, limits, dry_run)
    }

    /// There an entry's age counts from when it was last shared.
    pub fn prune_shared(folder: &Path, limits: &Limits, dry_run: bool) -> Result<Pruned> {
        let (root, _lock) = shared::open_to_change(folder, false)?;
        prune(&root, &[], limits, dry_run)
    }
}
