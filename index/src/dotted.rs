//! Purely numeric versions: glibc `2.31`, driver `535.183.01`, Python `3.11`.

use std::{cmp::Ordering, fmt, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::Error;

/// Compares by number, with missing parts as zero, and prints as it was written.
#[derive(Debug, Clone, SerializeDisplay, DeserializeFromStr)]
pub struct Dotted {
    text: String,
    parts: Vec<u32>,
}

impl Dotted {
    pub fn new(parts: &[u32]) -> Self {
        Self { text: crate::text::join(parts, "."), parts: parts.to_vec() }
    }

    pub fn part(&self, index: usize) -> u32 {
        self.parts.get(index).copied().unwrap_or(0)
    }

    pub fn satisfies(&self, range: &pep440_rs::VersionSpecifiers) -> bool {
        range.contains(&pep440_rs::Version::new(self.parts.iter().copied().map(u64::from)))
    }

    /// Whether `prefix` names this version: `3.11` names `3.11.7`.
    pub fn starts_with(&self, prefix: &Self) -> bool {
        prefix.parts.iter().enumerate().all(|(index, part)| self.part(index) == *part)
    }
}

impl FromStr for Dotted {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let parts = text.split('.').map(str::parse).collect::<Result<_, _>>();
        let parts = parts.map_err(|_| Error::usage(format!("`{text}` is not a version made of numbers and dots")))?;
        Ok(Self { text: text.to_owned(), parts })
    }
}

impl Ord for Dotted {
    fn cmp(&self, other: &Self) -> Ordering {
        let length = self.parts.len().max(other.parts.len());
        (0..length).map(|index| self.part(index)).cmp((0..length).map(|index| other.part(index)))
    }
}

impl PartialOrd for Dotted {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Dotted {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Dotted {}

impl fmt::Display for Dotted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
