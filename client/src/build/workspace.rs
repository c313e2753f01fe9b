//! The folder that one build runs in. It stays until the build is done, so that an interrupted one resumes.

use std::{
    env,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Result, Sha256};
use mlpkg_system::{
    access,
    files::{self, Access, Canonical, env_path, file_name},
    owned,
};

use super::{KEY_LENGTH, short};
use crate::{Cache, Session, cache::Area};

/// In a tool's directory, once it is whole.
pub(super) const COMPLETE: &str = ".mlpkg-complete";

/// Build scripts split paths at spaces, and put them unquoted into flags and regular expressions.
fn is_plain(path: &Path) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c) || (cfg!(windows) && "\\:~".contains(c));
    path.to_str().is_some_and(|path| path.chars().all(is_plain))
}

/// Where builds run for a cache whose own path is not plain.
pub(crate) fn stand_in(cache: &Path) -> PathBuf {
    env::temp_dir().join(format!("mlpkg-build-{}", short(Sha256::of(cache.as_os_str().as_encoded_bytes()))))
}

/// The folder of all builds and their tools. This does not make it.
pub(super) fn root(session: &Session<'_>) -> Result<PathBuf> {
    if let Some(folder) = env_path("MLPKG_BUILD_DIR") {
        return Ok(std::path::absolute(folder)?);
    }
    if session.goes_without_cache() {
        return session.cache()?.folder(Area::Builds);
    }
    let cache = &session.home.cache;
    // Tools see through links, so the real path is the one that must be plain.
    let real = cache.canonical().ok().filter(|_| cfg!(unix)).unwrap_or_else(|| cache.clone());
    Ok(if is_plain(&real) { Cache::builds_in(&real) } else { stand_in(cache) })
}

/// The directories of builds that lie outside the cache in `cache`.
pub(crate) fn roots_apart(cache: &Path) -> Vec<PathBuf> {
    let private =
        Some(stand_in(cache)).filter(|folder| folder.symlink_metadata().is_ok_and(|found| access::is_guarded(&found)));
    private.into_iter().chain(env_path("MLPKG_BUILD_DIR")).collect()
}

/// Whether `name` is one that `short` gives.
pub(crate) fn is_key(name: &str) -> bool {
    name.len() == KEY_LENGTH && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// A build's directory and its lock.
fn place_of(root: &Path, key: &str) -> (PathBuf, PathBuf) {
    (root.join("work").join(key), root.join("locks").join(key))
}

/// Each build and each tool under `root`, with its lock. That is made first, so it shows that mlpkg made the directory.
pub(crate) fn directories(root: &Path) -> Vec<(PathBuf, PathBuf)> {
    let locks = |folder: &str| {
        let entries = root.join(folder).read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.metadata().is_ok_and(|found| found.is_file() && found.len() == 0))
            .map(|entry| entry.path())
    };
    let builds = locks("locks").map(|lock| place_of(root, file_name(&lock)));
    let tools =
        locks("tools").filter(|lock| file_name(lock).ends_with(".lock")).map(|lock| (lock.with_extension(""), lock));
    builds.chain(tools).filter(|(directory, _)| is_key(file_name(directory))).collect()
}

/// Removes the builds and tools under `root`, unless a run with another cache is at work there.
pub(crate) fn clean(root: &Path) -> Result<()> {
    let found = directories(root);
    let Some(_locks) = found.iter().map(|(_, lock)| files::try_lock(lock)).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    for (directory, lock) in found.iter().filter(|(directory, lock)| owned::is_claimable(directory, lock)) {
        owned::claim(directory, lock, "")?;
        // The markers go first, so that a half-removed directory is never taken for a whole one.
        for part in [directory.join("done"), directory.join(COMPLETE), directory.clone()] {
            owned::remove(&part)?;
        }
        owned::remove_if(lock, |_| Ok(true))?;
    }
    for (directory, lock) in &found {
        let _ = (std::fs::remove_dir(files::parent(directory)), std::fs::remove_dir(files::parent(lock)));
    }
    Ok(())
}

/// In the shared temporary folder, another user could have made it first and put programs there.
fn make_private(folder: &Path) -> Result<()> {
    access::create_private_dir(folder)?;
    if !access::is_guarded(&fs::symlink_metadata(folder)?) {
        return Err(Error::failed("other users can write to it"));
    }
    Ok(())
}

pub(super) struct Workspace {
    /// Shared by all builds.
    pub(super) tools: PathBuf,
    pub(super) log: PathBuf,
    /// Each step holds it too, so one that outlives a killed mlpkg still keeps the next one out.
    pub(super) lock: std::fs::File,
    folder: PathBuf,
}

impl Workspace {
    pub(super) fn open(session: &Session<'_>, key: Sha256, title: &str) -> Result<Self> {
        let (cache, root, key) = (session.cache()?, root(session)?, short(key));
        let is_named = env_path("MLPKG_BUILD_DIR").is_some();
        let made = if is_named { fs::create_dir_all(&root).map_err(Error::from) } else { make_private(&root) };
        let (folder, lock) = place_of(&root, &key);
        made.and_then(|()| owned::claim(&folder, &lock, ""))
            .context(|| format!("cannot build in {}", root.display()))
            .hint("set MLPKG_BUILD_DIR to another folder")?;
        let waiting = || session.reporter.status(&format!("Waiting for another build of {title}"));
        let lock = files::lock(&lock, Access::Exclusive, waiting)?;
        if folder.join("done/source").exists() {
            session.reporter.status(&format!("Resuming the build of {title} in {}", folder.display()));
        }
        fs::create_dir_all(folder.join("done"))?;
        let logs = if cache.is_temporary() { owned::temporary_dir()?.keep() } else { cache.folder(Area::Logs)? };
        let name = title.replace(|c: char| !c.is_ascii_alphanumeric() && !".+".contains(c), "-");
        Ok(Self { tools: root.join("tools"), log: logs.join(format!("{name}-{key}.log")), lock, folder })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(super) fn emptied(&self, name: &str) -> Result<PathBuf> {
        let folder = self.path(name);
        owned::remove(&folder)?;
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Does `work`, unless an earlier run finished it.
    pub(super) fn once(&self, name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let marker = self.folder.join("done").join(name);
        if !marker.exists() {
            work()?;
            fs::write(marker, "")?;
        }
        Ok(())
    }

    /// Has every step run again, over what is compiled, if the source is no longer the one with `hash`.
    pub(super) fn expect_source(&self, hash: Sha256) -> Result<()> {
        let marker = format!("from-{hash}");
        if !self.folder.join("done").join(&marker).exists() {
            self.emptied("done")?;
        }
        self.once(&marker, || Ok(()))
    }

    /// Removes the folder of the build with this key, if there is one.
    pub(super) fn discard(session: &Session<'_>, key: Sha256) -> Result<()> {
        let (root, key) = (root(session)?, short(key));
        let (folder, lock) = place_of(&root, &key);
        if folder.exists() && lock.exists() {
            owned::claim(&folder, &lock, "")?;
            let _lock = files::lock(&lock, Access::Exclusive, || {})?;
            // The markers go first, so that a half-removed folder is never resumed.
            for part in [folder.join("done"), folder] {
                owned::remove(&part)?;
            }
        }
        Ok(())
    }
}
