//! The environments that a command works on.

use std::path::{Path, PathBuf};

use mlpkg_index::{
    Error, Result,
    resolve::{BuildPolicy, Needs},
};
use serde::Serialize;

use crate::{
    Session,
    folder::Folder,
    prefix::Prefix,
    r::{self, Library},
    transaction::Transaction,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Python,
    R,
    Prefix,
}

impl Kind {
    pub(crate) fn flag(self) -> &'static str {
        match self {
            Self::Python => "--python",
            Self::R => "--r-lib",
            Self::Prefix => "--prefix",
        }
    }

    /// The arguments that name the environment at `root`, for a hint.
    pub(crate) fn arguments(self, root: &Path) -> String {
        let root = root.to_string_lossy();
        format!("{} {}", self.flag(), shlex::try_quote(&root).unwrap_or_else(|_| root.clone()))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Targets {
    pub python: Option<PathBuf>,
    /// An R library, or an renv project.
    pub r_lib: Option<PathBuf>,
    /// R's own choice of library.
    pub r: bool,
    /// The R to use in place of the one on `PATH`.
    pub rscript: Option<PathBuf>,
    pub prefix: Option<PathBuf>,
}

impl Targets {
    pub(crate) fn has_r(&self) -> bool {
        self.r || self.r_lib.is_some() || self.rscript.is_some()
    }

    /// The active Python environment counts only where nothing is named.
    pub(crate) fn has_python(&self) -> bool {
        self.python.is_some() || (!self.has_r() && self.prefix.is_none())
    }

    pub(crate) fn needs(&self, build: BuildPolicy) -> Needs {
        Needs { python: self.has_python(), r: self.has_r().then_some(build), prefix: self.prefix.is_some() }
    }

    pub(crate) fn runtime(&self) -> Result<Option<r::Runtime>> {
        self.has_r().then(|| r::Runtime::find(self.rscript.as_deref(), self.r_lib.as_deref())).transpose()
    }

    /// The R library and the prefix, each made whole if a change to it was cut short.
    pub(crate) fn folders(&self, session: &Session<'_>, runtime: Option<r::Runtime>) -> Result<Vec<Box<dyn Folder>>> {
        let mut folders: Vec<Box<dyn Folder>> = Vec::new();
        if let Some(runtime) = runtime {
            folders.push(Box::new(Library::new(runtime, self.r_lib.as_deref())?));
        }
        if let Some(prefix) = &self.prefix {
            folders.push(Box::new(Prefix(std::path::absolute(prefix)?)));
        }
        let mut taken: Vec<PathBuf> = self.python.iter().map(|path| real(path)).collect();
        for folder in &folders {
            let (root, flag) = (folder.root(), folder.kind().flag());
            if root.exists() && !root.is_dir() {
                return Err(Error::usage(format!("{} is a file", root.display())).hint(format!("give {flag} a folder")));
            }
            if taken.contains(&real(root)) {
                return Err(Error::usage(format!("{} is named for two kinds of environment", root.display()))
                    .hint(format!("give {flag} a folder of its own, or a command of its own")));
            }
            taken.push(real(root));
            Transaction::settle(root, session.reporter)?;
        }
        Ok(folders)
    }

    /// For a command that only reads or removes.
    pub(crate) fn existing_folders(&self, session: &Session<'_>) -> Result<Vec<Box<dyn Folder>>> {
        if let Some(missing) = self.r_lib.iter().chain(&self.prefix).find(|folder| !folder.exists()) {
            return Err(Error::failed(format!("there is no folder {}", missing.display())).hint("check the path"));
        }
        self.folders(session, self.runtime()?)
    }
}

/// With its links resolved, as far as it exists.
pub(crate) fn real(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let resolved =
        path.ancestors().find_map(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)));
    resolved.unwrap_or(path).components().collect()
}
