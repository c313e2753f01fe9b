//! Rules on what is already in the environment: a choice must not break it.

use std::collections::{BTreeMap, BTreeSet};

use pep508_rs::{ExtraName, MarkerEnvironment, Requirement, VersionOrUrl};
use version_ranges::Ranges;

use super::{Reason, Verdict};
use crate::{Component, FrameworkBuild, Name, Release, Tie, Variant, cuda, hint, requirement::accepts};

#[derive(Debug, Clone)]
pub struct Environment {
    pub markers: MarkerEnvironment,
    pub installed: Vec<Installed>,
    /// Requirements on indexed packages that no build meets on this host, each with the closest objection.
    pub unmeetable: Vec<(Requirement, String)>,
}

/// A distribution that is in the environment, or that the same command is about to put there.
#[derive(Debug, Clone)]
pub struct Installed {
    /// mlpkg's name for it, where it has one; otherwise pip's.
    pub name: Name,
    pub version: String,
    /// These two are known for what mlpkg installed, and for another tool's framework once it is measured.
    pub build: Option<FrameworkBuild>,
    pub variant: Option<Variant>,
    pub requires: Vec<Requirement>,
    pub cuda_major: Option<u32>,
    pub libraries: BTreeSet<String>,
    pub built_against: BTreeMap<Name, Tie>,
}

impl Installed {
    /// Whether that release cannot share an environment with it, whatever either requires.
    pub fn clashes_with(&self, name: &Name, release: &Release, closure: &[Component]) -> bool {
        self.built_against.get(name).is_some_and(|tie| !tie.admits(&release.as_framework()))
            || check_cuda_major(release, &Vec::from_iter(closure), "", self).is_err()
    }

    pub fn from_release(name: &Name, release: &Release, closure: &[Component]) -> Self {
        Self {
            name: name.clone(),
            version: release.version.to_string(),
            build: Some(release.as_framework()),
            variant: Some(release.variant.clone()),
            requires: requirements(release).cloned().collect(),
            cuda_major: release.variant.cuda_major,
            libraries: closure.iter().flat_map(Component::library_names).map(str::to_owned).collect(),
            built_against: release.built_against.clone(),
        }
    }
}

fn requirements(release: &Release) -> impl Iterator<Item = &Requirement> {
    release.python.iter().flat_map(|binding| binding.requires.iter().chain(&binding.caps))
}

fn allowed(requirement: &Requirement) -> Ranges<pep440_rs::Version> {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(specifiers)) => specifiers.clone().into(),
        _ => Ranges::full(),
    }
}

fn without_marker(requirement: &Requirement) -> Requirement {
    Requirement { marker: pep508_rs::MarkerTree::TRUE, ..requirement.clone() }
}

impl Environment {
    pub fn new(markers: MarkerEnvironment, installed: Vec<Installed>) -> Self {
        Self { markers, installed, unmeetable: Vec::new() }
    }

    /// The requirements that apply to this interpreter, with their markers dropped.
    pub fn active<'a>(&self, requirements: impl IntoIterator<Item = &'a Requirement>) -> Vec<Requirement> {
        self.active_with_extras(requirements, &[])
    }

    pub fn active_with_extras<'a>(
        &self,
        requirements: impl IntoIterator<Item = &'a Requirement>,
        extras: &[ExtraName],
    ) -> Vec<Requirement> {
        requirements
            .into_iter()
            .filter(|requirement| requirement.evaluate_markers(&self.markers, extras))
            .map(without_marker)
            .collect()
    }

    pub(super) fn check(&self, name: &Name, release: &Release, closure: &[&Component]) -> Verdict {
        if let Some(detail) = self.mismatch(release) {
            return Reason::Dependency.because(detail);
        }
        let ours = self.active(requirements(release));
        if let Some((needed, why)) = self.unmeetable.iter().find(|(needed, _)| ours.contains(needed)) {
            return Reason::Dependency.because(format!("no {} that it goes with fits: {why}", needed.name));
        }
        for other in self.installed.iter().filter(|other| other.name != *name) {
            let owner = format!("{} {}", other.name, other.version);
            if let Some(tie) = other.built_against.get(name).filter(|tie| !tie.admits(&release.as_framework())) {
                return Reason::Dependency.with_hint(
                    format!("{owner} in the environment was compiled against {name} {tie}"),
                    self.rebuild_hint(name, release),
                );
            }
            for theirs in self.active(&other.requires) {
                check_requirement(name, release, &ours, &owner, &theirs)?;
            }
            check_cuda_major(release, closure, &owner, other)?;
            let pinned = ours.iter().find(|ours| other.build.is_some() && Name::from(&ours.name) == other.name);
            if let Some(pinned) = pinned.filter(|pinned| !accepts(pinned, &other.version)) {
                return Reason::Dependency.because(format!("it needs {pinned}, and the environment has {owner}"));
            }
        }
        Ok(())
    }

    fn rebuild_hint(&self, framework: &Name, release: &Release) -> String {
        let add_ons = self.installed.iter().filter(|other| other.built_against.contains_key(framework));
        let mut requests = vec![format!("{framework}@{}", release.build())];
        requests.extend(add_ons.map(|other| other.name.to_string()));
        format!("to compile for the new {framework}: {}", hint::Command::related("install", requests))
    }

    /// Says how the environment differs from what an add-on was compiled against, if it does.
    pub fn mismatch(&self, add_on: &Release) -> Option<String> {
        add_on.built_against.iter().find_map(|(framework, tie)| {
            let found = match self.installed.iter().find(|other| other.name == *framework) {
                Some(Installed { build: Some(build), .. }) if tie.admits(build) => return None,
                Some(Installed { build: Some(build), .. }) => &build.identity,
                Some(other) => &other.version,
                None => "none",
            };
            Some(format!("it was compiled against {framework} {tie}, and the environment has {found}"))
        })
    }
}

fn check_requirement(
    name: &Name,
    release: &Release,
    ours: &[Requirement],
    owner: &str,
    theirs: &Requirement,
) -> Verdict {
    let wanted = Name::from(&theirs.name);
    let names_us = wanted == *name || release.python.as_ref().is_some_and(|binding| binding.distribution == wanted);
    if names_us && release.version.pep440().is_some_and(|version| !allowed(theirs).contains(&version)) {
        return Reason::Dependency.because(format!("{owner} in the environment needs {theirs}"));
    }
    // Caps come last and are the tightest, so they are the ones to name.
    match ours.iter().rfind(|ours| ours.name == theirs.name && allowed(ours).is_disjoint(&allowed(theirs))) {
        Some(ours) => {
            Reason::Dependency.because(format!("it needs {ours}, and {owner} in the environment needs {theirs}"))
        }
        None => Ok(()),
    }
}

/// One process loads one library of each name, so two packages must agree on what that name means.
fn check_cuda_major(release: &Release, closure: &[&Component], owner: &str, other: &Installed) -> Verdict {
    let Some((ours, theirs)) = release.variant.cuda_major.zip(other.cuda_major).filter(|(ours, theirs)| ours != theirs)
    else {
        return Ok(());
    };
    let mut loaded = release
        .facts
        .needs
        .iter()
        .map(String::as_str)
        .chain(closure.iter().flat_map(|component| component.library_names()));
    match loaded.find(|library| cuda::is_shared_across_majors(library) && other.libraries.contains(*library)) {
        Some(library) => Reason::Dependency.because(format!(
            "it needs {library} for CUDA {ours}, and {owner} in the environment has it for CUDA {theirs}"
        )),
        None => Ok(()),
    }
}
