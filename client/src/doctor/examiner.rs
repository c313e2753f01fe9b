//! Has the loader walk a set of files, and names what it lacks or wrongly finds.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use mlpkg_index::{Arch, Host, Os, Result, cuda, text};
use mlpkg_inspect::{Binary, Depth};
use mlpkg_registry::{
    files::{file_name, hash, real},
    interrupt,
};

use super::{Fault, FaultKind, Report, advice, gpu, symbols};
use crate::{
    cache::is_library,
    loader::{self, Lack, Loader, Walk, read_binary},
};

/// The toolkit's stubs are about 60 kB. The smallest real one, WSL's, is over twice that.
const LARGEST_STUB: u64 = 100_000;

pub(super) struct Examiner {
    pub(super) host: Host,
    pub(super) library_path: Vec<PathBuf>,
    pub(super) report: Report,
    /// Every library of the place that is examined, among which near misses are looked for.
    pub(super) around: Vec<PathBuf>,
    /// The files whose symbols and kernels have been judged.
    judged: HashSet<PathBuf>,
}

/// Files that are loaded together.
pub(super) struct Group<'a> {
    pub(super) loader: &'a Loader,
    pub(super) files: &'a [PathBuf],
    /// Libraries that their program may load by hand, wherever they lie.
    pub(super) by_hand: &'a [PathBuf],
    /// Whether all symbols of this file must be found, as against a plugin's of some unknown program.
    pub(super) is_complete: &'a dyn Fn(&Path, &Binary) -> bool,
}

/// Files, and links to them.
pub(super) fn files_under(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let entries = walkdir::WalkDir::new(folder).max_depth(depth).sort_by_file_name().into_iter().filter_map(Result::ok);
    entries.filter(|entry| entry.path().is_file()).map(|entry| interrupt::check().map(|()| entry.into_path())).collect()
}

/// Without the `..` of a search path, and still under its own name if it is a link.
fn tidy(path: &Path) -> PathBuf {
    path.parent().map_or_else(|| path.to_owned(), |folder| real(folder).join(file_name(path)))
}

fn is_program(path: &Path, binary: &Binary) -> bool {
    !is_library(file_name(path)) && binary.as_elf().is_some_and(|elf| elf.soname.is_none())
}

impl Examiner {
    pub(super) fn new(host: Host, library_path: &[PathBuf]) -> Self {
        Self {
            host,
            library_path: library_path.to_vec(),
            report: Report::default(),
            around: Vec::new(),
            judged: HashSet::new(),
        }
    }

    pub(super) fn finish(mut self) -> Report {
        self.report.faults.sort_by_key(|fault| fault.kind);
        self.report
    }

    pub(super) fn add(&mut self, fault: Fault) {
        let is_same = |other: &Fault| (other.kind, &other.detail) == (fault.kind, &fault.detail);
        if !self.report.faults.iter().any(is_same) {
            self.report.faults.push(Fault {
                file: tidy(&fault.file),
                chain: fault.chain.iter().map(|path| tidy(path)).collect(),
                ..fault
            });
        }
    }

    /// The binaries among `files`, without links. A library that cannot be read is a fault.
    fn binaries(&mut self, files: &[PathBuf]) -> Result<Vec<(PathBuf, Binary)>> {
        let mut found = Vec::new();
        for path in files.iter().filter(|path| files.len() == 1 || !path.is_symlink()) {
            interrupt::check()?;
            match read_binary(path, Depth::Linking) {
                Ok(binary) => found.extend(binary.map(|binary| (path.clone(), binary))),
                Err(error) if files.len() == 1 || is_library(file_name(path)) => {
                    self.add(Fault::new(
                        FaultKind::DamagedFile,
                        path,
                        format!("{} cannot be read: {error}", file_name(path)),
                        "install its package again",
                    ));
                }
                Err(_) => {}
            }
        }
        Ok(found)
    }

    pub(super) fn one_file(&mut self, path: &Path) -> Result<()> {
        self.around = files_under(path.parent().unwrap_or(path), 1)?;
        self.by_system(&[path.to_owned()], &[], Vec::new(), &|_, _| true)
    }

    /// Files of no known program, for whichever systems they are.
    pub(super) fn alone(&mut self, files: &[PathBuf], loaded_first: Vec<PathBuf>) -> Result<()> {
        self.around = files.iter().filter(|path| is_library(file_name(path))).cloned().collect();
        self.by_system(files, &self.around.clone(), loaded_first, &is_program)
    }

