//! What a keys folder remembers, so that a publisher never signs an index that the store has rolled back.

use std::path::PathBuf;

use fs_err as fs;
use jiff::Timestamp;
use mlpkg_index::{Context, Error, Result, Sha256, hint, text};
use mlpkg_system::files;
use serde::{Deserialize, Serialize};

use crate::{Keys, Location, Registry, layout, roots};

#[derive(Serialize, Deserialize)]
struct Signed {
    format: u32,
    /// Of the timestamp.
    version: u64,
}

impl Keys {
    fn signed_file(&self, location: &Location) -> PathBuf {
        let name = if let Location::Folder(folder) = location {
            files::real(folder).display().to_string()
        } else {
            location.to_string()
        };
        self.folder.join("signed").join(format!("{}.json", Sha256::of(name)))
    }

    /// A folder that cannot be written to, as a CI system's secrets, goes without.
    pub(crate) fn note_signed(&self, location: &Location, version: u64) -> Result<()> {
        let _ = files::write_atomically(
            &self.signed_file(location),
            &serde_json::to_vec(&Signed { format: layout::FORMAT, version })?,
        );
        Ok(())
    }

    /// Where a root is kept, by which a second registry of these keys catches up.
    pub(crate) fn root_file(&self, version: u64) -> PathBuf {
        self.folder.join("roots").join(format!("{version}.root.json"))
    }

    /// The registry as `root` vouches for it. Expiry is ignored: signing anew is its cure.
    pub(crate) fn open_under(&self, location: &Location, root: &[u8]) -> Result<Registry> {
        // It is read first, as another publisher may commit at any time.
        let file = self.signed_file(location);
        let last = files::if_present(fs::read(&file))?
            .map(|bytes| text::from_versioned_json::<Signed>(&bytes, layout::FORMAT));
        let last = last.transpose().context(|| format!("cannot read {}", file.display()))?;
        let current = Registry::open(location, root, None, Timestamp::UNIX_EPOCH);
        let current =
            current.context(|| format!("the registry does not match the keys in {}", self.folder.display()))?;
        if last.is_some_and(|last| last.version > current.version()) {
            return Err(Error::untrusted(format!("{location} holds an older index than these keys last signed there"))
                .hint(format!(
                    "if you restored a backup, delete {}; its users must then add it again",
                    file.display()
                )));
        }
        Ok(current)
    }

    /// The registry as these keys vouch for it.
    pub(crate) fn open(&self, location: &Location) -> Result<Registry> {
        if !location.is_registry()? {
            roots::require_no_index(location)?;
            return Err(Error::failed(format!("{location} is not a registry")).hint(format!(
                "name a registry's folder or bucket; `{}` tells how to make one",
                hint::Command::help("registry init")
            )));
        }
        self.require_outside(location)?;
        let root = self.root()?;
        if self.root_behind(location)?.is_some() {
            return Err(Error::untrusted(format!("{location} has an older root than {}", self.folder.display())).hint(
                format!(
                    "if these keys were rotated on another registry, `{}` has this one follow",
                    hint::Command::finish_rotation()
                ),
            ));
        }
        self.open_under(location, &root)
    }

    /// The version of the registry's newest root, where that is an earlier one of these keys.
    pub(crate) fn root_behind(&self, location: &Location) -> Result<Option<u64>> {
        let newest = roots::parse(&self.root()?)?.version;
        for version in (1..=newest).rev() {
            if let Some(served) = location.read(&layout::versioned("root", version), layout::MAX_ROOT_SIZE)? {
                return Ok((version < newest && fs::read(self.root_file(version)).is_ok_and(|own| own == served))
                    .then_some(version));
            }
        }
        Ok(None)
    }
}
