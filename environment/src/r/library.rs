//! An R library. A package there is its binding, with the core and the headers inside its folder.

use std::{
    env::consts::ARCH,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Accelerator, Context, Error, RBinding, RName, RPackage, Result, hint};
use mlpkg_sources::{
    Sources,
    cache::{Tree, folder_of},
};
use mlpkg_system::{
    files::{self, real},
    loader::Loader,
    process,
};

use super::{
    Needer, Runtime, archive, binary,
    compilation::{BindingCompiler, Compilation},
    core_loading::load_core_first,
    runtime, source_package,
};
use crate::{
    Change, Kind,
    folder::{Core, Folder, Layout, RBuild, Receipt, Trial},
    load_check::TIME_LIMIT,
    sdk::Sdk,
};

/// Where apt, dnf and their like keep R's packages.
const SYSTEM_LIBRARIES: [&str; 3] = ["/usr/lib/R", "/usr/lib64/R", "/usr/share/R"];

pub struct Library<'a> {
    compiler: Option<&'a dyn BindingCompiler>,
    runtime: Runtime,
    root: PathBuf,
}

fn new_library() -> hint::Argument {
    hint::option("r-lib", "new-library")
}

fn r_of(core: &Core) -> Result<&(RPackage, RBinding)> {
    core.r.as_ref().ok_or_else(|| Error::nothing_fits(format!("{} has no R binding", core.resolved.title())))
}

impl<'a> Library<'a> {
    pub fn new(runtime: Runtime, named: Option<&Path>, compiler: Option<&'a dyn BindingCompiler>) -> Result<Self> {
        let root = named.filter(|folder| !runtime::is_project(folder)).or(runtime.default_library.as_deref());
        let root = root
            .ok_or_else(|| Error::usage("this R has no user library").hint(format!("name one: {}", new_library())))?;
        Ok(Self { compiler, root: std::path::absolute(root)?, runtime })
    }

    /// renv puts a link to its shared cache in a package's place; only the link is this library's.
    fn files_in(&self, package: &str) -> Result<Vec<PathBuf>> {
        let folder = self.root.join(package);
        if folder.symlink_metadata().is_err() {
            return Ok(Vec::new());
        }
        let entries =
            walkdir::WalkDir::new(&folder).follow_root_links(false).into_iter().collect::<Result<Vec<_>, _>>()?;
        let files = entries.iter().filter(|entry| !entry.file_type().is_dir());
        files.map(|entry| Ok(entry.path().strip_prefix(&self.root)?.to_owned())).collect()
    }

    /// Makes room for a package, and names the one that was there.
    fn clear(&self, package: &str, layout: &mut Layout) -> Result<()> {
        self.check_replaceable(package)?;
        let stored = files::if_present(fs::read(self.root.join(package).join("mlpkg.json")))?;
        match stored.map(|bytes| Receipt::from_json(&bytes)).transpose()? {
            Some(Some(receipt)) if folder_of(&receipt.path) == package => {
                layout.cleared.extend(self.files_of(&receipt)?)
            }
            // The stage deals with a damaged receipt.
            Some(None) if !self.root.join(package).is_symlink() => {}
            // R keeps no list of a package's files: its directory is the package, and R's own installer replaces it whole.
            _ => layout.cleared.extend(self.files_in(package)?),
        }
        let description = files::if_present(fs::read(self.root.join(package).join("DESCRIPTION")))?.unwrap_or_default();
        layout.replaced.extend(
            archive::field(&description, "Version").map(|version| Change { name: package.to_owned(), version }),
        );
        Ok(())
    }

    fn check_replaceable(&self, package: &str) -> Result<()> {
        let root = real(&self.root);
        let folder = self.root.join(package);
        if !folder.exists() || folder.join("mlpkg.json").exists() {
            return Ok(());
        }
        let pattern = glob::Pattern::new(&format!("r-{}-[0-9]*.json", package.to_lowercase()))?;
        // Conda's library is PREFIX/lib/R/library.
        let of_conda = root
            .ancestors()
            .nth(3)
            .filter(|_| root.ends_with("R/library"))
            .and_then(|prefix| fs::read_dir(prefix.join("conda-meta")).ok());
        let (owner, cure) =
            if of_conda.into_iter().flatten().flatten().any(|entry| pattern.matches(files::file_name(&entry.path()))) {
                ("conda", "remove it with conda")
            } else if SYSTEM_LIBRARIES.iter().any(|folder| root.starts_with(folder)) {
                ("the system's package manager", "remove it with that")
            } else if !folder.join("DESCRIPTION").is_file() && !self.files_in(package)?.is_empty() {
                return Err(Error::nothing_fits(format!("{} holds files, and is not an R package", folder.display()))
                    .hint("move it away, or name another library"));
            } else if !folder.join("Meta").is_dir() && folder.join("DESCRIPTION").is_file() {
                return Err(Error::nothing_fits(format!(
                    "{} is the source of an R package, not an installed one",
                    folder.display()
                ))
                .hint(format!("name a library, such as a new directory: {}", new_library())));
            } else {
                return Ok(());
            };
        Err(Error::nothing_fits(format!("{} belongs to {owner}", folder.display()))
            .hint(format!("{cure}, or use a library of your own: {}", new_library())))
    }
}

