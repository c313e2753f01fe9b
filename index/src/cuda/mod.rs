//! Which CUDA code runs on which GPU and driver. `tables` holds the data; the other modules hold the rules.

mod driver;
mod kernels;
mod tables;
mod target;
mod toolkit;

pub use driver::{Driver, Support};
pub use kernels::{FatbinGroup, Kernels, Quorum, Runs, TargetList, Unserved};
pub use target::{Sm, Target, TargetSuffix};
pub use toolkit::CudaVersion;

/// Whether the NVIDIA driver owns this library. mlpkg never installs one of these, nor a stub of it.
pub fn is_driver_library(file_name: &str) -> bool {
    let stem = file_name.split_once(".so").map_or(file_name, |(stem, _)| stem);
    tables::DRIVER_LIBRARIES.iter().any(|library| library.eq_ignore_ascii_case(stem))
}

/// The oldest toolkit that ships a library of this name, where the name tells.
pub fn toolkit_of_library(file_name: &str) -> Option<CudaVersion> {
    if let Some((stem, rest)) = file_name.to_lowercase().split_once("64_") {
        // `cublas64_12.dll` has the major alone, and `cudart64_110.dll` the minor too.
        let (major, minor) = rest.split(['_', '.']).next()?.split_at_checked(2)?;
        let is_named = tables::LIBRARIES_NAMED_BY_TOOLKIT.iter().any(|known| known[3..].eq_ignore_ascii_case(stem));
        return is_named.then_some(CudaVersion::new(major.parse().ok()?, minor.parse().unwrap_or(0)));
    }
    let (stem, version) = file_name.split_once(".so.")?;
    let version: crate::Dotted = version.parse().ok()?;
    // A bundled copy has a hash in its name.
    let stem = stem.split(['.', '-']).next()?;
    tables::LIBRARIES_NAMED_BY_TOOLKIT.contains(&stem).then(|| CudaVersion::new(version.part(0), version.part(1)))
}

/// Whether builds for different CUDA majors can share this library name.
pub fn is_shared_across_majors(file_name: &str) -> bool {
    tables::LIBRARIES_SHARED_ACROSS_MAJORS.iter().any(|stem| file_name.starts_with(stem)) && file_name.contains(".so.")
}

/// How the names begin of the libraries that this one opens from its own folder without declaring them.
pub fn companions_of(file_name: &str) -> Option<&'static str> {
    tables::COMPANIONS.iter().find(|(library, _)| file_name.starts_with(library)).map(|(_, companions)| *companions)
}

/// The quorum for a library that no spec speaks for. A wheel may carry a copy of one of NVIDIA's.
pub fn default_quorum(file_name: &str) -> Quorum {
    let is_nvidias = tables::LIBRARIES_THAT_PICK_KERNELS
        .iter()
        .any(|stem| file_name.starts_with(stem) || (file_name.starts_with(&stem[3..]) && file_name.ends_with(".dll")));
    if is_nvidias { Quorum::Any } else { Quorum::NearlyAll }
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
