//! Measures a spec's `[[wheel]]` tables, and the components that their closures name.

use std::collections::BTreeMap;

use mlpkg_builder::spec::{ComponentSpec, Spec};
use mlpkg_index::{Artifact, Component, ComponentFile, Context, Error, KernelFile, Package, Result, Sha256};
use mlpkg_inspect::Depth;
use mlpkg_sources::{Cache, cache::Tree};
use mlpkg_system::loader::read_elf;

use super::Measurer;

pub(super) fn measure(measurer: &Measurer<'_>, package: &mut Package, spec: &Spec, all: &[Spec]) -> Result<()> {
    let downloader = &measurer.downloader;
    let mut used = BTreeMap::new();
    for id in spec.wheels.iter().flat_map(|wheel| wheel.closures.iter().flatten()) {
        let mut defined = all.iter().flat_map(|owner| owner.components.iter().map(move |component| (owner, component)));
        let found = defined.find(|(_, component)| component.id == *id);
        used.insert(id, found.ok_or_else(|| Error::usage(format!("no spec has a component with the id `{id}`")))?);
    }
    for (id, (owner, component)) in &used {
        let artifact = component.artifact();
        let failure = || format!("cannot measure {id}");
        let measured = match measurer.known.components.get(&artifact.sha256) {
            Some(known) => known.clone(),
            None => measure_component(
                owner,
                component,
                &downloader.fetch_all(&[&artifact])?[&artifact.sha256],
                downloader.cache,
            )
            .context(failure)?,
        };
        package.components.insert(artifact.sha256, measured);
    }
    for wheel in &spec.wheels {
        let hashes = |ids: &Vec<String>| ids.iter().map(|id| used[id].1.artifact().sha256).collect::<Vec<Sha256>>();
        let mut release = measurer.wheel(&wheel.artifact(), &[], |_| wheel.variant.clone())?;
        release.variant = wheel.variant.clone().unwrap_or(release.variant);
        release.platform.cpu_features.clone_from(&wheel.cpu_features);
        (release.closures, release.unverified) =
            (wheel.closures.iter().map(hashes).collect(), wheel.unverified.clone());
        spec.apply(&mut release)?;
        if let Some(binding) = &mut release.python {
            binding.narrow_python(wheel.requires_python.as_ref());
            for requirement in &wheel.loosen {
                binding.loosen(requirement);
            }
        }
        package.releases.push(release);
    }
    Ok(())
}

fn measure_component(owner: &Spec, spec: &ComponentSpec, tree: &Tree, cache: &Cache) -> Result<Component> {
    let matches = |pattern: &str, name: &str| {
        name.split_once(".so")
            .zip(glob::Pattern::new(pattern).ok())
            .is_some_and(|((stem, _), pattern)| pattern.matches(stem))
    };
    let mut libraries = Vec::new();
    let mut binaries = Vec::new();
    for (path, file) in
        tree.files.iter().filter(|(path, _)| spec.libraries.iter().any(|pattern| matches(pattern, path.file_name())))
    {
        let elf = read_elf(&cache.path_of(file), Depth::Kernels)?
            .ok_or_else(|| Error::failed(format!("{path} is not ELF")))?;
        // Some have no soname, and are linked by their name up to the major version.
        let name =
            elf.soname.clone().unwrap_or_else(|| path.file_name().split('.').take(3).collect::<Vec<_>>().join("."));
        for name in spec.opened_as.iter().filter(|short| name.starts_with(&format!("{short}."))).chain([&name]) {
            libraries.push(ComponentFile { path: path.clone(), name: name.parse()? });
        }
        binaries.push((name, elf.into()));
    }
    if let Some(unmatched) =
        spec.libraries.iter().find(|pattern| binaries.iter().all(|(name, _)| !matches(pattern, name)))
    {
        return Err(Error::usage(format!("it has no library that matches `{unmatched}`")));
    }
    let mut facts = mlpkg_inspect::summarize(&binaries);
    if let Some(unmatched) =
        spec.deciding.iter().find(|pattern| facts.kernels.iter().all(|found| !matches(pattern, &found.file)))
    {
        return Err(Error::usage(format!("it has no library with kernels that matches `{unmatched}`")));
    }
    let deciding =
        facts.kernels.into_iter().filter(|found| spec.deciding.iter().any(|pattern| matches(pattern, &found.file)));
    facts.kernels = deciding.map(|found| KernelFile { quorum: spec.quorum, ..found }).collect();
    let is_licence = |name: &str| ["licen", "eula", "_sla_"].iter().any(|word| name.to_lowercase().contains(word));
    let licence_files =
        tree.files.keys().filter(|path| is_licence(path.file_name()) && !path.as_str().contains("recipe/"));
    let artifact = Artifact { size: tree.archive_size, ..spec.artifact() };
    Ok(Component {
        licence: Some(owner.licence.clone()),
        cuda: spec.cuda,
        emits_ptx: spec.emits_ptx,
        libraries,
        licence_files: licence_files.cloned().collect(),
        facts,
        ..Component::new(spec.source.name.parse()?, spec.source.version.parse()?, artifact)
    })
}
