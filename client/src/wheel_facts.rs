//! The facts of any wheel, or of an installed distribution: measured once, and then remembered by its hash.

use std::{collections::BTreeMap, io::BufReader, path::PathBuf};

use fs_err as fs;
use mlpkg_environment::python::{Distribution, record};
use mlpkg_index::{
    Artifact, Host, Name, Result, Sha256,
    cuda::NvidiaLibrary,
    overlap::{self, CodeFiles},
    requirement,
    resolve::{NativeCode, Supply},
};
use mlpkg_inspect::{Binary, Depth, Metadata, Wheel, is_library};
use mlpkg_sources::{
    Cache,
    cache::{Area, Tree},
    fetch,
    uv::Uv,
};
use mlpkg_system::{interrupt, parallel};
use pep508_rs::{MarkerTree, Requirement};
use serde::{Deserialize, Serialize};

/// Raise it when the same files come to other facts.
const METHOD: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct WheelFacts {
    pub(crate) code: NativeCode,
    pub(crate) files: CodeFiles,
    pub(crate) requires: Vec<String>,
    /// The libraries that could not be read.
    pub(crate) unreadable: Vec<String>,
}

impl WheelFacts {
    /// NVIDIA's wheels among its extras, each with its library and its CUDA major.
    pub(crate) fn optional_libraries(&self) -> Vec<(Requirement, NvidiaLibrary, u32)> {
        let lines = self.requires.iter().filter(|line| line.starts_with("nvidia-") && line.contains("extra =="));
        let describe = |one: Requirement| {
            let (library, major) = NvidiaLibrary::of_wheel(one.name.as_ref())?;
            Some((Requirement { marker: MarkerTree::TRUE, ..one }, library, major))
        };
        lines.flat_map(|line| requirement::parse(line)).filter_map(describe).collect()
    }

    /// One that always requires NVIDIA's wheels finds them too.
    pub(crate) fn requires_nvidias(&self) -> bool {
        let always =
            self.requires.iter().filter(|line| !line.contains("extra ==")).flat_map(|line| requirement::parse(line));
        always.map(|one| Name::from(&one.name)).any(|name| is_nvidia_library(&name))
    }

    /// The patterns of the libraries to load before it is imported, and the requirements that it then has.
    pub(crate) fn preloads(&self, is_met: impl Fn(&Requirement) -> bool) -> (Vec<String>, Vec<Requirement>) {
        let supply = self.supplies().into_iter().find(|supply| supply.requirements.iter().all(&is_met));
        let named = supply.iter().flat_map(|supply| &supply.libraries).filter(|name| name.is_ascii());
        let mut libraries = Vec::from_iter(named.map(|name| format!("*/lib/{name}")));
        if !self.code.core.facts.kernels.is_empty() && !self.requires_nvidias() {
            let present = self.optional_libraries().into_iter().filter(|(requirement, ..)| is_met(requirement));
            libraries.extend(present.map(|(_, library, major)| library.pattern(major)));
        }
        (libraries, supply.map(|supply| supply.requirements).unwrap_or_default())
    }

    /// Code may put a library's name together as it runs, so its extras tell of more.
    pub(crate) fn supplies(&self) -> Vec<Supply> {
        let mut supplies = if self.requires_nvidias() { Vec::new() } else { self.code.supplies() };
        for supply in &mut supplies {
            for (requirement, library, major) in self.optional_libraries() {
                let is_new = supply.requirements.iter().all(|known| known.name != requirement.name);
                if is_new && major == supply.cuda_major && library.is_needed_to_compute() {
                    supply.requirements.push(requirement);
                }
            }
        }
        supplies
    }
}

/// Whether it is one of NVIDIA's wheels of libraries, or the package that gathers them.
pub(crate) fn is_nvidia_library(name: &Name) -> bool {
    name.as_str() == "cuda-toolkit" || NvidiaLibrary::of_wheel(name.as_str()).is_some()
}

/// A wheel may hold libraries for several systems.
fn key(contents: Sha256, host: &Host) -> Sha256 {
    Sha256::of(format!("wheel facts {METHOD} {contents} {} {}", host.os, host.arch))
}

pub(crate) fn recall(cache: &Cache, wheel: Sha256, host: &Host) -> Option<WheelFacts> {
    cache.recall(Area::Measured, key(wheel, host))
}

