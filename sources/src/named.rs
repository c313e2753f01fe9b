//! A registry that an operator names on the command line.

use std::path::PathBuf;

use jiff::Timestamp;
use mlpkg_index::{Context, Error, Result, text};
use mlpkg_registry::{Location, Registry, audit};
use mlpkg_system::user_file;

use crate::{
    settings::{self, TrustedRegistry},
    sources::Sources,
};

/// By the name that it was added under, or by its location.
#[derive(Debug)]
pub struct Named {
    pub registry: String,
    pub root: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
}

impl Named {
    /// Whether anything but the registry itself vouches for it.
    pub fn is_pinned(&self, sources: &Sources<'_>) -> Result<bool> {
        Ok(self.root.is_some() || sources.settings()?.registry(&self.registry).is_some())
    }

    /// Reads it afresh, with expiry judged at `now`. With no root pinned, it is read against its own.
    pub fn open(&self, sources: &Sources<'_>, now: Timestamp) -> Result<Registry> {
        let added = sources.settings()?.registry(&self.registry);
        let open = || {
            let token = self.token_file.as_deref().map(settings::read_token).transpose()?;
            let location = added
                .map_or_else(|| self.registry.parse::<Location>()?.with_token(token), TrustedRegistry::location)?;
            let (root, seen) = match (&self.root, added) {
                (Some(file), _) => (text::decode(&user_file::read(file)?)?.into_bytes(), 0),
                (None, None) => (audit::own_root(&location)?, 0),
                (None, Some(added)) => match added.open(&sources.home) {
                    // Where expiry is of no account, a registry that clients refuse can still be looked into.
                    Err(_) if now == Timestamp::UNIX_EPOCH => (added.pinned_root()?, 0),
                    opened => opened.map(|opened| (opened.root().to_vec(), opened.version()))?,
                },
            };
            let mut registry = Registry::open(&location, &root, None, now)?;
            if registry.version() < seen {
                return Err(Error::untrusted("it serves an older index than a moment ago"));
            }
            added.is_none_or(|added| added.partial).then(|| registry.believe_partial()).transpose()?;
            Ok(registry)
        };
        open().context(|| "cannot read the registry")
    }
}
