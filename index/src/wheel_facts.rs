//! What the judge needs to know of a wheel that has no record. The catalog, locks and mirrors carry it.

use std::collections::{BTreeMap, BTreeSet};

use pep508_rs::{MarkerTree, Requirement};
use serde::{Deserialize, Serialize};

use crate::{
    Facts, Name,
    cuda::{self, CudaVersion, NvidiaLibrary},
    record::is_default,
    requirement,
    rocm::BundleFile,
};

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WheelFacts {
    pub code: NativeCode,
    #[serde(deserialize_with = "requirement::list")]
    pub requires: Vec<Requirement>,
}

/// The native code of any wheel, without its optional plugins.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NativeCode {
    pub core: Part,
    /// Of these its framework's CUDA picks one.
    pub alternatives: Vec<(CudaVersion, Part)>,
    /// NVIDIA's libraries that it loads, and leaves to the system to have.
    pub unsupplied: BTreeSet<String>,
    /// Also of its plugins, which an AMD GPU has opened.
    pub amd_kernels: Vec<BundleFile>,
    /// The libraries that could not be read.
    pub unreadable: Vec<String>,
}

/// What was measured in some of a wheel's libraries.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub facts: Facts,
    /// The oldest CUDA that could have made them.
    pub toolkit: Option<CudaVersion>,
    pub cpu_features: BTreeSet<String>,
}

/// NVIDIA's wheels for one CUDA major that supply what a wheel loads.
pub struct Supply {
    pub cuda_major: u32,
    /// Those whose names are known.
    pub libraries: Vec<String>,
    pub requirements: Vec<Requirement>,
}

/// A system's library has a version in its name, and a framework's has none.
pub fn is_a_frameworks(library: &str) -> bool {
    NvidiaLibrary::of(library).is_none() && (library.ends_with(".so") || library.contains("framework"))
}

impl NativeCode {
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.core).chain(self.alternatives.iter().map(|(_, part)| part))
    }

    pub fn uses_cuda(&self) -> bool {
        !self.unsupplied.is_empty() || self.parts().any(|part| part.toolkit.is_some() || !part.facts.kernels.is_empty())
    }

    pub fn uses_gpu(&self) -> bool {
        self.uses_cuda() || !self.amd_kernels.is_empty()
    }

    /// Its framework has loaded NVIDIA's libraries before it.
    pub fn is_add_on(&self) -> bool {
        self.core.facts.needs.iter().any(|library| is_a_frameworks(library))
    }

    /// A framework's libraries are named after it.
    pub fn is_add_on_to(&self, framework: &Name) -> bool {
        let is_its = |library: &&String| {
            let stem = library.strip_prefix("lib").unwrap_or(library);
            stem.split(['_', '.']).next() == Some(framework.as_str())
        };
        self.core.facts.needs.iter().filter(is_its).any(|library| is_a_frameworks(library))
    }

    /// The CUDA major that it is linked to, with a library that shows it. `None` unless there is just one.
    pub fn linked_major(&self) -> Option<(u32, &str)> {
        let needs = self.core.facts.needs.iter();
        let named =
            Vec::from_iter(needs.filter_map(|name| Some((cuda::toolkit_of_library(name)?.major, name.as_str()))));
        let majors = BTreeSet::from_iter(named.iter().map(|(major, _)| major));
        if majors.len() == 1 { named.first().copied() } else { None }
    }

    fn supply(&self, cuda_major: u32) -> Option<Supply> {
        let is_for_it = |library: &&String| cuda::toolkit_of_library(library).is_none_or(|own| own.major == cuda_major);
        let libraries = Vec::from_iter(self.unsupplied.iter().filter(is_for_it).cloned());
        let mut ranges = BTreeMap::new();
        for library in &libraries {
            let wheel = NvidiaLibrary::of(library)?.wheel(cuda_major)?;
            // A wheel has the major of its libraries, but for cuFile's, which stay at 0.
            let version = library.split_once(".so.")?.1.split('.').next()?;
            ranges.insert(wheel, if version == "0" { String::new() } else { format!("=={version}.*") });
        }
        let requirements = ranges.iter().map(|(wheel, range)| requirement::parse(&format!("{wheel}{range}")).ok());
        Some(Supply { cuda_major, libraries, requirements: requirements.collect::<Option<_>>()? })
    }
}

