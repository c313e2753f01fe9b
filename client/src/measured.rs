//! Any wheel, or an installed distribution: measured once, and then remembered by its hash.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::PathBuf,
};

use fs_err as fs;
use mlpkg_environment::python::{Distribution, record};
use mlpkg_index::{
    Artifact, Exports, Host, Name, Result, Sha256, WheelFacts, catalog,
    exports::namespace_of,
    is_a_frameworks,
    overlap::{self, CodeFiles},
};
use mlpkg_inspect::{Binary, Depth, Libraries, Metadata, Wheel, is_library};
use mlpkg_sources::{
    Cache,
    cache::{Area, Tree},
    fetch,
    uv::Uv,
};
use mlpkg_system::{interrupt, loader::read_binary, parallel};
use pep508_rs::Requirement;
use serde::{Deserialize, Serialize};

/// Raise it when the same files come to other facts.
pub(crate) const METHOD: u32 = 4;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Measured {
    pub(crate) facts: WheelFacts,
    pub(crate) files: CodeFiles,
    /// For an add-on: the symbols that each of its libraries may take from its framework.
    pub(crate) borrowed: BTreeMap<String, BTreeSet<String>>,
}

/// Each with its path and its hash, by its place under site-packages.
type Files = BTreeMap<String, (PathBuf, Sha256)>;

/// A wheel may hold libraries for several systems.
fn key(kind: &str, contents: Sha256, host: &Host) -> Sha256 {
    Sha256::of(format!("{kind} {METHOD} {contents} {} {}", host.os, host.arch))
}

/// Adds what only its spec knows.
pub(crate) fn correct(facts: &mut WheelFacts, name: &Name, host: &Host) -> Result<()> {
    if host.arch.as_str() == "x86_64"
        && let Some(known) = catalog::distribution(name)?
    {
        facts.code.core.cpu_features.extend(known.cpu_features.iter().cloned());
    }
    Ok(())
}

pub(crate) fn recall(cache: &Cache, name: &Name, contents: Sha256, host: &Host) -> Result<Option<Measured>> {
    let mut found: Option<Measured> = cache.recall(Area::Measured, key("facts", contents, host));
    if let Some(measured) = &mut found {
        correct(&mut measured.facts, name, host)?;
    }
    Ok(found)
}

/// Fetches those that have not been measured. That download is the one that gets installed.
pub(crate) fn of_wheels(uv: &Uv<'_>, wheels: &[(&Name, &Artifact)], host: &Host) -> Result<Vec<Measured>> {
    let cache = uv.sources.cache()?;
    let trees = fetch::trees_with(uv, &Vec::from_iter(wheels.iter().map(|(_, file)| *file)))?;
    parallel::map(wheels, |(name, file)| of_tree(cache, name, &trees[&file.sha256], host))
}

pub(crate) fn of_tree(cache: &Cache, name: &Name, tree: &Tree, host: &Host) -> Result<Measured> {
    if let Some(measured) = recall(cache, name, tree.archive, host)? {
        return Ok(measured);
    }
    let mut measured = of_unpacked(cache, name, tree, host)?;
    cache.remember(Area::Measured, key("facts", tree.archive, host), &measured)?;
    correct(&mut measured.facts, name, host)?;
    Ok(measured)
}

/// For what was built here, whose hash is that of its source.
pub(crate) fn of_unpacked(cache: &Cache, name: &Name, tree: &Tree, host: &Host) -> Result<Measured> {
    let mut requires = Vec::new();
    for (_, file) in tree.files.iter().filter(|(path, _)| Wheel::dist_info_of(path.as_str()).is_some()) {
        requires.extend(Metadata::parse(&cache.read(file)?)?.requires().flatten());
    }
    measure(name, files_of_tree(cache, tree), requires, host)
}

/// Its `RECORD` stands for its files. One with none has no facts.
pub(crate) fn of_installed(cache: &Cache, found: &Distribution, host: &Host) -> Result<Measured> {
    let Some(contents) = listing_of(found) else { return Ok(Measured::default()) };
    if let Some(measured) = recall(cache, &found.name, contents, host)? {
        return Ok(measured);
    }
    let files = files_of_installed(found, contents)?;
    let is_hashed = files.iter().all(|(place, (_, hash))| *hash != contents || !is_code(&found.name, place));
    let mut measured = measure(&found.name, files, found.requires.clone(), host)?;
    if is_hashed && measured.facts.code.unreadable.is_empty() {
        cache.remember(Area::Measured, key("facts", contents, host), &measured)?;
    }
    correct(&mut measured.facts, &found.name, host)?;
    Ok(measured)
}

pub(crate) fn recall_exports(cache: &Cache, name: &Name, wheel: Sha256, host: &Host) -> Result<Option<Exports>> {
    let known = catalog::exports(name, wheel)?.cloned();
    Ok(known.or_else(|| cache.recall(Area::Measured, key("exports", wheel, host))))
}

