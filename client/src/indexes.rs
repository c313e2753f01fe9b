//! Finds a package's record: in the trusted registries, in order, and then in the built-in catalog.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::PoisonError,
};

use mlpkg_index::{
    Artifact, Context, Error, Name, Origin, Package, Release, Request, Result, Sha256, Shelf, ShelfKind, Source,
    Variant, VariantRequest, catalog,
};
use mlpkg_registry::{Location, Registry};
use pep508_rs::Requirement;
use serde::Serialize;

use crate::{Session, settings::TrustedRegistry};

const CATALOG: &str = "built-in catalog";

/// Registries that this run has already refreshed.
#[derive(Default)]
pub(crate) struct Memo {
    registries: BTreeMap<Name, Registry>,
    /// The registry that holds each blob named so far.
    holders: BTreeMap<Sha256, Location>,
    /// Locked files that a registry has a copy of, wherever they came from. Each with its size.
    copies: BTreeMap<Sha256, u64>,
}

#[derive(Debug, Clone)]
pub struct Found {
    pub package: Package,
    /// The indexes that the record came from.
    pub indexes: Vec<String>,
    /// Says that the search stopped at a registry before it reached another index.
    pub(crate) hiding: Option<String>,
    /// Of the whole package, also where `package` holds only one build of it.
    pub(crate) offers_gpu: bool,
}

impl Found {
    pub(crate) fn of(package: Package, index: &str) -> Self {
        let (offers_gpu, indexes) = (package.offers_gpu(), vec![index.to_owned()]);
        Self { package, indexes, hiding: None, offers_gpu }
    }
}

#[derive(Debug, Serialize)]
pub struct Match {
    pub name: Name,
    pub summary: String,
    pub index: String,
}

fn with_registry<T>(
    session: &Session<'_>,
    trusted: &TrustedRegistry,
    read: impl FnOnce(&mut Registry) -> Result<T>,
) -> Result<T> {
    let mut memo = session.memo.lock().unwrap_or_else(PoisonError::into_inner);
    let opened = match memo.registries.entry(trusted.name.clone()) {
        Entry::Occupied(open) => Ok(open.into_mut()),
        Entry::Vacant(slot) => trusted.open(session).map(|opened| slot.insert(opened)),
    };
    opened.and_then(read).context(|| format!("cannot use the registry {}", trusted.name))
}

pub(crate) fn note_holder<'a>(
    session: &Session<'_>,
    location: &Location,
    artifacts: impl Iterator<Item = &'a Artifact>,
) {
    let mut memo = session.memo.lock().unwrap_or_else(PoisonError::into_inner);
    for blob in artifacts.filter(|artifact| artifact.origin == Origin::Blob) {
        memo.holders.entry(blob.sha256).or_insert_with(|| location.clone());
    }
}

pub(crate) fn note_copy(session: &Session<'_>, location: &Location, artifact: &Artifact, size: u64) {
    let mut memo = session.memo.lock().unwrap_or_else(PoisonError::into_inner);
    memo.holders.insert(artifact.sha256, location.clone());
    memo.copies.insert(artifact.sha256, if artifact.size == Artifact::UNKNOWN_SIZE { size } else { artifact.size });
}

/// The artifact as it is to be fetched.
pub(crate) fn or_its_copy(session: &Session<'_>, artifact: &Artifact) -> Artifact {
    let memo = session.memo.lock().unwrap_or_else(PoisonError::into_inner);
    memo.copies.get(&artifact.sha256).map_or_else(|| artifact.clone(), |size| artifact.as_blob(*size))
}

pub(crate) fn holder_of(session: &Session<'_>, artifact: &Artifact) -> Option<Location> {
    let memo = session.memo.lock().unwrap_or_else(PoisonError::into_inner);
    memo.holders.get(&artifact.sha256).filter(|_| artifact.origin == Origin::Blob).cloned()
}

/// The files that the trusted registries hold for another installer, as one shelf.
pub(crate) fn shelf(session: &Session<'_>, kind: ShelfKind) -> Result<Shelf> {
    let mut all = Shelf::default();
    for trusted in session.settings()?.registries.iter().rev() {
        let mut shelf = with_registry(session, trusted, |registry| {
            let mut shelf = registry.shelf(kind)?;
            shelf.files.retain(|file| file.made_from.is_none() && registry.holds(file.artifact.sha256));
            Ok(shelf)
        })?;
        note_holder(session, &trusted.location()?, shelf.files.iter().map(|file| &file.artifact));
        all.files.append(&mut shelf.files);
        all.sets.append(&mut shelf.sets);
    }
    Ok(all)
}

fn built_in(session: &Session<'_>, name: &Name) -> Result<Option<Package>> {
    let settings = session.settings()?;
    let mut package = catalog::package(name)?.filter(|_| settings.catalog_off_by.is_none());
    package.iter_mut().filter(|_| settings.upstream_off_by.is_some()).for_each(|package| package.map_files(|_| None));
    Ok(package)
}

pub(crate) fn find(session: &Session<'_>, name: &Name) -> Result<Option<Found>> {
    let mut found = find_in_indexes(session, name)?;
    if let Some(spec) = session.specs.iter().find(|spec| spec.name == *name) {
        for Found { package, .. } in found.iter_mut() {
            let mut own = spec.clone();
            own.inherit_sides(package);
            (package.sources, package.native, package.r) = (Vec::new(), own.native, own.r);
        }
        merge(&mut found, spec.clone(), "--spec");
    }
    Ok(found)
}