    fn by_system(
        &mut self,
        files: &[PathBuf],
        by_hand: &[PathBuf],
        loaded_first: Vec<PathBuf>,
        is_complete: &dyn Fn(&Path, &Binary) -> bool,
    ) -> Result<()> {
        let mut systems = BTreeMap::<(Os, Arch), Vec<PathBuf>>::new();
        for (path, binary) in self.binaries(files)? {
            let arch = binary.arches().iter().find(|arch| **arch == self.host.arch).or(binary.arches().first());
            arch.into_iter()
                .for_each(|arch| systems.entry((binary.os(), arch.clone())).or_default().push(path.clone()));
        }
        let has_hosts = systems.contains_key(&(self.host.os, self.host.arch.clone()));
        for ((os, arch), files) in systems {
            if os == self.host.os && arch != self.host.arch {
                // Beside the right ones, they are for other machines.
                if !has_hosts {
                    self.add(self.wrong_arch(&files[0], std::slice::from_ref(&arch)));
                }
                continue;
            }
            let loader = Loader::new(os, Some(arch)).thorough(&self.library_path, loaded_first.clone());
            self.examine(&Group { loader: &loader, files: &files, by_hand, is_complete })?;
        }
        Ok(())
    }

    /// The files that `is_module` picks, as the program of `loader` opens them.
    pub(super) fn in_program(
        &mut self,
        loader: Loader,
        files: &[PathBuf],
        is_module: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        self.around = files.iter().filter(|path| is_library(file_name(path))).cloned().collect();
        let (loader, by_hand) = (loader.thorough(&self.library_path, Vec::new()), self.around.clone());
        self.examine(&Group {
            loader: &loader,
            files: &by_hand,
            by_hand: &by_hand,
            is_complete: &|path, _| is_module(path),
        })
    }

    fn wrong_arch(&self, file: &Path, arches: &[Arch]) -> Fault {
        let detail = format!("{} is for {}, and the host is {}", file_name(file), text::list(arches), self.host.arch);
        Fault::new(
            FaultKind::WrongArch,
            file,
            detail,
            format!("install its build for {}; or describe the machine that it is for with --host", self.host.arch),
        )
    }

    pub(super) fn examine(&mut self, group: &Group<'_>) -> Result<()> {
        let (own, foreign): (Vec<_>, Vec<_>) =
            self.binaries(group.files)?.into_iter().partition(|(_, binary)| group.loader.loads(binary));
        if let Some((path, binary)) = foreign.iter().find(|(_, binary)| own.is_empty() && binary.os() == self.host.os) {
            self.add(self.wrong_arch(path, binary.arches()));
        }
        self.report.binaries += own.len();
        // A library is judged as its importer finds it, with the search path that it inherits there.
        let needed: BTreeSet<String> =
            own.iter().flat_map(|(_, binary)| binary.needs()).map(|name| advice::base_name(name)).collect();
        let is_needed = |path: &Path, binary: &Binary| {
            let soname = binary.as_elf().and_then(|elf| elf.soname.as_deref());
            soname.into_iter().chain([file_name(path)]).any(|name| needed.contains(&advice::base_name(name)))
        };
        let by_hand = |library: &str| {
            let mut named =
                group.by_hand.iter().filter(|path| advice::base_name(file_name(path)) == advice::base_name(library));
            named.find(|path| !cuda::is_driver_library(library) && group.loader.open(path).is_some()).cloned()
        };
        let program = group.loader.program();
        for (path, binary) in own.iter().filter(|(path, binary)| !is_needed(path, binary)) {
            interrupt::check()?;
            let walk = group.loader.walk(path, &|library| {
                program.loaded_as(library).map(|node| node.path.clone()).or_else(|| by_hand(library))
            });
            if walk.nodes.is_empty() {
                let reason = read_binary(path, Depth::Symbols).err().map(|error| error.to_string()).unwrap_or_default();
                self.add(Fault::new(
                    FaultKind::DamagedFile,
                    path,
                    format!("{} cannot be read: {reason}", file_name(path)),
                    "install its package again",
                ));
            }
            walk.lacks.iter().try_for_each(|lack| self.explain(group.loader, &walk, lack))?;
            for position in 0..walk.nodes.len() {
                let mut faults = self.wrongly_found(group.loader, &walk, position);
                if self.judged.insert(walk.nodes[position].path.canonicalize()?) {
                    faults.extend(symbols::check(group, &walk, &program, position, (group.is_complete)(path, binary)));
                    faults.extend(gpu::check(&self.host, &walk.nodes[position]));
                }
                faults.into_iter().for_each(|fault| self.add(Fault { chain: walk.chain(position), ..fault }));
            }
        }
        Ok(())
    }

