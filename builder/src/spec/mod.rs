//! A package's spec: what is special about it, as data. `docs/specs.md` describes the format.

mod java;
mod routes;
mod sides;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use mlpkg_index::{
    Artifact, Binding, Context, Edit, Error, ErrorKind, KnownDistribution, LibraryRule, Name, Native, Origin, Package,
    Purl, Recipe, RelativePath, Release, Result, Sha256, Upstream, Variant, Vendor, Version,
    cuda::{CudaVersion, Quorum},
    text,
};
use mlpkg_sources::settings::from_versioned_toml;
use mlpkg_system::user_file;
use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde::Deserialize;
use toml::Spanned;

pub use java::{JarBuild, JarSpec};
pub(crate) use routes::applies;

pub const FILE: &str = "spec.toml";
const FORMAT: u32 = 1;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Spec {
    #[serde(rename = "format")]
    _format: serde::de::IgnoredAny,
    pub name: Name,
    pub summary: String,
    pub licence: String,
    pub requires_client: Option<semver::VersionReq>,
    #[serde(default)]
    pub version_order: Vec<Version>,
    python: Option<PythonSpec>,
    #[serde(default)]
    native: Vec<Spanned<Native>>,
    r: Option<Spanned<sides::RSpec>>,
    #[serde(default, rename = "wheel")]
    pub wheels: Vec<WheelSpec>,
    #[serde(default, rename = "component")]
    pub components: Vec<ComponentSpec>,
    upstream: Option<Spanned<Upstream>>,
    pub vendor: Option<Vendor>,
    #[serde(default, rename = "distribution")]
    pub distributions: Vec<DistributionSpec>,
    #[serde(default, rename = "library")]
    pub libraries: Vec<LibraryRule>,
    java: Option<java::JavaSpec>,
    #[serde(default, rename = "route")]
    routes: Vec<Spanned<routes::RouteSpec>>,
    #[serde(default, rename = "build")]
    builds: Vec<Spanned<Recipe>>,
    #[serde(skip)]
    pub file: PathBuf,
    #[serde(skip)]
    text: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct PythonSpec {
    imports: Vec<String>,
    requires_python: Option<VersionSpecifiers>,
    #[serde(default, deserialize_with = "mlpkg_index::requirement::list")]
    caps: Vec<Requirement>,
    library_dir: Option<RelativePath>,
    #[serde(default)]
    exact_libraries: bool,
    #[serde(default)]
    gpu_only: bool,
    #[serde(default)]
    opened_on_use: Vec<String>,
    smoke_test: Option<RelativePath>,
    #[serde(default)]
    check_env: BTreeMap<String, String>,
    #[serde(default, rename = "edit")]
    edits: Vec<Edit>,
    /// Add-ons take symbols from its libraries.
    #[serde(default)]
    has_add_ons: bool,
}

/// A name on PyPI that stays an ordinary package, and the releases of it whose facts the catalog has.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct DistributionSpec {
    pub name: Name,
    #[serde(default)]
    pub versions: Vec<Version>,
    #[serde(default)]
    pub cpu_features: BTreeSet<String>,
    pub unverified: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct WheelSpec {
    source: Purl,
    file: RelativePath,
    sha256: Sha256,
    pub variant: Option<Variant>,
    #[serde(default)]
    pub cpu_features: BTreeSet<String>,
    /// Each names components by `id`.
    #[serde(default)]
    pub closures: Vec<Vec<String>>,
    pub unverified: Option<String>,
    pub requires_python: Option<VersionSpecifiers>,
    #[serde(default, deserialize_with = "mlpkg_index::requirement::list")]
    pub loosen: Vec<Requirement>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct ComponentSpec {
    pub id: String,
    pub source: Purl,
    file: RelativePath,
    sha256: Sha256,
    pub cuda: Option<CudaVersion>,
    #[serde(default)]
    pub emits_ptx: bool,
    /// Library names up to `.so`, with `*` for any text.
    pub libraries: Vec<String>,
    /// Those among them that decide which GPUs it serves.
    #[serde(default)]
    pub deciding: Vec<String>,
    /// Names without a version by which one of its libraries opens another as it works.
    #[serde(default)]
    pub opened_as: Vec<String>,
    #[serde(default)]
    pub quorum: Quorum,
}

impl WheelSpec {
    pub fn artifact(&self) -> Artifact {
        Artifact::pinned(self.file.clone(), self.sha256, Origin::Upstream(self.source.clone()))
    }
}

impl ComponentSpec {
    pub fn artifact(&self) -> Artifact {
        Artifact::pinned(self.file.clone(), self.sha256, Origin::Upstream(self.source.clone()))
    }
}

impl Spec {
    /// `path` is a spec's folder or its file.
    pub fn read(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { path.join(FILE) } else { path.to_owned() };
        let spec: Self = from_versioned_toml(&file, FORMAT).map_err(|error| error.with_kind(ErrorKind::Usage))?;
        Ok(Self { text: text::decode(&user_file::read(&file)?)?, file, ..spec })
    }

    /// Its record, with the source routes and as yet no binaries.
    pub fn record(&self) -> Result<Package> {
        let mut package = Package::new(self.name.clone(), self.summary.clone());
        package.requires_client.clone_from(&self.requires_client);
        package.version_order.clone_from(&self.version_order);
        package.sources = self.routes()?;
        package.native = self.native(&package.sources)?;
        package.r = self.r()?;
        if let Some(table) = &self.upstream {
            let licence = Some(self.licence.clone());
            let python = self.binding()?;
            if python.is_none() || table.get_ref().distributions.is_empty() {
                let message = "[upstream] needs a [python] table and an [[upstream.distribution]]";
                return self.at(table.span().start, Err(Error::usage(message)));
            }
            package.upstream = Some(Upstream { licence, python, ..table.get_ref().clone() });
        }
        Ok(package)
    }

    /// What it says of one of its `distributions`, as yet with no wheel measured.
    pub fn distribution(&self, own: &DistributionSpec) -> Result<KnownDistribution> {
        let (builds, files) = self.parts()?;
        Ok(KnownDistribution {
            name: own.name.clone(),
            package: self.name.clone(),
            summary: self.summary.clone(),
            licence: self.licence.clone(),
            python: self.binding()?,
            cpu_features: own.cpu_features.clone(),
            wheels: Vec::new(),
            builds,
            files,
            unverified: own.unverified.clone(),
        })
    }

    /// Its text, with `version` among those of `[upstream]`.
    pub fn text_with_version(&self, version: &Version) -> Result<String> {
        let mut document: toml_edit::DocumentMut = self.text.parse()?;
        let listed = document.get_mut("upstream").and_then(|table| table.get_mut("versions")?.as_array_mut());
        let listed = listed
            .ok_or_else(|| Error::usage(format!("{} has no `versions` under [upstream]", self.file.display())))?;
        if listed.iter().all(|known| known.as_str() != Some(&version.to_string())) {
            listed.push(version.to_string());
        }
        Ok(document.to_string())
    }

    /// Where `word` next stands in the spec's text.
    fn offset_of(&self, word: &str, from: usize) -> usize {
        from + self.text.get(from..).and_then(|rest| rest.find(word)).unwrap_or(0)
    }

    /// Lays a failure at the line of `offset`.
    fn at<T>(&self, offset: usize, result: Result<T>) -> Result<T> {
        let line = || self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        let located = result.context(|| format!("there is a mistake in {} at line {}", self.file.display(), line()));
        located.map_err(|error| error.with_kind(ErrorKind::Usage))
    }

    /// A text file beside the spec, with the line ends that it would have on Linux.
    fn read_beside(&self, path: &RelativePath) -> Result<String> {
        Ok(text::decode(&user_file::read(&self.file.with_file_name(path.as_str()))?)?.replace("\r\n", "\n"))
    }

    /// Adds to a measured release what only the spec knows.
    pub fn apply(&self, release: &mut Release) -> Result<()> {
        release.licence = Some(self.licence.clone());
        let own = self.binding()?;
        if let (Some(binding), Some(own)) = (&mut release.python, &own) {
            binding.adopt(own, &release.version);
        }
        Ok(())
    }

    pub fn has_add_ons(&self) -> bool {
        self.python.as_ref().is_some_and(|python| python.has_add_ons)
    }

    /// The `[python]` table, for `Binding::adopt`.
    pub fn binding(&self) -> Result<Option<Binding>> {
        let Some(spec) = &self.python else { return Ok(None) };
        for edit in &spec.edits {
            let pattern = regex::Regex::new(&edit.find).context(|| "an edit's `find` is not valid");
            self.at(self.offset_of(&edit.find, 0), pattern)?;
        }
        let read = |path| self.at(self.offset_of("smoke-test", 0), self.read_beside(path));
        Ok(Some(Binding {
            requires_python: spec.requires_python.clone(),
            caps: spec.caps.clone(),
            library_dir: spec.library_dir.clone(),
            exact_libraries: spec.exact_libraries,
            gpu_only: spec.gpu_only,
            opened_on_use: spec.opened_on_use.clone(),
            edits: spec.edits.clone(),
            check_env: spec.check_env.clone(),
            smoke_test: spec.smoke_test.as_ref().map(read).transpose()?,
            ..Binding::new(self.name.clone(), Vec::new(), spec.imports.clone())
        }))
    }
}
