//! A spec's `[vendor]` table: the indexes on which a framework's makers publish its builds, one for each variant.

use std::collections::{BTreeMap, BTreeSet};

use pep440_rs::VersionSpecifiers;
use serde::{Deserialize, Serialize};

use crate::{
    Arch, Facts, KernelFile, Name, Variant, Version,
    cuda::{FatbinGroup, Kernels, Quorum, Target},
    record::is_default,
    rocm::{BundleFile, BundleGroup, Bundles, Gfx},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Vendor {
    /// As in `[indexes]` and `MLPKG_INDEX_…`.
    pub name: Name,
    /// Under which the variants lie.
    pub url: String,
    pub framework: Name,
    /// Their versions carry the variant, as the framework's do.
    pub companions: Vec<Name>,
    /// The releases of the framework that go with a companion whose metadata names none.
    #[serde(default)]
    pub unpinned: BTreeMap<Name, VersionSpecifiers>,
    /// What those require, and only this index has in the right build.
    #[serde(default)]
    pub libraries: Vec<Name>,
    /// Patterns for deciding files, beside those of `[upstream]`.
    #[serde(default)]
    pub deciding: Vec<String>,
    /// Of several with one name, the first that applies to a wheel counts.
    #[serde(rename = "variant")]
    pub variants: Vec<Declared>,
}

/// What the vendor says of one variant. It only ranks builds and rules them out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Declared {
    pub name: Variant,
    /// Of the framework.
    #[serde(default, skip_serializing_if = "is_default")]
    pub versions: Option<VersionSpecifiers>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub arch: Option<Arch>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sass: BTreeSet<Target>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gfx: BTreeSet<Gfx>,
}

/// One variant's index.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VendorPlace {
    pub index: Name,
    pub variant: Variant,
}

impl Vendor {
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        std::iter::once(&self.framework).chain(&self.companions).chain(&self.libraries)
    }

    pub fn variable(&self) -> String {
        format!("MLPKG_INDEX_{}", self.name.as_str().to_uppercase().replace('-', "_"))
    }

    pub fn place(&self, variant: &Variant) -> VendorPlace {
        VendorPlace { index: self.name.clone(), variant: variant.clone() }
    }

    /// The variant that a version's local part names, if it is one of this vendor's.
    pub fn variant_of(&self, version: &str) -> Option<&Variant> {
        let (_, local) = version.split_once('+')?;
        self.variants.iter().map(|declared| &declared.name).find(|variant| variant.to_string() == local)
    }

    /// Of the framework's wheel.
    pub fn facts(&self, variant: &Variant, version: &Version, arch: &Arch) -> Facts {
        let applies =
            |one: &&Declared| one.name == *variant && one.is_for(arch) && version.is_in(one.versions.as_ref());
        self.variants.iter().find(applies).map(Declared::facts).unwrap_or_default()
    }
}

impl Declared {
    pub fn is_for(&self, arch: &Arch) -> bool {
        self.arch.as_ref().is_none_or(|own| own == arch)
    }

    pub fn facts(&self) -> Facts {
        let mut facts = Facts::default();
        if !self.sass.is_empty() {
            let fatbins = Kernels(vec![FatbinGroup { count: 1, sass: self.sass.clone(), ..FatbinGroup::default() }]);
            facts.kernels.push(KernelFile { file: String::new(), quorum: Quorum::General, fatbins, size: None });
        }
        if !self.gfx.is_empty() {
            let bundles = Bundles(vec![BundleGroup { count: 1, targets: self.gfx.clone() }]);
            facts.amd_kernels.push(BundleFile { file: String::new(), size: 0, bundles });
        }
        facts
    }
}
