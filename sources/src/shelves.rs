//! Hands a registry's own copies of dependencies and tools to the installer that they are for.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Host, Name, Result, Sha256, Shelf, Shelved, WheelName};
use mlpkg_system::{copy, files, parallel};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tempfile::TempDir;

use crate::{download::Downloader, sources::Sources};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Puts each file, with its hash checked, at the path that `to` gives. It is for reading, and the cache keeps it.
pub fn take(sources: &Sources<'_>, shelved: &[&Shelved], to: impl Fn(&Shelved) -> PathBuf + Sync) -> Result<()> {
    let cache = sources.cache()?;
    let downloader = Downloader { sources, cache, pip: None };
    let placed = parallel::map(shelved, |file| {
        let kept = downloader.shelved_path(&file.artifact)?;
        let to = to(file);
        if !files::hash(&kept).is_ok_and(|(hash, _)| hash == file.artifact.sha256) {
            downloader.with_file(&file.artifact, |path| Ok(fs::rename(path, &kept)?))?;
        }
        copy::make_parent(&to)?;
        if std::fs::hard_link(&kept, &to).is_err() {
            reflink_copy::reflink_or_copy(&kept, &to)?;
        }
        Ok(())
    });
    placed.map(drop)
}

/// The trusted registries' own copies of ordinary Python packages, in a directory for uv to choose from.
pub struct ShelvedPackages {
    _folder: TempDir,
    page: PathBuf,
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
        // Given only the directory, uv would unpack each wheel into its cache to learn its hash.
        let mut links = String::new();
        for Shelved { artifact, .. } in &files {
            let name = utf8_percent_encode(artifact.file.file_name(), ESCAPED);
            links += &format!("<a href=\"{name}#sha256={}\">{name}</a>\n", artifact.sha256);
        }
        let page = folder.path().join("index.html");
        fs::write(&page, links)?;
        Ok(Some(Self { _folder: folder, page, files: files.into_iter().cloned().collect() }))
    }

    /// For `--find-links`.
    pub fn page(&self) -> &Path {
        &self.page
    }

    /// As the registry lists it.
    pub fn find(&self, hash: Sha256) -> Option<&Shelved> {
        self.files.iter().find(|file| file.artifact.sha256 == hash)
    }
}
