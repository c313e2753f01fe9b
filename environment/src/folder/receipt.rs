//! The receipt of one package in an R library or a prefix.

use std::{collections::BTreeMap, path::Path};

use mlpkg_index::{Accelerator, Dotted, RName, RelativePath, Result, text};
use mlpkg_sources::cache::CachedFile;
use serde::{Deserialize, Serialize};

use super::Layout;
use crate::{Change, ResolvedPackage, sdk::Interface};

/// Its paths count from the environment's folder, so that the folder can move.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    format: u32,
    /// Its own.
    pub path: RelativePath,
    pub package: ResolvedPackage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub r: Option<RBuild>,
    pub interface: Interface,
    pub files: BTreeMap<RelativePath, CachedFile>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RBuild {
    pub package: RName,
    /// The R that it was installed for.
    pub version: Dotted,
    /// Whether the binding was compiled here.
    pub compiled: bool,
    /// A line of R for each accelerator.
    #[serde(default)]
    pub use_gpu: BTreeMap<Accelerator, String>,
}

impl Receipt {
    pub fn as_change(&self) -> Change {
        Change { name: self.package.name.to_string(), version: self.package.release.build() }
    }

    const FORMAT: u32 = 1;

    /// A link is listed as the file that it leads to.
    pub(super) fn new(package: &ResolvedPackage, layout: &Layout) -> Self {
        let files = layout.tree.paths().filter_map(|path| Some((path.clone(), *layout.tree.file(path)?))).collect();
        let path = layout.receipt.clone();
        let r = layout.r.clone();
        let interface = layout.interface.clone();
        Self { format: Self::FORMAT, path, package: package.without_secrets(), r, interface, files }
    }

    /// `None` if it is damaged.
    pub fn from_json(bytes: &[u8]) -> Result<Option<Self>> {
        text::from_versioned_json_unless_damaged(bytes, Self::FORMAT)
    }

    pub fn paths(&self) -> impl Iterator<Item = &RelativePath> {
        self.files.keys().chain([&self.path])
    }

    /// Quick: it looks at sizes alone.
    pub fn is_whole(&self, root: &Path) -> bool {
        self.files.iter().all(|(path, file)| root.join(path).metadata().is_ok_and(|found| found.len() == file.size))
    }
}
