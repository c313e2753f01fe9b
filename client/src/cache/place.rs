//! Takes cached files to where they are wanted.

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{RelativePath, Result};
use mlpkg_registry::{files::file_name, interrupt, parallel};

use super::{BATCH, Cache, CachedFile, Tree, folder_of, is_library, set_mode, soundness::LARGE_SIZE};
use crate::build::layout;

/// Places files on one file system.
pub(crate) struct Placer<'a> {
    cache: &'a Cache,
    /// A reflink that fails costs as much as a small copy, so it is not tried again.
    has_reflinks: bool,
}

impl Placer<'_> {
    /// Puts a cached file at `to`: by reflink, else by a read-only hard link if it is a large library, else by copy.
    pub(crate) fn place(&mut self, file: &CachedFile, to: &Path) -> Result<()> {
        interrupt::check()?;
        let from = self.cache.path_of(file);
        self.has_reflinks = self.has_reflinks && reflink_copy::reflink(&from, to).is_ok();
        if !self.has_reflinks {
            let is_native = is_library(file_name(to)) || file_name(to).ends_with(".jar");
            if file.size >= LARGE_SIZE && is_native && std::fs::hard_link(&from, to).is_ok() {
                self.cache.note_linked(file);
                return Ok(());
            }
            fs::copy(&from, to)?;
        }
        set_mode(to, if file.executable { 0o755 } else { 0o644 })
    }
}

impl Cache {
    pub(crate) fn placer(&self) -> Placer<'_> {
        Placer { cache: self, has_reflinks: true }
    }

    pub(crate) fn place_all(&self, files: &[(PathBuf, CachedFile)]) -> Result<()> {
        let place_batch = |batch: &&[(PathBuf, CachedFile)]| {
            let mut placer = self.placer();
            batch.iter().try_for_each(|(to, file)| placer.place(file, to))
        };
        parallel::map(&Vec::from_iter(files.chunks(BATCH)), place_batch).map(drop)
    }

    /// Writes `tree` out at the paths that `to` gives.
    pub(crate) fn place_tree(&self, tree: &Tree, mut to: impl FnMut(&RelativePath) -> Result<PathBuf>) -> Result<()> {
        let mut placer = self.placer();
        for path in tree.paths() {
            // Only a link to a file of the same folder stays one, so nothing is ever written through a link.
            let (Some(file), at) = (tree.file(path), to(path)?) else { continue };
            layout::make_parent(&at)?;
            match tree.links.get(path).filter(|target| cfg!(unix) && folder_of(target) == folder_of(path)) {
                Some(target) => layout::link(&at.with_file_name(target.file_name()), &at)?,
                None => placer.place(file, &at)?,
            }
        }
        Ok(())
    }
}
