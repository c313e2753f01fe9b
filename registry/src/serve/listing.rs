//! What the served registry holds. It is verified against its own root, and read again after each commit.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use jiff::Timestamp;
use mlpkg_index::{Name, Package, Result, Sha256};

use super::projects::{self, Projects};
use crate::{Contents, Location, Registry, audit, layout};

pub(super) struct Listing {
    pub(super) contents: Contents,
    pub(super) projects: Projects,
    pub(super) expires: Timestamp,
    /// Of its `root.json`.
    pub(super) root_hash: Sha256,
}

impl Listing {
    fn read(folder: &Path) -> Result<Self> {
        let location = &Location::Folder(folder.to_owned());
        let root = audit::own_root(location)?;
        let mut registry = Registry::open(location, &root, None, Timestamp::UNIX_EPOCH)?;
        registry.believe_partial()?;
        let contents = registry.held_contents()?;
        let projects = projects::gather(&contents, folder);
        Ok(Self { contents, projects, expires: registry.expires(), root_hash: Sha256::of(root) })
    }

    pub(super) fn package(&self, name: &Name) -> Option<&Package> {
        self.contents.packages.iter().find(|package| package.name == *name)
    }
}

/// The files whose change means that there is something new to list.
type Stamp = Vec<Option<Vec<u8>>>;

pub(super) struct Latest {
    folder: PathBuf,
    known: Mutex<(Stamp, Arc<Listing>)>,
}

fn stamp(folder: &Path) -> Result<Stamp> {
    let location = Location::Folder(folder.to_owned());
    let paths = [layout::TIMESTAMP, layout::PARTIAL, layout::ROOT];
    paths.into_iter().map(|path| location.read(path, layout::MAX_DOCUMENT_SIZE)).collect()
}

impl Latest {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        Ok(Self { known: Mutex::new((stamp(folder)?, Arc::new(Listing::read(folder)?))), folder: folder.to_owned() })
    }

    pub(super) fn get(&self) -> Result<Arc<Listing>> {
        let now = stamp(&self.folder)?;
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.0 != now {
            *known = (now, Arc::new(Listing::read(&self.folder)?));
        }
        Ok(known.1.clone())
    }
}
