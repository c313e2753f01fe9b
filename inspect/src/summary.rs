//! Sums up the binaries of one artifact for its record.

use std::collections::BTreeSet;

use mlpkg_index::{
    Dotted, Facts, KernelFile, Os, Variant,
    cuda::{self, CudaVersion},
    deciding::file_name,
};

use crate::{Binary, Elf, is_library, system};

/// The `GLIBCXX_3.4.x` that came out with each `CXXABI_1.3.x`, by its last number.
const GLIBCXX_OF_CXXABI: [(u32, u32); 8] =
    [(8, 20), (9, 21), (10, 22), (11, 23), (12, 26), (13, 29), (14, 31), (15, 33)];

/// A library can need a new `CXXABI_` and only an old `GLIBCXX_`. One number stands for both.
fn libstdcxx_floor(elf: &Elf) -> Option<Dotted> {
    let known = |cxxabi: &Dotted| GLIBCXX_OF_CXXABI.iter().rfind(|(abi, _)| *abi <= cxxabi.part(2));
    elf.cxxabi.as_ref().and_then(known).map(|(_, last)| Dotted::new(&[3, 4, *last])).max(elf.glibcxx.clone())
}

/// The name that the loader goes by. Windows ignores its case, and macOS spells it with a folder.
fn loaded_as(os: Os, path: &str) -> String {
    if os == Os::Windows { file_name(path).to_lowercase() } else { file_name(path).to_owned() }
}

pub fn summarize(binaries: &[(String, Binary)]) -> Facts {
    let elves = || binaries.iter().filter_map(|(_, binary)| binary.as_elf());
    let sonames = elves().filter_map(|elf| elf.soname.clone());
    let contained: BTreeSet<_> =
        binaries.iter().map(|(path, binary)| loaded_as(binary.os(), path)).chain(sonames).collect();
    let needs = binaries.iter().flat_map(|(_, binary)| {
        let own = binary.needs().iter().filter(|library| !system::is_always_there(binary.os(), library));
        own.map(|library| loaded_as(binary.os(), library))
    });
    // A bundled driver library is a stub, and is never installed.
    let needs: BTreeSet<_> =
        needs.filter(|library| cuda::is_driver_library(library) || !contained.contains(library)).collect();
    let kernels = binaries.iter().filter_map(|(path, binary)| {
        let quorum = cuda::default_quorum(file_name(path));
        Some(KernelFile { file: path.clone(), quorum, fatbins: binary.kernels()?.clone(), size: None })
    });
    let asks_for_stack = |(path, binary): &&(String, Binary)| {
        is_library(path) && binary.as_elf().is_some_and(|elf| elf.has_executable_stack)
    };
    Facts {
        executable_stack: binaries.iter().find(asks_for_stack).map(|(path, _)| file_name(path).to_owned()),
        glibc: elves().filter_map(|elf| elf.glibc.clone()).max(),
        glibcxx: elves().filter_map(libstdcxx_floor).max().filter(|_| needs.contains("libstdc++.so.6")),
        needs,
        kernels: kernels.collect(),
        amd_kernels: binaries.iter().filter_map(|(path, binary)| binary.amd_kernels(path)).collect(),
    }
}

/// The variant that the binaries show. The toolkit is the oldest that could have made them.
pub fn variant_of(binaries: &[(String, Binary)]) -> Variant {
    let all = || binaries.iter().map(|(_, binary)| binary);
    let needs = || all().flat_map(Binary::needs);
    let by_library = needs().filter_map(|library| cuda::toolkit_of_library(library)).max();
    let by_ptx = all().filter_map(|binary| binary.kernels()?.ptx_isa()).map(CudaVersion::of_ptx_isa).max();
    let needs_driver = needs().any(|library| cuda::is_driver_library(library));
    let mut variant = Variant {
        cuda: by_library.is_some() || needs_driver || all().any(|binary| binary.kernels().is_some()),
        opencl: all().filter_map(Binary::as_elf).any(|elf| elf.uses_opencl)
            || needs().any(|library| library.eq_ignore_ascii_case("opencl.dll")),
        ..Variant::default()
    };
    match (by_ptx, by_library) {
        (Some(toolkit), _) => variant.set_toolkit(toolkit),
        // Since CUDA 11 a library's name gives only the major.
        (None, Some(toolkit)) if toolkit.major >= 11 => variant.cuda_major = Some(toolkit.major),
        (None, Some(toolkit)) => variant.set_toolkit(toolkit),
        (None, None) => {}
    }
    let has_bundles = all().filter_map(Binary::as_elf).any(|elf| !elf.bundles.0.is_empty());
    variant.rocm = !variant.cuda && (has_bundles || needs().any(|library| library.starts_with("libamdhip64")));
    variant
}
