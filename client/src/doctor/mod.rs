//! `mlpkg doctor`: why native code will not load or run, whoever installed it. It runs none of that code.
//!
//! | module | job |
//! |---|---|
//! | `examiner` | Has the loader walk a set of files, and gathers the faults |
//! | `files`, `group` | The files of a place; those that are loaded together |
//! | `libraries` | Why it lacks a library, or finds the wrong one |
//! | `symbols`, `glibc`, `gpu` | The symbols, the needs of glibc and the GPU code of what it loaded |
//! | `advice` | Near misses, and who provides a library |
//! | `repair` | `--fix`: the smallest install that cures the faults |
//! | `python`, `jvm` | What only a Python environment, or a classpath, can have wrong |

mod advice;
mod examiner;
mod files;
mod glibc;
mod gpu;
mod group;
mod jvm;
mod libraries;
mod python;
mod repair;
mod symbols;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use examiner::Examiner;
use files::files_under;
use mlpkg_environment::python::Site;
use mlpkg_environment::{Destinations, Kind};
use mlpkg_index::{Context, Error, Result, hint};
use mlpkg_inspect::Depth;
use mlpkg_sources::Sources;
use mlpkg_system::{Reporter, files::file_name, host::Machine, loader, python::Interpreter};
use serde::Serialize;

use crate::{
    install::machine_unless_seen,
    withdrawn::{self, Held},
};

pub use repair::Repair;

/// The worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    DamagedFile,
    WrongArch,
    MixedJars,
    SharedFolder,
    MissingLibrary,
    ShadowedLibrary,
    MissingSymbolVersion,
    AbiMismatch,
    MissingSymbol,
    ExecutableStack,
    PastCap,
    CpuFeature,
    DriverStub,
    MissingDriver,
    BrokenDriver,
    NoKernels,
    OldDriver,
    MissingHeaders,
}

#[derive(Debug, Serialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub file: PathBuf,
    pub library: Option<String>,
    pub detail: String,
    /// From the file that is loaded first to `file`.
    pub chain: Vec<PathBuf>,
    pub near_misses: Vec<PathBuf>,
    pub fix: String,
    /// The request that `--fix` installs for it.
    pub repair: Option<String>,
    /// NVIDIA's wheel that has the missing library.
    #[serde(skip)]
    wheel: Option<String>,
}

impl Fault {
    fn damaged(file: &Path, reason: impl std::fmt::Display) -> Self {
        Self::new(
            FaultKind::DamagedFile,
            file,
            format!("{} cannot be read: {reason}", file_name(file)),
            "install its package again",
        )
    }

