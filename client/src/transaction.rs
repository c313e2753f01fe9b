//! All-or-nothing changes to a folder tree.
//!
//! New files are staged inside the tree, so that every step of a commit is a rename. The journal lists the steps
//! before the first is taken, and deleting it is the commit. Whoever finds a journal undoes its steps.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Result, text};
use mlpkg_registry::{
    files::{self, Access},
    interrupt,
};
use serde::{Deserialize, Serialize};

use crate::Reporter;

/// It exists only while an mlpkg works on the tree, or after one was killed.
pub(crate) const WORK_FOLDER: &str = ".mlpkg-work";
const JOURNAL: &str = "journal.json";
const LOCK: &str = "lock";
/// Windows lets a library that a program has loaded be renamed, but not deleted. It waits here for a later run.
const TRASH: &str = "trash";
const FORMAT: u32 = 1;

/// All paths are relative to the root.
#[derive(Debug, Serialize, Deserialize)]
struct Journal {
    format: u32,
    /// Moved to `backup/`, each under its position in this list.
    remove: Vec<PathBuf>,
    /// Moved in from `stage/`.
    add: BTreeSet<PathBuf>,
    new_folders: BTreeSet<PathBuf>,
}

impl Journal {
    /// The new folders under `base` that one rename can move: no load check or other program has left a file in them.
    /// Windows renames no folder while a virus scanner has one of its files open.
    fn whole_folders(&self, base: &Path) -> impl Iterator<Item = &Path> {
        let tops = self.new_folders.iter().filter(|folder| !self.new_folders.contains(parent_of(folder)));
        let is_listed = |path: &Path| self.add.contains(path) || self.new_folders.contains(path);
        tops.map(PathBuf::as_path).filter(move |top| {
            let mut entries = walkdir::WalkDir::new(base.join(top)).into_iter();
            !cfg!(windows)
                && entries.all(|entry| entry.is_ok_and(|entry| entry.path().strip_prefix(base).is_ok_and(is_listed)))
        })
    }
}

/// Holds the tree's lock. Dropping it discards whatever was not committed.
pub(crate) struct Transaction {
    root: PathBuf,
    work: PathBuf,
    added: BTreeSet<PathBuf>,
    removed: BTreeSet<PathBuf>,
    lock: Option<std::fs::File>,
}

impl Transaction {
    /// Waits for the lock, and undoes any commit that was cut short.
    pub(crate) fn begin(root: &Path, reporter: &dyn Reporter) -> Result<Self> {
        let work = root.join(WORK_FOLDER);
        let lock = take_lock(&work, || {
            reporter.status(&format!("Waiting for another mlpkg to finish with {}", root.display()))
        })
        .context(|| match work.join(JOURNAL).exists() {
            true => format!("a change to {} was cut short, and cannot be undone", root.display()),
            false => format!("cannot write to {}", root.display()),
        })?;
        let transaction =
            Self { root: root.to_owned(), work, added: BTreeSet::new(), removed: BTreeSet::new(), lock: Some(lock) };
        if let Some(bytes) = files::if_present(fs::read(transaction.work.join(JOURNAL)))? {
            reporter.warn(&format!("a change to {} was cut short; restoring what was there before", root.display()));
            let restored = text::from_versioned_json(&bytes, FORMAT).and_then(|journal| transaction.undo(&journal));
            restored.context(|| format!("cannot restore {}", root.display()))?;
        }
        transaction.clear()?;
        Ok(transaction)
    }

    /// Makes the tree whole before it is read.
    pub(crate) fn settle(root: &Path, reporter: &dyn Reporter) -> Result<()> {
        let work = root.join(WORK_FOLDER);
        match work.exists().then(|| Self::begin(root, reporter)) {
            // Without a journal it is whole, also for one who may not write there.
            Some(Err(error)) if work.join(JOURNAL).exists() => Err(error),
            _ => interrupt::check(),
        }
    }

    pub(crate) fn staged(&self, path: &Path) -> PathBuf {
        self.work.join("stage").join(path)
    }

