//! Two wheels that have a file of one path.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::{Name, Sha256};

const STRAY_FOLDERS: [&str; 8] = ["benchmarks", "build", "doc", "docs", "examples", "scripts", "test", "tests"];
const STRAY_MODULES: [&str; 6] =
    ["__init__.py", "build_backend.py", "conftest.py", "noxfile.py", "setup.py", "versioneer.py"];

/// A wheel's modules and libraries, by their place under site-packages.
pub type CodeFiles = BTreeMap<String, Sha256>;

#[derive(Debug, PartialEq)]
pub enum Overlap {
    /// They are builds of one package, so that one can stand for both.
    Variants,
    /// With a file that each would have its own way.
    Clash(String),
}

fn top(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap_or(path)
}

/// Whether no wheel means to have a file of this path, which counts from site-packages.
pub fn is_always_stray(path: &str) -> bool {
    match path.split_once('/') {
        Some((folder, _)) => STRAY_FOLDERS.contains(&folder),
        None => {
            STRAY_MODULES.contains(&path) || ![".py", ".so", ".pyd", ".pth"].iter().any(|ending| path.ends_with(ending))
        }
    }
}

/// Whether the wheel `name`, whose files are `all`, has this one by mistake. Such is also a module that is not named
/// after it, and is a small part of it.
pub fn is_stray<'a>(name: &Name, path: &str, all: impl Iterator<Item = &'a str> + Clone) -> bool {
    let modules = all.filter(|other| other.ends_with(".py"));
    let is_small = || modules.clone().filter(|other| top(other) == top(path)).count() * 10 < modules.clone().count();
    let is_its_own = name.as_str().contains(top(path).to_lowercase().replace('_', "-").trim_matches('-'));
    is_always_stray(path) || (path.ends_with(".py") && !is_its_own && is_small())
}

/// Each pair among `wheels` that cannot both have their files, by their positions.
pub fn among(wheels: &[(&Name, &CodeFiles)]) -> Vec<([usize; 2], Overlap)> {
    let mut owners = HashMap::<&str, Vec<(usize, Sha256)>>::new();
    let mut pairs = BTreeSet::new();
    for (position, (_, files)) in wheels.iter().enumerate() {
        for (path, hash) in *files {
            let earlier = owners.entry(path).or_default();
            pairs.extend(earlier.iter().filter(|(_, theirs)| theirs != hash).map(|(other, _)| [*other, position]));
            earlier.push((position, *hash));
        }
    }
    pairs
        .into_iter()
        .filter_map(|[first, second]| Some(([first, second], of(wheels[first], wheels[second])?)))
        .collect()
}

fn of((name, ours): (&Name, &CodeFiles), (other, theirs): (&Name, &CodeFiles)) -> Option<Overlap> {
    let shared = Vec::from_iter(ours.keys().filter(|path| theirs.contains_key(*path)));
    let family = name.as_str().split('-').next();
    // NVIDIA's wheels for two CUDA majors share their paths, and neither can stand for the other.
    let are_related = family == other.as_str().split('-').next() && family != Some("nvidia");
    if are_related && shared.len() * 2 > ours.len().min(theirs.len()) {
        return Some(Overlap::Variants);
    }
    // A plugin may ship its package's `__init__.py`.
    let is_clash = |path: &&String| {
        let is_stray_in = |name, files: &CodeFiles| is_stray(name, path, files.keys().map(String::as_str));
        ours[*path] != theirs[*path]
            && !path.ends_with("/__init__.py")
            && !(is_stray_in(name, ours) && is_stray_in(other, theirs))
    };
    shared.into_iter().find(is_clash).cloned().map(Overlap::Clash)
}

/// Of two variants, the greater stands for both: the one for GPUs, which computes on the CPU too, and else the fuller.
pub fn rank<'a>(name: &'a Name, files: &CodeFiles) -> impl Ord + use<'a> {
    let is_for_gpus =
        |word: &str| ["gpu", "cu", "cuda"].contains(&word.trim_end_matches(|c: char| c.is_ascii_digit() || c == 'x'));
    // A word more, such as `headless`, names what was left out.
    (name.as_str().split('-').any(is_for_gpus), files.len(), std::cmp::Reverse(name.as_str().len()), name)
}
