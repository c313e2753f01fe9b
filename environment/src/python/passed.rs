//! Remembers a load check that passed, for as long as nothing that it read has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fs::Metadata,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Host, Result, Sha256};
use mlpkg_sources::{Cache, cache::Area};
use mlpkg_system::{
    files::{self, Canonical, file_name},
    parallel,
    python::Interpreter,
};
use serde::{Deserialize, Serialize};

use crate::WORK_FOLDER;

/// A shell changes these by itself. Any other variable may steer a package.
const BOOKKEEPING: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];
/// Small files are told by their contents, so that equal ones in two environments match.
const MAX_HASHED_SIZE: u64 = 256 << 10;

#[derive(PartialEq, Serialize, Deserialize)]
enum State {
    Contents(Sha256),
    /// The size, the inode and the time of change, which no program can set.
    Metadata(u64, u64, (i64, i64)),
    Names(Sha256),
    Absent,
}

impl State {
    fn of(path: &Path) -> Self {
        let read = || {
            let metadata = path.metadata().ok()?;
            if metadata.is_dir() {
                let names = path.read_dir().ok()?.flatten().map(|entry| entry.file_name());
                let names = BTreeSet::from_iter(names.filter(|name| name != "__pycache__" && name != WORK_FOLDER));
                return Some(Self::Names(Sha256::of(format!("{names:?}"))));
            }
            if metadata.is_file() && metadata.len() <= MAX_HASHED_SIZE {
                return Some(Self::Contents(Sha256::of(std::fs::read(path).ok()?)));
            }
            Some(Self::of_metadata(&metadata))
        };
        read().unwrap_or(Self::Absent)
    }

    #[cfg(unix)]
    fn of_metadata(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self::Metadata(metadata.len(), metadata.ino(), (metadata.ctime(), metadata.ctime_nsec()))
    }

    /// Checks are remembered only on Linux.
    #[cfg(not(unix))]
    fn of_metadata(metadata: &Metadata) -> Self {
        Self::Metadata(metadata.len(), 0, (0, 0))
    }
}

/// One load check, as told from all others by what is known before it runs.
pub(super) struct Passed<'a> {
    cache: &'a Cache,
    interpreter: &'a Interpreter,
    key: Sha256,
}

impl<'a> Passed<'a> {
    /// `sites` are the folders that the check imports from.
    pub(super) fn new(
        cache: &'a Cache,
        interpreter: &'a Interpreter,
        sites: &[&Path],
        checks: &impl Serialize,
        machine: &Host,
    ) -> Result<Self> {
        let variables = env::vars_os().filter(|(name, _)| BOOKKEEPING.iter().all(|own| name != own));
        let variables = BTreeSet::from_iter(variables.map(|pair| format!("{pair:?}")));
        // A library that appears in one of these may take the place of one that was loaded.
        let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let searched = env::split_paths(&searched).chain(["/etc/ld.so.cache".into(), "/etc/ld.so.preload".into()]);
        let facts = (
            include_str!("scripts/load_check.py"),
            interpreter.executable.canonical()?,
            sites.iter().map(|site| contents_of(site)).collect::<Result<Vec<_>>>()?,
            checks,
            machine,
            variables,
            Vec::from_iter(searched.map(|path| State::of(&path))),
        );
        Ok(Self { cache, interpreter, key: Sha256::of(serde_json::to_vec(&facts)?) })
    }

    pub(super) fn still_holds(&self) -> bool {
        let Some(read) = self.cache.recall::<BTreeMap<PathBuf, State>>(Area::LoadChecks, self.key) else {
            return false;
        };
        let same = parallel::map(&Vec::from_iter(read), |(path, state)| {
            Ok(State::of(&self.interpreter.prefix.join(path)) == *state)
        });
        same.is_ok_and(|same| !same.contains(&false))
    }

    /// `read` is all that the check opened, listed or looked for. What lies in `scratch` was made for it.
    pub(super) fn remember(&self, read: &[PathBuf], scratch: &Path) -> Result<()> {
        let Interpreter { prefix, sites, .. } = self.interpreter;
        // The key covers the staged files, by the hashes in their `RECORD`.
        let passed_over = [prefix.join(WORK_FOLDER), scratch.canonical()?];
        let is_kept = |path: &PathBuf| {
            // Resolving a path looks at each directory on its way, whatever else that holds.
            let is_on_the_way = passed_over.iter().any(|folder| folder.starts_with(path));
            !is_on_the_way && !is_the_kernels(path) && !passed_over.iter().any(|folder| path.starts_with(folder))
        };
        let mut paths = BTreeSet::from_iter(read.iter().map(|path| files::real(path)).filter(is_kept));
        // Native code reads its package's files unseen, so all of those count.
        let package_of = |path: &PathBuf| {
            sites.iter().find_map(|site| Some(site.join(path.strip_prefix(site).ok()?.iter().next()?)))
        };
        for package in BTreeSet::from_iter(paths.iter().filter_map(package_of)) {
            let entries =
                walkdir::WalkDir::new(package).into_iter().filter_entry(|entry| entry.file_name() != "__pycache__");
            paths.extend(entries.flatten().map(walkdir::DirEntry::into_path));
        }
        let states = paths.iter().map(|path| (path.strip_prefix(prefix).unwrap_or(path), State::of(path)));
        self.cache.remember(Area::LoadChecks, self.key, &BTreeMap::from_iter(states))
    }
}

/// The host's facts stand for these. `/dev/shm` holds ordinary files, and on clusters whole environments.
fn is_the_kernels(path: &Path) -> bool {
    ["/dev", "/proc", "/sys"].iter().any(|folder| path.starts_with(folder)) && !path.starts_with("/dev/shm")
}

/// The names in a site folder, with a digest of each distribution's files and of each `.pth` file.
fn contents_of(site: &Path) -> Result<BTreeMap<String, (Sha256, bool)>> {
    let mut contents = BTreeMap::new();
    for entry in files::if_present(fs::read_dir(site))?.into_iter().flatten() {
        let path = entry?.path();
        if file_name(&path) == "__pycache__" {
            continue;
        }
        let is_pth = path.extension().is_some_and(|kind| kind == "pth");
        let text = std::fs::read(if is_pth { path.clone() } else { path.join("RECORD") }).unwrap_or_default();
        // Scripts lie outside it, and differ by the path of their Python.
        let lines = text.split_inclusive(|byte| *byte == b'\n').filter(|line| is_pth || !line.starts_with(b"../"));
        // A link leads to what is installed already, which may have strayed from its `RECORD`.
        contents.insert(file_name(&path).to_owned(), (Sha256::of(Vec::from_iter(lines).concat()), path.is_symlink()));
    }
    Ok(contents)
}
