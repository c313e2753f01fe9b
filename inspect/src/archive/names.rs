//! The rules on the names in one archive, such that it unpacks alike on every file system.

use std::collections::{HashMap, hash_map::Entry};

use mlpkg_index::{Context, Error, RelativePath, Result};

/// PyTorch's wheel has about 13,000.
pub(super) const MAX_ENTRIES: usize = 200_000;
pub(super) const MAX_PATH_LENGTH: usize = 4096;
const MAX_DEPTH: usize = 64;
const MAX_TOTAL_LENGTH: usize = 24 << 20;

pub(super) fn too_many() -> Error {
    Error::failed(format!("it has more than {MAX_ENTRIES} entries"))
}

#[derive(Default)]
pub(super) struct Names {
    /// By path in lower case: a file or link as it is spelled, or `None` for a folder, listed or implied.
    taken: HashMap<String, Option<RelativePath>>,
    entries: usize,
    total_length: usize,
}

impl Names {
    /// Admits a file, or a link with a target of that length.
    pub(super) fn leaf(&mut self, name: &str, target_length: usize) -> Result<RelativePath> {
        let path = self.parse(name, target_length)?;
        let key = path.as_str().to_lowercase();
        self.take_folders(key.rsplit_once('/').map_or("", |(folder, _)| folder), &path)?;
        match self.taken.entry(key) {
            Entry::Vacant(slot) => _ = slot.insert(Some(path.clone())),
            Entry::Occupied(earlier) => {
                return Err(Error::failed(match earlier.get() {
                    Some(twin) if *twin == path => format!("it holds {path} twice"),
                    Some(twin) => format!("it holds {twin} and {path}, whose names differ only by case"),
                    None => format!("it holds {path} as a folder and as a file"),
                }));
            }
        }
        Ok(path)
    }

    /// `None` for the top, which archives list as `./`. A folder may come twice, and in another case.
    pub(super) fn folder(&mut self, name: &str) -> Result<Option<RelativePath>> {
        if name.split('/').all(|part| matches!(part, "" | ".")) {
            return self.count(0).map(|()| None);
        }
        let path = self.parse(name, 0)?;
        self.take_folders(&path.as_str().to_lowercase(), &path).map(|()| Some(path))
    }

    fn parse(&mut self, name: &str, target_length: usize) -> Result<RelativePath> {
        if name.len().max(target_length) > MAX_PATH_LENGTH || name.matches('/').count() > MAX_DEPTH {
            return Err(Error::failed(format!(
                "a path is longer than {MAX_PATH_LENGTH} bytes, or more than {MAX_DEPTH} folders deep"
            )));
        }
        self.count(name.len() + target_length)?;
        name.parse()
    }

    fn count(&mut self, length: usize) -> Result<()> {
        self.entries += 1;
        self.total_length += length;
        if self.total_length > MAX_TOTAL_LENGTH {
            return Err(Error::failed(format!("its names come to more than {} MB", MAX_TOTAL_LENGTH >> 20)));
        }
        if self.entries.max(self.taken.len()) > MAX_ENTRIES { Err(too_many()) } else { Ok(()) }
    }

    /// Takes the lower-case `folder` and those above it, on behalf of `path`.
    fn take_folders(&mut self, mut folder: &str, path: &RelativePath) -> Result<()> {
        while !folder.is_empty() {
            match self.taken.get(folder) {
                Some(Some(file)) => {
                    return Err(Error::failed(format!("it holds {path}, though {file} is a file or a link")));
                }
                Some(None) => break,
                None => _ = self.taken.insert(folder.to_owned(), None),
            }
            self.total_length += folder.len();
            folder = folder.rsplit_once('/').map_or("", |(parent, _)| parent);
        }
        Ok(())
    }
}

/// Where the link `name` leads, from the archive's top. `target` counts from the folder of `from`.
pub(super) fn link_target(name: &str, from: &str, target: &str) -> Result<RelativePath> {
    let resolve = || {
        let mut parts: Vec<&str> = from.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        parts.pop();
        for part in target.split('/').filter(|part| !matches!(*part, "" | ".")) {
            if target.starts_with('/') || (part == ".." && parts.pop().is_none()) {
                return Err(Error::failed(format!("its target is {target}")));
            }
            parts.extend((part != "..").then_some(part));
        }
        parts.join("/").parse()
    };
    resolve().context(|| format!("{name} is a link that leads outside"))
}
