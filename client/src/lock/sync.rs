//! `mlpkg sync`: picks the entry that fits, and installs exactly that. It needs no index.

use std::{collections::BTreeSet, path::PathBuf};

use mlpkg_builder::Builder;
use mlpkg_environment::{
    Destinations,
    python::{Site, create, known},
};
use mlpkg_index::{
    Artifact, Dotted, Error, Host, Name, Origin, Request, Result, ShelfKind, hint::Command, requirement,
};
use mlpkg_sources::{Requirements, Sources, indexes};
use mlpkg_system::{host::Machine, network, python::Interpreter};
use serde::Serialize;

use super::{
    current::CurrentLock,
    file::{self, Entry},
    pick::{misfit, pick},
};
use crate::{
    install::{self, Installer, Options, Outcome, machine_for},
    project::Selection,
    solve::{DependencyFile, Selected, Solution, keepable},
    withdrawn::{self, Held, Withdrawal},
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
    pub parts: Selection,
    /// What other extras and groups have brought stays.
    pub keeps_other_parts: bool,
}

/// In a project's folder, as uv has it.
pub(super) const OWN_ENVIRONMENT: &str = ".venv";

#[derive(Debug, Serialize)]
pub struct Synced {
    pub target: String,
    #[serde(flatten)]
    pub outcome: Outcome,
}

pub fn sync(sources: &Sources<'_>, machine: &Machine<'_>, options: &SyncOptions) -> Result<Synced> {
    let CurrentLock { folder, lock, listed } = CurrentLock::open(machine, options.project.as_deref())?;
    let parts = options.parts.among(lock.declared.parts.keys(), &lock.declared.default_parts)?;
    let own = folder.join(OWN_ENVIRONMENT);
    let takes_own = Interpreter::named(options.python.as_deref()).is_none();
    if takes_own && !own.exists() && !options.create {
        return Err(Error::usage(format!("no Python environment is active, and the project has no {OWN_ENVIRONMENT}"))
            .hint(format!(
                "activate one, or name one with --python; `{}` makes {OWN_ENVIRONMENT}",
                Command::sync_creating()
            )));
    }
    let environment = if takes_own { Some(own) } else { options.python.clone() };
    let is_new = match &environment {
        Some(folder) if options.create => create::is_needed(folder, sources.reporter)?,
        _ => false,
    };
    let named_base = options.base_python.as_deref().filter(|base| base.to_string_lossy().parse::<Dotted>().is_err());
    let python = if is_new {
        named_base.map(|base| Interpreter::require(Some(base)))
    } else {
        Some(known::interpreter(sources, environment.as_deref()))
    };
    let python = python.transpose()?;
    let mut machine = match &python {
        Some(python) if !is_new && options.target.is_none() => machine_for(machine, &python.prefix, sources.reporter)?,
        _ => machine.clone(),
    };
    let here = machine.target_here(python.as_ref())?;
    let named = named_in(&lock.declared.lines(|part| parts.contains(part)));
    let entry = pick(lock.entries, &here, options.target.as_deref())?;
    if options.target.is_some() {
        sources.reporter.status(&format!("Syncing for {} ({})", entry.name, entry.host));
        if let Some(why) = misfit(&entry, &here) {
            sources.reporter.warn(&format!("{} is not for this machine: {why}", entry.name));
        }
        machine.overrides.take_gpus_of(&entry.host);
    }

    let site = match &python {
        Some(python) if options.keeps_other_parts && !is_new => Some(Site::read(python)?),
        _ => None,
    };
    let entry = entry.narrowed(&parts, |name| site.iter().flat_map(Site::own).any(|found| found.answers_to(name)));
    locate_files(sources, &entry)?;
    let withdrawn = withdrawn::heard(sources, entry.packages.iter().map(|(_, resolved)| Held::of(resolved)).collect());
    let series =
        entry.host.python.as_ref().map(|python| PathBuf::from(format!("{}.{}", python.part(0), python.part(1))));
    let options = Options {
        destinations: Destinations { python: environment, ..Destinations::default() },
        create: options.create,
        base_python: named_base.map(PathBuf::from).or(series),
        dry_run: options.dry_run,
        // The lock has asked for its builds.
        yes: true,
        ..Options::default()
    };
    let builder = &Builder::new(sources, &machine.overrides, None);
    let installer = Installer { sources, machine: &machine, builder, options: &options };
    let mut outcome =
        install::install_locked(installer, &listed, |site, host| solution_of(sources, &entry, &named, site, host))?;
    outcome.warnings.extend(withdrawn.iter().map(Withdrawal::for_lock));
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
