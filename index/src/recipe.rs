//! How to build one variant from source. A spec and a record spell it alike; `docs/specs.md` explains each key.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Artifact, Binding, Error, Facts, FrameworkBuild, Name, Origin, Os, Placeholder, Platform, Purl, RelativePath,
    Release, Result, Sha256, Template, Tie, Variant, Version,
    cuda::{self, CudaVersion, NvidiaLibrary, Sm, ToolkitOrigin},
    record::is_default,
    requirement,
};

/// A way to build a variant where no binary fits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceRoute {
    pub version: Version,
    /// A CUDA route leaves the toolkit and the GPUs open.
    pub variant: Variant,
    pub os: Os,
    /// Whether it has been built from its real source.
    pub verified: bool,
    /// The default recipe made it from the project's own files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_default_recipe: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub licence: Option<String>,
    /// Set where the result is a wheel. Its tags are known only once it is built.
    #[serde(default, skip_serializing_if = "is_default")]
    pub python: Option<Binding>,
    #[serde(default)]
    pub recipe: Recipe,
    /// The text of the patches and other files that lie beside the spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<RelativePath, String>,
}

impl SourceRoute {
    pub fn fills_slot_of(&self, other: &Self) -> bool {
        (&self.version, &self.variant, self.os) == (&other.version, &other.variant, other.os)
    }

    /// What a build of it needs of `framework`.
    pub fn tie_to(&self, framework: &FrameworkBuild) -> Tie {
        match &framework.interface {
            Some(interface) if self.by_default_recipe => Tie::Interface(interface.clone()),
            _ => Tie::Build(framework.identity.clone()),
        }
    }

    /// The source archive that the default recipe takes.
    pub fn sdist(&self) -> Option<&Artifact> {
        match self.recipe.sources.first() {
            Some(Source::Archive(archive)) if self.by_default_recipe => Some(archive),
            _ => None,
        }
    }

    /// What is known of the release before it is built.
    pub fn promise(&self, variant: &Variant) -> Release {
        let cpu_features = self.recipe.cpu_features.clone();
        let platform = Platform { os: Some(self.os), cpu_features, ..Platform::default() };
        let mut python = self.python.clone();
        if let Some(binding) = &mut python {
            binding.requires.extend(self.recipe.nvidia_wheels(variant));
        }
        Release {
            licence: self.licence.clone(),
            python,
            made_from: self.sdist().map(|archive| archive.sha256),
            ..Release::new(self.version.clone(), variant.clone(), platform, Facts::default())
        }
    }
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Recipe {
    /// In a spec: the tokens and versions of the routes that this part applies to.
    pub when: Option<String>,
    pub versions: Option<VersionSpecifiers>,

    /// Alternatives, best first.
    pub sources: Vec<Source>,
    pub patches: Vec<RelativePath>,
    pub files: Vec<RelativePath>,

    pub minutes: Option<u32>,
    pub disk_gb: Option<u32>,
    pub memory_per_job_gb: Option<u32>,
    /// Of a file that the build writes, counted from the build's folder.
    pub longest_path: Option<usize>,

    pub cmake: Option<VersionSpecifiers>,
    pub nvcc: Option<VersionSpecifiers>,
    /// Its code compiles for older ones, and does not run there.
    pub oldest_gpu: Option<Sm>,
    pub programs: Vec<RelativePath>,
    #[serde(deserialize_with = "crate::requirement::list")]
    pub python_tools: Vec<Requirement>,
    pub libraries: Vec<CondaPin>,
    pub toolkit_parts: Vec<CondaPin>,
    pub cuda_libraries: Vec<CondaPin>,
    /// Makes it an add-on, compiled against the environment's build of this package.
    pub framework: Option<Name>,
    /// Its nvcc compiles for the wanted GPUs whatever the project asks, and has the framework's NVIDIA libraries.
    pub wraps_nvcc: bool,
    /// NVIDIA's libraries, such as `cublas`, that it links to in their wheels.
    pub nvidia_libraries: Vec<String>,

    pub cmake_options: BTreeMap<String, Template>,
    pub env: BTreeMap<String, Template>,
    /// The user's variables that it gets.
    pub passed_variables: Vec<String>,
    pub steps: Vec<Step>,

    pub layout: Vec<Placement>,
    /// The folder that receives the headers of fetched libraries which the result's own headers include.
    pub third_party_headers: Option<RelativePath>,
    #[serde(deserialize_with = "crate::requirement::list")]
    pub requires: Vec<Requirement>,
    pub requires_python: Option<VersionSpecifiers>,
    pub cpu_features: BTreeSet<String>,
    /// Libraries, by their name before `.so`, that must stay the machine's own.
    pub system_libraries: Vec<String>,
    pub smoke_commands: Vec<Vec<Template>>,

    /// A folder given to `--from` is already built if it has one of these.
    pub built: Vec<RelativePath>,
    pub version_from: Option<VersionFrom>,
}

/// Later parts add to lists and tables, and replace single values.
pub(crate) fn merge_tables<'a, T: Serialize + DeserializeOwned + 'a>(
    parts: impl IntoIterator<Item = &'a T>,
) -> Result<T> {
    use serde_json::Value;
    let mut merged = serde_json::Map::new();
    for part in parts {
        let Value::Object(keys) = serde_json::to_value(part)? else { continue };
        for (key, value) in keys {
            match (merged.entry(key).or_insert(Value::Null), value) {
                (Value::Array(list), Value::Array(more)) => list.extend(more),
                (Value::Object(table), Value::Object(more)) => table.extend(more),
                (slot, value) => *slot = value,
            }
        }
    }
    Ok(serde_json::from_value(merged.into())?)
}

impl Recipe {
    pub fn merge<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        Ok(Self { when: None, versions: None, ..merge_tables(parts)? })
    }

