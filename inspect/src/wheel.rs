//! A wheel, read in place.

use std::{
    collections::BTreeSet,
    io::{Read, Seek},
};

use mailparse::MailHeaderMap;
use mlpkg_index::{Context, Error, Result};

use crate::{
    Binary, Depth, Elf, Metadata, archive, is_library,
    member::{Member, Members},
};

const MAX_METADATA_SIZE: u64 = 16 << 20;

#[derive(Debug)]
pub struct Wheel {
    pub metadata: Metadata,
    /// The modules and packages that it puts at the top of site-packages.
    pub top_level: BTreeSet<String>,
    pub binaries: Vec<(String, Binary)>,
}

impl Wheel {
    pub fn read(file: impl Read + Seek) -> Result<Self> {
        let mut zip = Members::of(file)?;
        let names = zip.names();
        Self::from_members(names.iter().map(String::as_str), |name, read| zip.open(name, read))
    }

    pub fn metadata(file: impl Read + Seek) -> Result<Metadata> {
        Metadata::parse(&Self::metadata_file(file)?)
    }

    /// Reads no other member.
    pub fn metadata_file(mut file: impl Read + Seek) -> Result<Vec<u8>> {
        let mut zip = archive::open_zip(&mut file)?;
        for index in 0..zip.len() {
            let mut member = zip.by_index(index)?;
            if Self::dist_info_of(&member.name()?).is_some() {
                return read_metadata(&mut member);
            }
        }
        Err(Error::failed("it has no .dist-info/METADATA, so it is not a wheel"))
    }

    /// For a wheel in any form: `open` hands the named member to the function that reads it.
    pub fn from_members<'a>(
        names: impl Iterator<Item = &'a str>,
        mut open: impl FnMut(&str, &mut dyn FnMut(&mut dyn Member) -> Result<()>) -> Result<()>,
    ) -> Result<Self> {
        let mut metadata = None;
        let mut top_level = BTreeSet::new();
        let mut binaries = Vec::new();
        for name in names {
            top_level.extend(top_level_module(name).map(str::to_owned));
            let mut read = |member: &mut dyn Member| {
                if Self::dist_info_of(name).is_some() {
                    metadata = Some(Metadata::parse(&read_metadata(member)?)?);
                } else if name.strip_suffix(".dist-info/WHEEL").is_some_and(|stem| !stem.contains('/')) {
                    let mut about = Vec::new();
                    member.take(MAX_METADATA_SIZE).read_to_end(&mut about)?;
                    Self::check_version(&about)?;
                } else {
                    // Two letters mark a PE file, and data may well begin with them.
                    let binary = match is_library(name) {
                        true => Binary::read(member, Depth::Kernels)?,
                        false => Elf::read(member, Depth::Kernels)?.map(Binary::from),
                    };
                    binaries.extend(binary.map(|binary| (name.to_owned(), binary)));
                }
                Ok(())
            };
            open(name, &mut read).context(|| format!("cannot read {name}"))?;
        }
        let metadata = metadata.ok_or_else(|| Error::failed("it has no .dist-info/METADATA, so it is not a wheel"))?;
        Ok(Self { metadata, top_level, binaries })
    }

    /// Fails if `about`, a wheel's `WHEEL` file, says that it is laid out by rules that came after those known here.
    pub fn check_version(about: &[u8]) -> Result<()> {
        let (headers, _) = mailparse::parse_headers(about)?;
        match headers.get_first_value("Wheel-Version") {
            Some(version) if version.trim().split('.').next() != Some("1") => {
                Err(Error::failed(format!("it has Wheel-Version {}, and mlpkg installs only 1.x", version.trim()))
                    .hint("take another release of it, or upgrade mlpkg"))
            }
            _ => Ok(()),
        }
    }

    /// Where a file of a wheel comes to lie under site-packages, if it does.
    pub fn place_of(path: &str) -> Option<&str> {
        match path.split_once('/') {
            Some((top, rest)) if top.ends_with(".data") => {
                rest.strip_prefix("purelib/").or(rest.strip_prefix("platlib/"))
            }
            _ => Some(path),
        }
    }

    /// The `.dist-info` folder, if `path` is a wheel's `METADATA`.
    pub fn dist_info_of(path: &str) -> Option<&str> {
        path.strip_suffix("/METADATA").filter(|folder| folder.ends_with(".dist-info") && !folder.contains('/'))
    }
}

fn read_metadata(member: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if member.take(MAX_METADATA_SIZE + 1).read_to_end(&mut bytes)? as u64 > MAX_METADATA_SIZE {
        return Err(Error::failed(format!("it is larger than {} MB", MAX_METADATA_SIZE >> 20)));
    }
    Ok(bytes)
}

/// The module or package at the top of site-packages that this file of a wheel makes.
pub fn top_level_module(path: &str) -> Option<&str> {
    let path = Wheel::place_of(path)?;
    let module = match path.split_once('/') {
        Some((package, file)) => (file == "__init__.py").then_some(package),
        None if path.starts_with("lib") && !path.contains(".cpython") && path.ends_with(".so") => None,
        None => {
            [".py", ".so", ".pyd"].iter().any(|ending| path.ends_with(ending)).then(|| path.split('.').next()).flatten()
        }
    };
    module.filter(|module| module.chars().all(|c| c.is_alphanumeric() || c == '_'))
}
