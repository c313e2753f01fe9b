//! The metadata of what setuptools installs: an `.egg-info`, an egg, zipped or not, and a link to a checkout.

use std::{
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Name, requirement};
use mlpkg_inspect::Members;
use mlpkg_system::files::{self, file_name};
use pep508_rs::Requirement;

use super::record::normalise;

const MAX_SIZE: u64 = 16 << 20;

/// The checkout that an `.egg-link` leads to.
pub(super) fn checkout(link: &Path) -> Option<PathBuf> {
    Some(normalise(&files::parent(link).join(fs::read_to_string(link).ok()?.lines().next()?.trim())))
}

/// One file of the metadata of the entry `path` in site-packages.
pub(super) fn read(path: &Path, file: &str) -> Option<Vec<u8>> {
    let (stem, kind) = file_name(path).rsplit_once('.')?;
    match kind {
        "egg-info" if path.is_file() && file == "PKG-INFO" => fs::read(path).ok(),
        "egg-info" => fs::read(path.join(file)).ok(),
        "egg" if path.is_file() => {
            let mut zip = Members::of(BufReader::new(fs::File::open(path).ok()?)).ok()?;
            let mut bytes = Vec::new();
            zip.open(&format!("EGG-INFO/{file}"), |member| Ok(member.take(MAX_SIZE).read_to_end(&mut bytes)?)).ok()?;
            Some(bytes)
        }
        "egg" => fs::read(path.join("EGG-INFO").join(file)).ok(),
        "egg-link" => {
            let name: Name = stem.parse().ok()?;
            let is_its = |info: &PathBuf| {
                file_name(info)
                    .strip_suffix(".egg-info")
                    .is_some_and(|own| own.parse().is_ok_and(|own: Name| own == name))
            };
            read(&checkout(path)?.read_dir().ok()?.flatten().map(|entry| entry.path()).find(is_its)?, file)
        }
        _ => None,
    }
}

/// Of a `requires.txt`, whose sections are `[EXTRA]`, `[:MARKER]` or `[EXTRA:MARKER]`.
pub(super) fn requirements(listed: &str) -> Vec<Requirement> {
    let mut found = Vec::new();
    let mut condition = String::new();
    for line in listed.lines().map(str::trim) {
        let Some(section) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
            found.extend(requirement::parse(&format!("{line}{condition}")));
            continue;
        };
        condition = match section.split_once(':') {
            None => format!(" ; extra == '{section}'"),
            Some(("", marker)) => format!(" ; {marker}"),
            Some((extra, marker)) => format!(" ; ({marker}) and extra == '{extra}'"),
        };
    }
    found
}