    pub fn has_backend(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Python { .. }))
    }

    /// Whether a command, option or variable holds `{python}`.
    pub fn names_python(&self) -> bool {
        let commands = self.steps.iter().filter_map(|step| match step {
            Step::Run { command } => Some(command),
            Step::Cmake { .. } | Step::Python { .. } => None,
        });
        let templates = commands.flatten().chain(self.cmake_options.values()).chain(self.env.values());
        templates.flat_map(Template::placeholders).any(|used| used == Placeholder::Python)
    }

    /// Where that nvcc is fetched from. PyPI's toolkit has its libraries in a form that only a wrapped nvcc links to.
    pub fn origin_of_nvcc(&self, cuda: CudaVersion) -> ToolkitOrigin {
        let needs_conda = !self.wraps_nvcc || !self.toolkit_parts.is_empty() || !self.cuda_libraries.is_empty();
        match cuda.origin() {
            ToolkitOrigin::Pypi if needs_conda => ToolkitOrigin::CondaForge,
            origin => origin,
        }
    }

    /// The wheels of its `nvidia_libraries`.
    pub fn nvidia_wheels(&self, variant: &Variant) -> Vec<Requirement> {
        let wheel_of = |stem: &String| {
            let major = variant.cuda_major?;
            let library = format!("lib{stem}.so.{major}");
            let wheel = NvidiaLibrary::of(&library)?.wheel(major)?;
            let range = cuda::toolkit_of_library(&library).map(|_| format!("=={major}.*")).unwrap_or_default();
            requirement::parse(&format!("{wheel}{range}")).ok()
        };
        BTreeSet::from_iter(&self.nvidia_libraries).into_iter().filter_map(wheel_of).collect()
    }

    pub fn uses_cmake(&self) -> bool {
        self.cmake.is_some() || self.steps.iter().any(|step| matches!(step, Step::Cmake { .. }))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "driver", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Step {
    /// Configures and builds in `{build}`.
    Cmake {
        #[serde(default, skip_serializing_if = "is_default")]
        folder: Option<RelativePath>,
        #[serde(default, skip_serializing_if = "is_default")]
        targets: Vec<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        install: bool,
    },
    /// Has the project's build backend make a wheel.
    Python {
        #[serde(default, skip_serializing_if = "is_default")]
        folder: Option<RelativePath>,
        #[serde(default, skip_serializing_if = "is_default")]
        settings: BTreeMap<String, Template>,
    },
    Run {
        command: Vec<Template>,
    },
}

/// Puts files of the source or the build into the result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Placement {
    /// Patterns; the first that matches anything is taken.
    pub from: Vec<Template>,
    /// The folder that receives the matches.
    pub into: Option<RelativePath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

/// Where a user's own tree states its version: the first group of the expression `find`, in the first of `files`
/// that is there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VersionFrom {
    pub files: Vec<RelativePath>,
    pub find: String,
}

