//! Each wheel and source archive that the registry holds, by the name that pip knows it by.

use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;
use mlpkg_index::{Artifact, Binding, Name, Origin, Package, ShelfKind, Source, WheelName, sdist_name};

use crate::{Contents, layout};

pub(super) type Projects = BTreeMap<Name, Vec<ProjectFile>>;

pub(super) struct ProjectFile {
    pub(super) artifact: Artifact,
    /// As its name has it.
    pub(super) version: pep440_rs::Version,
    pub(super) summary: String,
    pub(super) requires_python: Option<String>,
    pub(super) yanked: Option<String>,
    pub(super) uploaded: Option<String>,
}

impl ProjectFile {
    /// `None` for a file that is not here, or is not for pip.
    fn new(artifact: &Artifact) -> Option<(Name, Self)> {
        let file = artifact.file.file_name();
        let of_wheel = file.parse::<WheelName>().ok().map(|wheel| (wheel.distribution, wheel.version));
        let (name, version) = of_wheel.or_else(|| sdist_name(file))?;
        let artifact = Some(artifact).filter(|artifact| artifact.origin == Origin::Blob)?.clone();
        let summary = String::new();
        Some((name, Self { artifact, version, summary, requires_python: None, yanked: None, uploaded: None }))
    }

    pub(super) fn is_wheel(&self) -> bool {
        self.artifact.file.as_str().ends_with(".whl")
    }
}

fn of_record(package: &Package) -> Vec<(Name, ProjectFile)> {
    let mut files = Vec::new();
    let mut add = |artifact: &Artifact, binding: Option<&Binding>, yanked: Option<&String>| {
        // Any other archive is no sdist, or not this package's.
        let is_for_pip = |name: &Name, file: &ProjectFile| file.is_wheel() || *name == package.name;
        if let Some((name, mut file)) = ProjectFile::new(artifact).filter(|(name, file)| is_for_pip(name, file)) {
            file.requires_python = binding.and_then(|binding| Some(binding.requires_python.as_ref()?.to_string()));
            file.yanked = yanked.cloned();
            file.uploaded = package.uploaded.get(&artifact.sha256).cloned();
            files.push((name, file));
        }
    };
    for release in &package.releases {
        for artifact in &release.artifacts {
            add(artifact, release.python.as_ref(), release.yanked.as_ref());
        }
    }
    for artifact in package.components.values().flat_map(|component| &component.artifacts) {
        add(artifact, None, None);
    }
    for route in package.sources.iter().filter(|route| route.python.is_some()) {
        if let Some(Source::Archive(artifact)) = route.recipe.sources.first() {
            add(artifact, route.python.as_ref(), package.yank_of(&route.version));
        }
    }
    files
}

pub(super) fn gather(contents: &Contents, folder: &Path) -> Projects {
    let mut all = Vec::new();
    for (shelved, yanked) in contents.shelved(ShelfKind::Python) {
        let Some((name, mut file)) = ProjectFile::new(&shelved.artifact) else { continue };
        file.summary = shelved.fields.get("Summary").cloned().unwrap_or_default();
        file.requires_python = shelved.fields.get("Requires-Python").cloned();
        file.yanked = yanked.map(str::to_owned);
        file.uploaded.clone_from(&shelved.uploaded);
        all.push((name, file));
    }
    all.extend(contents.packages.iter().flat_map(of_record));
    // Two variants may share a file's name, under which pip can have only one.
    all.sort_by_key(|(_, file)| file.yanked.is_some());
    let mut projects = Projects::new();
    for (name, mut file) in all {
        let files = projects.entry(name).or_default();
        if files.iter().all(|other| other.artifact.file.file_name() != file.artifact.file.file_name()) {
            // An older mlpkg has noted no time.
            let stored = || folder.join(layout::blob(file.artifact.sha256)).metadata().ok()?.modified().ok();
            let spelled = |time| Some(Timestamp::try_from(time).ok()?.strftime("%Y-%m-%dT%H:%M:%SZ").to_string());
            file.uploaded = file.uploaded.or_else(|| spelled(stored()?));
            files.push(file);
        }
    }
    projects
}
