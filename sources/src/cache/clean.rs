//! `cache info` and `cache clean`. Both know mlpkg's entries by their names, and pass any other file over.

use std::path::{Path, PathBuf};

use mlpkg_index::{Result, Sha256};
use mlpkg_system::{
    Reporter,
    files::{self, Access, file_name},
    owned,
};
use serde::Serialize;

use super::{Area, Cache, builds, root};

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Usage {
    pub files: u64,
    pub bytes: u64,
}

impl Usage {
    /// Of a file or a directory.
    pub(super) fn of(path: &Path) -> Self {
        let mut usage = Self::default();
        for entry in walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten() {
            if let Some(metadata) = entry.metadata().ok().filter(|found| found.is_file() && found.len() > 0) {
                usage += Self { files: 1, bytes: metadata.len() };
            }
        }
        usage
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.bytes += other.bytes;
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let listing = (!folder.is_symlink()).then(|| folder.read_dir());
    listing.into_iter().flatten().flatten().flatten().map(|entry| entry.path())
}

fn is_hash(name: &str) -> bool {
    name.parse::<Sha256>().is_ok()
}

/// What mlpkg has put into one area, apart from builds.
pub(super) fn entries(root: &Path, area: Area) -> Vec<PathBuf> {
    let folder = root.join(area.name());
    let is_own = |path: &PathBuf| {
        let name = file_name(path);
        match area {
            Area::Builds => false,
            _ if area.is_another_programs() => true,
            Area::Files => is_hash(name) && name.get(..2) == Some(file_name(files::parent(path))),
            Area::Locks => is_hash(name) || super::TOOL_LOCKS.contains(&name),
            Area::Logs => {
                name.strip_suffix(".log").and_then(|stem| stem.rsplit('-').next()).is_some_and(builds::is_key)
            }
            Area::Scratch => files::is_temporary(name),
            _ => is_hash(name.strip_suffix(".json").unwrap_or(name)),
        }
    };
    match area {
        Area::Files => children(&folder).flat_map(|shard| children(&shard)).filter(is_own).collect(),
        _ => children(&folder).filter(is_own).collect(),
    }
}

/// The caller holds the cache's lock.
pub(super) fn empty(root: &Path) -> Result<()> {
    builds::clean(&root.join(Area::Builds.name()))?;
    for area in Area::ALL {
        let found = entries(root, area);
        for path in &found {
            owned::remove(path)?;
        }
        for folder in found.iter().map(|path| files::parent(path)).chain([root.join(area.name()).as_path()]) {
            let _ = std::fs::remove_dir(folder);
        }
    }
    Ok(())
}

impl Cache {
    pub fn usage(folder: &Path) -> Usage {
        let root = root::locate(folder);
        let builds = builds::roots_apart(folder).into_iter().chain([root.join(Area::Builds.name())]);
        let of_builds = builds.flat_map(|root| builds::directories(&root)).map(|(directory, _)| directory);
        let all = Area::ALL.into_iter().flat_map(|area| entries(&root, area)).chain(of_builds);
        let mut usage = Usage::default();
        for path in all {
            usage += Usage::of(&path);
        }
        usage
    }

    /// Empties the cache, and returns what it held.
    pub fn clean(folder: &Path, reporter: &dyn Reporter) -> Result<Usage> {
        let root = root::locate(folder);
        fs_err::create_dir_all(folder)?;
        root::claim(&root)?;
        let waiting = || reporter.status("Waiting for other mlpkg runs to finish");
        let _lock = files::lock(&root.join(root::LOCK), Access::Exclusive, waiting)?;
        let usage = Self::usage(folder);
        empty(&root)?;
        for apart in builds::roots_apart(folder) {
            builds::clean(&apart)?;
        }
        let _ = std::fs::remove_dir(builds::plain_root(folder));
        Ok(usage)
    }
}
