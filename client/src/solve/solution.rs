//! The answer of a solve: each package with its file, and why it is that one.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_environment::ResolvedPackage;
use mlpkg_index::{
    Artifact, Error, Name, Request, Result, Variant, WheelFacts,
    resolve::{Choice, Reason, Resolution},
};
use mlpkg_sources::{indexes::Found, requirements::DirectSource};

#[derive(Default)]
pub(crate) struct Solution {
    /// Those that have a record, and are named or new. A framework comes before its add-ons.
    pub(crate) packages: Vec<Selected>,
    /// All others, by name.
    pub(crate) dependencies: Vec<Dependency>,
    /// A line for each named one of those that is not the newest.
    pub(crate) held_back: Vec<String>,
    /// The dependencies that are installed again, even if the environment has that very file.
    pub(crate) again: BTreeSet<Name>,
    /// Installed dependencies that it would break, and that nothing needs any more.
    pub(crate) leaving: BTreeSet<Name>,
    /// On the wheels that have no record.
    pub(crate) warnings: Vec<String>,
    /// mlpkg cannot tell whether one of those runs.
    pub(crate) is_in_doubt: bool,
    /// The packages that the default recipe builds from a path or a URL.
    pub(crate) direct: BTreeMap<Name, DirectSource>,
    /// The dependencies that were asked for.
    pub(crate) named: BTreeSet<Name>,
    /// It was solved with `--no-deps`.
    pub(crate) lacks_dependencies: bool,
    /// Whether it took uv to find it.
    pub(crate) needs_uv: bool,
}

#[derive(Clone)]
pub(crate) struct Selected {
    pub(crate) request: Request,
    pub(crate) resolution: Resolution,
    pub(crate) choice: Choice,
    /// While it is still to be built, what its recipe promises.
    pub(crate) resolved: ResolvedPackage,
    /// The record that it was chosen from, unless a receipt or a lock alone was read.
    pub(crate) found: Option<Found>,
    /// The build in the environment, if that answers the request too.
    pub(crate) installed: Option<ResolvedPackage>,
    /// The other names by which pip knows its package.
    pub(crate) aliases: Vec<Name>,
}

impl Selected {
    /// A build that is judged already.
    pub(crate) fn of(request: &Request, resolved: &ResolvedPackage, resolution: Resolution) -> Result<Self> {
        let choice = resolution.selected.clone().ok_or_else(|| resolution.refusal())?;
        Ok(Self {
            request: request.clone(),
            resolution,
            choice,
            resolved: resolved.clone(),
            found: None,
            installed: None,
            aliases: Vec::new(),
        })
    }

    pub(crate) fn is_installed(&self) -> bool {
        self.installed.as_ref().is_some_and(|installed| installed.is_same_build(&self.resolved))
    }

    /// All that pip may call it.
    pub(crate) fn names(&self) -> Vec<&Name> {
        let distribution = self.resolved.release.python.iter().map(|binding| &binding.distribution);
        distribution.chain([&self.resolved.name]).chain(&self.aliases).collect()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Dependency {
    pub(crate) name: Name,
    /// Empty for a directory that has not been built.
    pub(crate) version: String,
    pub(crate) file: DependencyFile,
    /// The name that uv's settings give its index.
    pub(crate) index: Option<String>,
    /// For a wheel that uses a GPU.
    pub(crate) facts: Option<WheelFacts>,
    /// In a lock, for a source that the default recipe builds: `cpu`, or its CUDA major.
    pub(crate) build: Option<Variant>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum DependencyFile {
    Installed,
    Wheel(Artifact),
    Sdist(Artifact),
    Direct(DirectSource),
}

impl Dependency {
    pub(crate) fn new(name: Name, version: String, file: DependencyFile) -> Self {
        Self { name, version, file, index: None, facts: None, build: None }
    }

    pub(crate) fn artifact(&self) -> Option<&Artifact> {
        match &self.file {
            DependencyFile::Wheel(artifact) | DependencyFile::Sdist(artifact) => Some(artifact),
            DependencyFile::Installed | DependencyFile::Direct(_) => None,
        }
    }
}

impl Solution {
    /// The version that the environment will have of `name`. It is empty where only a build can tell.
    pub(crate) fn version_of(&self, name: &Name) -> Option<String> {
        let of_package = self.packages.iter().find(|package| package.names().contains(&name)).map(|package| {
            let release = &package.resolved.release;
            release
                .local_version()
                .map_or_else(|| release.version.to_string(), |local| format!("{}+{local}", release.version))
        });
        of_package.or_else(|| Some(self.dependencies.iter().find(|one| one.name == *name)?.version.clone()))
    }
}

pub(crate) enum Solved {
    Found(Solution),
    Refused(Box<Refusal>),
}

pub(crate) struct Refusal {
    pub(crate) error: Error,
    /// Set where no build of one request fits.
    pub(crate) resolution: Option<Resolution>,
    pub(crate) another_python_may_fit: bool,
}

impl Solved {
    pub(super) fn refused(error: Error, another_python_may_fit: bool) -> Self {
        Self::Refused(Box::new(Refusal { error, resolution: None, another_python_may_fit }))
    }

    pub(super) fn unfit(resolution: Resolution) -> Self {
        let another_python_may_fit = resolution.rejected.iter().any(|rejected| rejected.reason == Reason::Python);
        Self::Refused(Box::new(Refusal {
            error: resolution.refusal(),
            resolution: Some(resolution),
            another_python_may_fit,
        }))
    }

    pub(crate) fn or_error(self) -> Result<Solution> {
        match self {
            Self::Found(solution) => Ok(solution),
            Self::Refused(refusal) => Err(refusal.error),
        }
    }
}
