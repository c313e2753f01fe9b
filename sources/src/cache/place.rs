//! Takes cached files to where they are wanted.

use std::{
    cmp::Reverse,
    collections::HashMap,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    time::SystemTime,
};

use mlpkg_index::{Error, RelativePath, Result, Sha256};
use mlpkg_inspect::is_library;
use mlpkg_system::{
    access::set_mode,
    copy,
    directory::{Directory, are_siblings},
    files::{self, file_name},
    interrupt,
    link::{self, LARGE_SIZE, LinkMode, Linker, Placed},
    parallel,
};

use super::{
    Area, Cache, CachedFile, Tree, changed, folder_of,
    soundness::{is_sealed, put_seal, seal},
    stored_at,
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

fn link_key(file: Sha256) -> Sha256 {
    Sha256::of(format!("link {file}"))
}

fn mode_of(file: &CachedFile) -> u32 {
    if file.executable { 0o755 } else { 0o644 }
}

impl Placer<'_> {
    /// Puts a cached file at `to`. Only a large compiled file may become a hard link, which is read-only.
    pub fn place(&self, file: &CachedFile, to: &Path) -> Result<()> {
        interrupt::check()?;
        let from = self.cache.path_of(file);
        let is_own = from.starts_with(&self.cache.root);
        let may_link = file.size >= LARGE_SIZE
            && is_compiled(file, to)
            && is_own
            && from.metadata().is_ok_and(|found| is_sealed(&found));
        let _turn = may_link.then(|| self.cache.prepare_link(file, self.linker.mode())).transpose()?;
        if self.linker.place(&from, to, may_link)? == Placed::Apart {
            set_mode(to, mode_of(file))?;
        }
        self.require_unchanged(file, to)
    }

    /// As `place`, but a small file becomes a writable hard link while no other environment has it.
    fn lend(&self, file: &CachedFile, folder: &Directory, to: &Path) -> Result<()> {
        let is_small = (1..LARGE_SIZE).contains(&file.size);
        let Some(modified) = is_small.then(|| self.cache.claim(file)).flatten() else { return self.place(file, to) };
        interrupt::check()?;
        let from = self.cache.path_of(file);
        if self.linker.reflink(&from, to) {
            set_mode(to, mode_of(file))?;
            return self.require_unchanged(file, to);
        }
        let Some(linked) = self.linker.link_alone(&from, folder, to)? else { return self.place(file, to) };
        self.cache.has_lent.store(true, Ordering::Relaxed);
        if linked.mode != mode_of(file) {
            set_mode(to, mode_of(file))?;
        }
        if linked.modified != modified {
            self.require_unchanged(file, to)?;
        }
        // With one time for all, Python would take the bytecode of one release for that of another.
        if modified == seal() {
            copy::set_modified(to, SystemTime::now())?;
        }
        Ok(())
    }

    fn require_unchanged(&self, file: &CachedFile, placed: &Path) -> Result<()> {
        if self.cache.is_unchanged(file) || files::hash(placed)?.0 == file.sha256 {
            return Ok(());
        }
        Err(changed(placed))
    }
}

impl Cache {
    pub fn placer(&self, mode: LinkMode) -> Placer<'_> {
        Placer { cache: self, linker: Linker::new(mode) }
    }

    pub fn shares_files(&self) -> bool {
        self.link_mode == LinkMode::Hardlink
    }

    /// Whether the only other name of the file at `path` is the cache's, which gives it to no other environment.
    pub fn has_lent_alone(&self, hash: Sha256, path: &Path) -> bool {
        link::names_of(path) == Some(2)
            && same_file::is_same_file(path, stored_at(&self.root, hash)).unwrap_or(false)
            && self.recall(Area::Shared, link_key(hash)) != Some(true)
    }

    /// A cached file's inode is one environment's, or is shared by those that asked for that, and never both. Returns
    /// the lock under which to link it.
    fn prepare_link(&self, file: &CachedFile, mode: LinkMode) -> Result<std::fs::File> {
        let key = link_key(file.sha256);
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

    /// For an environment; it makes their directories. `back_up` follows, for the archives that the files are of.
    pub fn lend_all(&self, files: &[(PathBuf, CachedFile)]) -> Result<()> {
        // A directory takes one new entry at a time, so its small files are one thread's.
        let mut by_folder = HashMap::<&OsStr, Vec<_>>::new();
        let mut shares = Vec::new();
        for run in files.chunk_by(|(one, _), (other, _)| are_siblings(one, other)) {
            let (large, small): (Vec<_>, Vec<_>) = run.iter().partition(|(_, file)| file.size >= LARGE_SIZE);
            shares.extend(large.into_iter().map(|item| vec![item]));
            if !small.is_empty() {
                by_folder.entry(files::parent(&run[0].0).as_os_str()).or_default().extend(small);
            }
        }
        shares.extend(by_folder.into_values());
        shares.sort_by_key(|share| (Reverse(share.len()), share[0].0.as_os_str()));
        let placer = self.placer(self.link_mode);
        let placed = parallel::map_on_cores(&shares, |share| {
            copy::make_parent(&share[0].0)?;
            let path = files::parent(&share[0].0);
            let folder =
                Directory::open(path).ok_or_else(|| Error::failed(format!("cannot open {}", path.display())))?;
            for (to, file) in share {
                placer.lend(file, &folder, to)?;
            }
            Ok(())
        });
        placed.map(drop)
    }

    /// Writes `tree` out at the paths that `to` gives.
    pub fn place_tree(&self, tree: &Tree, mut to: impl FnMut(&RelativePath) -> Result<PathBuf>) -> Result<()> {
        let placer = self.placer(self.link_mode);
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
