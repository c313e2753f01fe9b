//! Rules on GPUs and the driver. A build fits only if its whole closure fits, on every GPU.

use super::{AmdPlan, GpuPlan, Reason, Resolver, Verdict};
use crate::{
    Accelerator, Component, Dotted, Gpu, KernelFile, Os, Variant,
    cuda::{self, CudaVersion, Driver, FatbinGroup, Kernels, Quorum, Runs, Support, Target, TargetSuffix, Unserved},
    deciding, text,
};

/// What each GPU will run.
#[derive(Default)]
pub(super) struct GpuFit {
    pub(super) plans: Vec<GpuPlan>,
    pub(super) amd_plans: Vec<AmdPlan>,
    pub(super) warnings: Vec<String>,
    pub(super) doubt: Option<String>,
}

impl Resolver<'_> {
    /// Holds `fit` against the GPUs that the request names, or else against the host's.
    pub(super) fn check_gpus(&self, fit: impl Fn(&[Gpu], Option<&Driver>) -> Verdict<GpuFit>) -> Verdict<GpuFit> {
        let host = self.situation.host;
        let on_host = || match &host.driver_fault {
            Some(fault) => Reason::Driver.because(format!("the NVIDIA driver is not working: {fault}")),
            None => fit(&host.gpus, host.cuda_driver().as_ref()),
        };
        let named: Vec<Gpu> = self.request.variant.named.sms.iter().copied().map(Gpu::from).collect();
        if named.is_empty() {
            return on_host();
        }
        let mut own = fit(&named, None)?;
        match on_host() {
            Ok(mut local) => {
                local.warnings.retain(|warning| !own.warnings.contains(warning));
                own.warnings.append(&mut local.warnings);
            }
            Err(objection) => {
                own.warnings.push(format!("this build will not run on this host's GPUs: {}", objection.detail))
            }
        }
        Ok(own)
    }
}

/// The GPU code of a build's own files.
#[derive(Clone, Copy, Default)]
pub(super) struct Measured<'a> {
    pub(super) files: &'a [KernelFile],
    /// A spec has picked them, so that each decides.
    pub(super) are_picked: bool,
}

/// Where no kernels were `measured`, as in a build still to be made, the GPUs that `variant` names stand in.
pub(super) fn fit(
    variant: &Variant,
    measured: Measured<'_>,
    closure: &[&Component],
    gpus: &[Gpu],
    driver: Option<&Driver>,
    os: Os,
) -> Verdict<GpuFit> {
    let sass = variant.sms.iter().map(|sm| Target { sm: *sm, suffix: TargetSuffix::None }).collect();
    let fatbins = Kernels(vec![FatbinGroup { count: 1, sass, ..FatbinGroup::default() }]);
    let named = [KernelFile { file: String::new(), quorum: Quorum::General, fatbins, size: None }];
    let own = if measured.files.is_empty() && !variant.sms.is_empty() { &named } else { measured.files };
    let files_for = |gpu: &Gpu| {
        let own = if measured.are_picked { own.iter().collect() } else { deciding::kernel_files(own, gpu.sm, driver) };
        let mut files = Vec::from_iter(own.into_iter().map(|file| ("it".to_owned(), file, true)));
        for component in closure {
            let owner = format!("its {} {}", component.name, component.version);
            files.extend(component.facts.kernels.iter().map(|file| (owner.clone(), file, false)));
        }
        files
    };

    // Missing code comes first: no driver upgrade would cure it.
    for gpu in gpus.iter().filter(|gpu| !gpu.sm.is_newer_than_tables()) {
        for (owner, file, _) in files_for(gpu) {
            serve(&owner, file, gpu, gpus, None, os)?;
        }
    }
    for compiler in closure.iter().filter(|component| component.compiles_kernels) {
        if let Some(gpu) = gpus.iter().find(|gpu| compiler.cuda.is_some_and(|toolkit| toolkit.has_dropped(gpu.sm))) {
            return Reason::GpuArch
                .because(format!("its {} {} cannot compile for {gpu}", compiler.name, compiler.version));
        }
    }
    let mut warnings = Vec::new();
    if let Some(driver) = driver {
        warnings = check_driver(variant.toolkit(), closure, driver, os)?;
    }
    let mut plans = Vec::new();
    for gpu in gpus {
        let mut plan = GpuPlan { sm: gpu.sm, name: gpu.name.clone(), runs: None };
        let files = files_for(gpu);
        if gpu.sm.is_newer_than_tables()
            && files.iter().any(|(owner, file, _)| serve(owner, file, gpu, gpus, driver, os).is_err())
        {
            plans.push(plan);
            continue;
        }
        for (owner, file, is_own) in &files {
            let runs = serve(owner, file, gpu, gpus, driver, os)?;
            let is_ptx = matches!(runs, Runs::Ptx(_));
            if *is_own && (plan.runs.is_none() || is_ptx) {
                plan.runs = Some(runs);
            }
            let warning = format!(
                "{owner} has only PTX for {gpu}, which the driver compiles on first use: the first start can take minutes"
            );
            if is_ptx && !warnings.contains(&warning) {
                warnings.push(warning);
            }
            let lacking = file.fatbins.general_lacking(gpu.sm, driver);
            if *is_own && file.quorum == Quorum::General && lacking > 0 {
                let all = file.fatbins.general_count();
                warnings.push(format!(
                    "{lacking} of its {all} general fatbins do not run on {gpu}, so some features may fail"
                ));
            }
        }
        let unserved = deciding::unserved(own, gpu.sm, driver);
        if !unserved.is_empty() {
            warnings.push(format!(
                "the GPU code of {} does not run on {gpu}, so some features may fail",
                text::list(unserved)
            ));
        }
        plans.push(plan);
    }
    let doubt = cuda::doubt(gpus, newest_toolkit(variant.toolkit(), closure), driver);
    Ok(GpuFit { plans, warnings, doubt, amd_plans: Vec::new() })
}

