//! Works on many files of one directory, without walking the path to it for each.

use std::{ffi::OsStr, io, path::Path, time::SystemTime};

pub struct Directory {
    #[cfg(unix)]
    open: std::fs::File,
    #[cfg(not(unix))]
    path: std::path::PathBuf,
}

/// Of an entry itself, and not of what it links to.
pub struct Status {
    pub size: u64,
    pub modified: SystemTime,
    /// How many hard links it has, where the system tells.
    pub names: Option<u64>,
    pub mode: u32,
}

#[cfg(unix)]
impl Directory {
    pub fn open(path: &Path) -> Option<Self> {
        use rustix::fs::{Mode, OFlags};
        let open = rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        Some(Self { open: open.into() })
    }

    pub fn size_of(&self, name: &str) -> Option<u64> {
        rustix::fs::statat(&self.open, name, rustix::fs::AtFlags::empty()).ok()?.st_size.try_into().ok()
    }

    #[allow(
        clippy::useless_conversion,
        clippy::unnecessary_fallible_conversions,
        reason = "the types differ by system"
    )]
    pub fn status_of(&self, name: &OsStr) -> Option<Status> {
        use std::time::Duration;
        let found = rustix::fs::statat(&self.open, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let seconds = Duration::from_secs(found.st_mtime.try_into().unwrap_or_default());
        let fraction = Duration::from_nanos(found.st_mtime_nsec.try_into().ok()?);
        Some(Status {
            size: found.st_size.try_into().ok()?,
            modified: SystemTime::UNIX_EPOCH.checked_add(seconds + fraction)?,
            names: Some(found.st_nlink.into()),
            mode: u32::from(found.st_mode) & 0o7777,
        })
    }

    pub fn hard_link(&self, from: &Path, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::linkat(rustix::fs::CWD, from, &self.open, name, rustix::fs::AtFlags::empty())?)
    }

    /// No entry has come or gone since. No program can set this time.
    pub fn changed(&self) -> Option<SystemTime> {
        let seconds = std::os::unix::fs::MetadataExt::ctime(&self.open.metadata().ok()?);
        // Some file systems keep only whole seconds.
        SystemTime::UNIX_EPOCH.checked_add(std::time::Duration::from_secs(u64::try_from(seconds).ok()? + 1))
    }
}

#[cfg(not(unix))]
impl Directory {
    pub fn open(path: &Path) -> Option<Self> {
        Some(Self { path: path.to_owned() })
    }

    pub fn size_of(&self, name: &str) -> Option<u64> {
        Some(self.path.join(name).metadata().ok()?.len())
    }

    pub fn status_of(&self, name: &OsStr) -> Option<Status> {
        let found = self.path.join(name).symlink_metadata().ok()?;
        Some(Status {
            size: found.len(),
            modified: found.modified().ok()?,
            names: None,
            mode: crate::access::mode(&found),
        })
    }

    pub fn hard_link(&self, from: &Path, name: &OsStr) -> io::Result<()> {
        std::fs::hard_link(from, self.path.join(name))
    }

    pub fn changed(&self) -> Option<SystemTime> {
        None
    }
}

/// Whether two plain paths have one parent. It is far quicker than taking their parents.
pub fn are_siblings(one: &Path, other: &Path) -> bool {
    fn folder(path: &Path) -> &[u8] {
        let bytes = path.as_os_str().as_encoded_bytes();
        &bytes[..memchr::memrchr2(b'/', std::path::MAIN_SEPARATOR as u8, bytes).unwrap_or(0)]
    }
    folder(one) == folder(other)
}
