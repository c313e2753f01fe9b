//! The kinds of environment.

use std::path::Path;

use mlpkg_system::files::quoted;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Python,
    R,
    Prefix,
}

impl Kind {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Python => "--python",
            Self::R => "--r-lib",
            Self::Prefix => "--prefix",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::R => "R",
            Self::Prefix => "a prefix",
        }
    }

    /// The arguments that name the environment at `root`, for a hint.
    pub fn arguments(self, root: &Path) -> String {
        format!("{} {}", self.flag(), quoted(root))
    }
}
