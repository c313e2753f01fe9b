//! Finds a package's record: in the trusted registries, in order, and then in the built-in catalog.

use std::collections::{BTreeMap, btree_map::Entry};

use mlpkg_index::{
    Artifact, Context, Error, KnownDistribution, Name, Origin, Package, Release, Request, Result, Shelf, ShelfKind,
    Source, VariantRequest, catalog, text,
};
use mlpkg_registry::{Location, Registry};
use pep508_rs::Requirement;
use serde::Serialize;

use crate::{settings::TrustedRegistry, sources::Sources};

pub const CATALOG: &str = "built-in catalog";
/// What stands for an index where this run has made the record.
pub const DEFAULT_RECIPE: &str = "the default recipe";
pub const BUILT_HERE: &str = "built from source";

#[derive(Debug, Clone)]
pub struct Found {
    pub package: Package,
    /// The indexes that the record came from.
    pub indexes: Vec<String>,
    /// Says that the search stopped at a registry before it reached another index.
    pub hiding: Option<String>,
    /// A signed registry lists it, so no other source of Python packages may supply that name.
    pub is_owned: bool,
    /// Of the whole package, also where `package` holds only one build of it.
    pub offers_gpu: bool,
}

impl Found {
    pub fn of(package: Package, index: &str) -> Self {
        let offers_gpu = package.offers_gpu();
        let indexes = vec![index.to_owned()];
        Self { package, indexes, hiding: None, is_owned: false, offers_gpu }
    }
}

#[derive(Debug, Serialize)]
pub struct Match {
    pub name: Name,
    pub summary: String,
    pub index: String,
}

fn with_registry<T>(
    sources: &Sources<'_>,
    trusted: &TrustedRegistry,
    read: impl FnOnce(&mut Registry) -> Result<T>,
) -> Result<T> {
    let mut seen = sources.opened();
    let opened = match seen.registries.entry(trusted.name.clone()) {
        Entry::Occupied(open) => Ok(open.into_mut()),
        Entry::Vacant(slot) => trusted.open(&sources.home).map(|opened| slot.insert(opened)),
    };
    opened.and_then(read).context(|| format!("cannot use the registry {}", trusted.name))
}

pub fn note_holder<'a>(sources: &Sources<'_>, location: &Location, artifacts: impl Iterator<Item = &'a Artifact>) {
    let mut seen = sources.opened();
    for blob in artifacts.filter(|artifact| artifact.origin == Origin::Blob) {
        seen.holders.entry(blob.sha256).or_insert_with(|| location.clone());
    }
}

pub fn note_copy(sources: &Sources<'_>, location: &Location, artifact: &Artifact, size: u64) {
    let mut seen = sources.opened();
    seen.holders.insert(artifact.sha256, location.clone());
    seen.copies.insert(artifact.sha256, if artifact.size == Artifact::UNKNOWN_SIZE { size } else { artifact.size });
}

/// The artifact as it is to be fetched.
pub fn or_its_copy(sources: &Sources<'_>, artifact: &Artifact) -> Artifact {
    let seen = sources.opened();
    seen.copies.get(&artifact.sha256).map_or_else(|| artifact.clone(), |size| artifact.as_blob(*size))
}

pub fn holder_of(sources: &Sources<'_>, artifact: &Artifact) -> Option<Location> {
    let seen = sources.opened();
    seen.holders.get(&artifact.sha256).filter(|_| artifact.origin == Origin::Blob).cloned()
}

/// The files that the trusted registries hold for another installer, as one shelf.
pub fn shelf(sources: &Sources<'_>, kind: ShelfKind) -> Result<Shelf> {
    let mut all = Shelf::default();
    for trusted in sources.settings()?.registries.iter().rev() {
        let mut shelf = with_registry(sources, trusted, |registry| {
            let mut shelf = registry.shelf(kind)?;
            shelf.files.retain(|file| file.made_from.is_none() && registry.holds(file.artifact.sha256));
            Ok(shelf)
        })?;
        note_holder(sources, &trusted.location()?, shelf.files.iter().map(|file| &file.artifact));
        all.files.append(&mut shelf.files);
        all.sets.append(&mut shelf.sets);
    }
    Ok(all)
}

