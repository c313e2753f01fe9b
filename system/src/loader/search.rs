//! Where each system's loader looks for a library, and in which order.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    rc::Rc,
    sync::LazyLock,
};

use mlpkg_index::Os;
use mlpkg_inspect::Binary;

use super::{Loader, Node};
use crate::{files::file_name, process};

pub(super) const DEFAULT_FOLDERS: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

/// The loader's cache, as `ldconfig` prints it.
static CACHED: LazyLock<Vec<(String, PathBuf)>> = LazyLock::new(read_cache);

type Opened = (PathBuf, Rc<Binary>);

impl Loader {
    /// The file, and the importer's own copy where the user's search path hides that. `searched` gets the folders.
    pub(super) fn search(
        &self,
        library: &str,
        importer: &Node,
        root: &Path,
        searched: &mut Vec<PathBuf>,
    ) -> Option<(PathBuf, Rc<Binary>, Option<PathBuf>)> {
        let folder_of = |file: &Path| file.parent().map(Path::to_owned);
        let (name, before, after) = match &*importer.binary {
            // A name with a slash is a path, and is not searched for.
            Binary::Elf(_) if library.contains('/') => {
                return expand(&importer.path, &[library.to_owned()])
                    .into_iter()
                    .find_map(|path| Some((path.clone(), self.open(&path)?, None)));
            }
            Binary::Elf(elf) => {
                let runpath = expand(&importer.path, &elf.runpath);
                // A RUNPATH switches off every RPATH for this file's own needs.
                (library, if runpath.is_empty() { importer.inherited.clone() } else { Vec::new() }, runpath)
            }
            // As Python, R and Java load a DLL: its own folder comes first, and PATH last.
            Binary::Pe(_) => {
                let own = [Some(root), Some(&importer.path), self.program.as_deref()]
                    .into_iter()
                    .flatten()
                    .filter_map(folder_of);
                let system = env::var_os("SystemRoot")
                    .filter(|_| self.is_local())
                    .map(|folder| Path::new(&folder).join("System32"));
                (library, own.chain(system).collect(), Vec::new())
            }
            Binary::MachO(_) => {
                let (folder, name) = library.rsplit_once('/').unwrap_or(("", library));
                let stated = match (folder.strip_prefix("@rpath"), folder.strip_prefix("@executable_path")) {
                    (Some(rest), _) => {
                        importer.inherited.iter().map(|folder| folder.join(rest.trim_start_matches('/'))).collect()
                    }
                    (_, Some(rest)) => {
                        expand(self.program.as_deref().unwrap_or(root), &[format!("@loader_path{rest}")])
                    }
                    _ => expand(&importer.path, &[folder.to_owned()]),
                };
                (name, Vec::new(), stated)
            }
        };
        *searched = [&self.loaded_first[..], &before, &self.library_path, &after].concat();
        if let Some((path, binary)) = self.first_in(name, &self.loaded_first).or_else(|| self.first_in(name, &before)) {
            return Some((path, binary, None));
        }
        match (self.first_in(name, &self.library_path), self.first_in(name, &after)) {
            (Some((path, binary)), own) => {
                let hides = own.filter(|(_, own)| !Rc::ptr_eq(own, &binary)).map(|(own, _)| own);
                Some((path, binary, hides))
            }
            (None, own) => own.or_else(|| self.in_the_system(name)).map(|(path, binary)| (path, binary, None)),
        }
    }

    pub(super) fn open_for_elf(&self, library: &str, rpath: &[PathBuf]) -> Option<Opened> {
        self.first_in(library, rpath)
            .or_else(|| self.first_in(library, &self.library_path))
            .or_else(|| self.in_the_system(library))
    }

