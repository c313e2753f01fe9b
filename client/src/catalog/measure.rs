//! Measures files in place, without unpacking them, and none that an earlier record has.

use std::{io::BufReader, path::Path};

use fs_err as fs;
use mlpkg_index::{
    Artifact, Component, ComponentFile, Context, Package, Release, Result, Sha256, Variant, cuda::Quorum,
};
use mlpkg_inspect::{Binary, Wheel, is_library};
use mlpkg_registry::describe_wheel;
use mlpkg_sources::{cache::Area, download::Downloader};
use mlpkg_system::files::{file_name, matches_any};

pub(super) struct Measurer<'a> {
    pub(super) downloader: Downloader<'a>,
    /// Empty where all is to be measured again.
    pub(super) known: Package,
    pub(super) trusts_cache: bool,
}

impl Measurer<'_> {
    pub(super) fn known_release(&self, hash: Sha256) -> Option<Release> {
        let has_it =
            |release: &&Release| !release.inherits_facts && release.artifacts.iter().any(|file| file.sha256 == hash);
        self.known.releases.iter().find(has_it).cloned()
    }

    /// What `read` makes of a file. `rule` is all else that the answer depends on.
    pub(super) fn remembered<T: serde::Serialize + serde::de::DeserializeOwned>(
        &self,
        artifact: &Artifact,
        rule: impl serde::Serialize,
        read: impl FnOnce(Artifact, &Path) -> Result<T>,
    ) -> Result<T> {
        let cache = self.downloader.cache;
        let key = Sha256::of(serde_json::to_vec(&(env!("CARGO_PKG_VERSION"), artifact.sha256, rule))?);
        if let Some(known) = cache.recall(Area::Measured, key).filter(|_| self.trusts_cache) {
            return Ok(known);
        }
        let measured = self.downloader.with_file(artifact, |path| {
            read(Artifact { size: path.metadata()?.len(), ..artifact.clone() }, path)
                .context(|| format!("cannot measure {}", artifact.file))
        })?;
        cache.remember(Area::Measured, key, &measured).map(|()| measured)
    }

    /// The binaries that match `left_out` do not count. Where `variant` gives none, the wheel's name may.
    pub(super) fn wheel(
        &self,
        artifact: &Artifact,
        left_out: &[String],
        variant: impl FnOnce(&Wheel) -> Option<Variant>,
    ) -> Result<Release> {
        if let Some(known) = self.known_release(artifact.sha256) {
            return Ok(known);
        }
        self.remembered(artifact, left_out, |artifact, path| {
            let mut wheel = read_wheel(path)?;
            wheel.binaries.retain(|(path, _)| !matches_any(left_out, path));
            let stated = variant(&wheel);
            let release = describe_wheel(artifact.file.file_name().parse()?, wheel, stated.as_ref())?.release;
            Ok(Release { artifacts: vec![artifact], ..release })
        })
    }
}

pub(super) fn read_wheel(path: &Path) -> Result<Wheel> {
    Wheel::read(BufReader::with_capacity(128 << 10, fs::File::open(path)?))
}

/// Lists all libraries among `binaries`. Only the kernels of those that match `deciding` count.
pub(super) fn describe_libraries(
    component: &mut Component,
    binaries: &[(String, Binary)],
    deciding: &[String],
    quorum: Quorum,
) -> Result<()> {
    for (path, _) in binaries.iter().filter(|(path, _)| is_library(path)) {
        let name = file_name(path.as_ref());
        let name = if name.ends_with(".dll") { name.to_lowercase() } else { name.to_owned() };
        component.libraries.push(ComponentFile { path: path.parse()?, name: name.parse()? });
    }
    let kernels = &mut component.facts.kernels;
    kernels.retain(|file| matches_any(deciding, &file.file));
    for file in kernels {
        (file.file, file.quorum) = (file_name(file.file.as_ref()).to_owned(), quorum);
    }
    Ok(())
}
