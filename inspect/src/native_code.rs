//! Sums up a wheel that no spec speaks for.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{
    cuda::{self, CudaVersion, NvidiaLibrary},
    deciding,
    resolve::{NativeCode, Part},
};

use crate::{Binary, summarize, summary::file_name, variant_of};

/// `libraries` are those of the distribution `name`, by their paths.
pub fn native_code(name: &str, mut libraries: Vec<(String, Binary)>) -> NativeCode {
    let contained = BTreeSet::from_iter(libraries.iter().map(|(path, _)| file_name(path).to_owned()));
    libraries.retain(|(path, _)| {
        let is_for_one_feature = NvidiaLibrary::of(file_name(path)).is_some_and(|library| !library.decides_gpus());
        !is_for_one_feature && !deciding::is_optional_plugin(name, file_name(path))
    });
    let toolkits = BTreeSet::from_iter(libraries.iter().filter_map(|(path, _)| deciding::toolkit_of_alternative(path)));
    let mut parts = BTreeMap::<Option<CudaVersion>, Vec<(String, Binary)>>::new();
    for (path, binary) in libraries {
        let toolkit = if toolkits.len() > 1 { deciding::toolkit_of_alternative(&path) } else { None };
        parts.entry(toolkit).or_default().push((path, binary));
    }
    let mut code = NativeCode::default();
    for (toolkit, libraries) in parts {
        let libraries = always_loaded(libraries);
        let mut part = Part { facts: summarize(&libraries), toolkit: variant_of(&libraries).toolkit() };
        for file in &mut part.facts.kernels {
            let own = libraries.iter().find(|(path, _)| *path == file.file);
            file.size = own.and_then(|(_, binary)| binary.as_elf()?.kernels_size);
        }
        part.facts.needs.retain(|library| cuda::is_driver_library(library) || !contained.contains(library));
        match toolkit {
            Some(toolkit) => code.alternatives.push((toolkit, part)),
            None => {
                code.unsupplied = unsupplied(name, &libraries, &part.facts.needs, &contained);
                code.core = part;
            }
        }
    }
    code
}

/// Empty for NVIDIA's own wheels, and for an add-on, whose framework has loaded those libraries before it.
fn unsupplied(
    name: &str,
    libraries: &[(String, Binary)],
    needs: &BTreeSet<String>,
    contained: &BTreeSet<String>,
) -> BTreeSet<String> {
    // A system's library has a version in its name, and a framework's has none.
    let is_a_frameworks = |library: &String| library.ends_with(".so") || library.contains("framework");
    let (mut linked, others): (BTreeSet<String>, BTreeSet<String>) =
        needs.iter().cloned().partition(|library| NvidiaLibrary::of(library).is_some());
    if name.starts_with("nvidia-") || others.iter().any(is_a_frameworks) {
        return BTreeSet::new();
    }
    let opened = libraries.iter().filter_map(|(_, binary)| binary.as_elf()).flat_map(|elf| &elf.opens);
    let is_needed = |name: &&String| NvidiaLibrary::of(name).is_some_and(|library| library.is_needed_to_compute());
    linked.extend(opened.filter(is_needed).filter(|name| !contained.contains(*name)).cloned());
    linked
}

/// Its modules and its GPU code, with what they are linked to. Where it has no module, it opens by hand those that lie
/// where a package keeps its libraries. Deeper ones are tools and data.
fn always_loaded(libraries: Vec<(String, Binary)>) -> Vec<(String, Binary)> {
    let is_module = |binary: &Binary| binary.as_elf().is_some_and(|elf| elf.is_python_module);
    let has_modules = libraries.iter().any(|(_, binary)| is_module(binary));
    let is_by_hand = |path: &str| !has_modules && path.replacen("/lib/", "/", 1).matches('/').count() <= 1;
    let uses_cuda = |binary: &Binary| {
        binary.kernels().is_some() || binary.needs().iter().any(|library| cuda::toolkit_of_library(library).is_some())
    };
    let (mut loaded, mut rest): (Vec<_>, Vec<_>) =
        libraries.into_iter().partition(|(path, binary)| is_module(binary) || uses_cuda(binary) || is_by_hand(path));
    let mut next = 0;
    while let Some(needs) = loaded.get(next).map(|(_, binary)| binary.needs().to_vec()) {
        loaded.extend(rest.extract_if(.., |(path, _)| needs.iter().any(|library| library == file_name(path))));
        next += 1;
    }
    loaded
}
