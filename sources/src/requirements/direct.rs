//! A requirement that names a directory, a file or a URL, and what it comes to.

use std::path::{Path, PathBuf};

use mlpkg_index::{Context, Error, Name, Result, Sha256, WheelName, requirement, text};
use mlpkg_system::{Secret, files, secret};
use pep508_rs::{ExtraName, MarkerTree};
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use crate::git;

const ARCHIVES: [&str; 8] = [".whl", ".tar.gz", ".tgz", ".zip", ".tar.bz2", ".tar.xz", ".tar", ".tar.zst"];

#[derive(Debug, Clone)]
pub struct DirectRequirement {
    /// Where it is stated, or is in a wheel's file name.
    pub name: Option<Name>,
    pub extras: Vec<ExtraName>,
    pub marker: MarkerTree,
    /// A path is held as a `file:` URL.
    pub url: Secret,
    pub is_editable: bool,
    pub hashes: Vec<Sha256>,
}

/// Where a package lies that no index supplies. Its URL holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DirectSource {
    Directory { path: PathBuf, editable: bool },
    File { path: PathBuf, sha256: Sha256, subdirectory: Option<String> },
    Url { url: String, sha256: Sha256, subdirectory: Option<String> },
    Git { url: String, commit: String, subdirectory: Option<String> },
}

fn is_url(text: &str) -> bool {
    let is_scheme = |scheme: &str| scheme.chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    text.starts_with("file:") || text.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

fn is_path(text: &str) -> bool {
    let stem = text.split('[').next().unwrap_or(text).trim_end();
    text.starts_with('.') || stem.contains(['/', '\\']) || ARCHIVES.iter().any(|ending| stem.ends_with(ending))
}

fn file_url(path: &Path) -> Result<String> {
    let url = Url::from_file_path(path).map_err(|()| Error::usage(format!("{} is not a full path", path.display())));
    Ok(url?.into())
}

/// Without credentials, a signed query or a fragment.
pub(crate) fn public_url(url: &str) -> Result<String> {
    let mut parsed = Url::parse(url)?;
    if parsed.scheme().contains("http") {
        // Only a URL with no host refuses this.
        let _ = parsed.set_username("");
        let _ = parsed.set_password(None);
    }
    if parsed.query_pairs().any(|(key, _)| secret::is_secret_name(&key)) {
        parsed.set_query(None);
    }
    parsed.set_fragment(None);
    Ok(parsed.into())
}

impl DirectRequirement {
    /// `None` for a requirement by name alone. A path counts from `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Option<Self>> {
        // In a URL, only a semicolon beside a space begins the marker.
        let marker_at = if text.contains("://") { text.find("; ").or(text.find(" ;")) } else { text.find(';') };
        let (text, marker) = text.split_at(marker_at.unwrap_or(text.len()));
        let named = text.split_once('@').filter(|(name, _)| !is_path(name) && !name.contains(':'));
        let (head, place) = named.map_or(("", text.trim()), |(name, place)| (name.trim(), place.trim()));
        if !is_url(place) && !is_path(place) {
            return Ok(None);
        }
        let mut direct = Self::at(head, place, base)?;
        direct.marker = requirement::parse(&format!("any {marker}"))?.marker;
        Ok(Some(direct))
    }

    /// `-e src` names a directory, though `src` alone would be a package.
    pub(super) fn editable(text: &str, base: &Path) -> Result<Self> {
        let direct = Self::parse(text, base)?.map_or_else(|| Self::at("", text.trim(), base), Ok)?;
        if !direct.is_git() && !direct.path().is_some_and(|path| path.is_dir()) {
            return Err(Error::usage(format!("-e takes a project's directory or a git URL, and {text} is neither")));
        }
        Ok(Self { is_editable: true, ..direct })
    }

    /// `head` is the name with its extras, or is empty.
    fn at(head: &str, place: &str, base: &Path) -> Result<Self> {
        if place.contains(char::is_control) {
            return Err(Error::usage(format!("{place:?} has a control character in it")));
        }
        let extras_at = place.rfind('[').filter(|at| place.ends_with(']') && !place[*at..].contains(':'));
        let (place, extras) = place.split_at(extras_at.unwrap_or(place.len()));
        let url = if place.contains("://") {
            Url::parse(place).context(|| format!("{place} is not a URL"))?.into()
        } else {
            let path = files::real(&base.join(place.strip_prefix("file:").unwrap_or(place).trim_end()));
            if !path.exists() {
                return Err(Error::usage(format!("there is no {}", path.display())).hint("check the path"));
            }
            if path.is_dir() && !["pyproject.toml", "setup.py"].iter().any(|name| path.join(name).exists()) {
                return Err(Error::usage(format!("{} has neither pyproject.toml nor setup.py", path.display()))
                    .hint("name a project's top directory"));
            }
            file_url(&path)?
        };
        let stated = requirement::parse(&format!("{}{extras}", if head.is_empty() { "any" } else { head }))?;
        let of_wheel = files::name_in_url(&url).parse::<WheelName>().ok().map(|wheel| wheel.distribution);
        Ok(Self {
            name: if head.is_empty() { of_wheel } else { Some(Name::from(&stated.name)) },
            extras: stated.extras,
            marker: MarkerTree::TRUE,
            url: Secret::around(url),
            is_editable: false,
            hashes: Vec::new(),
        })
    }

    pub fn is_git(&self) -> bool {
        self.url.expose().starts_with("git+")
    }

    pub fn is_wheel(&self) -> bool {
        files::name_in_url(self.url.expose()).ends_with(".whl")
    }

    pub fn path(&self) -> Option<PathBuf> {
        Url::parse(self.url.expose()).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
    }

    /// For a private file of uv's. uv cannot make a git checkout editable.
    pub fn line(&self) -> Result<String> {
        let url =
            if self.is_git() { git::without_credentials(self.url.expose())? } else { self.url.expose().to_owned() };
        let flag = if self.is_editable && !self.is_git() { "-e " } else { "" };
        let extras =
            if self.extras.is_empty() { String::new() } else { format!("[{}]", text::join(&self.extras, ",")) };
        Ok(match &self.name {
            Some(name) => format!("{flag}{name}{extras} @ {url}"),
            None => format!("{flag}{url}{extras}"),
        })
    }

    /// The requirement for just that source. One of `given` may have the credentials that it lacks.
    pub fn of_source(name: &Name, source: &DirectSource, given: &[Self]) -> Result<Self> {
        let mut direct = Self::at(name.as_str(), &source.url()?, ".".as_ref())?;
        let public = public_url(direct.url.expose())?;
        let is_same = |own: &Self| public_url(own.url.expose()).is_ok_and(|own| own == public);
        let mut held = given.iter().map(|own| own.at_commit_of(source).unwrap_or_else(|| own.clone()));
        if let Some(own) = held.find(is_same) {
            let mut url = Url::parse(own.url.expose())?;
            url.set_fragment(Url::parse(direct.url.expose())?.fragment());
            direct.url = Secret::around(url);
        }
        direct.is_editable = matches!(source, DirectSource::Directory { editable: true, .. });
        direct.hashes.extend(source.sha256());
        Ok(direct)
    }

    /// The same, held to the commit that `source` has, if that is of this repository.
    pub fn at_commit_of(&self, source: &DirectSource) -> Option<Self> {
        let DirectSource::Git { url, commit, .. } = source else { return None };
        let mut own = Url::parse(self.url.expose()).ok()?;
        let repository = own.path().split('@').next()?.to_owned();
        own.set_path(&repository);
        if public_url(own.as_str()).ok()? != format!("git+{url}") {
            return None;
        }
        own.set_path(&format!("{repository}@{commit}"));
        Some(Self { url: Secret::around(own), ..self.clone() })
    }
}

