//! The one gate to the network. mlpkg's own requests ask it, and so does each program that downloads for mlpkg.

use std::{
    path::PathBuf,
    sync::{PoisonError, RwLock},
};

use mlpkg_index::{Error, Result};

use crate::files::env_path;

/// What a run may reach.
#[derive(Debug, Clone)]
pub struct Policy {
    pub offline: bool,
    /// Why the settings allow nothing but the trusted registries.
    pub upstream_refusal: Option<Error>,
}

static POLICY: RwLock<Option<Policy>> = RwLock::new(None);

/// Until this is called, upstream is closed.
pub fn set_policy(policy: Policy) {
    *POLICY.write().unwrap_or_else(PoisonError::into_inner) = Some(policy);
}

pub fn is_offline() -> bool {
    POLICY.read().unwrap_or_else(PoisonError::into_inner).as_ref().is_some_and(|policy| policy.offline)
}

/// Fails where no registry may be reached over a network.
pub fn require_registry() -> Result<()> {
    if is_offline() {
        return Err(Error::failed("it is not in the cache, and --offline was given").hint("run once without --offline"));
    }
    Ok(())
}

/// Fails where nothing may be fetched but from the trusted registries.
pub fn require_upstream() -> Result<()> {
    let policy = POLICY.read().unwrap_or_else(PoisonError::into_inner).clone();
    let policy = policy.ok_or_else(|| Error::failed("this command fetches nothing from upstream"))?;
    policy.upstream_refusal.map_or_else(require_registry, Err)
}

/// The bundles of certificate authorities that the variables of requests and curl name. TLS libraries read only `SSL_CERT_FILE`.
pub fn authority_files() -> Vec<PathBuf> {
    let named = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].into_iter().filter_map(env_path);
    named.filter(|path| path.is_file()).collect()
}