fn built_in(sources: &Sources<'_>, name: &Name) -> Result<Option<Package>> {
    let settings = sources.settings()?;
    let mut package = catalog::package(name)?.filter(|_| settings.catalog_off_by.is_none());
    if settings.upstream_off_by.is_some()
        && let Some(package) = &mut package
    {
        package.map_files(|_| None);
    }
    Ok(package)
}

pub fn find(sources: &Sources<'_>, name: &Name) -> Result<Option<Found>> {
    let mut found = find_in_indexes(sources, name)?;
    if let Some(spec) = sources.specs.iter().find(|spec| spec.name == *name) {
        if let Some(Found { package, .. }) = &mut found {
            let mut own = spec.clone();
            own.inherit_sides(package);
            (package.sources, package.native, package.r) = (Vec::new(), own.native, own.r);
        }
        merge(&mut found, spec.clone(), "--spec");
    }
    Ok(found)
}

/// A registry that cannot be read is an error: passing over it would let a later index take its names.
fn find_in_indexes(sources: &Sources<'_>, name: &Name) -> Result<Option<Found>> {
    let mut found: Option<Found> = None;
    let registries = &sources.settings()?.registries;
    let built_in = built_in(sources, name)?;
    for (position, trusted) in registries.iter().enumerate() {
        let listed = with_registry(sources, trusted, |registry| {
            let mut package = registry.package(name)?;
            let has_upstream = sources.settings()?.upstream_off_by.is_none();
            let can_be_had = |source: &Source| match source {
                Source::Archive(Artifact { origin: Origin::Blob, sha256, .. }) => registry.holds(*sha256),
                _ => has_upstream,
            };
            if let Some(package) = &mut package {
                package.map_files(|source| Some(source).filter(can_be_had));
            }
            Ok(package)
        })?;
        let Some(package) = listed else { continue };
        note_holder(sources, &trusted.location()?, package.artifacts());
        let merged = merge(&mut found, package, trusted.name.as_str());
        merged.is_owned |= !trusted.extends_catalog || built_in.is_none();
        let registry = &trusted.name;
        if built_in.is_none() {
            let later =
                if !trusted.extends_catalog && position + 1 < registries.len() { " or later registry" } else { "" };
            merged.hiding = Some(format!(
                "the registry {registry} lists {name}, so no Python index{later} is asked for it; have its operator publish a wheel for this host, or the source archive"
            ));
        } else if !trusted.extends_catalog {
            merged.hiding = Some(format!(
                "the registry {registry} lists {name}, which hides the built-in catalog; have its operator add the build, or where this machine reaches upstream, add it with --extends-catalog"
            ));
        }
        if !trusted.extends_catalog {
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
    into.uploaded.append(&mut package.uploaded);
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
pub fn request_for(sources: &Sources<'_>, requirement: &Requirement) -> Result<Option<(Request, Found)>> {
    let request = Request::of_requirement(requirement);
    if let Some(found) = find(sources, &request.name)? {
        return Ok(Some((request, found)));
    }
    let Some(base) = base_name(&request.name) else { return Ok(None) };
    Ok(find(sources, &base)?.and_then(|found| Some((variant_request(request, &found.package)?, found))))
}

/// The package that `name` would be a variant of, as `demo-cu115` is of `demo`.
pub fn base_name(name: &Name) -> Option<Name> {
    name.as_str().rsplit_once('-')?.0.parse().ok()
}

/// `request` names a distribution. This is the same for `package`, if that has a variant of that name.
pub fn variant_request(request: Request, package: &Package) -> Option<Request> {
    let is_it =
        |release: &&Release| release.python.as_ref().is_some_and(|binding| binding.distribution == request.name);
    let first = &package.releases.iter().rfind(is_it)?.variant;
    let mut named = first.clone();
    // `-cu115` names a toolkit, and `-cu12` or `-cuda12x` only its major.
    if !request.name.as_str().ends_with(&first.to_string()) {
        named.cuda_minor = None;
    }
    let variant = VariantRequest { cpu: first.is_cpu_only(), any_gpu: false, named };
    Some(Request { name: package.name.clone(), variant, ..request })
}

/// Every name that an index has a record of, and whether a registry owns it.
pub fn names(sources: &Sources<'_>) -> Result<BTreeMap<Name, bool>> {
    let settings = sources.settings()?;
    let mut names = BTreeMap::new();
    if settings.catalog_off_by.is_none() {
        for name in catalog::names() {
            names.insert(name.parse()?, false);
        }
    }
    for trusted in &settings.registries {
        for name in with_registry(sources, trusted, |registry| registry.summaries())?.into_keys() {
            *names.entry(name).or_insert(true) |= !trusted.extends_catalog;
        }
    }
    for spec in &sources.specs {
        names.entry(spec.name.clone()).or_insert(false);
    }
    Ok(names)
}

pub fn require(sources: &Sources<'_>, name: &Name) -> Result<Found> {
    match find(sources, name)? {
        Some(found) => Ok(found),
        None => Err(unknown(sources, name)?),
    }
}

/// The error for a name that no index has a record of.
pub fn unknown(sources: &Sources<'_>, name: &Name) -> Result<Error> {
    let mut error = Error::nothing_fits(format!("no index has a package named {name}"));
    // pip's name for a variant, such as `name-cu115`.
    if let Some((request, _)) = request_for(sources, &name.as_str().parse()?)? {
        error = error.hint(format!("a variant follows a plus sign: {request}"));
    } else if let Some((base, variant)) = name.as_str().split_once('-')
        && find(sources, &base.parse()?)?.is_some()
    {
        error = error.hint(format!("a variant follows a plus sign: {base}+{variant}"));
    }
    let shelved = shelf(sources, ShelfKind::Python)?.files;
    let held = Vec::from_iter(shelved.iter().filter(|file| file.name == name.as_str()).map(|file| &file.artifact.file));
    if !held.is_empty() {
        error = Error::nothing_fits(format!("{name} has no record of builds, as it is an ordinary package"))
            .because(format!("your registries hold {}", text::list(held)));
    }
    if let Some(file) = &sources.settings()?.catalog_off_by {
        error = error.because(format!("{} turns the built-in catalog off", file.display()));
    }
    Ok(error.hint("`mlpkg search` lists the packages that mlpkg has a record of"))
}

/// The ordinary packages that have a spec.
pub fn known_distributions(sources: &Sources<'_>) -> Result<Vec<&'static KnownDistribution>> {
    if sources.settings()?.catalog_off_by.is_some() { Ok(Vec::new()) } else { catalog::distributions() }
}

/// What a spec says of an ordinary package.
pub fn known_distribution<'a>(sources: &'a Sources<'_>, name: &Name) -> Result<Option<&'a KnownDistribution>> {
    match sources.corrections.iter().find(|known| known.name == *name) {
        Some(given) => Ok(Some(given)),
        None => catalog::distribution(name),
    }
}

/// The packages whose name or summary holds every word. The ordinary ones of a mirror count too.
pub fn search(sources: &Sources<'_>, words: &[String]) -> Result<Vec<Match>> {
    let mut all = Vec::new();
    let mut add = |name: &Name, summary: &str, index: &str| {
        // pip's name for a variant, such as `name-cu115`, finds the package.
        let is_variant = |word: &String| word.parse().ok().as_ref().and_then(base_name).as_ref() == Some(name);
        let others = Vec::from_iter(words.iter().filter(|word| !is_variant(word)));
        if text::has_words(&format!("{name} {summary}"), &others) {
            all.push(Match { name: name.clone(), summary: summary.to_owned(), index: index.to_owned() });
        }
    };
    let settings = sources.settings()?;
    for trusted in &settings.registries {
        let mut summaries = with_registry(sources, trusted, |registry| registry.summaries())?;
        let shelf = with_registry(sources, trusted, |registry| registry.shelf(ShelfKind::Python))?;
        for file in shelf.files.iter().filter(|file| file.made_from.is_none()) {
            let summary = file.fields.get("Summary").cloned().unwrap_or_default();
            summaries.entry(file.name.parse()?).or_insert(summary);
        }
        for (name, summary) in &summaries {
            add(name, summary, trusted.name.as_str());
        }
    }
    if settings.catalog_off_by.is_none() {
        let mut summaries = BTreeMap::from_iter(catalog::packages()?.into_iter().map(|one| (one.name, one.summary)));
        for known in catalog::distributions()? {
            summaries.entry(known.package.clone()).or_insert_with(|| known.summary.clone());
        }
        for (name, summary) in &summaries {
            add(name, summary, CATALOG);
        }
    }
    for package in &sources.specs {
        add(&package.name, &package.summary, "--spec");
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}
