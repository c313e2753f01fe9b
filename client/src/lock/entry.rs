//! Makes one host's entry from a solve.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{
    Error, Host, Name, Result, Toolchain, Variant,
    resolve::{Action, BuildPlan, Choice},
};
use mlpkg_sources::{
    Sources,
    indexes::{DEFAULT_RECIPE, Found},
};
use mlpkg_system::{Secret, python::Interpreter};

use super::file::Entry;
use crate::project::{Part, Project};
use crate::solve::{
    Dependency, DependencyFile, Problem, Scope, Wanted,
    projects::{self, DirectProject},
    solve,
};

/// What `earlier` has stays, where it still answers `wanted`. `unchanged` are the URLs that it was made for
/// too. Returns the warnings as well.
pub(super) fn solve_entry(
    sources: &Sources<'_>,
    wanted: &Wanted,
    unchanged: &[Secret],
    python: Option<&Interpreter>,
    name: &str,
    host: Host,
    earlier: Option<&Entry>,
) -> Result<(Entry, Vec<String>)> {
    let mut wanted = wanted.clone();
    let mut earlier_versions = BTreeMap::new();
    for dependency in earlier.iter().flat_map(|entry| &entry.dependencies) {
        let DependencyFile::Direct(source) = &dependency.file else {
            earlier_versions.insert(dependency.name.clone(), dependency.version.clone());
            continue;
        };
        // A branch may have moved on. A reference that the project has changed is followed anew.
        for direct in wanted.requirements.direct.iter_mut().filter(|direct| unchanged.contains(&direct.url)) {
            if let Some(held) = direct.at_commit_of(source) {
                *direct = held;
            }
        }
    }
    // Where the host has changed, another build may now be the best.
    let builds = earlier.iter().filter(|entry| entry.host == host).flat_map(|entry| &entry.packages);
    let projects = projects::take_from(sources, &mut wanted, &host)?;
    let record_of = |project: &DirectProject| Found::of(project.package.clone(), DEFAULT_RECIPE);
    let problem = Problem {
        keeps_sources: true,
        records: projects.iter().map(|project| (project.package.name.clone(), record_of(project))).collect(),
        toolchain: &|_| Ok(Toolchain::assumed()),
        earlier_builds: builds.map(|(_, resolved)| resolved.clone()).collect(),
        earlier_versions,
        ..Problem::new(&wanted, host.clone(), Scope::Whole, python)
    };
    let solution = solve(sources, &problem)?.or_error()?;
    let mut warnings = [solution.held_back, solution.warnings].concat();
    let mut packages = Vec::new();
    let mut dependencies = solution.dependencies;
    for mut package in solution.packages {
        if let Action::Build(plan) = &package.choice.action {
            dependencies.push(as_source(&package.choice, plan, &projects)?);
            continue;
        }
        if package.resolved.release.python.is_none() {
            return Err(Error::nothing_fits(format!("{} has no Python binding", package.resolved.title())));
        }
        let notes = package.resolution.warnings.iter().chain(&package.choice.passed_over);
        warnings.extend(notes.map(|note| format!("{}: {note}", package.choice.name)));
        // The record has the version.
        package.request.version = None;
        package.resolved.release.closures.clear();
        packages.push((package.request, package.resolved));
    }
    packages.sort_by(|a, b| a.1.name.cmp(&b.1.name));
    dependencies.sort_by(|a, b| a.name.cmp(&b.name));
    Ok((Entry { name: name.to_owned(), host, packages, dependencies, optional: BTreeMap::new() }, warnings))
}

/// For each package of `whole` that is not always needed, the extras and groups that need it.
pub(super) fn optional_in(
    sources: &Sources<'_>,
    project: &Project,
    python: Option<&Interpreter>,
    whole: &Entry,
) -> Result<BTreeMap<Name, BTreeSet<Part>>> {
    let declared = &project.declared;
    let all = BTreeSet::from_iter(whole.names().cloned());
    let needed_with = |part: Option<&Part>| {
        let lines = declared.lines(|own| Some(own) == part);
        if lines.len() == declared.lines(|_| true).len() {
            return Ok(all.clone());
        }
        let wanted = declared.wanted(&lines, &project.folder)?;
        let urls = Vec::from_iter(wanted.requirements.direct.iter().map(|direct| direct.url.clone()));
        let (own, _) = solve_entry(sources, &wanted, &urls, python, &whole.name, whole.host.clone(), Some(whole))?;
        let names = BTreeSet::from_iter(own.names().cloned());
        // Only the whole is known to run then.
        Ok::<_, Error>(if names.is_subset(&all) { names } else { all.clone() })
    };
    let always = needed_with(None)?;
    let mut optional = BTreeMap::from_iter(all.difference(&always).map(|name| (name.clone(), BTreeSet::new())));
    if optional.is_empty() {
        return Ok(optional);
    }
    for part in declared.parts.keys() {
        for name in needed_with(Some(part))? {
            optional.entry(name).and_modify(|parts| _ = parts.insert(part.clone()));
        }
    }
    // One that only several parts need together comes with any.
    for parts in optional.values_mut().filter(|parts| parts.is_empty()) {
        parts.extend(declared.parts.keys().cloned());
    }
    Ok(optional)
}

/// The machine that syncs chooses the compilers. The CUDA major is fixed, as NVIDIA's locked wheels are of that one.
fn as_source(choice: &Choice, plan: &BuildPlan, projects: &[DirectProject]) -> Result<Dependency> {
    let Choice { name, version, variant, .. } = choice;
    let project = projects.iter().find(|project| project.package.name == *name);
    let (version, file) = match (project, plan.route.sdist()) {
        // Only its build tells its version for sure.
        (Some(project), _) => (String::new(), DependencyFile::Direct(project.place.clone())),
        (None, Some(archive)) => (version.to_string(), DependencyFile::Sdist(archive.clone())),
        (None, None) => return Err(Error::nothing_fits(format!("{name} has no file to lock"))),
    };
    let build = Variant { cuda: variant.cuda, cuda_major: variant.cuda_major, ..Variant::default() };
    Ok(Dependency { build: Some(build), ..Dependency::new(name.clone(), version, file) })
}
