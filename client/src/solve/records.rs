//! The records that one solve has read.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use mlpkg_environment::ResolvedPackage;
use mlpkg_index::{Name, Release, Request, Result};
use mlpkg_sources::{
    Sources,
    indexes::{self, Found},
};
use pep508_rs::Requirement;

/// A record under which the package resolves to this build and no other.
pub(crate) fn record_of_one(resolved: &ResolvedPackage) -> Found {
    let mut package = resolved.as_package();
    package.native.clone_from(&resolved.native);
    Found {
        offers_gpu: resolved.offers_gpu,
        indexes: resolved.indexes.clone(),
        is_owned: true,
        ..Found::of(package, "")
    }
}

pub(super) struct Records<'a> {
    pub(super) sources: &'a Sources<'a>,
    found: BTreeMap<Name, Option<Rc<Found>>>,
    forgotten: BTreeSet<Name>,
}

impl<'a> Records<'a> {
    /// `given` take the place of the indexes' own.
    pub(super) fn new(sources: &'a Sources<'a>, given: &BTreeMap<Name, Found>) -> Self {
        let owned = |found: &Found| Some(Rc::new(Found { is_owned: true, ..found.clone() }));
        Self {
            sources,
            found: given.iter().map(|(name, found)| (name.clone(), owned(found))).collect(),
            forgotten: BTreeSet::new(),
        }
    }

    pub(super) fn get(&mut self, name: &Name) -> Result<Option<Rc<Found>>> {
        if !self.found.contains_key(name) {
            self.found.insert(name.clone(), indexes::find(self.sources, name)?.map(Rc::new));
        }
        Ok(self.found[name].clone())
    }

    /// The request that a requirement comes to, where it names a Python package of an index, or a variant of one.
    pub(super) fn request_for(&mut self, requirement: &Requirement) -> Result<Option<(Request, Rc<Found>)>> {
        let request = Request::of_requirement(requirement);
        if let Some(found) = self.get(&request.name)? {
            return Ok(found.package.has_python().then_some((request, found)));
        }
        let Some(base) = indexes::base_name(&request.name) else { return Ok(None) };
        let Some(found) = self.get(&base)? else { return Ok(None) };
        Ok(indexes::variant_request(request, &found.package).map(|request| (request, found)))
    }

    /// No Python index may then supply that name.
    pub(super) fn add(&mut self, found: Found) {
        self.found.insert(found.package.name.clone(), Some(Rc::new(Found { is_owned: true, ..found })));
    }

    /// For the rest of this solve.
    pub(super) fn add_release(&mut self, name: &Name, release: Release) {
        if let Some(Some(found)) = self.found.get_mut(name) {
            Rc::make_mut(found).package.releases.push(release);
        }
    }

    /// The record keeps only its rules, for the releases that are then measured.
    pub(super) fn drop_releases(&mut self, name: &Name) {
        if let Some(Some(found)) = self.found.get_mut(name) {
            Rc::make_mut(found).package.releases.clear();
        }
    }

    /// Keeps the catalog's record from a name that the user gets elsewhere.
    pub(super) fn forget(&mut self, name: &Name) {
        self.found.insert(name.clone(), None);
        self.forgotten.insert(name.clone());
    }

    pub(super) fn is_forgotten(&self, name: &Name) -> bool {
        self.forgotten.contains(name)
    }
}
