//! Opens a lock for use, which it is fit for only while it answers its project.

use std::path::{Path, PathBuf};

use mlpkg_index::{Error, Result, hint};
use mlpkg_sources::Requirements;
use mlpkg_system::{files, host::Machine};

use super::file::Lock;
use crate::project::Project;

pub(super) struct CurrentLock {
    pub(super) folder: PathBuf,
    pub(super) lock: Lock,
    /// The project's URLs, with the credentials that the lock leaves out.
    pub(super) listed: Requirements,
}

impl CurrentLock {
    /// A lock with no project beside it is taken as it is.
    pub(super) fn open(machine: &Machine<'_>, named: Option<&Path>) -> Result<Self> {
        let (folder, lock) = Lock::locate(named)?;
        let mut listed = Requirements::default();
        if let Some(project) = Project::in_folder(&folder, lock.is_of_pyproject)? {
            if let Some(what) = difference(machine, &project, &lock)? {
                let file = project.file();
                return Err(Error::failed(format!(
                    "{} has changed since mlpkg.lock was written",
                    files::file_name(&file)
                ))
                .because(format!("{what} is not as it was locked"))
                .hint(format!("run `{}`", hint::command("lock"))));
            }
            listed.direct = project.declared.wanted(&project.declared.lines(|_| true), &folder)?.requirements.direct;
        }
        listed.indexes.clone_from(&lock.declared.indexes);
        Ok(Self { folder, lock, listed })
    }
}

fn difference(machine: &Machine<'_>, project: &Project, lock: &Lock) -> Result<Option<String>> {
    if project.declared.public() != lock.declared {
        return Ok(Some("the list of packages".to_owned()));
    }
    if !project.hosts.keys().eq(lock.entries.iter().map(|entry| &entry.name)) {
        return Ok(Some("the list of hosts".to_owned()));
    }
    for (stated, entry) in project.hosts.values().zip(&lock.entries) {
        let locked = &entry.host;
        let python = project.python.as_ref().or(locked.python.as_ref());
        match stated {
            Some(stated) if project.host(machine, Some(stated), Some(locked))? != *locked => {
                return Ok(Some(format!("the host {} or its Python", entry.name)));
            }
            None if python.and_then(|python| project.allowed(python).ok()) != locked.python => {
                return Ok(Some("`python`".to_owned()));
            }
            _ => {}
        }
    }
    Ok(None)
}
