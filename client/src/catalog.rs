//! Generates the built-in catalog: fetches every file that the specs pin, and measures it.

use std::{
    collections::BTreeMap,
    io::BufReader,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{
    Artifact, Component, ComponentFile, Context, Error, KernelFile, Name, Package, Release, Result, Sha256,
};
use mlpkg_inspect::{Depth, Wheel};
use mlpkg_registry::{describe_wheel, files};
use serde::Serialize;

use crate::{
    Cache, Session,
    cache::Tree,
    fetch::Fetcher,
    loader::read_elf,
    python::{Interpreter, Pip, Site},
    r,
    spec::{self, ComponentSpec, Spec, WheelSpec},
};

#[derive(Debug, Serialize)]
pub struct Generated {
    pub file: PathBuf,
    pub releases: usize,
    pub recipes: usize,
    pub changed: bool,
}

#[derive(Debug)]
pub struct Options {
    /// Empty for every package.
    pub only: Vec<Name>,
    /// Only tell which records would change.
    pub check: bool,
    /// Keep the measured binaries as they are, and so fetch nothing.
    pub recipes_only: bool,
}

pub fn generate(session: &Session<'_>, specs: &Path, out: &Path, options: &Options) -> Result<Vec<Generated>> {
    let Options { only, check, recipes_only } = options;
    let mut all = Vec::new();
    for entry in fs::read_dir(specs)? {
        let folder = entry?.path();
        all.extend(folder.join(spec::FILE).is_file().then(|| Spec::read(&folder)).transpose()?);
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    if let Some(unknown) = only.iter().find(|name| all.iter().all(|spec| spec.name != **name)) {
        return Err(Error::usage(format!("{} has no spec of {unknown}", specs.display())));
    }
    let (interpreter, cache) = (Interpreter::for_reading(None)?, session.cache()?);
    let site = interpreter.as_ref().map(Site::read).transpose()?;
    let pip = site.as_ref().map(|site| Pip::new(site, cache));
    let fetcher = Fetcher { session, cache, pip: pip.as_ref() };

    let mut generated = Vec::new();
    for spec in all.iter().filter(|spec| only.is_empty() || only.contains(&spec.name)) {
        let (mut package, file) = (spec.record()?, out.join(format!("{}.json", spec.name)));
        if spec.wheels.is_empty() && package.sources.is_empty() {
            continue;
        }
        let old = files::if_present(fs::read_to_string(&file))?;
        if let Some(old) = old.as_ref().filter(|_| *recipes_only) {
            let old = Package::from_json(old.as_bytes())?;
            (package.releases, package.components) = (old.releases, old.components);
            package.r.iter_mut().zip(old.r).for_each(|(new, old)| new.binaries = old.binaries);
        } else {
            measure(&mut package, spec, &all, &fetcher)
                .and_then(|()| r::measure_binaries(session, spec, &mut package))
                .context(|| format!("cannot generate the record of {}", spec.name))?;
        }
        let json = serde_json::to_string_pretty(&package)? + "\n";
        let changed = old.as_ref() != Some(&json);
        if changed && !check {
            files::write_atomically(&file, json.as_bytes())?;
        }
        generated.push(Generated { file, releases: package.releases.len(), recipes: package.sources.len(), changed });
    }
    Ok(generated)
}

fn measure(package: &mut Package, spec: &Spec, all: &[Spec], fetcher: &Fetcher<'_>) -> Result<()> {
    let mut used = BTreeMap::new();
    for id in spec.wheels.iter().flat_map(|wheel| wheel.closures.iter().flatten()) {
        let mut defined = all.iter().flat_map(|owner| owner.components.iter().map(move |component| (owner, component)));
        let found = defined.find(|(_, component)| component.id == *id);
        used.insert(id, found.ok_or_else(|| Error::usage(format!("no spec has a component with the id `{id}`")))?);
    }
    let artifacts: Vec<Artifact> = spec
        .wheels
        .iter()
        .map(WheelSpec::artifact)
        .chain(used.values().map(|(_, component)| component.artifact()))
        .collect();
    let trees = fetcher.fetch_all(&artifacts.iter().collect::<Vec<_>>())?;

    for (id, (owner, component)) in &used {
        let hash = component.artifact().sha256;
        let measured = measure_component(owner, component, &trees[&hash], fetcher.cache)
            .context(|| format!("cannot measure {id}"))?;
        package.components.insert(hash, measured);
    }
    for wheel in &spec.wheels {
        let artifact = wheel.artifact();
        let hashes = |ids: &Vec<String>| ids.iter().map(|id| used[id].1.artifact().sha256).collect::<Vec<Sha256>>();
        let mut release = measure_wheel(wheel, &trees[&artifact.sha256], fetcher.cache)
            .context(|| format!("cannot measure {}", artifact.file))?;
        release.closures = wheel.closures.iter().map(hashes).collect();
        spec.apply(&mut release)?;
        if let Some(binding) = &mut release.python {
            binding.narrow_python(wheel.requires_python.as_ref());
            wheel.loosen.iter().for_each(|requirement| binding.loosen(requirement));
        }
        package.releases.push(release);
    }
    Ok(())
}

fn measure_wheel(spec: &WheelSpec, tree: &Tree, cache: &Cache) -> Result<Release> {
    let wheel = Wheel::from_members(tree.files.keys().map(|path| path.as_str()), |name, read| {
        read(&mut BufReader::new(fs::File::open(cache.path_of(&tree.files[&name.parse()?]))?))
    })?;
    let artifact = Artifact { size: tree.archive_size, ..spec.artifact() };
    let mut release = describe_wheel(artifact.file.file_name().parse()?, wheel, spec.variant.as_ref())?.release;
    release.platform.cpu_features.clone_from(&spec.cpu_features);
    Ok(Release { artifacts: vec![artifact], unverified: spec.unverified.clone(), ..release })
}

fn measure_component(owner: &Spec, spec: &ComponentSpec, tree: &Tree, cache: &Cache) -> Result<Component> {
    let matches = |pattern: &str, name: &str| {
        name.split_once(".so")
            .zip(glob::Pattern::new(pattern).ok())
            .is_some_and(|((stem, _), pattern)| pattern.matches(stem))
    };
    let (mut libraries, mut binaries) = (Vec::new(), Vec::new());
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
    Ok(Component {
        name: spec.source.name.parse()?,
        version: spec.source.version.parse()?,
        licence: Some(owner.licence.clone()),
        cuda: spec.cuda,
        emits_ptx: spec.emits_ptx,
        libraries,
        licence_files: tree
            .files
            .keys()
            .filter(|path| is_licence(path.file_name()) && !path.as_str().contains("recipe/"))
            .cloned()
            .collect(),
        facts,
        artifacts: vec![Artifact { size: tree.archive_size, ..spec.artifact() }],
    })
}
