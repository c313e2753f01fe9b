//! Follows needed libraries in the order that the real loader searches, without running any of them.
//! The load check and the doctor both stand on it.

mod patch;
mod search;

pub use patch::write_search_path;
use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    env,
    io::BufReader,
    path::{Path, PathBuf},
    rc::Rc,
};

use mlpkg_index::{Arch, Error, Os, Result, cuda};
use mlpkg_inspect::{Binary, Depth, Elf, system};
use search::{DEFAULT_FOLDERS, expand, own_rpath};

use crate::{
    files::{Canonical, file_name},
    python::Interpreter,
};

pub fn read_binary(path: &Path, depth: Depth) -> Result<Option<Binary>> {
    Binary::read(BufReader::new(fs_err::File::open(path)?), depth)
}

pub fn read_elf(path: &Path, depth: Depth) -> Result<Option<Elf>> {
    Elf::read(BufReader::new(fs_err::File::open(path)?), depth)
}

/// Whether a library belongs to the system's package manager.
pub fn is_the_systems(path: &Path) -> bool {
    path.canonical().is_ok_and(|real| DEFAULT_FOLDERS.iter().any(|folder| real.starts_with(folder)))
}

pub struct Loader {
    os: Os,
    arch: Option<Arch>,
    program: Option<PathBuf>,
    /// The program's RPATH, which the libraries that it opens inherit.
    program_rpath: Vec<PathBuf>,
    /// `LD_LIBRARY_PATH`, `DYLD_LIBRARY_PATH` or `PATH`.
    library_path: Vec<PathBuf>,
    /// Folders whose libraries the program loads by hand before any is searched for.
    loaded_first: Vec<PathBuf>,
    /// Libraries that whatever opens these files has loaded before.
    already_loaded: &'static [&'static str],
    depth: Depth,
    read: RefCell<HashMap<PathBuf, Rc<Binary>>>,
    /// The files of each folder, by their names in lower case.
    listed: RefCell<HashMap<PathBuf, HashMap<String, PathBuf>>>,
}

/// A file that the loader would load.
pub struct Node {
    pub path: PathBuf,
    pub binary: Rc<Binary>,
    /// The name that it was asked for by.
    pub name: String,
    pub importer: Option<usize>,
    /// Where it came from the user's search path: the file's own copy, which lost to it.
    pub hides: Option<PathBuf>,
    /// The search path that it hands on.
    inherited: Vec<PathBuf>,
}

pub struct Lack {
    pub library: String,
    pub importer: usize,
    pub searched: Vec<PathBuf>,
}

/// What loading one file comes to. The file itself is the first node.
#[derive(Default)]
pub struct Walk {
    pub nodes: Vec<Node>,
    pub lacks: Vec<Lack>,
}

impl Walk {
    /// From the first file to that node.
    pub fn chain(&self, node: usize) -> Vec<PathBuf> {
        let upwards = std::iter::successors(Some(node), |node| self.nodes[*node].importer);
        let mut chain: Vec<_> = upwards.map(|node| self.nodes[node].path.clone()).collect();
        chain.reverse();
        chain
    }

    pub fn loaded_as(&self, library: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| is_same_name(node.binary.os(), &node.name, library))
    }
}

fn is_same_name(os: Os, a: &str, b: &str) -> bool {
    if os == Os::Windows { a.eq_ignore_ascii_case(b) } else { a == b }
}

#[derive(Debug, Default)]
pub struct LoadedLibraries {
    /// Each library that was not found, with the first file that needs it.
    pub missing: BTreeMap<String, PathBuf>,
    pub driver_symbols: BTreeSet<String>,
}

impl LoadedLibraries {
    /// Fails if anything but the driver is missing.
    pub fn require_whole(&self) -> Result<()> {
        let mut missing = self.missing.iter().filter(|(library, _)| !cuda::is_driver_library(library)).peekable();
        if missing.peek().is_none() {
            return Ok(());
        }
        let source = match self.missing.keys().any(|library| system::is_visual_cpp_runtime(library)) {
            true => "install Microsoft's Visual C++ Redistributable",
            false => "install them with the system's package manager",
        };
        Err(Error::failed("it needs libraries that this machine does not have")
            .because_of(missing.map(|(library, user)| format!("{library}, needed by {}", file_name(user))))
            .hint(format!("{source}, then run the command again")))
    }
}

