//! `mlpkg build`: builds one variant, and writes it where `registry publish` can take it.

use std::path::PathBuf;

use fs_err as fs;
use mlpkg_builder::{Builder, Built};
use mlpkg_environment::Destinations;
use mlpkg_index::{Context, Error, Name, Request, Result, Sha256, Variant, Version, resolve::BuildPolicy};
use mlpkg_sources::{Sources, indexes};
use mlpkg_system::{files, host::Machine, interrupt, python::Interpreter};
use serde::Serialize;

use crate::{
    install::{self, Installer, LocalBuilds},
    solve::{Problem, Scope, Wanted},
};

#[derive(Debug)]
pub struct Options {
    pub out: PathBuf,
    pub from: Option<PathBuf>,
    /// For an add-on: the framework to compile it against.
    pub against: Option<Request>,
    /// The interpreter or version that a wheel is built for and tried in.
    pub base_python: Option<PathBuf>,
    pub yes: bool,
    pub jobs: Option<u32>,
}

#[derive(Debug, Serialize)]
pub struct Written {
    pub name: Name,
    pub version: Version,
    pub variant: Variant,
    pub platform: String,
    pub file: PathBuf,
    pub sha256: Sha256,
    pub size: u64,
    pub warnings: Vec<String>,
}

pub fn build(sources: &Sources<'_>, machine: &Machine<'_>, request: &Request, options: &Options) -> Result<Written> {
    // With no record, it may be an extension on a Python index.
    let package = indexes::find(sources, &request.name)?.map(|found| found.package);
    if package.as_ref().is_some_and(|package| package.sources.is_empty()) {
        return Err(Error::nothing_fits(format!("{} has no recipe to build it from", request.name))
            .hint("give the directory of a spec to --spec"));
    }
    if let Some(against) = options.against.as_ref()
        && package.as_ref().is_some_and(|package| package.framework() != Some(&against.name))
    {
        return Err(Error::usage(format!("{} is not built against {}", request.name, against.name)));
    }
    // Found out now, and not after hours of compiling.
    let existing = options.out.ancestors().find(|path| path.exists()).unwrap_or(".".as_ref());
    tempfile::tempfile_in(existing).context(|| format!("cannot write to {}", options.out.display()))?;
    let (built, warnings) = if package.is_none_or(|package| package.sources.iter().any(|route| route.python.is_some()))
    {
        build_wheel(sources, machine, request, options)?
    } else {
        build_prefix(sources, machine, request, options)?
    };

    let file = options.out.join(files::file_name(&built.archive));
    let mut copy = files::temporary_in(&options.out)?;
    interrupt::copy(fs::File::open(&built.archive)?, &mut copy, |_| {})?;
    copy.as_file().sync_data()?;
    copy.persist(&file)?;
    let release = &built.record.releases[0];
    let size = fs::metadata(&file)?.len();
    Ok(Written {
        name: request.name.clone(),
        version: release.version.clone(),
        variant: release.variant.clone(),
        platform: release.platform.to_string(),
        file,
        sha256: release.artifacts[0].sha256,
        size,
        warnings,
    })
}

/// Installs it in an environment that is thrown away, so that it meets the same checks as on a user's machine.
fn build_wheel(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    request: &Request,
    options: &Options,
) -> Result<(Built, Vec<String>)> {
    let scratch = sources.cache()?.scratch()?;
    let settings = install::Options {
        destinations: Destinations { python: Some(scratch.path().join("env")), ..Destinations::default() },
        create: true,
        base_python: options.base_python.clone(),
        // A tree that is already built is taken as it is.
        build: if options.from.is_some() { BuildPolicy::Auto } else { BuildPolicy::Always },
        from: options.from.clone(),
        against: options.against.clone(),
        yes: options.yes,
        jobs: options.jobs,
        ..install::Options::default()
    };
    let mut outcome =
        install::install(sources, machine, &Wanted::of([request.clone()]), &settings).map_err(|mut error| {
            error.hints.retain(|hint| !hint.starts_with("--no-deps"));
            error
        })?;
    let built = outcome.built.remove(&request.name).ok_or_else(|| Error::failed("nothing was built"))?;
    Ok((built, outcome.warnings))
}

fn build_prefix(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    request: &Request,
    options: &Options,
) -> Result<(Built, Vec<String>)> {
    let host = machine.target_here(Interpreter::for_reading(None)?.as_ref())?;
    let mut request = request.clone();
    let mut local = LocalBuilds::default();
    if let Some(folder) = &options.from {
        local.take_own_tree(sources, folder, &mut request, &host, false)?;
    }
    let builder = &Builder::new(sources, &machine.overrides, options.jobs);
    let installer =
        Installer { sources, machine, builder, options: &install::Options { yes: options.yes, ..Default::default() } };
    let wanted = Wanted::of([request.clone()]);
    let mut problem = Problem::new(&wanted, host, Scope::Cores, None);
    problem.strategy.build = BuildPolicy::Always;
    let solution = installer.solve(&problem, &mut local)?.or_error()?;
    let solution = installer.build_cores(&problem, solution, &mut local)?;
    local.tidy(builder)?;
    let built = local.built.remove(&request.name).ok_or_else(|| Error::failed("nothing was built"))?;
    Ok((built, solution.packages.into_iter().flat_map(|package| package.resolution.warnings).collect()))
}
