//! Makes a virtual environment for `--create`. It is staged like any other change, so its files are known one by one.

use std::{
    path::{MAIN_SEPARATOR, Path},
    process::Command,
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Result, Sha256};
use mlpkg_system::{Reporter, files, process};
use regex::bytes::Regex;

use super::{Interpreter, record};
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
    reporter: &dyn Reporter,
    fill: impl FnOnce(&Interpreter, &mut Transaction) -> Result<T>,
) -> Result<T> {
    let folder = std::path::absolute(folder)?;
    let mut transaction = Transaction::begin(&folder, reporter)?;
    // Another mlpkg may have made it while this one waited.
    if !is_free(&folder)? {
        return fill(&Interpreter::require(Some(&folder))?, &mut transaction);
    }
    reporter.status(&format!("Creating {} with Python {}", folder.display(), base.version));
    stage(&folder, base, &mut transaction)
        .context(|| format!("cannot create an environment at {}", folder.display()))?;
    let committed = Transaction::commit(&mut [&mut transaction])?;
    let filled = Interpreter::require(Some(&folder)).and_then(|interpreter| fill(&interpreter, &mut transaction));
    if filled.is_err() {
        // At worst an empty environment stays.
        let _ = transaction.take_back(&committed);
    }
    filled
}

fn stage(folder: &Path, base: &Interpreter, transaction: &mut Transaction) -> Result<()> {
    let mut command = Command::new(&base.executable);
    command.args(["-I", "-m", "venv"]).arg(format!("--prompt={}", files::file_name(&files::real(folder))));
    // Debian splits ensurepip off, and mlpkg manages without pip.
    command.args((!base.has_ensurepip).then_some("--without-pip")).arg(transaction.stage());
    process::output(&mut command)?;
    transaction.add_staged()?;
    relocate(transaction)
}

/// venv writes its own path into its settings and scripts. Only the end of that differs, so no quoting is disturbed.
fn relocate(transaction: &Transaction) -> Result<()> {
    let ending = format!("{MAIN_SEPARATOR}{WORK_FOLDER}{MAIN_SEPARATOR}{}", files::file_name(&transaction.stage()));
    let ending = Regex::new(&regex::escape(&ending))?;
    let staged = |is_wanted: fn(&Path) -> bool| {
        let paths = transaction.added().iter().filter(move |path| is_wanted(path));
        paths.map(|path| transaction.staged(path)).filter(|path| !path.is_symlink())
    };
    let row = |bytes: &[u8]| format!("{},{}", record::spell_hash(Sha256::of(bytes)), bytes.len());
    let mut rows = Vec::new();
    for path in staged(|path| path.components().count() <= 2) {
        let old = fs::read(&path)?;
        if ending.is_match(&old) {
            let new = ending.replace_all(&old, b"");
            fs::write(&path, &new)?;
            rows.push((row(&old), row(&new)));
        }
    }
    for path in staged(|path| path.ends_with("RECORD")) {
        let text = rows.iter().fold(fs::read_to_string(&path)?, |text, (old, new)| text.replace(old, new));
        fs::write(path, text)?;
    }
    Ok(())
}
