//! Builds of a catalogued package that another tool has installed.

use mlpkg_environment::python::Distribution;
use mlpkg_index::{Host, Package, Request, Result, resolve::Installed};
use mlpkg_sources::Cache;

use crate::{measured, ties};

pub(super) enum Standing {
    /// With the variant that it was found to be.
    Runs(Box<Installed>),
    /// It loads, but it is not the build that would be chosen for a request.
    Lesser(Box<Installed>),
    Unfit,
}

/// For one that another tool has installed.
pub(super) fn standing(
    cache: &Cache,
    found: &Distribution,
    package: &Package,
    request: &Request,
    host: &Host,
) -> Result<Standing> {
    let facts = measured::of_installed(cache, found, host)?.facts;
    if facts.code.fit(host, None).is_refusal() {
        return Ok(Standing::Unfit);
    }
    let variant = ties::variant_of(found, &facts.code);
    let mut installed = Box::new(found.to_installed()?);
    installed.cuda_major = variant.cuda_major;
    installed.variant = Some(variant.clone());
    // Only mlpkg's own install has a package's edits, caps and libraries.
    let is_whole_as_published =
        package.upstream.as_ref().and_then(|rules| rules.python.as_ref()).is_some_and(|binding| {
            binding.edits.is_empty() && binding.caps.is_empty() && binding.library_dir.is_none()
        });
    let is_for_host = match host.default_amd_gpus() {
        _ if request.variant.names_accelerator() => true,
        [] => host.gpus.is_empty() || (variant.cuda && facts.code.uses_cuda()),
        _ => variant.rocm,
    };
    let version = found.version.split('+').next().unwrap_or_default().parse();
    let is_asked_for = version.is_ok_and(|version| request.names(&version, &variant));
    let runs =
        is_whole_as_published && is_for_host && is_asked_for && (host.gpus.is_empty() || facts.supplies().is_empty());
    if !runs {
        return Ok(Standing::Lesser(installed));
    }
    installed.build = Some(ties::framework_build(cache, found, host)?);
    Ok(Standing::Runs(installed))
}
