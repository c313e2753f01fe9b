//! The folder that one build runs in. It stays until the build is done, so that an interrupted one resumes.

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Context, Error, Result, Sha256};
use mlpkg_sources::{
    Cache, Sources,
    cache::{
        Area,
        builds::{self, place_of, short},
    },
};
use mlpkg_system::{
    access,
    files::{self, Access, Canonical, env_path},
    owned,
};

/// Build scripts split paths at spaces, and put them unquoted into flags and regular expressions.
fn is_plain(path: &Path) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c) || (cfg!(windows) && "\\:~".contains(c));
    path.to_str().is_some_and(|path| path.chars().all(is_plain))
}

/// The folder of all builds and their tools. This does not make it.
pub(crate) fn root(sources: &Sources<'_>) -> Result<PathBuf> {
    if let Some(folder) = env_path("MLPKG_BUILD_DIR") {
        return Ok(std::path::absolute(folder)?);
    }
    if sources.goes_without_cache() {
        return sources.cache()?.folder(Area::Builds);
    }
    let cache = &sources.home.cache;
    // Tools see through links, so the real path is the one that must be plain.
    let real = cache.canonical().ok().filter(|_| cfg!(unix)).unwrap_or_else(|| cache.clone());
    Ok(if is_plain(&real) { Cache::builds_in(&real) } else { builds::plain_root(cache) })
}

/// In the shared temporary folder, another user could have made it first and put programs there.
fn make_private(folder: &Path) -> Result<()> {
    access::create_private_dir(folder)?;
    if !access::is_guarded(&fs::symlink_metadata(folder)?) {
        return Err(Error::failed("other users can write to it"));
    }
    Ok(())
}

pub(crate) struct Workspace {
    /// Shared by all builds.
    pub(crate) tools: PathBuf,
    pub(crate) log: PathBuf,
    /// Each step holds it too, so one that outlives a killed mlpkg still keeps the next one out.
    pub(crate) lock: std::fs::File,
    folder: PathBuf,
}

impl Workspace {
    pub(crate) fn open(sources: &Sources<'_>, key: Sha256, title: &str) -> Result<Self> {
        let cache = sources.cache()?;
        let root = root(sources)?;
        let key = short(key);
        let is_named = env_path("MLPKG_BUILD_DIR").is_some();
        let made = if is_named { fs::create_dir_all(&root).map_err(Error::from) } else { make_private(&root) };
        let (folder, lock) = place_of(&root, &key);
        made.and_then(|()| owned::claim(&folder, &lock, ""))
            .context(|| format!("cannot build in {}", root.display()))
            .hint("set MLPKG_BUILD_DIR to another folder")?;
        let waiting = || sources.reporter.status(&format!("Waiting for another build of {title}"));
        files::note_use(&lock);
        let lock = files::lock(&lock, Access::Exclusive, waiting)?;
        if folder.join("done/source").exists() {
            sources.reporter.status(&format!("Resuming the build of {title} in {}", folder.display()));
        }
        fs::create_dir_all(folder.join("done"))?;
        let logs = if cache.is_temporary() { owned::temporary_dir()?.keep() } else { cache.folder(Area::Logs)? };
        let name = title.replace(|c: char| !c.is_ascii_alphanumeric() && !".+".contains(c), "-");
        Ok(Self { tools: root.join("tools"), log: logs.join(format!("{name}-{key}.log")), lock, folder })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(crate) fn emptied(&self, name: &str) -> Result<PathBuf> {
        let folder = self.path(name);
        owned::remove(&folder)?;
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    /// Does `work`, unless an earlier run finished it.
    pub(crate) fn once(&self, name: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let marker = self.folder.join("done").join(name);
        if !marker.exists() {
            work()?;
            fs::write(marker, "")?;
        }
        Ok(())
    }

    /// Has every step run again, over what is compiled, if the source is no longer the one with `hash`.
    pub(crate) fn expect_source(&self, hash: Sha256) -> Result<()> {
        let marker = format!("from-{hash}");
        if !self.folder.join("done").join(&marker).exists() {
            self.emptied("done")?;
        }
        self.once(&marker, || Ok(()))
    }

    /// Removes the folder of the build with this key, if there is one.
    pub(crate) fn discard(sources: &Sources<'_>, key: Sha256) -> Result<()> {
        let root = root(sources)?;
        let key = short(key);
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
