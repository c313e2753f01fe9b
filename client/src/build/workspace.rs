//! The folder that one build runs in. It stays until the build is done, so that an interrupted one resumes.

use std::{
    env,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Context, Result, Sha256};
use mlpkg_registry::files::Canonical;
use mlpkg_registry::files::{self, Access};

use super::short;
use crate::{Cache, Session, session::env_path};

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
    if session.no_cache {
        return session.cache()?.folder("build");
    }
    let cache = &session.home.cache;
    // Tools see through links, so the real path is the one that must be plain.
    let real = cache.canonical().ok().filter(|_| cfg!(unix)).unwrap_or_else(|| cache.clone());
    Ok(if is_plain(&real) { Cache::builds_in(&real) } else { stand_in(cache) })
}

/// In the shared temporary folder, another user could have made it first and put programs there.
fn make_private(folder: &Path) -> Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&fs::symlink_metadata(folder)?) != rustix::process::geteuid().as_raw() {
        return Err(mlpkg_index::Error::failed("it belongs to another user"));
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
        let made = if root == stand_in(&session.home.cache) { make_private(&root) } else { Ok(()) };
        made.and_then(|()| Ok(fs::create_dir_all(&root)?))
            .context(|| format!("cannot build in {}", root.display()))
            .hint("set MLPKG_BUILD_DIR to another folder")?;
        let waiting = || session.reporter.status(&format!("Waiting for another build of {title}"));
        let lock = files::lock(&root.join("locks").join(&key), Access::Exclusive, waiting)?;
        let folder = root.join("work").join(&key);
        if folder.join("done/source").exists() {
            session.reporter.status(&format!("Resuming the build of {title} in {}", folder.display()));
        }
        fs::create_dir_all(folder.join("done"))?;
        let logs = if session.no_cache { env::temp_dir() } else { cache.folder("logs")? };
        let name = title.replace(|c: char| !c.is_ascii_alphanumeric() && !".+".contains(c), "-");
        Ok(Self { tools: root.join("tools"), log: logs.join(format!("{name}-{key}.log")), lock, folder })
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub(super) fn emptied(&self, name: &str) -> Result<PathBuf> {
        let folder = self.path(name);
        files::if_present(fs::remove_dir_all(&folder))?;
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
        let folder = root.join("work").join(&key);
        if folder.exists() {
            let _lock = files::lock(&root.join("locks").join(&key), Access::Exclusive, || {})?;
            // The markers go first, so that a half-removed folder is never resumed.
            for part in [folder.join("done"), folder] {
                files::if_present(fs::remove_dir_all(part))?;
            }
        }
        Ok(())
    }
}