impl Folder for Library<'_> {
    fn kind(&self) -> Kind {
        Kind::R
    }

    fn root(&self) -> &Path {
        &self.root
    }

    fn receipt_patterns(&self) -> &'static [&'static str] {
        &["*/mlpkg.json"]
    }

    fn loader(&self) -> Loader {
        self.runtime.loader()
    }

    fn arguments(&self) -> Vec<hint::Argument> {
        [Kind::R.argument(&self.root)].into_iter().chain(self.runtime.argument()).collect()
    }

    fn objection(&self, receipt: &Receipt) -> Option<String> {
        let then = &receipt.r.as_ref()?.version;
        let now = &self.runtime.version;
        (!archive::is_same_series(then, now)).then(|| format!("it was installed for R {then}, and this is R {now}"))
    }

    fn admit(&self, core: &Core) -> Result<()> {
        let (r, binding) = r_of(core)?;
        self.check_replaceable(r.package.as_str())?;
        if matches!(binding, RBinding::Source(_)) { self.runtime.require_compiler() } else { Ok(()) }
    }

    fn lay_out(&self, sources: &Sources<'_>, core: &Core, trees: &[Tree], stage: &Path) -> Result<Layout> {
        let (r, binding) = r_of(core)?;
        let cache = sources.cache()?;
        let name = r.package.as_str();
        let scratch = cache.scratch()?;
        let unpacked = cache.scratch()?;
        let mut own_source = core.own_folder.as_deref();
        let sdk = match binding {
            RBinding::Source(source) if source.repositories.is_some() => {
                let archive = self.runtime.source_package(sources, &r.package, &source.version, scratch.path())?;
                cache.place_tree(&source_package::unpack(sources, &archive)?, |path| Ok(unpacked.path().join(path)))?;
                own_source = Some(unpacked.path());
                // It has the core's headers, which PyPI would give only to a Python.
                let headers = unpacked.path().join(&source.folder).join("src");
                Sdk::assemble(sources, &core.resolved, &Vec::from_iter(trees), Some(&headers))?
            }
            _ => core.sdk(sources, trees)?,
        };
        // R keeps compiled code under `libs` by sub-architecture.
        let sub_architecture = if r.library_dir.as_str() == "libs" { &self.runtime.sub_architecture } else { "" };
        let (core_files, interface) = sdk.flattened(name, &format!("{}/{sub_architecture}", r.library_dir))?;
        let libraries = [stage, &self.root];
        let mut dependency_files = Tree::empty();
        let mut dependencies = Vec::new();
        let mut provide = |description: &Path, tools: Option<&[RName]>, destination: &Path| {
            if core.resolved.load_checked {
                let jobs = self.compiler.map_or(1, BindingCompiler::jobs);
                dependencies =
                    self.runtime.provide(sources, Needer { description, tools }, &libraries, destination, jobs)?;
                dependency_files = cache.store_folder(destination)?;
            }
            Ok(())
        };
        let (mut package, on_load) = match binding {
            RBinding::Binary(binary) => {
                let package = binary::prebuilt(sources, &r.package, binary)?;
                provide(&cache.path_of(&package.files[&"DESCRIPTION".parse()?]), None, scratch.path())?;
                (package, &binary.on_load)
            }
            RBinding::Source(source) => {
                let job = Compilation {
                    runtime: &self.runtime,
                    core,
                    package: &r.package,
                    source,
                    own_source,
                    core_files: &core_files,
                    interface: &interface,
                    libraries: &libraries,
                };
                let compiler = self.compiler.ok_or_else(|| Error::failed("this command compiles nothing"))?;
                (compiler.compile(&job, &mut provide).context(|| "cannot compile its R binding")?, &source.on_load)
            }
        };
        let compiled = matches!(binding, RBinding::Source(_));
        load_core_first(cache, &mut package, name, &ARCH.parse()?, &interface, on_load.as_deref())?;

        let mut layout =
            Layout { dependency_files, ..Layout::new(Tree::empty(), interface, format!("{name}/mlpkg.json").parse()?) };
        layout.tree.graft(name, &package)?;
        layout.tree.graft("", &core_files)?;
        let use_gpu = r.gpu_examples(&core.resolved.release.version);
        layout.r =
            Some(RBuild { package: r.package.clone(), version: self.runtime.version.clone(), compiled, use_gpu });
        for name in std::iter::once(name).chain(dependencies.iter().map(|added| added.name.as_str())) {
            self.clear(name, &mut layout)?;
        }
        Ok(Layout { dependencies, ..layout })
    }

    fn load(&self, core: &Core, _layout: &Layout, trial: Trial<'_>) -> Result<bool> {
        let ((r, _), scratch) = (r_of(core)?, tempfile::tempdir()?);
        let gpu = trial.gpu.filter(|_| r.smoke_test.is_some());
        let code = [include_str!("scripts/load_check.R"), r.smoke_test.as_deref().unwrap_or_default()].concat();
        let mut command = self.runtime.rscript(&[trial.stage, &self.root])?;
        runtime::script(&mut command, scratch.path(), &code)?
            .current_dir(scratch.path())
            .env("MLPKG_PACKAGE", r.package.as_str())
            .env("MLPKG_LIBRARY", trial.stage)
            .env("MLPKG_ACCELERATOR", gpu.unwrap_or(Accelerator::Cpu).to_string().to_lowercase())
            .envs(trial.stubs.map(|folders| ("LD_LIBRARY_PATH", folders)));
        process::run(&mut command, Some(TIME_LIMIT), || {})?.success().context(|| "it fails in R")?;
        Ok(gpu.is_some())
    }

    fn files_of(&self, receipt: &Receipt) -> Result<Vec<PathBuf>> {
        let package = folder_of(&receipt.path);
        if self.root.join(package).is_symlink() {
            return self.files_in(package);
        }
        Ok(receipt.paths().map(|path| path.as_ref().to_owned()).collect())
    }
}
