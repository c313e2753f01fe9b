//! The few file operations that must be done the same careful way everywhere.

use std::{
    fs::TryLockError,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, Hashing, Origin, Result, Sha256};
use tempfile::NamedTempFile;

use crate::{interrupt, parallel};

/// A file system writes one journal entry for all the flushes that are waiting.
const FLUSHERS: usize = 16;
#[cfg(target_os = "linux")]
const MAX_SINGLE_FLUSHES: usize = 1000;
/// The start of the name of each temporary file that mlpkg puts beside others.
pub const TEMPORARY: &str = ".mlpkg-tmp-";

pub fn is_temporary(name: &str) -> bool {
    name.strip_prefix(TEMPORARY).is_some_and(|rest| rest.len() == 6 && rest.bytes().all(|c| c.is_ascii_alphanumeric()))
}

/// An environment variable, where empty counts as unset.
pub fn env_path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The directory that holds `path`.
pub fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent.as_os_str().is_empty() => Path::new("."),
        parent => parent.unwrap_or(path),
    }
}

/// Empty if the path has no name that is text.
pub fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// The name of the file that a URL or a path ends in, without the query that may sign it.
pub fn name_in_url(url: &str) -> String {
    let path = if url.contains("://") { url.split(['?', '#']).next().unwrap_or(url) } else { url };
    percent_encoding::percent_decode_str(path.rsplit(['/', '\\']).next().unwrap_or(path))
        .decode_utf8_lossy()
        .into_owned()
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
    Ok(tempfile::Builder::new().prefix(TEMPORARY).make_in(folder, |path| std::fs::File::create_new(path))?)
}

/// In the system's temporary directory. It has no name, so nothing stays of it.
pub fn scratch_file() -> Result<std::fs::File> {
    let made = tempfile::tempfile().context(|| format!("cannot make a file in {}", std::env::temp_dir().display()));
    made.hint("make that directory, or set TMPDIR to one that you may write to")
}

/// A reader sees the old contents or the new ones, also after a power cut.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let written = temporary_in(parent(path)).and_then(|file| persist(file, bytes, path));
    written.context(|| format!("cannot write {}", path.display()))
}

/// Fills a temporary file, waits for the disk, and renames it to `path`.
pub fn persist(mut file: NamedTempFile, bytes: &[u8], path: &Path) -> Result<()> {
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}

/// Waits until a file's contents, or a directory's entries, are on the disk.
pub fn flush(path: &Path) -> Result<()> {
    // Windows cannot flush a directory, and a file only through a handle that may write.
    if cfg!(windows) && path.is_dir() {
        return Ok(());
    }
    match fs::OpenOptions::new().read(true).write(cfg!(windows)).open(path)?.sync_all() {
        // Some network file systems have no such call for a directory.
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
        flushed => Ok(flushed?),
    }
}

/// As `flush` for each of these, which lie on the file system of `root`.
pub fn flush_all(root: &Path, paths: &[PathBuf]) -> Result<()> {
    // One call for the whole file system beats thousands, though it waits for what others have written too.
    #[cfg(target_os = "linux")]
    if paths.len() > MAX_SINGLE_FLUSHES {
        return Ok(rustix::fs::syncfs(std::fs::File::open(root)?).map_err(io::Error::from)?);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = root;
    let flush_one = |path: &PathBuf| {
        interrupt::check()?;
        if path.is_symlink() { Ok(()) } else { flush(path) }
    };
    parallel::map_on(FLUSHERS, paths, flush_one).map(drop)
}

/// Has the disk begin on a range that was just written, so that a later `flush` has little left to wait for.
pub fn start_flush(file: &std::fs::File, range: std::ops::Range<u64>) {
    // Linux answers this advice by writing dirty pages out, and keeps them.
    #[cfg(target_os = "linux")]
    let _ =
        rustix::fs::fadvise(file, range.start, (range.end - range.start).try_into().ok(), rustix::fs::Advice::DontNeed);
    #[cfg(not(target_os = "linux"))]
    let _ = (file, range);
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// Opens a file of this user's to read it, and spares the disk a write of the time of access.
pub fn open_own(path: &Path) -> io::Result<std::fs::File> {
    let mut options = std::fs::File::options();
    #[cfg(target_os = "linux")]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, rustix::fs::OFlags::NOATIME.bits().cast_signed());
    options.read(true).open(path)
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

fn open_lock(path: &Path) -> Result<std::fs::File> {
    fs::create_dir_all(parent(path))?;
    Ok(fs::OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)?.into_file())
}

/// The exclusive lock, if it can be had without waiting.
pub fn try_lock(path: &Path) -> Option<std::fs::File> {
    open_lock(path).ok().filter(|file| file.try_lock().is_ok())
}

/// Holds the lock until the file is dropped. `on_wait` is called once if another process has it.
pub fn lock(path: &Path, access: Access, on_wait: impl FnOnce()) -> Result<std::fs::File> {
    let file = open_lock(path)?;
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

/// Whether a pattern matches the end of `path`, from the start of one of its parts.
pub fn matches_any(patterns: &[String], path: impl AsRef<Path>) -> bool {
    let mut patterns = patterns.iter().filter_map(|pattern| glob::Pattern::new(&format!("**/{pattern}")).ok());
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    patterns.any(|pattern| pattern.matches_path_with(path.as_ref(), options))
}

/// As one word to a shell.
pub fn quoted(path: &Path) -> String {
    mlpkg_index::hint::shell_word(&path.to_string_lossy())
}

/// A system file, under `MLPKG_SYSROOT` if that is set.
pub fn system_path(path: &str) -> PathBuf {
    env_path("MLPKG_SYSROOT").unwrap_or_else(|| "/".into()).join(path)
}

/// Lets this process open as many files as the system allows, up to `wanted`. Returns how many that is.
pub fn allow_open(wanted: u64) -> u64 {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        let allowed = maximum.unwrap_or(wanted).min(wanted);
        match current {
            Some(old)
                if old < allowed
                    && setrlimit(Resource::Nofile, Rlimit { current: Some(allowed), maximum }).is_err() =>
            {
                old
            }
            _ => allowed,
        }
    }
    #[cfg(not(unix))]
    wanted
}

/// Moves the time of a cache's entry, as a network file system seldom keeps the time of a read. It writes once an hour at most.
pub fn note_use(path: &Path) {
    let age = path.metadata().and_then(|found| found.modified()).ok().and_then(|time| time.elapsed().ok());
    if age > Some(std::time::Duration::from_hours(1)) {
        let file = std::fs::File::options().write(true).open(path).or_else(|_| std::fs::File::open(path));
        let _ = file.and_then(|file| file.set_modified(std::time::SystemTime::now()));
    }
}
