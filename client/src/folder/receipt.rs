//! The receipt of one package in an R library or a prefix.

use std::{collections::BTreeMap, path::Path};

use mlpkg_environment::Managed;
use mlpkg_index::{Accelerator, Dotted, RName, RelativePath, Result, text};
use serde::{Deserialize, Serialize};

use super::Layout;
use crate::{cache::CachedFile, sdk::Interface};

/// Its paths count from the environment's folder, so that the folder can move.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Receipt {
    format: u32,
    /// Its own.
    pub(crate) path: RelativePath,
    pub(crate) package: Managed,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) r: Option<RBuild>,
    pub(crate) interface: Interface,
    pub(crate) files: BTreeMap<RelativePath, CachedFile>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RBuild {
    pub(crate) package: RName,
    /// The R that it was installed for.
    pub(crate) version: Dotted,
    /// Whether the binding was compiled here.
    pub(crate) compiled: bool,
    /// A line of R for each accelerator.
    #[serde(default)]
    pub(crate) use_gpu: BTreeMap<Accelerator, String>,
}

impl Receipt {
    pub(crate) fn as_change(&self) -> crate::install::Change {
        crate::install::Change { name: self.package.name.to_string(), version: self.package.release.build() }
    }

    const FORMAT: u32 = 1;

    /// A link is listed as the file that it leads to.
    pub(super) fn new(package: &Managed, layout: &Layout) -> Self {
        let files = layout.tree.paths().filter_map(|path| Some((path.clone(), *layout.tree.file(path)?))).collect();
        let (path, r, interface) = (layout.receipt.clone(), layout.r.clone(), layout.interface.clone());
        Self { format: Self::FORMAT, path, package: package.without_secrets(), r, interface, files }
    }

    /// `None` if it is damaged.
    pub(crate) fn from_json(bytes: &[u8]) -> Result<Option<Self>> {
        text::from_versioned_json_unless_damaged(bytes, Self::FORMAT)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &RelativePath> {
        self.files.keys().chain([&self.path])
    }

    /// Quick: it looks at sizes alone.
    pub(crate) fn is_whole(&self, root: &Path) -> bool {
        self.files.iter().all(|(path, file)| root.join(path).metadata().is_ok_and(|found| found.len() == file.size))
    }
}
