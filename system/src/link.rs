//! Puts a cached file into an environment. By default no two environments share an inode, so neither changes the other.

use std::{
    fs::Metadata,
    path::Path,
    str::FromStr,
    sync::atomic::{AtomicBool, Ordering},
};

use fs_err as fs;
use mlpkg_index::{Error, Result};
use serde::Deserialize;

use crate::{
    directory::{Directory, Status},
    files,
};

/// A smaller file may be edited, so two environments never share one.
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
    has_reflinks: AtomicBool,
}

impl Linker {
    pub fn new(mode: LinkMode) -> Self {
        Self { mode, has_reflinks: AtomicBool::new(mode != LinkMode::Copy) }
    }

    pub fn mode(&self) -> LinkMode {
        self.mode
    }

    /// `may_link` is for a file that is read-only, and that nobody edits.
    pub fn place(&self, from: &Path, to: &Path, may_link: bool) -> Result<Placed> {
        if may_link && self.mode == LinkMode::Hardlink && std::fs::hard_link(from, to).is_ok() {
            return Ok(Placed::Linked);
        }
        if self.reflink(from, to) {
            return Ok(Placed::Apart);
        }
        if may_link
            && self.mode == LinkMode::Auto
            && names_of(from) == Some(1)
            && let Some(folder) = Directory::open(files::parent(to))
            && self.link_alone(from, &folder, to)?.is_some()
        {
            return Ok(Placed::Linked);
        }
        fs::copy(from, to)?;
        Ok(Placed::Apart)
    }

    pub fn reflink(&self, from: &Path, to: &Path) -> bool {
        if !self.has_reflinks.load(Ordering::Relaxed) {
            return false;
        }
        let is_done = reflink_copy::reflink(from, to).is_ok();
        self.has_reflinks.fetch_and(is_done, Ordering::Relaxed);
        is_done
    }

    /// Makes `to`, which lies in `folder`, the second name of `from`, and never a third. Returns its status if it did.
    pub fn link_alone(&self, from: &Path, folder: &Directory, to: &Path) -> Result<Option<Status>> {
        let name = to.file_name().unwrap_or_default();
        if self.mode == LinkMode::Copy || folder.hard_link(from, name).is_err() {
            return Ok(None);
        }
        // Another install may have linked it in the same moment.
        if let Some(status) = folder.status_of(name)
            && status.names == Some(2)
        {
            return Ok(Some(status));
        }
        fs::remove_file(to)?;
        Ok(None)
    }
}

/// How many hard links a file has, where the system tells.
pub fn names(metadata: &Metadata) -> Option<u64> {
    #[cfg(unix)]
    return Some(std::os::unix::fs::MetadataExt::nlink(metadata));
    #[cfg(not(unix))]
    {
        let _ = metadata;
        None
    }
}

pub fn names_of(path: &Path) -> Option<u64> {
    names(&path.metadata().ok()?)
}
