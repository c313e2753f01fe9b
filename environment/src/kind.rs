//! The kinds of environment.

use std::path::Path;

use mlpkg_index::hint;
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

    /// What names the environment at `root`, for a hint.
    pub fn argument(self, root: &Path) -> hint::Argument {
        hint::option(self.flag().trim_start_matches('-'), root.display())
    }
}
