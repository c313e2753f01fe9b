//! For a library that is missing: what lies there in its place, and who provides it.

use std::{collections::BTreeSet, path::PathBuf};

use mlpkg_index::{
    Result, catalog,
    cuda::{self, CudaVersion, NvidiaLibrary},
};
use mlpkg_inspect::is_library;
use mlpkg_system::{
    files::{file_name, real},
    loader::Walk,
};

use super::files::{base_name, files_under, is_python_module};

const MAX_NEAR_MISSES: usize = 3;
/// A library, and its package on Debian and Ubuntu, then on Fedora.
const OF_THE_SYSTEM: [(&str, &str, &str); 9] = [
    ("libgomp.so.1", "libgomp1", "libgomp"),
    ("libquadmath.so.0", "libquadmath0", "libquadmath"),
    ("libgfortran.so.5", "libgfortran5", "libgfortran"),
    ("libopenblas.so.0", "libopenblas0", "openblas"),
    ("libOpenCL.so.1", "ocl-icd-libopencl1", "ocl-icd"),
    ("libGL.so.1", "libgl1", "libglvnd-glx"),
    ("libglib-2.0.so.0", "libglib2.0-0", "glib2"),
    ("libnuma.so.1", "libnuma1", "numactl-libs"),
    ("libibverbs.so.1", "libibverbs1", "libibverbs"),
];

/// `openblas` of `libopenblas.so.0`, `cudnn` of `cudnn64_8.dll`.
pub(super) fn stem(name: &str) -> String {
    let name = name.to_lowercase();
    let start = name.strip_prefix("lib").unwrap_or(&name).split('.').next().unwrap_or_default();
    start.trim_end_matches(|c: char| c.is_ascii_digit() || "_-".contains(c)).to_owned()
}

/// Libraries of the same name elsewhere, then of another version, then of a longer or shorter name.
pub(super) fn near_misses(
    library: &str,
    searched: &[PathBuf],
    around: &[PathBuf],
    walk: &Walk,
) -> Result<Vec<PathBuf>> {
    let name = base_name(library);
    let mut candidates = around.to_vec();
    for folder in searched {
        candidates.extend(files_under(folder, 1)?);
    }
    let wanted = stem(&name);
    let is_dll = name.ends_with(".dll");
    let extends = |long: &str, short: &str| {
        short.len() > 2 && long.strip_prefix(short).is_some_and(|rest| rest.starts_with(['_', '-']))
    };
    let rank = |path: &PathBuf| {
        let other = base_name(file_name(path));
        let is_loaded = || walk.nodes.iter().any(|node| real(&node.path) == real(path));
        let own = stem(&other);
        let rank = [other == name, own == wanted, extends(&own, &wanted) || extends(&wanted, &own)]
            .iter()
            .position(|holds| *holds)?;
        // One where the loader looked says more than another package's private copy.
        let is_elsewhere = rank > 0 && !searched.iter().any(|folder| path.parent() == Some(folder));
        let is_alike = is_library(&other) && !is_python_module(path) && other.ends_with(".dll") == is_dll;
        (rank == 0 || (is_alike && !is_loaded())).then_some((is_elsewhere, rank))
    };
    let mut ranked: Vec<_> = candidates.into_iter().filter_map(|path| Some((rank(&path)?, path))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    let best = ranked.first().map(|(rank, _)| *rank);
    let mut seen = BTreeSet::new();
    let distinct = ranked.into_iter().filter(|(rank, path)| Some(*rank) == best && seen.insert(real(path)));
    Ok(distinct.map(|(_, path)| real(&path)).take(MAX_NEAR_MISSES).collect())
}

/// The CUDA that `library` is wanted for. Many have one name in several, so the importer's other needs tell.
pub(super) fn toolkit_of(library: &str, walk: &Walk, importer: usize) -> Option<CudaVersion> {
    let upwards = std::iter::successors(Some(importer), |node| walk.nodes[*node].importer);
    let needs = upwards.flat_map(|node| walk.nodes[node].binary.needs()).map(String::as_str);
    std::iter::once(library).chain(needs).find_map(cuda::toolkit_of_library)
}

pub(super) fn wheel_with(library: &str, toolkit: Option<CudaVersion>) -> Option<String> {
    NvidiaLibrary::of(library)?.wheel(toolkit?.major)
}

/// A jar is of use only `in_java`.
pub(super) fn provider(library: &str, toolkit: Option<CudaVersion>, in_java: bool) -> Result<Option<String>> {
    let wheel = wheel_with(library, toolkit);
    let component = catalog::components()?
        .iter()
        .filter(|part| part.library_names().any(|name| name == library))
        .filter(|part| in_java || !part.artifacts.iter().any(|file| file.file.as_str().ends_with(".jar")))
        .filter(|part| {
            wheel.as_ref().is_none_or(|wheel| part.name.as_str() == wheel || !cuda::is_from_nvidia(&part.name))
        })
        .filter(|part| toolkit.zip(part.cuda).is_none_or(|(wanted, own)| wanted.major == own.major))
        .max_by_key(|part| (cuda::is_from_nvidia(&part.name), part.version.pep440()));
    let of_system = OF_THE_SYSTEM.iter().find(|(name, ..)| *name == library);
    Ok(match (component, of_system) {
        _ if cuda::is_driver_library(library) => Some("the NVIDIA driver".to_owned()),
        _ if mlpkg_inspect::system::is_visual_cpp_runtime(library) => {
            Some("Microsoft's Visual C++ Redistributable".to_owned())
        }
        (_, Some((_, debian, fedora))) => Some(format!("{debian} with apt, or {fedora} with dnf")),
        (Some(part), _) => Some(format!("{} {}, which has it", part.name, part.version)),
        (None, None) => wheel.map(|wheel| format!("the {wheel} that has it")),
    })
}
