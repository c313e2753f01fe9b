//! Downloads files as they were published. None joins the cache before its hash is right.

pub mod conda;
mod debian;
mod following;
pub mod maven;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Ecosystem, Error, ErrorKind, Origin, Result, Sha256, hint, text};
use mlpkg_registry::Registry;
use mlpkg_system::{clients, files, network, owned, parallel};

use crate::{
    Cache, Pip,
    cache::{Area, Tree},
    indexes,
    sources::Sources,
    transfer::hash_mismatch,
    vendor,
};

pub(crate) const MAX_UNKNOWN_SIZE: u64 = 16 << 30;

#[derive(Clone, Copy)]
pub struct Downloader<'a> {
    pub sources: &'a Sources<'a>,
    pub cache: &'a Cache,
    pub pip: Option<&'a Pip<'a>>,
}

impl Downloader<'_> {
    /// Fetches several at once, the largest first. After a failure no new download starts.
    pub fn fetch_all(&self, artifacts: &[&Artifact]) -> Result<BTreeMap<Sha256, Tree>> {
        let artifacts = Vec::from_iter(artifacts.iter().map(|artifact| indexes::or_its_copy(self.sources, artifact)));
        let mut trees = self.cache.trees(artifacts.iter().map(|artifact| artifact.sha256));
        let mut missing = Vec::from_iter(artifacts.iter().filter(|artifact| !trees.contains_key(&artifact.sha256)));
        for artifact in &missing {
            self.check_reachable(artifact).context(|| format!("cannot fetch {}", artifact.file))?;
        }
        let jars = Vec::from_iter(missing.extract_if(.., |artifact| maven::coordinates_of(artifact).is_some()));
        trees.extend(self.with_jars(&jars, |jar, path| {
            Ok((jar.sha256, self.cache.unpack(path, jar.file.file_name(), jar.sha256)?))
        })?);
        missing.sort_by_key(|artifact| std::cmp::Reverse(artifact.size));
        trees.extend(parallel::map(&missing, |artifact| Ok((artifact.sha256, self.fetch(artifact)?)))?);
        Ok(trees)
    }

    /// As `with_file`, for many files from Maven.
    pub fn with_jars<T: Send>(
        &self,
        jars: &[&Artifact],
        take: impl Fn(&Artifact, &Path) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        if jars.is_empty() {
            return Ok(Vec::new());
        }
        let scratch = self.cache.scratch()?;
        let label = format!("{} through Maven", text::count(jars.len(), "jar"));
        let _progress =
            self.sources.reporter.progress(&label, jars.iter().map(|jar| jar.size).fold(0, u64::saturating_add));
        maven::download(self.cache, jars, scratch.path())?;
        parallel::map(jars, |jar| {
            let path = scratch.path().join(jar.sha256.to_string());
            check_hash(jar, &path).context(|| format!("cannot fetch {}", jar.file))?;
            take(jar, &path)
        })
    }

    /// Finds out before any download whether this one can be made.
    pub fn check_reachable(&self, artifact: &Artifact) -> Result<()> {
        match indexes::holder_of(self.sources, artifact) {
            Some(location) if location.needs_network() => network::require_registry()?,
            Some(_) => {}
            None => network::require_upstream()?,
        }
        match &artifact.origin {
            Origin::Upstream(purl) if purl.ecosystem == Ecosystem::Pypi => self.pip()?.command().map(drop),
            Origin::Upstream(purl) if purl.ecosystem == Ecosystem::Conda => clients::conda().map(drop),
            Origin::Upstream(purl) if purl.ecosystem == Ecosystem::Maven => clients::maven().map(drop),
            Origin::Upstream(_) => {
                which::which("apt-get").map(drop).context(|| "it comes from Debian, through apt-get")
            }
            Origin::Blob | Origin::Url(_) | Origin::Vendor(_) => Ok(()),
        }
    }

    pub fn pip(&self) -> Result<&Pip<'_>> {
        self.pip.ok_or_else(|| Error::failed("it is fetched with pip, and there is no Python on PATH"))
    }

    fn lock(&self, artifact: &Artifact) -> Result<std::fs::File> {
        let waiting = || self.sources.reporter.status(&format!("Waiting for another mlpkg to fetch {}", artifact.file));
        self.cache.lock(&artifact.sha256.to_string(), waiting)
    }

    fn fetch(&self, artifact: &Artifact) -> Result<Tree> {
        let _lock = self.lock(artifact)?;
        if let Some(tree) = self.cache.tree(artifact.sha256) {
            return Ok(tree);
        }
        let name = artifact.file.file_name();
        let can_follow = artifact.origin == Origin::Blob && name.ends_with(".tar.zst");
        let followed = self.obtain(artifact, |path, download| {
            let followed = match can_follow {
                true => following::unpack_during(self.cache, artifact, path, download)?,
                false => download().map(|()| None)?,
            };
            followed.is_none().then(|| check_hash(artifact, path)).transpose().map(|_| followed)
        })?;
        self.hand_over(artifact, |path| followed.map_or_else(|| self.cache.unpack(path, name, artifact.sha256), Ok))
    }

    /// For a vendor's file that its page gives no hash for. From now on it must have the one that it came with.
    pub fn fetch_first(&self, artifact: &Artifact) -> Result<Tree> {
        let _lock = self.lock(artifact)?;
        // Nothing would show that a part kept from an earlier try is of the same file.
        owned::remove(&self.download_path(artifact)?)?;
        self.obtain(artifact, |_, download| download())?;
        self.hand_over(artifact, |path| {
            let (hash, _) = files::hash(path)?;
            let tree = self.cache.unpack(path, artifact.file.file_name(), hash)?;
            vendor::remember_hash(self.sources, artifact, hash)?;
            Ok(tree)
        })
    }

    /// Hands the file itself to `take`, once its hash is right. The cache does not keep it.
    pub fn with_file<T>(&self, artifact: &Artifact, take: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        self.check_reachable(artifact).context(|| format!("cannot fetch {}", artifact.file))?;
        let _lock = self.lock(artifact)?;
        self.obtain(artifact, |path, download| download().and_then(|()| check_hash(artifact, path)))?;
        self.hand_over(artifact, take)
    }

    /// Where a download lies until it has been used. One that was cut short is continued from there.
    fn download_path(&self, artifact: &Artifact) -> Result<PathBuf> {
        Ok(self.cache.folder(Area::Downloads)?.join(artifact.sha256.to_string()))
    }

    /// Where the cache keeps a registry's file that a solve has needed.
    pub(crate) fn shelved_path(&self, artifact: &Artifact) -> Result<PathBuf> {
        Ok(self.cache.folder(Area::Shelved)?.join(artifact.sha256.to_string()))
    }

    /// `attempt` gets the file's path and the means to download it, and checks its hash.
    fn obtain<T>(
        &self,
        artifact: &Artifact,
        attempt: impl Fn(&Path, &dyn Fn() -> Result<()>) -> Result<T>,
    ) -> Result<T> {
        let name = artifact.file.file_name();
        let path = self.download_path(artifact)?;
        let was_begun = path.exists();
        let is_shelved = self.shelved_path(artifact)?.exists();
        let progress = if is_shelved { Box::new(|_| {}) } else { self.sources.reporter.progress(name, artifact.size) };
        let download = || self.download(artifact, &path, &progress);
        match attempt(&path, &download) {
            // The part kept from an earlier try may be the bad one.
            Err(error) if error.kind == ErrorKind::Untrusted && was_begun => attempt(&path, &download),
            result => result,
        }
        .context(|| format!("cannot fetch {name}"))
    }

    fn hand_over<T>(&self, artifact: &Artifact, take: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let path = self.download_path(artifact)?;
        let taken = take(&path);
        // Its pages are freed when it is closed, and nothing need wait for that. Windows would keep its name till then.
        let open = if cfg!(unix) { std::fs::File::open(&path).ok() } else { None };
        owned::remove(&path)?;
        parallel::discard(open);
        taken
    }

    fn download(&self, artifact: &Artifact, to: &Path, progress: &dyn Fn(u64)) -> Result<()> {
        let shelved = self.shelved_path(artifact)?;
        let limit = if artifact.size == Artifact::UNKNOWN_SIZE { MAX_UNKNOWN_SIZE } else { artifact.size };
        match &artifact.origin {
            Origin::Blob if files::hash(&shelved).is_ok_and(|(hash, _)| hash == artifact.sha256) => {
                fs::copy(shelved, to)?;
            }
            Origin::Blob => {
                let location = indexes::holder_of(self.sources, artifact).ok_or_else(|| {
                    Error::failed("no registry holds it").hint(format!(
                        "add the one that it came from, as `{}` tells",
                        hint::Command::help("registry add")
                    ))
                })?;
                tracing::debug!("fetching {} from {location}", artifact.file);
                Registry::download_blob(&location, artifact, to, progress)?;
            }
            Origin::Url(url) => mlpkg_registry::download(url, to, limit, progress)?,
            Origin::Vendor(_) => {
                mlpkg_registry::download(vendor::url_of(self.sources, artifact)?.as_str(), to, limit, progress)?;
            }
            Origin::Upstream(purl) => match purl.ecosystem {
                Ecosystem::Pypi => self.pip()?.download(purl, artifact, &self.cache.scratch()?, to, progress)?,
                Ecosystem::Conda => conda::download(self.cache, purl, artifact, to, progress)?,
                Ecosystem::Debian => debian::download(self.cache, purl, artifact, to)?,
                Ecosystem::Maven => {
                    let scratch = self.cache.scratch()?;
                    maven::download(self.cache, &[artifact], scratch.path())?;
                    fs::rename(scratch.path().join(artifact.sha256.to_string()), to)?;
                }
            },
        }
        Ok(())
    }
}

fn check_hash(artifact: &Artifact, path: &Path) -> Result<()> {
    let (found, _) = files::hash(path)?;
    if found != artifact.sha256 {
        owned::remove(path)?;
        return Err(hash_mismatch(artifact.sha256).because(format!("the file that came has sha256 {found}")));
    }
    Ok(())
}
