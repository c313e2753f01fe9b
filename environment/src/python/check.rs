//! The load check: before anything is committed, every library resolves and the binding imports in a child process.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Accelerator, Binding, Error, Host, Result, cuda};
use mlpkg_inspect::is_library;
use mlpkg_sources::Cache;
use mlpkg_system::{
    driver_stub,
    files::{file_name, matches_any},
    loader::{LoadedLibraries, Loader},
    parallel, process,
    python::Interpreter,
};
use serde_json::json;

use super::{bytecode::Bytecode, passed::Passed, shadows::python_path};
use crate::{
    Transaction,
    load_check::{LoadCheck, TIME_LIMIT},
};

pub fn always_opened(binding: &Binding, files: &[PathBuf]) -> Vec<PathBuf> {
    files
        .iter()
        .filter(|path| is_library(file_name(path)) && !matches_any(&binding.opened_on_use, path))
        .cloned()
        .collect()
}

/// Follows the needs of the libraries among `files`. `site` holds those that a binding may load by hand first.
pub fn library_closure(interpreter: &Interpreter, files: &[PathBuf], site: &Path) -> LoadedLibraries {
    let libraries: Vec<PathBuf> = files.iter().filter(|path| is_library(file_name(path))).cloned().collect();
    let mut closure = Loader::for_program(Some(&interpreter.executable)).closure(&libraries);
    if closure.missing.keys().any(|library| !cuda::is_driver_library(library)) {
        let present = walkdir::WalkDir::new(site).follow_links(true).into_iter().filter_map(Result::ok);
        let present: BTreeSet<String> = present.map(|entry| file_name(entry.path()).to_owned()).collect();
        closure.missing.retain(|library, _| cuda::is_driver_library(library) || !present.contains(library));
    }
    closure
}

/// The load checks of one install.
pub struct Checker<'a> {
    pub interpreter: &'a Interpreter,
    /// It stands in for site-packages.
    pub preview: &'a Path,
    /// It is flushed while a check runs.
    pub transaction: &'a Transaction,
    pub bytecode: &'a Bytecode<'a>,
    pub machine: Host,
    /// Where checks that passed are remembered, unless each is to run anew.
    pub memory: Option<&'a Cache>,
}

/// One package's part in a load check.
pub struct Subject {
    pub binding: Binding,
    /// What its libraries come to in the preview.
    pub closure: LoadedLibraries,
    /// The accelerator that can be tried on this machine.
    pub gpu: Option<Accelerator>,
}

impl Subject {
    fn has_driver(&self) -> bool {
        !self.closure.missing.keys().any(|library| cuda::is_driver_library(library))
    }

    pub fn is_on_gpu(&self) -> bool {
        self.gpu.is_some() && self.has_driver() && self.binding.smoke_test.is_some()
    }

    pub fn passed(&self) -> LoadCheck {
        LoadCheck::passed(self.is_on_gpu(), self.has_driver())
    }
}

pub enum Checked {
    Passed {
        is_remembered: bool,
    },
    /// `is_native` where a library did not load or the process died, and not where Python code raised an exception.
    Failed {
        position: usize,
        is_native: bool,
        error: Error,
    },
}

/// The script's exit code for an exception of Python code.
const RAISED: i32 = 70;

impl Checker<'_> {
    /// Checks them in one process, in order, up to the first that fails.
    pub fn run(&self, subjects: &[&Subject]) -> Result<Checked> {
        let Self { interpreter, preview, transaction, bytecode, machine, memory } = self;
        let checks = Vec::from_iter(subjects.iter().map(|subject| {
            let Binding { imports, smoke_test, check_env, .. } = &subject.binding;
            let accelerator = if subject.is_on_gpu() { subject.gpu } else { Some(Accelerator::Cpu) };
            json!({"imports": imports, "smoke_test": smoke_test, "env": check_env, "accelerator": accelerator})
        }));
        let sites: Vec<&Path> =
            std::iter::once(*preview).chain(interpreter.sites.iter().skip(1).map(PathBuf::as_path)).collect();
        let python_path = python_path();
        let before_sites = python_path.iter().chain(&interpreter.user_site).map(PathBuf::as_path);
        let searched = Vec::from_iter(before_sites.chain(sites.iter().copied()));
        let passed = memory.map(|cache| Passed::new(cache, interpreter, &searched, &checks, machine)).transpose()?;
        if passed.as_ref().is_some_and(Passed::still_holds) {
            return Ok(Checked::Passed { is_remembered: true });
        }
        let scratch = tempfile::tempdir()?;
        let mut command = interpreter.command();
        let mut closure = LoadedLibraries::default();
        for subject in subjects {
            closure.missing.extend(subject.closure.missing.clone());
            closure.driver_symbols.extend(subject.closure.driver_symbols.clone());
        }
        let stubs = driver_stub::provide(&closure, &interpreter.markers.platform_machine().parse()?, scratch.path())?;
        command.envs(stubs.map(|folders| ("LD_LIBRARY_PATH", folders)));
        let read = scratch.path().join("read.json");
        let progress = scratch.path().join("position");
        let job = json!({
            "prefix": interpreter.prefix, "sites": sites, "checks": checks, "read": read, "progress": progress,
            "python_path": python_path, "user_site": interpreter.user_site, "installer": std::process::id(),
        });
        fs::write(scratch.path().join("job.json"), job.to_string())?;
        command.args(["-I", "-S", "-c", include_str!("scripts/load_check.py"), "job.json"]).current_dir(scratch.path());
        // Windows cannot flush a library while it is loaded, so there the commit does it.
        let flush = || if cfg!(windows) { Ok(()) } else { transaction.flush() };
        let (finished, flushed) = parallel::both(|| process::run(&mut command, Some(TIME_LIMIT), || {}), flush);
        let mut finished = flushed.and(finished)?;
        finished.stderr = finished.stderr.replace(&format!("{}{}", preview.display(), std::path::MAIN_SEPARATOR), "");
        let is_native = finished.status.and_then(|status| status.code()) != Some(RAISED);
        if let Err(error) = finished.success() {
            let position = fs::read_to_string(progress).ok().and_then(|text| text.parse().ok());
            let position = position.filter(|position| *position < subjects.len()).unwrap_or(0);
            return Ok(Checked::Failed { position, is_native, error });
        }
        // This comes first, as a check that is remembered compiles nothing.
        bytecode.save(transaction)?;
        let read = std::fs::read(read).ok().and_then(|bytes| serde_json::from_slice::<Vec<PathBuf>>(&bytes).ok());
        if let Some((passed, read)) = passed.zip(read) {
            passed.remember(&read, scratch.path())?;
        }
        Ok(Checked::Passed { is_remembered: false })
    }
}
