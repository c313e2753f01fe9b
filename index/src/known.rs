//! What the catalog knows of wheels that have no record. It only saves their download: uv chooses among all releases.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Binding, Exports, Name, Recipe, RelativePath, Sha256, Version, WheelFacts, record::is_default};

/// One `[[distribution]]` of a spec.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KnownDistribution {
    pub name: Name,
    /// The spec's name.
    pub package: Name,
    pub summary: String,
    pub licence: String,
    /// For its load check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub python: Option<Binding>,
    /// What all its x86-64 wheels need.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_features: BTreeSet<String>,
    pub wheels: Vec<KnownWheel>,
    /// What its spec adds to the default recipe, with the text of the files that those name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub builds: Vec<Recipe>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<RelativePath, String>,
    /// What has never been tried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unverified: Option<String>,
}

/// One release's wheel for x86-64 Linux.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KnownWheel {
    pub version: Version,
    pub size: u64,
    /// The first was measured, and the others are the same wheel for other Pythons.
    pub sha256: Vec<Sha256>,
    pub facts: WheelFacts,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KnownExports {
    pub version: Version,
    /// As in `KnownWheel`.
    pub sha256: Vec<Sha256>,
    pub exports: Exports,
}

impl KnownDistribution {
    pub fn wheel(&self, hash: Sha256) -> Option<&KnownWheel> {
        self.wheels.iter().find(|wheel| wheel.sha256.contains(&hash))
    }
}
