//! A package's C and C++ side: its core library, its headers, and the flags that a program needs to use them.

use std::{fmt, str::FromStr};

use pep440_rs::VersionSpecifiers;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{Error, RelativePath, Result, Source, Version, recipe::merge_tables, record::is_default};

/// Text that means itself, unquoted, in a shell, a Makefile, a CMake file and a pkg-config file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Word(String);

impl Word {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Word {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = text.replace("::", "").chars().all(|c| c.is_ascii_alphanumeric() || "_.+=-".contains(c));
        if is_plain && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_') {
            return Ok(Self(text.to_owned()));
        }
        Err(Error::usage(format!("`{text}` is not one word of letters, digits and _ . + = - ::")))
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One `[[native]]` table of a spec. Those that apply to a build add up.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Native {
    pub versions: Option<VersionSpecifiers>,
    /// Text that one of the core's symbols must hold, or after a `!`, that none may.
    pub symbol: Option<String>,

    /// The core's name for the linker; the first that the build has is taken.
    pub library: Vec<Word>,
    pub cmake_targets: Vec<Word>,
    pub headers: Vec<Headers>,
    /// Where the headers come from, if not from the source that the version is built from.
    pub sources: Vec<Source>,
    /// Under `include/`.
    pub include_dirs: Vec<RelativePath>,
    pub defines: Vec<Word>,
    /// Other libraries that the headers call into.
    pub links: Vec<Word>,
    /// Libraries that register their code as they load. A program links to those that the build has, used or not.
    pub registering: Vec<Word>,
    /// The oldest C++ that the headers compile as, such as 14.
    pub standard: Option<u8>,
}

/// A folder whose contents go under `include/`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Headers {
    /// The first that is there is taken.
    pub from: Vec<RelativePath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub into: Option<RelativePath>,
    /// Otherwise it is in the source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_wheel: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

impl Native {
    /// The sum of the parts that apply to a core of `version`.
    pub fn merge(parts: &[Self], version: &Version, has_symbol: impl Fn(&str) -> bool) -> Result<Self> {
        let holds = |symbol: &String| symbol.strip_prefix('!').map_or_else(|| has_symbol(symbol), |s| !has_symbol(s));
        let parts = parts.iter().filter(|part| version.is_in(part.versions.as_ref()));
        let merged = merge_tables(parts.filter(|part| part.symbol.as_ref().is_none_or(holds)))?;
        Ok(Self { versions: None, symbol: None, ..merged })
    }
}
