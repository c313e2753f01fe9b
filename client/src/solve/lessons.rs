//! What the rounds of a solve have learned.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{Artifact, Name, RelativePath, Request};
use mlpkg_sources::MetadataWheel;
use pep440_rs::Version;

#[derive(Default, PartialEq)]
pub(super) struct Lessons {
    /// Requests that ordinary packages make of packages with a record.
    pub(super) reached: Vec<Request>,
    /// Names whose record is not of a Python package.
    pub(super) ordinary_names: BTreeSet<Name>,
    /// A release was measured, so the builds must be judged again.
    pub(super) has_new_records: bool,
    /// Installed packages outside the solution that it would have broken.
    pub(super) bystanders: BTreeSet<Name>,
    /// Orphans of which another build was in it.
    pub(super) overwritten: BTreeSet<Name>,
    /// Constraints against files that will not do.
    pub(super) exclusions: BTreeSet<String>,
    pub(super) wheels_only: BTreeSet<String>,
    /// The packages whose record may lack the release that is needed.
    pub(super) open_ended: BTreeSet<Name>,
    /// The version of each library that a chosen build was measured with.
    pub(super) library_versions: BTreeMap<Name, Version>,
    /// Libraries that only an ordinary package needs, so that their own metadata counts.
    pub(super) ordinary_libraries: BTreeSet<(Name, Version)>,
    /// Source archives that a hash vouches for. uv would run one before checking that, so it sees only its name.
    pub(super) hashed_sources: BTreeMap<Name, (Version, Artifact)>,
    /// Wheels with no record that were passed over, in that order.
    pub(super) misfits: Vec<Misfit>,
    /// Dependencies of which no release serves the GPU. Their misfits no longer count.
    pub(super) tolerated: BTreeSet<Name>,
    /// Wheels with more requirements than they declare: on builds of their framework, or on NVIDIA's wheels.
    pub(super) ties: Vec<MetadataWheel>,
    /// NVIDIA's wheels to look for in a mirror, though no requirement leads to them.
    pub(super) undeclared: BTreeSet<Name>,
    /// Ordinary names that a vendor has too, and that a set has needed.
    pub(super) seen_of_vendor: BTreeSet<Name>,
    /// Those of them that must come from there.
    pub(super) from_vendor: BTreeSet<Name>,
    /// A vendor's files that were fetched to be measured.
    pub(super) fetched: Vec<(Name, RelativePath)>,
    /// Installed packages that join the solve, as another build of theirs is in it.
    pub(super) variants: BTreeSet<Name>,
    /// Installed packages that must be laid out anew: as a stand-in, or with a preloader.
    pub(super) again: BTreeSet<Name>,
}

#[derive(PartialEq)]
pub(super) struct Misfit {
    pub(super) name: Name,
    pub(super) version: String,
    /// Of its download.
    pub(super) size: u64,
    pub(super) why: String,
    /// It counts even where its package is tolerated.
    pub(super) is_fatal: bool,
    pub(super) constraint: String,
}

impl Lessons {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn misfits_in_force(&self) -> impl Iterator<Item = &Misfit> {
        self.misfits.iter().filter(|misfit| misfit.is_fatal || !self.tolerated.contains(&misfit.name))
    }

    pub(super) fn add(&mut self, more: Self) {
        self.reached.extend(more.reached);
        self.ordinary_names.extend(more.ordinary_names);
        self.bystanders.extend(more.bystanders);
        self.overwritten.extend(more.overwritten);
        self.exclusions.extend(more.exclusions);
        self.wheels_only.extend(more.wheels_only);
        self.open_ended.extend(more.open_ended);
        self.library_versions.extend(more.library_versions);
        self.ordinary_libraries.extend(more.ordinary_libraries);
        self.hashed_sources.extend(more.hashed_sources);
        self.misfits.extend(more.misfits);
        self.tolerated.extend(more.tolerated);
        self.ties.retain(|old| more.ties.iter().all(|new| (&new.name, &new.version) != (&old.name, &old.version)));
        self.ties.extend(more.ties);
        self.undeclared.extend(more.undeclared);
        self.seen_of_vendor.extend(more.seen_of_vendor);
        self.from_vendor.extend(more.from_vendor);
        self.fetched.extend(more.fetched);
        self.variants.extend(more.variants);
        self.again.extend(more.again);
    }
}
