//! A package's spec: what is special about it, as data. `docs/specs.md` describes the format.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use mlpkg_index::{
    Artifact, Context, Edit, Error, Name, Origin, Purl, RelativePath, Release, Result, Sha256, Variant, Version,
    cuda::{CudaVersion, Quorum},
    text,
};
use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde::Deserialize;

use crate::{fetch::UNKNOWN_SIZE, read_user_file, settings::from_versioned_toml};

pub(crate) const FILE: &str = "spec.toml";
const FORMAT: u32 = 1;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Spec {
    #[serde(rename = "format")]
    _format: u32,
    pub(crate) name: Name,
    pub(crate) summary: String,
    pub(crate) licence: String,
    pub(crate) requires_client: Option<semver::VersionReq>,
    #[serde(default)]
    pub(crate) version_order: Vec<Version>,
    python: Option<PythonSpec>,
    #[serde(default, rename = "wheel")]
    pub(crate) wheels: Vec<WheelSpec>,
    #[serde(default, rename = "component")]
    pub(crate) components: Vec<ComponentSpec>,
    #[serde(skip)]
    folder: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct PythonSpec {
    imports: Vec<String>,
    requires_python: Option<VersionSpecifiers>,
    #[serde(default)]
    caps: Vec<Requirement>,
    library_dir: Option<RelativePath>,
    smoke_test: Option<RelativePath>,
    #[serde(default, rename = "edit")]
    edits: Vec<Edit>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct WheelSpec {
    source: Purl,
    file: RelativePath,
    sha256: Sha256,
    pub(crate) variant: Option<Variant>,
    #[serde(default)]
    pub(crate) cpu_features: BTreeSet<String>,
    /// Each names components by `id`.
    #[serde(default)]
    pub(crate) closures: Vec<Vec<String>>,
    pub(crate) unverified: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct ComponentSpec {
    pub(crate) id: String,
    pub(crate) source: Purl,
    file: RelativePath,
    sha256: Sha256,
    pub(crate) cuda: Option<CudaVersion>,
    #[serde(default)]
    pub(crate) emits_ptx: bool,
    /// Library names up to `.so`, with `*` for any text.
    pub(crate) libraries: Vec<String>,
    /// Those among them that decide which GPUs it serves.
    #[serde(default)]
    pub(crate) deciding: Vec<String>,
    #[serde(default)]
    pub(crate) quorum: Quorum,
}

fn pinned(source: &Purl, file: &RelativePath, sha256: Sha256) -> Artifact {
    Artifact { file: file.clone(), size: UNKNOWN_SIZE, sha256, origin: Origin::Upstream(source.clone()) }
}

impl WheelSpec {
    pub(crate) fn artifact(&self) -> Artifact {
        pinned(&self.source, &self.file, self.sha256)
    }
}

impl ComponentSpec {
    pub(crate) fn artifact(&self) -> Artifact {
        pinned(&self.source, &self.file, self.sha256)
    }
}

impl Spec {
    /// `path` is a spec's folder or its file.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
        let spec: Self = from_versioned_toml(&file, FORMAT)?;
        Ok(Self { folder: file.parent().unwrap_or(path).to_owned(), ..spec })
    }

    /// A text file beside the spec, with the line ends that it would have on Linux.
    fn read_beside(&self, path: &RelativePath) -> Result<String> {
        Ok(text::decode(&read_user_file(&self.folder.join(path))?)?.replace("\r\n", "\n"))
    }

    /// Adds to a measured release what only the spec knows.
    pub(crate) fn apply(&self, release: &mut Release) -> Result<()> {
        release.licence = Some(self.licence.clone());
        let Some((spec, binding)) = self.python.as_ref().zip(release.python.as_mut()) else { return Ok(()) };
        for edit in &spec.edits {
            regex::Regex::new(&edit.find)
                .map_err(Error::from)
                .context(|| format!("an edit in the spec of {} is not valid", self.name))?;
        }
        let ranges = binding.requires_python.take().into_iter().chain(spec.requires_python.clone());
        binding.requires_python = ranges.reduce(|all, range| all.into_iter().chain(range).collect());
        binding.imports.clone_from(&spec.imports);
        binding.caps.clone_from(&spec.caps);
        binding.library_dir.clone_from(&spec.library_dir);
        binding.edits.clone_from(&spec.edits);
        binding.smoke_test = spec.smoke_test.as_ref().map(|path| self.read_beside(path)).transpose()?;
        Ok(())
    }
}
