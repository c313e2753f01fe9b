//! `mlpkg module`: a file for Lmod or Environment Modules that puts environments on a user's paths.

use std::path::{Path, PathBuf};

use mlpkg_environment::{Destinations, Kind};
use mlpkg_index::{Error, Result};
use mlpkg_sources::Sources;
use mlpkg_system::{files, owned, user_file};

use crate::installed;

const MARK: &str = "Written by `mlpkg module`.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Lua,
    Tcl,
}

enum Step {
    Describe(String),
    Prepend(&'static str, PathBuf),
    Set(&'static str, PathBuf),
}

impl Language {
    /// In neither does anything in it count as code.
    fn quoted(self, text: &str) -> String {
        let special = if self == Self::Lua { "\\\"" } else { "\\\"$[]{}" };
        let mut quoted = String::from('"');
        for letter in text.replace(char::is_control, " ").chars() {
            if special.contains(letter) {
                quoted.push('\\');
            }
            if self == Self::Tcl && !letter.is_ascii() {
                // Lmod reads a Tcl file as Latin-1.
                quoted.extend(letter.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
            } else {
                quoted.push(letter);
            }
        }
        quoted + "\""
    }

    fn line(self, step: &Step) -> String {
        let path = |path: &Path| self.quoted(&path.to_string_lossy());
        match (self, step) {
            (Self::Lua, Step::Describe(text)) => format!("whatis({})", self.quoted(text)),
            (Self::Lua, Step::Prepend(name, folder)) => format!("prepend_path(\"{name}\", {})", path(folder)),
            (Self::Lua, Step::Set(name, folder)) => format!("setenv(\"{name}\", {})", path(folder)),
            (Self::Tcl, Step::Describe(text)) => format!("module-whatis {}", self.quoted(text)),
            (Self::Tcl, Step::Prepend(name, folder)) => format!("prepend-path {name} {}", path(folder)),
            (Self::Tcl, Step::Set(name, folder)) => format!("setenv {name} {}", path(folder)),
        }
    }
}

/// It sets no `LD_LIBRARY_PATH`: mlpkg's libraries find each other, and other programs are not to get them.
pub fn modulefile(sources: &Sources<'_>, destinations: &Destinations, language: Language) -> Result<String> {
    let mut steps = Vec::new();
    for entry in installed::list(sources, destinations)? {
        if let Some(variant) = &entry.variant {
            steps.push(Step::Describe(format!("{} {}+{variant}", entry.name, entry.version)));
        }
    }
    if destinations.has_python() {
        let python = installed::python::open(sources, destinations.python.as_deref())?;
        steps.push(Step::Prepend("PATH", files::parent(&python.executable).to_owned()));
        let is_venv = python.prefix.join("pyvenv.cfg").exists();
        steps.push(Step::Set(if is_venv { "VIRTUAL_ENV" } else { "MLPKG_PYTHON" }, python.prefix));
    }
    for folder in destinations.existing_folders(sources.reporter)? {
        let root = folder.root();
        if folder.kind() == Kind::R {
            steps.push(Step::Prepend("R_LIBS", root.to_owned()));
            continue;
        }
        steps.push(Step::Prepend("PATH", root.join("bin")));
        steps.push(Step::Prepend("CMAKE_PREFIX_PATH", root.to_owned()));
        steps.push(Step::Prepend("PKG_CONFIG_PATH", root.join("lib/pkgconfig")));
    }
    for step in &steps {
        if let Step::Prepend(_, folder) = step
            && folder.to_str().is_none_or(|text| text.contains(char::is_control) || text.contains(':') && cfg!(unix))
        {
            return Err(Error::usage(format!("{} cannot stand in a search path", folder.display())).hint("move it"));
        }
        // Lmod turns a Tcl file into Lua, and escapes nothing as it does.
        if let Step::Prepend(_, folder) | Step::Set(_, folder) = step
            && language == Language::Tcl
            && folder.to_string_lossy().contains(['"', '\\'])
        {
            return Err(Error::usage(format!("Lmod would misread {} in a Tcl file", folder.display()))
                .hint("add --format lua, or move it to a path with no quote or backslash"));
        }
    }
    let header = if language == Language::Lua { "--" } else { "#%Module1.0\n#" };
    let lines = steps.iter().map(|step| language.line(step) + "\n");
    Ok(format!("{header} {MARK}\n{}", String::from_iter(lines)))
}

/// A site's own module file is not replaced.
pub fn write(file: &Path, text: &str) -> Result<()> {
    owned::require_replaceable(file, |old| Ok(String::from_utf8_lossy(&user_file::read(old)?).contains(MARK)))?;
    user_file::rewrite(file, text.as_bytes())
}
