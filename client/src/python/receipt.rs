//! The receipt of one install. It lies in the `.dist-info` folder, so `pip uninstall` takes it along.

use mlpkg_index::{Result, Sha256, text};
use serde::{Deserialize, Serialize};

use crate::managed::Managed;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Receipt {
    format: u32,
    /// The archive that the files came from.
    pub(crate) file: String,
    pub(crate) sha256: Sha256,
    /// `None` for an ordinary dependency.
    pub(crate) package: Option<Managed>,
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
