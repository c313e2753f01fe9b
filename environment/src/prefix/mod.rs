//! A prefix: `bin/`, `lib/` and `include/` for C and C++, and jars for Java. Nothing in it names its own path, so it can move.

mod java;
mod package_files;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use mlpkg_index::{Context, Result};
use mlpkg_sources::{Sources, cache::Tree};
use mlpkg_system::{loader::Loader, process};

use crate::{
    Kind,
    folder::{Core, Folder, Layout, Trial},
    load_check::TIME_LIMIT,
};

/// The hidden command under which mlpkg calls `load_in_this_process`.
pub const LOAD_COMMAND: &str = "__load-library";

pub struct Prefix(pub PathBuf);

impl Folder for Prefix {
    fn kind(&self) -> Kind {
        Kind::Prefix
    }

    fn root(&self) -> &Path {
        &self.0
    }

    fn receipt_patterns(&self) -> &'static [&'static str] {
        &["share/mlpkg/*/receipt.json", "debug/share/mlpkg/*/receipt.json"]
    }

    fn loader(&self) -> Loader {
        Loader::for_program(None)
    }

    fn obstacle_to_check(&self, core: &Core) -> Option<&'static str> {
        (core.resolved.release.java.is_some() && java::jdk().is_none())
            .then_some("there is no javac on PATH or in JAVA_HOME")
    }

    fn lay_out(&self, sources: &Sources<'_>, core: &Core, trees: &[Tree], _stage: &Path) -> Result<Layout> {
        let receipt = |folder| format!("{folder}/share/mlpkg/{}/receipt.json", core.resolved.name).parse();
        if core.resolved.release.java.is_some() {
            let (tree, interface) = java::lay_out(&core.resolved, trees)?;
            return Ok(Layout::new(tree, interface, receipt(".")?));
        }
        let sdk = core.sdk(sources, trees)?;
        // A debug build has its own generated headers and tools, under the same names.
        let folder = if core.resolved.release.variant.debug { "debug" } else { "." };
        let (own, interface) = sdk.for_prefix(sources.cache()?)?;
        let mut tree = Tree::empty();
        let interface = interface.under(folder)?;
        tree.graft(folder, &own)?;
        for (path, text) in package_files::write(&core.resolved, &sdk.native, &interface)? {
            tree.files.insert(path.parse()?, sources.cache()?.store_text(text)?);
        }
        Ok(Layout::new(tree, interface, receipt(folder)?))
    }

    fn load(&self, core: &Core, layout: &Layout, trial: Trial<'_>) -> Result<bool> {
        if let Some((java, jdk)) = core.resolved.release.java.as_ref().zip(java::jdk()) {
            return java::load(&jdk, java, &layout.interface, trial);
        }
        let mut command = Command::new(std::env::current_exe()?);
        let libraries = Vec::from_iter(layout.interface.libraries.iter().map(|path| trial.stage.join(path)));
        // Windows looks for what a DLL needs in the working folder, and not beside the DLL.
        if let Some(folder) = libraries.first().and_then(|core| core.parent()) {
            command.current_dir(folder);
        }
        command.arg(LOAD_COMMAND).args(&libraries);
        command.envs(trial.stubs.map(|folders| ("LD_LIBRARY_PATH", folders)));
        process::run(&mut command, Some(TIME_LIMIT), || {})?.success().context(|| "its library does not load")?;
        Ok(false)
    }
}

#[allow(unsafe_code, reason = "loads a C library")]
pub fn load_in_this_process(library: &Path) -> Result<()> {
    // SAFETY: loading runs the library's initialisers, and this process exists to take that risk.
    let loaded = unsafe { libloading::Library::new(library) }?;
    // A program that is linked to it never unloads it either.
    std::mem::forget(loaded);
    Ok(())
}
