//! Whether the GPU code of a loaded file runs on the host's GPUs and driver.

use mlpkg_index::{
    Host,
    cuda::{self, CudaVersion, Quorum, Support, Unserved},
};
use mlpkg_system::{files::file_name, loader::Node};

use super::{Fault, FaultKind};

pub(super) fn check(host: &Host, node: &Node) -> Option<Fault> {
    let name = file_name(&node.path);
    let driver = host.cuda_driver();
    let too_old = |toolkit: CudaVersion, floor: Option<mlpkg_index::Dotted>, what: &str| {
        let detail = format!("{name} {what} CUDA {toolkit}, and the host has {}", driver.as_ref()?);
        let wanted = floor.map_or_else(|| format!("one for CUDA {toolkit}"), |floor| format!("{floor} or newer"));
        Some(Fault::new(
            FaultKind::OldDriver,
            &node.path,
            detail,
            format!("upgrade the driver to {wanted}, or install a build for an older CUDA"),
        ))
    };
    // NVIDIA's own libraries choose among their files and kernels as they run.
    let kernels = node.binary.kernels().filter(|_| cuda::default_quorum(name) == Quorum::NearlyAll);
    for (kernels, gpu) in kernels.into_iter().flat_map(|kernels| host.gpus.iter().map(move |gpu| (kernels, gpu))) {
        match kernels.serve(gpu.sm, driver.as_ref(), Quorum::NearlyAll) {
            Ok(_) => {}
            Err(Unserved::NoCode) => {
                let detail = format!("{name} has no kernels for {gpu}: it has {}", kernels.describe(Quorum::NearlyAll));
                return Some(Fault::new(
                    FaultKind::NoKernels,
                    &node.path,
                    detail,
                    format!("install a build for {}; `mlpkg resolve NAME` looks for one", gpu.sm),
                ));
            }
            Err(Unserved::PtxTooNew(toolkit) | Unserved::CompressionTooNew(toolkit)) => {
                return too_old(
                    toolkit,
                    toolkit.own_driver(host.os),
                    &format!("has code for {gpu} only in a form that needs"),
                );
            }
        }
    }
    let by_library = node.binary.needs().iter().filter_map(|library| cuda::toolkit_of_library(library));
    let by_ptx = kernels.and_then(|kernels| kernels.ptx_isa()).map(CudaVersion::of_ptx_isa);
    let toolkit = by_library.chain(by_ptx).max().filter(|_| kernels.is_some())?;
    (driver.as_ref()?.support(toolkit) == Support::None)
        .then(|| too_old(toolkit, toolkit.oldest_driver(host.os), "was built with"))?
}
