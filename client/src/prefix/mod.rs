//! A prefix: `bin/`, `lib/` and `include/` for C and C++ programs. Nothing in it names its own path, so it can move.

mod package_files;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use mlpkg_index::{Context, Result};

use crate::{
    Session,
    cache::Tree,
    folder::{Core, Folder, Layout, Trial},
    load_check::TIME_LIMIT,
    loader::Loader,
    process,
    sdk::Sdk,
    targets::Kind,
};

/// The hidden command under which mlpkg calls `load_in_this_process`.
pub const LOAD_COMMAND: &str = "__load-library";

pub(crate) struct Prefix(pub(crate) PathBuf);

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

    fn lay_out(&self, session: &Session<'_>, core: &Core, sdk: &Sdk, _stage: &Path) -> Result<Layout> {
        // A debug build has its own generated headers and tools, under the same names.
        let folder = if core.managed.release.variant.debug { "debug" } else { "." };
        let (mut tree, interface) = (Tree::empty(), sdk.interface()?.under(folder)?);
        tree.graft(folder, &sdk.tree)?;
        for (path, text) in package_files::write(&core.managed, &sdk.native, &interface)? {
            tree.files.insert(path.parse()?, session.cache()?.store_text(text)?);
        }
        Ok(Layout::new(tree, interface, format!("{folder}/share/mlpkg/{}/receipt.json", core.managed.name).parse()?))
    }

    fn load(&self, _core: &Core, layout: &Layout, trial: Trial<'_>) -> Result<bool> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(LOAD_COMMAND).args(layout.interface.libraries.first().map(|core| trial.stage.join(core)));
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
