//! Has an R package load mlpkg's core, for its own binding alone.
//!
//! A prebuilt binding has a core of its own compiled in, and the process may hold another, as Python's under reticulate.
//! So on Linux the package first loads an empty library that needs the core and then the binding. The loader looks the
//! binding's calls up in that order, and shows the core to nobody else.

use std::collections::BTreeSet;

use mlpkg_index::{Arch, RelativePath, Result};
use mlpkg_inspect::Depth;
use mlpkg_sources::{Cache, cache::Tree};
use mlpkg_system::{elf_stub, loader::read_elf};

use crate::sdk::Interface;

/// The text of a package's `R/NAME`, which R runs first as it loads the package, made to load `library` before all
/// else. That path counts from the R library.
pub fn preloaded(loader: &[u8], library: &str, on_load: Option<&str>) -> Vec<u8> {
    let before = format!(
        "# Added by mlpkg: loads the library that this package computes with.\nlocal({{\n    \
         core <- file.path(loadingNamespaceInfo()$libname, \"{library}\")\n    \
         dyn.load(core, local = TRUE, DLLpath = dirname(core))\n}})\n"
    );
    [before.as_bytes(), loader, b"\n", on_load.unwrap_or_default().as_bytes()].concat()
}

/// `package` holds the files of the installed binding `name`, which is for `arch`.
pub(super) fn load_core_first(
    cache: &Cache,
    package: &mut Tree,
    name: &str,
    arch: &Arch,
    interface: &Interface,
    on_load: Option<&str>,
) -> Result<()> {
    let core = interface.libraries.first().map_or("", RelativePath::as_str);
    let mut first = core.to_owned();
    let binding = format!("libs/{name}.so");
    if let Some(file) = package.file(&binding.parse()?)
        && read_elf(&cache.path_of(file), Depth::Linking)?.is_some()
    {
        // By their paths, as a name would also find another core that is loaded already.
        let needs = [format!("$ORIGIN/../../{core}"), format!("$ORIGIN/../{binding}")];
        let own = format!("{name}-with-core.so");
        if let Some(bytes) = elf_stub::library(arch, &own, &needs, &BTreeSet::new()) {
            package.files.insert(format!("libs/{own}").parse()?, cache.store_text(bytes)?);
            first = format!("{name}/libs/{own}");
        }
    }
    let loader: RelativePath = format!("R/{name}").parse()?;
    let old = package.files.get(&loader).map(|file| cache.read(file)).transpose()?.unwrap_or_default();
    package.files.insert(loader, cache.store_text(preloaded(&old, &first, on_load))?);
    Ok(())
}
