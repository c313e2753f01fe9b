//! What the load checks of all kinds of environment share.

use std::time::Duration;

use mlpkg_index::hint;
use serde::Serialize;

/// Enough for the driver to compile a large library's PTX.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LoadCheck {
    Skipped,
    /// It loaded, and computed on the CPU if it has a smoke test.
    Cpu,
    /// The same, against a stand-in for the missing driver.
    DriverStub,
    /// Its smoke test also ran on the GPU.
    Gpu,
}

impl LoadCheck {
    pub fn passed(on_gpu: bool, has_driver: bool) -> Self {
        match (on_gpu, has_driver) {
            (true, _) => Self::Gpu,
            (false, true) => Self::Cpu,
            (false, false) => Self::DriverStub,
        }
    }

    /// What to do after one has failed.
    pub fn hint(on_gpu: bool) -> String {
        if on_gpu {
            return "if the GPU is only busy, hide it with CUDA_VISIBLE_DEVICES= and name it in the request, as in +cuda-sm61"
                .to_owned();
        }
        format!("{} installs the package alone and unchecked, so that you can look into it", hint::switch("no-deps"))
    }
}
