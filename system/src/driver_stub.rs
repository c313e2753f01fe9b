//! Writes a throwaway stub of a driver library, so that a CUDA build can be load-checked without a driver or a compiler.

use std::{env, ffi::OsString, path::Path};

use mlpkg_index::{Arch, Error, Result, cuda};

use crate::{elf_stub, loader::LoadedLibraries};

/// Writes into `folder` a stub of each driver library that `closure` lacks, and returns the `LD_LIBRARY_PATH` that
/// finds them. `None` if it lacks none.
pub fn provide(closure: &LoadedLibraries, arch: &Arch, folder: &Path) -> Result<Option<OsString>> {
    let missing: Vec<_> = closure.missing.keys().filter(|library| cuda::is_driver_library(library)).collect();
    if let Some(library) = missing.first().filter(|_| !cfg!(target_os = "linux")) {
        return Err(Error::failed(format!("it needs {library}, and only on Linux can mlpkg stand in for that"))
            .hint("install the NVIDIA driver first"));
    }
    for library in &missing {
        let stub = elf_stub::library(arch, library, &[], &closure.driver_symbols).ok_or_else(|| {
            Error::failed(format!("mlpkg cannot stand in for {library} on {arch}"))
                .hint("install on a machine that has the NVIDIA driver")
        })?;
        fs_err::write(folder.join(library), stub)?;
    }
    let users = env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
    let folders = std::iter::once(folder.to_owned()).chain(users.iter().flat_map(env::split_paths));
    Ok((!missing.is_empty()).then(|| env::join_paths(folders)).transpose()?)
}
