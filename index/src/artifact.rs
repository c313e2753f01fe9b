//! A file pinned by hash, and where to get it.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Error, Name, RelativePath, Sha256, VendorPlace};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// Its ending tells the archive format.
    pub file: RelativePath,
    pub size: u64,
    pub sha256: Sha256,
    pub origin: Origin,
}

impl Artifact {
    /// The size of an artifact that a spec pins by hash alone.
    pub const UNKNOWN_SIZE: u64 = 0;

    /// The same file, as a registry's own.
    pub fn as_blob(&self, size: u64) -> Self {
        Self { size, origin: Origin::Blob, ..self.clone() }
    }

    pub fn pinned(file: RelativePath, sha256: Sha256, origin: Origin) -> Self {
        Self { file, size: Self::UNKNOWN_SIZE, sha256, origin }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// In the registry that holds the record, named by its hash.
    Blob,
    Upstream(Purl),
    Url(String),
    /// Its name is looked up there, wherever the settings have that index.
    Vendor(VendorPlace),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ecosystem {
    Pypi,
    Conda,
    Debian,
    Maven,
}

impl Ecosystem {
    const ALL: [Self; 4] = [Self::Pypi, Self::Conda, Self::Debian, Self::Maven];

    fn purl_type(self) -> &'static str {
        match self {
            Self::Pypi => "pypi",
            Self::Conda => "conda",
            Self::Debian => "deb/debian",
            Self::Maven => "maven",
        }
    }

    /// The programs that download from it.
    pub fn clients(self) -> &'static str {
        match self {
            Self::Pypi => "pip",
            Self::Conda => "micromamba, mamba or conda",
            Self::Debian => "Debian's apt-get",
            Self::Maven => "a Maven (mvn)",
        }
    }
}

/// A package URL such as `pkg:pypi/mxnet@1.9.1`. Every part is a plain word, safe on a command line.
#[derive(Debug, Clone, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Purl {
    pub ecosystem: Ecosystem,
    /// Maven's alone.
    pub group: Option<String>,
    pub name: String,
    pub version: String,
    pub qualifiers: BTreeMap<String, String>,
}

impl Purl {
    pub fn pypi(name: &Name, version: impl fmt::Display) -> Result<Self, Error> {
        format!("pkg:pypi/{name}@{version}").parse()
    }

    fn parse(text: &str) -> Option<Self> {
        let word = |text: &str| {
            let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+!~".contains(c));
            (plain && text.starts_with(|c: char| c.is_ascii_alphanumeric())).then(|| text.to_owned())
        };
        let (kind, rest) = text.strip_prefix("pkg:")?.rsplit_once('/')?;
        let (coordinates, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (name, version) = coordinates.split_once('@')?;
        let qualifiers = query.split_terminator('&').map(|pair| {
            let (key, value) = pair.split_once('=')?;
            word(key).zip(word(value))
        });
        let (ecosystem, group) = match kind.split_once('/') {
            Some((kind, group)) if kind.eq_ignore_ascii_case("maven") => (Ecosystem::Maven, Some(word(group)?)),
            _ => {
                let mut others = Ecosystem::ALL.into_iter().filter(|known| *known != Ecosystem::Maven);
                (others.find(|known| known.purl_type().eq_ignore_ascii_case(kind))?, None)
            }
        };
        Some(Self {
            ecosystem,
            group,
            name: word(name)?,
            version: word(version)?,
            qualifiers: qualifiers.collect::<Option<_>>()?,
        })
    }
}

impl FromStr for Purl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text).ok_or_else(|| {
            let types = crate::text::list(Ecosystem::ALL.map(Ecosystem::purl_type)) + "/GROUP";
            Error::usage(format!(
                "`{text}` is not a package URL of the form pkg:TYPE/NAME@VERSION, with TYPE one of {types}"
            ))
        })
    }
}

impl fmt::Display for Purl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = self.group.as_ref().map(|group| format!("{group}/")).unwrap_or_default();
        write!(f, "pkg:{}/{group}{}@{}", self.ecosystem.purl_type(), self.name, self.version)?;
        for (index, (key, value)) in self.qualifiers.iter().enumerate() {
            write!(f, "{}{key}={value}", if index == 0 { '?' } else { '&' })?;
        }
        Ok(())
    }
}
