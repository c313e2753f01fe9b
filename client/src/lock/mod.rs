//! `mlpkg lock` and `mlpkg sync`.
//!
//! | module | job |
//! |---|---|
//! | `project` | Reads `mlpkg.toml` |
//! | `file`, `row` | Reads and writes `mlpkg.lock` |
//! | `entry` | Makes one host's entry |
//! | `sync` | Picks an entry, and installs exactly that |

mod entry;
mod file;
mod project;
mod row;
mod sync;

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Context, Name, Result, Variant, Version};
use mlpkg_sources::Sources;
use mlpkg_system::{files, host::Machine, python::Interpreter, user_file};
use project::Project;
use serde::Serialize;

pub(crate) use file::{Entry, Lock};
pub use sync::{SyncOptions, Synced, sync};

#[derive(Debug, Serialize)]
pub struct Locked {
    pub file: PathBuf,
    pub changed: bool,
    pub hosts: Vec<LockedHost>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct LockedHost {
    pub name: String,
    pub packages: Vec<LockedPackage>,
    pub dependencies: usize,
}

#[derive(Debug, Serialize)]
pub struct LockedPackage {
    pub name: Name,
    pub version: Version,
    pub variant: Variant,
}

/// What the lock has stays, where it still answers the project, unless `upgrade`. With `check`, nothing is written.
pub fn lock(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    folder: Option<&Path>,
    upgrade: bool,
    check: bool,
) -> Result<Locked> {
    let folder = project::locate(folder, project::FILE)?;
    let project = Project::read(&folder)?;
    let file = folder.join(file::FILE);
    let earlier = (file.exists() && !upgrade)
        .then(|| Lock::read(&file))
        .transpose()
        .hint("`mlpkg lock --upgrade` writes it anew")?;
    let mut lock = Lock { requested: project.public_packages(), entries: Vec::new() };
    let mut warnings = Vec::new();
    let wanted = Project::parse(&project.packages, &folder)?;
    let as_before = project
        .packages
        .iter()
        .zip(&lock.requested)
        .filter(|(_, public)| earlier.iter().any(|old| old.requested.contains(public)));
    let as_before = Project::parse(&Vec::from_iter(as_before.map(|(text, _)| text.clone())), &folder)?;
    let unchanged = Vec::from_iter(as_before.requirements.direct.into_iter().map(|direct| direct.url));
    let python = Interpreter::for_reading(None)?;
    for (name, stated) in &project.hosts {
        let earlier = earlier.iter().flat_map(|lock| &lock.entries).find(|entry| entry.name == *name);
        let host = project.host(machine, stated.as_ref(), earlier)?;
        sources.reporter.status(&format!("Resolving for {name} ({host})"));
        let (entry, own) = entry::solve_entry(sources, &wanted, &unchanged, python.as_ref(), name, host, earlier)
            .context(|| format!("cannot lock for {name}"))?;
        earlier.map(|earlier| refuse_changed_files(earlier, &entry)).transpose()?;
        warnings.extend(own.iter().map(|warning| format!("{name}: {warning}")));
        lock.entries.push(entry);
    }
    let text = lock.to_text(&folder)?;
    // Git may have given it other line ends.
    let changed = files::if_present(fs::read_to_string(&file))?.is_none_or(|old| old.replace("\r\n", "\n") != text);
    if changed && !check {
        user_file::rewrite(&file, text.as_bytes())?;
    }
    let summary = |entry: Entry| {
        let packages = entry.packages.into_iter().map(|(_, own)| LockedPackage {
            name: own.name,
            version: own.release.version,
            variant: own.release.variant,
        });
        LockedHost { name: entry.name, packages: packages.collect(), dependencies: entry.dependencies.len() }
    };
    Ok(Locked { file, changed, hosts: lock.entries.into_iter().map(summary).collect(), warnings })
}

/// A published file never changes, so either the lock was edited or the index serves something else.
fn refuse_changed_files(earlier: &Entry, now: &Entry) -> Result<()> {
    let changed = now.files().find(|new| earlier.files().any(|old| old.file == new.file && old.sha256 != new.sha256));
    changed.map_or(Ok(()), |new| {
        Err(file::tampered(format!("{} now has sha256 {}, which is not the one in the lock", new.file, new.sha256)))
    })
}
