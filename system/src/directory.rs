//! Looks at many files of one directory, without walking the path to it for each.

use std::{path::Path, time::SystemTime};

pub struct Directory {
    #[cfg(unix)]
    open: std::fs::File,
    #[cfg(not(unix))]
    path: std::path::PathBuf,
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

    pub fn changed(&self) -> Option<SystemTime> {
        None
    }
}
