//! Upstream versions, and the part of a request that selects among them.

use std::{fmt, str::FromStr};

use pep440_rs::VersionSpecifiers;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::Error;

const MAX_VERSION_LENGTH: usize = 64;

/// A version as upstream spells it. Its order is the package's business: see `Package::version_rank`.
#[derive(Debug, Clone, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Version(String);

impl Version {
    pub fn pep440(&self) -> Option<pep440_rs::Version> {
        self.0.parse().ok()
    }

    /// No range is every version.
    pub fn is_in(&self, range: Option<&pep440_rs::VersionSpecifiers>) -> bool {
        range.is_none_or(|range| self.pep440().is_some_and(|version| range.contains(&version)))
    }

    pub fn is_prerelease(&self) -> bool {
        self.pep440().is_some_and(|version| version.any_prerelease())
    }

    fn components(&self) -> impl Iterator<Item = &str> {
        self.0.split(['.', '-', '_'])
    }

    fn starts_with(&self, prefix: &Self) -> bool {
        let padded = self.components().chain(std::iter::repeat("0"));
        prefix.components().zip(padded).all(|(wanted, found)| match (wanted.parse::<u64>(), found.parse::<u64>()) {
            (Ok(wanted), Ok(found)) => wanted == found,
            _ => wanted.eq_ignore_ascii_case(found),
        })
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let version = Self(text.to_owned());
        let is_word = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '!');
        if text.len() > MAX_VERSION_LENGTH
            || !text.starts_with(|c: char| c.is_ascii_digit())
            || !version.components().all(is_word)
        {
            return Err(Error::usage(format!("`{text}` is not a version such as 1.9 or 1.7.0.post2")));
        }
        Ok(version)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VersionRequest {
    /// `1.9`: a prefix by components.
    Prefix(Version),
    /// `>=2.4,<2.8`
    Range(VersionSpecifiers),
}

impl VersionRequest {
    pub fn matches(&self, version: &Version) -> bool {
        match self {
            Self::Prefix(prefix) => version.starts_with(prefix),
            Self::Range(range) => version.pep440().is_some_and(|version| range.contains(&version)),
        }
    }
}

impl FromStr for VersionRequest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.starts_with(['<', '>', '=', '!', '~']) {
            let range =
                text.parse().map_err(|_| Error::usage(format!("`{text}` is not a range such as >=2.4,<2.8")))?;
            return Ok(Self::Range(range));
        }
        text.trim_start_matches(['v', 'V']).trim_end_matches(".*").parse().map(Self::Prefix)
    }
}

impl fmt::Display for VersionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prefix(prefix) => prefix.fmt(f),
            Self::Range(range) => f.write_str(&crate::text::join(range.iter(), ",")),
        }
    }
}
