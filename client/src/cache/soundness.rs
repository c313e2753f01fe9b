//! Whether a cached file still has the contents that it is named for.
//!
//! A small file is hashed at each use. A large one is hashed again unless its metadata is as mlpkg left it.

use std::{
    fs::Metadata,
    path::Path,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, SystemTime},
};

use mlpkg_index::{Result, Sha256};
use mlpkg_registry::{files, parallel};
use serde::{Deserialize, Serialize};

use super::{BATCH, Cache, CachedFile, Tree, set_mode};

/// Smaller files are never shared with an environment: they may be edited, and sharing them saves little.
pub(super) const LARGE_SIZE: u64 = 1 << 20;
const STAMPS: &str = "stamps";

/// Every cached file is given this modification time, so that any later write shows.
pub(crate) fn seal() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000)
}

pub(super) fn put_seal(file: &std::fs::File, path: &Path) -> Result<()> {
    file.set_modified(seal())?;
    set_mode(path, 0o555)
}

fn is_sealed(metadata: &Metadata) -> bool {
    metadata.modified().is_ok_and(|time| time == seal()) && (cfg!(windows) || metadata.permissions().readonly())
}

/// Shows a write whose modification time was put back. No program can set the time of change.
#[derive(Default, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    links: u64,
    changed: (i64, i64),
}

impl Stamp {
    #[cfg(unix)]
    fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self { inode: metadata.ino(), links: metadata.nlink(), changed: (metadata.ctime(), metadata.ctime_nsec()) }
    }

    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self::default()
    }

    /// Making or deleting an environment moves the time of change too.
    fn explains(&self, now: &Self) -> bool {
        self.inode == now.inode && (self.changed == now.changed || self.links != now.links)
    }
}

#[derive(Default)]
pub(super) struct Watch {
    hashes_all: AtomicBool,
    linked: Mutex<Vec<CachedFile>>,
}

impl Cache {
    /// From now on no metadata counts, which also finds what the disk itself has damaged.
    pub(crate) fn hash_all(&self) {
        self.watch.hashes_all.store(true, Ordering::Relaxed);
    }

    /// The archive with this hash, if all its files are here and sound.
    pub(crate) fn tree(&self, archive: Sha256) -> Option<Tree> {
        let tree: Tree = self.recall("trees", archive)?;
        let files = Vec::from_iter(tree.files.values());
        let verdicts = parallel::map(&Vec::from_iter(files.chunks(BATCH)), |batch| {
            Ok(batch.iter().all(|file| self.is_sound(file)))
        });
        verdicts.ok()?.into_iter().all(|is_sound| is_sound).then_some(tree)
    }

    pub(crate) fn is_sound(&self, file: &CachedFile) -> bool {
        let path = self.path_of(file);
        if file.size < LARGE_SIZE {
            return files::read_at_most(&path, file.size).is_ok_and(|bytes| Sha256::of(bytes) == file.sha256);
        }
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.len() == file.size) else { return false };
        if is_sealed(&metadata)
            && !self.watch.hashes_all.load(Ordering::Relaxed)
            && self.recall::<Stamp>(STAMPS, file.sha256).is_some_and(|stamp| stamp.explains(&Stamp::of(&metadata)))
        {
            return true;
        }
        let is_right = files::hash(&path).is_ok_and(|(hash, _)| hash == file.sha256);
        if is_right {
            // Where that is not allowed, it is only hashed again next time.
            let _ = std::fs::File::open(&path).map(|open| put_seal(&open, &path));
            self.stamp(file);
        } else {
            // Or a later change in the number of links would clear it.
            let _ = self.remember(STAMPS, file.sha256, &None::<Stamp>);
        }
        is_right
    }

    pub(super) fn stamp(&self, file: &CachedFile) {
        if let Some(metadata) = (file.size >= LARGE_SIZE).then(|| self.path_of(file).metadata().ok()).flatten() {
            let _ = self.remember(STAMPS, file.sha256, &Stamp::of(&metadata));
        }
    }

    pub(super) fn note_linked(&self, file: &CachedFile) {
        self.watch.linked.lock().unwrap_or_else(PoisonError::into_inner).push(*file);
    }

    /// It comes last in a run, as a commit's renames change a linked file too.
    pub(super) fn stamp_linked(&self) {
        self.watch.linked.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(|file| self.stamp(file));
    }
}
