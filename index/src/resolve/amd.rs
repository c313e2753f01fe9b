//! The rule on AMD GPUs. A build fits only if its main library serves every one.

use serde::Serialize;

use super::{Reason, Resolver, Verdict, gpu::GpuFit};
use crate::{
    AmdGpu,
    rocm::{self, BundleFile, Gfx},
};

#[derive(Debug, Clone, Serialize)]
pub struct AmdPlan {
    #[serde(flatten)]
    pub gpu: AmdGpu,
    /// `None` for a build in which no kernels were found.
    pub runs: Option<Gfx>,
}

impl Resolver<'_> {
    /// For the GPUs that the request names, or else the host's.
    pub(super) fn check_amd_gpus(&self, files: &[BundleFile]) -> Verdict<GpuFit> {
        let named = Vec::from_iter(self.request.variant.named.gfx.iter().cloned().map(AmdGpu::from));
        let gpus = if named.is_empty() { &self.situation.host.amd_gpus } else { &named };
        let mut fit = fit(files, gpus)?;
        if let Some(gpu) = gpus.first()
            && files.is_empty()
        {
            // Newer builds keep their kernels in archives beside the library.
            fit.doubt = Some(format!("cannot tell whether it runs on {gpu}, as its libraries list no AMD kernels"));
        }
        Ok(fit)
    }
}

pub(super) fn fit(files: &[BundleFile], gpus: &[AmdGpu]) -> Verdict<GpuFit> {
    let mut fit = GpuFit::default();
    for gpu in gpus {
        let main = rocm::main_library(files, &gpu.gfx);
        let runs = main.and_then(|file| file.bundles.serve(&gpu.gfx)).cloned();
        if let (Some(main), None) = (main, &runs) {
            let detail = format!("no kernels for {gpu}: it has {}", main.bundles.describe());
            return Reason::GpuArch.because(detail);
        }
        fit.amd_plans.push(AmdPlan { gpu: gpu.clone(), runs });
    }
    Ok(fit)
}
