//! Gives a record to a project that was asked for by its path or URL, where the default recipe is to build it.

use std::path::PathBuf;

use mlpkg_builder::{
    Checkout,
    extension::{Extension, Project, ProjectFiles},
};
use mlpkg_index::{ErrorKind, Host, Name, Os, Package, Result, catalog, requirement};
use mlpkg_sources::{
    Sources, fetch, indexes,
    requirements::{DirectRequirement, DirectSource},
};
use pep508_rs::Requirement;

use super::wanted::Wanted;

pub(crate) struct DirectProject {
    pub(crate) package: Package,
    pub(crate) place: DirectSource,
    project: Project,
}

/// Where it cannot, uv builds the source.
pub(super) fn can_build(host: &Host) -> bool {
    host.os == Os::Linux && host.default_amd_gpus().is_empty()
}

impl DirectProject {
    /// `None` for one that is left to uv.
    pub(crate) fn read(
        sources: &Sources<'_>,
        direct: &DirectRequirement,
        host: &Host,
        is_for_cuda: bool,
    ) -> Result<Option<Self>> {
        let folder: Option<PathBuf> = direct.path().filter(|path| path.is_dir());
        let (files, place, source, subdirectory) = match &folder {
            Some(path) => {
                let place = DirectSource::Directory { path: path.clone(), editable: direct.is_editable };
                (ProjectFiles::Folder(path), place, None, None)
            }
            None => {
                let fetch::DirectTree { place, source, tree, subdirectory } = fetch::direct_tree(sources, direct)?;
                let subdirectory = subdirectory.map(|folder| folder.trim_end_matches('/').to_owned());
                let tree = subdirectory.iter().fold(tree, |tree, folder| tree.within(folder));
                (ProjectFiles::Cached(sources.cache()?, tree), place, Some(source), subdirectory)
            }
        };
        let Some(project) = Project::read(&files) else { return Ok(None) };
        let Some(name) = direct.name.as_ref().or(project.name.as_ref()) else { return Ok(None) };
        let spec = indexes::known_distribution(sources, name)?;
        if !project.needs_default_recipe(spec) && !is_for_cuda {
            return Ok(None);
        }
        let extension = Extension {
            name,
            version: project.version.clone().map_or_else(|| "0".parse(), Ok)?,
            project: &project,
            files: &files,
            source,
            subdirectory: subdirectory.map(|folder| folder.parse()).transpose()?,
            spec,
            is_for_cuda,
        };
        let package = extension.record(&host.arch)?;
        Ok(Some(Self { package, place, project }))
    }

    /// For a directory. This reads all its files.
    pub(crate) fn checkout(&self) -> Result<Option<Checkout>> {
        match &self.place {
            DirectSource::Directory { path, editable: true } => Ok(Some(Checkout::editable(path, &self.project))),
            DirectSource::Directory { path, editable: false } => Checkout::read(path).map(Some),
            _ => Ok(None),
        }
    }
}

/// Each project in `wanted` that the default recipe is to build becomes a request by its name.
pub(crate) fn take_from(sources: &Sources<'_>, wanted: &mut Wanted, host: &Host) -> Result<Vec<DirectProject>> {
    let listed = &mut wanted.requirements;
    let is_framework = |name: &Name| catalog::vendors().iter().any(|vendor| vendor.framework == *name);
    // mlpkg compiles only against a framework that it has a record of.
    let has_direct_framework = listed.direct.iter().flat_map(|direct| &direct.name).any(is_framework);
    let mut taken = Vec::new();
    for direct in std::mem::take(&mut listed.direct) {
        let lacks_hash = listed.requires_hashes && direct.hashes.is_empty();
        let mut project = None;
        if can_build(host) && !direct.is_wheel() && !lacks_hash {
            match DirectProject::read(sources, &direct, host, false) {
                Ok(read) => project = read.filter(|read| !(has_direct_framework && read.project.needs_torch)),
                Err(error) if matches!(error.kind, ErrorKind::Interrupted | ErrorKind::Untrusted) => return Err(error),
                // uv has more ways to fetch and to unpack, and says itself where it cannot.
                Err(error) => tracing::debug!("{direct} is left to uv: {error}"),
            }
        }
        let Some(project) = project else {
            listed.direct.push(direct);
            continue;
        };
        let name = &project.package.name;
        if !direct.hashes.is_empty() {
            listed.hashes.insert(name.clone(), direct.hashes);
        }
        let bare = requirement::parse(name.as_str())?;
        listed.named.push(Requirement { extras: direct.extras, marker: direct.marker, ..bare });
        taken.push(project);
    }
    Ok(taken)
}
