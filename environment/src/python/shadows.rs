//! Other copies of a module, which the user's `import` finds before the one in the environment.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use mlpkg_index::{Result, Sha256};
use mlpkg_sources::{Cache, cache::Area};
use mlpkg_system::{files::Canonical, process, python::Interpreter};

/// A relative entry counts from where the user stands.
pub(super) fn python_path() -> Vec<PathBuf> {
    let list = env::var_os("PYTHONPATH").filter(|list| !list.is_empty());
    list.iter()
        .flat_map(env::split_paths)
        .filter_map(|folder| std::path::absolute(Path::new(".").join(folder)).ok())
        .collect()
}

/// The file that the user's `import` finds for each of the modules that it finds at all.
pub fn origins(interpreter: &Interpreter, modules: &[String]) -> Result<BTreeMap<String, PathBuf>> {
    let scratch = tempfile::tempdir()?;
    let mut command = interpreter.command();
    command.env("PYTHONPATH", env::join_paths(python_path())?);
    // Looking for `a.b` would import `a`, which decides where `b` is anyway.
    let tops = modules.iter().filter_map(|module| module.split('.').next());
    let output = process::output(
        command.args(["-c", include_str!("scripts/locate.py")]).args(tops).current_dir(scratch.path()),
    )?;
    // A `.pth` file may print too.
    let found = output.lines().filter_map(|line| line.strip_prefix("found ")?.split_once(' '));
    found.map(|(module, path)| Ok((module.to_owned(), String::from_utf8(hex::decode(path)?)?.into()))).collect()
}

/// Each top module for which the user's `import` finds another copy first, with a description.
pub fn find(interpreter: &Interpreter, modules: &[String]) -> Result<BTreeMap<String, String>> {
    if modules.is_empty() {
        return Ok(BTreeMap::new());
    }
    let is_ours = |module: &str, origin: &Path| {
        let folder = origin.parent().and_then(|folder| folder.canonical().ok());
        folder
            .zip(interpreter.sites.first())
            .is_some_and(|(folder, site)| folder == *site || folder == site.join(module))
    };
    let foreign = origins(interpreter, modules)?.into_iter().filter(|(module, origin)| !is_ours(module, origin));
    let describe = |(module, origin): (String, PathBuf)| {
        let said = format!(
            "another copy shadows this install: `import {module}` finds {} first; remove it, or take it off PYTHONPATH",
            origin.display()
        );
        (module, said)
    };
    Ok(foreign.map(describe).collect())
}

/// As `find`. Python is not asked again where it found none, and nothing that its answer rests on has changed.
pub fn find_or_recall(
    cache: &Cache,
    interpreter: &Interpreter,
    modules: &[String],
) -> Result<BTreeMap<String, String>> {
    let Some(key) = key(interpreter, modules) else { return find(interpreter, modules) };
    if cache.recall(Area::Interpreters, key) == Some(true) {
        return Ok(BTreeMap::new());
    }
    let found = find(interpreter, modules)?;
    if found.is_empty() {
        // A cache that cannot be written to only costs the next run a question.
        let _ = cache.remember(Area::Interpreters, key, &true);
    }
    Ok(found)
}

/// `None` where Python searches another directory too, as that may come to hold anything.
fn key(interpreter: &Interpreter, modules: &[String]) -> Option<Sha256> {
    let [site] = &interpreter.sites[..] else { return None };
    if modules.is_empty() || !python_path().is_empty() || interpreter.user_site.is_some() {
        return None;
    }
    let mut startup = BTreeMap::new();
    for entry in site.read_dir().ok()? {
        let path = entry.ok()?.path();
        if path.extension().is_some_and(|kind| kind == "pth") {
            startup.insert(path.clone(), std::fs::read_to_string(path).ok()?);
        }
    }
    let is_directory = |line: &str| !line.trim().is_empty() && !line.starts_with('#') && !line.starts_with("import ");
    if startup.values().flat_map(|text| text.lines()).any(is_directory) {
        return None;
    }
    let changed = site.metadata().ok()?.modified().ok()?;
    Some(Sha256::of(format!("unshadowed {:?} {modules:?} {changed:?} {startup:?}", interpreter.executable)))
}