fn serve(owner: &str, file: &KernelFile, gpu: &Gpu, all: &[Gpu], driver: Option<&Driver>, os: Os) -> Verdict<Runs> {
    let too_old = |what: &str, toolkit: CudaVersion| {
        let found = driver.map(Driver::to_string).unwrap_or_default();
        let floor = floor_text(toolkit.own_driver(os), toolkit);
        Reason::Driver.because(format!("{owner} has only {what} for {gpu}, which needs {floor}; the host has {found}"))
    };
    match file.fatbins.serve(gpu.sm, driver, file.quorum) {
        Ok(runs) => Ok(runs),
        Err(Unserved::PtxTooNew(toolkit)) => too_old("PTX", toolkit),
        Err(Unserved::CompressionTooNew(toolkit)) => too_old("zstd-compressed code", toolkit),
        Err(Unserved::NoCode) => {
            let how_many = if file.fatbins.serve(gpu.sm, None, Quorum::Any).is_ok() { "too few" } else { "no" };
            let detail = format!("{how_many} kernels for {gpu}: {owner} has {}", file.fatbins.describe(file.quorum));
            match all.iter().find(|other| file.fatbins.serve(other.sm, None, file.quorum).is_ok()) {
                Some(served) => Reason::GpuArch.with_hint(
                    format!("{detail}; it serves {served}, but must serve every visible GPU"),
                    "to use only some of the GPUs, set CUDA_VISIBLE_DEVICES, or name one with +smXY",
                ),
                None => Reason::GpuArch.because(detail),
            }
        }
    }
}

/// Returns the warnings for a driver that is usable but older than the build.
pub(super) fn check_driver(
    toolkit: Option<CudaVersion>,
    closure: &[&Component],
    driver: &Driver,
    os: Os,
) -> Verdict<Vec<String>> {
    if let Some(newest) = newest_toolkit(toolkit, closure).filter(|newest| driver.support(*newest) == Support::None) {
        let floor = floor_text(newest.oldest_driver(os), newest);
        return Reason::Driver.because(format!("it needs {floor}, and the host has {driver}"));
    }
    let mut warnings = Vec::new();
    if let Some(toolkit) = toolkit.filter(|toolkit| driver.support(*toolkit) == Support::MachineCodeOnly) {
        warnings.push(format!(
            "{driver} is older than this build's CUDA {toolkit}; it runs by minor-version compatibility, and {} is safer",
            floor_text(toolkit.own_driver(os), toolkit)
        ));
    }
    for component in closure.iter().filter(|component| component.emits_ptx) {
        if let Some(toolkit) = component.cuda.filter(|toolkit| !driver.compiles_ptx_of(*toolkit)) {
            warnings.push(format!(
                "kernels that {} {} generates at run time will fail on {driver}; they need {}",
                component.name,
                component.version,
                floor_text(toolkit.own_driver(os), toolkit)
            ));
        }
    }
    Ok(warnings)
}

pub(super) fn driver_floors(
    variant: &Variant,
    closure: &[&Component],
    accelerator: Accelerator,
    os: Os,
) -> (Option<Dotted>, Option<Dotted>) {
    let newest = newest_toolkit(variant.toolkit(), closure).filter(|_| accelerator == Accelerator::Cuda);
    let generator = closure.iter().filter(|component| component.emits_ptx).filter_map(|component| component.cuda).max();
    (newest.and_then(|toolkit| toolkit.oldest_driver(os)), generator.and_then(|toolkit| toolkit.own_driver(os)))
}

fn newest_toolkit(own: Option<CudaVersion>, closure: &[&Component]) -> Option<CudaVersion> {
    closure.iter().filter_map(|component| component.cuda).chain(own).max()
}

fn floor_text(floor: Option<Dotted>, toolkit: CudaVersion) -> String {
    floor.map_or_else(|| format!("a driver for CUDA {toolkit}"), |floor| format!("driver {floor} or newer"))
}
