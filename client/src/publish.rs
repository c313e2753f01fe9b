//! `registry publish`: describes and stores each wheel, sdist, build, spec or R package, and signs them all at once.

use std::{
    io::BufReader,
    path::{Path, PathBuf},
};

use fs_err as fs;
use jiff::Timestamp;
use mlpkg_builder::{Manifest, spec::Spec};
use mlpkg_environment::r;
use mlpkg_index::{
    Artifact, Context, Error, Package, Result, ShelfKind, Shelved, SourceRoute, Variant, WheelName, catalog, sdist_name,
};
use mlpkg_inspect::Wheel;
use mlpkg_registry::{Described, Draft, Keys, Location, Publisher, describe_wheel};
use mlpkg_sources::Sources;
use mlpkg_system::{files, parallel, secret};
use serde::Serialize;

use crate::{catalog::r_binaries, solve::Sdist};

#[derive(Debug)]
pub struct Options {
    pub keys: Keys,
    pub variant: Option<Variant>,
    pub spec: Option<PathBuf>,
    pub expires: Timestamp,
}

#[derive(Debug, Serialize)]
pub struct Published {
    pub name: String,
    pub version: String,
    /// `None` for an sdist or a plain R package.
    pub variant: Option<Variant>,
    pub platform: String,
    /// `binary`, or `build` for a recipe.
    pub action: &'static str,
    /// False if the registry had this very file already.
    pub new: bool,
}

/// One path, with its files stored, and still to be listed.
enum Prepared {
    /// With the record whose headers and R bindings go with it: a registry hides the catalog's.
    /// Then the default recipe's route to it.
    Release(Box<Described>, Vec<Artifact>, Option<Box<Package>>, Vec<SourceRoute>),
    Recipes(Box<Package>),
    /// With the default recipe's routes.
    Sdist(Box<Package>),
    ForR(Box<Shelved>),
}

