//! Gets the files of a plan: archives into the cache, and sources built into wheels.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{Context, Error, Host, Name, Result, Sha256, ShelfKind, hint, requirement::accepts, resolve::Fit};
use mlpkg_inspect::{Metadata, Wheel};
use mlpkg_sources::{
    Cache, Requirements,
    cache::Tree,
    fetch, indexes,
    requirements::DirectSource,
    shelves::ShelvedPackages,
    uv::{Answer, Uv},
};

use super::plan::{Plan, project_fingerprint};
use crate::{
    measured,
    solve::{BuildInputs, Dependency, DependencyFile},
};

pub(super) struct Fetched {
    /// By the hash of each archive.
    pub(super) archives: BTreeMap<Sha256, Tree>,
    /// What was built or taken from a path or a URL, with its own version.
    pub(super) built: BTreeMap<Name, (Tree, String)>,
    pub(super) warnings: Vec<String>,
}

impl Fetched {
    pub(super) fn tree_of(&self, dependency: &Dependency) -> &Tree {
        match &dependency.file {
            DependencyFile::Wheel(file) => &self.archives[&file.sha256],
            _ => &self.built[&dependency.name].0,
        }
    }
}

pub(super) fn fetch(
    uv: &Uv<'_>,
    site: &Site<'_>,
    plan: &Plan<'_>,
    host: &Host,
    listed: &Requirements,
    no_deps: bool,
) -> Result<Fetched> {
    let mut artifacts = Vec::from_iter(plan.fresh().flat_map(|step| step.files(listed)).map(|(_, file)| file));
    let mut sources = Vec::new();
    for dependency in &plan.incoming {
        match &dependency.file {
            DependencyFile::Wheel(file) => artifacts.push(file),
            _ => sources.push(*dependency),
        }
    }
    let archives = fetch::trees_with(uv, &artifacts).map_err(|error| {
        let named = BTreeSet::from_iter(plan.incoming.iter().filter_map(|one| one.index.as_ref()));
        let absent =
            named.into_iter().filter(|name| uv.settings().named_indexes().all(|own| own.name.as_ref() != Some(name)));
        absent.fold(error, |error, name| {
            error.hint(format!("the lock takes files from the index `{name}`; add it to uv's settings"))
        })
    })?;
    let mut fetched = Fetched { archives, built: BTreeMap::new(), warnings: Vec::new() };
    if sources.is_empty() {
        return Ok(fetched);
    }
    let mut inputs = BuildInputs::new(uv.sources, site.interpreter)?;
    let installed = site.own().filter_map(Distribution::resolved);
    let packages = installed.chain(plan.steps.iter().map(|step| &step.package.resolved));
    inputs.versions.extend(packages.map(|own| (own.name.clone(), own.release.version.clone())));
    // NVIDIA's wheels are gigabytes, and no build needs them from a mirror.
    let libraries = plan.steps.iter().flat_map(|step| &step.package.resolved.closure).flat_map(|part| &part.artifacts);
    let shelf = indexes::shelf(uv.sources, ShelfKind::Python)?;
    let shelved =
        ShelvedPackages::gather(uv.sources, &shelf, host, None, &libraries.map(|file| file.sha256).collect())?;
    for dependency in sources {
        let tree = build(uv, shelved.as_ref(), &mut inputs, dependency)
            .context(|| format!("cannot build {}", dependency.name))?;
        let metadata = metadata_of(uv.sources.cache()?, &tree)?;
        if !no_deps {
            require_needs_met(site, plan, &metadata)?;
        }
        fetched.warnings.extend(judge(uv.sources.cache()?, plan, &metadata, &tree, host)?);
        fetched.built.insert(dependency.name.clone(), (tree, metadata.version));
    }
    Ok(fetched)
}

