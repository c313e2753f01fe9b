//! A registry in a folder. Writers take turns under a lock file.

use std::{
    io::Read,
    path::{Path, PathBuf},
    time::SystemTime,
};

use fs_err as fs;
use mlpkg_index::{Result, text};

use super::{Listed, Revision, Store};
use crate::{
    files::{self, Access},
    interrupt,
};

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

    fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        files::write_atomically(&self.join(path), bytes)
    }

    fn put_file(&self, path: &str, file: &Path) -> Result<()> {
        let to = self.join(path);
        // A copy gets this user's usual permissions, whatever the program that made the file gave it.
        let mut copy = files::temporary_in(to.parent().unwrap_or(self))?;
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
        files::if_present(fs::remove_file(self.join(path))).map(drop)
    }

    fn touch(&self, path: &str) {
        let _ = std::fs::File::options()
            .append(true)
            .open(self.join(path))
            .and_then(|file| file.set_modified(SystemTime::now()));
    }
}
