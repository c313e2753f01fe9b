//! Asks the NVIDIA driver for its version and GPUs. That happens in a child process, as a sick driver can hang or crash.

use std::{env, process::Command, time::Duration};

use fs_err as fs;
use mlpkg_index::{
    Dotted, Error, Gpu, Result,
    cuda::{self, Sm},
};
use nvml_wrapper::{Nvml, error::NvmlError};

use super::{
    driver::{GpuReport, cuda_version, kernel_module_version, library_candidates},
    driver_api, visible,
};
use crate::{
    Reporter,
    files::{file_name, parent, real, system_path},
    loader::Loader,
    process,
};

/// The hidden subcommand that calls `probe_in_this_process`.
pub const PROBE_COMMAND: &str = "probe-gpus";
/// Without persistence mode, a large server takes several seconds to wake its GPUs.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) fn detect(reporter: &dyn Reporter) -> Result<GpuReport> {
    let timeout = match env::var("MLPKG_PROBE_TIMEOUT") {
        Ok(text) => {
            text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or_else(|| {
                Error::usage(format!("MLPKG_PROBE_TIMEOUT is `{text}`, which is not a number of seconds"))
            })?
        }
        Err(_) => DEFAULT_TIMEOUT,
    };
    let probe = process::run(Command::new(env::current_exe()?).arg(PROBE_COMMAND), Some(timeout), || {})?;
    // A driver's library may print too, so only the last line is ours.
    let report = probe.stdout.lines().last().and_then(|line| serde_json::from_str::<GpuReport>(line).ok());
    let report = report.unwrap_or_else(|| match probe.status {
        Some(status) => GpuReport::broken(format!("it crashed when asked for its GPUs ({status})")),
        None => GpuReport::broken(format!(
            "it hangs: there was no answer within {timeout:?} (MLPKG_PROBE_TIMEOUT sets the wait)"
        )),
    });
    if let Some(warning) = &report.warning {
        reporter.warn(warning);
    }
    Ok(report)
}

/// The report, as one line of JSON.
pub fn probe_in_this_process() -> Result<String> {
    let report = match from_nvml() {
        Some(Ok(report)) => with_foreign_libcuda_tried(report),
        // A Jetson's NVML is partial where it exists at all.
        Some(Err(fault)) => jetson().unwrap_or_else(|| GpuReport::broken(describe(&fault))),
        None => jetson().or_else(driver_api::probe).unwrap_or_else(|| match kernel_module_version() {
            Some(_) => GpuReport::broken(
                "its kernel module is loaded, but its libraries are missing (in a container, pass the GPUs in)",
            ),
            None => GpuReport::default(),
        }),
    };
    Ok(serde_json::to_string(&report)?)
}

/// NVML may answer while programs get the `libcuda` of another release, as a container's forward-compatibility copy.
/// Starting CUDA is slow, so only such a one is tried.
fn with_foreign_libcuda_tried(report: GpuReport) -> GpuReport {
    let Some(library) = Loader::for_program(None).path_of("libcuda.so.1").map(|path| real(&path)) else {
        return report;
    };
    let release = file_name(&library).strip_prefix("libcuda.so.").and_then(|version| version.parse::<Dotted>().ok());
    let is_foreign = release.is_some_and(|release| release.part(0) > 1 && Some(release) != report.driver);
    match is_foreign.then(driver_api::probe).flatten() {
        Some(GpuReport { fault: Some(fault), .. }) => {
            let folder = parent(&library).display();
            let fault = format!(
                "{fault}, as programs load {}, which is of another release; take {folder} off the loader's path",
                library.display()
            );
            GpuReport { fault: Some(fault), ..report }
        }
        // Forward compatibility works here, and brings a newer CUDA.
        Some(answer) => GpuReport { cuda: answer.cuda, ..report },
        None => report,
    }
}

