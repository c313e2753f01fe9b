//! Copies of files and trees, and links between them.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use fs_err as fs;
use mlpkg_index::Result;

use crate::{access::set_mode, interrupt, owned};

pub fn make_parent(path: &Path) -> Result<()> {
    Ok(path.parent().map(fs::create_dir_all).transpose().map(drop)?)
}

/// Copies a file or a folder, following links. One that leads nowhere is left out.
pub fn copy_tree(
    from: &Path,
    to: &Path,
    keep: impl Fn(&Path) -> bool,
    mut on_file: impl FnMut(PathBuf, PathBuf),
) -> Result<()> {
    for entry in walkdir::WalkDir::new(from).follow_links(true).into_iter().filter_entry(|entry| keep(entry.path())) {
        interrupt::check()?;
        let entry = match entry {
            Err(error) if error.path().is_some_and(|path| path.is_symlink()) => continue,
            other => other?,
        };
        if entry.file_type().is_file() {
            let to: PathBuf = to.join(entry.path().strip_prefix(from)?).components().collect();
            copy_file(entry.path(), &to)?;
            on_file(entry.into_path(), to);
        }
    }
    Ok(())
}

pub fn set_modified(path: &Path, time: SystemTime) -> Result<()> {
    // Unix asks only that the file be ours, and a linked one is read-only.
    Ok(fs::OpenOptions::new().read(true).write(cfg!(windows)).open(path)?.file().set_modified(time)?)
}

pub fn is_executable(path: &Path) -> bool {
    #[cfg(unix)]
    return path.metadata().is_ok_and(|found| std::os::unix::fs::MetadataExt::mode(&found) & 0o111 != 0);
    #[cfg(not(unix))]
    path.extension().is_some_and(|kind| kind == "exe")
}

/// The copy can be written to, whether or not the original can.
pub fn copy_file(from: &Path, to: &Path) -> Result<()> {
    make_parent(to)?;
    owned::remove(to)?;
    fs::copy(from, to)?;
    set_mode(to, if is_executable(from) { 0o755 } else { 0o644 })
}

/// Makes `at` a relative link to `target`. Windows gets a copy, as links there take a privilege.
pub fn link(target: &Path, at: &Path) -> Result<()> {
    #[cfg(unix)]
    {
        let real_folder = at.parent().map(fs::canonicalize).transpose()?;
        let relative =
            at.parent().filter(|folder| real_folder.as_deref() == Some(folder) || target.starts_with(folder));
        let relative = relative.and_then(|folder| pathdiff::diff_paths(target, folder));
        Ok(fs::os::unix::fs::symlink(relative.as_deref().unwrap_or(target), at)?)
    }
    #[cfg(not(unix))]
    copy_tree(target, at, |_| true, |_, _| {})
}
