//! Files that the user keeps: settings, profiles, projects. A rewrite changes their contents and nothing else.

use std::{
    io::{Seek, Write},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Context, Result};
use tempfile::NamedTempFile;

use crate::{files, link, owned};

/// Host files, specs and settings are a few kilobytes.
const MAX_SIZE: u64 = 1 << 20;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    files::read_at_most(path, MAX_SIZE)
}

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    path.exists().then(|| read(path)).transpose()
}

/// Gives the file these contents. It keeps its mode, owner, attributes and links of both kinds.
pub fn rewrite(path: &Path, bytes: &[u8]) -> Result<()> {
    let real = files::real(path);
    if real.symlink_metadata().is_err() {
        return files::write_atomically(&real, bytes);
    }
    let write = || {
        // This also follows a link that leads to no file yet, and fails on a read-only file.
        let file = fs::OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
        let real = files::real(path);
        match twin_of(&real) {
            Some(twin) => files::persist(twin, bytes, &real),
            None => write_in_place(file, &fs::read(&real)?, bytes),
        }
    };
    write().context(|| format!("cannot write {}", path.display()))
}

/// An empty file that a rename can put in the place of `path` with no loss, if there can be one.
#[cfg(unix)]
fn twin_of(path: &Path) -> Option<NamedTempFile> {
    use std::os::unix::fs::{MetadataExt, fchown};
    let attributes = |path: &Path| {
        let mut names = vec![0_u8; 4096];
        let length = rustix::fs::listxattr(path, &mut names[..]).unwrap_or_default();
        names[..length].to_vec()
    };
    let old = path.metadata().ok()?;
    let folder = files::parent(path);
    // A file that is mounted by itself, as in a container, cannot be renamed over.
    if old.nlink() > 1 || old.dev() != folder.metadata().ok()?.dev() {
        return None;
    }
    let twin = tempfile::Builder::new().prefix(files::TEMPORARY).tempfile_in(folder).ok()?;
    fchown(twin.as_file(), Some(old.uid()), Some(old.gid())).ok()?;
    twin.as_file().set_permissions(old.permissions()).ok()?;
    let has_list = attributes(path).split(|byte| *byte == 0).any(|name| name.starts_with(b"system."));
    (!has_list && attributes(path) == attributes(twin.path())).then_some(twin)
}

#[cfg(not(unix))]
fn twin_of(_: &Path) -> Option<NamedTempFile> {
    None
}

/// Room is taken first, and the text goes in with one call. Until the file is cut to length, it ends in blank lines.
fn write_in_place(mut file: fs::File, old: &[u8], new: &[u8]) -> Result<()> {
    let mut padded = new.to_vec();
    padded.resize(old.len().max(new.len()), b'\n');
    file.seek(std::io::SeekFrom::End(0))?;
    if let Err(error) = file.write_all(&vec![b'\n'; padded.len() - old.len()]) {
        file.set_len(old.len() as u64)?;
        return Err(error.into());
    }
    file.rewind()?;
    file.write_all(&padded)?;
    file.set_len(new.len() as u64)?;
    Ok(file.sync_data()?)
}

/// Changes to several files. Dropping it takes them back, unless they were kept.
#[derive(Default)]
pub struct Edits {
    /// Each file as it was before the first change to it.
    before: Vec<(PathBuf, Option<Vec<u8>>)>,
}

impl Edits {
    /// `None` deletes the file, which the caller knows for mlpkg's own.
    pub fn set(&mut self, path: &Path, contents: Option<&[u8]>) -> Result<()> {
        let old = read_if_present(path)?;
        if old.as_deref() == contents {
            return Ok(());
        }
        if self.before.iter().all(|(known, _)| known != path) {
            self.before.push((path.to_owned(), old));
        }
        put(path, contents)
    }

    /// For a file of mlpkg's own. Another hard link to it, as in a copied environment, keeps the old contents.
    pub fn set_own(&mut self, path: &Path, contents: &[u8]) -> Result<()> {
        if link::names_of(path) > Some(1) {
            files::write_atomically(path, &read(path)?)?;
        }
        self.set(path, Some(contents))
    }

    /// Returns whether any file now differs from what it was.
    pub fn keep(mut self) -> bool {
        let before = std::mem::take(&mut self.before);
        before.into_iter().any(|(path, old)| read_if_present(&path).ok() != Some(old))
    }
}

impl Drop for Edits {
    fn drop(&mut self) {
        for (path, old) in self.before.iter().rev() {
            // The error that led here is the one to report.
            let _ = put(path, old.as_deref());
        }
    }
}

fn put(path: &Path, contents: Option<&[u8]>) -> Result<()> {
    match contents {
        Some(bytes) => rewrite(path, bytes),
        // A link to it is the user's, and stays.
        None => owned::remove_if(&files::real(path), |_| Ok(true)).map(drop),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{MetadataExt, chown, symlink};

    use super::*;
    use crate::access;

    #[test]
    fn a_rewrite_keeps_mode_owner_and_links() {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        fs::write(at("file"), "old").unwrap();
        access::set_mode(&at("file"), 0o640).unwrap();
        if access::user() == 0 {
            chown(at("file"), Some(1234), Some(5678)).unwrap();
        }
        let rights = || at("file").metadata().map(|found| (found.mode(), found.uid(), found.gid())).unwrap();
        let before = rights();
        symlink("file", at("soft")).unwrap();
        rewrite(&at("soft"), b"renamed").unwrap();
        assert_eq!((rights(), at("soft").is_symlink(), read(&at("file")).unwrap()), (before, true, b"renamed".into()));

        fs::hard_link(at("file"), at("hard")).unwrap();
        for text in ["longer than before", "short"] {
            rewrite(&at("soft"), text.as_bytes()).unwrap();
            assert_eq!((rights(), read(&at("hard")).unwrap()), (before, text.into()));
        }

        symlink("later", at("dangling")).unwrap();
        rewrite(&at("dangling"), b"new").unwrap();
        assert_eq!((at("dangling").is_symlink(), read(&at("later")).unwrap()), (true, b"new".into()));
    }
}
