//! Measures a spec's `[java]` table.

use std::{collections::BTreeMap, io::BufReader};

use fs_err as fs;
use mlpkg_builder::spec::{JarBuild, JarSpec, Spec};
use mlpkg_index::{Artifact, Component, Context, Error, Package, Platform, Release, Result, cuda::Quorum};
use mlpkg_inspect::{Binary, Depth, binaries_in, is_library, summarize};

use super::{Measurer, measure::describe_libraries};

pub(super) fn measure(measurer: &Measurer<'_>, package: &mut Package, spec: &Spec) -> Result<()> {
    let builds = spec.jar_builds()?;
    let mut new = BTreeMap::new();
    for jar in builds.iter().flat_map(|(build, rest)| rest.iter().copied().chain([&build.jar])) {
        let artifact = jar.artifact()?;
        if measurer.known_release(artifact.sha256).is_none()
            && !measurer.known.components.contains_key(&artifact.sha256)
        {
            new.insert(artifact.sha256, artifact);
        }
    }
    let measured = measurer.downloader.with_jars(&Vec::from_iter(new.values()), |jar, path| {
        let read = binaries_in(jar.file.as_str(), BufReader::new(fs::File::open(path)?), Depth::Kernels);
        let mut binaries = read.context(|| format!("cannot measure {}", jar.file))?;
        binaries.retain(|(path, _)| is_library(path));
        Ok((jar.sha256, (Artifact { size: path.metadata()?.len(), ..jar.clone() }, binaries)))
    })?;
    let measured = BTreeMap::from_iter(measured);
    for (build, rest) in builds {
        let hash = build.jar.artifact()?.sha256;
        let mut release = measurer.known_release(hash).map_or_else(|| release(build, &measured[&hash]), Ok)?;
        release.platform.cpu_features.clone_from(&build.cpu_features);
        (release.variant, release.unverified) = (build.variant.clone(), build.unverified.clone());
        let mut closure = Vec::new();
        for jar in &rest {
            let hash = jar.artifact()?.sha256;
            let known = measurer.known.components.get(&hash).cloned();
            package.components.insert(hash, known.map_or_else(|| component(jar, &measured[&hash], &release), Ok)?);
            closure.push(hash);
        }
        let coordinates = std::iter::once(&build.jar).chain(rest).map(|jar| jar.source.clone()).collect();
        (release.closures, release.java) = (vec![closure], Some(spec.java(coordinates)?));
        spec.apply(&mut release)?;
        package.releases.push(release);
    }
    Ok(())
}

type Contents = (Artifact, Vec<(String, Binary)>);

fn release(build: &JarBuild, (artifact, binaries): &Contents) -> Result<Release> {
    let (_, first) =
        binaries.first().ok_or_else(|| Error::usage(format!("{} holds no native library", artifact.file)))?;
    let floors = binaries
        .iter()
        .filter_map(|(_, binary)| if let Binary::MachO(own) = binary { own.macos.clone() } else { None });
    let platform = Platform {
        os: Some(first.os()),
        arch: first.arches().first().cloned(),
        macos: floors.max(),
        ..Platform::default()
    };
    let release = Release::new(build.jar.source.version.parse()?, build.variant.clone(), platform, summarize(binaries));
    Ok(Release { artifacts: vec![artifact.clone()], ..release })
}

fn component(jar: &JarSpec, (artifact, binaries): &Contents, user: &Release) -> Result<Component> {
    let mut component = Component::new(jar.name().parse()?, jar.source.version.parse()?, artifact.clone());
    // A jar without a classifier may hold a small library for every system.
    if jar.source.qualifiers.contains_key("classifier") {
        component.facts = summarize(binaries);
        component.cuda = user.variant.toolkit().filter(|_| !jar.deciding.is_empty());
        describe_libraries(&mut component, binaries, &jar.deciding, Quorum::Any)?;
    }
    Ok(component)
}
