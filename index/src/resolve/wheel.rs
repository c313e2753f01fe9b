//! Holds a wheel that has no record to the same rules as a build that has one.

use std::collections::{BTreeMap, BTreeSet};

use pep508_rs::Requirement;
use serde::{Deserialize, Serialize};

use super::{Objection, Reason, Verdict, gpu, platform};
use crate::{
    Facts, Host, Variant,
    cuda::{self, CudaVersion, NvidiaLibrary},
    requirement,
};

/// What was measured in some of a wheel's libraries.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Part {
    pub facts: Facts,
    /// The oldest CUDA that could have made them.
    pub toolkit: Option<CudaVersion>,
}

/// The native code of any wheel, without its optional plugins.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct NativeCode {
    pub core: Part,
    /// Of these its framework's CUDA picks one.
    pub alternatives: Vec<(CudaVersion, Part)>,
    /// NVIDIA's libraries that it loads, and leaves to the system to have.
    pub unsupplied: BTreeSet<String>,
}

/// NVIDIA's wheels for one CUDA major that supply what a wheel loads.
pub struct Supply {
    pub cuda_major: u32,
    pub libraries: Vec<String>,
    pub requirements: Vec<Requirement>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Fit {
    /// With notes.
    Runs(Vec<String>),
    WillNotRun(Reason, String),
}

impl NativeCode {
    /// `framework` is the CUDA of the framework that it is installed with.
    pub fn fit(&self, host: &Host, framework: Option<CudaVersion>) -> Fit {
        let of_major = self.alternatives.iter().filter(|(own, _)| framework.is_some_and(|it| it.major == own.major));
        let chosen = of_major.min_by_key(|(own, _)| framework.map(|it| (*own > it, own.minor.abs_diff(it.minor))));
        let verdict = self.core.fit(host).and_then(|mut notes| {
            // With none of the framework's major, it is taken to pick one that runs.
            let mut verdicts = self.alternatives.iter().map(|(_, part)| part.fit(host));
            let verdict = match chosen {
                Some((_, part)) => Some(part.fit(host)),
                None => verdicts.clone().find(Result::is_ok).or_else(|| verdicts.next()),
            };
            notes.extend(verdict.transpose()?.unwrap_or_default());
            Ok(notes)
        });
        match verdict {
            Ok(notes) => Fit::Runs(notes),
            Err(Objection { reason, detail, .. }) => Fit::WillNotRun(reason, detail),
        }
    }

    /// One for each CUDA major that it can work with, the newest first.
    pub fn supplies(&self) -> Vec<Supply> {
        let major_of = |library: &String| Some(cuda::toolkit_of_library(library)?.major);
        let majors = match self.linked_major() {
            Some((major, _)) => BTreeSet::from([major]),
            None => self.unsupplied.iter().filter_map(major_of).collect(),
        };
        let supply = |cuda_major| {
            let mut libraries = Vec::new();
            let mut ranges = BTreeMap::new();
            for library in
                self.unsupplied.iter().filter(|library| major_of(library).is_none_or(|own| own == cuda_major))
            {
                let wheel = NvidiaLibrary::of(library)?.wheel(cuda_major)?;
                // A wheel has the major of its libraries, but for cuFile's, which stay at 0.
                let version = library.split_once(".so.")?.1.split('.').next()?;
                ranges.insert(wheel, if version == "0" { String::new() } else { format!("=={version}.*") });
                libraries.push(library.clone());
            }
            let requirements = ranges.iter().map(|(wheel, range)| requirement::parse(&format!("{wheel}{range}")).ok());
            Some(Supply { cuda_major, libraries, requirements: requirements.collect::<Option<_>>()? })
        };
        majors.into_iter().rev().filter_map(supply).filter(|supply| !supply.libraries.is_empty()).collect()
    }

    /// The CUDA major that it is linked to, with a library that shows it. `None` unless there is just one.
    pub fn linked_major(&self) -> Option<(u32, &str)> {
        let needs = self.core.facts.needs.iter();
        let named =
            Vec::from_iter(needs.filter_map(|name| Some((cuda::toolkit_of_library(name)?.major, name.as_str()))));
        let majors = BTreeSet::from_iter(named.iter().map(|(major, _)| major));
        if majors.len() == 1 { named.first().copied() } else { None }
    }
}

impl Part {
    fn fit(&self, host: &Host) -> Verdict<Vec<String>> {
        platform::check_libc(&Default::default(), std::iter::once(&self.facts), host)?;
        if host.gpus.is_empty() {
            return Ok(Vec::new());
        }
        let mut variant = Variant { cuda: true, ..Variant::default() };
        if let Some(toolkit) = self.toolkit {
            variant.set_toolkit(toolkit);
        }
        let measured = gpu::Measured { files: &self.facts.kernels, are_picked: false };
        let (_, notes) = gpu::fit(&variant, measured, &[], &host.gpus, host.cuda_driver().as_ref(), host.os)?;
        Ok(notes)
    }
}
