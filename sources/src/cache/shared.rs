//! A cache that a site fills, and that all its users read. They write nothing there, take no lock, and link to nothing.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Result, Sha256, hint};
use mlpkg_system::{
    Reporter, access,
    files::{self, Access, file_name},
    interrupt, owned,
};

use super::{Area, Cache, CachedFile, Usage, clean, root, soundness::Hashed, stored_at};

/// With the version of the layout.
const LAYOUT: &str = "shared-v1";

pub(super) struct SharedCache {
    pub(super) root: PathBuf,
    /// The files that this run takes from here.
    supplied: Mutex<HashSet<Sha256>>,
}

impl SharedCache {
    /// Its lists are past the signatures, so only one that is its keeper's alone counts.
    pub(super) fn open(&self, name: &Path) -> Option<fs::File> {
        let file = fs::File::open(self.root.join(name)).ok()?;
        let keeper = self.root.metadata().ok()?;
        access::is_guarded_like(&file.metadata().ok()?, &keeper).then_some(file)
    }

    fn supplied(&self) -> MutexGuard<'_, HashSet<Sha256>> {
        self.supplied.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn supplies(&self, file: &CachedFile) -> bool {
        self.supplied().contains(&file.sha256)
    }

    pub(super) fn forget(&self, file: &CachedFile) {
        self.supplied().remove(&file.sha256);
    }
}

/// Returns its root, and the lock that keeps other changes out.
pub(super) fn open_to_change(folder: &Path, may_be_new: bool) -> Result<(PathBuf, std::fs::File)> {
    let root = folder.join(LAYOUT);
    if !root.exists() && !may_be_new {
        return Err(Error::usage(format!("{} is no shared cache", folder.display()))
            .hint(format!("`{}` makes one", hint::Command::new("cache share", [folder.display()]))));
    }
    open_to_all(&root)?;
    root::mark(&root)?;
    let lock = files::lock(&root.join(root::LOCK), Access::Exclusive, || {})?;
    Ok((root, lock))
}

/// Whatever the umask. A directory that is there keeps its mode.
fn open_to_all(folder: &Path) -> Result<()> {
    if !folder.exists() {
        open_to_all(files::parent(folder))?;
        fs::create_dir(folder)?;
        access::set_mode(folder, 0o755)?;
    }
    Ok(())
}

/// Readers see all of it or none. Returns its size.
fn publish(from: &Path, to: &Path) -> Result<Usage> {
    open_to_all(files::parent(to))?;
    let mut copy = files::temporary_in(files::parent(to))?;
    let bytes = std::io::copy(&mut fs::File::open(from)?, &mut copy)?;
    access::set_mode(copy.path(), 0o444)?;
    copy.persist(to)?;
    Ok(Usage { files: 1, bytes })
}

impl Cache {
    /// One that cannot be used costs a warning.
    pub fn with_shared(self, folder: &Path, reporter: &dyn Reporter) -> Self {
        let root = folder.join(LAYOUT);
        let fault = match (folder.metadata(), root.metadata()) {
            (Ok(outer), Ok(own)) if access::keeps_entries(&outer) && access::keeps_entries(&own) => {
                return Self { shared: Some(SharedCache { root, supplied: Mutex::default() }), ..self };
            }
            (Err(error), _) | (_, Err(error)) => error.to_string(),
            _ => "others than its owner can write to it".to_owned(),
        };
        reporter.warn(&format!("the shared cache {} is not used: {fault}", folder.display()));
        self
    }

    pub(super) fn has_shared(&self, file: &CachedFile) -> bool {
        let Some(shared) = &self.shared else { return false };
        let path = stored_at(&shared.root, file.sha256);
        let Some(opened) = path.strip_prefix(&shared.root).ok().and_then(|name| shared.open(name)) else {
            return false;
        };
        let metadata = opened.metadata().ok().filter(|found| found.len() == file.size);
        let Some(Ok(modified)) = metadata.map(|found| found.modified()) else { return false };
        if !self.has_contents(opened.file(), file).unwrap_or(false) {
            return false;
        }
        shared.supplied().insert(file.sha256);
        self.note_hashed(file, Hashed { modified, is_free: false });
        true
    }

    /// Adds each archive that this cache holds, and what was measured, to the shared cache in `folder`. Returns what was new.
    pub fn share(&self, folder: &Path) -> Result<Usage> {
        let share = || {
            let (root, _lock) = open_to_change(folder, true)?;
            let mut added = Usage::default();
            let mut lists = clean::entries(&self.root, Area::Measured);
            for list in clean::entries(&self.root, Area::Trees) {
                let Some(archive) = file_name(&list).strip_suffix(".json") else { continue };
                let Some(tree) = self.tree(archive.parse()?) else { continue };
                for file in tree.files.values() {
                    interrupt::check()?;
                    let to = stored_at(&root, file.sha256);
                    if !files::hash(&to).is_ok_and(|(hash, _)| hash == file.sha256) {
                        added += publish(&self.path_of(file), &to)?;
                    }
                }
                lists.push(list);
            }
            // Each comes after its files, and anew, as its age is that of the entry.
            for list in lists {
                publish(&list, &root.join(list.strip_prefix(&self.root)?))?;
            }
            for leftover in walkdir::WalkDir::new(&root).into_iter().flatten() {
                if files::is_temporary(file_name(leftover.path())) {
                    owned::remove(leftover.path())?;
                }
            }
            Ok::<_, Error>(added)
        };
        share().context(|| format!("cannot share the cache in {}", folder.display()))
    }
}
