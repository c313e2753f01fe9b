//! The content-addressed cache: one copy of each file, and for each archive the list of its files.

mod place;
mod soundness;
mod store;
mod tree;

use std::{
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Result, Sha256};
pub(crate) use mlpkg_inspect::is_library;
use mlpkg_registry::files::{self, Access};
use serde::{Serialize, de::DeserializeOwned};
pub(crate) use soundness::seal;
use tempfile::TempDir;
pub(crate) use tree::{CachedFile, Tree, folder_of};

use crate::{Reporter, build::workspace};

/// The version of the layout. Another version's folder is ignored, and removed by `cache clean`.
const LAYOUT: &str = "v1";
const LOCK: &str = "lock";
/// The standard mark that tells backup tools, and `--from`, to pass the folder over.
const TAG: (&str, &str) = ("CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n");
const SCRATCH: &str = "tmp";
/// How many files one thread checks or places at a time.
const BATCH: usize = 64;

#[derive(Debug, Default, Serialize)]
pub struct Usage {
    pub files: u64,
    pub bytes: u64,
}

pub struct Cache {
    root: PathBuf,
    /// This run's own folder for temporary files.
    scratch: TempDir,
    watch: soundness::Watch,
    /// Shared with other runs; `clean` waits for them all.
    _lock: Option<std::fs::File>,
}

impl Cache {
    pub(crate) fn open(folder: &Path, reporter: &dyn Reporter) -> Result<Self> {
        sweep(folder);
        let open = || {
            let lock = files::lock(&folder.join(LOCK), Access::Shared, || {
                reporter.status("Waiting for the cache to be cleaned")
            })?;
            let root = folder.join(LAYOUT);
            fs::create_dir_all(root.join(SCRATCH))?;
            if !root.join(TAG.0).exists() {
                fs::write(root.join(TAG.0), TAG.1)?;
            }
            let scratch = TempDir::new_in(root.join(SCRATCH))?;
            Ok::<_, Error>(Self { root, scratch, watch: Default::default(), _lock: Some(lock) })
        };
        open()
            .context(|| "cannot open the cache")
            .hint("set MLPKG_HOME to a folder that you can write to, or pass --no-cache")
    }

    pub(crate) fn temporary() -> Result<Self> {
        let scratch = TempDir::with_prefix("mlpkg-")?;
        Ok(Self { root: scratch.path().join(LAYOUT), scratch, watch: Default::default(), _lock: None })
    }

    pub fn usage(folder: &Path) -> Usage {
        let entries = [folder, &workspace::stand_in(folder)].map(walkdir::WalkDir::new).into_iter().flatten();
        let sizes = entries.filter_map(|entry| entry.ok()?.metadata().ok());
        let sizes = sizes.filter(|metadata| metadata.is_file() && metadata.len() > 0);
        sizes.fold(Usage::default(), |sum, metadata| Usage { files: sum.files + 1, bytes: sum.bytes + metadata.len() })
    }

    /// Empties the cache, and returns what it held.
    pub fn clean(folder: &Path, reporter: &dyn Reporter) -> Result<Usage> {
        let _lock = files::lock(&folder.join(LOCK), Access::Exclusive, || {
            reporter.status("Waiting for other mlpkg runs to finish")
        })?;
        let usage = Self::usage(folder);
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if files::file_name(&path).strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok()) {
                fs::remove_dir_all(path)?;
            }
        }
        files::if_present(fs::remove_dir_all(workspace::stand_in(folder)))?;
        Ok(usage)
    }

    pub(crate) fn builds_in(folder: &Path) -> PathBuf {
        folder.join(LAYOUT).join("build")
    }

    pub(crate) fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    pub(crate) fn scratch(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(self.scratch.path())?)
    }

    pub(crate) fn lock(&self, name: &str, on_wait: impl FnOnce()) -> Result<std::fs::File> {
        files::lock(&self.root.join("locks").join(name), Access::Exclusive, on_wait)
    }

    /// A remembered value. One that cannot be read is simply not there.
    pub(crate) fn recall<T: DeserializeOwned>(&self, kind: &str, key: Sha256) -> Option<T> {
        serde_json::from_slice(&fs::read(self.root.join(kind).join(format!("{key}.json"))).ok()?).ok()
    }

    /// It is not flushed to disk, as one that a power cut damages is only forgotten.
    pub(crate) fn remember(&self, kind: &str, key: Sha256, value: &impl Serialize) -> Result<()> {
        let write = || {
            let mut file = BufWriter::new(files::temporary_in(self.scratch.path())?);
            serde_json::to_writer(&mut file, value)?;
            file.flush()?;
            file.into_parts().0.persist(self.folder(kind)?.join(format!("{key}.json")))?;
            Ok::<_, Error>(())
        };
        write().context(|| format!("cannot write to {}", self.root.display()))
    }

    pub(crate) fn path_of(&self, file: &CachedFile) -> PathBuf {
        let name = file.sha256.to_string();
        self.root.join("files").join(&name[..2]).join(name)
    }

    pub(crate) fn read(&self, file: &CachedFile) -> Result<Vec<u8>> {
        Ok(fs::read(self.path_of(file))?)
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.stamp_linked();
    }
}

/// Deletes the temporary files of runs that were killed. It can tell them from the living only when there are none.
fn sweep(folder: &Path) {
    let leftovers = || std::fs::read_dir(folder.join(LAYOUT).join(SCRATCH)).into_iter().flatten().flatten();
    if leftovers().next().is_some()
        && let Ok(lock) = std::fs::File::options().write(true).open(folder.join(LOCK))
        && lock.try_lock().is_ok()
    {
        leftovers().for_each(|entry| _ = std::fs::remove_dir_all(entry.path()));
    }
}

pub(crate) fn set_mode(path: &Path, mode: u32) -> Result<()> {
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    #[cfg(not(unix))]
    let _ = (path, mode);
    Ok(())
}