    /// Returns where to write the file that will become `path`. A later file of the same path wins.
    pub(crate) fn add(&mut self, path: &Path) -> Result<PathBuf> {
        let staged = self.staged(path);
        if !self.added.insert(path.to_owned()) {
            files::if_present(fs::remove_file(&staged))?;
        }
        if !parent_of(&staged).is_dir() {
            fs::create_dir_all(parent_of(&staged))?;
        }
        Ok(staged)
    }

    pub(crate) fn remove(&mut self, path: PathBuf) {
        self.removed.insert(path);
    }

    pub(crate) fn added(&self) -> &BTreeSet<PathBuf> {
        &self.added
    }

    pub(crate) fn removed(&self) -> &BTreeSet<PathBuf> {
        &self.removed
    }

    /// Fills the staged `folder` with links to what will stay, so that it looks as it will after the commit.
    pub(crate) fn preview(&self, folder: &Path) -> Result<PathBuf> {
        fs::create_dir_all(self.staged(folder))?;
        for entry in files::if_present(fs::read_dir(self.root.join(folder)))?.into_iter().flatten() {
            let path = folder.join(entry?.file_name());
            let (real, staged) = (self.root.join(&path), self.staged(&path));
            let first_removed = self.removed.range(path.clone()..).next().filter(|removed| removed.starts_with(&path));
            if first_removed == Some(&path) || self.added.contains(&path) {
                continue;
            }
            if first_removed.is_some() || staged.is_dir() {
                self.preview(&path)?;
                // A folder that ends up empty will be gone.
                let _ = std::fs::remove_dir(staged);
            } else {
                #[cfg(unix)]
                fs::os::unix::fs::symlink(real, staged)?;
                #[cfg(not(unix))]
                if real.is_dir() {
                    self.preview(&path)?;
                } else if std::fs::hard_link(&real, &staged).is_err() {
                    fs::copy(real, staged)?;
                }
            }
        }
        Ok(self.staged(folder))
    }

    /// Folders that end up empty are removed, except `keep` and their parents.
    pub(crate) fn commit(&mut self, keep: &[&Path]) -> Result<()> {
        let journal = self.write_journal()?;
        let committed = self
            .apply(&journal, keep, &mut interrupt::check)
            .and_then(|()| Ok(fs::remove_file(self.work.join(JOURNAL))?));
        committed.map_err(|error| match self.undo(&journal) {
            Ok(()) => error,
            Err(second) => error
                .because(format!("undoing it failed too: {second}"))
                .hint("the next mlpkg command here will try again"),
        })
    }

