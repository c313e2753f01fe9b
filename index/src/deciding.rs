//! Which of a package's native files count, where no spec says so.

use crate::{
    KernelFile, Name,
    cuda::{CudaVersion, Driver, NvidiaLibrary, Runs, Sm, TargetSuffix},
};

/// A file that is named after one of these is opened only where the user asks for that back end.
const BACK_ENDS: [&str; 18] = [
    "cusparselt",
    "cutensor",
    "ffmpeg",
    "hip",
    "migraphx",
    "mpich",
    "musl",
    "omppool",
    "openmpi",
    "openvino",
    "rdma",
    "rocm",
    "sox",
    "sycl",
    "tbbbind",
    "tbbpool",
    "tensorrt",
    "xpu",
];
const FOR_CLUSTERS: [&str; 3] = ["libcufile_rdma", "nvshmem_bootstrap_", "nvshmem_transport_"];
const FOR_TESTS: [&str; 5] = ["examples", "test", "test_data", "testdata", "tests"];

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn stem(path: &str) -> &str {
    file_name(path).split('.').next().unwrap_or_default()
}

fn words(file_name: &str) -> impl Iterator<Item = &str> {
    file_name.split(|c: char| !c.is_ascii_alphanumeric())
}

/// Whether it is a plugin of NVIDIA's that is opened only on a cluster which has what it needs.
pub fn is_for_clusters(file_name: &str) -> bool {
    FOR_CLUSTERS.iter().any(|start| file_name.starts_with(start))
}

/// Whether `package` works without this file of its own. The path counts from site-packages.
pub fn is_optional_plugin(package: &str, path: &str) -> bool {
    let path = path.to_lowercase();
    let name = file_name(&path);
    let is_back_end = |word: &str| {
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
        BACK_ENDS.contains(&word) && !package.contains(word)
    };
    let mut folders = path.split('/').skip(1).filter(|part| *part != name);
    is_for_clusters(name)
        || words(name).any(is_back_end)
        || folders.any(|folder| FOR_TESTS.contains(&folder) || words(folder).any(|word| word == "musl"))
}

/// The release of `framework` that one of several alternatives is for: `24` of `addon_frame24.so`.
pub fn release_in_name<'a>(path: &'a str, framework: &Name) -> Option<&'a str> {
    let mut rests = words(file_name(path)).filter_map(|word| word.strip_prefix(framework.as_str()));
    rests.find(|rest| rest.len() > 1 && rest.bytes().all(|digit| digit.is_ascii_digit()))
}

/// Of the alternatives for several CUDA versions, the one that is opened beside a framework for `wanted`.
pub fn nearest_alternative(offered: impl Iterator<Item = CudaVersion>, wanted: CudaVersion) -> Option<CudaVersion> {
    offered.filter(|own| own.major == wanted.major).min_by_key(|own| (*own > wanted, own.minor.abs_diff(wanted.minor)))
}

/// The CUDA that one of several alternatives is for, as in `libcore_cuda126.so` or `cu12/core.so`.
pub fn toolkit_of_alternative(path: &str) -> Option<CudaVersion> {
    words(path).find_map(|word| {
        let digits = word.strip_prefix("cuda").or_else(|| word.strip_prefix("cu"))?;
        let (major, minor) = digits.split_at_checked(2)?;
        let minor = if minor.is_empty() { 0 } else { minor.parse().ok()? };
        Some(CudaVersion::new(major.parse().ok()?, minor))
    })
}

/// Those among one package's `files` that must serve `gpu`: its main GPU library, and NVIDIA's that it carries.
pub fn kernel_files<'a>(files: &'a [KernelFile], gpu: Sm, driver: Option<&Driver>) -> Vec<&'a KernelFile> {
    let nvidias = |file: &KernelFile| NvidiaLibrary::of(file_name(&file.file));
    let own = Vec::from_iter(files.iter().filter(|file| nvidias(file).is_none()));
    let carried = files.iter().filter(|file| nvidias(file).is_some_and(|library| library.decides_gpus()));
    main_library(&own, gpu, driver).into_iter().chain(carried).collect()
}

/// The package's other GPU libraries that do not serve `gpu`, apart from extras and alternatives.
pub fn unserved<'a>(files: &'a [KernelFile], gpu: Sm, driver: Option<&Driver>) -> Vec<&'a str> {
    let own = Vec::from_iter(files.iter().filter(|file| NvidiaLibrary::of(file_name(&file.file)).is_none()));
    let serves = |file: &KernelFile| file.fatbins.serve(gpu, driver, file.quorum).is_ok();
    let is_for_one_gpu = |file: &KernelFile| {
        file.fatbins.general_count() == 0
            && file.fatbins.sass().common.iter().all(|own| own.suffix != TargetSuffix::None)
    };
    let has_alternative =
        |file: &KernelFile| own.iter().any(|other| are_alternatives(&file.file, &other.file) && serves(other));
    let lacking = own.iter().filter(|file| !is_extra(file, &own) && !is_for_one_gpu(file) && !has_alternative(file));
    lacking.map(|file| file_name(&file.file)).collect()
}

/// `_C_attention.so` adds a feature to `_C.so`.
fn is_extra(file: &KernelFile, all: &[&KernelFile]) -> bool {
    let mut rests = all.iter().filter_map(|other| stem(&file.file).strip_prefix(stem(&other.file)));
    rests.any(|rest| rest.starts_with(['_', '-']))
}

/// Their names differ only in numbers.
pub(crate) fn are_alternatives(one: &str, other: &str) -> bool {
    let letters = |path: &str| stem(path).replace(|c: char| c.is_ascii_digit(), "");
    letters(one) == letters(other)
}

/// The one with the most general GPU code.
pub fn heaviest<'a>(files: impl IntoIterator<Item = &'a KernelFile>) -> Option<&'a KernelFile> {
    let files = Vec::from_iter(files);
    let weight = |file: &&KernelFile| {
        let all = file.fatbins.count().max(1);
        let size = file.size.unwrap_or(all);
        (u128::from(size) * u128::from(file.fatbins.general_count()) / u128::from(all), size)
    };
    files.iter().copied().filter(|file| !is_extra(file, &files) && !is_in_subpackage(file, &files)).max_by_key(weight)
}

/// Beside a package's own GPU library, that of a subpackage serves a single feature, however large it is.
fn is_in_subpackage(file: &KernelFile, all: &[&KernelFile]) -> bool {
    let is_above = |other: &KernelFile| {
        let rest = file.file.strip_prefix(other.file.strip_suffix(file_name(&other.file))?)?;
        Some(!["lib", "libs"].contains(&rest.split_once('/')?.0))
    };
    all.iter()
        .any(|other| other.file.contains('/') && other.fatbins.general_count() > 0 && is_above(other) == Some(true))
}

/// The `heaviest`, or else the alternative to it that serves `gpu` best.
fn main_library<'a>(files: &[&'a KernelFile], gpu: Sm, driver: Option<&Driver>) -> Option<&'a KernelFile> {
    let main = heaviest(files.iter().copied())?;
    // Where it has no general kernels, each file is for its own GPUs.
    let is_alternative =
        |file: &&KernelFile| main.fatbins.general_count() == 0 || are_alternatives(&file.file, &main.file);
    let rank = |file: &&KernelFile| match file.fatbins.serve(gpu, driver, file.quorum) {
        Ok(Runs::MachineCode(_)) => 0,
        Ok(Runs::Ptx(_)) => 1,
        Err(_) => 2,
    };
    std::iter::once(main).chain(files.iter().copied().filter(is_alternative)).min_by_key(rank)
}
