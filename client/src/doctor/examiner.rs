//! Has the loader walk a set of files, and gathers the faults.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
};

use mlpkg_index::{Arch, Host, Os, Result, cuda::NvidiaLibrary, deciding, text};
use mlpkg_inspect::{Binary, Depth, is_library};
use mlpkg_system::{
    files::{Canonical, file_name},
    interrupt,
    loader::{Loader, read_binary},
};

use super::{
    Fault, FaultKind, Report,
    files::{base_name, bundled_beside, files_under, is_meant_to_load, is_program, is_python_module, tidy},
    glibc,
    group::{ByHand, Group},
    symbols,
};

pub(super) struct Examiner {
    pub(super) host: Host,
    /// The user has named the driver, which so is another machine's.
    pub(super) is_driver_described: bool,
    /// The files at hand are out of jars.
    pub(super) is_java: bool,
    pub(super) library_path: Vec<PathBuf>,
    pub(super) report: Report,
    /// Every library of the place that is examined, among which near misses are looked for.
    pub(super) around: Vec<PathBuf>,
    /// The files whose symbols and kernels have been judged.
    judged: HashSet<PathBuf>,
    said: BTreeSet<(FaultKind, String)>,
}

impl Examiner {
    pub(super) fn new(host: Host, library_path: &[PathBuf]) -> Self {
        Self {
            host,
            is_driver_described: false,
            is_java: false,
            library_path: library_path.to_vec(),
            report: Report::default(),
            around: Vec::new(),
            judged: HashSet::new(),
            said: BTreeSet::new(),
        }
    }

    pub(super) fn finish(mut self) -> Report {
        name_each_cause_once(&mut self.report.faults);
        self.report.faults.sort_by_key(|fault| fault.kind);
        self.report
    }

