//! Where each file of a registry lives, and the documents that are mlpkg's own.

use std::collections::BTreeMap;

use mlpkg_index::{Name, Sha256};
use serde::{Deserialize, Serialize};

/// Stored in the root, under `FORMAT_KEY`.
pub(crate) const FORMAT: u32 = 1;
pub(crate) const FORMAT_KEY: &str = "x-mlpkg-format";

pub(crate) const ROOT: &str = "root.json";
pub(crate) const SEARCH_TARGET: &str = "search.json";

pub(crate) fn metadata(file: &str) -> String {
    format!("metadata/{file}")
}

pub(crate) fn target_file(path: &str) -> String {
    format!("targets/{path}")
}

pub(crate) fn record_target(name: &Name) -> String {
    format!("packages/{name}.json")
}

pub(crate) fn blob(hash: Sha256) -> String {
    let hash = hash.to_string();
    format!("blobs/{}/{hash}", &hash[..2])
}

/// Targets are spread over 256 delegated roles by the first byte of their path's hash.
pub(crate) fn bin_role(first_byte: u8) -> String {
    format!("bin-{first_byte:02x}")
}

pub(crate) fn bin_of(target: &str) -> String {
    bin_role(Sha256::of(target).0[0])
}

/// It leaves versions out, so that publishing a release of a known package need not rewrite it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SearchIndex {
    pub(crate) format: u32,
    pub(crate) summaries: BTreeMap<Name, String>,
}
