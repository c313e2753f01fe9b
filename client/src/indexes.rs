//! Finds a package's record: in the trusted registries, in order, and then in the built-in catalog.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::PoisonError,
};

use mlpkg_index::{Context, Error, Name, Origin, Package, Result, Sha256, catalog};
use mlpkg_registry::{Location, Registry};
use serde::Serialize;

use crate::{
    Session,
    settings::{self, TrustedRegistry},
};

const CATALOG: &str = "built-in catalog";

/// Registries that this run has already refreshed.
#[derive(Default)]
pub(crate) struct Memo(BTreeMap<Name, Registry>);

#[derive(Debug, Clone)]
pub struct Found {
    pub package: Package,
    /// The indexes that the record came from.
    pub indexes: Vec<String>,
    /// Says that the search stopped at a registry before it reached another index.
    pub(crate) hiding: Option<String>,
    pub(crate) blobs: BTreeMap<Sha256, Location>,
    /// Of the whole package, also where `package` holds only one build of it.
    pub(crate) offers_gpu: bool,
}

impl Found {
    pub(crate) fn of(package: Package, index: &str) -> Self {
        let (offers_gpu, indexes) = (package.offers_gpu(), vec![index.to_owned()]);
        Self { package, indexes, hiding: None, blobs: BTreeMap::new(), offers_gpu }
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
    let result = match memo.0.entry(trusted.name.clone()) {
        Entry::Occupied(open) => read(open.into_mut()),
        Entry::Vacant(slot) => trusted.open(session).and_then(|registry| read(slot.insert(registry))),
    };
    result.context(|| format!("cannot use the registry {}", trusted.name))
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
    let registries = settings::registries(&session.home)?;
    let built_in = catalog::package(name)?;
    for (position, trusted) in registries.iter().enumerate() {
        let Some(package) = with_registry(session, trusted, |registry| registry.package(name))? else { continue };
        let location = trusted.location()?;
        let blobs = package.artifacts().filter(|artifact| artifact.origin == Origin::Blob);
        let blobs: Vec<_> = blobs.map(|artifact| (artifact.sha256, location.clone())).collect();
        let merged = merge(&mut found, package, trusted.name.as_str());
        merged.blobs.extend(blobs);
        if !trusted.extends_catalog {
            let others = if built_in.is_some() {
                Some("the built-in catalog")
            } else {
                (position + 1 < registries.len()).then_some("later registries")
            };
            merged.hiding = others.map(|others| {
                format!(
                    "the registry {} lists {name}, which hides {others}; add it with --extends-catalog to use both",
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
        into.components.entry(hash).or_insert(component);
    }
    found.indexes.push(index.to_owned());
    found
}

pub fn require(session: &Session<'_>, name: &Name) -> Result<Found> {
    if let Some(found) = find(session, name)? {
        return Ok(found);
    }
    let mut error = Error::nothing_fits(format!("no index has a package named {name}"));
    // pip's name for a variant, such as `name-cu115`.
    if let Some((base, variant)) = name.as_str().split_once('-')
        && find(session, &base.parse()?)?.is_some()
    {
        error = error.hint(format!("a variant follows a plus sign: {base}+{variant}"));
    }
    Err(error.hint("`mlpkg search` lists the packages; install ordinary ones with pip"))
}

/// The packages whose name or summary holds every word.
pub fn search(session: &Session<'_>, words: &[String]) -> Result<Vec<Match>> {
    let mut all = Vec::new();
    for trusted in settings::registries(&session.home)? {
        let summaries = with_registry(session, &trusted, Registry::summaries)?;
        all.extend(summaries.into_iter().map(|(name, summary)| Match {
            name,
            summary,
            index: trusted.name.to_string(),
        }));
    }
    let built_in = catalog::packages()?.into_iter();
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
