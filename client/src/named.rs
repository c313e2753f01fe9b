//! A registry that an operator names on the command line.

use std::path::PathBuf;

use jiff::Timestamp;
use mlpkg_index::{Context, Result, text};
use mlpkg_registry::{Location, Registry, audit};

use crate::{
    Session, read_user_file,
    settings::{self, TrustedRegistry},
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
    pub fn is_pinned(&self, session: &Session<'_>) -> Result<bool> {
        Ok(self.root.is_some() || session.settings()?.registry(&self.registry).is_some())
    }

    /// Reads it afresh, with expiry judged at `now`. With no root pinned, it is read against its own.
    pub fn open(&self, session: &Session<'_>, now: Timestamp) -> Result<Registry> {
        let open = || {
            let token = self.token_file.as_deref().map(settings::read_token).transpose()?;
            let (location, root) = match (session.settings()?.registry(&self.registry), &self.root) {
                (Some(added), None) => (added.location()?, trusted_root(session, added, now)?),
                (added, root) => {
                    let location = added.map_or_else(
                        || self.registry.parse::<Location>()?.with_token(token),
                        TrustedRegistry::location,
                    )?;
                    let given = root.as_deref().map(|file| text::decode(&read_user_file(file)?)).transpose()?;
                    let root = given.map_or_else(|| audit::own_root(&location), |text| Ok(text.into_bytes()))?;
                    (location, root)
                }
            };
            Registry::open(&location, &root, None, now)
        };
        open().context(|| "cannot read the registry")
    }
}

/// The newest root seen. Where expiry is of no account, a registry that clients refuse can still be looked into.
fn trusted_root(session: &Session<'_>, added: &TrustedRegistry, now: Timestamp) -> Result<Vec<u8>> {
    match added.open(session) {
        Err(_) if now == Timestamp::UNIX_EPOCH => added.pinned_root(),
        opened => Ok(opened?.root().to_vec()),
    }
}
