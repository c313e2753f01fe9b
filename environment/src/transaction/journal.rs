//! The steps of one commit, as they are stored, taken and undone.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use foldhash::fast::RandomState;
use fs_err as fs;
use indexmap::IndexMap;
use mlpkg_index::{Context, Error, Result, text};
use mlpkg_system::{
    directory::{Directory, are_siblings},
    files, parallel,
};
use serde::{Deserialize, Serialize};

use super::{
    Paths, WORK_FOLDER,
    tree::{JOURNAL, Tree},
};

const FORMAT: u32 = 2;
/// How many files one thread looks at in a turn.
const SHARE: usize = 1000;
pub(super) const DECISION: &str = "mlpkg-committed-";

/// Each folder on the way to one of these paths.
pub(super) fn folders_above<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> BTreeSet<&'a Path> {
    let mut paths = Vec::from_iter(paths);
    paths.dedup_by(|one, other| are_siblings(one, other));
    let mut seen = HashSet::new();
    let mut folders = Vec::new();
    for parent in paths.into_iter().filter_map(|path| path.parent()) {
        for folder in parent.ancestors() {
            if !seen.insert(folder.as_os_str()) {
                break;
            }
            folders.push(folder);
        }
    }
    BTreeSet::from_iter(folders)
}

/// The environments of one command.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Group {
    pub(super) id: u64,
    pub(super) roots: Vec<PathBuf>,
}

impl Group {
    pub(super) fn decision(&self) -> PathBuf {
        let first = self.roots.first().map_or(Path::new(""), PathBuf::as_path);
        first.join(WORK_FOLDER).join(format!("{DECISION}{}.json", self.id))
    }

    /// One whose journal cannot be read may be waiting too.
    pub(super) fn is_awaited_by(&self, root: &Path) -> bool {
        match Journal::read(&root.join(WORK_FOLDER).join(JOURNAL)) {
            Ok(journal) => journal.is_some_and(|journal| journal.group.as_ref() == Some(self)),
            Err(_) => true,
        }
    }

    /// Deletes the decision once no environment needs it.
    pub(super) fn close(&self) {
        if !self.roots.iter().any(|root| self.is_awaited_by(root)) {
            let _ = std::fs::remove_file(self.decision());
        }
    }
}

/// Tells a staged file from any other that has since come to lie at its path.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Identity(u64, SystemTime);

impl Identity {
    fn of(path: &Path) -> Option<Self> {
        Self::within(&Directory::open(files::parent(path))?, path)
    }

    fn within(folder: &Directory, path: &Path) -> Option<Self> {
        let status = folder.status_of(path.file_name()?)?;
        Some(Self(status.size, status.modified))
    }
}

/// How the added files get from the stage to their places.
pub(super) struct Moves<'a> {
    /// Files, and whole folders.
    renamed: Vec<&'a Path>,
    /// The new folders that are not among those.
    made: Vec<&'a Path>,
    /// Those whose entries change.
    pub(super) changed_folders: BTreeSet<&'a Path>,
}

/// All paths are relative to the root.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Journal {
    format: u32,
    /// Moved to `backup/`, each under its position in this list.
    remove: Vec<PathBuf>,
    /// Moved in from `stage/`.
    add: Paths,
    new_folders: Paths,
    /// Format 1 has none.
    #[serde(default)]
    identities: IndexMap<PathBuf, Identity, RandomState>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) group: Option<Group>,
}

impl Journal {
    pub(super) fn new(tree: &Tree, remove: Vec<PathBuf>, add: Paths, new_folders: Paths) -> Result<Self> {
        let paths = Vec::from_iter(&add);
        let runs = paths.chunk_by(|one, other| are_siblings(one, other)).flat_map(|run| run.chunks(SHARE));
        let identities = parallel::map(&Vec::from_iter(runs), |run| {
            let folder = Directory::open(files::parent(&tree.staged(run[0])));
            let identified = |path: &&PathBuf| Some(((*path).clone(), Identity::within(folder.as_ref()?, path)?));
            Ok(Vec::from_iter(run.iter().filter_map(identified)))
        })?;
        let identities = identities.into_iter().flatten().collect();
        Ok(Self { format: FORMAT, remove, add, new_folders, identities, group: None })
    }

    pub(super) fn read(file: &Path) -> Result<Option<Self>> {
        let Some(bytes) = files::if_present(fs::read(file))? else { return Ok(None) };
        let journal: Self = text::from_versioned_json(&bytes, FORMAT)?;
        let is_inside = |path: &&PathBuf| {
            !path.starts_with(WORK_FOLDER) && path.components().all(|part| matches!(part, Component::Normal(_)))
        };
        match journal.remove.iter().chain(&journal.add).chain(&journal.new_folders).find(|path| !is_inside(path)) {
            Some(path) => Err(Error::failed(format!("its journal names {}, which lies outside it", path.display()))
                .hint(format!("mlpkg writes no such journal; delete {}", file.display()))),
            None => Ok(Some(journal)),
        }
    }

    pub(super) fn write(&self, tree: &Tree) -> Result<()> {
        let draft = tree.work.join(super::tree::DRAFT);
        fs::create_dir_all(tree.backups())?;
        fs::write(&draft, serde_json::to_vec(self)?)?;
        files::flush(&draft)?;
        fs::rename(draft, tree.journal())?;
        files::flush(&tree.work)
    }