impl Loader {
    /// The loader of any system. Only this machine's own has a search path and system folders to look in.
    pub fn new(os: Os, arch: Option<Arch>) -> Self {
        let mut loader = Self {
            os,
            arch,
            program: None,
            program_rpath: Vec::new(),
            library_path: Vec::new(),
            loaded_first: Vec::new(),
            already_loaded: &[],
            depth: Depth::Linking,
            read: RefCell::default(),
            listed: RefCell::default(),
        };
        let list = env::var_os(loader.path_variable()).filter(|list| loader.is_local() && !list.is_empty());
        loader.library_path.extend(list.iter().flat_map(env::split_paths));
        loader
    }

    /// The loader as it works inside `program`, on this machine.
    pub fn for_program(program: Option<&Path>) -> Self {
        let program = program.and_then(|path| path.canonical().ok());
        let binary = program.as_ref().and_then(|path| read_binary(path, Depth::Linking).ok().flatten());
        let only_arch = |binary: &Binary| binary.arches().first().filter(|_| binary.arches().len() == 1).cloned();
        let arch = binary.as_ref().and_then(only_arch).or_else(|| env::consts::ARCH.parse().ok());
        let program_rpath =
            program.as_ref().zip(binary).map(|(path, binary)| own_rpath(path, &binary)).unwrap_or_default();
        Self { program, program_rpath, ..Self::new(env::consts::OS.parse().unwrap_or(Os::Linux), arch) }
    }

    /// From 3.8, Python on Windows does not search `PATH` for what its modules need.
    pub fn for_python(interpreter: &Interpreter) -> Self {
        let mut loader = Self::for_program(Some(&interpreter.executable));
        if loader.os == Os::Windows {
            // conda's Python adds this directory of its own.
            loader.library_path = vec![interpreter.prefix.join("Library/bin")];
        }
        loader
    }

    /// For a program whose launcher sets `LD_LIBRARY_PATH` to `list`.
    pub fn with_library_path(self, list: &str) -> Self {
        Self { library_path: env::split_paths(list).collect(), ..self }
    }

    /// For files of any origin, which a JVM may open. Also reads symbols and GPU code. `more` goes before the search path.
    pub fn thorough(mut self, more: &[PathBuf], loaded_first: Vec<PathBuf>) -> Self {
        self.library_path.splice(0..0, more.iter().cloned());
        Self { depth: Depth::Symbols, loaded_first, already_loaded: &["libjvm.so"], ..self }
    }

