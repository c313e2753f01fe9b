//! The versions of each distribution that pip may take on one host.

use std::collections::BTreeSet;

use mlpkg_environment::python::Site;
use mlpkg_index::{
    Binding, Error, Host, Name, Package, Release, Request, Result, Version, catalog,
    requirement::accepts,
    resolve::{Action, Resolution},
};
use mlpkg_sources::{
    Sources,
    indexes::{self, Found},
};
use mlpkg_system::python::Interpreter;
use pep508_rs::Requirement;

use super::{Hooked, rule::Rule, vendor};
use crate::solve::{Problem, Scope, Solved, Wanted, solve};

/// Each is pointed at a file in its own way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Installer {
    Pip,
    Uv,
}

pub(super) fn for_host(
    sources: &Sources<'_>,
    python: &Interpreter,
    host: &Host,
    requests: &[Request],
) -> Result<Vec<Rule>> {
    let mut rules = Vec::new();
    let mut named_records = Vec::new();
    let names = catalog::names()
        .filter_map(|name| name.parse().ok())
        .chain(requests.iter().map(|request| request.name.clone()));
    for name in BTreeSet::<Name>::from_iter(names) {
        let named = requests.iter().find(|request| request.name == name);
        let found =
            if named.is_some() { Some(indexes::require(sources, &name)?) } else { indexes::find(sources, &name)? };
        let Some(found) = found else { continue };
        let distribution = |release: &Release| release.python.as_ref().map(|binding| binding.distribution.clone());
        for own in BTreeSet::from_iter(found.package.releases.iter().filter_map(distribution)) {
            let mut found = found.clone();
            found.package.releases.retain(|release| distribution(release).as_ref() == Some(&own));
            found.package.sources.clear();
            rules.push(rule(sources, python, host, &found, own, requests)?);
        }
        named_records.extend(named.map(|request| (request, found)));
    }
    vendor::replace_rules(sources, python, host, requests, &mut rules)?;
    for (request, found) in named_records {
        if rules.iter().filter(|rule| rule.package == request.name).all(|rule| rule.fitting.is_none()) {
            return Err(resolve(sources, python, host, &found, request, &[])?.refusal());
        }
    }
    Ok(rules)
}

/// How `request` fares among the releases of `found`, beside the named `dependencies`.
fn resolve(
    sources: &Sources<'_>,
    python: &Interpreter,
    host: &Host,
    found: &Found,
    request: &Request,
    dependencies: &[Request],
) -> Result<Resolution> {
    let wanted = Wanted::of([request].into_iter().chain(dependencies).cloned());
    let scope = if found.package.framework().is_some() { Scope::Cores } else { Scope::Records };
    let mut problem = Problem::new(&wanted, host.clone(), scope, Some(python));
    problem.records.insert(request.name.clone(), found.clone());
    match solve(sources, &problem)? {
        Solved::Found(solution) => {
            let own = solution.packages.into_iter().find(|package| package.choice.name == request.name);
            own.map(|package| package.resolution).ok_or_else(|| Error::failed(format!("{request} was left out")))
        }
        Solved::Refused(refusal) => refusal.resolution.ok_or(refusal.error),
    }
}

fn rule(
    sources: &Sources<'_>,
    python: &Interpreter,
    host: &Host,
    found: &Found,
    distribution: Name,
    requests: &[Request],
) -> Result<Rule> {
    let package = &found.package;
    let named = requests.iter().find(|request| request.name == package.name);
    let mut request = named.cloned().unwrap_or_else(|| Request::bare(package.name.clone()));
    // A package follows a dependency of its own that was named.
    let needs =
        Vec::from_iter(package.releases.iter().flat_map(|release| &release.python).flat_map(|own| &own.requires));
    let is_needed = |other: &&Request| needs.iter().any(|one| one.name.as_ref() == other.name.as_str());
    let dependencies = Vec::from_iter(requests.iter().filter(is_needed).cloned());
    request.variant.cpu |= dependencies.iter().any(|other| other.variant.cpu) && !request.variant.names_accelerator();
    let resolve = |request: &Request| resolve(sources, python, host, found, request, &dependencies);
    let mut resolution = resolve(&request)?;
    // A name that is itself a CUDA variant's asks for CUDA, as in a container build.
    if resolution.selected.is_none()
        && distribution != package.name
        && !host.has_gpu()
        && !request.variant.names_accelerator()
    {
        request.variant.named.cuda = true;
        resolution = resolve(&request)?;
    }
    let mut rule = Rule { distribution, is_named: named.is_some(), ..Rule::refusing(&package.name) };
    rule.caps = package
        .releases
        .iter()
        .flat_map(|release| &release.python)
        .next()
        .map(|binding| binding.caps.clone())
        .unwrap_or_default();
    let Some(choice) = &resolution.selected else { return Ok(rule) };
    if let Action::Binary { release, closure } = &choice.action
        && let Some(Binding { caps, edits, loosened, .. }) = &release.python
    {
        let is_edited = edits.iter().any(|edit| {
            edit.python.as_ref().zip(host.python.as_ref()).is_none_or(|(range, python)| python.satisfies(range))
        });
        rule.needs_mlpkg = is_edited || !loosened.is_empty() || closure.iter().any(|part| !part.is_distribution);
        rule.caps.clone_from(caps);
    }
    let range = format!("{}{}", rule.distribution, range(package, &resolution, &choice.version));
    Ok(Rule { fitting: Some((choice.version.clone(), range.parse()?)), ..rule })
}

