//! Measures the wheels that stay ordinary packages, and the symbols of frameworks. Both are for x86-64 Linux.

use std::{
    collections::BTreeMap,
    io::BufReader,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_builder::spec::{DistributionSpec, Spec};
use mlpkg_index::{
    Artifact, Error, Host, KnownDistribution, KnownExports, KnownWheel, Name, Os, Package, Platform, Result, Version,
    WheelFacts,
};
use mlpkg_inspect::{Binary, Depth, Libraries, Members, Wheel};
use mlpkg_sources::{Requirements, uv::Uv};
use mlpkg_system::{files, parallel};
use serde::de::DeserializeOwned;

use super::{Measurer, upstream};
use crate::measured;

fn host() -> Result<Host> {
    Ok(Host::bare(Os::Linux, "x86_64".parse()?))
}

fn is_for(platform: &Platform, host: &Host) -> bool {
    platform.os.is_none_or(|os| os == host.os)
        && platform.arch.as_ref().is_none_or(|arch| *arch == host.arch)
        && platform.musl.is_none()
}

pub(super) fn facts_file(out: &Path, distribution: &Name) -> PathBuf {
    out.join(format!("wheels/{distribution}.json"))
}

pub(super) fn exports_file(out: &Path, package: &Name) -> PathBuf {
    out.join(format!("exports/{package}.json"))
}

pub(super) fn read<T: DeserializeOwned>(file: &Path) -> Result<Option<T>> {
    Ok(files::if_present(fs::read(file))?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
}

fn libraries_in(wheel: &Path, name: &Name, depth: Depth) -> Result<Libraries> {
    let mut zip = Members::of(BufReader::with_capacity(128 << 10, fs::File::open(wheel)?))?;
    let names = zip.names();
    let members = BTreeMap::from_iter(names.iter().filter_map(|member| Some((Wheel::place_of(member)?, member))));
    let places = members.keys().copied().filter(|place| measured::is_code(name, place));
    Ok(Libraries::read(places, &host()?, |place| zip.open(members[place], |member| Binary::read(member, depth))))
}

/// A release that `earlier` has is kept, and its index is not asked again.
pub(super) fn distribution(
    measurer: &Measurer<'_>,
    spec: &Spec,
    wanted: &DistributionSpec,
    earlier: &[KnownWheel],
) -> Result<KnownDistribution> {
    let wheels = parallel::map_on(2, &wanted.versions, |version| {
        match earlier.iter().find(|wheel| wheel.version == *version) {
            Some(wheel) => Ok(wheel.clone()),
            None => release(measurer, &wanted.name, version),
        }
    })?;
    Ok(KnownDistribution { wheels, ..spec.distribution(wanted)? })
}

fn release(measurer: &Measurer<'_>, name: &Name, version: &Version) -> Result<KnownWheel> {
    let sources = measurer.downloader.sources;
    sources.reporter.status(&format!("Measuring {name} {version}"));
    let uv = Uv::new(sources, measurer.downloader.pip()?.interpreter, &Requirements::default())?;
    let host = host()?;
    let groups = upstream::list(&uv, name, version)?.map(|listed| upstream::by_platform(&listed)).unwrap_or_default();
    let for_host = groups.into_iter().filter(|group| group[0].0.platform().is_ok_and(|own| is_for(&own, &host)));
    let Some(siblings) = for_host.max_by_key(Vec::len) else {
        return Err(Error::nothing_fits(format!("the index has no wheel of {name} {version} for x86-64 Linux"))
            .hint("give the whole version, as pip lists it"));
    };
    let (size, facts) = measurer.remembered(&siblings[0].1, ("facts", measured::METHOD), |artifact, path| {
        let (code, _) = libraries_in(path, name, Depth::Opened)?.sum_up(name);
        let requires = Wheel::metadata(BufReader::new(fs::File::open(path)?))?.requires().flatten().collect();
        Ok((artifact.size, WheelFacts { code, requires }))
    })?;
    let sha256 = siblings.iter().map(|(_, file)| file.sha256).collect();
    Ok(KnownWheel { version: version.clone(), size, sha256, facts })
}

pub(super) fn exports(
    measurer: &Measurer<'_>,
    package: &Package,
    earlier: &[KnownExports],
) -> Result<Vec<KnownExports>> {
    let host = host()?;
    let mut wheels = Vec::<(&Version, Vec<&Artifact>)>::new();
    for release in package.releases.iter().filter(|release| is_for(&release.platform, &host)) {
        match wheels.last_mut() {
            Some((_, siblings)) if release.inherits_facts => siblings.extend(&release.artifacts),
            _ => wheels.push((&release.version, release.artifacts.iter().collect())),
        }
    }
    parallel::map_on(2, &wheels, |(version, siblings)| {
        let sha256 = Vec::from_iter(siblings.iter().map(|file| file.sha256));
        let exports = match earlier.iter().find(|known| known.sha256 == sha256) {
            Some(known) => known.exports.clone(),
            None => measurer.remembered(siblings[0], ("exports", measured::METHOD), |_, path| {
                Ok(libraries_in(path, &package.name, Depth::Symbols)?.exports())
            })?,
        };
        Ok(KnownExports { version: (*version).clone(), sha256, exports })
    })
}
