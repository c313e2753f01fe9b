//! The receipt of one install. It lies in the `.dist-info` folder, so `pip uninstall` takes it along.

use mlpkg_index::{Result, Sha256, text};
use serde::{Deserialize, Serialize};

use super::Distribution;
use crate::Managed;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Receipt {
    format: u32,
    /// The archive that the files came from.
    pub file: String,
    pub sha256: Sha256,
    /// `None` for an ordinary dependency.
    pub package: Option<Managed>,
    /// Whether it took the place of a copy that the user had installed otherwise. `None` where that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted: Option<bool>,
}

impl Receipt {
    pub const FILE: &str = "mlpkg.json";
    const FORMAT: u32 = 1;

    /// `replaced` are the distributions whose place it takes.
    pub fn new(file: String, sha256: Sha256, package: Option<&Managed>, replaced: &[&Distribution]) -> Self {
        let earlier = Vec::from_iter(replaced.iter().map(|old| match &old.receipt {
            Some(receipt) => receipt.adopted,
            None => (!old.is_mlpkgs()).then_some(true),
        }));
        let adopted =
            if earlier.contains(&Some(true)) { Some(true) } else { (!earlier.contains(&None)).then_some(false) };
        Self { format: Self::FORMAT, file, sha256, package: package.map(Managed::without_secrets), adopted }
    }

    /// `None` if it is damaged.
    pub(super) fn from_json(bytes: &[u8]) -> Result<Option<Self>> {
        text::from_versioned_json_unless_damaged(bytes, Self::FORMAT)
    }
}