/// A version that the index does not know is left open, unless the nearest that it knows is ruled out.
fn range(package: &Package, resolution: &Resolution, best: &Version) -> String {
    let fits =
        |version: &Version| version == best || resolution.outranked.iter().any(|other| other.version == *version);
    let known = package.versions();
    let from_best = Vec::from_iter(known.iter().copied().skip_while(|version| *version != best));
    let oldest = from_best.iter().rposition(|version| fits(version)).unwrap_or_default();
    let ceiling = (known.first() != Some(&best)).then(|| format!("<={best}"));
    let floor = (oldest + 1 < from_best.len()).then(|| format!(">={}", from_best[oldest]));
    let gaps = from_best[..oldest].iter().filter(|version| !fits(version)).map(|version| format!("!={version}"));
    mlpkg_index::text::join(floor.into_iter().chain(ceiling).chain(gaps), ",")
}

/// pip has no way to give a reason, but it prints the constraint that stopped it. So the reason is a version.
pub(super) fn apply(rules: &[Rule], site: &Site<'_>, installer: Installer) -> Hooked {
    let mut hooked = Hooked::default();
    for Rule { package, distribution, fitting, needs_mlpkg, caps, is_named, url } in rules {
        let installed = site.distributions.iter().find(|found| found.name == *distribution);
        let resolved = installed.and_then(|found| found.resolved()?.release.python.as_ref());
        let is_stopped = *needs_mlpkg || (!caps.is_empty() && !is_named && installed.is_none());
        let caps = resolved.map_or(caps, |binding| &binding.caps);
        match (fitting, installed) {
            // What mlpkg put there was asked for, and what no other release would improve on is left alone.
            (_, Some(found))
                if fitting
                    .as_ref()
                    .is_none_or(|(_, range)| is_stopped || (resolved.is_some() && !accepts(range, &found.version))) =>
            {
                hooked.constraints.push(format!("{distribution}=={}", found.version));
            }
            (Some((best, range)), _) if !is_stopped => {
                match (url, installer) {
                    (Some(url), Installer::Uv) => hooked.constraints.push(format!("{distribution} @ {url}")),
                    (Some(url), Installer::Pip) => {
                        hooked.constraints.extend([format!("--find-links {url}"), range.to_string()])
                    }
                    (None, _) => hooked.constraints.extend(range.version_or_url.is_some().then(|| range.to_string())),
                }
                hooked.chooses.push(format!("{distribution} {best}"));
            }
            (Some(_), _) => {
                hooked.constraints.push(format!("{distribution}==0+run.mlpkg.install.{package}"));
                hooked.needs_mlpkg.push(distribution.clone());
                continue;
            }
            (None, _) => {
                hooked.constraints.push(format!("{distribution}==0+nothing.fits.run.mlpkg.resolve.{package}"));
                hooked.nothing_fits.push(distribution.clone());
                continue;
            }
        }
        hooked.constraints.extend(caps.iter().filter(|_| *is_named || installed.is_some()).map(Requirement::to_string));
    }
    // A package from a registry has caps too.
    let bindings = site.distributions.iter().filter_map(|found| found.resolved()?.release.python.as_ref());
    hooked.constraints.extend(bindings.flat_map(|binding| &binding.caps).map(Requirement::to_string));
    let mut seen = BTreeSet::new();
    hooked.constraints.retain(|line| seen.insert(line.clone()));
    hooked
}
