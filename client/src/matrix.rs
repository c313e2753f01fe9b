//! `mlpkg build --matrix`: the variants that have a recipe and no binary.

use std::path::Path;

use jiff::Timestamp;
use mlpkg_index::{
    Host, Name, Os, Package, Release, Request, Result, SourceRoute, Variant, Version,
    cuda::{self, CudaVersion, Runs, Sm},
};
use mlpkg_sources::{Named, Sources, indexes};
use mlpkg_system::{host::Machine, python::Interpreter};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Lacking {
    pub name: Name,
    pub version: Version,
    pub variant: Variant,
    pub os: Os,
    /// What `mlpkg build` takes.
    pub request: String,
    pub verified: bool,
    /// On two cores.
    pub minutes: Option<u32>,
}

/// With no request, every package counts. With no `registry`, a binary in any index will do.
pub fn matrix(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    requests: &[Request],
    registry: Option<&str>,
    python: Option<&Path>,
) -> Result<Vec<Lacking>> {
    let mut requests = requests.to_vec();
    if requests.is_empty() {
        let mut names: Vec<Name> = indexes::search(sources, &[])?.into_iter().map(|found| found.name).collect();
        names.dedup();
        requests.extend(names.into_iter().map(Request::bare));
    }
    let mut registry = registry
        .map(|name| {
            Named { registry: name.to_owned(), root: None, token_file: None }.open(sources, Timestamp::UNIX_EPOCH)
        })
        .transpose()?;
    let host = match python.and_then(|text| text.to_str()?.parse().ok()) {
        Some(version) => Host { python: Some(version), ..machine.target(None)? },
        None => machine.target(Interpreter::for_reading(python)?.as_ref())?,
    };
    let mut lacking = Vec::new();
    for request in &requests {
        let package = indexes::require(sources, &request.name)?.package;
        request.check_features(&package)?;
        request.check_version(&package)?;
        let releases = match &mut registry {
            Some(registry) => registry.package(&request.name)?.map(|listed| listed.releases).unwrap_or_default(),
            None => package.releases.clone(),
        };
        for (route, variant) in wanted(&package, request, &host) {
            let request = format!("{}@{}+{variant}", package.name, route.version);
            let is_listed = lacking.iter().any(|listed: &Lacking| listed.request == request);
            if !is_listed && !releases.iter().any(|release| covers(release, route, &variant, &host)) {
                let name = package.name.clone();
                let version = route.version.clone();
                let os = route.os;
                let verified = route.verified;
                let minutes = route.recipe.minutes;
                lacking.push(Lacking { name, version, variant, os, request, verified, minutes });
            }
        }
    }
    Ok(lacking)
}

/// Each route that the request allows. A CUDA route counts once for each GPU.
fn wanted<'a>(package: &'a Package, request: &Request, host: &Host) -> Vec<(&'a SourceRoute, Variant)> {
    let asked = &request.variant;
    let named = &request.variant.named;
    let lists: [Vec<Sm>; 3] =
        [named.sms.iter().copied().collect(), host.gpus.iter().map(|gpu| gpu.sm).collect(), cuda::generations()];
    let mut sms = lists.into_iter().find(|list| !list.is_empty()).unwrap_or_default();
    sms.retain(|sm| CudaVersion::known().any(|toolkit| named.allows_toolkit(toolkit) && toolkit.compiles_for(*sm)));
    let allowed = package.sources.iter().filter(|SourceRoute { os, version, variant, .. }| {
        *os == host.os
            && request.allows(version)
            && if variant.is_cpu_only() { !asked.any_gpu } else { !asked.cpu }
            && (variant.cuda >= named.cuda && variant.opencl >= named.opencl && variant.debug >= named.debug)
            && variant.features.is_superset(&named.features)
    });
    let expand = |route: &'a SourceRoute| {
        let Variant { cuda_major, cuda_minor, .. } = *named;
        let for_gpu = |sm: &Sm| (route, Variant { sms: [*sm].into(), cuda_major, cuda_minor, ..route.variant.clone() });
        if route.variant.cuda { sms.iter().map(for_gpu).collect() } else { vec![(route, route.variant.clone())] }
    };
    allowed.flat_map(expand).collect()
}

fn covers(release: &Release, route: &SourceRoute, wanted: &Variant, host: &Host) -> bool {
    let has = &release.variant;
    let serves = |sm: &Sm| {
        let mut files = mlpkg_index::deciding::kernel_files(&release.facts.kernels, *sm, None).into_iter();
        files.all(|file| matches!(file.fatbins.serve(*sm, None, file.quorum), Ok(Runs::MachineCode(_))))
    };
    release.version == route.version
        && release.yanked.is_none()
        && release.python.as_ref().is_none_or(|binding| binding.has_tag_for(host))
        && release.platform.os.is_none_or(|os| os == route.os)
        && release.platform.arch.as_ref().is_none_or(|arch| *arch == host.arch)
        && (has.debug, &has.features) == (wanted.debug, &wanted.features)
        && (has.cuda, has.opencl >= wanted.opencl) == (wanted.cuda, true)
        && has.toolkit().is_none_or(|toolkit| wanted.allows_toolkit(toolkit))
        && wanted.sms.iter().all(serves)
}
