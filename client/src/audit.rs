//! `mlpkg audit`: finds the environments and locks that hold a yanked or removed build. It runs nothing in them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use mlpkg_environment::ResolvedPackage;
use mlpkg_index::{Error, Result, hint};
use mlpkg_sources::Sources;
use mlpkg_system::{
    files::{self, file_name},
    interrupt,
};
use serde::{Deserialize, Serialize};

use crate::{
    lock::{self, Lock},
    withdrawn::{self, Held, Withdrawal},
};

/// That of an R library's or a prefix's package lists each of its files.
const MAX_RECEIPT_SIZE: u64 = 64 << 20;
const SITE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];

#[derive(Debug, Serialize)]
pub struct Finding {
    /// The environment, or the lock.
    pub path: PathBuf,
    /// `python`, `r`, `prefix` or `lock`.
    pub kind: &'static str,
    #[serde(flatten)]
    pub withdrawal: Withdrawal,
}

#[derive(Debug, Default, Serialize)]
pub struct Audited {
    /// How many environments and locks there were.
    pub places: usize,
    pub findings: Vec<Finding>,
    /// What could not be read.
    pub warnings: Vec<String>,
}

struct Holder {
    path: PathBuf,
    kind: &'static str,
    held: Held,
}

/// All kinds of receipt have this key.
fn package_in(receipt: &Path) -> Result<Option<Held>> {
    #[derive(Deserialize)]
    struct Receipt {
        package: Option<ResolvedPackage>,
    }
    let receipt: Receipt = serde_json::from_slice(&files::read_at_most(receipt, MAX_RECEIPT_SIZE)?)?;
    Ok(receipt.package.as_ref().map(Held::of))
}

fn distribution_in(info: &Path, stem: &str) -> Result<Option<Held>> {
    if info.join("mlpkg.json").exists() {
        return package_in(&info.join("mlpkg.json"));
    }
    let parsed = stem.split_once('-').and_then(|(name, version)| name.parse().ok().zip(version.parse().ok()));
    Ok(parsed.map(|(name, version)| Held::Wheel { name, version }))
}

/// `lib/python3.X/site-packages`, or on Windows `Lib/site-packages`, lies in it.
fn environment_of(site: &Path) -> &Path {
    let is_lib = |folder: &&Path| ["lib", "lib64"].contains(&file_name(folder).to_lowercase().as_str());
    site.ancestors().take(3).find(is_lib).map_or(site, files::parent)
}

fn holders_at(path: &Path) -> Result<Vec<Holder>> {
    let up = |levels: usize| path.ancestors().nth(levels).unwrap_or(path);
    let (place, kind, held) = match file_name(path) {
        lock::FILE => {
            let entries = Lock::read(path)?.entries;
            let held = entries.iter().flat_map(|entry| &entry.packages).map(|(_, resolved)| Held::of(resolved));
            (path, "lock", held.collect())
        }
        "mlpkg.json" if up(1).join("DESCRIPTION").exists() => (up(2), "r", Vec::from_iter(package_in(path)?)),
        "receipt.json" if up(2).ends_with("share/mlpkg") => (up(4), "prefix", Vec::from_iter(package_in(path)?)),
        name => match name.strip_suffix(".dist-info") {
            Some(stem) if SITE_FOLDERS.contains(&file_name(up(1))) => {
                (environment_of(up(1)), "python", Vec::from_iter(distribution_in(path, stem)?))
            }
            _ => return Ok(Vec::new()),
        },
    };
    Ok(held.into_iter().map(|held| Holder { path: place.to_owned(), kind, held }).collect())
}

pub fn audit(sources: &Sources<'_>, paths: &[PathBuf]) -> Result<Audited> {
    if let Some(absent) = paths.iter().find(|path| !path.exists()) {
        return Err(Error::usage(format!("there is no {}", absent.display())).hint("check the path"));
    }
    if sources.settings()?.registries.is_empty() {
        return Err(Error::usage("no registry is trusted, so there is none to ask")
            .hint(format!("`{}` tells how to add one", hint::Command::help("registry add"))));
    }
    let mut audited = Audited::default();
    let mut holders = Vec::new();
    for top in paths {
        let mut walk = walkdir::WalkDir::new(files::real(top)).sort_by_file_name().into_iter();
        while let Some(entry) = walk.next() {
            interrupt::check()?;
            let found = entry.map_err(Error::from).and_then(|entry| {
                let is_in_site = SITE_FOLDERS.contains(&file_name(files::parent(entry.path())));
                // Most of the files lie in those, and no environment does.
                if entry.file_type().is_dir() && (is_in_site || file_name(entry.path()) == ".git") {
                    walk.skip_current_dir();
                }
                holders_at(entry.path())
                    .map_err(|error| error.within(format!("cannot audit {}", entry.path().display())))
            });
            match found {
                Ok(found) => holders.extend(found),
                Err(error) => audited.warnings.push(error.to_string()),
            }
        }
    }
    audited.places = BTreeSet::from_iter(holders.iter().map(|holder| &holder.path)).len();
    let (places, held): (Vec<_>, Vec<_>) = holders.into_iter().map(|one| ((one.path, one.kind), one.held)).unzip();
    let mut seen = BTreeSet::new();
    for ((path, kind), withdrawal) in places.into_iter().zip(withdrawn::each(sources, &held)?) {
        if let Some(withdrawal) = withdrawal.filter(|one| seen.insert((path.clone(), one.to_string()))) {
            audited.findings.push(Finding { path, kind, withdrawal });
        }
    }
    Ok(audited)
}
