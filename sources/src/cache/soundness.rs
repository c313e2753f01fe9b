//! Whether a cached file still has the contents that it is named for. Each run hashes each file that it uses, once.

use std::{
    collections::HashMap,
    fs::Metadata,
    path::Path,
    sync::{Mutex, PoisonError},
    time::{Duration, SystemTime},
};

use mlpkg_index::{Result, Sha256};
use mlpkg_system::{access, files, link, parallel};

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
        let tree = self.recall::<Tree>(Area::Trees, archive).filter(|tree| tree.archive == archive)?;
        let files = Vec::from_iter(tree.files.values());
        let verdicts =
            parallel::map(&batches(&files, |file| file.size), |batch| Ok(batch.iter().all(|file| self.is_sound(file))));
        verdicts.ok()?.into_iter().all(|is_sound| is_sound).then_some(tree)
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
        let is_right = files::hash(&path).is_ok_and(|(hash, _)| hash == file.sha256);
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
