//! An environment may edit a small file that it has as a hard link. A backup then mends the cache, with no download.
//!
//! It is a tar of an archive's small files, each named by its hash, and lies beside the archive's list.

use std::{
    collections::HashSet,
    io::{BufReader, BufWriter, Write},
    path::PathBuf,
    sync::atomic::Ordering,
};

use fs_err as fs;
use mlpkg_index::{Result, Sha256};
use mlpkg_system::{files, interrupt, link::LARGE_SIZE, parallel};

use super::{Area, Cache, CachedFile};

const BUFFER_SIZE: usize = 256 << 10;

impl Cache {
    fn backup_of(&self, archive: Sha256) -> PathBuf {
        self.root.join(Area::Trees.name()).join(archive.to_string())
    }

    /// For archives that were just placed, before their environment is handed over.
    pub fn back_up(&self, archives: &[Sha256]) {
        if self.has_lent.load(Ordering::Relaxed) && !self.is_temporary() {
            let missing = Vec::from_iter(archives.iter().filter(|archive| !self.backup_of(**archive).exists()));
            // Without one, an edit only costs a download.
            let _ = parallel::map(&missing, |archive| self.write_backup(**archive));
        }
    }

    fn write_backup(&self, archive: Sha256) -> Result<()> {
        let Some(tree) = self.listed_tree(archive) else { return Ok(()) };
        let temporary = files::temporary_in(self.scratch.path())?;
        let mut backup = tar::Builder::new(BufWriter::with_capacity(BUFFER_SIZE, temporary));
        for file in tree.files.values().filter(|file| file.size < LARGE_SIZE) {
            interrupt::check()?;
            let bytes = fs::read(self.path_of(file))?;
            let mut header = tar::Header::new_ustar();
            header.set_size(bytes.len() as u64);
            backup.append_data(&mut header, file.sha256.to_string(), &bytes[..])?;
        }
        let mut written = backup.into_inner()?;
        written.flush()?;
        written.into_parts().0.persist(self.backup_of(archive))?;
        Ok(())
    }

    /// Each is hashed on its way in, so a damaged backup brings nothing wrong. The environment keeps its edited file.
    pub(super) fn restore(&self, archive: Sha256, lost: &[&CachedFile]) -> Result<()> {
        let mut names: HashSet<Vec<u8>> = lost.iter().map(|file| file.sha256.to_string().into_bytes()).collect();
        let mut backup = tar::Archive::new(BufReader::new(fs::File::open(self.backup_of(archive))?));
        for entry in backup.entries_with_seek()? {
            let mut entry = entry?;
            if names.remove(&*entry.path_bytes()) {
                self.store(&mut entry, false)?;
            }
        }
        Ok(())
    }
}
