//! The records of a registry as one change has them so far.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};

use mlpkg_index::{Artifact, Error, Name, Origin, Package, Release, Request, Result, Shelf, ShelfKind, hint};

use crate::{
    Described, Registry,
    layout::{self, SearchIndex},
};

pub struct Draft<'a> {
    current: &'a mut Registry,
    /// Each as it was, and as it is to be.
    packages: BTreeMap<Name, (Package, Package)>,
    shelves: BTreeMap<ShelfKind, (Shelf, Shelf)>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(current: &'a mut Registry) -> Self {
        Self { current, packages: BTreeMap::new(), shelves: BTreeMap::new() }
    }

    /// An empty record where there is none. One that is left without any build is not listed.
    pub fn package(&mut self, name: &Name) -> Result<&mut Package> {
        let (_, package) = match self.packages.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => {
                let listed = self.current.package(name)?.unwrap_or_else(|| Package::new(name.clone(), String::new()));
                slot.insert((listed.clone(), listed))
            }
        };
        Ok(package)
    }

    pub fn shelf(&mut self, kind: ShelfKind) -> Result<&mut Shelf> {
        let (_, shelf) = match self.shelves.entry(kind) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => self.current.shelf(kind).map(|listed| slot.insert((listed.clone(), listed)))?,
        };
        Ok(shelf)
    }

    /// Makes the recipes of `spec` the package's own, and tells for each whether it is new or changed.
    pub fn set_recipes(&mut self, spec: &Package) -> Result<Vec<bool>> {
        let package = self.package(&spec.name)?;
        let are_new = spec.sources.iter().map(|route| !package.sources.contains(route)).collect();
        let releases = std::mem::take(&mut package.releases);
        let components = std::mem::take(&mut package.components);
        *package = spec.clone();
        (package.releases, package.components) = (releases, components);
        Ok(are_new)
    }

    /// Lists a release whose blobs are stored. Returns false if the same file was already listed.
    pub fn add_release(&mut self, described: &Described, artifacts: &[Artifact]) -> Result<bool> {
        let package = self.package(&described.name)?;
        let release = Release { artifacts: artifacts.to_vec(), ..described.release.clone() };
        // A mirror also lists what it does not carry.
        package.releases.retain(|listed| !listed.fills_slot_of(&release) || !listed.artifacts.is_empty());
        if let Some(twin) = package.releases.iter_mut().find(|listed| listed.fills_slot_of(&release)) {
            let is_listed = |artifact: &Artifact| twin.artifacts.iter().any(|listed| listed.sha256 == artifact.sha256);
            let missing: Vec<_> = artifacts.iter().filter(|artifact| !is_listed(artifact)).cloned().collect();
            if missing.len() == artifacts.len() {
                return Err(Error::failed(format!(
                    "{} {} for {} is already published, with other contents",
                    package.name,
                    release.build(),
                    release.platform
                ))
                .hint("a published release never changes: give this one a new version or variant"));
            }
            if twin.artifacts.len() < artifacts.len() {
                twin.artifacts.extend(missing);
            }
            return Ok(false);
        }
        package.releases.push(release);
        package.components.extend(described.components.clone());
        if package.versions().first() == Some(&&described.release.version) {
            package.summary.clone_from(&described.summary);
        }
        Ok(true)
    }

    fn nothing_named(&self, request: &Request) -> Error {
        Error::failed(format!("{} has no {request}", self.current.location()))
            .hint(format!("`{}` shows what it has", hint::Command::new("registry list", [self.current.location()])))
    }

    /// Withdraws the binaries that `request` names, or with no `reason` offers them again. Returns them.
    pub fn yank(&mut self, request: &Request, reason: Option<&str>) -> Result<Vec<Release>> {
        let releases = self.package(&request.name)?.releases.iter_mut();
        let named = releases.filter(|release| request.names(&release.version, &release.variant)).map(|release| {
            release.yanked = reason.map(str::to_owned);
            release.clone()
        });
        Some(named.collect::<Vec<_>>()).filter(|named| !named.is_empty()).ok_or_else(|| {
            self.nothing_named(request).hint(format!(
                "only binaries are yanked; `{}` tells how to take out the rest",
                hint::Command::help("registry remove")
            ))
        })
    }

    /// Takes out the binaries, recipes and other installers' files that `request` names, and describes each.
    pub fn remove(&mut self, request: &Request) -> Result<Vec<String>> {
        let name = &request.name;
        let package = self.package(&request.name)?;
        let releases: Vec<_> =
            package.releases.extract_if(.., |release| request.names(&release.version, &release.variant)).collect();
        let routes = package.sources.extract_if(.., |route| request.names(&route.version, &route.variant));
        let mut removed: Vec<_> = routes
            .map(|route| format!("the recipe of {name} {}+{} for {}", route.version, route.variant, route.os))
            .collect();
        removed.extend(releases.iter().map(|release| format!("{name} {} for {}", release.build(), release.platform)));
        package.drop_unused_components();
        for kind in ShelfKind::ALL {
            let gone = self.shelf(kind)?.files.extract_if(.., |file| match &file.made_from {
                Some((owner, build)) => owner == name && releases.iter().any(|release| release.build() == *build),
                None => {
                    let is_version =
                        request.version.is_none() || file.version.parse().is_ok_and(|version| request.allows(&version));
                    file.name.parse::<Name>().is_ok_and(|own| own == *name)
                        && is_version
                        && request.variant == Default::default()
                }
            });
            removed.extend(gone.map(|file| file.artifact.file.to_string()));
        }
        Some(removed).filter(|removed| !removed.is_empty()).ok_or_else(|| self.nothing_named(request))
    }

    /// Each file that this change adds gets the present time, unless it has brought one from where it was first published.
    fn date_new_files(&mut self) {
        let now = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        let blobs = |package: &Package| {
            let own = package.artifacts().filter(|file| file.origin == Origin::Blob);
            BTreeSet::from_iter(own.map(|file| file.sha256))
        };
        for (old, new) in self.packages.values_mut() {
            let held = blobs(new);
            for hash in held.difference(&blobs(old)) {
                new.uploaded.entry(*hash).or_insert_with(|| now.clone());
            }
            new.uploaded.extend(old.uploaded.clone());
            new.uploaded.retain(|hash, _| held.contains(hash));
        }
        for (old, new) in self.shelves.values_mut() {
            let earlier = BTreeSet::from_iter(old.files.iter().map(|file| file.artifact.sha256));
            for file in new.files.iter_mut().filter(|file| !earlier.contains(&file.artifact.sha256)) {
                file.uploaded.get_or_insert_with(|| now.clone());
            }
        }
    }

    /// The new bytes of each target that changes; `None` for one that goes.
    pub(crate) fn into_targets(mut self) -> Result<BTreeMap<String, Option<Vec<u8>>>> {
        self.date_new_files();
        let listing = |package: &Package| package.offers().next().map(|_| package.summary.clone());
        let mut targets = BTreeMap::new();
        let mut relisted = Vec::new();
        for (name, (old, new)) in self.packages.iter().filter(|(_, (old, new))| old != new) {
            relisted.extend((listing(old) != listing(new)).then(|| (name, listing(new))));
            targets.insert(layout::record_target(name), listing(new).map(|_| serde_json::to_vec(new)).transpose()?);
        }
        for (kind, (_, shelf)) in self.shelves.iter().filter(|(_, (old, new))| old != new) {
            targets.insert(layout::shelf_target(*kind), Some(serde_json::to_vec(shelf)?));
        }
        // It is the one document that grows with the registry, so it is read only to be changed.
        if !relisted.is_empty() {
            let mut summaries = self.current.summaries()?;
            for (name, summary) in relisted {
                summaries.remove(name);
                summaries.extend(summary.map(|summary| (name.clone(), summary)));
            }
            let index = serde_json::to_vec(&SearchIndex { format: layout::FORMAT, summaries })?;
            targets.insert(layout::SEARCH_TARGET.to_owned(), Some(index));
        }
        Ok(targets)
    }
}
