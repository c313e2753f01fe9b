//! The few file operations that must be done the same careful way everywhere.

use std::{
    fs::TryLockError,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, Hashing, Origin, Result, Sha256};
use tempfile::NamedTempFile;

use crate::interrupt;

/// Empty if the path has no name that is text.
pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub trait Canonical {
    /// As `canonicalize`, without the `\\?\` that Windows puts first, which other programs neither write nor all read.
    fn canonical(&self) -> io::Result<PathBuf>;
}

impl Canonical for Path {
    fn canonical(&self) -> io::Result<PathBuf> {
        Ok(dunce::simplified(&fs::canonicalize(self)?).to_owned())
    }
}

/// A temporary file that, unlike the default, gets the usual permissions.
pub fn temporary_in(folder: &Path) -> Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    Ok(tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?)
}

/// A reader sees the old contents or the new ones, also after a power cut.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = temporary_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok::<_, Error>(())
    };
    write().context(|| format!("cannot write {}", path.display()))
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub fn read_at_most(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = fs::File::open(path)?;
    let mut bytes = Vec::with_capacity(usize::try_from(file.metadata()?.len().min(limit))? + 1);
    if file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(Error::failed(format!("{} is larger than the limit of {limit} bytes", path.display())));
    }
    Ok(bytes)
}

pub fn hash(path: &Path) -> Result<(Sha256, u64)> {
    let mut hashing = Hashing::new(io::sink());
    interrupt::copy(fs::File::open(path)?, &mut hashing, |_| {})?;
    Ok(hashing.finish())
}

#[derive(Debug, Clone, Copy)]
pub enum Access {
    Shared,
    Exclusive,
}

/// Holds the lock until the file is dropped. `on_wait` is called once if another process has it.
pub fn lock(path: &Path, access: Access, on_wait: impl FnOnce()) -> Result<std::fs::File> {
    fs::create_dir_all(path.parent().unwrap_or(Path::new(".")))?;
    let file = fs::OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?.into_file();
    let mut on_wait = Some(on_wait);
    loop {
        let attempt = match access {
            Access::Shared => file.try_lock_shared(),
            Access::Exclusive => file.try_lock(),
        };
        match attempt {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => on_wait.take().into_iter().for_each(|notify| notify()),
            Err(TryLockError::Error(error)) => return Err(error).context(|| format!("cannot lock {}", path.display())),
        }
        interrupt::check()?;
        std::thread::sleep(interrupt::POLL);
    }
}

/// With its links resolved, as far as it exists.
pub fn real(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolved =
        path.ancestors().find_map(|start| Some(start.canonical().ok()?.join(path.strip_prefix(start).ok()?)));
    resolved.unwrap_or(path).components().collect()
}

/// The file at `path`, as a registry would list it.
pub fn as_blob(path: &Path) -> Result<Artifact> {
    let (sha256, size) = hash(path)?;
    Ok(Artifact { file: file_name(path).parse()?, size, sha256, origin: Origin::Blob })
}
