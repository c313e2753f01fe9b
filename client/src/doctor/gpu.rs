//! Whether the GPU code of the loaded files runs on the host's GPUs and driver.

use std::path::Path;

use mlpkg_index::{
    Dotted, Gpu, Host, KernelFile,
    cuda::{self, CudaVersion, Kernels, NvidiaLibrary, Support, Unserved},
    deciding,
    rocm::{self, BundleFile},
};
use mlpkg_inspect::Binary;
use mlpkg_system::{files::file_name, loader::Node};

use super::{Fault, FaultKind, examiner::Examiner, group::Group};

impl Examiner {
    /// A package's own files are left to `check_main_library`.
    pub(super) fn check_gpu_code(&mut self, node: &Node, is_in_package: bool) -> Option<Fault> {
        let name = file_name(&node.path);
        let binary = &*node.binary;
        if matches!(binary, Binary::Pe(pe) if pe.has_packed_kernels) {
            self.report.warnings.insert(format!("cannot tell which GPUs {name} serves, as its GPU code is packed"));
        }
        let uses_driver = binary.kernels().is_some() || binary.needs().iter().any(|one| cuda::is_driver_library(one));
        if uses_driver && let Some(fault) = &self.host.driver_fault {
            let detail = format!("the NVIDIA driver is not working: {fault}");
            let fix = "mend the driver, until `mlpkg host` shows no fault";
            return Some(Fault::new(FaultKind::BrokenDriver, &node.path, detail, fix));
        }
        if let Some(kernels) = binary.kernels() {
            let toolkit = toolkit_of(binary, kernels);
            self.report.warnings.extend(cuda::doubt(&self.host.gpus, toolkit, self.host.cuda_driver().as_ref()));
        }
        if !is_in_package
            && let Some(fault) = check_amd_code(&self.host, binary.amd_kernels(&node.path.to_string_lossy()).as_slice())
        {
            return Some(fault);
        }
        let decides = NvidiaLibrary::of(name).map_or(!is_in_package, |library| library.decides_gpus());
        if decides { check_file(&self.host, &self.host.gpus, &node.path, binary) } else { None }
    }

    pub(super) fn check_main_library(&mut self, group: &Group<'_>) {
        let mut files = Vec::new();
        let mut binaries = Vec::new();
        for path in group.files.iter().filter(|path| NvidiaLibrary::of(file_name(path)).is_none()) {
            let Some(binary) = group.loader.open(path) else { continue };
            if let Some(kernels) = binary.kernels() {
                let file = path.to_string_lossy().replace('\\', "/");
                let size = binary.as_elf().and_then(|elf| elf.kernels_size);
                files.push(KernelFile {
                    quorum: cuda::default_quorum(file_name(path)),
                    file,
                    fatbins: kernels.clone(),
                    size,
                });
                binaries.push((path, binary));
            }
        }
        let host = &self.host;
        let driver = host.cuda_driver();
        let check = |gpu: Option<&Gpu>| {
            // With no GPU there is still the driver to hold it against, and any generation picks the file.
            let sm = gpu.map_or(cuda::generations()[0], |gpu| gpu.sm);
            let main = *deciding::kernel_files(&files, sm, driver.as_ref()).first()?;
            let (path, binary) = &binaries[files.iter().position(|file| file == main)?];
            check_file(host, gpu.map(std::slice::from_ref).unwrap_or_default(), path, binary)
        };
        let fault = if host.gpus.is_empty() { check(None) } else { host.gpus.iter().find_map(|gpu| check(Some(gpu))) };
        if let Some(fault) = fault {
            self.add(fault);
        }
    }
}

/// Each of `files` is named by its whole path.
pub(super) fn check_amd_code(host: &Host, files: &[BundleFile]) -> Option<Fault> {
    host.default_amd_gpus().iter().find_map(|gpu| {
        let main = rocm::main_library(files, &gpu.gfx).filter(|main| main.bundles.serve(&gpu.gfx).is_none())?;
        let path = Path::new(&main.file);
        let detail = format!("{} has no kernels for {gpu}: it has {}", file_name(path), main.bundles.describe());
        let fix = format!("install a build for {}", gpu.gfx.processor());
        Some(Fault::new(FaultKind::NoKernels, path, detail, fix))
    })
}

fn toolkit_of(binary: &Binary, kernels: &Kernels) -> Option<CudaVersion> {
    let by_library = binary.needs().iter().filter_map(|library| cuda::toolkit_of_library(library));
    by_library.chain(kernels.ptx_isa().map(CudaVersion::of_ptx_isa)).max()
}

fn check_file(host: &Host, gpus: &[Gpu], path: &Path, binary: &Binary) -> Option<Fault> {
    let kernels = binary.kernels()?;
    let mut known = gpus.iter().filter(|gpu| !gpu.sm.is_newer_than_tables());
    if let Some(fault) = known.find_map(|gpu| check_kernels(host, gpu, path, kernels)) {
        return Some(fault);
    }
    let toolkit = toolkit_of(binary, kernels)?;
    if host.cuda_driver()?.support(toolkit) != Support::None {
        return None;
    }
    old_driver(host, path, "was built with", toolkit, toolkit.oldest_driver(host.os))
}

fn check_kernels(host: &Host, gpu: &Gpu, path: &Path, kernels: &Kernels) -> Option<Fault> {
    let name = file_name(path);
    let quorum = cuda::default_quorum(name);
    match kernels.serve(gpu.sm, host.cuda_driver().as_ref(), quorum).err()? {
        Unserved::NoCode => {
            let detail = format!("{name} has no kernels for {gpu}: it has {}", kernels.describe(quorum));
            let fix = format!("install a build for {}", gpu.sm);
            Some(Fault::new(FaultKind::NoKernels, path, detail, fix))
        }
        Unserved::PtxTooNew(toolkit) | Unserved::CompressionTooNew(toolkit) => {
            let what = format!("has code for {gpu} only in a form that needs");
            old_driver(host, path, &what, toolkit, toolkit.own_driver(host.os))
        }
    }
}

fn old_driver(host: &Host, path: &Path, what: &str, toolkit: CudaVersion, floor: Option<Dotted>) -> Option<Fault> {
    let detail = format!("{} {what} CUDA {toolkit}, and the host has {}", file_name(path), host.cuda_driver()?);
    let wanted = floor.map_or_else(|| format!("one for CUDA {toolkit}"), |floor| format!("{floor} or newer"));
    let fix = format!("upgrade the driver to {wanted}, or install a build for an older CUDA");
    Some(Fault::new(FaultKind::OldDriver, path, detail, fix))
}
