//! What an R library and a prefix share: each is a plain folder, in which a receipt lists every package's files.

mod receipt;
mod stage;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Accelerator, Context, RBinding, RPackage, RelativePath, Result, hint};
use mlpkg_sources::{Sources, cache::Tree};
use mlpkg_system::{files, loader::Loader};

use crate::{
    Change, Kind, ResolvedPackage,
    sdk::{Interface, Sdk},
};

pub use receipt::{RBuild, Receipt};
pub use stage::Stage;

/// A chosen build, with what a folder needs in order to take it.
pub struct Core {
    pub resolved: ResolvedPackage,
    pub r: Option<(RPackage, RBinding)>,
    /// The tree given to `--from`.
    pub own_folder: Option<PathBuf>,
}

impl Core {
    pub fn sdk(&self, sources: &Sources<'_>, trees: &[Tree]) -> Result<Sdk> {
        Sdk::assemble(sources, &self.resolved, &Vec::from_iter(trees), self.own_folder.as_deref())
    }
}

/// One package as it will lie in a folder.
pub struct Layout {
    pub tree: Tree,
    pub interface: Interface,
    /// A package whose receipt lies at the same path is replaced.
    pub receipt: RelativePath,
    pub r: Option<RBuild>,
    /// The files of ordinary dependencies, which get no receipt.
    pub dependency_files: Tree,
    pub dependencies: Vec<Change>,
    /// Files that go whoever put them there, and the packages that they were.
    pub cleared: Vec<PathBuf>,
    pub replaced: Vec<Change>,
}

impl Layout {
    pub fn new(tree: Tree, interface: Interface, receipt: RelativePath) -> Self {
        Self {
            tree,
            interface,
            receipt,
            r: None,
            dependency_files: Tree::empty(),
            dependencies: Vec::new(),
            cleared: Vec::new(),
            replaced: Vec::new(),
        }
    }
}

/// How a staged package is to be loaded.
pub struct Trial<'a> {
    pub stage: &'a Path,
    /// An `LD_LIBRARY_PATH` with a stand-in for the driver.
    pub stubs: Option<OsString>,
    pub gpu: Option<Accelerator>,
}

pub trait Folder {
    fn kind(&self) -> Kind;
    /// It need not exist yet.
    fn root(&self) -> &Path;
    /// Patterns under the root.
    fn receipt_patterns(&self) -> &'static [&'static str];
    /// The loader as it works in a program that uses this folder.
    fn loader(&self) -> Loader;

    /// The arguments that name it, for a hint.
    fn arguments(&self) -> Vec<hint::Argument> {
        vec![self.kind().argument(self.root())]
    }

    /// Why an installed package does not load here any more, apart from its files.
    fn objection(&self, _receipt: &Receipt) -> Option<String> {
        None
    }

    /// Refuses, before anything is fetched, what can never be installed here.
    fn admit(&self, _core: &Core) -> Result<()> {
        Ok(())
    }

    /// Why this machine cannot make the load check, though the package may well work where it is going.
    fn obstacle_to_check(&self, _core: &Core) -> Option<&'static str> {
        None
    }

    /// `trees` are those of the core's artifacts. `stage` holds what the same command has laid out so far.
    fn lay_out(&self, sources: &Sources<'_>, core: &Core, trees: &[Tree], stage: &Path) -> Result<Layout>;

    /// Loads it in a child process. Tells whether that used the GPU.
    fn load(&self, core: &Core, layout: &Layout, trial: Trial<'_>) -> Result<bool>;

    /// All that is to go with a package.
    fn files_of(&self, receipt: &Receipt) -> Result<Vec<PathBuf>> {
        Ok(receipt.paths().map(|path| path.as_ref().to_owned()).collect())
    }

    fn receipts(&self) -> Result<Vec<Receipt>> {
        let found = self.read_receipts()?.into_iter();
        // A copy of a package's folder under another name is not an install.
        Ok(found.filter_map(|(path, receipt)| receipt.filter(|receipt| path.ends_with(&receipt.path))).collect())
    }

    /// Each lies in a directory that has its package's name.
    fn damaged_receipts(&self) -> Result<Vec<PathBuf>> {
        Ok(self.read_receipts()?.into_iter().filter(|(_, receipt)| receipt.is_none()).map(|(path, _)| path).collect())
    }

    fn read_receipts(&self) -> Result<Vec<(PathBuf, Option<Receipt>)>> {
        let root = glob::Pattern::escape(&self.root().to_string_lossy());
        let mut receipts = Vec::new();
        for pattern in self.receipt_patterns() {
            for path in glob::glob(&format!("{root}/{pattern}"))? {
                let path = path?;
                let Some(bytes) = files::if_present(fs::read(&path))? else { continue };
                let receipt = Receipt::from_json(&bytes).context(|| format!("cannot read {}", path.display()))?;
                receipts.push((path, receipt));
            }
        }
        Ok(receipts)
    }
}
