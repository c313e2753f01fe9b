//! A registry in a folder. Writers take turns under a lock file.

use std::{
    io::Read,
    path::{Path, PathBuf},
    time::SystemTime,
};

use fs_err as fs;
use mlpkg_index::{Context, Result, text};
use mlpkg_system::{
    access,
    files::{self, Access},
    interrupt, owned,
};
use tempfile::NamedTempFile;

use super::{Listed, Revision, Store};
use crate::layout;

pub(super) fn read(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let read = fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    Ok(files::if_present(read)?.map(|_| bytes))
}

pub(super) fn download(from: &Path, to: &Path, limit: u64, on_position: &dyn Fn(u64)) -> Result<()> {
    let mut position = 0;
    interrupt::copy(fs::File::open(from)?.take(limit.saturating_add(1)), fs::File::create(to)?, |count| {
        position += count;
        on_position(position);
    })
}

/// A temporary file beside `path`. Whoever can read the registry can read it too, whatever this user's umask.
fn new_file(registry: &Path, path: &Path) -> Result<NamedTempFile> {
    let mode_of = |name: &str| registry.join(name).metadata().ok().map(|found| access::mode(&found));
    let new_folders = Vec::from_iter(files::parent(path).ancestors().take_while(|folder| !folder.exists()));
    let file = files::temporary_in(files::parent(path))?;
    // A file system that keeps no modes has no umask to undo either.
    if let Some((for_files, for_folders)) = mode_of(layout::ROOT).zip(mode_of("metadata")) {
        let _ = access::set_mode(file.path(), for_files);
        for folder in new_folders {
            let _ = access::set_mode(folder, for_folders);
        }
    }
    Ok(file)
}

impl Store for PathBuf {
    fn lock(&self) -> Result<Option<std::fs::File>> {
        files::lock(&self.join(".lock"), Access::Exclusive, || {}).map(Some)
    }

    fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(files::if_present(fs::metadata(self.join(path)))?.map(|found| found.len()))
    }

    fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for entry in walkdir::WalkDir::new(self.join(folder)) {
            // Another writer's temporary file may go at any time.
            let found = entry.and_then(|entry| Ok((entry.metadata()?, entry))).map_err(std::io::Error::from);
            let Some((metadata, entry)) = files::if_present(found)?.filter(|(metadata, _)| !metadata.is_dir()) else {
                continue;
            };
            let path = text::join(entry.path().strip_prefix(self)?.iter().map(|part| part.display()), "/");
            listed.push(Listed { path, size: metadata.len(), modified: metadata.modified()?.try_into()? });
        }
        Ok(listed)
    }

    fn top_names(&self) -> Result<Vec<String>> {
        let entries = files::if_present(fs::read_dir(self))?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let to = self.join(path);
        new_file(self, &to)
            .and_then(|file| files::persist(file, bytes, &to))
            .context(|| format!("cannot write {}", to.display()))
    }

    fn put_file(&self, path: &str, file: &Path) -> Result<()> {
        let to = self.join(path);
        let mut copy = new_file(self, &to)?;
        interrupt::copy(fs::File::open(file)?, &mut copy, |_| {})?;
        copy.as_file().sync_data()?;
        copy.persist(to)?;
        Ok(())
    }

    fn create(&self, path: &str, bytes: &[u8]) -> Result<bool> {
        let is_free = self.size(path)?.is_none();
        is_free.then(|| self.put(path, bytes)).transpose().map(|_| is_free)
    }

    fn revision(&self, _path: &str) -> Result<Revision> {
        Ok(None)
    }

    fn replace(&self, path: &str, bytes: &[u8], _revision: &Revision) -> Result<bool> {
        self.put(path, bytes).map(|()| true)
    }

    fn delete(&self, path: &str) -> Result<()> {
        owned::remove_if(&self.join(path), |_| Ok(true)).map(drop)
    }

    fn touch(&self, path: &str) {
        let _ = std::fs::File::options()
            .append(true)
            .open(self.join(path))
            .and_then(|file| file.set_modified(SystemTime::now()));
    }
}
