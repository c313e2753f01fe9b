//! What an install will do in a Python environment: a solution, held against what is there. It chooses nothing.

use std::path::Path;

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{Artifact, Binding, Component, Error, ErrorKind, Result, Sha256, hint, resolve::Environment};
use mlpkg_sources::{Requirements, requirements::DirectSource};

use super::{abandoned, extraneous};
use crate::solve::{Dependency, DependencyFile, Selected, Solution, spare_libraries};

/// One package that has a record.
pub(super) struct Step<'a> {
    pub(super) package: &'a Selected,
    pub(super) binding: &'a Binding,
    /// Set where the environment has it already.
    pub(super) kept: Option<&'a Distribution>,
    pub(super) replaces: Vec<&'a Distribution>,
}

pub(super) struct Plan<'a> {
    pub(super) solution: &'a Solution,
    /// With the environment's markers.
    pub(super) environment: Environment,
    pub(super) steps: Vec<Step<'a>>,
    /// The ordinary packages that the environment lacks.
    pub(super) incoming: Vec<&'a Dependency>,
    pub(super) leaving: Vec<&'a Distribution>,
    pub(super) warnings: Vec<String>,
}

/// What a project's metadata rests on. An editable install stays right while this does not change.
pub(super) fn project_fingerprint(folder: &Path) -> Sha256 {
    let contents =
        ["pyproject.toml", "setup.cfg", "setup.py"].map(|name| std::fs::read(folder.join(name)).ok().map(Sha256::of));
    Sha256::of(format!("{contents:?}"))
}

/// Whether the environment has that very file. A directory may hold anything by now, so it is built again.
fn is_there(site: &Site<'_>, dependency: &Dependency, is_sync: bool) -> Result<bool> {
    let Some(found) = site.find(&dependency.name) else { return Ok(false) };
    let is_same = found.receipt.as_ref().is_some_and(|receipt| match &dependency.file {
        DependencyFile::Installed => true,
        DependencyFile::Wheel(file) | DependencyFile::Sdist(file) => receipt.sha256 == file.sha256,
        DependencyFile::Direct(source) => {
            receipt.direct.as_ref() == Some(source)
                && match source {
                    DirectSource::Directory { path, editable } => {
                        is_sync && *editable && receipt.sha256 == project_fingerprint(path)
                    }
                    _ => true,
                }
        }
    });
    Ok(is_same && site.is_whole(found)?)
}

impl<'a> Plan<'a> {
    /// With `reinstall`, every file of the solution is installed. A sync also takes out what the solution lacks.
    pub(super) fn new(site: &'a Site<'_>, solution: &'a Solution, reinstall: bool, is_sync: bool) -> Result<Self> {
        let environment = Environment::new(site.interpreter.markers.clone(), Vec::new());
        let mut plan = Self {
            solution,
            environment,
            steps: Vec::new(),
            incoming: Vec::new(),
            leaving: Vec::new(),
            warnings: Vec::new(),
        };
        for package in &solution.packages {
            let resolved = &package.resolved;
            let binding = resolved.release.python.as_ref().ok_or_else(|| {
                let error = Error::nothing_fits(format!("{} has no Python binding", resolved.title()));
                if resolved.native.is_empty() {
                    return error
                        .hint(format!("`{}` tells what it has", hint::Command::related("info", [&resolved.name])));
                }
                let command =
                    hint::Command::related("install", [&package.request]).into_place([hint::option("prefix", "sdk")]);
                error.hint(format!("`{command}` installs it for other languages"))
            })?;
            let step = match package.is_installed() {
                true => Step {
                    package,
                    binding,
                    kept: site.own().find(|found| found.answers_to(&resolved.name)),
                    replaces: Vec::new(),
                },
                false => Step { package, binding, kept: None, replaces: site.replaced_by(&resolved.name, binding)? },
            };
            plan.leaving.extend(&step.replaces);
            plan.steps.push(step);
        }
        for dependency in solution.dependencies.iter().filter(|one| one.file != DependencyFile::Installed) {
            if reinstall || solution.again.contains(&dependency.name) || !is_there(site, dependency, is_sync)? {
                plan.incoming.push(dependency);
                plan.leaving.extend(site.own().filter(|found| found.answers_to(&dependency.name)));
            }
        }
        plan.leaving.extend(site.own().filter(|found| solution.leaving.contains(&found.name)));
        plan.drop_libraries_of_other_majors(site)?;
        let abandoned = abandoned::by_install(site, &plan.environment, solution, &plan.incoming, &plan.leaving);
        plan.leaving.extend(abandoned);
        if is_sync {
            plan.leaving.extend(extraneous::find(site, &plan.environment, solution)?);
            plan.warnings = extraneous::require_unbroken(site, &plan.environment, &plan.leaving, solution)?;
        }
        plan.leaving.sort_by_key(|found| (&found.name, &found.path));
        plan.leaving.dedup_by_key(|found| &found.path);
        Ok(plan)
    }

    fn drop_libraries_of_other_majors(&mut self, site: &'a Site<'_>) -> Result<()> {
        let fresh = Vec::from_iter(self.fresh().map(|step| &step.package.choice));
        if fresh.iter().all(|choice| choice.variant.cuda_major.is_none()) {
            return Ok(());
        }
        for (library, major, user) in spare_libraries(site, &Vec::from_iter(fresh.iter().map(|choice| &choice.name)))? {
            let moves = fresh
                .iter()
                .any(|choice| choice.name == user && choice.variant.cuda_major.is_some_and(|new| new != major));
            self.leaving.extend((moves && self.solution.version_of(&library.name).is_none()).then_some(library));
        }
        Ok(())
    }

    pub(super) fn fresh(&self) -> impl Iterator<Item = &Step<'a>> {
        self.steps.iter().filter(|step| step.kept.is_none())
    }

    /// The dependencies of mlpkg's that stay, and that the user has now named for the first time.
    pub(super) fn newly_named(&self, site: &'a Site<'_>) -> Vec<&'a Distribution> {
        let is_new = |found: &&Distribution| {
            self.solution.named.contains(&found.name)
                && found.is_mlpkgs()
                && !found.is_damaged()
                && !found.is_requested()
                && self.leaving.iter().all(|gone| gone.path != found.path)
        };
        site.own().filter(is_new).collect()
    }

    /// A step back can lead to a release so old that it has no wheel, and no longer builds.
    pub(super) fn explain_failure(&self, error: Error) -> Error {
        let has_source = self.incoming.iter().any(|one| matches!(one.file, DependencyFile::Sdist(_)));
        if has_source && error.kind == ErrorKind::Failed {
            return error.because_of(&self.solution.held_back);
        }
        error
    }

    pub(super) fn is_empty(&self) -> bool {
        self.fresh().next().is_none() && self.incoming.is_empty() && self.leaving.is_empty()
    }
}

impl Step<'_> {
    /// As `ResolvedPackage::in_own_folder`. A requirement's hash is of one very file, so that one is installed and no repack.
    pub(super) fn files(&self, listed: &Requirements) -> Vec<(Option<&Component>, &Artifact)> {
        let names = self.package.names();
        let resolved = &self.package.resolved;
        let mut files = resolved.in_own_folder();
        if let Some((_, own)) = files.first_mut().filter(|(_, own)| !listed.allows(&names, own.sha256)) {
            *own = resolved.release.artifacts.iter().find(|other| listed.allows(&names, other.sha256)).unwrap_or(own);
        }
        files
    }
}
