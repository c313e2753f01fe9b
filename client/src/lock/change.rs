//! `mlpkg add` and `mlpkg remove`: edit the project, lock it, and sync its environment.

use std::path::PathBuf;

use mlpkg_index::{Context, ErrorKind, Name, Result};
use mlpkg_sources::Sources;
use mlpkg_system::{host::Machine, user_file::Edits};
use serde::Serialize;

use super::{LockOptions, Locked, SyncOptions, Synced, sync::OWN_ENVIRONMENT};
use crate::project::{Part, Project, Selection, edit::Editor};

#[derive(Debug)]
pub enum Change {
    Add { requests: Vec<String>, are_editable: bool },
    Remove(Vec<Name>),
}

#[derive(Debug, Default)]
pub struct ChangeOptions {
    pub project: Option<PathBuf>,
    pub part: Option<Part>,
    /// Only the project's file changes.
    pub frozen: bool,
    pub no_sync: bool,
    /// By default, the project's own environment, if it has one.
    pub python: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
pub struct Changed {
    pub file: PathBuf,
    pub changed: bool,
    pub lock: Option<Locked>,
    pub sync: Option<Synced>,
}

/// Where the project cannot be locked, its file stays as it was.
pub fn change(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    change: &Change,
    options: &ChangeOptions,
) -> Result<Changed> {
    let project = Project::locate(options.project.as_deref())?;
    let file = project.file();
    let part = options.part.as_ref();
    let mut editor = Editor::open(&project)?;
    match change {
        Change::Add { requests, are_editable } => {
            for request in requests {
                editor.add(request, part, *are_editable).context(|| format!("cannot add {request}"))?;
            }
        }
        Change::Remove(names) => names.iter().try_for_each(|name| editor.remove(name, part))?,
    }
    let mut edits = Edits::default();
    edits.set(&file, Some(editor.text().as_bytes()))?;
    let known = Project::read(&project.folder)?.declared.parts;
    let mut lock = None;
    if !options.frozen {
        lock = Some(super::lock(sources, machine, Some(&project.folder), &LockOptions::default())?);
    }
    let mut changed = Changed { changed: edits.keep(), file, lock, sync: None };

    let own = project.folder.join(OWN_ENVIRONMENT);
    let python = options.python.clone().or(own.exists().then_some(own));
    if options.frozen || options.no_sync || python.is_none() {
        return Ok(changed);
    }
    let is_added = |part: &&Part| matches!(change, Change::Add { .. }) && known.contains_key(part);
    let parts = Selection { named: Vec::from_iter(part.filter(is_added).cloned()), ..Selection::default() };
    let syncing =
        SyncOptions { project: Some(project.folder), python, parts, keeps_other_parts: true, ..SyncOptions::default() };
    match super::sync(sources, machine, &syncing) {
        Ok(synced) => changed.sync = Some(synced),
        // As on a login node.
        Err(error) if error.kind == ErrorKind::NothingFits && options.python.is_none() => {
            sources.reporter.warn(&format!("{OWN_ENVIRONMENT} stays as it was: {error}"));
        }
        Err(error) => return Err(error.within("the project and its lock are changed, but not the environment")),
    }
    Ok(changed)
}
