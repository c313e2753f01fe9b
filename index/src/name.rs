//! Names and paths that come from an index, checked once so that they are safe in any file name.

use std::{fmt, path::Path, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::Error;

const MAX_NAME_LENGTH: usize = 128;

/// A package name, normalised as PEP 503 does it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match pep508_rs::PackageName::from_str(text) {
            Ok(name) if (1..=MAX_NAME_LENGTH).contains(&text.len()) => Ok(Self::from(&name)),
            _ => Err(Error::usage(format!("`{text}` is not a valid name"))
                .because(format!("a name has 1 to {MAX_NAME_LENGTH} letters and digits, joined by `-`, `_` or `.`"))),
        }
    }
}

impl From<&pep508_rs::PackageName> for Name {
    fn from(name: &pep508_rs::PackageName) -> Self {
        Self(name.to_string())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A `/`-separated path that cannot leave the folder it is joined to, on any OS.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub struct RelativePath(String);

impl RelativePath {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn file_name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl FromStr for RelativePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let has_drive = parts.first().is_some_and(|part| part.as_bytes().get(1) == Some(&b':'));
        if parts.is_empty()
            || parts.contains(&"..")
            || has_drive
            || text.starts_with('/')
            || text.contains(['\\', '\0'])
        {
            return Err(Error::failed(format!("the path {text:?} does not stay inside its folder")));
        }
        Ok(Self(parts.join("/")))
    }
}

impl AsRef<Path> for RelativePath {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
