//! `mlpkg sync`: picks the entry that fits, and installs exactly that. It needs no index.

use std::{collections::BTreeSet, path::PathBuf};

use mlpkg_builder::Builder;
use mlpkg_environment::{
    Destinations,
    python::{Site, create, known},
};
use mlpkg_index::{
    Artifact, Dotted, Error, Host, Name, Origin, Request, Result, ShelfKind, requirement, resolve::Fit, text,
};
use mlpkg_sources::{Requirements, Sources, indexes};
use mlpkg_system::{host::Machine, network, python::Interpreter};
use serde::Serialize;

use super::{
    file::{self, Entry, Lock},
    project,
};
use crate::{
    install::{self, Installer, Options, Outcome, machine_for},
    solve::{Dependency, DependencyFile, Selected, Solution, keepable},
};

#[derive(Debug, Default)]
pub struct SyncOptions {
    pub project: Option<PathBuf>,
    /// An entry's name.
    pub target: Option<String>,
    pub python: Option<PathBuf>,
    pub create: bool,
    pub base_python: Option<PathBuf>,
    pub dry_run: bool,
}

#[derive(Debug, Serialize)]
pub struct Synced {
    pub target: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

pub fn sync(sources: &Sources<'_>, machine: &Machine<'_>, options: &SyncOptions) -> Result<Synced> {
    let folder = project::locate(options.project.as_deref(), file::FILE)?;
    let lock = Lock::read(&folder.join(file::FILE))?;
    let mut listed = Requirements::default();
    if folder.join(project::FILE).exists() {
        let project = project::Project::read(&folder)?;
        project.require_current(machine, &lock)?;
        // Its URLs have the credentials that the lock leaves out.
        listed.direct = project::Project::parse(&project.packages, &folder)?.requirements.direct;
    }
    let is_new = match &options.python {
        Some(folder) if options.create => create::is_needed(folder, sources.reporter)?,
        _ => false,
    };
    let named_base = options.base_python.as_deref().filter(|base| base.to_string_lossy().parse::<Dotted>().is_err());
    let python = if is_new {
        named_base.map(|base| Interpreter::require(Some(base)))
    } else {
        Some(known::interpreter(sources, options.python.as_deref()))
    };
    let python = python.transpose()?;
    let mut machine = match &python {
        Some(python) if !is_new && options.target.is_none() => machine_for(machine, &python.prefix, sources.reporter)?,
        _ => machine.with_overrides(machine.overrides.clone()),
    };
    let here = machine.target_here(python.as_ref())?;
    let named = named_in(&lock.requested);
    let entry = pick(lock.entries, &here, options.target.as_deref())?;
    if options.target.is_some() {
        sources.reporter.status(&format!("Syncing for {} ({})", entry.name, entry.host));
        if let Some(why) = misfit(&entry, &here) {
            sources.reporter.warn(&format!("{} is not for this machine: {why}", entry.name));
        }
        machine.overrides.take_gpus_of(&entry.host);
    }

    locate_files(sources, &entry)?;
    let series =
        entry.host.python.as_ref().map(|python| PathBuf::from(format!("{}.{}", python.part(0), python.part(1))));
    let options = Options {
        destinations: Destinations { python: options.python.clone(), ..Destinations::default() },
        create: options.create,
        base_python: named_base.map(PathBuf::from).or(series),
        dry_run: options.dry_run,
        // The lock has asked for its builds.
        yes: true,
        ..Options::default()
    };
    let builder = &Builder::new(sources, &machine.overrides, None);
    let installer = Installer { sources, machine: &machine, builder, options: &options };
    let outcome =
        install::install_locked(installer, &listed, |site, host| solution_of(sources, &entry, &named, site, host))?;
    Ok(Synced { target: entry.name, outcome })
}

/// Without the paths and URLs, which have no name.
fn named_in(requested: &[String]) -> BTreeSet<Name> {
    let name_of = |text: &String| match text.parse::<Request>() {
        Ok(request) => Some(request.name),
        Err(_) => requirement::parse(text).ok().map(|one| Name::from(&one.name)),
    };
    requested.iter().filter_map(name_of).collect()
}

fn solution_of(
    sources: &Sources<'_>,
    entry: &Entry,
    named: &BTreeSet<Name>,
    site: &Site<'_>,
    host: &Host,
) -> Result<Solution> {
    let mut solution =
        Solution { dependencies: entry.dependencies.clone(), named: named.clone(), ..Solution::default() };
    let direct = entry.dependencies.iter().filter(|one| matches!(one.file, DependencyFile::Direct(_)));
    solution.named.extend(direct.map(|one| one.name.clone()));
    for (request, resolved) in &entry.packages {
        let installed =
            keepable(sources, site, request, host, &Requirements::default(), false)?.map(|(own, _)| own.clone());
        solution
            .packages
            .push(Selected { installed, ..Selected::of(request, resolved, resolved.judge(request, host, None))? });
    }
    Ok(solution)
}

/// Why its files are of no use on `here`, whatever the GPUs.
fn wrong_platform(entry: &Entry, here: &Host) -> Option<String> {
    let locked = &entry.host;
    let series = |host: &Host| host.python.as_ref().map(|python| (python.part(0), python.part(1)));
    if (locked.os, &locked.arch) != (here.os, &here.arch) {
        return Some(format!("it is for {} {}", locked.os, locked.arch));
    }
    if here.python.is_some() && (series(locked), &locked.python_abi) != (series(here), &here.python_abi) {
        return Some(format!("it is for Python {}", locked.python.as_ref()?));
    }
    let wheels = entry
        .dependencies
        .iter()
        .filter_map(Dependency::artifact)
        .filter_map(|one| Some((one, one.file.as_str().parse::<mlpkg_index::WheelName>().ok()?)));
    let unfit = wheels.filter(|(_, wheel)| !wheel.suits_system(here));
    unfit.map(|(one, _)| format!("{} needs a newer system than this", one.file)).next()
}

fn misfit(entry: &Entry, here: &Host) -> Option<String> {
    let here = &Host { python: entry.host.python.clone(), python_abi: entry.host.python_abi.clone(), ..here.clone() };
    let of_packages = entry.packages.iter().find_map(|(request, resolved)| {
        let resolution = resolved.judge(request, here, None);
        match &resolution.selected {
            None => Some(format!("{}: {}", resolved.title(), resolution.closest_objection())),
            Some(choice) if choice.accelerator != resolved.accelerator && !here.has_gpu() => {
                Some("it is for a GPU, and none is visible".to_owned())
            }
            Some(_) => None,
        }
    });
    of_packages.or_else(|| entry.dependencies.iter().find_map(|one| misfit_of(one, entry, here)))
}

fn misfit_of(dependency: &Dependency, entry: &Entry, here: &Host) -> Option<String> {
    let code = &dependency.facts.as_ref()?.code;
    let framework = entry.packages.iter().find_map(|(_, resolved)| resolved.release.variant.toolkit());
    match code.fit(here, framework) {
        // One that does not run on the entry's own host either was locked with a warning.
        Fit::WillNotRun(_, why) if !code.fit(&entry.host, framework).is_refusal() => {
            Some(format!("{} {}: {why}", dependency.name, dependency.version))
        }
        _ => None,
    }
}

fn pick(mut entries: Vec<Entry>, here: &Host, target: Option<&str>) -> Result<Entry> {
    let names = text::list(entries.iter().map(|entry| &entry.name));
    if let Some(target) = target {
        let found = entries.into_iter().find(|entry| entry.name.eq_ignore_ascii_case(target));
        let entry = found.ok_or_else(|| {
            Error::usage(format!("the lock has no host named {target}")).hint(format!("it has {names}"))
        })?;
        return match wrong_platform(&entry, here) {
            Some(why) => Err(Error::nothing_fits(format!("{target} cannot be installed here ({here})")).because(why)),
            None => Ok(entry),
        };
    }
    let mut objections = Vec::new();
    entries.retain(|entry| {
        let why = wrong_platform(entry, here).or_else(|| misfit(entry, here));
        objections.extend(why.as_ref().map(|why| format!("{}: {why}", entry.name)));
        why.is_none()
    });
    // A described AMD GPU does not state the modes that a detected one has.
    let kinds = |host: &Host| {
        let amd = BTreeSet::from_iter(host.amd_gpus.iter().map(|gpu| gpu.gfx.processor().to_owned()));
        (BTreeSet::from_iter(host.gpus.iter().map(|gpu| gpu.sm)), amd)
    };
    if entries.iter().any(|entry| kinds(&entry.host) == kinds(here)) {
        entries.retain(|entry| kinds(&entry.host) == kinds(here));
    }
    let is_alike = |a: &Entry, b: &Entry| {
        a.dependencies == b.dependencies
            && a.packages.iter().map(|own| &own.1.release).eq(b.packages.iter().map(|own| &own.1.release))
    };
    entries.dedup_by(|a, b| is_alike(a, b));
    match entries.len() {
        1 => Ok(entries.remove(0)),
        0 => Err(Error::nothing_fits(format!("no host of the lock fits this one ({here})"))
            .because_of(objections)
            .hint("add this machine to mlpkg.toml (`mlpkg host --json` describes it), and run `mlpkg lock`")
            .hint("to install for another machine, name its entry with --target")),
        _ => Err(Error::nothing_fits(format!(
            "several hosts of the lock fit this one: {}",
            text::list(entries.iter().map(|entry| &entry.name))
        ))
        .hint("name one with --target, or add this machine to mlpkg.toml (`mlpkg host --json` describes it)")),
    }
}

/// A registry that has a file by its hash is asked before upstream is.
fn locate_files(sources: &Sources<'_>, entry: &Entry) -> Result<()> {
    let cache = sources.cache()?;
    let mut locations = Vec::new();
    for trusted in &sources.settings()?.registries {
        locations
            .extend(Some(trusted.location()?).filter(|location| !network::is_offline() || !location.needs_network()));
    }
    for artifact in entry.files() {
        if cache.tree(artifact.sha256).is_some() {
            continue;
        }
        let held = locations.iter().find_map(|location| Some((location, location.blob_size(artifact.sha256).ok()??)));
        match held {
            Some((location, size)) => indexes::note_copy(sources, location, artifact, size),
            None => refuse_a_changed_hash(sources, artifact)?,
        }
    }
    Ok(())
}

/// Where the file cannot be fetched, the registries may still tell that its hash is the wrong one.
fn refuse_a_changed_hash(sources: &Sources<'_>, artifact: &Artifact) -> Result<()> {
    if artifact.origin != Origin::Blob && network::require_upstream().is_ok() {
        return Ok(());
    }
    let shelf = indexes::shelf(sources, ShelfKind::Python).unwrap_or_default();
    match shelf
        .files
        .iter()
        .find(|listed| listed.artifact.file == artifact.file && listed.artifact.sha256 != artifact.sha256)
    {
        Some(listed) => Err(file::tampered(format!(
            "the lock has {} with sha256 {}, and the registry with {}",
            artifact.file, artifact.sha256, listed.artifact.sha256
        ))),
        None => Ok(()),
    }
}
