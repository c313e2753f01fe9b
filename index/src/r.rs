//! A package's R bindings. Each is apart from the core, and serves every variant of exactly one version.

use std::collections::BTreeMap;

use pep440_rs::VersionSpecifiers;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{
    Accelerator, Artifact, Error, Facts, Os, Platform, RelativePath, Result, Source, Version, record::is_default,
};

/// Whether an R package of this version goes with that core. R's packagers add a number of their own, as in 2.0.3.1.
pub fn is_binding_of(version: &str, core: &Version) -> bool {
    format!("{}.", version.replace('-', ".")).starts_with(&format!("{core}."))
}

/// The system and processor in R's name for a platform, such as `x86_64-w64-mingw32`.
pub fn platform_of_r(triple: &str) -> Platform {
    let systems = [("linux", Os::Linux), ("darwin", Os::MacOs), ("mingw", Os::Windows)];
    Platform {
        os: systems.into_iter().find(|(word, _)| triple.contains(word)).map(|(_, os)| os),
        arch: triple.split('-').next().and_then(|arch| arch.parse().ok()),
        ..Platform::default()
    }
}

/// A name as R's own rules allow it for a package, and so safe as a folder's name and in R code.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct RName(String);

impl RName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::str::FromStr for RName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
        if is_plain && text.starts_with(|c: char| c.is_ascii_alphabetic()) && !text.ends_with('.') {
            return Ok(Self(text.to_owned()));
        }
        Err(Error::usage(format!("`{text}` is not an R package's name, which has letters, digits and dots")))
    }
}

impl std::fmt::Display for RName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RPackage {
    pub package: RName,
    /// Where in the installed package the core goes.
    pub library_dir: RelativePath,
    /// R source that must run without error. `ACCELERATOR` tells it what to compute on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub smoke_test: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub use_gpu: Vec<GpuExample>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub binaries: Vec<RBinary>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Vec<RSource>,
}

impl RPackage {
    /// For each accelerator, the first that applies.
    pub fn gpu_examples(&self, version: &Version) -> BTreeMap<Accelerator, String> {
        let applying = self.use_gpu.iter().rev().filter(|example| version.is_in(example.versions.as_ref()));
        applying.map(|example| (example.accelerator, example.line.clone())).collect()
    }

    /// Adds the bindings of `other` as further alternatives.
    pub(crate) fn extend(&mut self, mut other: Self) {
        other.binaries.retain(|binary| !self.binaries.contains(binary));
        let is_alike = |a: &RSource, b: &RSource| a.version == b.version && a.repositories == b.repositories;
        other.sources.retain(|source| !self.sources.iter().any(|own| is_alike(own, source)));
        self.binaries.append(&mut other.binaries);
        self.sources.append(&mut other.sources);
    }
}

/// A line of R that computes on the GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuExample {
    pub accelerator: Accelerator,
    #[serde(default, skip_serializing_if = "is_default")]
    pub versions: Option<VersionSpecifiers>,
    pub line: String,
}

/// An installed R package in an archive.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RBinary {
    pub version: Version,
    pub platform: Platform,
    pub requires_r: VersionSpecifiers,
    pub facts: Facts,
    /// R source that runs in the package's namespace as it loads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_load: Option<String>,
    pub artifacts: Vec<Artifact>,
}

/// How to compile a binding against the core. A spec and a record spell it alike, but for the text of `on-load`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct RSource {
    pub version: Version,
    #[serde(default)]
    pub verified: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires_r: Option<VersionSpecifiers>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub minutes: Option<u32>,
    /// With neither these nor `repositories`, it is only for a tree that is given to `--from`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Vec<Source>,
    /// The versions for which it is the source package in R's own repositories. `verified` is of `version` alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repositories: Option<VersionSpecifiers>,
    /// It lies in the tree that was given to `--from`.
    #[serde(skip)]
    pub is_own: bool,
    /// The R package within the source. The steps' paths count from it.
    pub folder: RelativePath,
    /// R packages that only the steps need.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Vec<RName>,
    /// They are followed by an install.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<RStep>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_load: Option<String>,
}

impl RSource {
    pub fn serves(&self, core: &Version) -> bool {
        match &self.repositories {
            Some(range) => core.is_in(Some(range)),
            None => self.version == *core,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case", deny_unknown_fields)]
pub enum RStep {
    /// `from` counts from the top of the source.
    Copy {
        from: RelativePath,
        to: RelativePath,
    },
    Remove {
        file: RelativePath,
    },
    /// A search and replace. An `optional` one need not match.
    Edit {
        file: RelativePath,
        find: String,
        replace: String,
        #[serde(default, skip_serializing_if = "is_default")]
        optional: bool,
    },
    Append {
        file: RelativePath,
        text: String,
    },
    /// Installs the package as it stands, so that later R code can load it.
    Install,
    /// Runs in the package's folder.
    R {
        code: String,
    },
}

/// The binding that was chosen to go with a core.
#[derive(Debug, Clone, PartialEq)]
pub enum RBinding {
    Binary(Box<RBinary>),
    Source(RSource),
}

impl RBinding {
    pub fn action(&self) -> &'static str {
        match self {
            Self::Binary(_) => "binary",
            Self::Source(_) => "build",
        }
    }
}
