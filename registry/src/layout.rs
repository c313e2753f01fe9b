//! Where each file of a registry lives, and the documents that are mlpkg's own.

use std::collections::BTreeMap;

use mlpkg_index::{Name, Sha256, ShelfKind};
use serde::{Deserialize, Serialize};

/// Stored in the root, under `FORMAT_KEY`.
pub(crate) const FORMAT: u32 = 1;
pub(crate) const FORMAT_KEY: &str = "x-mlpkg-format";
/// In the timestamp. It tells apart two registries that share their keys, and so their root.
pub(crate) const ID_KEY: &str = "x-mlpkg-id";
/// In a snapshot: the version of the one that was in force before it.
pub(crate) const FOLLOWS_KEY: &str = "x-mlpkg-follows";

pub(crate) const ROOT: &str = "root.json";
pub(crate) const TIMESTAMP: &str = "metadata/timestamp.json";
/// In a filtered copy: which blobs it has. Nobody signs it.
pub(crate) const PARTIAL: &str = "partial.json";
pub(crate) const MAX_ROOT_SIZE: u64 = 512_000;
pub(crate) const MAX_DOCUMENT_SIZE: u64 = 50 << 20;
pub(crate) const SEARCH_TARGET: &str = "search.json";

pub(crate) fn metadata(file: &str) -> String {
    format!("metadata/{file}")
}

pub(crate) fn target_file(path: &str) -> String {
    format!("targets/{path}")
}

/// Where one version of the target `path` lies.
pub(crate) fn hashed_target_file(path: &str, hash: impl std::fmt::Display) -> String {
    let (parent, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    target_file(&format!("{parent}{hash}.{file}"))
}

pub(crate) fn versioned(role: &str, version: u64) -> String {
    metadata(&format!("{version}.{role}.json"))
}

pub(crate) fn shelf_target(kind: ShelfKind) -> String {
    format!("shelves/{}.json", kind.name())
}

pub(crate) fn record_target(name: &Name) -> String {
    format!("packages/{name}.json")
}

pub(crate) fn record_name(target: &str) -> Option<Name> {
    target.strip_prefix("packages/")?.strip_suffix(".json")?.parse().ok()
}

/// Whether it is a file that some index named, or one that a writer left behind; not a root, and not a stray file.
pub(crate) fn is_collectable(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    let start = name.split('.').next().unwrap_or_default();
    name.starts_with(".tmp")
        || match path.split('/').next() {
            Some("metadata") => start.parse::<u64>().is_ok() && name.ends_with(".json") && !name.ends_with(ROOT),
            _ => start.parse::<Sha256>().is_ok(),
        }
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

/// Holds mlpkg's own release files, for a site that has no mlpkg yet. Nothing in it is signed.
pub(crate) const INSTALLERS: &str = "installers";

pub fn is_installer_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._+".contains(c))
        && !is_collectable(name)
}
