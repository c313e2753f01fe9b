//! Where each file of a registry lives, and the documents that are mlpkg's own.

use std::collections::BTreeMap;

use mlpkg_index::{Name, Sha256, ShelfKind};
use mlpkg_system::files;
use serde::{Deserialize, Serialize};

/// Stored in the root, under `FORMAT_KEY`.
pub(crate) const FORMAT: u32 = 1;
pub(crate) const FORMAT_KEY: &str = "x-mlpkg-format";
/// In the timestamp. It tells apart two registries that share their keys, and so their root.
pub(crate) const ID_KEY: &str = "x-mlpkg-id";
/// In the timestamp: the version of the root that it was signed for. A rotation writes that root after it.
pub(crate) const ROOT_KEY: &str = "x-mlpkg-root";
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

/// The folders whose files are named by a version or a hash.
pub(crate) const FOLDERS: [&str; 3] = ["metadata", "targets", "blobs"];

/// What a file is, going by its path alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entry {
    Root,
    Timestamp,
    Role,
    Target(Sha256),
    Blob(Sha256),
    /// A writer's, or what a killed one left.
    Temporary,
}

/// `None` for a path that mlpkg never writes in `FOLDERS`.
pub(crate) fn entry_at(path: &str) -> Option<Entry> {
    let (folder, name) = path.rsplit_once('/')?;
    let (start, rest) = name.split_once('.').unwrap_or((name, ""));
    if files::is_temporary(name) {
        return Some(Entry::Temporary);
    }
    if path == TIMESTAMP {
        return Some(Entry::Timestamp);
    }
    if folder == "metadata" {
        let version = start.parse().ok()?;
        let role = rest.strip_suffix(".json")?;
        let is_bin = role
            .strip_prefix("bin-")
            .and_then(|hex| u8::from_str_radix(hex, 16).ok())
            .is_some_and(|byte| bin_role(byte) == role);
        let entry = if role == "root" { Entry::Root } else { Entry::Role };
        return (path == versioned(role, version) && (is_bin || ["root", "snapshot", "targets"].contains(&role)))
            .then_some(entry);
    }
    let hash: Sha256 = start.parse().ok()?;
    let target = format!("{}/{rest}", folder.strip_prefix("targets").unwrap_or_default());
    let target = target.trim_start_matches('/');
    let is_target = target == SEARCH_TARGET
        || record_name(target).is_some()
        || ShelfKind::ALL.map(shelf_target).iter().any(|own| own == target);
    if is_target && path == hashed_target_file(target, hash) {
        return Some(Entry::Target(hash));
    }
    (path == blob(hash)).then_some(Entry::Blob(hash))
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
}
