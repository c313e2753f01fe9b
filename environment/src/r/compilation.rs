//! An R binding that must be compiled. The builder does that, and lies a layer above.

use std::path::Path;

use mlpkg_index::{RName, RSource, Result};
use mlpkg_sources::cache::Tree;

use super::runtime::Runtime;
use crate::{folder::Core, sdk::Interface};

pub struct Compilation<'a> {
    pub runtime: &'a Runtime,
    pub core: &'a Core,
    pub package: &'a RName,
    pub source: &'a RSource,
    /// Where that lies, if it pins no file: in the user's own tree, or as it came from R's repositories.
    pub own_source: Option<&'a Path>,
    /// As they will lie in the library.
    pub core_files: &'a Tree,
    pub interface: &'a Interface,
    /// Where its dependencies may be, besides R's own libraries.
    pub libraries: &'a [&'a Path],
}

/// Installs the dependencies of a `DESCRIPTION`, and any further tools, into a directory.
pub type Provide<'a> = &'a mut dyn FnMut(&Path, Option<&[RName]>, &Path) -> Result<()>;

pub trait BindingCompiler {
    /// How many compilers may run at once.
    fn jobs(&self) -> u32;
    /// Returns the installed package, without the core.
    fn compile(&self, compilation: &Compilation<'_>, provide: Provide<'_>) -> Result<Tree>;
}
