//! A binding's source package, from a trusted registry or from R's own repositories. R downloads it, and it is trusted
//! as all else that R installs from there.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::PoisonError,
};

use mlpkg_index::{Context, Dotted, Error, RName, Result, ShelfKind, Shelved, Version, is_binding_of};
use mlpkg_sources::{Sources, cache::Tree, indexes, shelves};
use mlpkg_system::{clients::Client, files};

use super::{Runtime, runtime::ask};

fn run(command: &mut Client, package: &RName) -> Result<Vec<String>> {
    let script = [include_str!("scripts/repositories.R"), include_str!("scripts/source_package.R")].concat();
    command.env("MLPKG_PACKAGE", package.as_str());
    Ok(ask(command, &script)?.into_iter().map(|(_, value)| value).collect())
}

fn shelved(sources: &Sources<'_>, package: &RName) -> Result<Vec<Shelved>> {
    let mut files = indexes::shelf(sources, ShelfKind::R)?.files;
    files.retain(|file| file.name == package.as_str() && !file.fields.contains_key("Built"));
    Ok(files)
}

pub fn unpack(sources: &Sources<'_>, archive: &Path) -> Result<Tree> {
    sources.cache()?.unpack(archive, files::file_name(archive), files::hash(archive)?.0)
}

impl Runtime {
    /// `None` until `source_versions` has asked.
    pub fn known_source_versions(&self, package: &RName) -> Option<BTreeSet<String>> {
        self.source_versions.lock().unwrap_or_else(PoisonError::into_inner).get(package).cloned()
    }

    pub fn source_versions(&self, sources: &Sources<'_>, package: &RName) -> Result<BTreeSet<String>> {
        if let Some(known) = self.known_source_versions(package) {
            return Ok(known);
        }
        sources.reporter.status(&format!("Asking R's repositories for the source of {package}"));
        let mut command = self.with_profile()?;
        command.env_remove("MLPKG_VERSION");
        let listed = run(&mut command, package).context(|| format!("cannot ask R's repositories for {package}"))?;
        let mut versions = BTreeSet::from_iter(listed);
        versions.extend(shelved(sources, package)?.into_iter().map(|file| file.version));
        self.source_versions.lock().unwrap_or_else(PoisonError::into_inner).insert(package.clone(), versions.clone());
        Ok(versions)
    }

    /// Returns the newest archive that goes with a core of that version. It may use `folder` for it.
    pub fn source_package(
        &self,
        sources: &Sources<'_>,
        package: &RName,
        core: &Version,
        folder: &Path,
    ) -> Result<PathBuf> {
        if let Some(file) = shelved(sources, package)?.iter().rfind(|file| is_binding_of(&file.version, core)) {
            let path = folder.join(file.artifact.file.file_name());
            shelves::take(sources, &[file], |_| path.clone())?;
            return Ok(path);
        }
        let fitting = self.source_versions(sources, package)?.into_iter().filter(|own| is_binding_of(own, core));
        let version = fitting.max_by_key(|own| own.replace('-', ".").parse::<Dotted>().ok());
        let version =
            version.ok_or_else(|| Error::nothing_fits(format!("R's repositories have no {package} {core}")))?;
        sources.reporter.status(&format!("Having R fetch the source of {package} {version}"));
        let mut command = self.with_profile()?;
        command.env("MLPKG_VERSION", &version).env("MLPKG_DESTINATION", folder);
        let saved = run(&mut command, package).context(|| format!("cannot fetch the source of {package} {version}"));
        let saved = saved.hint("check the network, and options(repos = …)")?;
        saved.first().map(PathBuf::from).ok_or_else(|| Error::failed("R saved no file"))
    }
}
