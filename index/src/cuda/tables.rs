//! NVIDIA's compatibility data, and nothing else. `docs/resolution.md` names the sources.

use std::ops::RangeInclusive;

use super::CudaVersion;

/// The first release of one toolkit.
pub(super) struct Toolkit {
    pub(super) version: CudaVersion,
    pub(super) linux_driver: &'static str,
    pub(super) windows_driver: &'static str,
    /// Major and minor.
    pub(super) ptx_isa: [u32; 2],
    pub(super) sms: RangeInclusive<u32>,
    pub(super) newest_gcc: u32,
    /// Accepted values of `_MSC_VER`.
    pub(super) msvc: RangeInclusive<u32>,
}

const fn row(
    [major, minor]: [u32; 2],
    [linux_driver, windows_driver]: [&'static str; 2],
    ptx_isa: [u32; 2],
    sms: RangeInclusive<u32>,
    newest_gcc: u32,
    msvc: RangeInclusive<u32>,
) -> Toolkit {
    Toolkit { version: CudaVersion::new(major, minor), linux_driver, windows_driver, ptx_isa, sms, newest_gcc, msvc }
}

/// Oldest first. NVIDIA lists no Windows driver for 13.x, so the branch stands in. The branches of 13.3 to 13.5
/// are inferred from the versions of NVIDIA's NVML bindings.
#[rustfmt::skip]
pub(super) static TOOLKITS: [Toolkit; 30] = [
    row([9, 0],  ["384.81",    "385.54"], [6, 0], 30..=70,  6,  1600..=1911),
    row([9, 1],  ["390.46",    "391.29"], [6, 1], 30..=72,  6,  1600..=1911),
    row([9, 2],  ["396.26",    "397.44"], [6, 2], 30..=72,  7,  1600..=1913),
    row([10, 0], ["410.48",    "411.31"], [6, 3], 30..=75,  7,  1700..=1919),
    row([10, 1], ["418.39",    "418.96"], [6, 4], 30..=75,  8,  1700..=1929),
    row([10, 2], ["440.33",    "441.22"], [6, 5], 30..=75,  8,  1700..=1929),
    row([11, 0], ["450.51.05", "451.48"], [7, 0], 35..=80,  9,  1700..=1929),
    row([11, 1], ["455.23",    "456.38"], [7, 1], 35..=86,  10, 1700..=1929),
    row([11, 2], ["460.27.03", "460.82"], [7, 2], 35..=86,  10, 1910..=1929),
    row([11, 3], ["465.19.01", "465.89"], [7, 3], 35..=86,  10, 1910..=1929),
    row([11, 4], ["470.42.01", "471.11"], [7, 4], 35..=87,  10, 1910..=1929),
    row([11, 5], ["495.29.05", "496.04"], [7, 5], 35..=87,  10, 1910..=1929),
    row([11, 6], ["510.39.01", "511.23"], [7, 6], 35..=87,  11, 1910..=1939),
    row([11, 7], ["515.43.04", "516.01"], [7, 7], 35..=87,  11, 1910..=1939),
    row([11, 8], ["520.61.05", "520.06"], [7, 8], 35..=90,  11, 1910..=1939),
    row([12, 0], ["525.60.13", "527.41"], [8, 0], 50..=90,  12, 1910..=1939),
    row([12, 1], ["530.30.02", "531.14"], [8, 1], 50..=90,  12, 1910..=1939),
    row([12, 2], ["535.54.03", "536.25"], [8, 2], 50..=90,  12, 1910..=1939),
    row([12, 3], ["545.23.06", "545.84"], [8, 3], 50..=90,  12, 1910..=1939),
    row([12, 4], ["550.54.14", "551.61"], [8, 4], 50..=90,  13, 1910..=1949),
    row([12, 5], ["555.42.02", "555.85"], [8, 5], 50..=90,  13, 1910..=1949),
    row([12, 6], ["560.28.03", "560.76"], [8, 5], 50..=90,  13, 1910..=1949),
    row([12, 8], ["570.26",    "570.65"], [8, 7], 50..=120, 14, 1910..=1949),
    row([12, 9], ["575.51.03", "576.02"], [8, 8], 50..=121, 14, 1910..=1949),
    row([13, 0], ["580.65.06", "580"],    [9, 0], 75..=121, 15, 1920..=1949),
    row([13, 1], ["590.44.01", "590"],    [9, 1], 75..=121, 15, 1920..=1949),
    row([13, 2], ["595.45.04", "595"],    [9, 2], 75..=121, 15, 1920..=1959),
    row([13, 3], ["610",       "610"],    [9, 3], 75..=121, 15, 1920..=1959),
    row([13, 4], ["615",       "615"],    [9, 4], 75..=121, 16, 1920..=1959),
    row([13, 5], ["620",       "620"],    [9, 5], 75..=121, 16, 1920..=1959),
];

/// Minor-version compatibility: the CUDA major, and its oldest Linux and Windows driver.
pub(super) const MAJOR_FLOORS: [(u32, [&str; 2]); 3] =
    [(11, ["450.80.02", "452.39"]), (12, ["525.60.13", "527.41"]), (13, ["580", "580"])];

/// Fatbins compressed with zstd need the driver of this toolkit (550).
pub(super) const ZSTD_TOOLKIT: CudaVersion = CudaVersion::new(12, 4);

/// GPUs that nvcc learned later than their neighbours in a toolkit's range.
pub(super) const LATE_SMS: [(u32, CudaVersion); 3] =
    [(103, CudaVersion::new(12, 9)), (107, CudaVersion::new(13, 4)), (110, CudaVersion::new(13, 0))];

pub(super) const TEGRA_SMS: [u32; 7] = [32, 53, 62, 72, 87, 101, 110];

pub(super) const TEGRA_CHIPS: [(&str, u32); 6] =
    [("tegra124", 32), ("tegra210", 53), ("tegra186", 62), ("tegra194", 72), ("tegra234", 87), ("tegra264", 110)];

pub(super) const DRIVER_LIBRARIES: [&str; 5] =
    ["libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler", "nvcuda.dll", "nvml.dll"];

pub(super) const LIBRARIES_NAMED_BY_TOOLKIT: [&str; 4] = ["libcudart", "libcublas", "libcublasLt", "libnvrtc"];

pub(super) const LIBRARIES_SHARED_ACROSS_MAJORS: [&str; 6] =
    ["libcudnn", "libcufft", "libcurand", "libcusolver", "libcusparse", "libnccl"];

pub(super) const LIBRARIES_THAT_PICK_KERNELS: [&str; 6] =
    ["libcublas", "libcudnn", "libcufft", "libcusolver", "libcusparse", "libnccl"];

/// Those whose kernels decide which GPUs their wheel serves. The others are for single features.
pub(super) const DECIDING_LIBRARIES: [&str; 11] = [
    "cublas",
    "cublaslt",
    "cudnn",
    "cudnn_cnn",
    "cudnn_cnn_infer",
    "cudnn_ops",
    "cudnn_ops_infer",
    "curand",
    "cusolver",
    "cusparse",
    "nccl",
];

/// How the name of a library begins, and its wheel's part in `nvidia-PART-cu12`. The first that matches counts.
pub(super) const WHEELS: [(&str, &str); 17] = [
    ("cublas", "cublas"),
    ("cudart", "cuda-runtime"),
    ("cudnn", "cudnn"),
    ("cufft", "cufft"),
    ("cufile", "cufile"),
    ("cupti", "cuda-cupti"),
    ("curand", "curand"),
    ("cusolver", "cusolver"),
    ("cusparselt", "cusparselt"),
    ("cusparse", "cusparse"),
    ("nccl", "nccl"),
    ("npp", "npp"),
    ("nvjitlink", "nvjitlink"),
    ("nvjpeg", "nvjpeg"),
    ("nvrtc", "cuda-nvrtc"),
    ("nvshmem", "nvshmem"),
    ("nvtx", "nvtx"),
];

/// From CUDA 13, only the wheels that are no part of the toolkit have its major in their names.
pub(super) const WHEELS_APART_FROM_TOOLKIT: [&str; 4] = ["cudnn", "cusparselt", "nccl", "nvshmem"];

/// The wheels without which code that names their libraries computes nothing on a GPU.
pub(super) const WHEELS_TO_COMPUTE: [&str; 6] = ["cublas", "cudnn", "cufft", "curand", "cusolver", "cusparse"];

/// A library, and how the names begin of those that it opens as it works.
pub(super) const COMPANIONS: [(&str, &str); 2] = [("libcudnn.so", "libcudnn_"), ("libnvrtc.so", "libnvrtc-builtins")];

pub(super) const CUDNN_PARTS: [&str; 3] = ["cnn", "graph", "ops"];

/// The first GPU of each generation that today's toolkits compile for. Its machine code serves the whole generation.
pub(super) const GENERATIONS: [u32; 7] = [50, 60, 70, 80, 90, 100, 120];

/// The GPUs that people know by name, each with a card of its kind.
pub(super) const FAMILIES: [(u32, &str, &str); 10] = [
    (52, "Maxwell", "GTX 980"),
    (61, "Pascal", "GTX 1080"),
    (70, "Volta", "V100"),
    (75, "Turing", "T4"),
    (80, "Ampere", "A100"),
    (86, "Ampere", "RTX 3090"),
    (89, "Ada", "RTX 4090"),
    (90, "Hopper", "H100"),
    (100, "Blackwell", "B200"),
    (120, "Blackwell", "RTX 5090"),
];

/// The toolkits whose nvcc conda-forge packages.
pub(super) const ON_CONDA_FORGE: [(u32, u32); 10] =
    [(12, 0), (12, 1), (12, 2), (12, 4), (12, 6), (12, 8), (12, 9), (13, 0), (13, 1), (13, 2)];