/// A conda package with an optional version and build, such as `hdf5=1.10.5=nompi*`. Safe on a command line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct CondaPin(pub String);

impl TryFrom<String> for CondaPin {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.=<>!,*".contains(c));
        if is_plain && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Ok(Self(text));
        }
        Err(Error::usage(format!("`{text}` is not a conda package such as glog or glog=0.6")))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "SourceKeys", into = "SourceKeys")]
pub enum Source {
    Archive(Artifact),
    /// The commit's id is its hash.
    Git {
        url: String,
        commit: String,
    },
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SourceKeys {
    source: Option<Purl>,
    url: Option<String>,
    git: Option<String>,
    file: Option<RelativePath>,
    sha256: Option<Sha256>,
    commit: Option<String>,
    /// Of a registry's own blob.
    size: Option<u64>,
}

impl TryFrom<SourceKeys> for Source {
    type Error = Error;

    fn try_from(keys: SourceKeys) -> Result<Self> {
        let archive = |file, sha256, origin| Ok(Self::Archive(Artifact::pinned(file, sha256, origin)));
        let SourceKeys { source, url, git, file, sha256, commit, size } = keys;
        match (source, url, git, file, sha256, commit) {
            (Some(purl), None, None, Some(file), Some(sha256), None) => archive(file, sha256, Origin::Upstream(purl)),
            (None, Some(url), None, file, Some(sha256), None) => {
                let in_url = || url.split(['?', '#']).next().and_then(|path| path.rsplit('/').next());
                archive(file.map_or_else(|| in_url().unwrap_or_default().parse(), Ok)?, sha256, Origin::Url(url))
            }
            (None, None, None, Some(file), Some(sha256), None) if let Some(size) = size => {
                Ok(Self::Archive(Artifact { file, size, sha256, origin: Origin::Blob }))
            }
            (None, None, Some(url), None, None, Some(commit)) => {
                if !["https://", "http://", "ssh://", "file://"].iter().any(|scheme| url.starts_with(scheme)) {
                    return Err(Error::usage("`git` must be an https, http, ssh or file URL"));
                }
                if ![40, 64].contains(&commit.len()) || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                    return Err(Error::usage("`commit` must be a whole commit id; a tag or a branch can move"));
                }
                Ok(Self::Git { url, commit: commit.to_ascii_lowercase() })
            }
            _ => Err(Error::usage(
                "a source has `source`, `file` and `sha256`; `url` and `sha256`; or `git` and `commit`",
            )),
        }
    }
}

impl From<Source> for SourceKeys {
    fn from(source: Source) -> Self {
        match source {
            Source::Git { url, commit } => Self { git: Some(url), commit: Some(commit), ..Self::default() },
            Source::Archive(Artifact { file, sha256, origin, size }) => {
                let size = (origin == Origin::Blob).then_some(size);
                let (source, url) = match origin {
                    Origin::Upstream(purl) => (Some(purl), None),
                    Origin::Url(url) => (None, Some(url)),
                    Origin::Blob | Origin::Vendor(_) => (None, None),
                };
                Self { source, url, file: Some(file), sha256: Some(sha256), size, ..Self::default() }
            }
        }
    }
}
