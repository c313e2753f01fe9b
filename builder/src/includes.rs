//! Brings along the headers of other projects that a build's own headers include.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use fs_err as fs;
use mlpkg_index::{RelativePath, Result};
use mlpkg_system::copy;
use regex::bytes::Regex;

static INCLUDE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]"#).expect("the pattern is valid"));

/// Copies into `to` what the headers under `own` reach in `outside`. Every branch of an `#if` counts, as the user's
/// compiler may take another. What `to` already holds is taken to be whole.
pub(crate) fn bring(own: &Path, to: &Path, outside: &[PathBuf]) -> Result<()> {
    let headers = walkdir::WalkDir::new(own).into_iter().filter_entry(|entry| entry.path() != to).flatten();
    // Each with the folder of `to` that its neighbours belong in.
    let mut queue: Vec<(PathBuf, PathBuf)> =
        headers.filter(|entry| entry.file_type().is_file()).map(|entry| (entry.into_path(), PathBuf::new())).collect();
    while let Some((header, folder)) = queue.pop() {
        for found in INCLUDE.captures_iter(&fs::read(header)?) {
            let name = String::from_utf8_lossy(&found[1]);
            let places = [folder.join(&*name), PathBuf::from(&*name)].into_iter().filter_map(|path| inside(&path));
            let mut copies = places.flat_map(|path| outside.iter().map(move |root| (root.join(&path), path.clone())));
            if let Some((from, path)) = copies.find(|(from, _)| from.is_file())
                && !own.join(&path).exists()
                && !to.join(&path).exists()
            {
                copy::copy_file(&from, &to.join(&path))?;
                queue.push((from, Path::new(path.as_str()).with_file_name("")));
            }
        }
    }
    Ok(())
}

/// `path` with each `..` taken out, unless it leaves its folder.
fn inside(path: &Path) -> Option<RelativePath> {
    let mut parts = Vec::new();
    for part in path.to_str()?.split(['/', '\\']).filter(|part| *part != ".") {
        if part == ".." { _ = parts.pop()? } else { parts.push(part) }
    }
    parts.join("/").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_reached_is_brought() {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("own/demo/a.h", "#include <stdio.h>\n#include \"demo/b.h\"\n#if 0\n # include <log/log.h>\r\n#endif"),
            ("own/demo/b.h", "#include <../secret.h>"),
            ("outside/demo/b.h", ""),
            ("outside/log/log.h", "#include \"level.h\"\n#include \"../top.h\""),
            ("outside/log/level.h", "#include <log/log.h>"),
            ("outside/log/unused.h", ""),
            ("outside/top.h", ""),
            ("secret.h", ""),
        ];
        let at = |path: &str| folder.path().join(path);
        for (path, text) in &files {
            mlpkg_system::files::write_atomically(&at(path), text.as_bytes()).unwrap();
        }
        bring(&at("own"), &at("own/third"), &[at("outside")]).unwrap();
        let brought = walkdir::WalkDir::new(at("own/third")).sort_by_file_name().into_iter().flatten();
        let brought: Vec<_> = brought.map(walkdir::DirEntry::into_path).filter(|path| path.is_file()).collect();
        assert_eq!(brought, ["log/level.h", "log/log.h", "top.h"].map(|path| at("own/third").join(path)));
    }
}
