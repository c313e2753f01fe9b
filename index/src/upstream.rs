//! A spec's `[upstream]` table. The record keeps it, so that an operator can add a release with no spec at hand.

use pep508_rs::Requirement;
use serde::{Deserialize, Serialize};

use crate::{Binding, Name, Version, cuda::Quorum, record::is_default};

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Upstream {
    pub versions: Vec<Version>,
    /// A version need not have them all.
    #[serde(rename = "distribution")]
    pub distributions: Vec<Distribution>,
    /// Patterns for its own files that decide which GPUs it serves. With none, its main GPU library does.
    pub deciding: Vec<String>,
    /// The builds, as in `3.2.0+cu130`, whose kernels have been seen to run.
    pub run_on_gpu: Vec<String>,

    /// From the rest of the spec.
    pub licence: Option<String>,
    pub python: Option<Binding>,
    /// From all specs.
    pub libraries: Vec<LibraryRule>,
}

/// One of the names under which PyPI has the package.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Distribution {
    pub name: Name,
    /// Best first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closures: Vec<ClosureRule>,
}

/// A closure is the libraries among what the wheel's own requirements and these come to.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClosureRule {
    #[serde(deserialize_with = "crate::requirement::list")]
    pub requires: Vec<Requirement>,
    #[serde(deserialize_with = "crate::requirement::list")]
    pub constraints: Vec<Requirement>,
}

/// A `[[library]]` table: which distributions are native libraries, and how to judge them. The longest pattern wins.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct LibraryRule {
    pub distributions: Vec<String>,
    /// Patterns for the files whose needs and kernels count.
    pub deciding: Vec<String>,
    pub quorum: Quorum,
    pub compiles_kernels: bool,
    /// Its version is the toolkit's.
    pub tells_toolkit: bool,
    pub licence: Option<String>,
}
