//! An editable project is compiled in its own directory, and its wheel only points there.

use std::{path::Path, process::Command};

use fs_err as fs;
use mlpkg_index::{Result, Variant};
use mlpkg_inspect::{Binary, Depth, is_library};
use mlpkg_system::{files::file_name, loader::read_elf, python::Interpreter};

use super::project::BuildSystem;
use crate::{checkout::Editable, extension::files::is_source, product};

impl Editable {
    /// To be run in the project's directory.
    pub(crate) fn command(&self, python: &Interpreter, wheels: &Path) -> Command {
        let BuildSystem { build_backend, backend_path, .. } = &self.build_system;
        let mut command = Command::new(&python.executable);
        command.args(["-c", include_str!("scripts/editable.py")]).arg(wheels);
        command.arg(build_backend.as_deref().unwrap_or("setuptools.build_meta:__legacy__")).args(backend_path);
        command
    }

    pub(crate) fn check_kernels(&self, variant: &Variant, folder: &Path) -> Result<()> {
        let mut made = Vec::<(String, Binary)>::new();
        let walk = walkdir::WalkDir::new(folder).min_depth(1).into_iter().filter_entry(|entry| is_source(entry.path()));
        for entry in walk.flatten().filter(|entry| entry.file_type().is_file() && is_library(file_name(entry.path()))) {
            if fs::metadata(entry.path())?.modified()? >= self.begun {
                let name = file_name(entry.path()).to_owned();
                made.extend(read_elf(entry.path(), Depth::Kernels)?.map(|elf| (name, elf.into())));
            }
        }
        product::check_kernels(variant, &made)
    }
}
