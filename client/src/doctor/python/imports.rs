//! What importing a package imports in turn, as far as its source tells.

use std::{
    collections::{BTreeSet, HashSet},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

static STATEMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^([ \t]*)(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]+(\([^)]*\)|.*)")
        .expect("the pattern is valid")
});

#[derive(Default)]
pub(super) struct Imports {
    /// The other packages that are always imported, which is to say without an indent.
    pub(super) packages: BTreeSet<String>,
    /// Its code speaks of NVIDIA's wheels, and so is taken to load their libraries.
    pub(super) names_nvidia: bool,
}

/// Follows the imports of a distribution's top modules, and of those beside a library, which may be what loads it.
pub(super) fn of(site: &Path, files: &[PathBuf], libraries: &[PathBuf]) -> Imports {
    let modules = HashSet::<&Path>::from_iter(
        files.iter().map(PathBuf::as_path).filter(|path| path.extension() == Some("py".as_ref())),
    );
    let folders = HashSet::<&Path>::from_iter(libraries.iter().filter_map(|path| path.parent()).chain([site]));
    let is_start = |path: &&Path| {
        let folder = path.parent().unwrap_or(site);
        folders.contains(folder) || (path.ends_with("__init__.py") && folder.parent() == Some(site))
    };
    let mut queue = Vec::from_iter(modules.iter().copied().filter(is_start));
    let mut seen = HashSet::<&Path>::from_iter(queue.clone());
    let mut imports = Imports::default();
    while let Some(module) = queue.pop() {
        let Ok(source) = fs_err::read_to_string(module) else { continue };
        imports.names_nvidia |= source.contains("nvidia");
        for statement in STATEMENT.captures_iter(&source) {
            let dots = statement.get(2).map_or(0, |dots| dots.len());
            let base = if dots == 0 { site } else { module.ancestors().nth(dots).unwrap_or(site) };
            let from = statement.get(3).map_or("", |from| from.as_str());
            for name in statement[4].split([',', '(', ')', '\n']).filter_map(|part| part.split_whitespace().next()) {
                let parts = Vec::from_iter(from.split('.').chain(name.split('.')).filter(|part| !part.is_empty()));
                if dots == 0 && statement[1].is_empty() {
                    imports.packages.extend(parts.first().map(|top| (*top).to_owned()));
                }
                let mut path = base.to_owned();
                for part in parts {
                    path.push(part);
                    let forms = [path.with_extension("py"), path.join("__init__.py")];
                    let own = forms.iter().filter_map(|form| modules.get(form.as_path()).copied());
                    queue.extend(own.filter(|own| seen.insert(own)));
                }
            }
        }
    }
    imports
}
