//! Remembers a load check that passed, for as long as nothing that it rested on has changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::{Path, PathBuf},
    time::SystemTime,
};

use fs_err as fs;
use mlpkg_index::{Binding, Host, Result, Sha256};
use mlpkg_registry::files::{self, Canonical, file_name};
use serde::{Deserialize, Serialize};

use super::Interpreter;
use crate::{Cache, transaction::WORK_FOLDER};

const KIND: &str = "load-checks";
/// The variables that steer the loader, the GPU and the numerical libraries. A binding's own name counts too.
const VARIABLES: [&str; 14] = [
    "LD_", "GLIBC", "CUDA", "CUDNN", "NVIDIA", "NCCL", "OCL_", "POCL", "OMP_", "GOMP", "KMP_", "MKL_", "OPENBLAS",
    "NPY_",
];
/// Small files are told by their contents, so that equal ones in two environments match.
const MAX_HASHED_SIZE: u64 = 256 << 10;

#[derive(PartialEq, Serialize, Deserialize)]
enum State {
    Contents(Sha256),
    Metadata(u64, SystemTime),
    Absent,
}

impl State {
    fn of(path: &Path) -> Self {
        let read = || match path.metadata().ok()? {
            small if small.is_file() && small.len() <= MAX_HASHED_SIZE => {
                Some(Self::Contents(Sha256::of(std::fs::read(path).ok()?)))
            }
            other => Some(Self::Metadata(other.len(), other.modified().ok()?)),
        };
        read().unwrap_or(Self::Absent)
    }
}

/// One load check, as told from all others by what is known before it runs.
pub(super) struct Passed<'a> {
    cache: &'a Cache,
    prefix: &'a Path,
    key: Sha256,
}

impl<'a> Passed<'a> {
    /// `sites` are the folders that the check imports from.
    pub(super) fn new(
        cache: &'a Cache,
        interpreter: &'a Interpreter,
        sites: &[&Path],
        binding: &Binding,
        machine: &Host,
        on_gpu: bool,
    ) -> Result<Self> {
        let own =
            Vec::from_iter(binding.imports.iter().filter_map(|name| Some(name.split('.').next()?.to_uppercase())));
        let starts = || VARIABLES.into_iter().chain(own.iter().map(String::as_str));
        let variables = env::vars_os().map(|(name, value)| [name, value].map(|text| text.display().to_string()));
        let variables =
            BTreeSet::from_iter(variables.filter(|[name, _]| starts().any(|start| name.starts_with(start))));
        // A library that appears in one of these may take the place of one that was loaded.
        let searched = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let searched = env::split_paths(&searched).chain(["/etc/ld.so.cache".into(), "/etc/ld.so.preload".into()]);
        let facts = (
            env!("CARGO_PKG_VERSION"),
            interpreter.executable.canonical()?,
            sites.iter().map(|site| contents_of(site)).collect::<Result<Vec<_>>>()?,
            binding,
            machine,
            on_gpu,
            variables,
            Vec::from_iter(searched.map(|path| State::of(&path))),
        );
        Ok(Self { cache, prefix: &interpreter.prefix, key: Sha256::of(serde_json::to_vec(&facts)?) })
    }

    pub(super) fn still_holds(&self) -> bool {
        let loaded = self.cache.recall::<BTreeMap<PathBuf, State>>(KIND, self.key);
        loaded.is_some_and(|loaded| loaded.iter().all(|(path, state)| State::of(&self.prefix.join(path)) == *state))
    }

    /// `loaded` are the modules and libraries that the check had in memory. Those in `scratch` were made for it.
    pub(super) fn remember(&self, loaded: &[PathBuf], scratch: &Path) -> Result<()> {
        // The key covers the staged files, by the hashes in their `RECORD`.
        let passed_over = [self.prefix.join(WORK_FOLDER), scratch.canonical()?];
        let real = loaded.iter().filter_map(|path| path.canonical().ok());
        let states = real
            .filter(|path| !passed_over.iter().any(|folder| path.starts_with(folder)))
            .map(|path| (path.strip_prefix(self.prefix).unwrap_or(&path).to_owned(), State::of(&path)));
        self.cache.remember(KIND, self.key, &BTreeMap::from_iter(states))
    }
}

/// The names in a site folder, with a digest of each distribution's files and of each `.pth` file.
fn contents_of(site: &Path) -> Result<BTreeMap<String, (Sha256, bool)>> {
    let mut contents = BTreeMap::new();
    for entry in files::if_present(fs::read_dir(site))?.into_iter().flatten() {
        let path = entry?.path();
        let is_pth = path.extension().is_some_and(|kind| kind == "pth");
        let text = std::fs::read(if is_pth { path.clone() } else { path.join("RECORD") }).unwrap_or_default();
        // Scripts lie outside it, and differ by the path of their Python.
        let lines = text.split_inclusive(|byte| *byte == b'\n').filter(|line| is_pth || !line.starts_with(b"../"));
        // A link leads to what is installed already, which may have strayed from its `RECORD`.
        contents.insert(file_name(&path).to_owned(), (Sha256::of(Vec::from_iter(lines).concat()), path.is_symlink()));
    }
    Ok(contents)
}
