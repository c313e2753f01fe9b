//! What the name of one of NVIDIA's libraries tells.

use super::{CudaVersion, Quorum, tables};
use crate::Name;

/// One of the libraries that NVIDIA ships in wheels, or a copy of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NvidiaLibrary {
    /// `cublaslt` of `libcublasLt.so.12`, of `cublasLt64_12.dll` and of a bundled `libcublasLt-1a2b.so.12.1`.
    stem: String,
    /// As in `nvidia-PART-cu12`.
    pub part: &'static str,
}

impl NvidiaLibrary {
    pub fn of(file_name: &str) -> Option<Self> {
        let name = file_name.to_lowercase();
        let bare = if name.ends_with(".dll") { name.split("64_").next()? } else { name.strip_prefix("lib")? };
        let stem = bare.split(['.', '-']).next()?;
        let (_, part) = tables::WHEELS.iter().find(|(start, _)| stem.starts_with(start))?;
        Some(Self { stem: stem.to_owned(), part })
    }

    /// The main library of the wheel `name`, and the CUDA major that this is for.
    pub fn of_wheel(name: &str) -> Option<(Self, u32)> {
        let name = name.strip_prefix("nvidia-")?;
        let (part, major) =
            name.rsplit_once("-cu").and_then(|(part, major)| Some((part, major.parse().ok()?))).unwrap_or((name, 13));
        let (stem, part) = tables::WHEELS.iter().find(|(_, known)| *known == part)?;
        Some((Self { stem: (*stem).to_owned(), part }, major))
    }

    /// A pattern for its file, under the `nvidia` directory of an environment.
    pub fn pattern(&self, cuda_major: u32) -> String {
        let has_own_folder = cuda_major < 13 || tables::WHEELS_APART_FROM_TOOLKIT.contains(&self.part);
        let folder = if has_own_folder { self.part.replace('-', "_") } else { format!("cu{cuda_major}") };
        let stem = self.stem.replace("jitlink", "JitLink").replace("sparselt", "sparseLt");
        format!("{folder}/lib/lib{stem}.so.*")
    }

    pub fn decides_gpus(&self) -> bool {
        tables::DECIDING_LIBRARIES.contains(&self.stem.as_str())
    }

    /// Whether code that opens it by name cannot do without it on a GPU.
    pub fn is_needed_to_compute(&self) -> bool {
        tables::WHEELS_TO_COMPUTE.contains(&self.part)
    }

    /// Whether the two are one library, in whatever version.
    pub fn is_version_of(&self, other: &Self) -> bool {
        self.stem == other.stem
    }

    /// The wheel that has it. There are none before CUDA 11.
    pub fn wheel(&self, cuda_major: u32) -> Option<String> {
        match cuda_major {
            ..11 => None,
            13.. if !tables::WHEELS_APART_FROM_TOOLKIT.contains(&self.part) => Some(format!("nvidia-{}", self.part)),
            _ => Some(format!("nvidia-{}-cu{cuda_major}", self.part)),
        }
    }
}

pub fn is_from_nvidia(distribution: &Name) -> bool {
    distribution.as_str().starts_with("nvidia-")
}

/// Whether it is one of NVIDIA's wheels of libraries, or the package that gathers them.
pub fn is_library_wheel(distribution: &Name) -> bool {
    distribution.as_str() == "cuda-toolkit" || NvidiaLibrary::of_wheel(distribution.as_str()).is_some()
}

/// Whether the NVIDIA driver owns this library. mlpkg never installs one of these, nor a stub of it.
pub fn is_driver_library(file_name: &str) -> bool {
    let stem = file_name.split_once(".so").map_or(file_name, |(stem, _)| stem);
    tables::DRIVER_LIBRARIES.iter().any(|library| library.eq_ignore_ascii_case(stem))
}

/// The oldest toolkit that ships a library of this name, where the name tells.
pub fn toolkit_of_library(file_name: &str) -> Option<CudaVersion> {
    if let Some((stem, rest)) = file_name.to_lowercase().split_once("64_") {
        // `cublas64_12.dll` has the major alone, and `cudart64_110.dll` and `cudart64_92.dll` the minor too.
        let digits = rest.split(['_', '.']).next()?;
        let (major, minor) = digits.split_at_checked(if digits.starts_with(['7', '8', '9']) { 1 } else { 2 })?;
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

/// From version 9, cuDNN's front library makes the names of its parts as it runs. A wheel may bundle the front alone.
pub fn parts_opened_by(file_name: &str) -> Vec<String> {
    let is_front = NvidiaLibrary::of(file_name).is_some_and(|library| library.stem == "cudnn");
    let major = file_name.split_once(".so.").and_then(|(_, version)| version.split('.').next()?.parse::<u32>().ok());
    match major {
        Some(major @ 9..) if is_front => tables::CUDNN_PARTS.map(|part| format!("libcudnn_{part}.so.{major}")).to_vec(),
        _ => Vec::new(),
    }
}

/// The quorum for a library that no spec speaks for. A wheel may carry a copy of one of NVIDIA's.
pub fn default_quorum(file_name: &str) -> Quorum {
    let is_nvidias = tables::LIBRARIES_THAT_PICK_KERNELS
        .iter()
        .any(|stem| file_name.starts_with(stem) || (file_name.starts_with(&stem[3..]) && file_name.ends_with(".dll")));
    if is_nvidias { Quorum::Any } else { Quorum::General }
}
