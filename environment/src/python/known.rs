//! Spares a new venv its probe, where one of the same make has been probed before.

use std::path::{Component, Path, PathBuf};

use mlpkg_index::{Result, Sha256};
use mlpkg_sources::{Cache, Sources, cache::Area};
use mlpkg_system::{
    files::{self, Canonical},
    python::{Interpreter, PROBE},
};

/// As `Interpreter::require`. It needs no cache that works, as many commands need none otherwise.
pub fn interpreter(sources: &Sources<'_>, python: Option<&Path>) -> Result<Interpreter> {
    let executable = Interpreter::locate(python)?;
    let venv = sources.cache().ok().and_then(|cache| Venv::of(cache, &executable));
    if let Some(known) = venv.as_ref().and_then(Venv::recall) {
        return Ok(known);
    }
    let probed = Interpreter::probe(&executable)?;
    if let Some(venv) = venv {
        venv.remember(&probed);
    }
    Ok(probed)
}

struct Venv<'a> {
    cache: &'a Cache,
    executable: &'a Path,
    prefix: PathBuf,
    /// All that the probe's answer depends on, but for the prefix.
    make: Sha256,
}

impl<'a> Venv<'a> {
    /// `None` unless this is Linux, and `executable` is a venv's link to its Python.
    fn of(cache: &'a Cache, executable: &'a Path) -> Option<Self> {
        // Python would report its path without the `..`, and scripts name it by that.
        let is_plain = executable.is_symlink() && executable.components().all(|part| part != Component::ParentDir);
        let prefix = executable.parent().filter(|_| is_plain)?.parent()?.canonical().ok()?;
        let read = |path: &Path| std::fs::read_to_string(path).ok();
        let settings = read(&prefix.join("pyvenv.cfg"))?;
        let python = executable.canonical().ok()?;
        let metadata = python.metadata().ok()?;
        let facts = (
            PROBE,
            (python, metadata.len(), metadata.modified().ok()?),
            Vec::from_iter(settings.lines().filter(|line| !line.starts_with("command") && !line.starts_with("prompt"))),
            (read("/proc/sys/kernel/osrelease".as_ref())?, read("/proc/sys/kernel/version".as_ref())?),
            prefix.join("lib64").is_symlink(),
        );
        Some(Self { cache, executable, prefix, make: Sha256::of(format!("{facts:?}")) })
    }

    fn recall(&self) -> Option<Interpreter> {
        let mut known: Interpreter = self.cache.recall(Area::Interpreters, self.make)?;
        for folder in known.sites.iter_mut().chain([&mut known.scripts]) {
            if let Ok(within) = folder.strip_prefix(&known.prefix) {
                *folder = Some(self.prefix.join(within)).filter(|moved| files::real(moved) == *moved)?;
            }
        }
        (known.executable, known.prefix) = (self.executable.to_owned(), self.prefix.clone());
        known.own_prefix.clone_from(&self.prefix);
        let has_pips = known.base_pips.iter().chain(&known.bundled_pips).all(|path| path.exists());
        has_pips.then_some(known)
    }

    fn remember(&self, probed: &Interpreter) {
        // The user site of one that has its base Python's packages depends on who asks.
        let is_isolated = probed.sites.iter().all(|site| site.starts_with(&self.prefix));
        if is_isolated && probed.prefix == self.prefix && probed.folders().is_ok() {
            // A cache that cannot be written to only costs the next run a probe.
            let _ = self.cache.remember(Area::Interpreters, self.make, probed);
        }
    }
}
