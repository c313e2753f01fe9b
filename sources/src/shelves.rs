//! Hands a registry's own copies of dependencies and tools to the installer that they are for.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Host, Name, Result, Sha256, Shelf, Shelved, WheelName};
use mlpkg_system::{copy, files, parallel};
use tempfile::TempDir;

use crate::{cache::Area, download::Downloader, sources::Sources};

/// Puts each file, with its hash checked, at the path that `to` gives. The cache keeps a copy.
pub fn take(sources: &Sources<'_>, shelved: &[&Shelved], to: impl Fn(&Shelved) -> PathBuf + Sync) -> Result<()> {
    let cache = sources.cache()?;
    let downloader = Downloader { sources, cache, pip: None };
    let folder = cache.folder(Area::Shelved)?;
    let placed = parallel::map(shelved, |file| {
        let kept = folder.join(file.artifact.sha256.to_string());
        let to = to(file);
        if !files::hash(&kept).is_ok_and(|(hash, _)| hash == file.artifact.sha256) {
            downloader.with_file(&file.artifact, |path| Ok(fs::rename(path, &kept)?))?;
        }
        copy::make_parent(&to)?;
        Ok(reflink_copy::reflink_or_copy(&kept, &to).map(drop)?)
    });
    placed.map(drop)
}

/// The trusted registries' own copies of ordinary Python packages, in a directory for uv to choose from.
pub struct ShelvedPackages {
    folder: TempDir,
    files: Vec<Shelved>,
}

impl ShelvedPackages {
    /// What `shelf` has for `host` of these `names`, or else of any, and of all that those may need, but for the files in `known`.
    /// `None` if that is nothing.
    pub fn gather(
        sources: &Sources<'_>,
        shelf: &Shelf,
        host: &Host,
        names: Option<&BTreeSet<Name>>,
        known: &BTreeSet<Sha256>,
    ) -> Result<Option<Self>> {
        let suits = |file: &Shelved| {
            let is_for_host = match file.artifact.file.file_name().parse::<WheelName>() {
                Ok(wheel) => wheel.may_suit(host),
                Err(_) => true,
            };
            is_for_host && !known.contains(&file.artifact.sha256)
        };
        let names = match names {
            Some(names) => names.iter().map(Name::to_string).collect(),
            None => shelf
                .files
                .iter()
                .map(|file| file.name.clone())
                .filter(|name| !["uv", "mlpkg"].contains(&name.as_str()))
                .collect(),
        };
        let mut files = shelf.reachable(names, suits);
        if files.is_empty() {
            return Ok(None);
        }
        // Of two files with one name, the earlier registry's is the later here.
        files.reverse();
        files.sort_by_key(|file| file.artifact.file.file_name());
        files.dedup_by_key(|file| file.artifact.file.file_name());
        let folder = sources.cache()?.scratch()?;
        take(sources, &files, |file| folder.path().join(file.artifact.file.file_name()))?;
        Ok(Some(Self { folder, files: files.into_iter().cloned().collect() }))
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// As the registry lists it.
    pub fn find(&self, hash: Sha256) -> Option<&Shelved> {
        self.files.iter().find(|file| file.artifact.sha256 == hash)
    }
}
