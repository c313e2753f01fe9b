//! The content-addressed cache: one copy of each file, and for each archive the list of its files.

mod backup;
pub mod builds;
mod clean;
mod digests;
mod place;
mod prune;
mod root;
mod shared;
mod soundness;
mod store;
mod tree;

use std::{
    io::{BufWriter, Read, Write},
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Result, Sha256};
use mlpkg_system::{
    Reporter, access,
    files::{self, Access},
    link::{LARGE_SIZE, LinkMode},
    owned,
};
use serde::{Serialize, de::DeserializeOwned};
use tempfile::{NamedTempFile, TempDir};

pub use clean::Usage;
pub use prune::{Limits, Pruned};
pub use soundness::seal;
pub use tree::{CachedFile, Tree, folder_of};

/// How many small files one thread checks at a time.
const BATCH: usize = 256;
/// The locks that are not named by a hash.
const TOOL_LOCKS: [&str; 4] = ["conda", "maven", "pip", "uv"];

/// The directories of the cache. `clean` knows each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Files,
    Trees,
    Tags,
    Shared,
    Downloads,
    Shelved,
    Dependencies,
    Interpreters,
    LoadChecks,
    Measured,
    Repointed,
    Built,
    Builds,
    Logs,
    Conda,
    Pip,
    Uv,
    UvCache,
    Locks,
    Scratch,
}

impl Area {
    const ALL: [Self; 20] = [
        Self::Files,
        Self::Trees,
        Self::Tags,
        Self::Shared,
        Self::Downloads,
        Self::Shelved,
        Self::Dependencies,
        Self::Interpreters,
        Self::LoadChecks,
        Self::Measured,
        Self::Repointed,
        Self::Built,
        Self::Builds,
        Self::Logs,
        Self::Conda,
        Self::Pip,
        Self::Uv,
        Self::UvCache,
        Self::Locks,
        Self::Scratch,
    ];

    /// Only that program knows its entries, so it stays or goes as a whole.
    fn is_another_programs(self) -> bool {
        matches!(self, Self::Conda | Self::Uv | Self::UvCache | Self::Pip)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Files => "files",
            Self::Trees => "trees",
            Self::Tags => "tags",
            Self::Shared => "shared",
            Self::Downloads => "downloads",
            Self::Shelved => "shelved",
            Self::Dependencies => "dependencies",
            Self::Interpreters => "interpreters",
            Self::LoadChecks => "load-checks",
            Self::Measured => "measured",
            Self::Repointed => "repointed",
            Self::Built => "built",
            Self::Builds => "build",
            Self::Logs => "logs",
            Self::Conda => "conda",
            Self::Pip => "pip",
            Self::Uv => "uv",
            Self::UvCache => "uv-cache",
            Self::Locks => "locks",
            Self::Scratch => "tmp",
        }
    }
}

pub struct Cache {
    root: PathBuf,
    /// This run's own folder for temporary files.
    scratch: TempDir,
    link_mode: LinkMode,
    checked: soundness::Checked,
    /// Whether this run has linked a file that may be edited.
    has_lent: AtomicBool,
    /// The site's, which is read where this one lacks something.
    shared: Option<shared::SharedCache>,
    /// Shared with other runs; `clean` waits for them all. A temporary cache has none.
    lock: Option<std::fs::File>,
}

impl Cache {
    pub fn open(folder: &Path, link_mode: LinkMode, reporter: &dyn Reporter) -> Result<Self> {
        let open = || {
            let root = match root::open(folder, clean::empty, reporter)? {
                Ok(root) => root,
                Err(why) => {
                    reporter.warn(&format!(
                        "{why}, so this run goes without the cache; set MLPKG_HOME to a directory of your own"
                    ));
                    return Self::temporary(link_mode);
                }
            };
            sweep(&root);
            let waiting = || reporter.status("Waiting for the cache to be cleaned");
            let lock = files::lock(&root.join(root::LOCK), Access::Shared, waiting)?;
            let temporary = root.join(Area::Scratch.name());
            access::create_private_dir(&temporary)?;
            let scratch = TempDir::with_prefix_in(files::TEMPORARY, temporary)?;
            Ok::<_, Error>(Self {
                root,
                scratch,
                link_mode,
                checked: Default::default(),
                has_lent: AtomicBool::new(false),
                shared: None,
                lock: Some(lock),
            })
        };
        open()
            .context(|| "cannot open the cache")
            .hint("set MLPKG_HOME to a folder that you can write to, or pass --no-cache")
    }

