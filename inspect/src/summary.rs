//! Sums up the binaries of one artifact for its record.

use std::collections::BTreeSet;

use mlpkg_index::{
    Dotted, Facts, KernelFile, Variant,
    cuda::{self, CudaVersion},
};

use crate::Elf;

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The `GLIBCXX_3.4.x` that came out with each `CXXABI_1.3.x`, by its last number.
const GLIBCXX_OF_CXXABI: [(u32, u32); 8] =
    [(8, 20), (9, 21), (10, 22), (11, 23), (12, 26), (13, 29), (14, 31), (15, 33)];

/// A library can need a new `CXXABI_` and only an old `GLIBCXX_`. One number stands for both.
fn libstdcxx_floor(elf: &Elf) -> Option<Dotted> {
    let known = |cxxabi: &Dotted| GLIBCXX_OF_CXXABI.iter().rfind(|(abi, _)| *abi <= cxxabi.part(2));
    elf.cxxabi.as_ref().and_then(known).map(|(_, last)| Dotted::new(&[3, 4, *last])).max(elf.glibcxx.clone())
}

pub fn summarize(binaries: &[(String, Elf)]) -> Facts {
    let elves = || binaries.iter().map(|(_, elf)| elf);
    let sonames = elves().filter_map(|elf| elf.soname.as_deref());
    let contained: BTreeSet<&str> = binaries.iter().map(|(path, _)| file_name(path)).chain(sonames).collect();
    // A bundled driver library is a stub, and is never installed.
    let is_outside = |library: &&String| cuda::is_driver_library(library) || !contained.contains(library.as_str());
    let needs: BTreeSet<String> = elves().flat_map(|elf| &elf.needs).filter(is_outside).cloned().collect();
    let kernels = binaries.iter().filter(|(_, elf)| !elf.kernels.0.is_empty()).map(|(path, elf)| KernelFile {
        file: path.clone(),
        quorum: cuda::default_quorum(file_name(path)),
        fatbins: elf.kernels.clone(),
    });
    Facts {
        glibc: elves().filter_map(|elf| elf.glibc.clone()).max(),
        glibcxx: elves().filter_map(libstdcxx_floor).max().filter(|_| needs.contains("libstdc++.so.6")),
        needs,
        kernels: kernels.collect(),
    }
}

/// The variant that the binaries show. The toolkit is the oldest that could have made them.
pub fn variant_of(binaries: &[(String, Elf)]) -> Variant {
    let elves = || binaries.iter().map(|(_, elf)| elf);
    let by_library = elves().flat_map(|elf| &elf.needs).filter_map(|library| cuda::toolkit_of_library(library)).max();
    let by_ptx = elves().filter_map(|elf| elf.kernels.ptx_isa()).map(CudaVersion::of_ptx_isa).max();
    let needs_driver = elves().flat_map(|elf| &elf.needs).any(|library| cuda::is_driver_library(library));
    let mut variant = Variant {
        cuda: by_library.is_some() || needs_driver || elves().any(|elf| !elf.kernels.0.is_empty()),
        opencl: elves().any(|elf| elf.uses_opencl),
        ..Variant::default()
    };
    match (by_ptx, by_library) {
        (Some(toolkit), _) => variant.set_toolkit(toolkit),
        // Since CUDA 11 a library's name gives only the major.
        (None, Some(toolkit)) if toolkit.major >= 11 => variant.cuda_major = Some(toolkit.major),
        (None, Some(toolkit)) => variant.set_toolkit(toolkit),
        (None, None) => {}
    }
    variant
}
