//! The Python side of a release.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde::{Deserialize, Serialize};

use crate::{Name, RelativePath, Version, record::is_default};

/// Its wheel's metadata, and what its spec adds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    /// The name that pip knows it by, such as `mxnet-cu115`.
    pub distribution: Name,
    pub tags: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires_python: Option<VersionSpecifiers>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "crate::requirement::list")]
    pub requires: Vec<Requirement>,
    /// Those of its extras.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "crate::requirement::list")]
    pub optional: Vec<Requirement>,
    /// Requirements that the wheel should have declared. They are added to its installed metadata.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "crate::requirement::list")]
    pub caps: Vec<Requirement>,
    /// Names whose declared requirements are too tight. `caps` takes their place in its installed metadata.
    #[serde(default, skip_serializing_if = "is_default")]
    pub loosened: BTreeSet<Name>,
    /// The modules that the load check imports.
    pub imports: Vec<String>,
    /// Where the closure's libraries go, under site-packages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub library_dir: Option<RelativePath>,
    /// Whether the distributions of its closure must have their very versions. Otherwise any of the same major stays.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exact_libraries: bool,
    /// It may load without a GPU, but it computes on nothing else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu_only: bool,
    /// Patterns for the files that it opens only for some features. Neither the facts nor the load check count them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub opened_on_use: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub edits: Vec<Edit>,
    /// Python source that must run without error. `ON_GPU` tells it whether to use the GPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub smoke_test: Option<String>,
    /// Variables for the load check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub check_env: BTreeMap<String, String>,
}

impl Binding {
    pub fn new(distribution: Name, tags: Vec<String>, imports: Vec<String>) -> Self {
        Self {
            distribution,
            tags,
            requires_python: None,
            requires: Vec::new(),
            optional: Vec::new(),
            caps: Vec::new(),
            loosened: BTreeSet::new(),
            imports,
            library_dir: None,
            exact_libraries: false,
            gpu_only: false,
            opened_on_use: Vec::new(),
            edits: Vec::new(),
            smoke_test: None,
            check_env: BTreeMap::new(),
        }
    }

    /// Takes from `spec` all that a wheel cannot say of itself.
    pub fn adopt(&mut self, spec: &Self, version: &Version) {
        self.narrow_python(spec.requires_python.as_ref());
        let Self { imports, caps, library_dir, exact_libraries, opened_on_use, edits, smoke_test, .. } = spec.clone();
        let edits = edits.into_iter().filter(|edit| version.is_in(edit.versions.as_ref()));
        self.edits = edits.map(|edit| Edit { versions: None, ..edit }).collect();
        (self.imports, self.caps, self.library_dir, self.smoke_test) = (imports, caps, library_dir, smoke_test);
        (self.exact_libraries, self.gpu_only, self.opened_on_use) = (exact_libraries, spec.gpu_only, opened_on_use);
        self.check_env.clone_from(&spec.check_env);
    }

    /// Puts `requirement` in the place of those that the wheel declares on the same name.
    pub fn loosen(&mut self, requirement: &Requirement) {
        self.requires.retain(|declared| declared.name != requirement.name);
        self.loosened.insert(Name::from(&requirement.name));
        self.caps.insert(0, requirement.clone());
    }

    /// Keeps only the Python versions that are also in `range`.
    pub fn narrow_python(&mut self, range: Option<&VersionSpecifiers>) {
        let parts = self.requires_python.take().into_iter().chain(range.cloned()).flatten();
        let parts: BTreeSet<_> = parts.collect();
        self.requires_python = (!parts.is_empty()).then(|| parts.into_iter().collect());
    }
}

/// A search and replace in text files, made on the way into an environment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub files: Vec<RelativePath>,
    /// A regular expression, which must match in every file.
    pub find: String,
    pub replace: String,
    /// The Python versions that need it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub python: Option<VersionSpecifiers>,
    /// In a spec: the package's own versions that need it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub versions: Option<VersionSpecifiers>,
}
