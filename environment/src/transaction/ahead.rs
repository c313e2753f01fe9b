//! Cached files that are put in place on a guess, before it is known what a change adds.
//!
//! They lie apart from the staged files, so nothing reads or writes them. Only those that prove right join the stage.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use fs_err as fs;
use mlpkg_index::{Error, Result, text};
use mlpkg_sources::{Cache, cache::CachedFile};

use super::journal::folders_above;

/// In the stage. No wheel may put a file there.
pub(super) const FOLDER: &str = ".mlpkg-ahead";

pub(super) struct Ahead {
    folder: PathBuf,
    /// Those that have not proved right so far, by their path in the environment.
    guesses: HashMap<OsString, CachedFile>,
}

impl Ahead {
    /// No two of `files` have one path.
    pub(super) fn place(folder: PathBuf, cache: &Cache, files: Vec<(PathBuf, CachedFile)>) -> Result<Self> {
        cache.lend_all(&Vec::from_iter(files.iter().map(|(path, file)| (folder.join(path), *file))))?;
        tracing::debug!("placed {} ahead", text::count(files.len(), "file"));
        let guesses = HashMap::from_iter(files.into_iter().map(|(path, file)| (path.into_os_string(), file)));
        Ok(Self { folder, guesses })
    }

    /// Whether `file` lies here for `path`. If so, it will join the stage.
    pub(super) fn confirm(&mut self, path: &Path, file: &CachedFile) -> bool {
        self.guesses.get(path.as_os_str()) == Some(file) && self.guesses.remove(path.as_os_str()).is_some()
    }

    /// Deletes the wrong guesses, and moves the rest into `stage`.
    pub(super) fn join(self, stage: &Path) -> Result<()> {
        let wrong = Vec::from_iter(self.guesses.into_keys().map(PathBuf::from));
        for path in &wrong {
            fs::remove_file(self.folder.join(path))?;
        }
        // Python would import an empty directory. The deepest go first.
        for folder in folders_above(&wrong).into_iter().rev() {
            let _ = std::fs::remove_dir(self.folder.join(folder));
        }
        if self.folder.exists() { merge(&self.folder, stage) } else { Ok(()) }
    }
}

fn merge(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)?.collect::<Result<Vec<_>, _>>()? {
        let place = to.join(entry.file_name());
        if entry.file_type()?.is_dir() && place.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            merge(&entry.path(), &place)?;
        } else if place.symlink_metadata().is_ok() {
            return Err(Error::failed(format!("{} is both a file and a directory", place.display())));
        } else {
            fs::rename(entry.path(), place)?;
        }
    }
    Ok(fs::remove_dir(from)?)
}
