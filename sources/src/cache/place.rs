//! Takes cached files to where they are wanted.

use std::path::{Path, PathBuf};

use mlpkg_index::{Error, RelativePath, Result, Sha256};
use mlpkg_inspect::is_library;
use mlpkg_system::{
    access::set_mode,
    copy,
    files::{self, file_name},
    interrupt,
    link::{self, LARGE_SIZE, LinkMode, Linker, Placed},
    parallel,
};

use super::{
    Area, Cache, CachedFile, Tree, batches, folder_of,
    soundness::{is_sealed, put_seal},
};

/// Places files on one file system.
pub struct Placer<'a> {
    cache: &'a Cache,
    linker: Linker,
}

/// Nobody edits such a file, as they may a script or a data set.
fn is_compiled(file: &CachedFile, to: &Path) -> bool {
    let kind = to.extension().unwrap_or_default();
    is_library(file_name(to))
        || ["a", "bc", "jar"].iter().any(|own| kind == *own)
        || (file.executable && kind.is_empty())
}

impl Placer<'_> {
    /// Puts a cached file at `to`. Only a large compiled file may become a hard link, which is read-only.
    pub fn place(&mut self, file: &CachedFile, to: &Path) -> Result<()> {
        interrupt::check()?;
        let from = self.cache.path_of(file);
        let is_large = file.size >= LARGE_SIZE;
        let is_native = is_compiled(file, to);
        let is_own = from.starts_with(&self.cache.root);
        let may_link = is_large && is_native && is_own && from.metadata().is_ok_and(|found| is_sealed(&found));
        let _turn = may_link.then(|| self.cache.prepare_link(file, self.linker.mode())).transpose()?;
        if self.linker.place(&from, to, may_link)? == Placed::Apart {
            set_mode(to, if file.executable { 0o755 } else { 0o644 })?;
        }
        // An environment that has a link to it may have written to it since it was hashed.
        if is_large && !self.cache.is_unchanged(file) && files::hash(to)?.0 != file.sha256 {
            return Err(Error::failed(format!("{} changed in the cache as it was being installed", file_name(to)))
                .hint("run the command again"));
        }
        Ok(())
    }
}

impl Cache {
    pub fn placer(&self, mode: LinkMode) -> Placer<'_> {
        Placer { cache: self, linker: Linker::new(mode) }
    }

    pub fn shares_files(&self) -> bool {
        self.link_mode == LinkMode::Hardlink
    }

    /// A cached file's inode is one environment's, or is shared by those that asked for that, and never both. Returns
    /// the lock under which to link it.
    fn prepare_link(&self, file: &CachedFile, mode: LinkMode) -> Result<std::fs::File> {
        let key = Sha256::of(format!("link {}", file.sha256));
        let lock = self.lock(&key.to_string(), || {})?;
        let path = self.path_of(file);
        let is_linked = link::names_of(&path) > Some(1);
        let is_shared = self.recall(Area::Shared, key) == Some(true);
        if mode == LinkMode::Hardlink && !is_shared {
            if is_linked {
                let mut copy = files::temporary_in(self.scratch.path())?;
                std::io::copy(&mut fs_err::File::open(&path)?, &mut copy)?;
                put_seal(copy.as_file(), copy.path())?;
                copy.persist(&path)?;
                self.forget_hashed(file);
            }
            self.remember(Area::Shared, key, &true)?;
        } else if mode == LinkMode::Auto && is_shared && !is_linked {
            self.remember(Area::Shared, key, &false)?;
        }
        Ok(lock)
    }

    pub fn place_all(&self, files: &[(PathBuf, CachedFile)]) -> Result<()> {
        let placed = parallel::map(&batches(files, |(_, file)| file.size), |batch| {
            let mut placer = self.placer(self.link_mode);
            batch.iter().try_for_each(|(to, file)| placer.place(file, to))
        });
        placed.map(drop)
    }

    /// Writes `tree` out at the paths that `to` gives.
    pub fn place_tree(&self, tree: &Tree, mut to: impl FnMut(&RelativePath) -> Result<PathBuf>) -> Result<()> {
        let mut placer = self.placer(self.link_mode);
        for path in tree.paths() {
            // Only a link to a file of the same folder stays one, so nothing is ever written through a link.
            let (Some(file), at) = (tree.file(path), to(path)?) else { continue };
            copy::make_parent(&at)?;
            match tree.links.get(path).filter(|target| cfg!(unix) && folder_of(target) == folder_of(path)) {
                Some(target) => copy::link(&at.with_file_name(target.file_name()), &at)?,
                None => placer.place(file, &at)?,
            }
        }
        Ok(())
    }
}
