//! A package's record: the same document in a registry and in the built-in catalog.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::VersionSpecifiers;
use serde::{Deserialize, Serialize};

use crate::{
    Arch, Artifact, Binding, Context, Dotted, Error, FrameworkBuild, Interface, Name, Native, Origin, Os, Purl,
    RPackage, RelativePath, Result, Sha256, SourceRoute, Tie, Upstream, Variant, Version, WheelName,
    cuda::{self, CudaVersion, Kernels, Quorum},
    rocm::BundleFile,
    text,
};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Package {
    format: u32,
    pub name: Name,
    pub summary: String,
    /// The mlpkg versions that understand this record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires_client: Option<semver::VersionReq>,
    /// Oldest first, for versions that PEP 440 cannot order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version_order: Vec<Version>,
    #[serde(with = "crate::siblings")]
    pub releases: Vec<Release>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Vec<SourceRoute>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub native: Vec<Native>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub r: Option<RPackage>,
    /// How a further release is found and measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: Option<Upstream>,
    /// The native dependencies of the releases, by the hash of their upstream file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub components: BTreeMap<Sha256, Component>,
    /// When each of a registry's own files was first published, as in RFC 3339.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uploaded: BTreeMap<Sha256, String>,
}

impl Package {
    const FORMAT: u32 = 1;

    pub fn new(name: Name, summary: String) -> Self {
        Self {
            format: Self::FORMAT,
            name,
            summary,
            requires_client: None,
            version_order: Vec::new(),
            releases: Vec::new(),
            sources: Vec::new(),
            native: Vec::new(),
            r: None,
            upstream: None,
            components: BTreeMap::new(),
            uploaded: BTreeMap::new(),
        }
    }

    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let package: Self =
            text::from_versioned_json(bytes, Self::FORMAT).context(|| "cannot read a package record")?;
        let client = semver::Version::parse(env!("CARGO_PKG_VERSION"))?;
        if let Some(required) = package.requires_client.as_ref().filter(|required| !required.matches(&client)) {
            let message = format!("the record of {} needs mlpkg {required}, and this is {client}", package.name);
            return Err(Error::failed(message).hint("upgrade mlpkg"));
        }
        Ok(package)
    }

    /// A key that sorts the package's versions oldest first.
    pub fn version_rank(&self, version: &Version) -> impl Ord + use<> {
        (self.version_order.iter().position(|listed| listed == version), version.pep440())
    }

    /// The version and variant of every binary and source route.
    pub fn offers(&self) -> impl Iterator<Item = (&Version, &Variant)> {
        let binaries = self.releases.iter().map(|release| (&release.version, &release.variant));
        binaries.chain(self.sources.iter().map(|route| (&route.version, &route.variant)))
    }

    /// Takes from `other` what this record lacks of the C++ and R sides, and the way to further releases.
    pub fn inherit_sides(&mut self, other: &Self) {
        if self.native.is_empty() {
            self.native.clone_from(&other.native);
        }
        if self.upstream.is_none() {
            self.upstream.clone_from(&other.upstream);
        }
        match (&mut self.r, other.r.clone()) {
            (Some(own), Some(more)) => own.extend(more),
            (own @ None, theirs) => *own = theirs,
            (Some(_), None) => {}
        }
    }

    pub fn drop_unused_components(&mut self) {
        self.components.retain(|hash, _| self.releases.iter().any(|release| release.uses_component(hash)));
    }

    /// Newest first.
    pub fn versions(&self) -> Vec<&Version> {
        let mut versions: Vec<_> = self.offers().map(|(version, _)| version).collect();
        versions.sort_by_cached_key(|version| (std::cmp::Reverse(self.version_rank(version)), version.to_string()));
        versions.dedup();
        versions
    }

    /// Why `version` is withdrawn, once all its binaries are. Its source goes with them.
    pub fn yank_of(&self, version: &Version) -> Option<&String> {
        let binaries = self.releases.iter().filter(|release| release.version == *version);
        binaries.map(|release| release.yanked.as_ref()).min().flatten()
    }

    pub fn features(&self) -> BTreeSet<&String> {
        self.offers().flat_map(|(_, variant)| &variant.features).collect()
    }

    /// For an add-on: the package that it is compiled against.
    pub fn framework(&self) -> Option<&Name> {
        let of_routes = self.sources.iter().filter_map(|route| route.recipe.framework.as_ref());
        of_routes.chain(self.releases.iter().flat_map(|release| release.built_against.keys())).next()
    }

    pub fn has_default_routes(&self) -> bool {
        self.sources.iter().any(|route| route.by_default_recipe)
    }

    pub fn has_python(&self) -> bool {
        self.releases.iter().any(|release| release.python.is_some())
            || self.sources.iter().any(|route| route.python.is_some())
    }

    /// Whether it has a library or jars to put into a prefix.
    pub fn suits_prefix(&self) -> bool {
        !self.native.is_empty() || self.releases.iter().any(|release| release.java.is_some())
    }

    /// To a host with an NVIDIA GPU.
    pub fn offers_gpu(&self) -> bool {
        self.offers().any(|(_, variant)| variant.cuda || variant.opencl)
    }
}

