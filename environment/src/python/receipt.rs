//! The receipt of one install. It lies in the `.dist-info` folder, so `pip uninstall` takes it along.

use mlpkg_index::{Result, Sha256, text};
use mlpkg_sources::requirements::DirectSource;
use serde::{Deserialize, Serialize};

use crate::ResolvedPackage;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    format: u32,
    /// The archive that the files came from.
    pub file: String,
    pub sha256: Sha256,
    /// `None` for an ordinary dependency.
    pub package: Option<ResolvedPackage>,
    /// Whether it took the place of a copy that the user had installed otherwise. `None` where that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<bool>,
    /// The user has named this ordinary package.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requested: bool,
    /// Set where no index supplied it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub direct: Option<DirectSource>,
}

impl Receipt {
    pub const FILE: &str = "mlpkg.json";
    const FORMAT: u32 = 1;

    /// `earlier` tells of each distribution whose place it takes whether the user had installed that.
    pub fn new(file: String, sha256: Sha256, package: Option<&ResolvedPackage>, earlier: &[Option<bool>]) -> Self {
        let adopted =
            if earlier.contains(&Some(true)) { Some(true) } else { (!earlier.contains(&None)).then_some(false) };
        Self {
            format: Self::FORMAT,
            file,
            sha256,
            package: package.map(ResolvedPackage::without_secrets),
            adopted,
            requested: false,
            direct: None,
        }
    }

    pub fn with_source(self, direct: Option<DirectSource>) -> Self {
        Self { direct, ..self }
    }

    /// `None` if it is damaged.
    pub(super) fn from_json(bytes: &[u8]) -> Result<Option<Self>> {
        text::from_versioned_json_unless_damaged(bytes, Self::FORMAT)
    }
}
