//! `registry publish`: describes each wheel, and signs them all at once.

use std::{
    io::BufReader,
    path::{Path, PathBuf},
};

use fs_err as fs;
use jiff::Timestamp;
use mlpkg_index::{Context, Name, Result, Variant, Version, WheelName, catalog};
use mlpkg_inspect::Wheel;
use mlpkg_registry::{Described, Publisher, describe_wheel, files};
use serde::Serialize;

use crate::{Reporter, spec::Spec};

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
    /// False if the registry had this very file already.
    pub new: bool,
}

pub fn publish(
    registry: &Path,
    wheels: &[PathBuf],
    options: &Options,
    reporter: &dyn Reporter,
) -> Result<Vec<Published>> {
    let spec = options.spec.as_deref().map(Spec::read).transpose()?;
    let mut publisher = Publisher::open(registry, &options.keys)?;
    let mut published = Vec::new();
    for wheel in wheels {
        reporter.status(&format!("Packing {}", wheel.display()));
        let mut add = || {
            let described = describe(wheel, options.variant.as_ref(), spec.as_ref())?;
            let new = publisher.add_wheel(wheel, &described)?;
            let Described { name, release, .. } = described;
            Ok::<_, mlpkg_index::Error>(Published {
                name,
                platform: release.platform.to_string(),
                version: release.version,
                variant: release.variant,
                new,
            })
        };
        published.push(add().context(|| format!("cannot publish {}", wheel.display()))?);
    }
    publisher.commit(options.expires)?;
    Ok(published)
}

fn describe(path: &Path, variant: Option<&Variant>, spec: Option<&Spec>) -> Result<Described> {
    let file: WheelName = files::file_name(path).parse()?;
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
