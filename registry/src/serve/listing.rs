//! What the served registry holds. It is verified against its own root, and read again after each commit.

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use jiff::Timestamp;
use mlpkg_index::{Result, ShelfKind, Shelved};

use crate::{Contents, Location, Registry, audit, layout};

pub(super) struct Listing {
    pub(super) contents: Contents,
    pub(super) expires: Timestamp,
}

impl Listing {
    fn read(location: &Location) -> Result<Self> {
        let mut registry = Registry::open(location, &audit::own_root(location)?, None, Timestamp::UNIX_EPOCH)?;
        registry.believe_partial()?;
        Ok(Self { contents: registry.held_contents()?, expires: registry.expires() })
    }

    /// Each with the reason why the release that it was made from is withdrawn, if it is.
    pub(super) fn shelved(&self, kind: ShelfKind) -> impl Iterator<Item = (&Shelved, Option<&str>)> {
        self.contents.shelves.get(&kind).into_iter().flat_map(|shelf| &shelf.files).map(|file| {
            let yanked = file.made_from.as_ref().and_then(|(name, build)| {
                let package = self.contents.packages.iter().find(|package| package.name == *name)?;
                package
                    .releases
                    .iter()
                    .filter(|release| release.build() == *build)
                    .find_map(|release| release.yanked.as_deref())
            });
            (file, yanked)
        })
    }
}

/// The files whose change means that there is something new to list.
type Stamp = [Option<Vec<u8>>; 2];

pub(super) struct Latest {
    location: Location,
    known: Mutex<(Stamp, Arc<Listing>)>,
}

fn stamp(location: &Location) -> Result<Stamp> {
    let [timestamp, partial] =
        [layout::TIMESTAMP, layout::PARTIAL].map(|path| location.read(path, layout::MAX_DOCUMENT_SIZE));
    Ok([timestamp?, partial?])
}

impl Latest {
    pub(super) fn open(folder: &Path) -> Result<Self> {
        let location = Location::Folder(folder.to_owned());
        Ok(Self { known: Mutex::new((stamp(&location)?, Arc::new(Listing::read(&location)?))), location })
    }

    pub(super) fn get(&self) -> Result<Arc<Listing>> {
        let now = stamp(&self.location)?;
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if known.0 != now {
            *known = (now, Arc::new(Listing::read(&self.location)?));
        }
        Ok(known.1.clone())
    }
}
