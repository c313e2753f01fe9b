//! A set of cached files, by path.

use std::collections::BTreeMap;

use mlpkg_index::{Component, Error, RelativePath, Result, Sha256};
use serde::{Deserialize, Serialize};

/// The kernel follows no more either.
const MAX_LINKS: usize = 40;

/// An unpacked archive.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tree {
    pub archive: Sha256,
    pub archive_size: u64,
    pub files: BTreeMap<RelativePath, CachedFile>,
    pub links: BTreeMap<RelativePath, RelativePath>,
    #[serde(default)]
    pub folders: Vec<RelativePath>,
}

impl Tree {
    /// For files that come from no one archive.
    pub fn empty() -> Self {
        Self {
            archive: Sha256::of(""),
            archive_size: 0,
            files: BTreeMap::new(),
            links: BTreeMap::new(),
            folders: Vec::new(),
        }
    }

    /// Puts the files and links of `other` under `folder`, which may be empty.
    pub fn graft(&mut self, folder: &str, other: &Self) -> Result<()> {
        let moved = |path: &RelativePath| format!("./{folder}/{path}").parse::<RelativePath>();
        for (path, file) in &other.files {
            self.files.insert(moved(path)?, *file);
        }
        for (path, target) in &other.links {
            self.links.insert(moved(path)?, moved(target)?);
        }
        Ok(())
    }

    /// Adds a component's libraries and licences, from its `archive`.
    pub fn add_component(
        &mut self,
        component: &Component,
        archive: &Self,
        libraries: &str,
        licences: &str,
    ) -> Result<()> {
        let file_at =
            |path| archive.files.get(path).ok_or_else(|| Error::failed(format!("{} has no {path}", component.name)));
        for library in &component.libraries {
            self.files.insert(format!("{libraries}/{}", library.name).parse()?, *file_at(&library.path)?);
        }
        for path in &component.licence_files {
            self.files.insert(format!("{licences}/{}/{}", component.name, path.file_name()).parse()?, *file_at(path)?);
        }
        Ok(())
    }

    pub fn paths(&self) -> impl Iterator<Item = &RelativePath> + Clone {
        self.files.keys().chain(self.links.keys())
    }

    /// The file at `path`, or at the end of its links.
    pub fn file(&self, path: &RelativePath) -> Option<&CachedFile> {
        let chain = std::iter::successors(Some(path), |path| self.links.get(path));
        chain.take(MAX_LINKS).find_map(|path| self.files.get(path))
    }

    /// What lies under `folder`, with its paths counted from there.
    pub fn within(&self, folder: &str) -> Self {
        let inside = |path: &RelativePath| path.as_str().strip_prefix(folder)?.strip_prefix('/')?.parse().ok();
        Self {
            files: self.files.iter().filter_map(|(path, file)| Some((inside(path)?, *file))).collect(),
            links: self.links.iter().filter_map(|(path, target)| inside(path).zip(inside(target))).collect(),
            folders: self.folders.iter().filter_map(inside).collect(),
            ..*self
        }
    }

    /// Most source archives wrap everything in one folder.
    pub fn without_top_folder(&self) -> Self {
        let mut tops = self.files.keys().chain(self.links.keys()).map(|path| Some(path.as_str().split_once('/')?.0));
        match tops.next().flatten() {
            Some(top) if tops.all(|other| other == Some(top)) => self.within(top),
            _ => self.clone(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CachedFile {
    pub sha256: Sha256,
    pub size: u64,
    pub executable: bool,
}

/// Empty at the top.
pub fn folder_of(path: &RelativePath) -> &str {
    path.as_str().rsplit_once('/').map_or("", |(folder, _)| folder)
}
