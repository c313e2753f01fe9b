//! `mlpkg paths`: where an installed package's headers and libraries lie, and the flags that use them.

use std::path::{Path, PathBuf};

use mlpkg_environment::{
    Destinations, Kind, ResolvedPackage,
    python::Site,
    sdk::{self, Interface},
};
use mlpkg_index::{Error, Name, RelativePath, Result, hint, text};
use mlpkg_sources::{Sources, download::maven};
use serde::Serialize;

use crate::installed::{folder, python};

#[derive(Debug, Serialize)]
pub struct Paths {
    pub name: Name,
    pub version: String,
    pub variant: String,
    pub target: Kind,
    pub include_dirs: Vec<PathBuf>,
    pub library_dirs: Vec<PathBuf>,
    /// The core first.
    pub libraries: Vec<PathBuf>,
    pub defines: Vec<String>,
    pub cxx_standard: Option<u8>,
    pub cflags: Vec<String>,
    pub libs: Vec<String>,
    pub cmake_dir: Option<PathBuf>,
    pub pkg_config_dir: Option<PathBuf>,
    pub classpath: Vec<PathBuf>,
    /// The same jars, as `<dependency>` elements that bring nothing else.
    pub maven_dependencies: Vec<String>,
    pub warnings: Vec<String>,
}

fn maven_dependencies(resolved: &ResolvedPackage) -> Vec<String> {
    let nothing_else = "<exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>";
    let own = resolved.release.java.iter().flat_map(|java| &java.coordinates);
    own.take(resolved.closure.len() + 1)
        .map(|purl| format!("<dependency>{}{nothing_else}</dependency>", maven::elements(purl).concat()))
        .collect()
}

impl Paths {
    fn new(resolved: &ResolvedPackage, target: Kind, root: &Path, interface: &Interface) -> Self {
        let under_root = |paths: &[RelativePath]| paths.iter().map(|path| root.join(path)).collect();
        let name = &resolved.name;
        let text = root.to_string_lossy();
        let in_prefix =
            |folder: String| (target == Kind::Prefix && interface.jars.is_empty()).then(|| root.join(folder));
        let no_headers = format!(
            "{name} has no headers here; `{}` brings them",
            hint::Command::new("install", [format!("{name}@{}", resolved.release.build())])
                .with([hint::option("prefix", "sdk")])
        );
        Self {
            name: name.clone(),
            version: resolved.release.version.to_string(),
            variant: resolved.release.variant.to_string(),
            target,
            include_dirs: under_root(&interface.include),
            library_dirs: interface.library_dirs().into_iter().map(|folder| root.join(folder)).collect(),
            libraries: under_root(&interface.libraries),
            defines: interface.defines.iter().map(ToString::to_string).collect(),
            cxx_standard: interface.standard,
            cflags: interface.compile_flags(&text),
            libs: interface.link_flags(&text, &text),
            cmake_dir: in_prefix(format!("lib/cmake/{name}")),
            pkg_config_dir: in_prefix("lib/pkgconfig".to_owned()),
            classpath: under_root(&interface.jars),
            maven_dependencies: maven_dependencies(resolved),
            warnings: (interface.include.is_empty() && interface.jars.is_empty())
                .then_some(no_headers)
                .into_iter()
                .collect(),
        }
    }
}

/// Where a prefix has both builds, `debug` picks the debug one.
pub fn paths(sources: &Sources<'_>, destinations: &Destinations, name: &Name, debug: bool) -> Result<Paths> {
    let found = match (&destinations.existing_folders(sources.reporter)?[..], destinations.has_python()) {
        ([], _) => in_python(sources, destinations.python.as_deref(), name)?,
        ([only], false) => {
            let receipts = folder::named(&**only, std::slice::from_ref(name))?;
            let best = receipts.iter().max_by_key(|receipt| receipt.package.release.variant.debug == debug);
            let best = best.ok_or_else(|| Error::failed(format!("{name} is not installed")))?;
            Paths::new(&best.package, only.kind(), only.root(), &best.interface)
        }
        _ => {
            return Err(
                Error::usage("`paths` answers for one environment").hint("name one of --python, --r-lib and --prefix")
            );
        }
    };
    if debug && !found.variant.split('-').any(|token| token == "debug") {
        return Err(Error::failed(format!("the {name} that is installed there is not a debug build"))
            .hint(format!("if `mlpkg info {name}` lists one, install {name}+{}-debug", found.variant)));
    }
    Ok(found)
}

fn in_python(sources: &Sources<'_>, environment: Option<&Path>, name: &Name) -> Result<Paths> {
    let interpreter = python::open(sources, environment)?;
    let site = Site::read(&interpreter)?;
    let found = python::installed_by_mlpkg(&site, name)?;
    if found.has_damaged_receipt {
        return Err(Error::failed(format!("the receipt of {name} is damaged"))
            .hint(format!("`{}` mends it", hint::Command::mend([]))));
    }
    let resolved = found
        .resolved()
        .ok_or_else(|| Error::failed(format!("{name} is an ordinary dependency, of which mlpkg knows no paths")))?;
    let in_site = |path: &PathBuf| {
        text::join(path.strip_prefix(found.site()).ok()?.iter().map(|part| part.display()), "/").parse().ok()
    };
    let files: Vec<RelativePath> = found.files()?.iter().filter_map(in_site).collect();
    let core = sdk::find_core(resolved, files.iter())?;
    let (native, _) = sdk::measure(resolved, &found.site().join(&core))?;
    let roots: Vec<RelativePath> =
        native.headers.iter().filter(|headers| headers.in_wheel).flat_map(|headers| headers.from.clone()).collect();
    let interface =
        Interface { needs_driver: resolved.needs_driver(), ..Interface::new(&native, &core, files.iter(), &roots)? };
    Ok(Paths::new(resolved, Kind::Python, found.site(), &interface))
}
