//! Holds an add-on's tie against the framework that is installed, whoever installed that.

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{FrameworkBuild, Host, Interface, NativeCode, Release, Result, Variant, resolve::Environment};
use mlpkg_sources::Cache;

use crate::measured;

/// Of a package that another tool has installed.
pub(crate) fn variant_of(found: &Distribution, code: &NativeCode) -> Variant {
    let tokens = found.version.split_once('+').map(|(_, local)| Variant::tokens_in(local)).unwrap_or_default();
    if let Ok(labelled) = tokens.join("-").parse() {
        return labelled;
    }
    let mut variant = Variant { cuda: code.uses_cuda(), ..Variant::default() };
    variant.rocm = !variant.cuda && !code.amd_kernels.is_empty();
    if let Some(toolkit) = code.core.toolkit {
        variant.set_toolkit(toolkit);
    }
    variant
}

/// One that another tool has installed is measured.
pub(crate) fn framework_build(cache: &Cache, found: &Distribution, host: &Host) -> Result<FrameworkBuild> {
    if let Some(own) = found.resolved() {
        return Ok(own.release.as_framework());
    }
    let code = measured::of_installed(cache, found, host)?.facts.code;
    let (release, local) = match found.version.split_once('+') {
        Some((release, local)) => (release, Some(local)),
        None => (found.version.as_str(), None),
    };
    let variant = variant_of(found, &code);
    let interface = release.parse().ok().and_then(|release| Interface::of(&release, local, &variant, &code.core.facts));
    Ok(FrameworkBuild { identity: found.version.clone(), interface })
}

/// Says how `site` differs from what `add_on` was compiled against, if it does.
pub(crate) fn mismatch(cache: &Cache, site: &Site<'_>, host: &Host, add_on: &Release) -> Result<Option<String>> {
    let mut environment = Environment::new(site.interpreter.markers.clone(), Vec::new());
    for found in add_on.built_against.keys().filter_map(|name| site.find(name)) {
        let mut installed = found.to_installed()?;
        installed.build = Some(framework_build(cache, found, host)?);
        environment.installed.push(installed);
    }
    Ok(environment.mismatch(add_on))
}
