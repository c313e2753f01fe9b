//! Makes a virtual environment for `--create`, and takes it away again if the install fails.

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Context, Error, Result};
use mlpkg_registry::files;

use super::Interpreter;
use crate::{
    Reporter, process,
    transaction::{Transaction, WORK_FOLDER},
};

/// Present until the environment is whole, so that one left by `kill -9` is known to be ours to redo.
const UNFINISHED: &str = ".mlpkg-unfinished";

/// Whether `--create` has work to do at `folder`.
pub(crate) fn is_needed(folder: &Path) -> Result<bool> {
    if folder.join(UNFINISHED).exists() {
        return Ok(true);
    }
    if Interpreter::executable_of(folder).is_some() {
        return Ok(false);
    }
    if contents(folder)?.is_empty() {
        return Ok(true);
    }
    Err(Error::failed(format!("{} holds other files, and no Python", folder.display()))
        .hint("give --python a new or empty folder"))
}

fn contents(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = files::if_present(fs::read_dir(folder))?.into_iter().flatten();
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    Ok(paths.into_iter().filter(|path| !path.ends_with(WORK_FOLDER)).collect())
}

fn empty(folder: &Path) -> Result<()> {
    for path in contents(folder)?.into_iter().filter(|path| !path.ends_with(UNFINISHED)) {
        if path.symlink_metadata()?.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
    }
    Ok(())
}

/// Makes the environment and runs `fill` on it under one lock.
pub(crate) fn with_new_environment<T>(
    folder: &Path,
    base: &Interpreter,
    reporter: &dyn Reporter,
    fill: impl FnOnce(&Interpreter, &mut Transaction) -> Result<T>,
) -> Result<T> {
    let folder = std::path::absolute(folder)?;
    let new_folders: Vec<&Path> = folder.ancestors().take_while(|path| !path.exists()).collect();
    let result = (|| {
        let mut transaction = Transaction::begin(&folder, reporter)?;
        // Another mlpkg may have made it while this one waited.
        if !is_needed(&folder)? {
            return fill(&Interpreter::require(Some(&folder))?, &mut transaction);
        }
        reporter.status(&format!("Creating {} with Python {}", folder.display(), base.version));
        let marker = folder.join(UNFINISHED);
        let result = make(&folder, &marker, base).and_then(|interpreter| fill(&interpreter, &mut transaction));
        if result.is_err() {
            let _ = fs::write(&marker, "");
            let _ = empty(&folder).map(|()| fs::remove_file(marker));
        }
        result
    })();
    if result.is_err() {
        let _ = new_folders.into_iter().try_for_each(std::fs::remove_dir);
    }
    result
}

fn make(folder: &Path, marker: &Path, base: &Interpreter) -> Result<Interpreter> {
    fs::write(marker, "")?;
    empty(folder)?;
    let mut command = std::process::Command::new(&base.executable);
    // Debian splits ensurepip off, and mlpkg manages without pip.
    command.args(["-I", "-m", "venv"]).args((!base.has_ensurepip).then_some("--without-pip")).arg(folder);
    process::output(&mut command).context(|| format!("cannot create an environment at {}", folder.display()))?;
    fs::remove_file(marker)?;
    Interpreter::require(Some(folder))
}
