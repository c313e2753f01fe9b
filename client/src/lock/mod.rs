//! The commands on a project's lock.
//!
//! | module | job |
//! |---|---|
//! | `file`, `row` | Reads and writes `mlpkg.lock` |
//! | `entry` | Makes one host's entry |
//! | `current`, `pick` | Whether the lock still answers its project; which entry is this machine's |
//! | `sync`, `export` | Installs exactly one entry; writes it for pip and uv |
//! | `change` | `add` and `remove` |

mod change;
mod current;
mod entry;
mod export;
mod file;
mod pick;
mod row;
mod sync;

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Context, ErrorKind, Name, Result, Variant, Version, hint, text};
use mlpkg_sources::Sources;
use mlpkg_system::{files, host::Machine, python::Interpreter, secret, user_file};
use serde::Serialize;

pub use change::{Change, ChangeOptions, Changed, change};
pub use export::{ExportFormat, ExportOptions, Exported, export};
pub(crate) use file::{Entry, FILE, Lock};
pub use sync::{SyncOptions, Synced, sync};

pub use crate::project::{Part, Selection};
use crate::{
    project::Project,
    withdrawn::{self, Held},
};

const ALL_PARTS: &str =
    "all extras and groups are locked as one set; `extras` and `groups` under [tool.mlpkg] name fewer";

#[derive(Debug, Default)]
pub struct LockOptions {
    /// Nothing stays as it was locked.
    pub upgrade: bool,
    /// These do not.
    pub upgraded: Vec<Name>,
    /// Nothing is written.
    pub check: bool,
}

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

/// What the lock has stays, where it still answers the project.
pub fn lock(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    folder: Option<&Path>,
    options: &LockOptions,
) -> Result<Locked> {
    let project = Project::locate(folder)?;
    let Project { folder, declared, .. } = &project;
    let file = folder.join(FILE);
    let mut earlier = (file.exists() && !options.upgrade)
        .then(|| Lock::read(&file))
        .transpose()
        .hint(format!("`{}` writes it anew", hint::command("lock").with([hint::switch("upgrade")])))?;
    for entry in earlier.iter_mut().flat_map(|lock| &mut lock.entries) {
        entry.retain(|name| !options.upgraded.contains(name));
    }
    let mut lock = Lock { declared: declared.public(), is_of_pyproject: project.is_pyproject, entries: Vec::new() };
    let mut warnings = Vec::new();
    let mut lines = declared.lines(|_| true);
    let wanted = declared.wanted(&lines, folder)?;
    let earlier_lines = earlier.as_ref().map(|lock| lock.declared.lines(|_| true)).unwrap_or_default();
    lines.retain(|line| earlier_lines.contains(&secret::mask_urls(line)));
    let as_before = declared.wanted(&lines, folder)?.requirements.direct;
    let unchanged = Vec::from_iter(as_before.into_iter().map(|direct| direct.url));
    let python = Interpreter::for_reading(None)?;
    for (name, stated) in &project.hosts {
        let earlier = earlier.iter().flat_map(|lock| &lock.entries).find(|entry| entry.name == *name);
        let host = project.host(machine, stated.as_ref(), earlier.map(|entry| &entry.host))?;
        sources.reporter.status(&format!("Resolving for {name} ({host})"));
        let solved = entry::solve_entry(sources, &wanted, &unchanged, python.as_ref(), name, host, earlier);
        let (mut entry, own) = solved.map_err(|error| {
            let has_parts = error.kind == ErrorKind::NothingFits && !declared.parts.is_empty();
            let error = error.within(format!("cannot lock for {name}"));
            if has_parts { error.hint(ALL_PARTS) } else { error }
        })?;
        earlier.map(|earlier| refuse_changed_files(earlier, &entry)).transpose()?;
        entry.optional = entry::optional_in(sources, &project, python.as_ref(), &entry)?;
        warnings.extend(own.into_iter().map(|warning| (name, warning)));
        lock.entries.push(entry);
    }
    let mut warnings = by_hosts(warnings);
    let held = lock.entries.iter().flat_map(|entry| &entry.packages).map(|(_, resolved)| Held::of(resolved));
    warnings.extend(withdrawn::heard(sources, held.collect()).iter().map(withdrawn::Withdrawal::for_lock));
    let text = lock.to_text(folder)?;
    // Git may have given it other line ends.
    let changed = files::if_present(fs::read_to_string(&file))?.is_none_or(|old| old.replace("\r\n", "\n") != text);
    if changed && !options.check {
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

/// Each warning once, after the hosts that earned it.
fn by_hosts(warnings: Vec<(&String, String)>) -> Vec<String> {
    let mut merged: Vec<(Vec<&String>, String)> = Vec::new();
    for (host, warning) in warnings {
        match merged.iter_mut().find(|(_, own)| *own == warning) {
            Some((hosts, _)) if hosts.contains(&host) => {}
            Some((hosts, _)) => hosts.push(host),
            None => merged.push((vec![host], warning)),
        }
    }
    merged.into_iter().map(|(hosts, warning)| format!("{}: {warning}", text::list(hosts))).collect()
}

/// A published file never changes, so either the lock was edited or the index serves something else.
fn refuse_changed_files(earlier: &Entry, now: &Entry) -> Result<()> {
    let changed = now.files().find(|new| earlier.files().any(|old| old.file == new.file && old.sha256 != new.sha256));
    changed.map_or(Ok(()), |new| {
        Err(file::tampered(format!("{} now has sha256 {}, which is not the one in the lock", new.file, new.sha256)))
    })
}
