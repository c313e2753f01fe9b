//! The part of a receipt that every kind of environment keeps.

use std::collections::BTreeSet;

use mlpkg_index::{
    Accelerator, Artifact, Component, Host, Name, Native, Origin, Package, Release, Request, Sha256, Source, Toolchain,
    VariantRequest,
    resolve::{self, BuildPolicy, Environment, Needs, Resolution, Situation},
};
use mlpkg_system::{clients, secret};
use serde::{Deserialize, Serialize};

/// Enough of the record to judge the install again with no index at hand.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResolvedPackage {
    pub name: Name,
    pub indexes: Vec<String>,
    /// What it was chosen for.
    pub accelerator: Accelerator,
    /// Whether the package had a GPU variant at all.
    pub offers_gpu: bool,
    /// False after `--no-deps`.
    pub load_checked: bool,
    pub release: Release,
    pub closure: Vec<Component>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub native: Vec<Native>,
}

impl ResolvedPackage {
    /// Whether it answers `request` on `host`, from the receipt alone.
    pub fn recheck(&self, request: &Request, host: &Host, environment: Option<&Environment>) -> Option<Resolution> {
        // A GPU build may well compute on the CPU, but `+cpu` asks for the lighter one where there is one.
        if request.name != self.name || (request.variant.cpu && self.accelerator != Accelerator::Cpu) {
            return None;
        }
        Some(self.judge(request, host, environment)).filter(|resolution| resolution.selected.is_some())
    }

    pub fn judge(&self, request: &Request, host: &Host, environment: Option<&Environment>) -> Resolution {
        let missing_clients = &BTreeSet::new();
        let toolchain = &Toolchain::default();
        let needs = Needs::default();
        let situation = Situation { host, environment, missing_clients, build: BuildPolicy::Never, toolchain, needs };
        resolve::recheck(request, &self.as_package(), self.offers_gpu, situation)
    }

    /// The accelerator that can be tried on `local`, the machine at hand, whatever host the install is for.
    pub fn gpu_to_try(&self, local: &Host) -> Option<Accelerator> {
        let mut variant = VariantRequest { named: self.release.variant.clone(), ..VariantRequest::default() };
        variant.named.sms.clear();
        variant.named.gfx.clear();
        let fits = self.recheck(&Request { name: self.name.clone(), version: None, variant }, local, None).is_some();
        let has_device = match self.accelerator {
            Accelerator::Cuda => !local.gpus.is_empty(),
            Accelerator::Rocm => !local.amd_gpus.is_empty(),
            Accelerator::OpenCl => local.opencl == Some(true) && !local.gpus.is_empty(),
            Accelerator::Cpu => false,
        };
        (fits && has_device).then_some(self.accelerator)
    }

    /// Its own artifact, then one for each component of its closure.
    pub fn artifacts(&self) -> Vec<&Artifact> {
        let alternatives =
            std::iter::once(&self.release.artifacts).chain(self.closure.iter().map(|part| &part.artifacts));
        alternatives.filter_map(|alternatives| clients::pick(alternatives)).collect()
    }

    /// As `artifacts`, without the components that Python gets as distributions of their own.
    pub fn in_own_folder(&self) -> Vec<(Option<&Component>, &Artifact)> {
        let parts = std::iter::once(None).chain(self.closure.iter().map(Some)).zip(self.artifacts());
        parts.filter(|(part, _)| part.is_none_or(|part| !part.is_distribution)).collect()
    }

    pub fn needs_driver(&self) -> bool {
        self.release.facts.needs_driver() || self.closure.iter().any(|part| part.facts.needs_driver())
    }

    pub fn is_same_build(&self, other: &Self) -> bool {
        // The other closures, and the keys of its own, are the record's business.
        let own = |resolved: &Self| Release { closures: Vec::new(), ..resolved.release.clone() };
        own(self) == own(other) && self.closure == other.closure
    }

    /// As it may be stored. The hashes say which files they were, so the URLs need not open any more.
    pub fn without_secrets(&self) -> Self {
        let mut public = self.clone();
        let of_closure = public.closure.iter_mut().flat_map(|part| &mut part.artifacts);
        let mut artifacts = Vec::from_iter(public.release.artifacts.iter_mut().chain(of_closure));
        for source in public.native.iter_mut().flat_map(|native| &mut native.sources) {
            match source {
                Source::Archive(artifact) => artifacts.push(artifact),
                Source::Git { url, .. } => *url = secret::mask_urls(url),
            }
        }
        for artifact in artifacts {
            if let Origin::Url(url) = &mut artifact.origin {
                *url = secret::mask_urls(url);
            }
        }
        public
    }

    /// `mxnet 1.9.1+cu115`
    pub fn title(&self) -> String {
        format!("{} {}", self.name, self.release.build())
    }

    /// A record that lists this install alone.
    pub fn as_package(&self) -> Package {
        let mut package = Package::new(self.name.clone(), String::new());
        // Any key will do that ties the closure to its components.
        let keys: Vec<_> = self.closure.iter().map(|component| Sha256::of(component.name.as_str())).collect();
        package.components = keys.iter().copied().zip(self.closure.iter().cloned()).collect();
        package.releases.push(Release { closures: vec![keys], ..self.release.clone() });
        package
    }
}
