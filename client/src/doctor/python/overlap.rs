//! Two distributions that own the same files, with other contents.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
};

use mlpkg_environment::python::Distribution;
use mlpkg_index::{Result, overlap, text};
use mlpkg_inspect::is_library;
use mlpkg_system::{files::file_name, interrupt};

use super::members::Member;
use crate::doctor::{Fault, FaultKind};

/// Distributions often share a namespace's `__init__.py`, and a few files that are not code.
const HARMLESS: usize = 10;

/// Each fault, with its two owners.
pub(super) fn faults<'a>(members: &[Member<'a>]) -> Result<Vec<([&'a Distribution; 2], Fault)>> {
    let mut owners = HashMap::<&Path, usize>::new();
    let mut shared = BTreeMap::<[usize; 2], Vec<&Path>>::new();
    for (position, member) in members.iter().enumerate() {
        interrupt::check()?;
        for path in &member.files {
            let first = *owners.entry(path).or_insert(position);
            let is_meant = |place: String| !overlap::is_always_stray(&member.distribution.name, &place);
            if first != position && member.distribution.place_of(path).is_some_and(is_meant) {
                shared.entry([first, position]).or_default().push(path);
            }
        }
    }
    let mut faults = Vec::new();
    for (pair, paths) in shared {
        let is_stray = |position: usize, path: &Path| {
            let Member { distribution, files, .. } = &members[position];
            let all = Vec::from_iter(files.iter().filter_map(|file| distribution.place_of(file)));
            distribution
                .place_of(path)
                .is_some_and(|path| overlap::is_stray(&distribution.name, &path, all.iter().map(String::as_str)))
        };
        if paths.len() <= HARMLESS && paths.iter().all(|path| pair.iter().all(|position| is_stray(*position, path))) {
            continue;
        }
        let pair = pair.map(|position| members[position].distribution);
        faults.extend(fault(pair, paths)?.map(|fault| (pair, fault)));
    }
    Ok(faults)
}

fn hashes(owner: &Distribution) -> Result<HashMap<PathBuf, String>> {
    Ok(owner.record()?.into_iter().filter(|row| !row.hash.is_empty()).map(|row| (row.path, row.hash)).collect())
}

fn fault([first, second]: [&Distribution; 2], mut paths: Vec<&Path>) -> Result<Option<Fault>> {
    let is_code = |path: &&Path| {
        let name = file_name(path);
        is_library(name) || (name.ends_with(".py") && name != "__init__.py")
    };
    let is_harmless = |paths: &[&Path]| paths.len() <= HARMLESS && !paths.iter().any(is_code);
    if is_harmless(&paths) {
        return Ok(None);
    }
    let ours = hashes(first)?;
    let theirs = hashes(second)?;
    paths.retain(|path| path.extension() != Some("pyc".as_ref()));
    paths.retain(|path| ours.get(*path).is_none_or(|hash| theirs.get(*path) != Some(hash)));
    if is_harmless(&paths) {
        return Ok(None);
    }
    let telling = paths.iter().copied().find(is_code).unwrap_or(paths[0]);
    let folder = telling.strip_prefix(second.site())?.iter().next().unwrap_or_default();
    let detail = format!(
        "{} {} and {} {} both own {} in {}, which now holds a mix of the two",
        first.name,
        first.version,
        second.name,
        second.version,
        text::count(paths.len(), "file"),
        folder.display()
    );
    let fix = format!("pip uninstall {} {}, then install one of them", first.name, second.name);
    Ok(Some(Fault::new(FaultKind::SharedFolder, &second.site().join(folder), detail, fix)))
}