    pub fn path_variable(&self) -> &'static str {
        match self.os {
            Os::Linux => "LD_LIBRARY_PATH",
            Os::MacOs => "DYLD_LIBRARY_PATH",
            Os::Windows => "PATH",
        }
    }

    /// Whether the system's own libraries are this machine's, and so can be looked at.
    pub fn is_local(&self) -> bool {
        env::consts::OS.parse().is_ok_and(|os: Os| os == self.os) && self.arch == env::consts::ARCH.parse().ok()
    }

    pub fn loads(&self, binary: &Binary) -> bool {
        binary.os() == self.os && self.arch.as_ref().is_some_and(|arch| binary.arches().contains(arch))
    }

    /// The program itself, with its libraries and those of `LD_PRELOAD`.
    pub fn program(&self) -> Walk {
        let mut walk = self.program.as_ref().map(|program| self.walk(program, &|_| None)).unwrap_or_default();
        if self.os == Os::Linux && self.is_local() {
            for entry in env::var("LD_PRELOAD").unwrap_or_default().split([':', ' ']) {
                let path = if entry.contains('/') { Some(entry.into()) } else { self.path_of(entry) };
                let nodes = path.map(|path| self.walk(&path, &|_| None).nodes).unwrap_or_default();
                walk.nodes.extend(nodes.into_iter().map(|node| Node { importer: None, ..node }));
            }
        }
        walk
    }

    pub fn path_of(&self, library: &str) -> Option<PathBuf> {
        Some(self.open_for_elf(library, &self.program_rpath)?.0)
    }

    /// `None` if a `dlopen` of `library` by that node would find it.
    pub fn lack_of(&self, walk: &Walk, importer: usize, library: &str) -> Option<Lack> {
        let has_soname = |node: &Node| node.binary.as_elf().is_some_and(|elf| elf.soname.as_deref() == Some(library));
        if walk.loaded_as(library).is_some() || walk.nodes.iter().any(has_soname) {
            return None;
        }
        let mut searched = Vec::new();
        let found = self.search(library, &walk.nodes[importer], &walk.nodes[0].path, &mut searched);
        found.is_none().then(|| Lack { library: library.to_owned(), importer, searched })
    }

    pub fn find(&self, library: &str) -> Option<Elf> {
        self.open_for_elf(library, &self.program_rpath)?.1.as_elf().cloned()
    }

    /// The file behind one need of `elf`, which lies at `path`. `also` is searched after its own folders.
    pub fn locate(&self, library: &str, path: &Path, elf: &Elf, also: &[PathBuf]) -> Option<PathBuf> {
        let beside = path.parent().map(Path::to_owned).into_iter().collect();
        let folders = [expand(path, &elf.rpath), expand(path, &elf.runpath), also.to_vec(), beside].concat();
        self.open_for_elf(library, &folders).map(|(found, _)| found)
    }

    /// Follows the needs of `root`, unless this loader cannot load it. `by_hand` gives a library that is in no folder
    /// that is searched, and that the program is taken to load first.
    pub fn walk(&self, root: &Path, by_hand: &dyn Fn(&str) -> Option<PathBuf>) -> Walk {
        let node = |path: PathBuf, binary: Rc<Binary>, name: &str, importer, hides, inherited: &[PathBuf]| {
            let inherited = [own_rpath(&path, &binary), inherited.to_vec()].concat();
            Node { path, binary, name: name.to_owned(), importer, hides, inherited }
        };
        let mut walk = Walk::default();
        let Some(binary) = self.open(root) else { return walk };
        let name = binary.as_elf().and_then(|elf| elf.soname.clone()).unwrap_or_else(|| file_name(root).to_owned());
        walk.nodes.push(node(root.to_owned(), binary, &name, None, None, &self.program_rpath));
        let mut next = 0;
        while let Some(binary) = walk.nodes.get(next).map(|node| node.binary.clone()) {
            for library in binary.needs() {
                // A process loads one library of each name, whoever asks for it later.
                let is_loaded = walk.loaded_as(library).is_some() || self.already_loaded.contains(&library.as_str());
                if is_loaded || system::is_always_there(self.os, library) {
                    continue;
                }
                let importer = &walk.nodes[next];
                let mut searched = Vec::new();
                let found = self.search(library, importer, root, &mut searched);
                let found = found.or_else(|| {
                    let path = by_hand(library)?;
                    self.open(&path).map(|binary| (path, binary, None))
                });
                match found {
                    Some((path, binary, hides)) => {
                        let found = node(path, binary, library, Some(next), hides, &importer.inherited);
                        walk.nodes.push(found);
                    }
                    None if !self.is_local() && system::is_usually_there(self.os, library) => {}
                    None => walk.lacks.push(Lack { library: library.clone(), importer: next, searched }),
                }
            }
            next += 1;
        }
        walk
    }

    /// Follows each root's needs. Files that are not for this machine are passed over.
    pub fn closure(&self, roots: &[PathBuf]) -> LoadedLibraries {
        let mut closure = LoadedLibraries::default();
        let mut found = BTreeSet::new();
        for Walk { nodes, lacks } in roots.iter().map(|root| self.walk(root, &|_| None)) {
            for lack in lacks {
                closure.missing.entry(lack.library).or_insert_with(|| nodes[lack.importer].path.clone());
            }
            found.extend(nodes.iter().skip(1).map(|node| node.name.clone()));
            closure.driver_symbols.extend(
                nodes.iter().filter_map(|node| node.binary.as_elf()).flat_map(|elf| elf.driver_symbols.clone()),
            );
        }
        closure.missing.retain(|library, _| !found.contains(library));
        closure
    }

    /// Each file is read once, under however many names it is found.
    pub fn open(&self, path: &Path) -> Option<Rc<Binary>> {
        // Most paths that are tried lead nowhere, and resolving one is slow.
        let real = path.is_file().then(|| path.canonical())?.ok()?;
        let known = self.read.borrow().get(&real).cloned();
        let binary = known.or_else(|| read_binary(&real, self.depth).ok().flatten().map(Rc::new))?;
        self.read.borrow_mut().insert(real, binary.clone());
        self.loads(&binary).then_some(binary)
    }
}
