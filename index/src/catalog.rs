//! The built-in catalog. It is part of the binary, and so has the binary's trust.

use std::sync::{LazyLock, OnceLock};

use pep508_rs::Requirement;

use crate::{Component, Exports, KnownDistribution, KnownExports, Name, Package, Result, Sha256, Vendor};

type Files = &'static [(&'static str, &'static [u8])];

const RECORDS: Files = include!(concat!(env!("OUT_DIR"), "/records.rs"));
const WHEELS: Files = include!(concat!(env!("OUT_DIR"), "/wheels.rs"));
const EXPORTS: Files = include!(concat!(env!("OUT_DIR"), "/exports.rs"));
const VENDORS: Files = include!(concat!(env!("OUT_DIR"), "/vendors.rs"));

fn position(files: Files, name: &Name) -> Option<usize> {
    files.iter().position(|(listed, _)| *listed == name.as_str())
}

pub fn package(name: &Name) -> Result<Option<Package>> {
    position(RECORDS, name).map(|position| Package::from_json(RECORDS[position].1)).transpose()
}

pub fn packages() -> Result<Vec<Package>> {
    RECORDS.iter().map(|(_, record)| Package::from_json(record)).collect()
}

pub fn names() -> impl Iterator<Item = &'static str> {
    RECORDS.iter().map(|(name, _)| *name)
}

/// Those of all records.
pub fn components() -> Result<&'static [Component]> {
    static ALL: LazyLock<Result<Vec<Component>>> =
        LazyLock::new(|| Ok(packages()?.into_iter().flat_map(|package| package.components.into_values()).collect()));
    ALL.as_deref().map_err(Clone::clone)
}

fn distribution_at(position: usize) -> Result<&'static KnownDistribution> {
    static READ: [OnceLock<Result<KnownDistribution>>; WHEELS.len()] = [const { OnceLock::new() }; WHEELS.len()];
    READ[position].get_or_init(|| Ok(serde_json::from_slice(WHEELS[position].1)?)).as_ref().map_err(Clone::clone)
}

pub fn distribution(name: &Name) -> Result<Option<&'static KnownDistribution>> {
    position(WHEELS, name).map(distribution_at).transpose()
}

/// The requirements that an ordinary package should have declared.
pub fn caps(name: &Name) -> Result<&'static [Requirement]> {
    Ok(distribution(name)?.and_then(|known| known.python.as_ref()).map_or(&[], |binding| &binding.caps))
}

pub fn distributions() -> Result<Vec<&'static KnownDistribution>> {
    (0..WHEELS.len()).map(distribution_at).collect()
}

/// Of the wheel of `package` with that hash.
pub fn exports(package: &Name, wheel: Sha256) -> Result<Option<&'static Exports>> {
    static READ: [OnceLock<Result<Vec<KnownExports>>>; EXPORTS.len()] = [const { OnceLock::new() }; EXPORTS.len()];
    let Some(position) = position(EXPORTS, package) else { return Ok(None) };
    let all = READ[position].get_or_init(|| Ok(serde_json::from_slice(EXPORTS[position].1)?));
    Ok(all.as_ref().map_err(Clone::clone)?.iter().find(|one| one.sha256.contains(&wheel)).map(|one| &one.exports))
}

pub fn vendors() -> &'static [Vendor] {
    static ALL: LazyLock<Vec<Vendor>> = LazyLock::new(|| {
        VENDORS.iter().map(|(_, file)| serde_json::from_slice(file).expect("it is generated")).collect()
    });
    &ALL
}

/// The one whose indexes may supply `name`.
pub fn vendor_of(name: &Name) -> Option<&'static Vendor> {
    vendors().iter().find(|vendor| vendor.names().any(|own| own == name))
}