    /// Whether the file at `base/path` is the one that was staged.
    fn is_staged_file(&self, base: &Path, path: &Path) -> bool {
        let found = Identity::of(&base.join(path));
        self.add.contains(path)
            && found.is_some()
            && self.identities.get(path).is_none_or(|own| found.as_ref() == Some(own))
    }

    /// The new folders under `base` that one rename can move: no load check or other program has left a file in them.
    /// Windows renames no folder while a virus scanner has one of its files open.
    fn whole_folders(&self, base: &Path, is_own_file: &(dyn Fn(&Path) -> bool + Sync)) -> BTreeSet<&Path> {
        let is_listed = |entry: walkdir::Result<walkdir::DirEntry>| {
            let Ok(entry) = entry else { return false };
            let Ok(path) = entry.path().strip_prefix(base) else { return false };
            if entry.file_type().is_dir() { self.new_folders.contains(path) } else { is_own_file(path) }
        };
        let is_whole = |top: &&Path| {
            !cfg!(windows)
                && !base.join(top).is_symlink()
                && walkdir::WalkDir::new(base.join(top)).into_iter().all(is_listed)
        };
        let tops = self.new_folders.iter().filter(|folder| !self.new_folders.contains(files::parent(folder)));
        let tops = Vec::from_iter(tops.map(PathBuf::as_path));
        let whole = parallel::map(&tops, |top| Ok(is_whole(top).then_some(*top)));
        whole.into_iter().flatten().flatten().collect()
    }

    pub(super) fn moves(&self, tree: &Tree) -> Moves<'_> {
        let whole = self.whole_folders(&tree.stage(), &|path| self.add.contains(path));
        let mut moved_along: HashSet<&Path> = whole.iter().copied().collect();
        let mut made = Vec::new();
        // Each comes after its parent.
        for folder in self.new_folders.iter().map(PathBuf::as_path) {
            if moved_along.contains(folder) || moved_along.contains(files::parent(folder)) {
                moved_along.insert(folder);
            } else {
                made.push(folder);
            }
        }
        // Loose files go first: without its `pyvenv.cfg`, a venv's `bin/python` would pass for the base Python.
        let added = Vec::from_iter(self.add.iter().map(PathBuf::as_path));
        let runs = added.chunk_by(|one, other| are_siblings(one, other));
        let loose = runs.filter(|run| !moved_along.contains(files::parent(run[0]))).flatten().copied();
        let renamed = loose.chain(whole).collect();
        Moves { renamed, made, changed_folders: folders_above(self.remove.iter().chain(&self.add)) }
    }

    /// Folders that end up empty are removed, except `keep` and their parents.
    pub(super) fn apply(
        &self,
        tree: &Tree,
        moves: &Moves<'_>,
        keep: &[PathBuf],
        before_step: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        for (position, path) in self.remove.iter().enumerate() {
            before_step()?;
            let moved = tree.rename(&tree.root.join(path), &tree.backup(position));
            if cfg!(windows) {
                moved.hint("close the programs that have this file open, then run the command again")?;
            } else {
                moved?;
            }
        }
        let folders = folders_above(&self.remove).into_iter();
        let is_kept = |folder: &&Path| keep.iter().any(|kept| kept.starts_with(folder));
        tree.remove_if_empty(folders.filter(|folder| !is_kept(folder)).collect());

        for path in &moves.renamed {
            before_step()?;
            tree.rename(&tree.staged(path), &tree.root.join(path))?;
        }
        for folder in &moves.made {
            fs::create_dir_all(tree.root.join(folder))?;
        }
        before_step()
    }

    /// Safe to repeat, and to cut short in turn: where each file lies tells which steps were taken. Returns the paths
    /// where something else has come to lie since, which stays.
    pub(super) fn undo(&self, tree: &Tree) -> Result<BTreeSet<&Path>> {
        let left = self.undo_steps(tree)?;
        fs::remove_file(tree.journal())?;
        Ok(left)
    }

    pub(super) fn undo_steps(&self, tree: &Tree) -> Result<BTreeSet<&Path>> {
        let is_there = |path: PathBuf| path.symlink_metadata().is_ok();
        // This needs no room on the disk, as making their folders again would.
        let whole = self.whole_folders(&tree.root, &|path| self.is_staged_file(&tree.root, path));
        for folder in whole.into_iter().filter(|folder| !is_there(tree.staged(folder))) {
            tree.rename(&tree.root.join(folder), &tree.staged(folder))?;
        }
        let mut left = BTreeSet::new();
        for path in self.add.iter().filter(|path| !is_there(tree.staged(path))) {
            if self.is_staged_file(&tree.root, path) {
                tree.rename(&tree.root.join(path), &tree.staged(path))?;
            } else if is_there(tree.root.join(path)) {
                left.insert(path.as_path());
            }
        }
        tree.remove_if_empty(self.new_folders.iter().map(PathBuf::as_path).collect());
        for (position, path) in self.remove.iter().enumerate().filter(|(position, _)| is_there(tree.backup(*position)))
        {
            if is_there(tree.root.join(path)) {
                left.insert(path);
            } else {
                tree.rename(&tree.backup(position), &tree.root.join(path))?;
            }
        }
        Ok(left)
    }
}