fn is_optional(requirement: &Requirement) -> bool {
    requirement.marker.clone().simplify_extras_with(|_| true) != requirement.marker
}

impl WheelFacts {
    /// NVIDIA's wheels among its extras, each with its library and its CUDA major.
    fn optional_libraries(&self) -> Vec<(Requirement, NvidiaLibrary, u32)> {
        let describe = |one: &Requirement| {
            let (library, major) = NvidiaLibrary::of_wheel(one.name.as_ref())?;
            is_optional(one).then(|| (Requirement { marker: MarkerTree::TRUE, ..one.clone() }, library, major))
        };
        self.requires.iter().filter_map(describe).collect()
    }

    /// One that always requires NVIDIA's wheels finds them too.
    pub fn requires_nvidias(&self) -> bool {
        self.requires.iter().any(|one| cuda::is_library_wheel(&Name::from(&one.name)) && !is_optional(one))
    }

    /// The CUDA majors whose libraries only its extras tell of, as its code puts their names together as it runs.
    pub fn majors_of_extras(&self) -> BTreeSet<u32> {
        let code = &self.code;
        if code.core.facts.kernels.is_empty() || !code.unsupplied.is_empty() || self.requires_nvidias() {
            return BTreeSet::new();
        }
        let needed = self.optional_libraries().into_iter().filter(|(_, library, _)| library.is_needed_to_compute());
        needed.map(|(.., major)| major).collect()
    }

    /// One for each CUDA major that it can work with, the newest first.
    pub fn supplies(&self) -> Vec<Supply> {
        if self.requires_nvidias() {
            return Vec::new();
        }
        let code = &self.code;
        let mut majors = match code.linked_major() {
            Some((major, _)) => BTreeSet::from([major]),
            None => code.unsupplied.iter().filter_map(|name| Some(cuda::toolkit_of_library(name)?.major)).collect(),
        };
        if code.unsupplied.is_empty() {
            majors = self.majors_of_extras();
        }
        let mut supplies = Vec::from_iter(majors.into_iter().rev().filter_map(|major| code.supply(major)));
        for supply in &mut supplies {
            for (requirement, library, major) in self.optional_libraries() {
                let is_new = supply.requirements.iter().all(|known| known.name != requirement.name);
                let is_needed = library.is_needed_to_compute() || supply.libraries.is_empty();
                if is_new && is_needed && major == supply.cuda_major {
                    supply.requirements.push(requirement);
                }
            }
        }
        supplies.retain(|supply| !supply.requirements.is_empty());
        supplies
    }

    /// The patterns of the libraries to load before it is imported, and the requirements that it then has.
    pub fn preloads(&self, is_met: impl Fn(&Requirement) -> bool) -> (Vec<String>, Vec<Requirement>) {
        let supply = self.supplies().into_iter().find(|supply| supply.requirements.iter().all(&is_met));
        let named = supply.iter().flat_map(|supply| &supply.libraries).filter(|name| name.is_ascii());
        let mut libraries = Vec::from_iter(named.map(|name| format!("*/lib/{name}")));
        if !self.code.core.facts.kernels.is_empty() && !self.requires_nvidias() {
            let present = self.optional_libraries().into_iter().filter(|(requirement, ..)| is_met(requirement));
            libraries.extend(present.map(|(_, library, major)| library.pattern(major)));
        }
        (libraries, supply.map(|supply| supply.requirements).unwrap_or_default())
    }
}