impl std::fmt::Display for DirectRequirement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.path() {
            Some(path) => path.display().fmt(f),
            None => f.write_str(&secret::mask_urls(self.url.expose())),
        }
    }
}

impl DirectSource {
    pub fn sha256(&self) -> Option<Sha256> {
        match self {
            Self::File { sha256, .. } | Self::Url { sha256, .. } => Some(*sha256),
            Self::Directory { .. } | Self::Git { .. } => None,
        }
    }

    /// As a requirement writes it.
    pub fn is_wheel(&self) -> bool {
        self.url().is_ok_and(|url| files::name_in_url(&url).ends_with(".whl"))
    }

    pub fn url(&self) -> Result<String> {
        let (url, subdirectory) = match self {
            Self::Directory { path, .. } => (file_url(path)?, &None),
            Self::File { path, subdirectory, .. } => (file_url(path)?, subdirectory),
            Self::Url { url, subdirectory, .. } => (url.clone(), subdirectory),
            Self::Git { url, commit, subdirectory } => (format!("git+{url}@{commit}"), subdirectory),
        };
        let mut url = Url::parse(&url)?;
        url.set_fragment(subdirectory.as_ref().map(|folder| format!("subdirectory={folder}")).as_deref());
        Ok(url.into())
    }

    /// The contents of a `direct_url.json`, by which `pip freeze` knows where it came from.
    pub fn as_direct_url(&self) -> Result<serde_json::Value> {
        let archive =
            |url: String, sha256: &Sha256| json!({"url": url, "archive_info": {"hashes": {"sha256": sha256}}});
        let (mut contents, subdirectory) = match self {
            Self::Directory { path, editable } => {
                (json!({"url": file_url(path)?, "dir_info": {"editable": editable}}), &None)
            }
            Self::File { path, sha256, subdirectory } => (archive(file_url(path)?, sha256), subdirectory),
            Self::Url { url, sha256, subdirectory } => (archive(url.clone(), sha256), subdirectory),
            Self::Git { url, commit, subdirectory } => {
                (json!({"url": url, "vcs_info": {"vcs": "git", "commit_id": commit}}), subdirectory)
            }
        };
        if let Some(subdirectory) = subdirectory {
            contents["subdirectory"] = subdirectory.as_str().into();
        }
        Ok(contents)
    }
}
