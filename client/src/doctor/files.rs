//! The files of a place, and what their names tell.

use std::path::{Path, PathBuf};

use mlpkg_index::Result;
use mlpkg_inspect::{Binary, is_library};
use mlpkg_system::{
    files::{file_name, real},
    interrupt,
};

/// Without its folder, and for a DLL without its letter case.
pub(super) fn base_name(library: &str) -> String {
    let name = library.rsplit('/').next().unwrap_or(library);
    Some(name.to_lowercase()).filter(|lower| lower.ends_with(".dll")).unwrap_or_else(|| name.to_owned())
}

/// Files, and links to them.
pub(super) fn files_under(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let entries = walkdir::WalkDir::new(folder).max_depth(depth).sort_by_file_name().into_iter().filter_map(Result::ok);
    entries.filter(|entry| entry.path().is_file()).map(|entry| interrupt::check().map(|()| entry.into_path())).collect()
}

/// Without the `..` of a search path, and still under its own name if it is a link.
pub(super) fn tidy(path: &Path) -> PathBuf {
    path.parent().map_or_else(|| path.to_owned(), |folder| real(folder).join(file_name(path)))
}

/// By its name, unless it is one of the linker's scripts that go by such names.
pub(super) fn is_meant_to_load(path: &Path) -> bool {
    let name = file_name(path).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_script =
        |bytes: Vec<u8>| ["INPUT", "GROUP"].iter().any(|word| String::from_utf8_lossy(&bytes).contains(word));
    is_library(name)
        && !name.contains(".so.")
        && !name.starts_with("._")
        && !mlpkg_system::user_file::read(path).is_ok_and(is_script)
}

pub(super) fn is_python_module(path: &Path) -> bool {
    [".cpython-", ".abi3."].iter().any(|mark| file_name(path).contains(mark))
}

/// Where a wheel keeps the libraries of the package that `path` lies in.
pub(super) fn bundled_beside(path: &Path) -> Result<Vec<PathBuf>> {
    let folders = path.ancestors().map(|folder| folder.with_file_name(format!("{}.libs", file_name(folder))));
    Ok(folders.map(|folder| files_under(&folder, 1)).collect::<Result<Vec<_>>>()?.concat())
}

pub(super) fn is_program(path: &Path, binary: &Binary) -> bool {
    !is_library(file_name(path)) && binary.as_elf().is_some_and(|elf| elf.soname.is_none())
}