    pub fn temporary(link_mode: LinkMode) -> Result<Self> {
        let scratch = owned::temporary_dir()?;
        Ok(Self {
            root: scratch.path().join("cache"),
            scratch,
            link_mode,
            checked: Default::default(),
            has_lent: AtomicBool::new(false),
            shared: None,
            lock: None,
        })
    }

    pub fn is_temporary(&self) -> bool {
        self.lock.is_none()
    }

    /// Where builds run, for the cache in `folder`. This does not make it.
    pub fn builds_in(folder: &Path) -> PathBuf {
        root::locate(folder).join(Area::Builds.name())
    }

    pub fn folder(&self, area: Area) -> Result<PathBuf> {
        let folder = self.root.join(area.name());
        access::create_private_dir(&folder)?;
        if area.is_another_programs() {
            files::note_use(&folder);
        }
        Ok(folder)
    }

    /// Only this user can enter it.
    pub fn scratch(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(self.scratch.path())?)
    }

    pub fn lock(&self, name: &str, on_wait: impl FnOnce()) -> Result<std::fs::File> {
        files::lock(&self.folder(Area::Locks)?.join(name), Access::Exclusive, on_wait)
    }

    /// A remembered value. One that cannot be read, or that another user could have written, is simply not there.
    pub fn recall<T: DeserializeOwned>(&self, area: Area, key: Sha256) -> Option<T> {
        let name = Path::new(area.name()).join(format!("{key}.json"));
        let path = self.root.join(&name);
        let mut file = match fs::File::open(&path) {
            Ok(file) if access::is_guarded(&file.metadata().ok()?) => {
                files::note_use(&path);
                file
            }
            _ => self.shared.as_ref()?.open(&name)?,
        };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    /// It is not flushed to disk, as one that a power cut damages is only forgotten.
    pub fn remember(&self, area: Area, key: Sha256, value: &impl Serialize) -> Result<()> {
        let write = || {
            let mut file = BufWriter::new(NamedTempFile::new_in(self.scratch.path())?);
            serde_json::to_writer(&mut file, value)?;
            file.flush()?;
            file.into_parts().0.persist(self.folder(area)?.join(format!("{key}.json")))?;
            Ok::<_, Error>(())
        };
        write().context(|| format!("cannot write to {}", self.root.display()))
    }

    pub fn path_of(&self, file: &CachedFile) -> PathBuf {
        match &self.shared {
            Some(shared) if shared.supplies(file) => stored_at(&shared.root, file.sha256),
            _ => stored_at(&self.root, file.sha256),
        }
    }

    pub fn read(&self, file: &CachedFile) -> Result<Vec<u8>> {
        let path = self.path_of(file);
        let bytes = fs::read(&path)?;
        if Sha256::of(&bytes) != file.sha256 {
            return Err(changed(&path));
        }
        Ok(bytes)
    }
}

/// An environment that has a link to a file may write to it after it was hashed.
fn changed(path: &Path) -> Error {
    Error::failed(format!("{} changed in the cache as it was being installed", files::file_name(path)))
        .hint("run the command again")
}

fn stored_at(root: &Path, hash: Sha256) -> PathBuf {
    let name = hash.to_string();
    let mut path = PathBuf::with_capacity(root.as_os_str().len() + 2 * name.len());
    path.push(root);
    path.extend([Area::Files.name(), &name[..2], &name]);
    path
}

/// Deletes the temporary files of runs that were killed. It can tell them from the living only when there are none.
fn sweep(root: &Path) {
    if !clean::entries(root, Area::Scratch).is_empty()
        && let Some(_lock) = files::try_lock(&root.join(root::LOCK))
    {
        for leftover in clean::entries(root, Area::Scratch) {
            let _ = owned::remove(&leftover);
        }
    }
}

/// Shares for threads: each large file alone, and the small ones in batches.
fn batches<T>(items: &[T], size: impl Fn(&T) -> u64) -> Vec<Vec<&T>> {
    let (mut large, small): (Vec<&T>, Vec<&T>) = items.iter().partition(|item| size(item) >= LARGE_SIZE);
    large.sort_by_key(|item| std::cmp::Reverse(size(item)));
    large.chunks(1).chain(small.chunks(BATCH)).map(<[&T]>::to_vec).collect()
}
