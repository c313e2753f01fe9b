//! A build, or an installed package, as uv sees it.
//!
//! Each has a local version, its label. That tells it from the files of the indexes, and from the other builds of its
//! version, and it still meets `==VERSION`.

use std::{collections::BTreeSet, rc::Rc};

use mlpkg_environment::{ResolvedPackage, python::Distribution};
use mlpkg_index::{
    Component, Name, Release, Result, Variant, Vendor, cuda, requirement,
    resolve::{Choice, Environment, Installed, Resolution},
};
use mlpkg_sources::MetadataWheel;
use pep440_rs::Version;
use pep508_rs::Requirement;

pub(super) const INSTALLED: &str = "installed";
/// The start of the name of an empty package whose version is the CUDA major of a library that a process has once.
const SHARED_LIBRARY: &str = "cuda-major-of-";
/// The same for the variant of a vendor's index.
pub(super) const VARIANT_OF: &str = "variant-of-index-";

/// uv takes the newest version that it is shown, so it is shown a lesser kind of build only where it finds no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    /// It is installed, or locked.
    Kept,
    /// The best build of its version, and as good as the best of all in every way but its age.
    Best,
    Binary,
    Source,
}

impl Tier {
    pub(super) const ALL: [Self; 4] = [Self::Kept, Self::Best, Self::Binary, Self::Source];
}

#[derive(Clone)]
pub(super) enum Supply {
    /// It stays as it is, and nobody asked how well it fits.
    Installed(Box<Installed>),
    /// A receipt or a lock has it, and it was judged again.
    Kept(Box<(ResolvedPackage, Resolution)>),
    /// With its place among those that fit beside `environment`.
    Build { choice: Box<Choice>, position: usize, environment: Rc<Environment> },
}

#[derive(Clone)]
pub(super) struct Offer {
    pub(super) wheel: MetadataWheel,
    pub(super) tier: Tier,
    pub(super) supply: Supply,
}

/// `version` with a local part: its own, or else `label`.
pub(super) fn labelled(version: &str, label: &str) -> Option<Version> {
    let version: Version = version.parse().ok()?;
    if version.is_local() { Some(version) } else { format!("{version}+{label}").parse().ok() }
}

/// An installed package. A URL among its requirements counts as a bare name, as uv takes none from a wheel.
pub(super) fn installed_wheel(name: &Name, found: &Distribution) -> Option<MetadataWheel> {
    // A stand-in's pin is mlpkg's own, and follows wherever the other build goes.
    let other_build = found.stood_for_by();
    let by_name = |one: &Requirement| match one.version_or_url {
        _ if other_build == Some(Name::from(&one.name)) => Requirement { version_or_url: None, ..one.clone() },
        Some(pep508_rs::VersionOrUrl::Url(_)) => Requirement { version_or_url: None, ..one.clone() },
        _ => one.clone(),
    };
    let requires = found.requires.iter().map(by_name).collect();
    Some(MetadataWheel { name: name.clone(), version: labelled(&found.version, INSTALLED)?, requires })
}

/// The label is its wheel's own local version, or else its variant.
pub(super) fn release_wheel(
    name: &Name,
    release: &Release,
    closure: &[Component],
    is_kept: bool,
) -> Result<MetadataWheel> {
    let label = release.local_version().unwrap_or_else(|| release.variant.to_string());
    let version = labelled(&release.version.to_string(), &label).map_or_else(|| format!("0+{label}").parse(), Ok)?;
    let mut requires = Vec::new();
    if let Some(binding) = &release.python {
        requires.extend(binding.requires.iter().chain(&binding.caps).chain(&binding.optional).cloned());
        for part in closure.iter().filter(|part| part.is_distribution) {
            let range = match part.version.pep440() {
                Some(own) if binding.exact_libraries && !is_kept => format!("=={own}"),
                Some(own) => format!("=={}.*", own.release()[0]),
                None => String::new(),
            };
            requires.push(requirement::parse(&format!("{}{range}", part.name))?);
        }
    }
    requires.extend(shared_libraries(release, closure)?);
    Ok(MetadataWheel { name: name.clone(), version, requires })
}

/// One process loads one library of each name, so all packages must agree on the CUDA major that it is for.
pub(super) fn shared_libraries(release: &Release, closure: &[Component]) -> Result<Vec<Requirement>> {
    let Some(major) = release.variant.cuda_major else { return Ok(Vec::new()) };
    let loaded =
        release.facts.needs.iter().map(String::as_str).chain(closure.iter().flat_map(Component::library_names));
    let shared = BTreeSet::from_iter(loaded.filter(|library| cuda::is_shared_across_majors(library)));
    shared.into_iter().map(|library| requirement::parse(&format!("{SHARED_LIBRARY}{library}=={major}"))).collect()
}

/// The package that meets one of `shared_libraries`.
pub(super) fn shared_library_wheel(requirement: &Requirement) -> Option<MetadataWheel> {
    let name = Name::from(&requirement.name);
    let version = requirement.to_string().split_once("==")?.1.parse().ok()?;
    is_shared_library(&name).then_some(MetadataWheel { name, version, requires: Vec::new() })
}

pub(super) fn is_shared_library(name: &Name) -> bool {
    [SHARED_LIBRARY, VARIANT_OF].iter().any(|start| name.as_str().starts_with(start))
}

impl Offer {
    pub(super) fn choice(&self) -> Option<&Choice> {
        match &self.supply {
            Supply::Installed(_) => None,
            Supply::Kept(kept) => kept.1.selected.as_ref(),
            Supply::Build { choice, .. } => Some(choice),
        }
    }

    /// As it would be in the environment.
    pub(super) fn as_installed(&self) -> Installed {
        let name = &self.wheel.name;
        match &self.supply {
            Supply::Installed(installed) => (**installed).clone(),
            Supply::Kept(kept) => Installed::from_release(name, &kept.0.release, &kept.0.closure),
            Supply::Build { choice, .. } => Installed::from_release(name, &choice.release(), choice.closure()),
        }
    }

    /// The libraries of its closure that are distributions of their own, as NVIDIA's wheels are.
    pub(super) fn libraries(&self) -> impl Iterator<Item = &Component> {
        self.choice().into_iter().flat_map(Choice::closure).filter(|part| part.is_distribution)
    }

    /// Its wheel's own local version.
    pub(super) fn local_version(&self) -> Option<String> {
        match &self.supply {
            Supply::Installed(installed) => Some(installed.version.split_once('+')?.1.to_owned()),
            _ => self.choice()?.release().local_version(),
        }
    }

    pub(super) fn vendor_variant<'v>(&self, vendor: &'v Vendor) -> Option<&'v Variant> {
        vendor.variant_of(&format!("+{}", self.local_version()?))
    }

    pub(super) fn public_version(&self) -> Version {
        self.wheel.version.clone().without_local()
    }
}