/// Fetches those that have not been measured. That download is the one that gets installed.
pub(crate) fn of_wheels(uv: &Uv<'_>, wheels: &[(&Name, &Artifact)], host: &Host) -> Result<Vec<WheelFacts>> {
    let cache = uv.sources.cache()?;
    let known = parallel::map(wheels, |(_, file)| Ok(recall(cache, file.sha256, host)))?;
    let unknown =
        Vec::from_iter(wheels.iter().zip(&known).filter(|(_, facts)| facts.is_none()).map(|(wheel, _)| wheel));
    let trees = fetch::trees_with(uv, &Vec::from_iter(unknown.iter().map(|(_, file)| *file)))?;
    let mut measured =
        parallel::map(&unknown, |(name, file)| of_tree(cache, name, &trees[&file.sha256], host))?.into_iter();
    Ok(known.into_iter().filter_map(|facts| facts.or_else(|| measured.next())).collect())
}

pub(crate) fn of_tree(cache: &Cache, name: &Name, tree: &Tree, host: &Host) -> Result<WheelFacts> {
    if let Some(facts) = recall(cache, tree.archive, host) {
        return Ok(facts);
    }
    let mut files = BTreeMap::new();
    let mut requires = Vec::new();
    for (path, file) in &tree.files {
        if Wheel::dist_info_of(path.as_str()).is_some() {
            requires.extend(Metadata::parse(&cache.read(file)?)?.requires().flatten().map(|one| one.to_string()));
        }
        files.extend(in_site(path.as_str()).map(|place| (place.to_owned(), (cache.path_of(file), file.sha256))));
    }
    let facts = WheelFacts { requires, ..measure(name, files, host)? };
    cache.remember(Area::Measured, key(tree.archive, host), &facts)?;
    Ok(facts)
}

/// Its `RECORD` stands for its files. One with none has no facts.
pub(crate) fn of_installed(cache: &Cache, found: &Distribution, host: &Host) -> Result<WheelFacts> {
    let Ok(listing) = fs::read(found.path.join("RECORD")) else { return Ok(WheelFacts::default()) };
    let contents = Sha256::of(listing);
    if let Some(facts) = recall(cache, contents, host) {
        return Ok(facts);
    }
    let mut files = BTreeMap::new();
    let mut is_hashed = true;
    for row in found.record()? {
        let Ok(place) = row.path.strip_prefix(found.site()) else { continue };
        let place = place.to_string_lossy().replace('\\', "/");
        if is_code(&found.name, &place) {
            let hash = record::parse_hash(&row.hash);
            is_hashed &= hash.is_some();
            files.insert(place, (row.path.clone(), hash.unwrap_or(contents)));
        }
    }
    let requires = found.requires.iter().map(ToString::to_string).collect();
    let facts = WheelFacts { requires, ..measure(&found.name, files, host)? };
    if is_hashed && facts.unreadable.is_empty() {
        cache.remember(Area::Measured, key(contents, host), &facts)?;
    }
    Ok(facts)
}

/// Where a file of a wheel comes to lie under site-packages, if it does.
fn in_site(path: &str) -> Option<&str> {
    match path.split_once('/') {
        Some((top, rest)) if top.ends_with(".data") => rest.strip_prefix("purelib/").or(rest.strip_prefix("platlib/")),
        _ => Some(path),
    }
}

fn is_code(name: &Name, place: &str) -> bool {
    (place.ends_with(".py") || is_library(place)) && !overlap::is_always_stray(name, place)
}

/// Many distributions share a namespace, each with an `__init__.py` that does nothing else.
pub(crate) fn declares_namespace(source: &str) -> bool {
    let mut statements = source.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    source.contains("extend_path") || source.contains("declare_namespace") || statements.next().is_none()
}

fn measure(name: &Name, files: BTreeMap<String, (PathBuf, Sha256)>, host: &Host) -> Result<WheelFacts> {
    let mut facts = WheelFacts::default();
    let mut libraries = Vec::new();
    for (place, (path, hash)) in files.into_iter().filter(|(place, _)| is_code(name, place)) {
        interrupt::check()?;
        if place.ends_with("/__init__.py") && fs::read_to_string(&path).is_ok_and(|text| declares_namespace(&text)) {
            continue;
        }
        if is_library(&place) {
            let read = || Binary::read(BufReader::new(fs::File::open(&path)?), Depth::Opened);
            match read() {
                Ok(Some(binary)) if binary.os() == host.os && binary.arches().contains(&host.arch) => {
                    libraries.push((place.clone(), binary));
                }
                Ok(_) => {}
                Err(_) => facts.unreadable.push(place.clone()),
            }
        }
        facts.files.insert(place, hash);
    }
    facts.code = mlpkg_inspect::native_code(name.as_str(), libraries);
    Ok(facts)
}
