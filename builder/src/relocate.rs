//! Frees a build of the machine that made it: brings in the libraries that are not the system's, and points
//! every search path at `$ORIGIN`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Host, Name, Release, Result, SourceRoute, cuda, text};
use mlpkg_inspect::{Binary, Depth, Elf, is_library};
use mlpkg_system::{
    Reporter, copy,
    files::file_name,
    loader::{self, Loader, read_elf, write_search_path},
    python::Interpreter,
};

use crate::{job::FrameworkFiles, layout::Gathered};

/// One process has one copy of each of these, so they are the system's wherever the build found them.
const RUNTIMES: [&str; 11] = [
    "libc",
    "libm",
    "libdl",
    "librt",
    "libpthread",
    "libutil",
    "libmvec",
    "libresolv",
    "libstdc++",
    "libgcc_s",
    "libgomp",
];
const PADDING_LENGTH: usize = 200;

/// A folder that does not exist. Linked in as a search path, it leaves room for the real one.
pub(crate) fn padding() -> PathBuf {
    format!("{:_<PADDING_LENGTH$}", "/mlpkg-room-for-a-search-path").into()
}

/// What a build linked to, outside its own tree.
#[derive(Default)]
pub(crate) struct Outside<'a> {
    pub(crate) folders: Vec<PathBuf>,
    pub(crate) framework: Option<&'a FrameworkFiles>,
}

#[derive(Default)]
pub(crate) struct Relocated {
    /// The binaries that the build made, and those brought in, by their path in the result.
    pub(crate) own: Vec<(String, Binary)>,
    brought: Vec<(String, Binary)>,
    /// The real files behind `brought`.
    pub(crate) bundled: BTreeSet<PathBuf>,
    from_framework: BTreeSet<String>,
    /// Needed libraries that this machine does not have.
    pub(crate) missing: BTreeSet<String>,
}

impl Relocated {
    /// The Pythons that can load it. `python` is the one that the build ran.
    pub(crate) fn python_tag(&self, python: Option<&Interpreter>) -> Result<String> {
        let Some((module, _)) =
            self.own.iter().find(|(_, binary)| binary.as_elf().is_some_and(|elf| elf.is_python_module))
        else {
            return Ok("py3-none".to_owned());
        };
        let in_name = module.split_once(".cpython-").and_then(|(_, rest)| rest.split('-').next());
        let of_build = python.map(|python| format!("{}{}", python.version.part(0), python.version.part(1)));
        let abi = in_name.map(str::to_owned).or(of_build).ok_or_else(|| {
            Error::failed(format!("{module} is a Python module, and nothing tells for which Python"))
                .hint("have the spec's steps compile it for {python}")
        })?;
        Ok(format!("cp{}-cp{abi}", abi.trim_end_matches(char::is_alphabetic)))
    }

    pub(crate) fn describe(&self, mut release: Release, host: &Host) -> Release {
        release.facts = mlpkg_inspect::summarize(&[&self.own[..], &self.brought].concat());
        release.facts.needs.retain(|library| !self.from_framework.contains(library));
        release.platform.arch = Some(host.arch.clone());
        release
    }
}

/// Where each library of the result lies, or will lie beside it once installed.
fn folders_by_name<'a>(files: impl Iterator<Item = &'a Path>) -> BTreeMap<String, PathBuf> {
    let libraries = files.filter(|path| is_library(file_name(path)));
    libraries.filter_map(|path| Some((file_name(path).to_owned(), path.parent()?.to_owned()))).collect()
}

