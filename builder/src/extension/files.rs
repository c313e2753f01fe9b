//! A project's files, wherever they lie. Paths count from its top.

use std::path::Path;

use mlpkg_sources::{Cache, cache::Tree};
use mlpkg_system::files;

/// People keep history, environments, caches, build folders and mlpkg's own results inside a checkout.
pub(crate) fn is_source(path: &Path) -> bool {
    let name = files::file_name(path);
    let marks = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt"];
    let is_result = name.contains('+') && [".whl", ".tar.zst"].iter().any(|ending| name.ends_with(ending));
    !(is_result || [".git", "__pycache__"].contains(&name) || marks.iter().any(|mark| path.join(mark).exists()))
}

pub enum ProjectFiles<'a> {
    Folder(&'a Path),
    Cached(&'a Cache, Tree),
}

impl ProjectFiles<'_> {
    pub(super) fn read(&self, path: &str) -> Option<Vec<u8>> {
        match self {
            Self::Folder(folder) => std::fs::read(folder.join(path)).ok(),
            Self::Cached(cache, tree) => cache.read(tree.file(&path.parse().ok()?)?).ok(),
        }
    }

    pub(super) fn paths(&self) -> Vec<String> {
        match self {
            Self::Folder(folder) => {
                let walk = walkdir::WalkDir::new(folder).min_depth(1).into_iter();
                let entries = walk.filter_entry(|entry| is_source(entry.path())).flatten();
                entries.filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.to_owned())).collect()
            }
            Self::Cached(_, tree) => tree.paths().map(ToString::to_string).collect(),
        }
    }
}