pub fn publish(
    sources: &Sources<'_>,
    registry: &Location,
    paths: &[PathBuf],
    options: &Options,
) -> Result<Vec<Published>> {
    let spec = options.spec.as_deref().map(Spec::read).transpose()?;
    let of_spec = spec.as_ref().map(|spec| measured_record(sources, spec)).transpose()?;
    let publisher = Publisher::open(registry, &options.keys)?;
    let prepare = |path: &PathBuf| {
        if path.is_dir() || path.extension().is_some_and(|kind| kind == "toml") {
            let record = measured_record(sources, &Spec::read(path)?)?;
            if record.sources.is_empty() {
                return Err(
                    Error::usage("the spec has no [[route]]").hint("to apply it to wheels, name it with --spec")
                );
            }
            return Ok(Prepared::Recipes(Box::new(record)));
        }
        sources.reporter.status(&format!("Packing {}", path.display()));
        if let Some(record) = record_of_sdist(sources, registry, path)? {
            return Ok(Prepared::Sdist(Box::new(record)));
        }
        if files::file_name(path).ends_with(".tar.gz") {
            let described = r::archive::describe(path, files::as_blob(path)?)?;
            return registry.put_blob(&described.artifact, path).map(|()| Prepared::ForR(Box::new(described)));
        }
        let (described, routes) = describe(path, options.variant.as_ref(), spec.as_ref())?;
        let known = of_spec.clone().or(catalog::package(&described.name)?).filter(|known| known.name == described.name);
        Ok(Prepared::Release(Box::new(described), publisher.add_archive(path)?, known.map(Box::new), routes))
    };
    let failure = |path: &Path| format!("cannot publish {}", path.display());
    let prepared = parallel::map(paths, |path| prepare(path).context(|| failure(path)))?;
    publisher.commit(options.expires, |draft| {
        let listed = prepared.iter().zip(paths).map(|(one, path)| list(draft, one).context(|| failure(path)));
        Ok(listed.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    })
}

fn list(draft: &mut Draft<'_>, prepared: &Prepared) -> Result<Vec<Published>> {
    Ok(match prepared {
        Prepared::Release(described, artifacts, known, routes) => {
            let (new, Described { name, release, .. }) = (draft.add_release(described, artifacts)?, &**described);
            if let Some(known) = &known {
                draft.package(name).map(|package| package.inherit_sides(known))?;
            }
            let listed = &mut draft.package(name)?.sources;
            for route in routes {
                if !listed.iter().any(|own| own.fills_slot_of(route)) {
                    listed.push(route.clone());
                }
            }
            let version = release.version.to_string();
            let variant = Some(release.variant.clone());
            vec![Published {
                name: name.to_string(),
                version,
                variant,
                platform: release.platform.to_string(),
                action: "binary",
                new,
            }]
        }
        Prepared::Recipes(record) => {
            let routes = draft.set_recipes(record)?.into_iter().zip(&record.sources).map(|(new, route)| Published {
                name: record.name.to_string(),
                version: route.version.to_string(),
                variant: Some(route.variant.clone()),
                platform: route.os.to_string(),
                action: "build",
                new,
            });
            routes.collect()
        }
        Prepared::Sdist(record) => Vec::from_iter(list_sdist(draft, record)?),
        Prepared::ForR(file) => {
            let shelf = draft.shelf(ShelfKind::R)?;
            let built = |file: &Shelved| match file.fields.get("Built") {
                Some(built) => Some(built.split(';').take(2).collect::<String>()),
                None => file.fields.get(Shelved::R_PLATFORM).cloned(),
            };
            let is_twin = |other: &Shelved| other.artifact.file == file.artifact.file && built(other) == built(file);
            if shelf.find(file.artifact.sha256).is_none() && shelf.files.iter().any(is_twin) {
                return Err(Error::failed(format!("{} is already published, with other contents", file.artifact.file))
                    .hint("a published release never changes: give this one a new version"));
            }
            let name = file.name.clone();
            let version = file.version.clone();
            let new = shelf.add((**file).clone());
            let action = if built(file).is_some() { "binary" } else { "build" };
            vec![Published {
                name,
                version,
                variant: None,
                platform: built(file).unwrap_or_else(|| "R".to_owned()),
                action,
                new,
            }]
        }
    })
}

/// Stores a Python source archive. `None` for any other file.
fn record_of_sdist(sources: &Sources<'_>, registry: &Location, path: &Path) -> Result<Option<Package>> {
    let Some((name, version)) = sdist_name(files::file_name(path)) else { return Ok(None) };
    let archive = files::as_blob(path)?;
    let tree = sources.cache()?.unpack(path, files::file_name(path), archive.sha256)?;
    if tree.without_top_folder().file(&"PKG-INFO".parse()?).is_none() {
        return Ok(None);
    }
    let sdist = Sdist::of_tree(sources, &archive, &tree)?;
    if sdist.project.name.as_ref() != Some(&name) {
        return Err(Error::failed("its metadata and its file name give other names"));
    }
    let record = sdist.record(&name, &version.to_string(), &std::env::consts::ARCH.parse()?, false)?;
    registry.put_blob(&archive, path)?;
    Ok(Some(record))
}

fn list_sdist(draft: &mut Draft<'_>, record: &Package) -> Result<Option<Published>> {
    let package = draft.package(&record.name)?;
    let mut new = false;
    for route in &record.sources {
        let hash_of = |route: &SourceRoute| route.sdist().map(|archive| archive.sha256);
        match package.sources.iter_mut().find(|own| own.fills_slot_of(route)) {
            None => {
                package.sources.push(route.clone());
                new = true;
            }
            // A build's route may name the same file upstream.
            Some(own) if hash_of(own) == hash_of(route) => own.recipe.sources.clone_from(&route.recipe.sources),
            Some(_) => {
                return Err(Error::failed(format!("{} {} has another source already", record.name, route.version))
                    .hint("a published release never changes: give this one a new version"));
            }
        }
    }
    if package.summary.is_empty() {
        package.summary.clone_from(&record.summary);
    }
    Ok(record.sources.first().map(|route| Published {
        name: record.name.to_string(),
        version: route.version.to_string(),
        variant: None,
        platform: "any Python, as source".to_owned(),
        action: "build",
        new,
    }))
}

fn measured_record(sources: &Sources<'_>, spec: &Spec) -> Result<Package> {
    let mut record = spec.record()?;
    if !secret::in_urls(&serde_json::to_string(&record)?).is_empty() {
        return Err(Error::usage(
            "a URL in the spec holds a password or a signature, which every reader of the registry would get",
        )
        .hint("give a URL that needs none; or build it with `build --spec`, and publish the result"));
    }
    r_binaries::measure_binaries(sources, spec, &mut record).map(|()| record)
}

fn describe(path: &Path, variant: Option<&Variant>, spec: Option<&Spec>) -> Result<(Described, Vec<SourceRoute>)> {
    let name = files::file_name(path);
    // Every build's version has a local part, which spares other wheels this look.
    let manifest = if name.contains('+') || name.ends_with(".zst") { Manifest::read(path)? } else { None };
    if let Some(mut record) = manifest.map(|manifest| manifest.record)
        && let Some(mut release) = record.releases.pop()
    {
        release.variant = variant.cloned().unwrap_or(release.variant);
        let Package { name, summary, components, sources, .. } = record;
        return Ok((Described { name, summary, release, components }, sources));
    }
    let file: WheelName =
        name.parse().hint("publish a wheel, an sdist, a file from `build`, a spec's folder, or an R package")?;
    let mut described = describe_wheel(file, Wheel::read(BufReader::new(fs::File::open(path)?))?, variant)?;
    if let Some(spec) = spec {
        (described.name, described.summary) = (spec.name.clone(), spec.summary.clone());
        spec.apply(&mut described.release)?;
    } else if let Some(mut known) = catalog::package(&described.name)? {
        // A wheel that the catalog lists keeps the caps and the libraries that make it work.
        let (hash, _) = files::hash(path)?;
        if let Some(release) =
            known.releases.into_iter().find(|release| release.artifacts.iter().any(|artifact| artifact.sha256 == hash))
        {
            known.components.retain(|hash, _| release.uses_component(hash));
            described.components = known.components;
            described.release =
                mlpkg_index::Release { variant: variant.cloned().unwrap_or(release.variant), ..release };
        }
    }
    Ok((described, Vec::new()))
}
