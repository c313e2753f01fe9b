//! All-or-nothing changes to environments, and their rule of ownership.
//!
//! New files are staged inside the environment, so that every step of a commit is a rename. A commit takes away only
//! the files that its caller found in a receipt or a record, overwrites none, and follows no link out of the tree.
//!
//! | module | job |
//! |---|---|
//! | `tree` | The lock and the work directory |
//! | `ahead` | Files that are put in place on a guess, while the change is still being planned |
//! | `journal` | The steps of a commit, and their undoing |
//! | `commit` | The moment at which several environments change; recovery |

mod ahead;
mod commit;
mod journal;
#[cfg(test)]
mod tests;
mod tree;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use ahead::Ahead;
use commit::Committed;
use fs_err as fs;
use indexmap::IndexSet;
use journal::Journal;
use mlpkg_index::{Context, Error, Result};
use mlpkg_sources::{Cache, cache::CachedFile};
use mlpkg_system::{Reporter, directory::are_siblings, files, interrupt};
use tree::{JOURNAL, Tree};

pub use tree::WORK_FOLDER;

/// Not sorted: there are tens of thousands, and comparing paths is slow.
pub type Paths = IndexSet<PathBuf, foldhash::fast::RandomState>;

/// How many clashing files an error names.
const SHOWN_CLASHES: usize = 5;

/// Holds the tree's lock. Dropping it discards whatever was not committed.
pub struct Transaction {
    tree: Tree,
    added: Paths,
    /// The files that are still to come from the cache, by their position among the added ones.
    pending: BTreeMap<usize, CachedFile>,
    ahead: Option<Ahead>,
    /// Made even if no file goes into them.
    added_folders: BTreeSet<PathBuf>,
    removed: BTreeSet<PathBuf>,
    /// These folders, and their parents, stay when they end up empty.
    kept: Vec<PathBuf>,
    is_flushed: AtomicBool,
}

impl Transaction {
    /// Waits for the lock, and settles any commit that was cut short.
    pub fn begin(root: &Path, reporter: &dyn Reporter) -> Result<Self> {
        let waiting = || reporter.status(&format!("Waiting for another mlpkg to finish with {}", root.display()));
        let tree = Tree::lock(root, waiting).context(|| match has_journal(root) {
            true => format!("a change to {} was cut short, and cannot be undone", root.display()),
            false => format!("cannot write to {}", root.display()),
        })?;
        commit::recover(&tree, reporter)?;
        tree.clear()?;
        Ok(Self {
            tree,
            added: Paths::default(),
            pending: BTreeMap::new(),
            ahead: None,
            added_folders: BTreeSet::new(),
            removed: BTreeSet::new(),
            kept: vec![PathBuf::new()],
            is_flushed: AtomicBool::new(false),
        })
    }

    /// Makes the tree whole before it is read.
    pub fn settle(root: &Path, reporter: &dyn Reporter) -> Result<()> {
        match root.join(WORK_FOLDER).exists().then(|| Self::begin(root, reporter)) {
            // Without a journal it is whole, also for one who may not write there.
            Some(Err(error)) if has_journal(root) => Err(error),
            _ => interrupt::check(),
        }
    }

    pub fn root(&self) -> &Path {
        &self.tree.root
    }

    pub fn stage(&self) -> PathBuf {
        self.tree.stage()
    }

    pub fn staged(&self, path: &Path) -> PathBuf {
        self.tree.staged(path)
    }

    /// Returns where to write the file that will become `path`. A later file of the same path wins.
    pub fn add(&mut self, path: &Path) -> Result<PathBuf> {
        self.list(path)?;
        let staged = self.staged(path);
        if !files::parent(&staged).is_dir() {
            fs::create_dir_all(files::parent(&staged))?;
        }
        Ok(staged)
    }

    /// As `add`, for a file that `place_cached` will put there.
    pub fn add_cached(&mut self, path: &Path, file: &CachedFile) -> Result<()> {
        let position = self.list(path)?;
        self.pending.insert(position, *file);
        Ok(())
    }

