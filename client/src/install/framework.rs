//! Gives a build the framework and the NVIDIA wheels that its result will find in the environment.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mlpkg_builder::{FrameworkFiles, Job};
use mlpkg_environment::python::{Distribution, Site, create};
use mlpkg_index::{Context, Error, Host, Name, Result, cuda, text};
use mlpkg_inspect::is_library;
use mlpkg_sources::Requirements;
use mlpkg_system::files::file_name;

use super::{
    options::{Installer, Options},
    plan::Plan,
};
use crate::solve::{self, Dependency, DependencyFile, Problem, Scope, Selected, Solution, Wanted};

pub(super) struct Provider<'a> {
    pub(super) installer: Installer<'a>,
    pub(super) site: &'a Site<'a>,
    pub(super) host: &'a Host,
    pub(super) listed: &'a Requirements,
    /// The solution is a lock's, and no index is asked.
    pub(super) is_locked: bool,
}

fn by_place(found: &Distribution) -> Result<BTreeMap<String, PathBuf>> {
    Ok(found.files()?.into_iter().filter_map(|path| Some((found.place_of(&path)?, path))).collect())
}

fn libraries_of<'a>(wheels: impl Iterator<Item = &'a Distribution>) -> Result<BTreeMap<String, PathBuf>> {
    let mut libraries = BTreeMap::new();
    for wheel in wheels {
        libraries.extend(by_place(wheel)?.into_iter().filter(|(_, path)| is_library(file_name(path))));
    }
    Ok(libraries)
}

fn framework_in(site: &Site<'_>, name: &Name) -> Result<FrameworkFiles> {
    let found = site.find(name).ok_or_else(|| Error::failed(format!("{name} is not installed")))?;
    let of_nvidia = site.distributions.iter().filter(|other| cuda::is_from_nvidia(&other.name));
    Ok(FrameworkFiles {
        site: Some(found.site().to_owned()),
        files: by_place(found)?,
        nvidia_libraries: libraries_of(of_nvidia)?,
    })
}

fn is_wheel(dependency: &&Dependency) -> bool {
    matches!(dependency.file, DependencyFile::Wheel(_))
}

impl Provider<'_> {
    /// The environment's own copies; or, of what this install is to bring, copies made in `folder`.
    pub(super) fn files_for(&self, solution: &Solution, job: &Job, folder: &Path) -> Result<FrameworkFiles> {
        let Some((name, _)) = &job.framework else { return self.nvidia_wheels(solution, job, folder) };
        let Some(framework) = solution.packages.iter().find(|one| one.choice.name == *name && !one.is_installed())
        else {
            return framework_in(self.site, name);
        };
        let solution_for = |site: &Site<'_>| match self.is_locked {
            true => Ok(wheels_of(solution)),
            false => self.solve_alone(framework, site),
        };
        self.in_copy(folder, solution_for, |site| framework_in(site, name))
            .context(|| format!("cannot install {name} to compile against"))
    }

    fn nvidia_wheels(&self, solution: &Solution, job: &Job, folder: &Path) -> Result<FrameworkFiles> {
        let wheels = job.plan.route.recipe.nvidia_wheels(&job.variant);
        let names = Vec::from_iter(wheels.iter().map(|wheel| Name::from(&wheel.name)));
        let coming = solution.dependencies.iter().filter(is_wheel).filter(|one| names.contains(&one.name));
        let coming = Vec::from_iter(coming.cloned());
        let staying = names.iter().filter(|name| coming.iter().all(|one| one.name != **name));
        let mut nvidia_libraries = libraries_of(staying.filter_map(|name| self.site.find(name)))?;
        if !coming.is_empty() {
            let solution_for = |_: &Site<'_>| Ok(Solution { dependencies: coming.clone(), ..Solution::default() });
            let copies = self.in_copy(folder, solution_for, |site| libraries_of(site.own()));
            nvidia_libraries.extend(copies.context(|| format!("cannot install {} to link to", text::list(&names)))?);
        }
        Ok(FrameworkFiles { nvidia_libraries, ..FrameworkFiles::default() })
    }

    fn solve_alone(&self, framework: &Selected, site: &Site<'_>) -> Result<Solution> {
        let mut wanted = Wanted::of([framework.request.clone()]);
        wanted.requirements.options.clone_from(&self.listed.options);
        let python = Some(site.interpreter);
        let mut problem =
            Problem { site: Some(site), ..Problem::new(&wanted, self.host.clone(), Scope::Whole, python) };
        problem.records.insert(framework.choice.name.clone(), solve::record_of_one(&framework.resolved));
        solve::solve(self.installer.sources, &problem)?.or_error()
    }

    /// A resumed build finds it made; its objects stay fresh only if the headers do not change.
    fn in_copy<T>(
        &self,
        folder: &Path,
        solution_for: impl Fn(&Site<'_>) -> Result<Solution>,
        read: impl Fn(&Site<'_>) -> Result<T>,
    ) -> Result<T> {
        let installer = Installer { options: &Options::default(), ..self.installer };
        let listed = Requirements { options: self.listed.options.clone(), ..Requirements::default() };
        create::with_new_environment(folder, self.site.interpreter, installer.sources, |python, transaction| {
            let site = Site::read(python)?;
            let mut solution = solution_for(&site)?;
            for package in &mut solution.packages {
                package.installed = site.find(&package.choice.name).and_then(Distribution::resolved).cloned();
            }
            let plan = Plan::new(&site, &solution, false, false)?;
            installer.apply(&site, &plan, self.host, &listed, transaction, Vec::new())?;
            read(&Site::read(python)?)
        })
    }
}

/// All of a lock that takes no build, and needs none.
fn wheels_of(locked: &Solution) -> Solution {
    let is_binary = |package: &&Selected| package.resolved.release.built_against.is_empty();
    Solution {
        packages: locked.packages.iter().filter(is_binary).cloned().collect(),
        dependencies: locked.dependencies.iter().filter(is_wheel).cloned().collect(),
        ..Solution::default()
    }
}
