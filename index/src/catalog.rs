//! The built-in catalog. It is part of the binary, and so has the binary's trust.

use crate::{Name, Package, Result};

const RECORDS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/catalog.rs"));

pub fn package(name: &Name) -> Result<Option<Package>> {
    RECORDS
        .iter()
        .find(|(listed, _)| *listed == name.as_str())
        .map(|(_, record)| Package::from_json(record))
        .transpose()
}

pub fn packages() -> Result<Vec<Package>> {
    RECORDS.iter().map(|(_, record)| Package::from_json(record)).collect()
}

pub fn names() -> impl Iterator<Item = &'static str> {
    RECORDS.iter().map(|(name, _)| *name)
}