    fn write_journal(&self) -> Result<Journal> {
        // Where a link to a folder is removed, what lies behind it is not this tree's.
        let is_gone = |folder: &Path| {
            folder.ancestors().any(|path| self.removed.contains(path) && self.root.join(path).is_symlink())
        };
        let is_file = |path: &&PathBuf| {
            !path.parent().is_some_and(is_gone)
                && self.root.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir())
        };
        let folders = self.added.iter().flat_map(|path| path.ancestors().skip(1)).collect::<BTreeSet<_>>();
        let journal = Journal {
            format: FORMAT,
            remove: self.removed.union(&self.added).filter(is_file).cloned().collect(),
            add: self.added.clone(),
            new_folders: folders
                .into_iter()
                .filter(|folder| is_gone(folder) || !self.root.join(folder).is_dir())
                .map(Path::to_owned)
                .collect(),
        };
        fs::create_dir_all(self.work.join("backup"))?;
        files::write_atomically(&self.work.join(JOURNAL), &serde_json::to_vec(&journal)?)?;
        Ok(journal)
    }

    fn backup(&self, position: usize) -> PathBuf {
        self.work.join("backup").join(position.to_string())
    }

    fn apply(&self, journal: &Journal, keep: &[&Path], before_step: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        for (position, path) in journal.remove.iter().enumerate() {
            before_step()?;
            let moved = fs::rename(self.root.join(path), self.backup(position)).map_err(Error::from);
            moved.map_err(|error| match cfg!(windows) {
                true => error.hint("close the programs that have this file open, then run the command again"),
                false => error,
            })?;
        }
        let folders = journal.remove.iter().flat_map(|path| path.ancestors().skip(1));
        let folders: BTreeSet<&Path> =
            folders.filter(|folder| !keep.iter().any(|kept| kept.starts_with(folder))).collect();
        self.remove_if_empty(folders.into_iter());
        let whole: BTreeSet<&Path> = journal.whole_folders(&self.staged("".as_ref())).collect();
        let files = journal.add.iter().filter(|path| !path.ancestors().any(|folder| whole.contains(folder)));
        for path in whole.iter().copied().chain(files.map(PathBuf::as_path)) {
            before_step()?;
            move_creating_folders(&self.staged(path), &self.root.join(path))?;
        }
        before_step()
    }

    /// Safe to repeat, and to cut short in turn: where each file lies tells which steps were taken.
    fn undo(&self, journal: &Journal) -> Result<()> {
        // This needs no room on the disk, as making their folders again would.
        for folder in journal.whole_folders(&self.root).filter(|folder| self.staged(folder).symlink_metadata().is_err())
        {
            move_creating_folders(&self.root.join(folder), &self.staged(folder))?;
        }
        for path in journal.add.iter().filter(|path| self.staged(path).symlink_metadata().is_err()) {
            if self.root.join(path).symlink_metadata().is_ok() {
                move_creating_folders(&self.root.join(path), &self.staged(path))?;
            }
        }
        self.remove_if_empty(journal.new_folders.iter().map(PathBuf::as_path));
        for (position, path) in journal.remove.iter().enumerate() {
            if self.backup(position).symlink_metadata().is_ok() {
                move_creating_folders(&self.backup(position), &self.root.join(path))?;
            }
        }
        Ok(fs::remove_file(self.work.join(JOURNAL))?)
    }

    /// `folders` come sorted, so the deepest go first.
    fn remove_if_empty<'a>(&self, folders: impl DoubleEndedIterator<Item = &'a Path>) {
        for folder in folders.rev() {
            let _ = std::fs::remove_dir(self.root.join(folder));
        }
    }

    fn clear(&self) -> Result<()> {
        let trash = self.work.join(TRASH);
        for folder in ["stage", "backup"].map(|name| self.work.join(name)) {
            if files::if_present(fs::remove_dir_all(&folder)).is_err() {
                for entry in walkdir::WalkDir::new(&folder).into_iter().filter_map(Result::ok) {
                    if !entry.file_type().is_dir() && std::fs::remove_file(entry.path()).is_err() {
                        let place = files::temporary_in(&trash)?.into_temp_path().keep()?;
                        fs::rename(entry.path(), place)?;
                    }
                }
                fs::remove_dir_all(folder)?;
            }
        }
        // A run that is killed as it writes its journal leaves a temporary file.
        let files = [&trash, &self.work].into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        files.filter(|file| file.file_name() != LOCK).for_each(|file| _ = std::fs::remove_file(file.path()));
        let _ = std::fs::remove_dir(trash);
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        // With a journal, the backups are still needed. What cannot be removed now goes with the next transaction.
        if !self.work.join(JOURNAL).exists() && self.clear().is_ok() {
            let _ = std::fs::remove_file(self.work.join(LOCK));
            // Windows keeps a deleted file in its folder until it is closed.
            self.lock = None;
            let _ = std::fs::remove_dir(&self.work);
        }
    }
}

/// The holder deletes the lock file as it leaves, so a waiter must check that its file is still the one in place.
fn take_lock(work: &Path, on_wait: impl Fn()) -> Result<std::fs::File> {
    let path = work.join(LOCK);
    let mut failures = 0;
    loop {
        interrupt::check()?;
        match files::lock(&path, Access::Exclusive, &on_wait) {
            Ok(file)
                if same_file::Handle::from_path(&path).ok()
                    == Some(same_file::Handle::from_file(file.try_clone()?)?) =>
            {
                return Ok(file);
            }
            Ok(_) => {}
            // The folder can vanish between being made and being used.
            Err(_) if failures < 3 => failures += 1,
            Err(error) => return Err(error),
        }
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn move_creating_folders(from: &Path, to: &Path) -> Result<(), Error> {
    fs::create_dir_all(parent_of(to))?;
    Ok(fs::rename(from, to)?)
}

#[cfg(test)]
mod tests;