/// One prebuilt variant of one version, for one platform.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub version: Version,
    pub variant: Variant,
    pub platform: Platform,
    #[serde(default, skip_serializing_if = "is_default")]
    pub licence: Option<String>,
    /// Why it was withdrawn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub yanked: Option<String>,
    /// What has never been tried with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unverified: Option<String>,
    pub facts: Facts,
    /// The facts were measured in the same wheel for another Python, so an install checks them again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherits_facts: bool,
    /// Its facts are what its vendor declares. It is measured before it is installed, and never stored so.
    #[serde(skip)]
    pub is_declared: bool,
    /// Alternative sets of components, best first; any one supplies the libraries that it needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closures: Vec<Vec<Sha256>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub python: Option<Binding>,
    /// Set where it and each of its components is a jar.
    #[serde(default, skip_serializing_if = "is_default")]
    pub java: Option<Java>,
    /// The R versions that can load it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires_r: Option<VersionSpecifiers>,
    /// For what mlpkg built: tells it from other builds of the same version and variant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub build_id: Option<String>,
    /// For an add-on: what it needs of each framework that it was compiled against.
    #[serde(default, skip_serializing_if = "is_default")]
    pub built_against: BTreeMap<Name, Tie>,
    /// For what the default recipe built: its source archive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub made_from: Option<Sha256>,
    /// Alternative files with the same contents, best first. Empty where a mirror left it out.
    pub artifacts: Vec<Artifact>,
}

impl Release {
    pub fn new(version: Version, variant: Variant, platform: Platform, facts: Facts) -> Self {
        Self {
            version,
            variant,
            platform,
            licence: None,
            yanked: None,
            unverified: None,
            facts,
            inherits_facts: false,
            is_declared: false,
            closures: Vec::new(),
            python: None,
            java: None,
            requires_r: None,
            build_id: None,
            built_against: BTreeMap::new(),
            made_from: None,
            artifacts: Vec::new(),
        }
    }

    /// Whether an index can list only one of the two.
    pub fn fills_slot_of(&self, other: &Self) -> bool {
        let tags = |release: &Self| release.python.as_ref().map(|binding| binding.tags.clone());
        (&self.version, &self.variant, &self.platform, tags(self))
            == (&other.version, &other.variant, &other.platform, tags(other))
            && self.built_against == other.built_against
    }

    /// The same wheel for the Pythons of `tags`.
    pub fn sibling(&self, tags: Vec<String>, artifacts: Vec<Artifact>) -> Self {
        let python = self.python.clone().map(|binding| Binding { tags, ..binding });
        Self { python, artifacts, inherits_facts: true, ..self.clone() }
    }

    /// Whether any of its closures has it.
    pub fn uses_component(&self, hash: &Sha256) -> bool {
        self.closures.iter().flatten().any(|used| used == hash)
    }

    /// The local part of its wheel's version, as in `rocm6.3`.
    pub fn local_version(&self) -> Option<String> {
        let file = self.artifacts.first()?.file.file_name().replace(".tar.zst", ".whl");
        let version = file.parse::<WheelName>().ok()?.version;
        version.is_local().then(|| text::join(version.local(), "."))
    }

    pub fn vendor_file(&self) -> Option<&Artifact> {
        self.artifacts.iter().find(|file| matches!(file.origin, Origin::Vendor(_)))
    }

    pub fn as_framework(&self) -> FrameworkBuild {
        let interface = match self.build_id {
            Some(_) => None,
            None => Interface::of(&self.version, self.local_version().as_deref(), &self.variant, &self.facts),
        };
        FrameworkBuild { identity: self.identity(), interface }
    }

