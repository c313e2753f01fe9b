//! Whether a cached file still has the contents that it is named for. Each run hashes each file that it uses, once.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fs::{File, Metadata},
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use foldhash::{HashMap, HashSet};
use mlpkg_index::{Result, Sha256};
use mlpkg_system::{
    access, files, interrupt,
    link::{self, LARGE_SIZE},
    parallel,
};

use super::{Area, Cache, CachedFile, Tree, batches, digests::Joint};

/// For so long a tree is not looked over again. Whatever places one of its files looks at that once more.
const FRESH: Duration = Duration::from_secs(5);

/// A file, as it was when this run hashed it.
#[derive(Clone, Copy)]
pub(super) struct Hashed {
    pub(super) modified: SystemTime,
    /// No environment has a link to it.
    pub(super) is_free: bool,
}

/// What this run has found sound.
#[derive(Default)]
pub(super) struct Checked {
    files: Mutex<HashMap<Sha256, Hashed>>,
    trees: Mutex<HashMap<Sha256, (Tree, Instant)>>,
}

impl Drop for Checked {
    fn drop(&mut self) {
        let trees = std::mem::take(&mut *held(&self.trees));
        if !trees.is_empty() {
            parallel::discard(trees);
        }
    }
}

fn held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Every large file is given this modification time, so that any later write shows. A small one keeps its own, as
/// Python tells sources apart by their time and size.
pub fn seal() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000)
}

pub(super) fn put_seal(file: &File, path: &Path) -> Result<()> {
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
        let mut sound = BTreeMap::new();
        let mut unchecked = Vec::new();
        for archive in archives {
            match self.fresh_tree(archive) {
                Some(tree) => drop(sound.insert(archive, tree)),
                None => unchecked.extend(self.listed_tree(archive)),
            }
        }
        let Ok(unsound) = self.unsound_in(&unchecked) else { return sound };
        for tree in unchecked {
            let mut lost = Vec::from_iter(tree.files.values().filter(|file| unsound.contains(&file.sha256)));
            if !lost.is_empty() && self.restore(tree.archive, &lost).is_ok() {
                lost.retain(|file| !self.is_sound(file));
            }
            if lost.is_empty() {
                held(&self.checked.trees).insert(tree.archive, (tree.clone(), Instant::now()));
                sound.insert(tree.archive, tree);
            }
        }
        sound
    }

    fn fresh_tree(&self, archive: Sha256) -> Option<Tree> {
        let trees = held(&self.checked.trees);
        let (tree, checked) = trees.get(&archive)?;
        (checked.elapsed() < FRESH).then(|| tree.clone())
    }

    /// Its files are not looked at.
    pub(super) fn listed_tree(&self, archive: Sha256) -> Option<Tree> {
        self.recall::<Tree>(Area::Trees, archive).filter(|tree| tree.archive == archive)
    }

    /// Lists the files of an archive, which this run has stored or found sound.
    pub fn remember_tree(&self, tree: &Tree) -> Result<()> {
        held(&self.checked.trees).insert(tree.archive, (tree.clone(), Instant::now()));
        self.remember(Area::Trees, tree.archive, tree)
    }

    fn unsound_in(&self, trees: &[Tree]) -> Result<HashSet<Sha256>> {
        // A tree's small files are shared out the same way each time, so that `Joint` knows them again.
        let mut seen = HashSet::default();
        let mut files = Vec::new();
        for tree in trees {
            let mut is_new =
                |file: &&CachedFile| seen.insert((file.sha256, (file.size < LARGE_SIZE).then_some(tree.archive)));
            files.push(Vec::from_iter(tree.files.values().filter(&mut is_new)));
        }
        let mut shares = Vec::from_iter(files.iter().flat_map(|files| batches(files, |file| file.size)));
        shares.sort_by_cached_key(|share| Reverse(share.iter().map(|file| file.size).sum::<u64>()));
        let checked = parallel::map_on_cores(&shares, |share| {
            interrupt::check()?;
            let share = Vec::from_iter(share.iter().map(|file| **file));
            if self.has_all_own(&share).is_some() {
                return Ok(Vec::new());
            }
            Ok(Vec::from_iter(share.iter().filter(|file| !self.is_sound(file)).map(|file| file.sha256)))
        })?;
        Ok(checked.into_iter().flatten().collect())
    }

    /// As `has_own`, for small files that are much to hash. `None` leaves it open which of them are sound.
    fn has_all_own(&self, files: &[&CachedFile]) -> Option<()> {
        let is_much = files.len() > 1 && files.iter().map(|file| file.size).sum::<u64>() >= LARGE_SIZE / 4;
        let is_hashed = |file: &&CachedFile| held(&self.checked.files).contains_key(&file.sha256);
        if !is_much || self.shared.is_some() || files.iter().all(is_hashed) {
            return None;
        }
        let mut joint = Joint::new(self, files).ok()?;
        let mut found = Vec::new();
        for file in files {
            let (open, hashed) = self.open_own(file)?;
            joint.add(&open, file)?;
            found.push((file.sha256, hashed));
        }
        joint.finish()?;
        held(&self.checked.files).extend(found);
        Some(())
    }

    pub fn is_sound(&self, file: &CachedFile) -> bool {
        self.is_unchanged(file) || self.has_own(file) || self.has_shared(file)
    }

    fn has_own(&self, file: &CachedFile) -> bool {
        if let Some(shared) = &self.shared {
            shared.forget(file);
        }
        let Some((open, hashed)) = self.open_own(file) else { return false };
        let is_right = self.has_contents(&open, file).unwrap_or(false);
        if is_right {
            self.note_hashed(file, hashed);
        }
        is_right
    }

    /// With its state before it is read.
    fn open_own(&self, file: &CachedFile) -> Option<(File, Hashed)> {
        let path = self.path_of(file);
        let open = files::open_own(&path).ok()?;
        // `chown` in an environment may have given its link to another user.
        let metadata = open.metadata().ok().filter(|found| found.len() == file.size && access::is_own(found))?;
        let mut modified = metadata.modified().ok()?;
        let is_free = link::names(&metadata) == Some(1);
        // While an environment has a link to it, its mode is that environment's business.
        if file.size >= LARGE_SIZE && is_free && !is_sealed(&metadata) && put_seal(&open, &path).is_ok() {
            modified = seal();
        }
        Some((open, Hashed { modified, is_free }))
    }

    pub(super) fn note_hashed(&self, file: &CachedFile, hashed: Hashed) {
        held(&self.checked.files).insert(file.sha256, hashed);
    }

    pub(super) fn forget_hashed(&self, file: &CachedFile) {
        held(&self.checked.files).remove(&file.sha256);
    }

    /// Its modification time when it was hashed, if no environment had it then and this run has not claimed it since.
    pub(super) fn claim(&self, file: &CachedFile) -> Option<SystemTime> {
        let mut files = held(&self.checked.files);
        let hashed = files.get_mut(&file.sha256)?;
        std::mem::take(&mut hashed.is_free).then_some(hashed.modified)
    }

    /// Whether this run has hashed it, and nothing has written to it since.
    pub(super) fn is_unchanged(&self, file: &CachedFile) -> bool {
        let hashed = held(&self.checked.files).get(&file.sha256).map(|hashed| hashed.modified);
        hashed.is_some() && self.path_of(file).metadata().and_then(|found| found.modified()).ok() == hashed
    }
}
