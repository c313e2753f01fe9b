//! Which CUDA code runs on which GPU and driver. `tables` holds the data; the other modules hold the rules.

mod driver;
mod kernels;
mod libraries;
mod tables;
mod target;
mod toolkit;

pub use driver::{Driver, Support};
pub use kernels::{FatbinGroup, Kernels, Quorum, Runs, TargetList, Unserved};
pub use libraries::{
    NvidiaLibrary, companions_of, default_quorum, is_driver_library, is_from_nvidia, is_library_wheel,
    is_shared_across_majors, parts_opened_by, toolkit_of_library,
};
pub use target::{Sm, Target, TargetSuffix};
pub use toolkit::{CudaVersion, ToolkitOrigin};

use crate::Gpu;

/// Why the tables cannot tell whether code of `toolkit` runs, where no rule has refused it.
pub fn doubt(gpus: &[Gpu], toolkit: Option<CudaVersion>, driver: Option<&Driver>) -> Option<String> {
    if let Some(gpu) = gpus.iter().find(|gpu| gpu.sm.is_newer_than_tables()) {
        return Some(format!("cannot tell whether it runs on {gpu}, which is newer than mlpkg's tables"));
    }
    let toolkit = toolkit.filter(|toolkit| *toolkit > CudaVersion::newest_known())?;
    let is_vouched_for = driver.is_some_and(|driver| driver.support(toolkit) == Support::Full);
    (!is_vouched_for)
        .then(|| format!("cannot tell whether it runs, as its CUDA {toolkit} is newer than mlpkg's tables"))
}

/// The GPU of a Jetson, from its device tree's `compatible` list.
pub fn tegra_sm(compatible: &str) -> Option<Sm> {
    let (_, sm) = tables::TEGRA_CHIPS.iter().find(|(chip, _)| compatible.contains(chip))?;
    Some(Sm::from_number(*sm))
}

pub fn generations() -> Vec<Sm> {
    tables::GENERATIONS.map(Sm::from_number).to_vec()
}

/// Each with its architecture's name and a well-known card.
pub fn families() -> Vec<(Sm, &'static str, &'static str)> {
    tables::FAMILIES.map(|(sm, name, card)| (Sm::from_number(sm), name, card)).to_vec()
}
