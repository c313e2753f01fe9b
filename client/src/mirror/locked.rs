//! Loads the very files of a lock, for all its hosts.

use std::path::Path;

use mlpkg_index::{Result, ShelfKind};
use mlpkg_registry::Contents;
use mlpkg_sources::{Sources, indexes};

use super::load::Load;
use crate::{lock::Lock, solve::DependencyFile};

pub(super) fn add(sources: &Sources<'_>, load: &mut Load, existing: &Contents, file: &Path) -> Result<()> {
    // Reading the shelves tells which registry holds each of their files.
    indexes::shelf(sources, ShelfKind::Python)?;
    for entry in Lock::read(file)?.entries {
        load.report.contents.push(format!("For {} ({}):", entry.name, entry.host));
        for (_, resolved) in &entry.packages {
            load.report.contents.push(format!("  {}", resolved.title()));
            let mut package = indexes::require(sources, &resolved.name)?.package;
            // It was measured as it was locked.
            if package.artifacts().all(|file| !resolved.release.artifacts.contains(file)) && resolved.closure.is_empty()
            {
                package.releases.push(resolved.release.clone());
            }
            load.add_package(package);
            load.add_wheel_of(&resolved.release);
        }
        load.hosts.push(entry.host.clone());
        for file in entry.files() {
            load.add(file, None, false);
        }
        load.shelve_python(existing, &entry.dependencies);
        if entry.dependencies.iter().any(|one| !matches!(one.file, DependencyFile::Wheel(_))) {
            load.needs_uv(&entry.host);
        }
    }
    Ok(())
}