/// The trusted registries' own packages come first, where they are enough.
fn build(
    uv: &Uv<'_>,
    shelved: Option<&ShelvedPackages>,
    inputs: &mut BuildInputs<'_>,
    dependency: &Dependency,
) -> Result<Tree> {
    let Dependency { name, version, file, .. } = dependency;
    let is_wheel = matches!(file, DependencyFile::Direct(source) if source.is_wheel());
    uv.sources.reporter.status(&format!("{} {name} {version}", if is_wheel { "Fetching" } else { "Building" }));
    let mut attempt = |uv: &Uv<'_>| {
        inputs.attempt(|constraints| match file {
            DependencyFile::Direct(source) => uv.build_direct(name, source, &constraints),
            DependencyFile::Sdist(archive) | DependencyFile::Wheel(archive) => {
                uv.build_sdist(name, version, archive.sha256, &constraints)
            }
            DependencyFile::Installed => Err(Error::failed("it has no source")),
        })
    };
    let is_closed = uv.sources.settings()?.upstream_off_by.is_some();
    let mut answer = None;
    if is_closed || shelved.is_some() {
        answer = Some(attempt(&uv.only_from(shelved.map(ShelvedPackages::page))?)?);
    }
    let answer = match answer {
        Some(answer) if is_closed || matches!(answer, Answer::Found(_)) => answer,
        _ => attempt(uv)?,
    };
    match (answer, file) {
        (Answer::Found(tree), DependencyFile::Direct(DirectSource::Directory { path, editable: true })) => {
            Ok(Tree { archive: project_fingerprint(path), ..tree })
        }
        (Answer::Found(tree), _) => Ok(tree),
        (Answer::Refused(why), _) => Err(Error::failed(why).hint("mend the build, or take a release that has a wheel")),
    }
}

/// What was built here has no other release to step back to. Returns a warning.
fn judge(cache: &Cache, plan: &Plan<'_>, metadata: &Metadata, tree: &Tree, host: &Host) -> Result<Option<String>> {
    let Metadata { name, version, .. } = metadata;
    if !measured::has_libraries(tree) {
        return Ok(None);
    }
    let framework = plan.solution.packages.iter().find_map(|one| one.choice.variant.toolkit());
    match measured::of_unpacked(cache, name, tree, host)?.facts.code.fit(host, framework) {
        Fit::WillNotRun(reason, why) if reason.is_fatal() || plan.solution.named.contains(name) => {
            let error =
                Error::nothing_fits(format!("{name} {version} does not run on this host ({host})")).because(why);
            let error = error.hint("build it for this host, or take another build of it");
            Err(if reason.is_fatal() { error } else { error.hint("to compute on the CPU alone, add --gpu none") })
        }
        Fit::WillNotRun(_, why) => Ok(Some(format!("{name} {version} will not use the GPU: {why}"))),
        Fit::Runs(_) | Fit::CannotTell(_) => Ok(None),
    }
}

fn metadata_of(cache: &Cache, tree: &Tree) -> Result<Metadata> {
    let file = tree.files.iter().find(|(path, _)| Wheel::dist_info_of(path.as_str()).is_some());
    Metadata::parse(&cache.read(file.ok_or_else(|| Error::failed("it has no .dist-info/METADATA"))?.1)?)
}

/// A project may have changed since it was locked, and a hashed source is not read before it is built.
fn require_needs_met(site: &Site<'_>, plan: &Plan<'_>, metadata: &Metadata) -> Result<()> {
    for needed in plan.environment.active(&Vec::from_iter(metadata.requires().flatten())) {
        let name = Name::from(&needed.name);
        let staying = site.find(&name).filter(|found| plan.leaving.iter().all(|gone| gone.path != found.path));
        let version = plan.solution.version_of(&name).or_else(|| Some(staying?.version.clone()));
        if !version.is_some_and(|version| version.is_empty() || accepts(&needed, &version)) {
            return Err(Error::nothing_fits(format!(
                "{} needs {needed}, and the packages that were chosen do not meet that",
                metadata.name
            ))
            .hint(format!(
                "for a lock, run `{}`; for a file with hashes, list that requirement too",
                hint::command("lock")
            )));
        }
    }
    Ok(())
}