    fn list(&mut self, path: &Path) -> Result<usize> {
        *self.is_flushed.get_mut() = false;
        let (position, is_new) = self.added.insert_full(path.to_owned());
        if !is_new {
            self.pending.remove(&position);
            files::if_present(fs::remove_file(self.staged(path)))?;
        }
        Ok(position)
    }

    /// Does the work of `place_cached` for files that will probably be added. It adds none of them.
    pub fn place_ahead(&mut self, cache: &Cache, files: Vec<(PathBuf, CachedFile)>) -> Result<()> {
        self.ahead = Some(Ahead::place(self.staged(Path::new(ahead::FOLDER)), cache, files)?);
        Ok(())
    }

    pub fn place_cached(&mut self, cache: &Cache) -> Result<()> {
        let mut pending = Vec::from_iter(std::mem::take(&mut self.pending));
        if let Some(mut ahead) = self.ahead.take() {
            pending.retain(|(position, file)| !ahead.confirm(&self.added[*position], file));
            ahead.join(&self.stage())?;
        }
        let pending = pending.into_iter().map(|(position, file)| (self.staged(&self.added[position]), file));
        cache.lend_all(&Vec::from_iter(pending))
    }

    /// Adds all that another program has written into the stage.
    pub fn add_staged(&mut self) -> Result<()> {
        let stage = self.stage();
        *self.is_flushed.get_mut() = false;
        for entry in walkdir::WalkDir::new(&stage).min_depth(1) {
            let entry = entry?;
            let path = entry.path().strip_prefix(&stage)?.to_owned();
            if entry.file_type().is_dir() {
                self.added_folders.insert(path);
            } else {
                self.added.insert(path);
            }
        }
        Ok(())
    }

    /// Only for a file that a receipt or a `RECORD` lists, or of a package that the user asked to replace.
    pub fn remove(&mut self, path: PathBuf) {
        self.removed.insert(path);
    }

    pub fn keep_folder(&mut self, folder: &Path) {
        self.kept.push(folder.to_owned());
    }

    pub fn added(&self) -> &Paths {
        &self.added
    }

    pub fn removed(&self) -> &BTreeSet<PathBuf> {
        &self.removed
    }

