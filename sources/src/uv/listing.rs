//! The releases in uv's answer, with their files. It comes as a `pylock.toml`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mlpkg_index::{Artifact, Error, Host, Name, Origin, Purl, Result, Sha256, WheelName};
use mlpkg_system::files;
use serde::{Deserialize, Serialize};

use crate::requirements::{DirectSource, public_url};

/// One release, as its index lists it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listed {
    pub name: Name,
    /// Empty for a directory.
    pub version: String,
    pub wheels: Vec<Artifact>,
    pub source: Option<Artifact>,
    /// Set where no index supplies it.
    pub direct: Option<DirectSource>,
}

impl Listed {
    pub fn has_local_version(&self) -> bool {
        self.version.contains('+')
    }

    pub fn named_wheels(&self) -> impl Iterator<Item = (WheelName, &Artifact)> {
        self.wheels.iter().filter_map(|file| Some((file.file.as_str().parse().ok()?, file)))
    }

    /// The one that pip would take there: for the newest system, for that very Python, and of the last build.
    pub fn wheel_for(&self, host: &Host) -> Option<&Artifact> {
        let suitable = self.named_wheels().filter(|(name, _)| name.may_suit(host));
        let ranked = suitable.filter_map(|(name, file)| {
            let platform = name.platform_on(host)?;
            let is_specific = name.python_tags.iter().any(|tag| !tag.ends_with("-none") && !tag.ends_with("-abi3"));
            Some(((is_specific, platform.os.is_some(), platform.glibc, platform.macos, name.build), file))
        });
        ranked.max_by(|a, b| a.0.cmp(&b.0)).map(|(_, file)| file)
    }
}

#[derive(Deserialize)]
struct Pylock {
    #[serde(default)]
    packages: Vec<Locked>,
}

#[derive(Deserialize)]
struct Locked {
    name: Name,
    #[serde(default)]
    version: String,
    #[serde(default)]
    wheels: Vec<LockedPlace>,
    sdist: Option<LockedPlace>,
    archive: Option<LockedPlace>,
    directory: Option<LockedPlace>,
    vcs: Option<LockedPlace>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct LockedPlace {
    url: String,
    path: Option<PathBuf>,
    size: u64,
    upload_time: Option<toml::value::Datetime>,
    hashes: BTreeMap<String, String>,
    editable: bool,
    commit_id: String,
    subdirectory: Option<String>,
}

impl LockedPlace {
    /// `folder` is where uv ran.
    fn local_path(&self, folder: &Path) -> Option<PathBuf> {
        let of_url = || url::Url::parse(&self.url).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok();
        self.path.as_ref().map(|path| files::real(&folder.join(path))).or_else(of_url)
    }

    fn file_name(&self) -> String {
        self.path.as_deref().map_or_else(|| files::name_in_url(&self.url), |path| files::file_name(path).to_owned())
    }

    fn sha256(&self, folder: &Path) -> Result<Sha256> {
        match (self.hashes.get("sha256"), self.local_path(folder)) {
            // uv remembers a file's hash by its time.
            (_, Some(path)) => Ok(files::hash(&path)?.0),
            (Some(hash), None) => hash.parse(),
            (None, None) => Err(Error::failed(format!("the index gives no sha256 for {}", self.file_name()))),
        }
    }
}

impl Locked {
    fn direct(&self, folder: &Path) -> Result<Option<DirectSource>> {
        if let Some(LockedPlace { url, commit_id, subdirectory, .. }) = &self.vcs {
            return Ok(Some(DirectSource::Git {
                url: public_url(url)?,
                commit: commit_id.clone(),
                subdirectory: subdirectory.clone(),
            }));
        }
        if let Some(place) = &self.directory {
            return Ok(place.local_path(folder).map(|path| DirectSource::Directory { path, editable: place.editable }));
        }
        let Some(place) = &self.archive else { return Ok(None) };
        let sha256 = place.sha256(folder)?;
        let subdirectory = place.subdirectory.clone();
        Ok(Some(match place.local_path(folder) {
            Some(path) => DirectSource::File { path, sha256, subdirectory },
            None => DirectSource::Url { url: public_url(&place.url)?, sha256, subdirectory },
        }))
    }

    fn listed(self, folder: &Path) -> Result<Listed> {
        let artifact = |place: &LockedPlace| {
            let origin = Origin::Upstream(Purl::pypi(&self.name, &self.version)?);
            Ok(Artifact { file: place.file_name().parse()?, size: place.size, sha256: place.sha256(folder)?, origin })
        };
        let wheels = self.wheels.iter().map(artifact).collect::<Result<_>>()?;
        let source = self.sdist.as_ref().and_then(|place| artifact(place).ok());
        Ok(Listed { direct: self.direct(folder)?, name: self.name, version: self.version, wheels, source })
    }
}

/// `folder` is where uv ran.
pub(super) fn parse(pylock: &str, folder: &Path) -> Result<Vec<Listed>> {
    let lock: Pylock = toml::from_str(pylock).map_err(|error| Error::failed(error.message()))?;
    lock.packages.into_iter().map(|package| package.listed(folder)).collect()
}

/// Where an index has a file.
#[derive(Debug, Clone)]
pub struct Link {
    /// It holds no secret.
    pub url: String,
    pub uploaded: Option<String>,
}

/// `folder` is where uv ran.
pub(super) fn links(pylock: &str, folder: &Path) -> Result<BTreeMap<Sha256, Link>> {
    let lock: Pylock = toml::from_str(pylock).map_err(|error| Error::failed(error.message()))?;
    let mut links = BTreeMap::new();
    for place in lock.packages.iter().flat_map(|package| package.wheels.iter().chain(&package.sdist)) {
        let url = match place.local_path(folder).and_then(|path| url::Url::from_file_path(path).ok()) {
            Some(url) => url.into(),
            None => public_url(&place.url)?,
        };
        if let Ok(hash) = place.sha256(folder) {
            links.insert(hash, Link { url, uploaded: place.upload_time.map(|time| time.to_string()) });
        }
    }
    Ok(links)
}
