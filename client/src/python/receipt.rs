//! The receipt of one install. It lies in the `.dist-info` folder, so `pip uninstall` takes it along.

use mlpkg_index::{Accelerator, Component, Name, Package, Release, Result, Sha256, text};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Receipt {
    format: u32,
    /// The archive that the files came from.
    pub(crate) file: String,
    pub(crate) sha256: Sha256,
    /// `None` for an ordinary dependency.
    pub(crate) package: Option<Managed>,
}

/// Enough of the record to judge the install again with no index at hand.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Managed {
    pub(crate) name: Name,
    pub(crate) indexes: Vec<String>,
    /// What it was chosen for.
    pub(crate) accelerator: Accelerator,
    /// Whether the package had a GPU variant at all.
    pub(crate) offers_gpu: bool,
    /// False after `--no-deps`.
    pub(crate) load_checked: bool,
    pub(crate) release: Release,
    pub(crate) closure: Vec<Component>,
}

impl Receipt {
    pub(crate) const FILE: &str = "mlpkg.json";
    const FORMAT: u32 = 1;

    pub(crate) fn new(file: String, sha256: Sha256, package: Option<Managed>) -> Self {
        Self { format: Self::FORMAT, file, sha256, package }
    }

    pub(crate) fn from_json(bytes: &[u8]) -> Result<Self> {
        text::from_versioned_json(bytes, Self::FORMAT)
    }
}

impl Managed {
    /// A record that lists this install alone.
    pub(crate) fn as_package(&self) -> Package {
        let mut package = Package::new(self.name.clone(), String::new());
        // Any key will do that ties the closure to its components.
        let keys: Vec<_> = self.closure.iter().map(|component| Sha256::of(component.name.as_str())).collect();
        package.components = keys.iter().copied().zip(self.closure.iter().cloned()).collect();
        package.releases.push(Release { closures: vec![keys], ..self.release.clone() });
        package
    }
}