    /// Fills the staged `folder` with links to what will stay, so that it looks as it will after the commit.
    pub fn preview(&self, folder: &Path) -> Result<PathBuf> {
        fs::create_dir_all(self.staged(folder))?;
        for entry in files::if_present(fs::read_dir(self.tree.root.join(folder)))?.into_iter().flatten() {
            let path = folder.join(entry?.file_name());
            let real = self.tree.root.join(&path);
            let staged = self.staged(&path);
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

    /// Fails if the commit would overwrite a file that is not being removed, or reach outside the tree.
    pub fn check_room(&self) -> Result<()> {
        self.new_files(&self.absent_folders()?).map(drop)
    }

    /// Where a link to a folder is removed, what lies behind it is not this tree's.
    fn is_behind_removed_link(&self, path: &Path) -> bool {
        let is_removed_link = |folder: &Path| self.removed.contains(folder) && self.tree.root.join(folder).is_symlink();
        !self.removed.is_empty() && path.ancestors().skip(1).any(is_removed_link)
    }

    /// The directories on the way to the touched files that are not there. It fails if another leads out of the tree.
    fn absent_folders(&self) -> Result<HashSet<&OsStr>> {
        let touched = self.added.iter().chain(&self.removed).filter(|path| !self.is_behind_removed_link(path));
        let mut absent = HashSet::new();
        for folder in journal::folders_above(touched) {
            let real = self.tree.root.join(folder);
            let is_in_absent = folder.parent().is_some_and(|parent| absent.contains(parent.as_os_str()));
            if is_in_absent || real.symlink_metadata().is_err() {
                absent.insert(folder.as_os_str());
            } else {
                self.tree.require_inside(&real)?;
            }
        }
        Ok(absent)
    }

    /// The added files, without those whose very bytes lie in place already.
    fn new_files(&self, absent: &HashSet<&OsStr>) -> Result<Vec<&PathBuf>> {
        let root = &self.tree.root;
        let mut new = Vec::new();
        let mut clashes = Vec::new();
        let mut in_absent: Option<&Path> = None;
        for path in &self.added {
            if in_absent.is_some_and(|earlier| are_siblings(earlier, path))
                || absent.contains(files::parent(path).as_os_str())
            {
                in_absent = Some(path);
                new.push(path);
                continue;
            }
            let present = root.join(path);
            let is_leaving = |entry: walkdir::DirEntry| {
                entry.file_type().is_dir()
                    || entry.path().strip_prefix(root).is_ok_and(|path| self.removed.contains(path))
            };
            let mut entries = walkdir::WalkDir::new(&present).follow_root_links(false).into_iter().flatten();
            if self.is_behind_removed_link(path)
                || (!present.is_symlink() && entries.all(is_leaving))
                || self.removed.contains(path)
            {
                new.push(path);
            } else if !present.is_file() || files::hash(&present)? != files::hash(&self.staged(path))? {
                clashes.push(format!("{} was not put there by mlpkg, and no package lists it", path.display()));
            }
        }
        if clashes.is_empty() { Ok(new) } else { Err(Self::refusal(root, clashes)) }
    }

    /// For files that are in the way, each with its reason.
    pub fn refusal(root: &Path, clashes: Vec<String>) -> Error {
        let more = (clashes.len() > SHOWN_CLASHES).then(|| format!("and {} more", clashes.len() - SHOWN_CLASHES));
        Error::nothing_fits(format!("it would overwrite files in {}", root.display()))
            .because_of(clashes.into_iter().take(SHOWN_CLASHES).chain(more))
            .hint("move them away, or install into a directory of its own")
    }

    fn journal(&self) -> Result<Journal> {
        let root = &self.tree.root;
        let absent = self.absent_folders()?;
        let new = self.new_files(&absent)?;
        // A clone spares the hashing of each path.
        let add = if new.len() == self.added.len() { self.added.clone() } else { new.into_iter().cloned().collect() };
        let is_file = |path: &&PathBuf| {
            !self.is_behind_removed_link(path) && root.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir())
        };
        let remove = self.removed.iter().filter(is_file).cloned().collect();
        let mut folders = journal::folders_above(&add);
        folders.extend(self.added_folders.iter().map(PathBuf::as_path));
        let is_new = |folder: &&Path| {
            absent.contains(folder.as_os_str())
                || self.removed.contains(*folder)
                || self.is_behind_removed_link(folder)
                || !root.join(folder).is_dir()
        };
        let new_folders = folders.into_iter().filter(is_new).map(Path::to_owned).collect();
        Journal::new(&self.tree, remove, add, new_folders)
    }

    /// Waits until the staged files are on the disk, so that no power cut can leave them empty in place of the old ones.
    /// A commit does it, unless it was done beside other work.
    pub fn flush(&self) -> Result<()> {
        if !self.is_flushed.load(Ordering::Relaxed) {
            let staged = Vec::from_iter(self.added.iter().map(|path| self.staged(path)));
            files::flush_all(&self.tree.work, &staged)?;
            self.is_flushed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Changes all these environments or none, whatever stops it. Each is then ready for a further change.
    pub fn commit(transactions: &mut [&mut Self]) -> Result<Committed> {
        let committed = commit::run(transactions, &mut interrupt::check)?;
        for transaction in transactions {
            transaction.ahead = None;
            transaction.added.clear();
            transaction.added_folders.clear();
            transaction.removed.clear();
            // What cannot be removed now goes with the next transaction.
            let _ = transaction.tree.clear();
        }
        Ok(committed)
    }

    /// Takes away what a commit of this tree added. A file that has changed since stays.
    pub fn take_back(&mut self, committed: &Committed) -> Result<()> {
        if self.tree.journal().exists() {
            return Err(Error::failed("a later change is still to be undone"));
        }
        self.tree.clear()?;
        for journal in &committed.0 {
            journal.write(&self.tree)?;
            journal.undo(&self.tree)?;
        }
        Ok(())
    }
}

fn has_journal(root: &Path) -> bool {
    root.join(WORK_FOLDER).join(JOURNAL).exists()
}