pub(crate) fn relocate(
    gathered: &mut Gathered,
    name: &Name,
    route: &SourceRoute,
    outside: &Outside<'_>,
    reporter: &dyn Reporter,
) -> Result<Relocated> {
    let root = &gathered.root;
    // A folder of its own, as two packages of one prefix may bring different libraries of one name.
    let bundle = root.join(route.python.as_ref().map_or(format!("lib/{name}"), |binding| match &binding.library_dir {
        Some(folder) => folder.to_string(),
        None => format!("{}.libs", binding.distribution.as_str().replace('-', "_")),
    }));
    let beside = outside.framework.iter().flat_map(|own| own.files.keys().chain(own.nvidia_libraries.keys()));
    let beside = Vec::from_iter(beside.map(|place| root.join(place)));
    let of_framework = folders_by_name(beside.iter().map(PathBuf::as_path));
    let entries = gathered.entries()?;
    let mut placed = folders_by_name(entries.iter().map(walkdir::DirEntry::path));
    let stays_outside = |library: &str| {
        let stem = library.split(".so").next().unwrap_or(library);
        cuda::is_driver_library(library)
            || RUNTIMES.contains(&stem)
            || route.recipe.system_libraries.iter().any(|name| name == stem)
    };

    let loader = Loader::for_program(None);
    let mut relocated = Relocated::default();
    let files = entries.iter().filter(|entry| entry.file_type().is_file());
    let mut queue: Vec<_> = files.map(|entry| (entry.path().to_owned(), None)).collect();
    // A library that is brought in comes with the folder for those that it needs in turn.
    while let Some((path, brought_into)) = queue.pop() {
        let is_own = brought_into.is_none();
        let mut bundle: PathBuf = brought_into.unwrap_or_else(|| bundle.clone());
        let name = text::join(path.strip_prefix(root)?.iter().map(|part| part.display()), "/");
        let Some(elf) = read_elf(&path, Depth::Kernels).context(|| format!("cannot read {name}"))? else { continue };
        let origin = gathered.origins.get(&path).unwrap_or(&path);
        let mut folders = BTreeSet::new();
        let mut wanted = Vec::new();
        for library in elf.needs.iter().filter(|library| !stays_outside(library)) {
            if let Some(folder) = placed.get(library) {
                folders.insert(folder.clone());
            } else if let Some(folder) = of_framework.get(library) {
                folders.insert(folder.clone());
                relocated.from_framework.insert(library.clone());
            } else if let Some(found) = loader.locate(library, origin, &elf, &outside.folders) {
                if !loader::is_the_systems(&found) {
                    folders.insert(bundle.clone());
                    wanted.extend(with_companions(found)?);
                }
            } else {
                relocated.missing.insert(library.clone());
            }
        }
        // A library that is brought in inherits the search path of the one that loads it.
        if !set_search_path(&path, &elf, &folders)? && is_own && !folders.is_empty() {
            // In a tree that was built elsewhere, the room may do for `$ORIGIN` alone.
            bundle = path.parent().unwrap_or(root).to_owned();
            wanted.extend(elf.needs.iter().filter_map(|library| Some(placed.get(library)?.join(library))));
            wanted.retain(|library| library.parent() != Some(&bundle));
            if !set_search_path(&path, &elf, &BTreeSet::new())? {
                write_search_path(&path, &elf, "/")?;
                let names = text::list(wanted.drain(..).map(|path| file_name(&path).to_owned()));
                if !names.is_empty() {
                    reporter.warn(&format!("{name} has no room for a search path, so the system must provide {names}"));
                }
            }
        }
        for from in wanted {
            let to = bundle.join(file_name(&from));
            if !to.exists() {
                placed.entry(file_name(&from).to_owned()).or_insert_with(|| bundle.clone());
                copy::copy_file(&from, &to)?;
                relocated.bundled.insert(fs::canonicalize(&from)?);
                gathered.origins.insert(to.clone(), gathered.origins.get(&from).cloned().unwrap_or(from));
                queue.push((to, Some(bundle.clone())));
            }
        }
        if is_own { &mut relocated.own } else { &mut relocated.brought }.push((name, elf.into()));
    }
    Ok(relocated)
}

/// A library, and those beside it that it opens by name as it works.
fn with_companions(library: PathBuf) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    if let Some((start, folder)) = cuda::companions_of(file_name(&library)).zip(library.parent()) {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = file_name(&path);
            if name.starts_with(start)
                && read_elf(&path, Depth::Linking)?.is_some_and(|elf| elf.soname.as_deref() == Some(name))
            {
                all.push(path);
            }
        }
    }
    all.push(library);
    Ok(all)
}

fn set_search_path(path: &Path, elf: &Elf, folders: &BTreeSet<PathBuf>) -> Result<bool> {
    let here = path.parent().unwrap_or(path);
    let others =
        folders.iter().filter(|folder| *folder != here).filter_map(|folder| pathdiff::diff_paths(folder, here));
    let list = others.fold("$ORIGIN".to_owned(), |list, folder| format!("{list}:$ORIGIN/{}", folder.display()));
    write_search_path(path, elf, &list)
}