/// A registry that cannot be read is an error: passing over it would let a later index take its names.
fn find_in_indexes(session: &Session<'_>, name: &Name) -> Result<Option<Found>> {
    let mut found: Option<Found> = None;
    let (registries, built_in) = (&session.settings()?.registries, built_in(session, name)?);
    for (position, trusted) in registries.iter().enumerate() {
        let listed = with_registry(session, trusted, |registry| {
            let (mut package, has_upstream) = (registry.package(name)?, session.settings()?.upstream_off_by.is_none());
            let can_be_had = |source: &Source| match source {
                Source::Archive(Artifact { origin: Origin::Blob, sha256, .. }) => registry.holds(*sha256),
                _ => has_upstream,
            };
            package.iter_mut().for_each(|package| package.map_files(|source| Some(source).filter(can_be_had)));
            Ok(package)
        })?;
        let Some(package) = listed else { continue };
        note_holder(session, &trusted.location()?, package.artifacts());
        let merged = merge(&mut found, package, trusted.name.as_str());
        if !trusted.extends_catalog {
            let others = if built_in.is_some() {
                Some("the built-in catalog")
            } else {
                (position + 1 < registries.len()).then_some("later registries")
            };
            merged.hiding = others.map(|others| {
                format!(
                    "the registry {} lists {name}, which hides {others}; have its operator add the build, or where this machine reaches upstream, add it with --extends-catalog",
                    trusted.name
                )
            });
            return Ok(found);
        }
    }
    if let Some(package) = built_in {
        merge(&mut found, package, CATALOG);
    }
    Ok(found)
}

fn merge<'a>(found: &'a mut Option<Found>, mut package: Package, index: &str) -> &'a mut Found {
    let found = found.get_or_insert_with(|| Found {
        indexes: Vec::new(),
        ..Found::of(Package::new(package.name.clone(), package.summary.clone()), index)
    });
    found.offers_gpu |= package.offers_gpu();
    let into = &mut found.package;
    into.inherit_sides(&package);
    into.releases.append(&mut package.releases);
    package.sources.retain(|route| !into.sources.iter().any(|earlier| earlier.fills_slot_of(route)));
    into.sources.append(&mut package.sources);
    if into.version_order.is_empty() {
        into.version_order = package.version_order;
    }
    for (hash, component) in package.components {
        if into.components.get(&hash).is_none_or(|earlier| earlier.artifacts.is_empty()) {
            into.components.insert(hash, component);
        }
    }
    found.indexes.push(index.to_owned());
    found
}

/// The request that one of pip's requirements comes to, if an index has its name: as a package, or as a variant of one.
pub(crate) fn request_for(session: &Session<'_>, requirement: &Requirement) -> Result<Option<(Request, Found)>> {
    let request = Request::of_requirement(requirement);
    if let Some(found) = find(session, &request.name)? {
        return Ok(Some((request, found)));
    }
    let Some(base) = request.name.as_str().rsplit_once('-').and_then(|(base, _)| base.parse().ok()) else {
        return Ok(None);
    };
    let Some(found) = find(session, &base)? else { return Ok(None) };
    let is_it =
        |release: &&Release| release.python.as_ref().is_some_and(|binding| binding.distribution == request.name);
    let Some(first) = found.package.releases.iter().rfind(is_it).map(|release| &release.variant) else {
        return Ok(None);
    };
    // `-cu115` names a toolkit, and `-cu12` or `-cuda12x` only its major.
    let cuda_minor = first.cuda_minor.filter(|_| request.name.as_str().ends_with(&first.to_string()));
    let variant =
        VariantRequest { cpu: first.is_cpu_only(), any_gpu: false, named: Variant { cuda_minor, ..first.clone() } };
    Ok(Some((Request { name: base, variant, ..request }, found)))
}

pub fn require(session: &Session<'_>, name: &Name) -> Result<Found> {
    if let Some(found) = find(session, name)? {
        return Ok(found);
    }
    let mut error = Error::nothing_fits(format!("no index has a package named {name}"));
    // pip's name for a variant, such as `name-cu115`.
    if let Some((request, _)) = request_for(session, &name.as_str().parse()?)? {
        error = error.hint(format!("a variant follows a plus sign: {request}"));
    } else if let Some((base, variant)) = name.as_str().split_once('-')
        && find(session, &base.parse()?)?.is_some()
    {
        error = error.hint(format!("a variant follows a plus sign: {base}+{variant}"));
    }
    if let Some(file) = &session.settings()?.catalog_off_by {
        error = error.because(format!("{} turns the built-in catalog off", file.display()));
    }
    Err(error
        .hint("`mlpkg search` lists the packages; install ordinary ones with pip or R, or list them for `install -r`"))
}

/// The packages whose name or summary holds every word.
pub fn search(session: &Session<'_>, words: &[String]) -> Result<Vec<Match>> {
    let mut all = Vec::new();
    for trusted in &session.settings()?.registries {
        let summaries = with_registry(session, trusted, |registry| registry.summaries())?;
        all.extend(summaries.into_iter().map(|(name, summary)| Match {
            name,
            summary,
            index: trusted.name.to_string(),
        }));
    }
    let built_in = catalog::packages()?
        .into_iter()
        .filter(|_| session.settings().is_ok_and(|settings| settings.catalog_off_by.is_none()));
    all.extend(built_in.map(|package| Match {
        name: package.name,
        summary: package.summary,
        index: CATALOG.to_owned(),
    }));
    let given = session.specs.iter().cloned();
    all.extend(given.map(|package| Match { name: package.name, summary: package.summary, index: "--spec".to_owned() }));
    all.retain(|found| {
        let text = format!("{} {}", found.name, found.summary).to_lowercase();
        words.iter().all(|word| text.contains(&word.to_lowercase()))
    });
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}
