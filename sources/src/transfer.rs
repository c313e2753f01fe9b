//! What all downloads share: their progress, and the error for a wrong hash.

use std::path::{Path, PathBuf};

use mlpkg_index::{Error, Sha256};
use mlpkg_system::files;

/// The largest file whose name starts with `prefix`: how far another program's download has come.
pub fn largest_file(folder: &Path, prefix: &str, depth: usize) -> Option<(u64, PathBuf)> {
    let entries = walkdir::WalkDir::new(folder).max_depth(depth).into_iter().filter_map(Result::ok);
    let matching =
        entries.filter(|entry| entry.file_type().is_file() && files::file_name(entry.path()).starts_with(prefix));
    matching.filter_map(|entry| Some((entry.metadata().ok()?.len(), entry.into_path()))).max()
}

pub fn hash_mismatch(expected: Sha256) -> Error {
    Error::untrusted(format!("it is not the file that the index vouches for, whose sha256 is {expected}"))
        .hint("unless your own spec has the hash wrong, it was changed where it is served; tell whoever serves it")
}
