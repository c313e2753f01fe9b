//! Names the cause where the loader lacks a library, or finds the wrong one.

use std::{collections::BTreeSet, path::Path};

use mlpkg_index::{
    Result,
    cuda::{self, CudaVersion, NvidiaLibrary, Support},
    text,
};
use mlpkg_inspect::{Binary, Depth};
use mlpkg_system::{
    files::{file_name, hash, system_path},
    loader::{Lack, Loader, Walk, read_binary},
};

use super::{
    Fault, FaultKind, advice,
    examiner::Examiner,
    files::{base_name, tidy},
    group::Group,
};

/// The toolkit's stubs are about 60 kB, and a real driver is megabytes. WSL's is only a forwarder, so this stays low.
const LARGEST_STUB: u64 = 100_000;
const WSL_DRIVER: &str = "usr/lib/wsl/lib";

impl Examiner {
    pub(super) fn wrongly_found(&mut self, loader: &Loader, walk: &Walk, position: usize) -> Vec<Fault> {
        let node = &walk.nodes[position];
        let mut faults = Vec::new();
        let name = &node.name;
        let path = node.path.display();
        let variable = loader.path_variable();
        let folder = node.path.parent().unwrap_or(&node.path).display();
        let is_twin =
            |own: &Path| [own, &node.path].map(|file| hash(file).ok()).windows(2).all(|pair| pair[0] == pair[1]);
        if let Some(own) = node.hides.as_ref().filter(|own| !is_twin(own)) {
            let detail = format!("{variable} has {path} loaded in place of {}", tidy(own).display());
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

    /// NVIDIA's libraries that a file opens by name. Of several versions of one, any will do.
    pub(super) fn check_opened(&mut self, group: &Group<'_>, walk: &Walk, position: usize) -> Result<()> {
        let node = &walk.nodes[position];
        let Some(elf) = node.binary.as_elf() else { return Ok(()) };
        let opener = NvidiaLibrary::of(file_name(&node.path));
        let named = Vec::from_iter(elf.opens.iter().filter_map(|name| Some((name, NvidiaLibrary::of(name)?))));
        let lack_of = |name: &str| {
            let lack = group.loader.lack_of(walk, position, name)?;
            group.find(name, &(group.by_hand)().opened).is_none().then_some(lack)
        };
        let mut blamed = BTreeSet::new();
        for (name, library) in &named {
            // One of NVIDIA's cannot do without its own parts. Other code opens them only on a GPU.
            let is_needed = match &opener {
                Some(opener) => opener.part == library.part && !opener.is_version_of(library),
                None => !self.host.gpus.is_empty(),
            };
            let mut versions = named.iter().filter(|(_, other)| other.is_version_of(library));
            if is_needed
                && library.is_needed_to_compute()
                && versions.all(|(name, _)| lack_of(name).is_some())
                && blamed.insert(library.part)
                && let Some(lack) = lack_of(name)
            {
                self.explain(group.loader, walk, &lack)?;
            }
        }
        Ok(())
    }

    /// Installing the library is in vain where the driver cannot run it.
    fn driver_advice(&self, library: &str, toolkit: Option<CudaVersion>) -> String {
        let advise = || {
            NvidiaLibrary::of(library)?;
            let toolkit = toolkit?;
            let driver = self.host.cuda_driver().filter(|driver| driver.support(toolkit) == Support::None)?;
            let floor = toolkit.oldest_driver(self.host.os)?;
            Some(format!("; CUDA {} also needs driver {floor} or newer, and the host has {driver}", toolkit.major))
        };
        advise().unwrap_or_default()
    }

    pub(super) fn explain(
        &mut self,
        loader: &Loader,
        walk: &Walk,
        Lack { library, importer, searched }: &Lack,
    ) -> Result<()> {
        let file = &walk.nodes[*importer].path;
        let is_driver = cuda::is_driver_library(library);
        let is_local = loader.is_local();
        let user = file_name(file);
        // What belongs to another machine's system cannot be seen from here.
        let has_absolute_rpath = matches!(&*walk.nodes[*importer].binary, Binary::MachO(macho) if macho.rpath.iter().any(|folder| folder.starts_with('/')));
        let is_the_machines = is_driver
            || mlpkg_inspect::system::is_visual_cpp_runtime(library)
            || library.eq_ignore_ascii_case("opencl.dll");
        let is_unseen = !is_local && (is_the_machines || library.starts_with('/') || has_absolute_rpath);
        if is_unseen || (is_driver && self.is_driver_described) {
            self.report.warnings.insert(format!(
                "the machine that runs it must have {}",
                advice::provider(library, None, self.is_java)?.unwrap_or(library.clone())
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
        let namesake = near_misses.iter().find(|path| base_name(file_name(path)) == base_name(library));
        let fault = match namesake.map(|path| (path, read_binary(path, Depth::Symbols))) {
            _ if is_driver && system_path(WSL_DRIVER).join(library).exists() => {
                let detail = format!("{library} is in /{WSL_DRIVER}, and {user} does not look there");
                let fix = format!("put /{WSL_DRIVER} on LD_LIBRARY_PATH, or into /etc/ld.so.conf.d");
                Fault::new(FaultKind::MissingDriver, file, detail, fix)
            }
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
                Fault::damaged(path, reason)
            }
            None => {
                let toolkit = advice::toolkit_of(library, walk, *importer);
                let fix = match (advice::provider(library, toolkit, self.is_java)?, near_misses.first()) {
                    (Some(provider), _) => format!("install {provider}{}", self.driver_advice(library, toolkit)),
                    (None, Some(near)) => {
                        format!("install the build that has {library}, or a build of {user} for {}", file_name(near))
                    }
                    (None, None) => format!(
                        "install the package that has {library}, or put its folder on {}",
                        loader.path_variable()
                    ),
                };
                let detail = format!("{library} is missing, and {user} needs it");
                let fault = Fault::new(FaultKind::MissingLibrary, file, detail, fix);
                Fault { wheel: advice::wheel_with(library, toolkit), ..fault }
            }
        };
        self.add(Fault { library: Some(library.clone()), chain: walk.chain(*importer), near_misses, ..fault });
        Ok(())
    }
}