    fn first_in(&self, name: &str, folders: &[PathBuf]) -> Option<Opened> {
        folders.iter().find_map(|folder| {
            let paths = match self.os {
                Os::Windows => Vec::from_iter(self.in_any_case(name, folder)),
                Os::MacOs => vec![folder.join(name)],
                Os::Linux => {
                    let tuned = cpu_levels().into_iter().map(|level| folder.join("glibc-hwcaps").join(level));
                    tuned.chain([folder.clone()]).map(|folder| folder.join(name)).collect()
                }
            };
            paths.into_iter().find_map(|path| Some((path.clone(), self.open(&path)?)))
        })
    }

    /// Each folder is listed once: System32 has thousands of files, and is searched for nearly every import.
    fn in_any_case(&self, name: &str, folder: &Path) -> Option<PathBuf> {
        let mut listed = self.listed.borrow_mut();
        let files = listed.entry(folder.to_owned()).or_insert_with(|| {
            let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            paths.map(|path| (file_name(&path).to_ascii_lowercase(), path)).collect()
        });
        files.get(&name.to_ascii_lowercase()).cloned()
    }

    fn in_the_system(&self, library: &str) -> Option<Opened> {
        if self.os != Os::Linux || !cfg!(target_os = "linux") {
            return None;
        }
        let mut cached = CACHED.iter().filter(|(name, _)| name == library);
        let multiarch = self.arch.iter().map(|arch| format!("/usr/lib/{arch}-linux-gnu").into());
        let defaults: Vec<PathBuf> = multiarch.chain(DEFAULT_FOLDERS.map(PathBuf::from)).collect();
        cached
            .find_map(|(_, path)| Some((path.clone(), self.open(path)?)))
            .or_else(|| self.first_in(library, &defaults))
    }
}

/// The subfolders of `glibc-hwcaps` that this CPU may use, the best first.
fn cpu_levels() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    let levels = [
        (is_x86_feature_detected!("avx512f"), "x86-64-v4"),
        (is_x86_feature_detected!("avx2"), "x86-64-v3"),
        (is_x86_feature_detected!("sse4.2"), "x86-64-v2"),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let levels: [(bool, &str); 0] = [];
    levels.into_iter().filter_map(|(is_usable, level)| is_usable.then_some(level)).collect()
}

/// The folders that a file's libraries inherit from it.
pub(super) fn own_rpath(path: &Path, binary: &Binary) -> Vec<PathBuf> {
    match binary {
        Binary::Elf(elf) if elf.runpath.is_empty() => expand(path, &elf.rpath),
        Binary::MachO(macho) => expand(path, &macho.rpath),
        Binary::Elf(_) | Binary::Pe(_) => Vec::new(),
    }
}

pub(super) fn expand(file: &Path, folders: &[String]) -> Vec<PathBuf> {
    let origin = file.parent().unwrap_or(file);
    let expand = |folder: &String| match ["$ORIGIN", "${ORIGIN}", "@loader_path"]
        .iter()
        .find_map(|mark| folder.strip_prefix(mark))
    {
        Some(rest) => origin.join(rest.trim_start_matches('/')),
        None => folder.into(),
    };
    // What these stand for differs with the distribution and the CPU.
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let with_libs = with_each(folders, "LIB", &[&multiarch, "lib64", "lib"]);
    with_each(&with_libs, "PLATFORM", &[env::consts::ARCH, "haswell"]).iter().map(expand).collect()
}

fn with_each(folders: &[String], variable: &str, values: &[&str]) -> Vec<String> {
    let mut forms = Vec::new();
    for folder in folders {
        let fill =
            |value: &&str| folder.replace(&format!("${{{variable}}}"), value).replace(&format!("${variable}"), value);
        forms.extend(values.iter().map(fill));
    }
    forms.dedup();
    forms
}

fn read_cache() -> Vec<(String, PathBuf)> {
    let listing = process::output(Command::new("/sbin/ldconfig").arg("-p")).unwrap_or_default();
    let entry = |line: &str| Some((line.split_whitespace().next()?.to_owned(), line.split_once(" => ")?.1.into()));
    listing.lines().filter_map(entry).collect()
}
