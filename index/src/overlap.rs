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

/// The module or package under site-packages that has this file.
pub fn top(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap_or(path)
}

/// Whether, by its path alone, the wheel `name` does not mean to have this file. The path counts from site-packages.
pub fn is_always_stray(name: &Name, path: &str) -> bool {
    let is_litter = match path.split_once('/') {
        Some((folder, _)) => STRAY_FOLDERS.contains(&folder),
        None => {
            STRAY_MODULES.contains(&path) || ![".py", ".so", ".pyd", ".pth"].iter().any(|ending| path.ends_with(ending))
        }
    };
    is_litter && name.as_str() != top(path)
}

/// Whether the wheel `name`, whose files are `all`, has this one by mistake. Such is also a module that is not named
/// after it, and is a small part of it.
pub fn is_stray<'a>(name: &Name, path: &str, all: impl Iterator<Item = &'a str> + Clone) -> bool {
    let modules = all.filter(|other| other.ends_with(".py"));
    let is_small = || modules.clone().filter(|other| top(other) == top(path)).count() * 10 < modules.clone().count();
    let is_its_own = name.as_str().contains(top(path).to_lowercase().replace('_', "-").trim_matches('-'));
    is_always_stray(name, path) || (path.ends_with(".py") && !is_its_own && is_small())
}

/// Builds of one package have names that begin alike. NVIDIA's wheels for two CUDA majors do too, and share their
/// paths, but neither can stand for the other.
pub fn may_be_variants(name: &Name, other: &Name) -> bool {
    let family = name.as_str().split('-').next();
    name != other && family == other.as_str().split('-').next() && family != Some("nvidia")
}

fn is_init(path: &str) -> bool {
    path.ends_with("/__init__.py")
}

/// Without the libraries that it bundles, whose directory has the wheel's name, and without mlpkg's preloader.
fn own_files(files: &CodeFiles) -> BTreeSet<&str> {
    files.keys().map(String::as_str).filter(|path| !path.contains(".libs/") && !path.starts_with("_mlpkg_")).collect()
}

/// They have the same top modules, and most of the smaller one's files. A plugin shares only `__init__.py` files.
fn have_same_modules(ours: &CodeFiles, theirs: &CodeFiles) -> bool {
    let [mut ours, mut theirs] = [ours, theirs].map(own_files);
    let [our_tops, their_tops] = [&ours, &theirs].map(|files| BTreeSet::from_iter(files.iter().copied().map(top)));
    let has_modules = ours.union(&theirs).any(|path| path.ends_with(".py") && !is_init(path));
    for files in [&mut ours, &mut theirs] {
        files.retain(|path| is_init(path) != has_modules);
    }
    ours.intersection(&theirs).count() * 2 > ours.len().min(theirs.len())
        && (our_tops.is_subset(&their_tops) || their_tops.is_subset(&our_tops))
}

pub fn are_variants(ours: (&Name, &CodeFiles), theirs: (&Name, &CodeFiles)) -> bool {
    among(&[ours, theirs]).iter().any(|(_, overlap)| *overlap == Overlap::Variants)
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
    // A lone `utils.py` makes no two wheels one package.
    let is_a_packages =
        |path: &String| theirs.contains_key(path) && (path.contains('/') || name.as_str().contains(top(path)));
    if may_be_variants(name, other) && have_same_modules(ours, theirs) && ours.keys().any(is_a_packages) {
        return Some(Overlap::Variants);
    }
    let is_clash = |path: &&String| {
        let is_stray_in = |name, files: &CodeFiles| is_stray(name, path, files.keys().map(String::as_str));
        // A plugin may ship its package's `__init__.py`, and then has files of its own beside it.
        let folder = path.trim_end_matches("__init__.py");
        let is_a_plugins =
            || is_init(path) && ours.keys().chain(theirs.keys()).any(|own| own != *path && own.starts_with(folder));
        theirs.get(*path).is_some_and(|hash| *hash != ours[*path])
            && !is_a_plugins()
            && !(is_stray_in(name, ours) && is_stray_in(other, theirs))
    };
    ours.keys().find(is_clash).cloned().map(Overlap::Clash)
}

/// Of two variants, the greater stands for both: the one for GPUs, which computes on the CPU too, and else the fuller.
pub fn rank<'a>(name: &'a Name, files: &CodeFiles) -> impl Ord + use<'a> {
    let is_for_gpus =
        |word: &str| ["gpu", "cu", "cuda"].contains(&word.trim_end_matches(|c: char| c.is_ascii_digit() || c == 'x'));
    // A word more, such as `headless`, names what was left out.
    (name.as_str().split('-').any(is_for_gpus), files.len(), std::cmp::Reverse(name.as_str().len()), name)
}