    fn new(kind: FaultKind, file: &Path, detail: String, fix: impl Into<String>) -> Self {
        Self {
            kind,
            file: file.to_owned(),
            library: None,
            detail,
            chain: Vec::new(),
            near_misses: Vec::new(),
            fix: fix.into(),
            repair: None,
            wheel: None,
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub binaries: usize,
    pub faults: Vec<Fault>,
    pub warnings: BTreeSet<String>,
}

impl Report {
    pub fn repairs(&self) -> BTreeSet<&str> {
        let all = BTreeSet::from_iter(self.faults.iter().filter_map(|fault| fault.repair.as_deref()));
        // Where a package must move to another release, installing this one again is moot.
        let is_moot = |request: &&str| request.split_once(['@', '=']).is_some_and(|(name, _)| all.contains(name));
        all.iter().copied().filter(|request| !is_moot(request)).collect()
    }
}

#[derive(Debug, Default)]
pub struct Options {
    pub path: Option<PathBuf>,
    pub classpath: Option<String>,
    pub destinations: Destinations,
    /// Folders on the target's `LD_LIBRARY_PATH` or `PATH`.
    pub library_path: Vec<PathBuf>,
}

impl Options {
    /// The Python environment to examine, if there is one; `None` inside means the active one.
    fn python(&self) -> Option<Option<&Path>> {
        let is_environment = |path: &&Path| {
            let is_marked = ["pyvenv.cfg", "conda-meta"].iter().any(|mark| path.join(mark).exists());
            is_marked
                && Interpreter::executable_of(path).is_some_and(|found| cfg!(windows) || found.extension().is_none())
        };
        match (&self.path, &self.classpath) {
            (None, None) => self.destinations.has_python().then_some(self.destinations.python.as_deref()),
            (path, _) => {
                let of_interpreter = path
                    .as_deref()
                    .filter(|path| file_name(path).starts_with("python") && path.is_file())
                    .and_then(|path| path.parent()?.parent());
                path.as_deref().filter(is_environment).or(of_interpreter.filter(is_environment)).map(Some)
            }
        }
    }
}

pub fn doctor(sources: &Sources<'_>, machine: &Machine<'_>, options: &Options) -> Result<Report> {
    if let Some(absent) = options.library_path.iter().find(|folder| !folder.is_dir()) {
        return Err(Error::usage(format!("there is no folder {}", absent.display())));
    }
    let interpreter = options.python().map(Interpreter::require).transpose()?;
    let host = match &interpreter {
        Some(python) => machine_unless_seen(machine, &python.prefix, sources.reporter)?.target(Some(python))?,
        None => machine.target(None)?,
    };
    let mut examiner = Examiner::new(host, &options.library_path);
    examiner.is_driver_described = machine.overrides.states_driver();
    let mut held = Vec::new();
    if let Some(interpreter) = &interpreter {
        python::examine(sources, interpreter, &mut examiner)?;
        let target = Kind::Python.argument(&interpreter.prefix);
        held.extend(
            Site::read(interpreter)?.own().filter_map(|found| Some((Held::of(found.resolved()?), target.clone()))),
        );
    }
    if let Some(list) = &options.classpath {
        jvm::examine(&jvm::entries(list)?, &mut examiner)?;
    }
    if let Some(path) = &options.path {
        let examined = std::path::absolute(path)
            .map_err(Error::from)
            .and_then(|path| examine_path(sources.reporter, &path, interpreter.is_some(), &mut examiner));
        examined.context(|| format!("cannot examine {}", path.display()))?;
    }
    for folder in options.destinations.existing_folders(sources.reporter)? {
        let target = folder.kind().argument(folder.root());
        held.extend(folder.receipts()?.iter().map(|receipt| (Held::of(&receipt.package), target.clone())));
        let files = files_under(folder.root(), usize::MAX)?;
        match folder.kind() {
            Kind::R => examiner.in_program(folder.loader(), &files, |file| {
                file.parent().is_some_and(|folder| folder.ends_with("libs"))
            })?,
            _ => examiner.alone(&files, Vec::new())?,
        }
    }
    examiner.report.warnings.extend(withdrawn::warnings(sources, &held));
    Ok(examiner.finish())
}

fn examine_path(reporter: &dyn Reporter, path: &Path, has_python: bool, examiner: &mut Examiner) -> Result<()> {
    if path.metadata()?.is_dir() {
        if path.join("conda-meta").is_dir() && !path.join("python.exe").exists() {
            // The rest are its compilers' sysroots and other programs' plugins.
            let parts = [("bin", 1), ("lib", 1), ("lib/R", usize::MAX)]
                .map(|(part, depth)| files_under(&path.join(part), depth));
            return examiner.alone(&parts.into_iter().collect::<Result<Vec<_>>>()?.concat(), Vec::new());
        }
        if has_python {
            return Ok(());
        }
        let files = files_under(path, usize::MAX)?;
        jvm::examine(&files.iter().filter(|file| jvm::is_jar(file)).cloned().collect::<Vec<_>>(), examiner)?;
        return examiner.alone(&files, Vec::new());
    }
    if !path.is_file() {
        return Err(Error::usage("it is neither a file nor a folder"));
    }
    if file_name(path).ends_with("pom.xml") {
        return jvm::examine(&jvm::classpath_of(reporter, path)?, examiner);
    }
    if jvm::is_jar(path) {
        let note = "other jars may bring what this one lacks; --classpath, or a pom.xml, examines them together";
        jvm::examine(&[path.to_owned()], examiner)?;
        examiner.report.warnings.extend((!examiner.report.faults.is_empty()).then(|| note.to_owned()));
        return Ok(());
    }
    if matches!(loader::read_binary(path, Depth::Linking), Ok(None)) && !files::is_meant_to_load(path) {
        return Err(Error::usage("it is no library, program, jar, pom.xml or folder").hint(format!(
            "if it is a wheel or another archive: {}",
            hint::Command::new("inspect", [path.display()])
        )));
    }
    examiner.one_file(path)
}
