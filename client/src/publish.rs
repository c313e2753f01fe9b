//! `registry publish`: describes each wheel, build or spec, and signs them all at once.

use std::{
    io::BufReader,
    path::{Path, PathBuf},
};

use fs_err as fs;
use jiff::Timestamp;
use mlpkg_index::{Context, Error, Name, Package, Result, Variant, Version, WheelName, catalog};
use mlpkg_inspect::Wheel;
use mlpkg_registry::{Described, Publisher, describe_wheel, files};
use serde::Serialize;

use crate::{Session, build::product::Manifest, r, spec::Spec};

#[derive(Debug)]
pub struct Options {
    pub keys: PathBuf,
    pub variant: Option<Variant>,
    pub spec: Option<PathBuf>,
    pub expires: Timestamp,
}

#[derive(Debug, Serialize)]
pub struct Published {
    pub name: Name,
    pub version: Version,
    pub variant: Variant,
    pub platform: String,
    /// `binary`, or `build` for a recipe.
    pub action: &'static str,
    /// False if the registry had this very file already.
    pub new: bool,
}

pub fn publish(session: &Session<'_>, registry: &Path, paths: &[PathBuf], options: &Options) -> Result<Vec<Published>> {
    let spec = options.spec.as_deref().map(Spec::read).transpose()?;
    let of_spec = spec.as_ref().map(|spec| measured_record(session, spec)).transpose()?;
    let mut publisher = Publisher::open(registry, &options.keys)?;
    let mut published = Vec::new();
    for path in paths {
        let added = if path.is_dir() || path.extension().is_some_and(|kind| kind == "toml") {
            add_recipes(session, &mut publisher, path)
        } else {
            session.reporter.status(&format!("Packing {}", path.display()));
            describe(path, options.variant.as_ref(), spec.as_ref())
                .and_then(|found| add(&mut publisher, path, found, of_spec.as_ref()))
        };
        published.extend(added.context(|| format!("cannot publish {}", path.display()))?);
    }
    publisher.commit(options.expires)?;
    Ok(published)
}

fn add(
    publisher: &mut Publisher,
    path: &Path,
    described: Described,
    of_spec: Option<&Package>,
) -> Result<Vec<Published>> {
    let new = publisher.add_archive(path, &described)?;
    // A registry hides the catalog, and with it the headers and R bindings that go with this build.
    if let Some(known) =
        of_spec.cloned().or(catalog::package(&described.name)?).filter(|known| known.name == described.name)
    {
        publisher.inherit_sides(&known)?;
    }
    let Described { name, release, .. } = described;
    let platform = release.platform.to_string();
    Ok(vec![Published { name, version: release.version, variant: release.variant, platform, action: "binary", new }])
}

fn measured_record(session: &Session<'_>, spec: &Spec) -> Result<Package> {
    let mut record = spec.record()?;
    r::measure_binaries(session, spec, &mut record).map(|()| record)
}

fn add_recipes(session: &Session<'_>, publisher: &mut Publisher, path: &Path) -> Result<Vec<Published>> {
    let record = measured_record(session, &Spec::read(path)?)?;
    if record.sources.is_empty() {
        return Err(Error::usage("the spec has no [[route]]").hint("to apply it to wheels, name it with --spec"));
    }
    let published = publisher.set_recipes(&record)?.into_iter().zip(record.sources).map(|(new, route)| Published {
        name: record.name.clone(),
        version: route.version,
        variant: route.variant,
        platform: route.os.to_string(),
        action: "build",
        new,
    });
    Ok(published.collect())
}

fn describe(path: &Path, variant: Option<&Variant>, spec: Option<&Spec>) -> Result<Described> {
    let name = files::file_name(path);
    // Every build's version has a local part, which spares other wheels this look.
    let manifest = if name.contains('+') || name.ends_with(".zst") { Manifest::read(path)? } else { None };
    if let Some(mut record) = manifest.map(|manifest| manifest.record)
        && let Some(mut release) = record.releases.pop()
    {
        release.variant = variant.cloned().unwrap_or(release.variant);
        return Ok(Described { name: record.name, summary: record.summary, release, components: record.components });
    }
    let file: WheelName = name.parse().hint("publish a wheel, a file from `mlpkg build`, or a spec's folder")?;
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
            known.components.retain(|hash, _| release.closures.iter().flatten().any(|used| used == hash));
            described.components = known.components;
            described.release =
                mlpkg_index::Release { variant: variant.cloned().unwrap_or(release.variant), ..release };
        }
    }
    Ok(described)
}
