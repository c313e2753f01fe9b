//! Loads the very files of a lock, for all its hosts.

use std::path::Path;

use mlpkg_index::{Result, ShelfKind, Shelved};
use mlpkg_registry::Contents;

use super::load::Load;
use crate::{Session, indexes, lock::Lock};

pub(super) fn add(session: &Session<'_>, load: &mut Load, existing: &Contents, file: &Path) -> Result<()> {
    // Reading the shelves tells which registry holds each of their files.
    indexes::shelf(session, ShelfKind::Python)?;
    for entry in Lock::read(file)?.entries {
        load.report.contents.push(format!("For {} ({}):", entry.name, entry.host));
        for (_, managed) in &entry.packages {
            load.report.contents.push(format!("  {}", managed.title()));
            load.packages.insert(managed.name.clone(), indexes::require(session, &managed.name)?.package);
        }
        entry.files().for_each(|file| load.add(file, None, false));
        for one in &entry.dependencies {
            let listed = existing.shelves.get(&ShelfKind::Python).and_then(|shelf| shelf.find(one.artifact.sha256));
            let shelved = listed.cloned().unwrap_or_else(|| {
                load.undescribed.insert(one.artifact.sha256);
                Shelved::new(&one.name, &one.version, one.artifact.as_blob(one.artifact.size))
            });
            load.shelves.entry(ShelfKind::Python).or_default().add(shelved);
        }
    }
    Ok(())
}
