//! Whether a cached file still has the contents that it is named for. Each run hashes each file that it uses, once.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::Metadata,
    path::Path,
    sync::{Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use mlpkg_index::{Result, Sha256};
use mlpkg_system::{access, link, parallel};

use super::{Area, Cache, CachedFile, Tree, batches};

/// The files that this run has hashed, each with its modification time then.
pub(super) type Hashed = Mutex<HashMap<Sha256, SystemTime>>;

/// Every cached file is given this modification time, so that any later write shows.
pub fn seal() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000)
}

pub(super) fn put_seal(file: &std::fs::File, path: &Path) -> Result<()> {
    file.set_modified(seal())?;
    access::set_mode(path, 0o555)
}

pub(super) fn is_sealed(metadata: &Metadata) -> bool {
    metadata.modified().is_ok_and(|time| time == seal()) && (cfg!(windows) || access::mode(metadata) == 0o555)
}

impl Cache {
    /// The archive with this hash, if all its files are here and sound.
    pub fn tree(&self, archive: Sha256) -> Option<Tree> {
        self.trees([archive]).remove(&archive)
    }

    /// As `tree`, for many. Their files are checked together, so that no core waits for the largest of one.
    pub fn trees(&self, archives: impl IntoIterator<Item = Sha256>) -> BTreeMap<Sha256, Tree> {
        let recall = |archive| self.recall::<Tree>(Area::Trees, archive).filter(|tree| tree.archive == archive);
        let mut trees = Vec::from_iter(archives.into_iter().filter_map(recall));
        let by_hash: HashMap<Sha256, &CachedFile> =
            trees.iter().flat_map(|tree| tree.files.values()).map(|file| (file.sha256, file)).collect();
        let files = Vec::from_iter(by_hash.into_values());
        let checked = parallel::map(&batches(&files, |file| file.size), |batch| {
            Ok(Vec::from_iter(batch.iter().filter(|file| !self.is_sound(file)).map(|file| file.sha256)))
        });
        let Ok(checked) = checked else { return BTreeMap::new() };
        let unsound: HashSet<Sha256> = checked.into_iter().flatten().collect();
        trees.retain(|tree| tree.files.values().all(|file| !unsound.contains(&file.sha256)));
        trees.into_iter().map(|tree| (tree.archive, tree)).collect()
    }

    pub fn is_sound(&self, file: &CachedFile) -> bool {
        self.is_unchanged(file) || self.has_own(file) || self.has_shared(file)
    }

    fn has_own(&self, file: &CachedFile) -> bool {
        if let Some(shared) = &self.shared {
            shared.forget(file);
        }
        let path = self.path_of(file);
        // `chown` in an environment may have given its link to another user.
        let Some(metadata) = path.metadata().ok().filter(|found| found.len() == file.size && access::is_own(found))
        else {
            return false;
        };
        // While an environment has a link to it, its mode is that environment's business.
        if !is_sealed(&metadata) && link::names_of(&path) == Some(1) {
            let _ = std::fs::File::open(&path).map(|open| put_seal(&open, &path));
        }
        let Ok(modified) = path.metadata().and_then(|found| found.modified()) else { return false };
        let is_right = self.has_contents(&path, file).unwrap_or(false);
        if is_right {
            self.note_hashed(file, modified);
        }
        is_right
    }

    pub(super) fn note_hashed(&self, file: &CachedFile, modified: SystemTime) {
        self.hashed.lock().unwrap_or_else(PoisonError::into_inner).insert(file.sha256, modified);
    }

    pub(super) fn forget_hashed(&self, file: &CachedFile) {
        self.hashed.lock().unwrap_or_else(PoisonError::into_inner).remove(&file.sha256);
    }

    /// Whether this run has hashed it, and nothing has written to it since.
    pub(super) fn is_unchanged(&self, file: &CachedFile) -> bool {
        let hashed = self.hashed.lock().unwrap_or_else(PoisonError::into_inner).get(&file.sha256).copied();
        hashed.is_some() && self.path_of(file).metadata().and_then(|found| found.modified()).ok() == hashed
    }
}
