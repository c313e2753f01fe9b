//! The releases that a file comes to on one host.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{Artifact, Error, Host, Name, Origin, Purl, Result, Sha256, requirement};
use mlpkg_sources::{Requirements, Sources, uv::Listed};
use mlpkg_system::{
    Secret, files,
    python::{Interpreter, foreign},
};
use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde_json::Value as Json;

use crate::{
    project::document::{at, list_at, text_at},
    solve::Wanted,
};

pub(super) struct Checker<'a> {
    pub(super) sources: &'a Sources<'a>,
    pub(super) python: &'a Interpreter,
    pub(super) host: &'a Host,
    /// Only what the file or its project says of indexes.
    pub(super) settings: &'a Requirements,
}

#[derive(Default)]
pub(super) struct Pins {
    /// Each with the one wheel that the host would get.
    pub(super) releases: BTreeMap<Name, Pin>,
    /// Those that would be built, or that no index has. They are not judged.
    pub(super) sources: BTreeSet<Name>,
    /// The paths and URLs of which not even the needs are known.
    pub(super) unread: Vec<String>,
    /// Those that were asked for, as against needed.
    pub(super) roots: BTreeSet<Name>,
    /// Why it cannot even be installed there.
    pub(super) faults: Vec<String>,
}

pub(super) struct Pin {
    pub(super) version: String,
    pub(super) wheel: Artifact,
}

impl Pin {
    /// Stands for the hash where a lock gives none.
    pub(super) fn no_hash() -> Sha256 {
        Sha256::of("")
    }
}

/// As an override, it leaves a package out of a solve.
pub(super) fn left_out(name: &Name) -> Result<Requirement> {
    requirement::parse(&format!("{name} ; sys_platform == 'none'"))
}

impl Pins {
    pub(super) fn add(&mut self, listed: Listed, host: &Host) {
        match listed.wheel_for(host).cloned() {
            Some(wheel) => drop(self.releases.insert(listed.name, Pin { version: listed.version, wheel })),
            None if listed.source.is_some() || listed.direct.is_some() => drop(self.sources.insert(listed.name)),
            None => {
                self.faults.push(format!("{} {} has no file for this system and Python", listed.name, listed.version));
                self.roots.insert(listed.name);
            }
        }
    }

    /// `package` is a table of either kind of lock.
    pub(super) fn add_locked(&mut self, package: &Json, host: &Host) -> Result<()> {
        let name = name_of(package)?;
        let version = text_at(package, "version")?.ok_or_else(|| Error::usage(format!("{name} has no version")))?;
        let artifact = |file: &Json| {
            let place = ["name", "filename", "url", "path"].into_iter().find_map(|key| at(file, key).as_str());
            let hash = at(file, "hash")
                .as_str()
                .and_then(|hash| hash.trim().to_lowercase().strip_prefix("sha256:").map(str::to_owned));
            let hash = hash.as_deref().or(at(file, "hashes.sha256").as_str());
            Ok::<_, Error>(Artifact {
                file: files::name_in_url(&place.unwrap_or(name.as_str()).trim().replace('\\', "/")).parse()?,
                size: at(file, "size").as_str().and_then(|size| size.parse().ok()).unwrap_or(Artifact::UNKNOWN_SIZE),
                sha256: hash.map_or_else(|| Ok(Pin::no_hash()), |hash| hash.trim().parse())?,
                origin: Origin::Upstream(Purl::pypi(&name, version)?),
            })
        };
        let wheels = list_at(package, "wheels")?.iter().map(artifact).collect::<Result<_>>()?;
        let source = Some(at(package, "sdist")).filter(|file| !file.is_null()).map(artifact).transpose()?;
        self.add(Listed { name, version: version.to_owned(), wheels, source, direct: None }, host);
        Ok(())
    }

    pub(super) fn check_python(&mut self, lock: &Json, host: &Host) -> Result<()> {
        let python = foreign::python_of(host)?;
        if let Some(range) = text_at(lock, "requires-python")?.map(str::parse::<VersionSpecifiers>).transpose()?
            && crate::project::python_within(python, &range).is_none()
        {
            self.faults.push(format!("it is for Python {range}"));
        }
        Ok(())
    }
}

pub(super) fn name_of(table: &Json) -> Result<Name> {
    text_at(table, "name")?.ok_or_else(|| Error::usage("a package has no name"))?.parse()
}

impl Checker<'_> {
    /// With no request yet. No source is run for it.
    pub(super) fn wanted(&self, pins: &Pins) -> Result<Wanted> {
        let mut requirements = self.settings.clone();
        requirements.options.push(("only-binary".to_owned(), Secret::around(":all:")));
        requirements.overrides = pins.sources.iter().map(left_out).collect::<Result<_>>()?;
        Ok(Wanted { requests: Vec::new(), requirements })
    }
}
