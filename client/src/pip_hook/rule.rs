//! What the hook stores of one distribution.

use mlpkg_index::{Name, Result, Version, WheelName};
use pep508_rs::Requirement;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Rule {
    pub(super) package: Name,
    pub(super) distribution: Name,
    /// The version that mlpkg would choose, and all that pip may take. `None` where nothing fits.
    pub(super) fitting: Option<(Version, Requirement)>,
    /// pip alone would leave it without libraries or edits that it needs.
    pub(super) needs_mlpkg: bool,
    /// A constraint binds every package of the environment, so these count only once it is there, or `is_named`.
    #[serde(deserialize_with = "mlpkg_index::requirement::list")]
    pub(super) caps: Vec<Requirement>,
    pub(super) is_named: bool,
    /// The one file that it may be, on a vendor's index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) url: Option<String>,
}

impl Rule {
    pub(super) fn refusing(name: &Name) -> Self {
        let caps = Vec::new();
        Self {
            package: name.clone(),
            distribution: name.clone(),
            fitting: None,
            needs_mlpkg: false,
            caps,
            is_named: false,
            url: None,
        }
    }

    pub(super) fn for_file(wheel: &WheelName, url: String) -> Result<Self> {
        let pin = format!("{}=={}", wheel.distribution, wheel.version).parse()?;
        let version = wheel.version.clone().without_local().to_string().parse()?;
        Ok(Self { fitting: Some((version, pin)), url: Some(url), ..Self::refusing(&wheel.distribution) })
    }
}
