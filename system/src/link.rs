//! Puts a cached file into an environment. By default no two environments share an inode, so neither changes the other.

use std::{path::Path, str::FromStr};

use fs_err as fs;
use mlpkg_index::{Error, Result};
use serde::Deserialize;

/// Smaller files are never linked: they may be edited, and sharing them saves little.
pub const LARGE_SIZE: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum LinkMode {
    /// A reflink; else a hard link, while no other environment has the file; else a copy.
    #[default]
    Auto,
    /// Environments share the file on purpose.
    Hardlink,
    Copy,
}

impl FromStr for LinkMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "hardlink" => Ok(Self::Hardlink),
            "copy" => Ok(Self::Copy),
            _ => Err(Error::usage(format!("`{text}` is no link mode; those are auto, hardlink and copy"))),
        }
    }
}

impl TryFrom<String> for LinkMode {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placed {
    /// It is the cached file itself, under a second name.
    Linked,
    Apart,
}

/// Places files on one file system.
pub struct Linker {
    mode: LinkMode,
    /// A reflink that fails costs as much as a small copy, so it is not tried again.
    has_reflinks: bool,
}

impl Linker {
    pub fn new(mode: LinkMode) -> Self {
        Self { mode, has_reflinks: mode != LinkMode::Copy }
    }

    pub fn mode(&self) -> LinkMode {
        self.mode
    }

    /// `may_link` is for a file that is read-only, and that nobody edits.
    pub fn place(&mut self, from: &Path, to: &Path, may_link: bool) -> Result<Placed> {
        if may_link && self.mode == LinkMode::Hardlink && std::fs::hard_link(from, to).is_ok() {
            return Ok(Placed::Linked);
        }
        self.has_reflinks = self.has_reflinks && reflink_copy::reflink(from, to).is_ok();
        if self.has_reflinks {
            return Ok(Placed::Apart);
        }
        if may_link && self.mode == LinkMode::Auto && names_of(from) == Some(1) && std::fs::hard_link(from, to).is_ok()
        {
            // Another install may have linked it in the same moment.
            if names_of(to) == Some(2) {
                return Ok(Placed::Linked);
            }
            fs::remove_file(to)?;
        }
        fs::copy(from, to)?;
        Ok(Placed::Apart)
    }
}

/// How many hard links a file has, where the system tells.
pub fn names_of(path: &Path) -> Option<u64> {
    #[cfg(unix)]
    return path.metadata().ok().map(|found| std::os::unix::fs::MetadataExt::nlink(&found));
    #[cfg(not(unix))]
    {
        let _ = path;
        None
    }
}