    /// Tells it from every other build.
    pub fn identity(&self) -> String {
        self.build_id.iter().fold(self.build(), |build, id| format!("{build} (build {id})"))
    }

    /// `1.9.1+cu115`
    pub fn build(&self) -> String {
        format!("{}+{}", self.version, self.variant)
    }

    /// The libraries that neither it nor `closure` brings, the driver's among them.
    pub fn system_libraries<'a>(&'a self, closure: &[&'a Component]) -> BTreeSet<&'a str> {
        let provided: BTreeSet<&str> = closure.iter().flat_map(|component| component.library_names()).collect();
        let needs = closure.iter().flat_map(|component| &component.facts.needs).chain(&self.facts.needs);
        needs.map(String::as_str).filter(|library| !provided.contains(library)).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Java {
    /// Of its own jar and then its closure's. A mirror's artifacts no longer tell.
    pub coordinates: Vec<Purl>,
    /// The source of a class `Smoke`, whose `main` is given the accelerator to try.
    #[serde(default, skip_serializing_if = "is_default")]
    pub smoke_test: Option<String>,
}

/// What a release asks of the OS and CPU. `None` means any.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    #[serde(skip_serializing_if = "is_default")]
    pub os: Option<Os>,
    #[serde(skip_serializing_if = "is_default")]
    pub arch: Option<Arch>,
    #[serde(skip_serializing_if = "is_default")]
    pub glibc: Option<Dotted>,
    #[serde(skip_serializing_if = "is_default")]
    pub musl: Option<Dotted>,
    #[serde(skip_serializing_if = "is_default")]
    pub macos: Option<Dotted>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_features: BTreeSet<String>,
}

impl std::fmt::Display for Platform {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.os, &self.arch) {
            (Some(os), Some(arch)) => f.pad(&format!("{os}-{arch}")),
            (Some(os), None) => os.fmt(f),
            (None, _) => f.pad("any"),
        }
    }
}

/// What was measured in the binaries of one artifact.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// Libraries that it loads and does not contain.
    #[serde(skip_serializing_if = "is_default")]
    pub needs: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub glibc: Option<Dotted>,
    #[serde(skip_serializing_if = "is_default")]
    pub glibcxx: Option<Dotted>,
    /// A library that asks for one.
    #[serde(skip_serializing_if = "is_default")]
    pub executable_stack: Option<String>,
    /// The files among which are those that decide which GPUs it serves.
    #[serde(skip_serializing_if = "is_default")]
    pub kernels: Vec<KernelFile>,
    #[serde(skip_serializing_if = "is_default")]
    pub amd_kernels: Vec<BundleFile>,
}

impl Facts {
    pub fn needs_driver(&self) -> bool {
        self.needs.iter().any(|library| cuda::is_driver_library(library))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelFile {
    pub file: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub quorum: Quorum,
    pub fatbins: Kernels,
    /// Of its GPU code. Only a wheel with no record has it measured.
    #[serde(default, skip_serializing_if = "is_default")]
    pub size: Option<u64>,
}

/// Native libraries from one upstream file, such as cuDNN, that are installed beside a framework's own.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Component {
    pub name: Name,
    pub version: Version,
    #[serde(default, skip_serializing_if = "is_default")]
    pub licence: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cuda: Option<CudaVersion>,
    /// It generates PTX at run time, which only a driver as new as its toolkit can compile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub emits_ptx: bool,
    /// It compiles kernels at run time, for no GPU older than its toolkit knows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compiles_kernels: bool,
    /// In Python it is installed whole, under its own name, and not as libraries beside the framework's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_distribution: bool,
    pub libraries: Vec<ComponentFile>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub licence_files: Vec<RelativePath>,
    pub facts: Facts,
    pub artifacts: Vec<Artifact>,
}

impl Component {
    /// With nothing measured yet.
    pub fn new(name: Name, version: Version, artifact: Artifact) -> Self {
        Self {
            name,
            version,
            licence: None,
            cuda: None,
            emits_ptx: false,
            compiles_kernels: false,
            is_distribution: false,
            libraries: Vec::new(),
            licence_files: Vec::new(),
            facts: Facts::default(),
            artifacts: vec![artifact],
        }
    }

    pub fn library_names(&self) -> impl Iterator<Item = &str> {
        self.libraries.iter().map(|library| library.name.as_str())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComponentFile {
    /// Inside the archive.
    pub path: RelativePath,
    /// The name that the loader asks for.
    pub name: RelativePath,
}
