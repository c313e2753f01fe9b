//! An environment's directory under its lock, and the work directory inside it. Nothing moves in or out but through here.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Error, Result};
use mlpkg_system::{
    files::{self, Access},
    interrupt, owned,
};

/// It exists only while an mlpkg works on the tree, or after one was killed.
pub const WORK_FOLDER: &str = ".mlpkg-work";
pub(super) const JOURNAL: &str = "journal.json";
pub(super) const DRAFT: &str = "journal.json.mlpkg-draft";
const LOCK: &str = "lock";
const STAGE: &str = "stage";
const BACKUP: &str = "backup";
/// Windows lets a library that a program has loaded be renamed, but not deleted. It waits here for a later run.
const TRASH: &str = "trash";

pub(super) struct Tree {
    /// With its links resolved.
    pub(super) root: PathBuf,
    pub(super) work: PathBuf,
    lock: Option<std::fs::File>,
    /// The root and its parents, where taking the lock made them. The deepest is first.
    made: Vec<PathBuf>,
}

/// The lock is made first and deleted last, so it, or a journal, shows that the rest is mlpkg's.
fn require_own(work: &Path) -> Result<()> {
    let has = |name: &str| work.join(name).symlink_metadata().is_ok();
    // The load check of a run that was killed may have outlived the lock, and written bytecode.
    let is_bytecode =
        |entry: walkdir::DirEntry| entry.file_type().is_dir() || files::parent(entry.path()).ends_with("__pycache__");
    let staged = || walkdir::WalkDir::new(work.join(STAGE)).follow_root_links(false).into_iter().flatten();
    let has_files = || has(BACKUP) || !staged().all(is_bytecode);
    let has_foreign_lock = work.join(LOCK).symlink_metadata().is_ok_and(|lock| !lock.is_file() || lock.len() > 0);
    // Another run may finish between the first look and the second.
    if work.is_symlink()
        || has_foreign_lock
        || (!has(LOCK) && has_files() && !has(LOCK) && !has(JOURNAL) && has_files())
    {
        return Err(owned::not_own(work));
    }
    Ok(())
}

/// The holder deletes the lock file as it leaves, so a waiter must check that its file is still the one in place.
fn is_in_place(lock: &std::fs::File, path: &Path) -> bool {
    let held = lock.try_clone().and_then(same_file::Handle::from_file);
    held.is_ok_and(|held| same_file::Handle::from_path(path).is_ok_and(|found| found == held))
}

impl Tree {
    fn unlocked(root: &Path) -> Result<Self> {
        let root = files::real(root);
        let work = root.join(WORK_FOLDER);
        require_own(&work)?;
        let made = root.ancestors().take_while(|path| !path.exists()).map(Path::to_owned).collect();
        Ok(Self { root, work, lock: None, made })
    }

    pub(super) fn lock(root: &Path, on_wait: impl Fn()) -> Result<Self> {
        let mut tree = Self::unlocked(root)?;
        let path = tree.work.join(LOCK);
        let mut failures = 0;
        while tree.lock.is_none() {
            interrupt::check()?;
            match files::lock(&path, Access::Exclusive, &on_wait) {
                Ok(file) => tree.lock = is_in_place(&file, &path).then_some(file),
                // The folder can vanish between being made and being used.
                Err(_) if failures < 3 => failures += 1,
                Err(error) => return Err(error),
            }
        }
        Ok(tree)
    }

    pub(super) fn try_lock(root: &Path) -> Option<Self> {
        let mut tree = Self::unlocked(root).ok()?;
        let path = tree.work.join(LOCK);
        tree.lock = Some(files::try_lock(&path).filter(|file| is_in_place(file, &path))?);
        Some(tree)
    }

    pub(super) fn journal(&self) -> PathBuf {
        self.work.join(JOURNAL)
    }

    pub(super) fn stage(&self) -> PathBuf {
        self.work.join(STAGE)
    }

    pub(super) fn staged(&self, path: &Path) -> PathBuf {
        let mut staged = PathBuf::with_capacity(self.work.as_os_str().len() + STAGE.len() + path.as_os_str().len() + 2);
        staged.extend([&self.work, Path::new(STAGE), path]);
        staged
    }

    pub(super) fn backups(&self) -> PathBuf {
        self.work.join(BACKUP)
    }

    pub(super) fn backup(&self, position: usize) -> PathBuf {
        self.backups().join(position.to_string())
    }

    /// Fails if a link leads from `folder` out of the tree, as to a checkout or to another environment.
    pub(super) fn require_inside(&self, folder: &Path) -> Result<()> {
        if files::real(folder).starts_with(&self.root) {
            return Ok(());
        }
        let link = folder.ancestors().find(|path| path.is_symlink()).unwrap_or(folder);
        Err(Error::nothing_fits(format!("{} is a link that leads out of {}", link.display(), self.root.display()))
            .hint("mlpkg changes nothing behind it; remove the link, or put a directory in its place"))
    }

    /// It never overwrites.
    pub(super) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.require_inside(files::parent(from))?;
        self.require_inside(files::parent(to))?;
        if to.symlink_metadata().is_ok() {
            return Err(owned::not_own(to));
        }
        fs::create_dir_all(files::parent(to))?;
        Ok(fs::rename(from, to)?)
    }

    pub(super) fn remove_if_empty(&self, folders: BTreeSet<&Path>) {
        // The deepest go first.
        for folder in folders.into_iter().rev().map(|folder| self.root.join(folder)) {
            if self.require_inside(&folder).is_ok() {
                let _ = std::fs::remove_dir(folder);
            }
        }
    }

    /// Deletes the stage and the backups.
    pub(super) fn clear(&self) -> Result<()> {
        let trash = self.work.join(TRASH);
        for folder in [self.stage(), self.backups()] {
            if files::if_present(fs::remove_dir_all(&folder)).is_err() {
                for entry in walkdir::WalkDir::new(&folder).follow_root_links(false).into_iter().flatten() {
                    if !entry.file_type().is_dir() && std::fs::remove_file(entry.path()).is_err() {
                        let place = files::temporary_in(&trash)?.into_temp_path().keep()?;
                        fs::rename(entry.path(), place)?;
                    }
                }
                fs::remove_dir_all(folder)?;
            }
        }
        let waiting = std::fs::read_dir(&trash).into_iter().flatten().flatten().map(|entry| entry.path());
        let waiting = waiting.filter(|path| files::is_temporary(files::file_name(path)));
        for file in waiting.chain([self.work.join(DRAFT)]) {
            let _ = std::fs::remove_file(file);
        }
        let _ = std::fs::remove_dir(trash);
        Ok(())
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // With a journal, the backups are still needed. What cannot be removed now goes with the next transaction.
        if self.lock.is_some() && !self.journal().exists() && self.clear().is_ok() {
            let _ = std::fs::remove_file(self.work.join(LOCK));
            // Windows keeps a deleted file in its folder until it is closed.
            self.lock = None;
        }
        if self.lock.is_none() {
            // Each goes only if it is empty.
            let _ = std::iter::once(&self.work).chain(&self.made).try_for_each(std::fs::remove_dir);
        }
    }
}
