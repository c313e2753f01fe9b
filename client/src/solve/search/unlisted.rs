//! Where an index may supply a package of the catalog with a file that the catalog does not list.

use std::collections::BTreeSet;

use mlpkg_index::{Name, Request, Result, VariantRequest, catalog};

use super::Search;
use crate::solve::problem::Scope;

impl Search<'_> {
    /// The catalog owns no name, so a version that it lacks may come from an index.
    pub(super) fn open_unlisted_versions(&mut self) -> Result<()> {
        for (name, root) in &self.roots.packages {
            let Some(found) = self.records.get(name)? else { continue };
            let is_listed =
                |request: &Request| found.package.offers().any(|(version, variant)| request.names(version, variant));
            let request = self.roots.limited(&root.request);
            // Any build serves `+cpu`, and none of the catalog's is a `+rocm6.3`.
            let is_other_build =
                request.variant == VariantRequest::default() || !(request.variant.cpu || is_listed(&request));
            let is_unlisted = root.local.is_some() && is_other_build;
            let may_measure = self.problem.scope == Scope::Whole && !found.is_owned && found.package.has_python();
            if may_measure
                && !root.written.is_empty()
                && (is_unlisted || request.check_version(&found.package).is_err())
            {
                self.lessons.open_ended.insert(name.clone());
            }
        }
        Ok(())
    }

    /// A user whose own index has a vendor's builds gets those, as with pip. The catalog's files may not be there.
    pub(super) fn open_own_builds(&mut self) -> Result<()> {
        let requested = self.roots.packages.keys().chain(self.lessons.reached.iter().map(|request| &request.name));
        let names = requested.filter_map(|name| Some([name.clone(), catalog::vendor_of(name)?.framework.clone()]));
        for name in Vec::from_iter(names.flatten()) {
            if self.asked_for_own.insert(name.clone())
                && self.may_have_own_build(&name)?
                && self.solver.has_own_build(&name)?
            {
                self.records.drop_releases(&name);
                self.lessons.open_ended.insert(name);
            }
        }
        Ok(())
    }

    fn may_have_own_build(&mut self, name: &Name) -> Result<bool> {
        Ok(self.problem.scope == Scope::Whole
            && self.records.get(name)?.is_some_and(|found| !found.is_owned)
            && self.vendors.settings()?.has_own_files())
    }

    /// The requested ones of which `open_own_builds` will ask.
    pub(super) fn frameworks_to_ask_for(&mut self) -> Result<Vec<Name>> {
        let mut frameworks = Vec::new();
        for name in BTreeSet::from_iter(self.extensions.named()?.iter().map(|one| Name::from(&one.name))) {
            if catalog::vendor_of(&name).is_some_and(|vendor| vendor.framework == name)
                && self.may_have_own_build(&name)?
            {
                frameworks.push(name);
            }
        }
        Ok(frameworks)
    }
}