    pub(super) fn add(&mut self, fault: Fault) {
        if self.said.insert((fault.kind, fault.detail.clone())) {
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
                Ok(Some(binary)) => found.push((path.clone(), binary)),
                Ok(None) if is_meant_to_load(path) => self.add(Fault::damaged(path, "it is empty, or not a library")),
                Ok(None) => {}
                Err(error) if files.len() == 1 || is_library(file_name(path)) => self.add(Fault::damaged(path, error)),
                Err(error) => _ = self.report.warnings.insert(format!("{} was passed over: {error}", path.display())),
            }
        }
        Ok(found)
    }

    pub(super) fn one_file(&mut self, path: &Path) -> Result<()> {
        self.around = files_under(path.parent().unwrap_or(path), 1)?;
        self.by_system(&[path.to_owned()], &bundled_beside(path)?, Vec::new(), &|_, _| true)
    }

    /// Files of no known program, for whichever systems they are.
    pub(super) fn alone(&mut self, files: &[PathBuf], loaded_first: Vec<PathBuf>) -> Result<()> {
        self.around = files.iter().filter(|path| is_library(file_name(path))).cloned().collect();
        self.around.extend(files.first().map(|file| bundled_beside(file)).transpose()?.into_iter().flatten());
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
            if let Some(arch) = arch {
                systems.entry((binary.os(), arch.clone())).or_default().push(path.clone());
            }
        }
        let has_hosts = systems.contains_key(&(self.host.os, self.host.arch.clone()));
        for ((os, arch), files) in systems {
            if os == self.host.os && arch != self.host.arch {
                // Beside the right ones, they are for other machines.
                if !has_hosts {
                    self.add(self.wrong_arch(&files[0], os, std::slice::from_ref(&arch)));
                }
                continue;
            }
            let loader = Loader::new(os, Some(arch)).thorough(&self.library_path, loaded_first.clone());
            let by_hand = ByHand::all(by_hand);
            self.examine(&Group {
                loader: &loader,
                files: &files,
                by_hand: &|| &by_hand,
                is_package: false,
                is_complete,
            })?;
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
        let loader = loader.thorough(&self.library_path, Vec::new());
        let by_hand = ByHand::all(&self.around);
        self.examine(&Group {
            loader: &loader,
            files: &by_hand.linked,
            by_hand: &|| &by_hand,
            is_package: false,
            is_complete: &|path, _| is_module(path),
        })
    }

    fn wrong_arch(&self, file: &Path, os: Os, arches: &[Arch]) -> Fault {
        let detail = format!(
            "{} is for {os} {}, and the host is {} {}",
            file_name(file),
            text::list(arches),
            self.host.os,
            self.host.arch
        );
        Fault::new(
            FaultKind::WrongArch,
            file,
            detail,
            format!("install its build for {}; or describe the machine that it is for with --host", self.host.arch),
        )
    }

    pub(super) fn examine(&mut self, group: &Group<'_>) -> Result<()> {
        if group.files.is_empty() {
            return Ok(());
        }
        let (own, foreign): (Vec<_>, Vec<_>) =
            self.binaries(group.files)?.into_iter().partition(|(_, binary)| group.loader.loads(binary));
        if let Some((path, binary)) = foreign
            .iter()
            .find(|(path, binary)| is_python_module(path) || (own.is_empty() && binary.os() == self.host.os))
        {
            self.add(self.wrong_arch(path, binary.os(), binary.arches()));
        }
        self.report.binaries += own.len();
        // A library is judged as its importer finds it, with the search path that it inherits there.
        let needed: BTreeSet<String> =
            own.iter().flat_map(|(_, binary)| binary.needs()).map(|name| base_name(name)).collect();
        let is_needed = |path: &Path, binary: &Binary| {
            let soname = binary.as_elf().and_then(|elf| elf.soname.as_deref());
            soname.into_iter().chain([file_name(path)]).any(|name| needed.contains(&base_name(name)))
        };
        let mut is_glibc_blamed = false;
        let program = group.loader.program();
        let (libraries, roots): (Vec<_>, Vec<_>) = own.iter().partition(|(path, binary)| is_needed(path, binary));
        for (path, binary) in roots.into_iter().chain(libraries) {
            interrupt::check()?;
            if is_needed(path, binary) && self.judged.contains(&path.canonical()?) {
                continue;
            }
            if group.files.len() > 1 && deciding::is_for_clusters(file_name(path)) {
                continue;
            }
            // An add-on takes all its symbols from its framework, however it is opened.
            let is_add_on = Cell::new(false);
            let by_hand = |library: &str| {
                let found = group.find(library, &(group.by_hand)().linked)?;
                let is_frameworks = !group.files.contains(&found) && NvidiaLibrary::of(library).is_none();
                is_add_on.set(is_add_on.get() || (group.is_package && is_frameworks));
                Some(found)
            };
            // A program's own needs are met before any of its code runs, and count from where it really lies.
            let walk = match is_program(path, binary) {
                true => group.loader.walk(&path.canonical()?, &|_| None),
                false => group.loader.walk(path, &|library| {
                    program.loaded_as(library).map(|node| node.path.clone()).or_else(|| by_hand(library))
                }),
            };
            let Some(first) = walk.nodes.first() else {
                self.add(Fault::damaged(
                    path,
                    read_binary(path, Depth::Symbols).err().map(|error| error.to_string()).unwrap_or_default(),
                ));
                continue;
            };
            let interpreter =
                first.binary.as_elf().and_then(|elf| elf.interpreter.as_ref()).filter(|_| group.loader.is_local());
            if let Some(absent) = interpreter.filter(|file| is_program(path, binary) && !Path::new(file).exists()) {
                let detail = format!("{absent} is missing, and {} needs it as its loader", file_name(path));
                let fault =
                    Fault::new(FaultKind::MissingLibrary, path, detail, "use a build for this system's C library");
                self.add(Fault { library: Some(absent.clone()), ..fault });
            }
            for lack in &walk.lacks {
                self.explain(group.loader, &walk, lack)?;
            }
            let is_complete = is_add_on.get() || (group.is_complete)(path, binary);
            for (position, node) in walk.nodes.iter().enumerate() {
                interrupt::check()?;
                let mut faults = self.wrongly_found(group.loader, &walk, position);
                if self.judged.insert(node.path.canonical()?) {
                    faults.extend(symbols::check(group, &walk, &program, position, is_complete));
                    if faults.is_empty() && !is_glibc_blamed {
                        faults.extend(glibc::too_old(&self.host, node));
                        is_glibc_blamed = !faults.is_empty();
                    }
                    if !is_program(path, binary) {
                        faults.extend(glibc::refused_stack(&self.host, node));
                    }
                    faults.extend(self.check_gpu_code(node, group.is_package));
                    self.check_opened(group, &walk, position)?;
                }
                for fault in faults {
                    self.add(Fault { chain: walk.chain(position), ..fault });
                }
            }
        }
        if group.is_package {
            self.check_main_library(group);
        }
        Ok(())
    }
}

/// NVIDIA's libraries come with their framework, so where that does not fit the host, they are no further cause.
fn name_each_cause_once(faults: &mut Vec<Fault>) {
    let is_misfit = |fault: &Fault| matches!(fault.kind, FaultKind::NoKernels | FaultKind::OldDriver);
    let library = |fault: &Fault| NvidiaLibrary::of(file_name(&fault.file));
    let has_unfit_framework = faults.iter().any(|fault| is_misfit(fault) && library(fault).is_none());
    let lacks_driver = faults.iter().any(|fault| fault.kind == FaultKind::MissingDriver);
    let mut wheels = BTreeSet::new();
    faults.retain(|fault| match library(fault) {
        _ if fault.kind == FaultKind::BrokenDriver => !lacks_driver,
        Some(library) if is_misfit(fault) => !has_unfit_framework && wheels.insert(library.part),
        _ => true,
    });
}