    fn wrongly_found(&mut self, loader: &Loader, walk: &Walk, position: usize) -> Vec<Fault> {
        let (node, mut faults) = (&walk.nodes[position], Vec::new());
        let (name, path, variable) = (&node.name, node.path.display(), loader.path_variable());
        let folder = node.path.parent().unwrap_or(&node.path).display();
        let is_twin =
            |own: &Path| [own, &node.path].map(|file| hash(file).ok()).windows(2).all(|pair| pair[0] == pair[1]);
        if let Some(own) = node.hides.as_ref().filter(|own| !is_twin(own)) {
            let detail = format!("{variable} has {path} loaded in place of {}", own.display());
            faults.push(Fault::new(
                FaultKind::ShadowedLibrary,
                &node.path,
                detail,
                format!("take {folder} off {variable}"),
            ));
        }
        if position > 0
            && cuda::is_driver_library(name)
            && node.path.metadata().is_ok_and(|file| file.len() < LARGEST_STUB)
        {
            match self.host.cuda_driver() {
                Some(driver) => {
                    let detail = format!("{path} is a stub, and hides {driver}");
                    faults.push(Fault::new(
                        FaultKind::DriverStub,
                        &node.path,
                        detail,
                        format!("delete it, or take {folder} off {variable}"),
                    ));
                }
                None => {
                    _ = self
                        .report
                        .warnings
                        .insert(format!("{path} is a stub of the NVIDIA driver: with it things load, and no GPU works"))
                }
            }
        }
        faults.into_iter().map(|fault| Fault { library: Some(name.clone()), ..fault }).collect()
    }

    fn explain(&mut self, loader: &Loader, walk: &Walk, Lack { library, importer, searched }: &Lack) -> Result<()> {
        let file = &walk.nodes[*importer].path;
        let (is_driver, is_local, user) = (cuda::is_driver_library(library), loader.is_local(), file_name(file));
        // What belongs to another machine's system cannot be seen from here.
        let has_absolute_rpath = matches!(&*walk.nodes[*importer].binary, Binary::MachO(macho) if macho.rpath.iter().any(|folder| folder.starts_with('/')));
        let is_the_machines =
            is_driver || loader::is_visual_cpp_runtime(library) || library.eq_ignore_ascii_case("opencl.dll");
        if !is_local && (is_the_machines || library.starts_with('/') || has_absolute_rpath) {
            self.report.warnings.insert(format!(
                "the machine that runs it must have {}",
                advice::provider(library)?.unwrap_or(library.clone())
            ));
            return Ok(());
        }
        let near_misses = advice::near_misses(library, searched, &self.around, walk)?;
        // One cause is named once, however many files meet it.
        let is_same_cause = |fault: &Fault| {
            is_driver
                || fault.file.parent() == tidy(file).parent()
                || (!near_misses.is_empty() && fault.near_misses == near_misses)
        };
        if self.report.faults.iter().any(|fault| fault.library.as_ref() == Some(library) && is_same_cause(fault)) {
            return Ok(());
        }
        let namesake = near_misses.iter().find(|path| advice::base_name(file_name(path)) == advice::base_name(library));
        let fault = match namesake.map(|path| (path, read_binary(path, Depth::Symbols))) {
            _ if is_driver => {
                let fix = "install the NVIDIA driver, or a build for the CPU; in a container, pass the GPU in";
                Fault::new(
                    FaultKind::MissingDriver,
                    file,
                    format!("{user} needs the NVIDIA driver's {library}, which this machine lacks"),
                    fix,
                )
            }
            Some((path, Ok(Some(other)))) if !loader.loads(&other) => {
                let detail = format!(
                    "{user} needs {library}, and {} is for {} {}",
                    path.display(),
                    other.os(),
                    text::list(other.arches())
                );
                Fault::new(
                    FaultKind::WrongArch,
                    file,
                    detail,
                    format!("replace it by the build for the architecture of {user}"),
                )
            }
            Some((path, Ok(Some(_)))) => {
                let fix = format!(
                    "put {} on {}, or a link to that file beside {user}",
                    path.parent().unwrap_or(path).display(),
                    loader.path_variable()
                );
                Fault::new(FaultKind::MissingLibrary, file, format!("{library} is not where {user} looks for it"), fix)
            }
            Some((path, unreadable)) => {
                let reason =
                    unreadable.err().map_or_else(|| "it is not a library".to_owned(), |error| error.to_string());
                Fault::new(
                    FaultKind::DamagedFile,
                    path,
                    format!("{library} cannot be read: {reason}"),
                    "install its package again",
                )
            }
            None => {
                let fix = match (advice::provider(library)?, near_misses.first()) {
                    (Some(provider), _) => format!("install {provider}"),
                    (None, Some(near)) => format!(
                        "install the build that has {library}, or a {user} that was made for {}",
                        file_name(near)
                    ),
                    (None, None) => format!(
                        "install the package that has {library}, or put its folder on {}",
                        loader.path_variable()
                    ),
                };
                Fault::new(FaultKind::MissingLibrary, file, format!("{library} is missing, and {user} needs it"), fix)
            }
        };
        self.add(Fault { library: Some(library.clone()), chain: walk.chain(*importer), near_misses, ..fault });
        Ok(())
    }
}
