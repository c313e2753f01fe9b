//! Builds the sources of a lock that are the default recipe's, against the locked framework.

use std::path::Path;

use mlpkg_builder::Job;
use mlpkg_environment::python::Site;
use mlpkg_index::{
    Context, Error, Name, Request, Result, Variant, VariantRequest, hint, requirement, resolve::BuildPolicy,
};
use mlpkg_sources::{
    requirements::{DirectRequirement, DirectSource},
    uv::Uv,
};

use super::{builds::LocalBuilds, framework::Provider};
use crate::solve::{
    Dependency, DependencyFile, Problem, Scope, Sdist, Selected, Solution, Wanted, keepable, projects::DirectProject,
};

fn request_for(name: &Name, variant: &Variant) -> Request {
    let variant = VariantRequest { cpu: !variant.cuda, any_gpu: false, named: variant.clone() };
    Request { name: name.clone(), version: None, variant }
}

/// The installed build, if it is of that very source and goes with the locked framework. It then takes no compiler.
fn kept(
    provider: &Provider<'_>,
    locked: &Solution,
    source: &Dependency,
    request: &Request,
) -> Result<Option<Selected>> {
    let Provider { installer, site, host, listed, .. } = provider;
    let Some((resolved, resolution)) = keepable(installer.sources, site, request, host, listed, false)? else {
        return Ok(None);
    };
    let direct = site.find(&source.name).and_then(|found| found.receipt.as_ref()?.direct.as_ref());
    let is_same_source = match &source.file {
        DependencyFile::Sdist(archive) => resolved.release.made_from == Some(archive.sha256),
        // It may hold anything by now.
        DependencyFile::Direct(DirectSource::Directory { editable: false, .. }) => false,
        DependencyFile::Direct(place) => direct == Some(place),
        DependencyFile::Installed | DependencyFile::Wheel(_) => false,
    };
    let is_tied = resolved.release.built_against.iter().all(|(name, tie)| {
        let framework = locked.packages.iter().find(|package| package.choice.name == *name);
        framework.is_some_and(|framework| tie.admits(&framework.resolved.release.as_framework()))
    });
    if !is_same_source || !is_tied {
        return Ok(None);
    }
    Ok(Some(Selected { installed: Some(resolved.clone()), ..Selected::of(request, resolved, resolution)? }))
}

fn take_recipe(provider: &Provider<'_>, source: &Dependency, is_for_cuda: bool, local: &mut LocalBuilds) -> Result<()> {
    let Provider { installer, site, host, listed, .. } = provider;
    let Dependency { name, version, .. } = source;
    let changed =
        || Error::failed("it is no longer built as the lock says").hint(format!("run `{}`", hint::command("lock")));
    match &source.file {
        DependencyFile::Sdist(archive) => {
            let uv = Uv::new(installer.sources, site.interpreter, listed)?;
            local.take_recipe(Sdist::fetch(&uv, archive)?.record(name, version, &host.arch, is_for_cuda)?);
            Ok(())
        }
        DependencyFile::Direct(place) => {
            let direct = DirectRequirement::of_source(name, place, &listed.direct)?;
            let project = DirectProject::read(installer.sources, &direct, host, is_for_cuda)?;
            local.take_project(project.ok_or_else(changed)?)
        }
        DependencyFile::Installed | DependencyFile::Wheel(_) => Err(changed()),
    }
}

/// Only a build tells all that a project needs.
fn require_needs_locked(site: &Site<'_>, locked: &Solution, built: &Selected) -> Result<()> {
    let requires = built.resolved.release.python.iter().flat_map(|binding| &binding.requires);
    for needed in site.environment()?.active(requires) {
        let version = locked.version_of(&Name::from(&needed.name));
        if !version.is_some_and(|version| version.is_empty() || requirement::accepts(&needed, &version)) {
            let message = format!("{} needs {needed}, and the lock does not meet that", built.choice.name);
            return Err(Error::nothing_fits(message)
                .hint(format!("add it to the project, and run `{}`", hint::command("lock"))));
        }
    }
    Ok(())
}

/// Those sources become packages of `locked`.
pub(super) fn build(provider: &Provider<'_>, locked: &mut Solution, local: &mut LocalBuilds) -> Result<()> {
    let Provider { installer, site, host, .. } = provider;
    let sources = Vec::from_iter(locked.dependencies.extract_if(.., |one| one.build.is_some()));
    let mut requests = Vec::new();
    for source in &sources {
        let request = request_for(&source.name, &source.build.clone().unwrap_or_default());
        if let Some(package) = kept(provider, locked, source, &request)? {
            locked.packages.push(package);
            continue;
        }
        take_recipe(provider, source, request.variant.named.cuda, local)
            .context(|| format!("cannot build {}", source.name))?;
        requests.push(request);
    }
    if requests.is_empty() {
        return Ok(());
    }
    for package in &locked.packages {
        local.hold_to(&package.resolved);
    }
    // The lock has chosen all but the compilers, and what the environment holds now is about to change.
    let wanted = Wanted::of(requests.clone());
    let empty = Site::empty(site.interpreter);
    let mut problem = Problem::new(&wanted, (*host).clone(), Scope::Records, Some(site.interpreter));
    problem.site = Some(&empty);
    problem.strategy.no_deps = true;
    problem.strategy.build = BuildPolicy::Auto;
    let solution = installer.solve(&problem, local)?.or_error()?;
    let framework = |_: &Solution, job: &Job, folder: &Path| provider.files_for(locked, job, folder);
    let mut built = installer.build(&problem, solution, local, &framework)?;
    built.packages.retain(|package| requests.iter().any(|request| request.name == package.choice.name));
    for package in &mut built.packages {
        package.resolved.load_checked = true;
        let installed = keepable(installer.sources, site, &package.request, host, provider.listed, false)?;
        package.installed = installed.map(|(resolved, _)| resolved.clone());
    }
    locked.direct = built.direct;
    locked.packages.extend(built.packages.iter().cloned());
    built.packages.iter().try_for_each(|package| require_needs_locked(site, locked, package))
}