/// `None` if there is no NVML.
fn from_nvml() -> Option<Result<GpuReport, NvmlError>> {
    let candidates = library_candidates("libnvidia-ml.so.1", "nvml.dll");
    let mut attempts = candidates.iter().map(|path| Nvml::builder().lib_path(path).init());
    let nvml = attempts.find(|attempt| !matches!(attempt, Err(NvmlError::LibloadingError(_))))?;
    Some(nvml.and_then(|nvml| list(&nvml)))
}

fn gpu_at(nvml: &Nvml, index: u32) -> Result<Gpu, NvmlError> {
    let device = nvml.device_by_index(index)?;
    let capability = device.cuda_compute_capability()?;
    let sm = Sm::new(capability.major.unsigned_abs(), capability.minor.unsigned_abs());
    Ok(Gpu { name: device.name().ok(), sm, uuid: device.uuid().ok() })
}

fn list(nvml: &Nvml) -> Result<GpuReport, NvmlError> {
    let mut all = Vec::new();
    let mut lost = Vec::new();
    for index in 0..nvml.device_count()? {
        match gpu_at(nvml, index) {
            Ok(gpu) => all.push(gpu),
            // A scheduler has given this one to another job.
            Err(NvmlError::NoPermission) => {}
            Err(fault) => lost.push((index, fault)),
        }
    }
    if all.is_empty()
        && let Some((_, fault)) = lost.pop()
    {
        return Err(fault);
    }
    let filter = env::var("CUDA_VISIBLE_DEVICES").ok();
    let by_bus = env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID");
    let seen = visible::select(&all, filter.as_deref(), by_bus);
    let mut report = GpuReport {
        driver: nvml.sys_driver_version()?.parse().ok(),
        cuda: nvml.sys_cuda_driver_version().ok().map(cuda_version),
        gpus: seen.gpus,
        warning: lost.first().map(|(index, fault)| format!("GPU {index} is left out: {}", describe(fault))),
        ..GpuReport::default()
    };
    if seen.is_guess {
        match driver_api::probe().filter(|answer| answer.fault.is_none()) {
            Some(answer) => report.gpus = answer.gpus,
            None => {
                report.warning = Some(
                    "mlpkg had to guess which GPUs CUDA_VISIBLE_DEVICES means; use GPU UUIDs, or set CUDA_DEVICE_ORDER=PCI_BUS_ID".to_owned(),
                );
            }
        }
    } else if report.gpus.is_empty() && !all.is_empty() {
        report.warning = Some("CUDA_VISIBLE_DEVICES hides every GPU of this machine".to_owned());
    }
    Ok(report)
}

fn describe(fault: &NvmlError) -> String {
    match fault {
        NvmlError::DriverNotLoaded => {
            "its libraries are installed, but its kernel module is not loaded (NVML error 9)".to_owned()
        }
        NvmlError::LibRmVersionMismatch => {
            "driver/library version mismatch, which a reboot after an upgrade usually cures (NVML error 18)".to_owned()
        }
        other => format!("NVML reports: {other}"),
    }
}

/// A Jetson's driver versions do not follow the table, so only the CUDA version that it reports is kept.
fn jetson() -> Option<GpuReport> {
    if !system_path("etc/nv_tegra_release").exists() {
        return None;
    }
    if let Some(report) = driver_api::probe() {
        return Some(report);
    }
    let property = |name| fs::read_to_string(system_path("sys/firmware/devicetree/base").join(name)).ok();
    let Some(sm) = property("compatible").and_then(|chips| cuda::tegra_sm(&chips)) else {
        return Some(GpuReport::broken("this is a Jetson of an unknown model, and libcuda.so.1 is missing"));
    };
    let gpu = Gpu { name: property("model").map(|model| model.trim_end_matches('\0').to_owned()), sm, uuid: None };
    let gpus = visible::select(&[gpu], env::var("CUDA_VISIBLE_DEVICES").ok().as_deref(), true).gpus;
    Some(GpuReport { gpus, ..GpuReport::default() })
}
