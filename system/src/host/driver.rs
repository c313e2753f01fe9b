//! What NVML and the CUDA driver API have in common: where they lie, and what they report.

use std::ffi::OsString;

use fs_err as fs;
use mlpkg_index::{Dotted, Gpu, cuda::CudaVersion};
use serde::{Deserialize, Serialize};

use crate::files::system_path;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct GpuReport {
    pub(super) driver: Option<Dotted>,
    pub(super) cuda: Option<CudaVersion>,
    pub(super) fault: Option<String>,
    pub(super) gpus: Vec<Gpu>,
    pub(super) warning: Option<String>,
}

impl GpuReport {
    pub(super) fn broken(fault: impl ToString) -> Self {
        Self { fault: Some(fault.to_string()), driver: kernel_module_version(), ..Self::default() }
    }
}

/// Where the driver's library of this name may be: on the loader's path, or where WSL mounts it.
pub(super) fn library_candidates(linux: &str, windows: &str) -> Vec<OsString> {
    if cfg!(windows) {
        vec![windows.into()]
    } else {
        vec![linux.into(), system_path("usr/lib/wsl/lib").join(linux).into()]
    }
}

/// The driver gives 12060 for 12.6.
pub(super) fn cuda_version(number: i32) -> CudaVersion {
    CudaVersion::new(number.unsigned_abs() / 1000, number.unsigned_abs() % 1000 / 10)
}

pub(super) fn kernel_module_version() -> Option<Dotted> {
    let banner = fs::read_to_string(system_path("proc/driver/nvidia/version")).ok()?;
    banner.lines().next()?.split_whitespace().filter(|word| word.contains('.')).find_map(|word| word.parse().ok())
}
