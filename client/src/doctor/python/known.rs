//! What the indexes know of an installed distribution.

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{Host, Name, Native, Package, Release, Result, catalog, requirement::accepts, resolve::Environment};
use mlpkg_sources::{Sources, indexes};
use pep508_rs::Requirement;

use crate::{
    doctor::{Fault, FaultKind, examiner::Examiner},
    ties,
};

/// The release that an index lists for this distribution, which may have a variant in its name.
pub(super) fn release(
    sources: &Sources<'_>,
    distribution: &Distribution,
    examiner: &mut Examiner,
) -> Option<(Package, Release)> {
    let base = distribution.name.as_str().rsplit_once('-').and_then(|(base, _)| base.parse().ok());
    let version = distribution.version.split('+').next()?;
    let host = examiner.host.clone();
    [Some(distribution.name.clone()), base].into_iter().flatten().find_map(|name| {
        let found = indexes::find(sources, &name)
            .inspect_err(|error| _ = examiner.report.warnings.insert(format!("known caps were not checked: {error}")));
        let package = found.ok()??.package;
        let is_it = |release: &&Release| {
            let is_here = release.platform.os.is_none_or(|os| os == host.os)
                && release.platform.arch.as_ref().is_none_or(|arch| *arch == host.arch);
            let is_named = match (distribution.resolved(), distribution.version.split_once('+')) {
                (Some(resolved), _) => resolved.release.variant == release.variant,
                (None, Some((_, local))) => local.parse().is_ok_and(|variant| release.variant == variant),
                (None, None) => {
                    release.python.as_ref().is_some_and(|binding| binding.distribution == distribution.name)
                }
            };
            is_here && is_named && release.version.to_string() == version
        };
        let release = package.releases.iter().find(is_it)?.clone();
        Some((package, release))
    })
}

pub(super) fn past_caps(site: &Site<'_>, distribution: &Distribution, caps: &[Requirement]) -> Vec<Fault> {
    let title = format!("{} {}", distribution.name, distribution.version);
    let mut faults = Vec::new();
    for cap in Environment::new(site.interpreter.markers.clone(), Vec::new()).active(caps) {
        let installed = site.find(&Name::from(&cap.name));
        if let Some(found) = installed.filter(|found| !accepts(&cap, &found.version)) {
            let detail = format!("{title} works only with {cap}, and {} {} is installed", found.name, found.version);
            faults.push(Fault::new(FaultKind::PastCap, &found.path, detail, format!("pip install \"{cap}\"")));
        }
    }
    faults
}

pub(super) fn faults(
    site: &Site<'_>,
    distribution: &Distribution,
    package: &Package,
    release: &Release,
) -> Result<Vec<Fault>> {
    let title = format!("{} {}", distribution.name, distribution.version);
    let mut faults = past_caps(site, distribution, release.python.as_ref().map_or(&[], |binding| &binding.caps));
    // Others pack such a framework too, as conda does, and put its headers elsewhere.
    let has_many_makers = catalog::vendor_of(&package.name).is_some();
    for headers in
        Native::merge(&package.native, &release.version, |_| false)?.headers.iter().filter(|headers| headers.in_wheel)
    {
        let folders: Vec<_> = headers.from.iter().map(|folder| distribution.site().join(folder)).collect();
        if let Some(folder) = folders.first()
            && !folders.iter().any(|folder| folder.exists())
            && (!has_many_makers || distribution.files()?.iter().any(|path| path.starts_with(folder)))
        {
            let detail = format!("{title} has no headers in {}, where its add-ons look for them", folder.display());
            faults.push(Fault::new(
                FaultKind::MissingHeaders,
                folder,
                detail,
                format!("if you built it yourself, install {} with --from and that directory", package.name),
            ));
        }
    }
    Ok(faults)
}

/// An add-on that mlpkg compiled against another framework than the one that is there now.
pub(super) fn broken_tie(
    sources: &Sources<'_>,
    site: &Site<'_>,
    add_on: &Distribution,
    host: &Host,
) -> Result<Option<Fault>> {
    let Some(own) = add_on.resolved().filter(|own| !own.release.built_against.is_empty()) else { return Ok(None) };
    let Some(mismatch) = ties::mismatch(sources.cache()?, site, host, &own.release)? else { return Ok(None) };
    let detail = format!("{} does not go with its framework: {mismatch}", own.title());
    let mut fault = Fault::new(FaultKind::AbiMismatch, &add_on.path, detail, format!("compile {} again", own.name));
    // What came from a path or a URL is on no index.
    if add_on.receipt.as_ref().is_some_and(|receipt| receipt.direct.is_none()) {
        fault.repair = Some(own.name.to_string());
    }
    Ok(Some(fault))
}
