//! The part of a receipt that every kind of environment keeps.

use std::collections::BTreeSet;

use mlpkg_index::{
    Accelerator, Artifact, Component, Host, Name, Native, Package, Release, Request, Sha256, Toolchain, VariantRequest,
    resolve::{self, BuildPolicy, Environment, Needs, Resolution, Situation},
};
use serde::{Deserialize, Serialize};

use crate::fetch;

/// Enough of the record to judge the install again with no index at hand.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Managed {
    pub(crate) name: Name,
    pub(crate) indexes: Vec<String>,
    /// What it was chosen for.
    pub(crate) accelerator: Accelerator,
    /// Whether the package had a GPU variant at all.
    pub(crate) offers_gpu: bool,
    /// False after `--no-deps`.
    pub(crate) load_checked: bool,
    pub(crate) release: Release,
    pub(crate) closure: Vec<Component>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) native: Vec<Native>,
}

impl Managed {
    /// Whether it answers `request` on `host`, from the receipt alone.
    pub(crate) fn recheck(
        &self,
        request: &Request,
        host: &Host,
        environment: Option<&Environment>,
    ) -> Option<Resolution> {
        // A GPU build may well compute on the CPU, but `+cpu` asks for the lighter one where there is one.
        if request.name != self.name || (request.variant.cpu && self.accelerator != Accelerator::Cpu) {
            return None;
        }
        Some(self.judge(request, host, environment)).filter(|resolution| resolution.selected.is_some())
    }

    pub(crate) fn judge(&self, request: &Request, host: &Host, environment: Option<&Environment>) -> Resolution {
        let (missing_clients, toolchain, needs) = (&BTreeSet::new(), &Toolchain::default(), Needs::default());
        let situation = Situation { host, environment, missing_clients, build: BuildPolicy::Never, toolchain, needs };
        resolve::recheck(request, &self.as_package(), self.offers_gpu, situation)
    }

    /// The accelerator that can be tried on `local`, the machine at hand, whatever host the install is for.
    pub(crate) fn gpu_to_try(&self, local: &Host) -> Option<Accelerator> {
        let mut variant = VariantRequest { named: self.release.variant.clone(), ..VariantRequest::default() };
        variant.named.sms.clear();
        let fits = self.recheck(&Request { name: self.name.clone(), version: None, variant }, local, None).is_some();
        let has_runtime = self.accelerator == Accelerator::Cuda
            || (self.accelerator == Accelerator::OpenCl && local.opencl == Some(true));
        (fits && has_runtime && !local.gpus.is_empty()).then_some(self.accelerator)
    }

    /// Its own artifact, then one for each component of its closure.
    pub(crate) fn artifacts(&self) -> Vec<&Artifact> {
        let alternatives =
            std::iter::once(&self.release.artifacts).chain(self.closure.iter().map(|part| &part.artifacts));
        alternatives.filter_map(|alternatives| fetch::pick(alternatives)).collect()
    }

    /// As `artifacts`, without the components that Python gets as distributions of their own.
    pub(crate) fn in_own_folder(&self) -> Vec<(Option<&Component>, &Artifact)> {
        let parts = std::iter::once(None).chain(self.closure.iter().map(Some)).zip(self.artifacts());
        parts.filter(|(part, _)| part.is_none_or(|part| !part.is_distribution)).collect()
    }

    pub(crate) fn needs_driver(&self) -> bool {
        self.release.facts.needs_driver() || self.closure.iter().any(|part| part.facts.needs_driver())
    }

    pub(crate) fn is_same_build(&self, other: &Self) -> bool {
        // The other closures, and the keys of its own, are the record's business.
        let own = |managed: &Self| Release { closures: Vec::new(), ..managed.release.clone() };
        own(self) == own(other) && self.closure == other.closure
    }

    /// `mxnet 1.9.1+cu115`
    pub(crate) fn title(&self) -> String {
        format!("{} {}", self.name, self.release.build())
    }

    /// A record that lists this install alone.
    pub(crate) fn as_package(&self) -> Package {
        let mut package = Package::new(self.name.clone(), String::new());
        // Any key will do that ties the closure to its components.
        let keys: Vec<_> = self.closure.iter().map(|component| Sha256::of(component.name.as_str())).collect();
        package.components = keys.iter().copied().zip(self.closure.iter().cloned()).collect();
        package.releases.push(Release { closures: vec![keys], ..self.release.clone() });
        package
    }
}
