//! Fetches each tool once, for all builds, without root.

use std::{
    collections::BTreeSet,
    env::consts::EXE_SUFFIX,
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Host, Name, Result, Sha256, ShelfKind, cuda::CudaVersion, requirement, text};
use mlpkg_sources::{
    Requirements, Sources,
    cache::builds::{COMPLETE, short},
    indexes,
    shelves::ShelvedPackages,
    uv::Uv,
};
use mlpkg_system::{
    copy,
    files::{self, Access, Canonical},
    network, owned, process,
    python::Interpreter,
};
use pep508_rs::Requirement;

use crate::{conda, debian_toolkit, job::Job};

pub(crate) const FRAMEWORK_VARIABLE: &str = "MLPKG_FRAMEWORK_SITE";

/// nvcc, what every CUDA program links to, and the headers that projects take for granted.
pub(crate) fn nvcc_wheels(cuda: CudaVersion) -> Result<Vec<Requirement>> {
    let names = [
        "nvidia-cuda-nvcc",
        "nvidia-nvvm",
        "nvidia-cuda-crt",
        "nvidia-cuda-runtime",
        "nvidia-cuda-cccl",
        "nvidia-nvml-dev",
        "nvidia-cuda-profiler-api",
    ];
    names.iter().map(|name| requirement::parse(&format!("{name}=={cuda}.*"))).collect()
}

pub(crate) struct Toolbox<'a> {
    pub(crate) sources: &'a Sources<'a>,
    pub(crate) indexes: &'a Requirements,
    pub(crate) folder: &'a Path,
    pub(crate) host: &'a Host,
}

impl Toolbox<'_> {
    /// `what` is shown to the user, and with `detail` tells this folder from the others.
    fn get(&self, what: &str, detail: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.folder.join(short(Sha256::of(format!("{what}\n{detail}"))));
        let waiting = || self.sources.reporter.status(&format!("Waiting for another mlpkg to fetch {what}"));
        let lock = folder.with_extension("lock");
        owned::claim(&folder, &lock, "")?;
        let _lock = files::lock(&lock, Access::Exclusive, waiting)?;
        files::note_use(&lock);
        let marker = folder.join(COMPLETE);
        if !marker.exists() {
            self.sources.reporter.status(&format!("Fetching {what}"));
            owned::remove(&folder)?;
            make(&folder).context(|| format!("cannot fetch {what}"))?;
            fs::write(marker, "")?;
        }
        Ok(folder)
    }

    pub(crate) fn conda(&self, pins: Vec<String>) -> Result<Option<PathBuf>> {
        let make = |prefix: &Path| conda::create_prefix(self.sources, self.host, &pins, prefix);
        (!pins.is_empty()).then(|| self.get(&format!("{} from conda-forge", text::list(&pins)), "", make)).transpose()
    }

    /// The trusted registries' own wheels come first, where they are enough.
    fn install(&self, python: &Interpreter, wanted: &[Requirement], folder: Option<&Path>) -> Result<()> {
        let uv = Uv::new(self.sources, python, self.indexes)?;
        let host = Host { python: Some(python.version.clone()), ..self.host.clone() };
        let names = wanted.iter().map(|requirement| Name::from(&requirement.name)).collect();
        let shelf = indexes::shelf(self.sources, ShelfKind::Python)?;
        if let Some(shelved) = ShelvedPackages::gather(self.sources, &shelf, &host, Some(&names), &BTreeSet::new())?
            && uv.only_from(Some(shelved.page()))?.install_tools(wanted, folder).is_ok()
        {
            return Ok(());
        }
        network::require_upstream()?;
        uv.install_tools(wanted, folder)
    }

    /// A program that PyPI ships as a wheel, which puts it at one of `paths`.
    pub(crate) fn program(&self, job: &Job, name: &str, range: &str, paths: &[&str]) -> Result<PathBuf> {
        let requirement = &format!("{name}{range}");
        let folder = self.get(&format!("{name} from PyPI"), range, |folder| {
            self.install(&job.some_python()?, &[requirement.parse()?], Some(folder))
        })?;
        let mut found = paths.iter().map(|path| folder.join(format!("{path}{EXE_SUFFIX}")));
        found.find(|path| path.is_file()).ok_or_else(|| Error::failed(format!("{requirement} has no {}", paths[0])))
    }

    pub(crate) fn nvcc_of_pypi(&self, job: &Job, cuda: CudaVersion) -> Result<PathBuf> {
        let install = |folder: &Path| self.install(&job.some_python()?, &nvcc_wheels(cuda)?, Some(folder));
        Ok(self.get(&format!("nvcc {cuda} from PyPI"), "", install)?.join(format!("nvidia/cu{}/bin/nvcc", cuda.major)))
    }

    pub(crate) fn nvcc_of_debian(&self) -> Result<PathBuf> {
        let what = format!("CUDA {} from Debian", CudaVersion::ON_DEBIAN);
        Ok(self.get(&what, "", |folder| debian_toolkit::unpack(self.sources, folder))?.join("bin/nvcc"))
    }

    /// Returns its C++ compiler.
    pub(crate) fn gcc(&self, pins: &[String]) -> Result<PathBuf> {
        let prefix = self.get(&format!("{} from conda-forge", text::list(pins)), "", |prefix| {
            conda::create_prefix(self.sources, self.host, pins, prefix)?;
            // This gcc reads none of the system's headers, and Debian's Python.h includes one of them from here.
            let multiarch = format!("usr/include/{}-linux-gnu", self.host.arch);
            let sysroot = prefix.join(format!("{}-conda-linux-gnu/sysroot", self.host.arch));
            copy::link(&Path::new("/").join(&multiarch), &sysroot.join(&multiarch))
        })?;
        Ok(prefix.join("bin/g++"))
    }

    pub(crate) fn python(&self, job: &Job) -> Result<Interpreter> {
        let base = job.some_python()?;
        let wanted = &job.recipe().python_tools;
        let what = format!("the Python build tools ({})", text::list(wanted)).replace(" ()", "");
        // An environment's interpreter is a link to the one that it was made from, which outlives it.
        let real = if cfg!(unix) { base.executable.canonical()? } else { base.executable.clone() };
        let folder = self.get(&what, &format!("{} {}", real.display(), base.version), |folder| {
            process::output(Command::new(&real).args(["-I", "-m", "venv", "--without-pip"]).arg(folder))?;
            let python = Interpreter::require(Some(folder))?;
            if !wanted.is_empty() {
                self.install(&python, wanted, None)?;
            }
            // This puts an add-on's framework on the path, behind the tools.
            let line =
                format!("import os, site; p = os.environ.get({FRAMEWORK_VARIABLE:?}); p and site.addsitedir(p)\n");
            Ok(fs::write(python.prefix.join(python.folders()?[0]).join("mlpkg-framework.pth"), line)?)
        })?;
        Interpreter::require(Some(&folder))
    }
}
