//! Makes one host's entry from a solve.

use std::collections::BTreeMap;

use mlpkg_index::{Error, Host, Result};
use mlpkg_sources::Sources;
use mlpkg_system::{Secret, python::Interpreter};

use super::file::Entry;
use crate::solve::{DependencyFile, Problem, Scope, Wanted, solve};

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
    let problem = Problem {
        earlier_builds: builds.map(|(_, resolved)| resolved.clone()).collect(),
        earlier_versions,
        ..Problem::new(&wanted, host.clone(), Scope::Whole, python)
    };
    let solution = solve(sources, &problem)?.or_error()?;
    let mut warnings = [solution.held_back, solution.warnings].concat();
    let mut packages = Vec::new();
    for mut package in solution.packages {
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
    Ok((Entry { name: name.to_owned(), host, packages, dependencies: solution.dependencies }, warnings))
}
