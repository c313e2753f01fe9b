//! Files that are loaded together, and what may be loaded by hand before them.

use std::path::{Path, PathBuf};

use mlpkg_index::cuda;
use mlpkg_inspect::Binary;
use mlpkg_system::{files::file_name, loader::Loader};

use super::files::base_name;

pub(super) struct Group<'a> {
    pub(super) loader: &'a Loader,
    pub(super) files: &'a [PathBuf],
    /// Libraries that their program may load by hand, wherever they lie. Most groups never need to know.
    pub(super) by_hand: &'a dyn Fn() -> &'a ByHand,
    /// They are one package's, so that only its main GPU library must serve the GPUs.
    pub(super) is_package: bool,
    /// Whether all symbols of this file must be found, as against a plugin's of some unknown program.
    pub(super) is_complete: &'a dyn Fn(&Path, &Binary) -> bool,
}

pub(super) struct ByHand {
    /// They may be loaded before the file that is linked to them.
    pub(super) linked: Vec<PathBuf>,
    /// Those of them that are also there for code that opens them by name.
    pub(super) opened: Vec<PathBuf>,
}

impl ByHand {
    pub(super) fn all(libraries: &[PathBuf]) -> Self {
        Self { linked: libraries.to_vec(), opened: libraries.to_vec() }
    }
}

impl Group<'_> {
    pub(super) fn find(&self, library: &str, among: &[PathBuf]) -> Option<PathBuf> {
        let wanted = base_name(library);
        let mut named = among.iter().filter(|path| base_name(file_name(path)) == wanted);
        named.find(|path| !cuda::is_driver_library(library) && self.loader.open(path).is_some()).cloned()
    }
}
