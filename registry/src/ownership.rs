//! Which files in a registry's place are the registry's. Only those are ever deleted, replaced or packed.

use mlpkg_index::{Error, Result, Sha256};
use mlpkg_system::files;
use serde_json::Value;

use crate::{
    Location, copy,
    layout::{self, Entry},
};

impl Location {
    /// Whether mlpkg wrote the file at `path`, by its name and its contents.
    pub(crate) fn is_own(&self, path: &str) -> Result<bool> {
        let read = || self.read(path, layout::MAX_DOCUMENT_SIZE).ok().flatten().unwrap_or_default();
        Ok(match (layout::entry_at(path), self) {
            (None, _) => false,
            (Some(Entry::Temporary), _) => true,
            (Some(Entry::Blob(hash)), Self::Folder(folder)) => files::hash(&folder.join(path))?.0 == hash,
            // Hashing it would take a download.
            (Some(Entry::Blob(_)), _) => true,
            (Some(Entry::Target(hash)), _) => Sha256::of(read()) == hash,
            (Some(Entry::Root | Entry::Timestamp | Entry::Role), _) => {
                serde_json::from_slice::<Value>(&read()).is_ok_and(|document| document["signed"]["_type"].is_string())
            }
        })
    }

    /// For a place without a timestamp. Fails unless it is empty, or holds only what a run that was cut short left.
    pub fn require_unused(&self) -> Result<()> {
        let Some(name) = self.first_foreign()? else { return Ok(()) };
        Err(Error::failed(format!("{self} is in use, and is no registry: it holds {name}"))
            .hint("name a new or empty directory, such as one inside it"))
    }

    fn first_foreign(&self) -> Result<Option<String>> {
        let store = self.store()?;
        let mut roots = Vec::new();
        // A disk or a checkout has such entries of its own, and nothing serves or packs them.
        let mut names = Vec::from_iter(
            store.top_names()?.into_iter().filter(|name| !name.starts_with('.') && name != "lost+found"),
        );
        names.sort();
        // `root.json` is written after the versioned root that it copies, and sorts after `metadata` too.
        for name in names {
            if layout::FOLDERS.contains(&name.as_str()) {
                for file in store.list(&name)? {
                    match layout::entry_at(&file.path) {
                        Some(Entry::Blob(_)) => {}
                        _ if !self.is_own(&file.path)? => return Ok(Some(file.path)),
                        Some(Entry::Root) => roots.push(self.read(&file.path, layout::MAX_ROOT_SIZE)?),
                        _ => {}
                    }
                }
                continue;
            }
            let is_own = match name.as_str() {
                layout::ROOT => self.read(&name, layout::MAX_ROOT_SIZE).is_ok_and(|root| roots.contains(&root)),
                layout::PARTIAL => copy::carried(self).is_ok(),
                _ => false,
            };
            if !is_own {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// The paths of its files, for a copy of it. The last one commits. `carried` are installers that are known to be its.
    pub fn own_files(&self, carried: &[&str]) -> Result<Vec<String>> {
        let store = self.store()?;
        let mut paths = Vec::new();
        for folder in layout::FOLDERS {
            for file in store.list(folder)? {
                let is_own = match layout::entry_at(&file.path) {
                    None | Some(Entry::Temporary | Entry::Timestamp) => false,
                    Some(Entry::Blob(_)) => true,
                    Some(_) => self.is_own(&file.path)?,
                };
                paths.extend(is_own.then_some(file.path));
            }
        }
        for file in store.list(layout::INSTALLERS)? {
            let name = &file.path[layout::INSTALLERS.len() + 1..];
            let is_release_file = ["mlpkg", "mlpkg.exe"].contains(&name)
                || (name.starts_with("mlpkg-") && name.ends_with(".whl"))
                || (name.starts_with("mlpkg_") && name.ends_with(".tar.gz"));
            paths.extend((is_release_file || carried.contains(&name)).then_some(file.path));
        }
        paths.extend(copy::carried(self).is_ok_and(|list| list.is_some()).then(|| layout::PARTIAL.to_owned()));
        paths.push(layout::ROOT.to_owned());
        paths.sort();
        paths.push(layout::TIMESTAMP.to_owned());
        Ok(paths)
    }
}
