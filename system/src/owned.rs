//! The rule of ownership outside environments: mlpkg deletes only where a record shows that it made the file.
//!
//! Clippy keeps the other crates from the plain calls that delete. Environments change through their transaction.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use fs_err as fs;
use mlpkg_index::{Error, Result};
use tempfile::TempDir;

use crate::{access, files};

/// The directories whose contents are mlpkg's, with their links resolved.
static CLAIMED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn note_claimed(directory: &Path) {
    CLAIMED.lock().unwrap_or_else(PoisonError::into_inner).push(files::real(directory));
}

/// Whether `directory` is free, or the file `record` shows that mlpkg made it.
pub fn is_claimable(directory: &Path, record: &Path) -> bool {
    // The record is written first, so it is looked for last.
    let is_free =
        directory.symlink_metadata().is_err() || directory.read_dir().is_ok_and(|mut all| all.next().is_none());
    let is_another_users = directory.symlink_metadata().is_ok_and(|found| !access::is_own(&found));
    !directory.is_symlink() && !is_another_users && (is_free || record.is_file())
}

/// Takes `directory` for mlpkg's own files, and writes `record` with `text` so that later runs know it.
pub fn claim(directory: &Path, record: &Path, text: &str) -> Result<()> {
    if !is_claimable(directory, record) {
        return Err(not_own(directory));
    }
    if !record.is_file() {
        fs::create_dir_all(files::parent(record))?;
        fs::write(record, text)?;
    }
    note_claimed(directory);
    Ok(())
}

/// A new directory in the system's temporary one, which only this user can enter.
pub fn temporary_dir() -> Result<TempDir> {
    let directory = TempDir::with_prefix("mlpkg-")?;
    access::set_mode(directory.path(), 0o700)?;
    note_claimed(directory.path());
    Ok(directory)
}

/// Deletes a file or a tree, if there is one, in a claimed directory. No link leads it out of there.
pub fn remove(path: &Path) -> Result<()> {
    let Some(metadata) = files::if_present(fs::symlink_metadata(path))? else { return Ok(()) };
    let real = files::real(files::parent(path)).join(path.file_name().ok_or_else(|| not_own(path))?);
    if !CLAIMED.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|claimed| real.starts_with(claimed)) {
        return Err(not_own(path));
    }
    let removed = if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    files::if_present(removed).map(drop)
}

/// Deletes the file at `path` if `is_own` knows it by its name and contents. Returns whether it did.
pub fn remove_if(path: &Path, is_own: impl FnOnce(&Path) -> Result<bool>) -> Result<bool> {
    if !path.is_file() || !is_own(path)? {
        return Ok(false);
    }
    Ok(files::if_present(fs::remove_file(path))?.is_some())
}

/// Fails if there is a file at `path` that `is_own` does not know. It goes before writing there.
pub fn require_replaceable(path: &Path, is_own: impl FnOnce(&Path) -> Result<bool>) -> Result<()> {
    if path.symlink_metadata().is_err() || (path.is_file() && is_own(path)?) {
        return Ok(());
    }
    Err(not_own(path))
}

pub fn not_own(path: &Path) -> Error {
    Error::failed(format!("{} is in the way, and mlpkg did not make it", path.display()))
        .hint("move it away, then run the command again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lies_in_a_claimed_directory_is_removed() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().join(path);
        files::write_atomically(&at("theirs/file"), b"").unwrap();
        claim(&at("theirs"), &at("theirs.lock"), "").unwrap_err();
        remove(&at("theirs/file")).unwrap_err();

        claim(&at("own"), &at("own.lock"), "").unwrap();
        files::write_atomically(&at("own/inner/file"), b"").unwrap();
        remove(&at("own/../theirs/file")).unwrap_err();
        #[cfg(unix)]
        {
            std::os::unix::fs::symlink(at("theirs"), at("own/link")).unwrap();
            remove(&at("own/link/file")).unwrap_err();
        }
        remove(&at("own")).unwrap();
        assert!(at("theirs/file").exists() && !at("own").exists());
    }
}
