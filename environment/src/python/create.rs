//! Makes a virtual environment for `--create`. It is staged like any other change, so its files are known one by one.

use std::{
    path::{MAIN_SEPARATOR, Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_index::{Context, Dotted, Error, RelativePath, Result};
use mlpkg_sources::{Cache, Sources, cache::Tree};
use mlpkg_system::{
    Reporter, files, process,
    python::{Interpreter, foreign},
};
use regex::bytes::Regex;

use super::layout::Stager;
use crate::{Transaction, WORK_FOLDER};

/// Whether `--create` has work to do at `folder`.
pub fn is_needed(folder: &Path, reporter: &dyn Reporter) -> Result<bool> {
    Transaction::settle(folder, reporter)?;
    match is_free(folder) {
        // Another mlpkg is making it just now. The answer under the lock is the one that counts.
        Err(_) if folder.join(WORK_FOLDER).exists() => Ok(true),
        answer => answer,
    }
}

fn is_free(folder: &Path) -> Result<bool> {
    if Interpreter::executable_of(folder).is_some() {
        return Ok(false);
    }
    for entry in files::if_present(fs::read_dir(folder))?.into_iter().flatten() {
        if entry?.file_name() != WORK_FOLDER {
            return Err(Error::failed(format!("{} holds other files, and no Python", folder.display()))
                .hint("give --python a new or empty folder"));
        }
    }
    Ok(true)
}

/// Makes the environment and runs `fill` on it under one lock. If that fails, the files that were made go again.
pub fn with_new_environment<T>(
    folder: &Path,
    base: &Interpreter,
    sources: &Sources<'_>,
    fill: impl FnOnce(&Interpreter, &mut Transaction) -> Result<T>,
) -> Result<T> {
    let reporter = sources.reporter;
    let folder = std::path::absolute(folder)?;
    let mut transaction = Transaction::begin(&folder, reporter)?;
    // Another mlpkg may have made it while this one waited.
    if !is_free(&folder)? {
        return fill(&Interpreter::require(Some(&folder))?, &mut transaction);
    }
    reporter.status(&format!("Creating {} with Python {}", folder.display(), base.version));
    stage(&folder, base, sources, &mut transaction)
        .context(|| format!("cannot create an environment at {}", folder.display()))?;
    let committed = Transaction::commit(&mut [&mut transaction])?;
    let filled = Interpreter::require(Some(&folder)).and_then(|interpreter| fill(&interpreter, &mut transaction));
    if filled.is_err() {
        // At worst an empty environment stays.
        let _ = transaction.take_back(&committed);
    }
    filled
}

fn stage(folder: &Path, base: &Interpreter, sources: &Sources<'_>, transaction: &mut Transaction) -> Result<()> {
    let mut command = Command::new(&base.executable);
    command.args(["-I", "-S", "-m", "venv", "--without-pip"]);
    command.arg(format!("--prompt={}", files::file_name(&files::real(folder)))).arg(transaction.stage());
    process::output(&mut command)?;
    transaction.add_staged()?;
    // Debian splits ensurepip off, and mlpkg manages without pip.
    let seeds = if base.has_ensurepip { seeds_of(base) } else { Vec::new() };
    let mut staged = Interpreter::require(Some(&transaction.stage()))?;
    relocate(transaction)?;

    staged.executable = files::real(folder).join(staged.executable.strip_prefix(transaction.stage())?);
    let cache = sources.cache()?;
    let stager = Stager { interpreter: &staged, cache, reporter: sources.reporter };
    for wheel in seeds {
        let (hash, _) = files::hash(&wheel)?;
        let mut tree = cache.tree(hash).map_or_else(|| cache.unpack(&wheel, files::file_name(&wheel), hash), Ok)?;
        name_pip_for(&base.version, &mut tree, cache)?;
        stager.stage(transaction, &tree, &[], None)?;
        transaction.place_cached(cache)?;
        cache.back_up(&[hash]);
    }
    Ok(())
}

/// The wheels that `ensurepip` would install. It takes seconds over that.
fn seeds_of(base: &Interpreter) -> Vec<PathBuf> {
    let Some(pip) = base.bundled_pips.first() else { return Vec::new() };
    let mut seeds = vec![pip.clone()];
    if base.version < Dotted::new(&[3, 12]) {
        let mut beside = files::parent(pip).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        seeds.extend(beside.find(|path| files::file_name(path).starts_with("setuptools-")));
    }
    seeds
}

/// pip's wheel names a command for the Python that built it, as in `pip3.10`, and leaves it to the installer to mend that.
fn name_pip_for(python: &Dotted, tree: &mut Tree, cache: &Cache) -> Result<()> {
    let is_pips = |path: &RelativePath| path.as_str().starts_with("pip-") && path.file_name() == "entry_points.txt";
    if let Some((_, file)) = tree.files.iter_mut().find(|(path, _)| is_pips(path)) {
        let listed = String::from_utf8(cache.read(file)?)?;
        let Some(main) = listed.lines().find_map(|line| line.strip_prefix("pip =")) else { return Ok(()) };
        let names = ["pip".to_owned(), "pip3".to_owned(), format!("pip{}", foreign::series(python))];
        *file = cache
            .store_text(format!("[console_scripts]\n{}", names.map(|name| format!("{name} ={main}\n")).concat()))?;
    }
    Ok(())
}

/// venv writes its own path into its settings and scripts. Only the end of that differs, so no quoting is disturbed.
fn relocate(transaction: &Transaction) -> Result<()> {
    let ending = format!("{MAIN_SEPARATOR}{WORK_FOLDER}{MAIN_SEPARATOR}{}", files::file_name(&transaction.stage()));
    let ending = Regex::new(&regex::escape(&ending))?;
    let near_top = transaction.added().iter().filter(|path| path.components().count() <= 2);
    for path in near_top.map(|path| transaction.staged(path)).filter(|path| !path.is_symlink()) {
        let old = fs::read(&path)?;
        if ending.is_match(&old) {
            fs::write(&path, ending.replace_all(&old, b""))?;
        }
    }
    Ok(())
}
