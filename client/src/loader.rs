//! Follows needed libraries in the order that glibc's loader searches, without running any of them.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, VecDeque},
    env,
    io::BufReader,
    path::{Path, PathBuf},
    process::Command,
};

use mlpkg_index::{Arch, Error, Result, cuda};
use mlpkg_inspect::{Depth, Elf};
use mlpkg_registry::files::file_name;

use crate::process;

const DEFAULT_FOLDERS: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

pub(crate) fn read_elf(path: &Path, depth: Depth) -> Result<Option<Elf>> {
    Elf::read(BufReader::new(fs_err::File::open(path)?), depth)
}

/// Whether a library belongs to the system's package manager.
pub(crate) fn is_the_systems(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| DEFAULT_FOLDERS.iter().any(|folder| real.starts_with(folder)))
}

pub(crate) struct Loader {
    arch: Option<Arch>,
    /// The program's RPATH, which the libraries that it opens inherit.
    program_rpath: Vec<PathBuf>,
    library_path: Vec<PathBuf>,
    /// The loader's cache, as `ldconfig` prints it.
    cached: OnceCell<Vec<(String, PathBuf)>>,
}

#[derive(Debug, Default)]
pub(crate) struct Closure {
    /// Each library that was not found, with the first file that needs it.
    pub(crate) missing: BTreeMap<String, PathBuf>,
    pub(crate) driver_symbols: BTreeSet<String>,
}

impl Closure {
    /// Fails if anything but the driver is missing.
    pub(crate) fn require_whole(&self) -> Result<()> {
        let mut missing = self.missing.iter().filter(|(library, _)| !cuda::is_driver_library(library)).peekable();
        if missing.peek().is_none() {
            return Ok(());
        }
        Err(Error::failed("it needs libraries that this machine does not have")
            .because_of(missing.map(|(library, user)| format!("{library}, needed by {}", file_name(user))))
            .hint("install them with the system's package manager, then run the command again"))
    }
}

impl Loader {
    /// The loader as it works inside `program`.
    pub(crate) fn for_program(program: Option<&Path>) -> Self {
        let program = program.and_then(|path| path.canonicalize().ok());
        let elf = program.as_ref().and_then(|path| read_elf(path, Depth::Linking).ok().flatten());
        Self {
            arch: elf.as_ref().map_or_else(|| env::consts::ARCH.parse().ok(), |elf| elf.arch.clone()),
            program_rpath: program.zip(elf).map(|(path, elf)| own_rpath(&path, &elf)).unwrap_or_default(),
            library_path: env::var_os("LD_LIBRARY_PATH")
                .map(|list| env::split_paths(&list).collect())
                .unwrap_or_default(),
            cached: OnceCell::new(),
        }
    }

    /// For a program whose launcher sets `LD_LIBRARY_PATH` to `list`.
    pub(crate) fn with_library_path(self, list: &str) -> Self {
        Self { library_path: env::split_paths(list).collect(), ..self }
    }

    pub(crate) fn find(&self, library: &str) -> Option<Elf> {
        self.search(library, &self.program_rpath, &[]).map(|(_, elf)| elf)
    }

    /// The file behind one need of `elf`, which lies at `path`. `also` is searched after its own folders.
    pub(crate) fn locate(&self, library: &str, path: &Path, elf: &Elf, also: &[PathBuf]) -> Option<PathBuf> {
        let beside = path.parent().map(Path::to_owned).into_iter().collect();
        let folders = [expand(path, &elf.rpath), expand(path, &elf.runpath), also.to_vec(), beside].concat();
        self.search(library, &folders, &[]).map(|(found, _)| found)
    }

    /// Follows each root's needs. Files that are not ELF for this machine are passed over.
    pub(crate) fn closure(&self, roots: &[PathBuf]) -> Closure {
        let mut closure = Closure::default();
        let mut followed = BTreeSet::new();
        for root in roots {
            let mut queue: VecDeque<_> =
                self.open(root.clone()).map(|file| (file, self.program_rpath.clone())).into_iter().collect();
            while let Some(((path, elf), inherited)) = queue.pop_front() {
                let rpath = [own_rpath(&path, &elf), inherited].concat();
                let runpath = expand(&path, &elf.runpath);
                // A RUNPATH switches off every RPATH for this file's own needs.
                let first = if runpath.is_empty() { &rpath[..] } else { &[] };
                // A process loads one library of each name, whoever asks for it later.
                for library in
                    elf.needs.iter().filter(|library| !followed.contains(*library)).cloned().collect::<Vec<_>>()
                {
                    if let Some(found) = self.search(&library, first, &runpath) {
                        closure.missing.remove(&library);
                        followed.insert(library);
                        queue.push_back((found, rpath.clone()));
                    } else {
                        closure.missing.entry(library).or_insert_with(|| path.clone());
                    }
                }
                closure.driver_symbols.extend(elf.driver_symbols);
            }
        }
        closure
    }

    fn search(&self, library: &str, rpath: &[PathBuf], runpath: &[PathBuf]) -> Option<(PathBuf, Elf)> {
        let in_folder = |folder: &Path| self.open(folder.join(library));
        let mut stated = rpath.iter().chain(&self.library_path).chain(runpath);
        stated.find_map(|folder| in_folder(folder)).or_else(|| {
            let mut cached = self.cached.get_or_init(read_cache).iter().filter(|(name, _)| name == library);
            let multiarch = self.arch.iter().map(|arch| format!("/usr/lib/{arch}-linux-gnu"));
            let mut defaults = multiarch.chain(DEFAULT_FOLDERS.map(String::from));
            cached
                .find_map(|(_, path)| self.open(path.clone()))
                .or_else(|| defaults.find_map(|folder| in_folder(folder.as_ref())))
        })
    }

    fn open(&self, path: PathBuf) -> Option<(PathBuf, Elf)> {
        let elf = read_elf(&path, Depth::Linking).ok()??;
        (elf.arch == self.arch).then_some((path, elf))
    }
}

fn own_rpath(path: &Path, elf: &Elf) -> Vec<PathBuf> {
    if elf.runpath.is_empty() { expand(path, &elf.rpath) } else { Vec::new() }
}

fn expand(file: &Path, folders: &[String]) -> Vec<PathBuf> {
    let origin = file.parent().unwrap_or(file);
    let expand = |folder: &String| match folder.strip_prefix("$ORIGIN").or(folder.strip_prefix("${ORIGIN}")) {
        Some(rest) => origin.join(rest.trim_start_matches('/')),
        None => folder.into(),
    };
    folders.iter().map(expand).collect()
}

fn read_cache() -> Vec<(String, PathBuf)> {
    let listing = process::output(Command::new("/sbin/ldconfig").arg("-p")).unwrap_or_default();
    let entry = |line: &str| Some((line.split_whitespace().next()?.to_owned(), line.split_once(" => ")?.1.into()));
    listing.lines().filter_map(entry).collect()
}
