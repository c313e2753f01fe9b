//! `paths`, and the quoting that each build tool needs.

use std::path::PathBuf;

use mlpkg_client::paths::{self, Paths};
use mlpkg_index::{Error, Result, text};
use mlpkg_sources::Sources;
use mlpkg_system::Reporter;

use crate::{
    args::{PathsArgs, PathsFormat},
    terminal::{Terminal, facts},
};

pub(super) fn show(args: PathsArgs, terminal: &Terminal) -> Result<()> {
    let found = paths::paths(&Sources::new(terminal, true)?, &args.environment.into(), &args.name, args.debug)?;
    let is_for_java = |format| matches!(format, PathsFormat::Classpath | PathsFormat::Maven);
    if args.format.is_some_and(|format| is_for_java(format) == found.classpath.is_empty()) {
        let (has, formats) = if found.classpath.is_empty() {
            ("no", "cflags, libs, shell, cmake or makevars")
        } else {
            ("only", "classpath or maven")
        };
        return Err(Error::usage(format!("{} has {has} jars", found.name)).hint(format!("give --format {formats}")));
    }
    terminal.result(&found, || args.format.map_or_else(|| describe(&found), |format| for_tool(&found, format)))?;
    for warning in &found.warnings {
        terminal.warn(warning);
    }
    Ok(())
}

/// One word to a POSIX shell. A plain one stays bare, so that `$(mlpkg paths …)` needs no `eval`.
fn shell_word(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_./:,+=@%-".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn shell_words(words: &[String]) -> String {
    text::join(words.iter().map(|word| shell_word(word)), " ")
}

fn cmake_word(word: &str) -> String {
    let escaped = word.replace('\\', "/").replace('"', "\\\"").replace('$', "\\$").replace(';', "\\;");
    format!("\"{escaped}\"")
}

fn texts(paths: &[PathBuf]) -> Vec<String> {
    paths.iter().map(|path| path.display().to_string()).collect()
}

fn classpath(found: &Paths) -> String {
    texts(&found.classpath).join(if cfg!(windows) { ";" } else { ":" })
}

fn describe(found: &Paths) -> Vec<String> {
    let mut rows = vec![("package", Some(format!("{} {}+{}", found.name, found.version, found.variant)))];
    for (label, paths) in [("include", &found.include_dirs), ("library", &found.libraries)] {
        rows.extend(texts(paths).into_iter().map(|path| (label, Some(path))));
    }
    rows.extend([
        ("C++", found.cxx_standard.map(|year| format!("{year} or newer"))),
        ("cflags", Some(shell_words(&found.cflags))),
        ("libs", Some(shell_words(&found.libs))),
        ("CMake", found.cmake_dir.as_ref().map(|path| path.display().to_string())),
        ("pkg-config", found.pkg_config_dir.as_ref().map(|path| path.display().to_string())),
        ("classpath", Some(classpath(found))),
    ]);
    let heading = (!found.classpath.is_empty()).then(|| "\nThe same jars for a pom.xml:".to_owned());
    facts(rows).into_iter().chain(heading).chain(found.maven_dependencies.clone()).collect()
}

fn for_tool(found: &Paths, format: PathsFormat) -> Vec<String> {
    let cflags = shell_words(&found.cflags);
    let libs = shell_words(&found.libs);
    // A variable cannot start with a digit.
    let name = found.name.as_str().to_uppercase().replace('-', "_");
    let name = if name.starts_with(char::is_numeric) { format!("_{name}") } else { name };
    let includes = texts(&found.include_dirs);
    let folders = texts(&found.library_dirs);
    match format {
        PathsFormat::Classpath => vec![classpath(found)],
        PathsFormat::Maven => found.maven_dependencies.clone(),
        PathsFormat::Cflags => vec![cflags],
        PathsFormat::Libs => vec![libs],
        PathsFormat::Shell => {
            let values = [
                ("INCLUDE_PATH", includes.join(":")),
                ("LIBRARY_PATH", folders.join(":")),
                ("CFLAGS", cflags),
                ("LIBS", libs),
            ];
            values.iter().map(|(key, value)| format!("export {name}_{key}={}", shell_word(value))).collect()
        }
        PathsFormat::Cmake => {
            let is_option = |flag: &&String| flag.starts_with("-Wl,--");
            let libraries =
                found.libs.iter().filter(|flag| flag.starts_with("-l") || is_option(flag)).cloned().collect();
            let lists = [
                ("INCLUDE_DIRS", includes),
                ("LIBRARY_DIRS", folders),
                ("DEFINITIONS", found.defines.clone()),
                ("LIBRARIES", libraries),
            ];
            lists
                .iter()
                .map(|(key, list)| {
                    format!("set({name}_{key} {})", text::join(list.iter().map(|word| cmake_word(word)), " "))
                })
                .collect()
        }
        PathsFormat::Makevars => {
            let for_make = |flags: String| flags.replace('$', "$$").replace('#', "\\#");
            let standard = found.cxx_standard.map(|year| format!("CXX_STD = CXX{year}"));
            let flags = [format!("PKG_CPPFLAGS += {}", for_make(cflags)), format!("PKG_LIBS += {}", for_make(libs))];
            standard.into_iter().chain(flags).collect()
        }
    }
}