pub(crate) fn exports_of_wheel(uv: &Uv<'_>, wheel: &Artifact, host: &Host) -> Result<Exports> {
    let cache = uv.sources.cache()?;
    let files = files_of_tree(cache, &fetch::trees_with(uv, &[wheel])?[&wheel.sha256]);
    measure_exports(cache, wheel.sha256, &files, host)
}

pub(crate) fn exports_of_installed(cache: &Cache, found: &Distribution, host: &Host) -> Result<Exports> {
    let Some(contents) = listing_of(found) else { return Ok(Exports::default()) };
    match recall_exports(cache, &found.name, contents, host)? {
        Some(exports) => Ok(exports),
        None => measure_exports(cache, contents, &files_of_installed(found, contents)?, host),
    }
}

fn measure_exports(cache: &Cache, contents: Sha256, files: &Files, host: &Host) -> Result<Exports> {
    let exports = read_libraries(files, Depth::Symbols, host)?.exports();
    cache.remember(Area::Measured, key("exports", contents, host), &exports)?;
    Ok(exports)
}

fn listing_of(found: &Distribution) -> Option<Sha256> {
    fs::read(found.path.join("RECORD")).ok().map(Sha256::of)
}

fn files_of_tree(cache: &Cache, tree: &Tree) -> Files {
    let files = tree.files.iter().filter_map(|(path, file)| Some((Wheel::place_of(path.as_str())?, file)));
    files.map(|(place, file)| (place.to_owned(), (cache.path_of(file), file.sha256))).collect()
}

/// A file that is listed without a hash gets `listing` for one.
fn files_of_installed(found: &Distribution, listing: Sha256) -> Result<Files> {
    let mut files = Files::new();
    for row in found.record()? {
        if let Some(place) = found.place_of(&row.path) {
            files.insert(place, (row.path, record::parse_hash(&row.hash).unwrap_or(listing)));
        }
    }
    Ok(files)
}

pub(crate) fn is_code(name: &Name, place: &str) -> bool {
    (place.ends_with(".py") || is_library(place)) && !overlap::is_always_stray(name, place)
}

/// Many distributions share a namespace, each with an `__init__.py` that does nothing else.
pub(crate) fn declares_namespace(source: &str) -> bool {
    let mut statements = source.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    source.contains("extend_path") || source.contains("declare_namespace") || statements.next().is_none()
}

fn read_libraries(files: &Files, depth: Depth, host: &Host) -> Result<Libraries> {
    let read = |place: &str| interrupt::check().and_then(|()| read_binary(&files[place].0, depth));
    let libraries = Libraries::read(files.keys().map(String::as_str), host, read);
    interrupt::check()?;
    Ok(libraries)
}

fn measure(name: &Name, mut files: Files, requires: Vec<Requirement>, host: &Host) -> Result<Measured> {
    files.retain(|place, (path, _)| {
        let is_namespace = || {
            place.ends_with("/__init__.py") && fs::read_to_string(&*path).is_ok_and(|text| declares_namespace(&text))
        };
        is_code(name, place) && !is_namespace()
    });
    let (code, core) = read_libraries(&files, Depth::Opened, host)?.sum_up(name);
    let mut borrowed = BTreeMap::new();
    if code.is_add_on() {
        borrowed = borrowed_by(&core, &files, &code.core.facts.needs)?;
    }
    let files = files.into_iter().map(|(place, (_, hash))| (place, hash)).collect();
    Ok(Measured { facts: WheelFacts { code, requires }, files, borrowed })
}

/// `outside` are the libraries that the wheel needs and does not have.
fn borrowed_by(
    libraries: &[(String, Binary)],
    files: &Files,
    outside: &BTreeSet<String>,
) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let mut borrowed = BTreeMap::<String, BTreeSet<String>>::new();
    let mut own = HashSet::new();
    for (place, _) in libraries {
        let Some(binary) = read_binary(&files[place].0, Depth::Symbols)? else { continue };
        let Some(symbols) = binary.symbols() else { continue };
        own.extend(symbols.exports.iter().filter(|symbol| namespace_of(symbol).is_some()).cloned());
        if binary.needs().iter().any(|library| is_a_frameworks(library) && outside.contains(library)) {
            let imports = symbols.imports.iter().map(|(symbol, _)| symbol);
            let taken = imports.filter(|symbol| namespace_of(symbol).is_some() && !symbols.versioned.contains(*symbol));
            borrowed.insert(place.clone(), taken.cloned().collect());
        }
    }
    for symbols in borrowed.values_mut() {
        symbols.retain(|symbol| !own.contains(symbol));
    }
    Ok(borrowed)
}

pub(crate) fn has_libraries(tree: &Tree) -> bool {
    tree.files.keys().any(|path| is_library(path.as_str()))
}
