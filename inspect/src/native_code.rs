//! Sums up a wheel that no spec speaks for.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{
    Exports, Host, Name, NativeCode, Part, Result,
    cuda::{self, CudaVersion, NvidiaLibrary},
    deciding::{self, file_name},
};

use crate::{Binary, is_library, summarize, variant_of};

/// The libraries of one distribution, by their places under site-packages.
#[derive(Default)]
pub struct Libraries {
    read: Vec<(String, Binary)>,
    unreadable: Vec<String>,
}

impl Libraries {
    /// A wheel may hold libraries for several systems, and only those for `host` count.
    pub fn read<'a>(
        places: impl Iterator<Item = &'a str>,
        host: &Host,
        mut read: impl FnMut(&str) -> Result<Option<Binary>>,
    ) -> Self {
        let mut libraries = Self::default();
        for place in places.filter(|place| is_library(place)) {
            match read(place) {
                Ok(Some(binary)) if binary.os() == host.os && binary.arches().contains(&host.arch) => {
                    libraries.read.push((place.to_owned(), binary));
                }
                Ok(_) => {}
                Err(_) => libraries.unreadable.push(place.to_owned()),
            }
        }
        libraries
    }

    /// They must have been read with their symbols.
    pub fn exports(&self) -> Exports {
        let symbols = self.read.iter().filter_map(|(_, binary)| binary.symbols());
        Exports::new(symbols.flat_map(|symbols| &symbols.exports).map(String::as_str))
    }

    /// Also returns the libraries that count, but for the alternatives.
    pub fn sum_up(self, name: &Name) -> (NativeCode, Vec<(String, Binary)>) {
        let Self { read: mut libraries, mut unreadable } = self;
        let is_optional = |path: &str| deciding::is_optional_plugin(name.as_str(), path);
        let contained = BTreeSet::from_iter(libraries.iter().map(|(path, _)| file_name(path).to_owned()));
        let amd_kernels = libraries.iter().filter_map(|(path, binary)| binary.amd_kernels(path)).collect();
        unreadable.retain(|path| !is_optional(path));
        libraries.retain(|(path, _)| {
            let is_for_one_feature = NvidiaLibrary::of(file_name(path)).is_some_and(|library| !library.decides_gpus());
            !is_for_one_feature && !is_optional(path)
        });
        let toolkits =
            BTreeSet::from_iter(libraries.iter().filter_map(|(path, _)| deciding::toolkit_of_alternative(path)));
        let mut parts = BTreeMap::<Option<CudaVersion>, Vec<(String, Binary)>>::new();
        for (path, binary) in libraries {
            let toolkit = if toolkits.len() > 1 { deciding::toolkit_of_alternative(&path) } else { None };
            parts.entry(toolkit).or_default().push((path, binary));
        }
        let mut code = NativeCode { amd_kernels, unreadable, ..NativeCode::default() };
        let mut core = Vec::new();
        for (toolkit, libraries) in parts {
            let libraries = always_loaded(libraries);
            let part = part_of(&libraries, &contained);
            match toolkit {
                Some(toolkit) => code.alternatives.push((toolkit, part)),
                None => {
                    code.core = part;
                    core = libraries;
                }
            }
        }
        if !cuda::is_from_nvidia(name) && !code.is_add_on() {
            code.unsupplied = unsupplied(&core, &code.core.facts.needs, &contained);
        }
        (code, core)
    }
}

fn part_of(libraries: &[(String, Binary)], contained: &BTreeSet<String>) -> Part {
    let mut facts = summarize(libraries);
    facts.amd_kernels.clear();
    for file in &mut facts.kernels {
        let own = libraries.iter().find(|(path, _)| *path == file.file);
        file.size = own.and_then(|(_, binary)| binary.as_elf()?.kernels_size);
    }
    facts.needs.retain(|library| cuda::is_driver_library(library) || !contained.contains(library));
    // A package may hold a library for each level of CPU, and then picks one that loads.
    let levels = Vec::from_iter(libraries.iter().map(|(_, binary)| binary.as_elf()?.cpu_feature));
    let shared = levels.iter().flatten().find(|level| levels.iter().all(|other| other.as_ref() == Some(level)));
    let cpu_features = shared.into_iter().map(|level| (*level).to_owned()).collect();
    Part { facts, toolkit: variant_of(libraries).toolkit(), cpu_features }
}

fn unsupplied(
    libraries: &[(String, Binary)],
    needs: &BTreeSet<String>,
    contained: &BTreeSet<String>,
) -> BTreeSet<String> {
    let linked = needs.iter().filter(|library| NvidiaLibrary::of(library).is_some());
    let opened = libraries.iter().filter_map(|(_, binary)| binary.as_elf()).flat_map(|elf| &elf.opens);
    let is_needed = |name: &&String| NvidiaLibrary::of(name).is_some_and(|library| library.is_needed_to_compute());
    let parts = Vec::from_iter(contained.iter().flat_map(|library| cuda::parts_opened_by(library)));
    let has = |name: &&String| {
        let mut own = contained.iter().filter_map(|library| NvidiaLibrary::of(library));
        NvidiaLibrary::of(name).is_some_and(|wanted| own.any(|library| library.is_version_of(&wanted)))
    };
    let opened = opened.filter(is_needed).filter(|name| !contained.contains(*name));
    linked.chain(opened).chain(parts.iter().filter(|name| !has(name))).cloned().collect()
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
