//! One function for each command.

mod browse;
mod build;
mod cache;
mod catalog;
mod check;
mod doctor;
mod environment;
mod hook;
mod host;
mod inspect;
mod install;
mod known;
mod lock;
mod paths;
mod registry;

use std::path::PathBuf;

use clap::CommandFactory;
use mlpkg_builder::spec::Spec;
use mlpkg_client::{Wanted, lock::Change};
use mlpkg_environment::prefix;
use mlpkg_index::{Context, Error, ErrorKind, HostOverrides, Result};
use mlpkg_sources::Sources;
use mlpkg_system::{Secret, host::Machine, user_file};
use serde_json::json;

use crate::{
    args::{Cli, Command, HostArgs, RequirementArgs},
    terminal::Terminal,
};

pub(crate) fn run(command: Command, terminal: &Terminal) -> Result<()> {
    match command {
        Command::Install(args) => install::install(args, terminal),
        Command::Build(args) => build::build(args, terminal),
        Command::Resolve(args) => install::resolve(args, terminal),
        Command::Host { environment, host } => {
            host::show(&machine_for(&host, terminal)?, &environment.into(), terminal)
        }
        Command::Inspect { file } => inspect::inspect(&file, terminal),
        Command::Doctor(args) => doctor::run(args, terminal),
        Command::Search { words, network } => browse::search(&words, &network, terminal),
        Command::Info { package, network } => browse::info(&package, &network, terminal),
        Command::List { environment, format, network } => {
            environment::list(&environment.into(), format.is_some(), &network, terminal)
        }
        Command::Lock(args) => lock::lock(args, terminal),
        Command::Add(args) => {
            lock::change(&Change::Add { requests: args.requests, are_editable: args.editable }, args.change, terminal)
        }
        Command::Remove(args) => lock::change(&Change::Remove(args.names), args.change, terminal),
        Command::Export(args) => lock::export(args, terminal),
        Command::Check(args) => check::check(args, terminal),
        Command::Audit { paths } => check::audit(&paths, terminal),
        Command::Module { environment, format, output_file } => {
            environment::module(&environment.into(), format.as_deref(), output_file.as_deref(), terminal)
        }
        Command::Sync(args) => lock::sync(args, terminal),
        Command::Uninstall { names, environment, yes: _ } => {
            environment::uninstall(&names, &environment.into(), terminal)
        }
        Command::Verify { names, environment, host, network } => {
            environment::verify(&names, &environment.into(), &host, &network, terminal)
        }
        Command::Paths(args) => paths::show(args, terminal),
        Command::Hook(command) => hook::run(command, terminal),
        Command::RPackages { names } => hook::r_packages(&names, terminal),
        Command::LoadLibrary { files } => files.iter().try_for_each(|file| prefix::load_in_this_process(file)),
        Command::Cache(command) => cache::run(command, terminal),
        Command::Registry(command) => registry::run(command, terminal),
        Command::Mirror(args) => registry::mirror::run(args, terminal),
        Command::Catalog(command) => catalog::run(command, terminal),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mlpkg", &mut script);
            let script = String::from_utf8(script)?;
            terminal.result(&json!({"script": script}), || vec![script.clone()])
        }
        Command::ProbeGpus => {
            let report = mlpkg_system::host::probe_in_this_process()?;
            terminal.result(&(), || vec![String::new(), report])
        }
    }
}

fn overrides_of(args: &HostArgs) -> Result<HostOverrides> {
    let mut described = HostOverrides::default();
    let from_environment =
        || std::env::var_os("MLPKG_HOST").filter(|path| !path.is_empty()).map(std::path::PathBuf::from);
    if let Some(path) = args.host.clone().or_else(from_environment) {
        let overrides = user_file::read(&path).and_then(|bytes| HostOverrides::parse(&bytes));
        let overrides = overrides.map_err(|error| error.with_kind(ErrorKind::Usage));
        described = overrides
            .context(|| format!("cannot read the host file {}", path.display()))
            .hint("`mlpkg host --json` writes one")?;
    }
    if !args.gpu.is_empty() {
        let named = Vec::from_iter(args.gpu.iter().filter_map(|gpu| gpu.0.clone()));
        if !named.is_empty() && named.len() < args.gpu.len() {
            return Err(Error::usage("--gpu names a GPU, and also `none`").hint("give only one of the two"));
        }
        described.set_gpus(&named);
    }
    if let Some(driver) = &args.driver {
        described.set_driver(driver.clone());
    }
    Ok(described)
}

fn machine_for<'a>(args: &HostArgs, terminal: &'a Terminal) -> Result<Machine<'a>> {
    Ok(Machine::new(overrides_of(args)?, terminal))
}

/// `specs` are directories of specs, or their files.
fn sources_with<'a>(specs: &[PathBuf], offline: bool, terminal: &'a Terminal) -> Result<Sources<'a>> {
    let mut sources = Sources::new(terminal, offline)?;
    for path in specs {
        let spec = Spec::read(path)?;
        let record = spec.record()?;
        for distribution in &spec.distributions {
            sources.corrections.push(spec.distribution(distribution)?);
        }
        if spec.distributions.is_empty() || !record.sources.is_empty() {
            sources.specs.push(record);
        }
    }
    Ok(sources)
}

/// Call it once the sources are made, as a file may be named by a URL.
fn wanted_of(requests: &[String], args: &RequirementArgs) -> Result<Wanted> {
    let here = ".".as_ref();
    let mut wanted = Wanted::parse(requests, here)?;
    let listed = &mut wanted.requirements;
    let lists = [
        ("index-url", Vec::from_iter(args.index_url.clone())),
        ("extra-index-url", args.extra_index_url.clone()),
        ("find-links", args.find_links.clone()),
        ("no-binary", args.no_binary.clone()),
        ("only-binary", args.only_binary.clone()),
        ("no-index", Vec::from_iter(args.no_index.then(|| "true".to_owned()))),
        ("pre", Vec::from_iter(args.pre.then(|| "true".to_owned()))),
    ];
    for (key, values) in lists {
        listed.options.extend(values.into_iter().map(|value| (key.to_owned(), Secret::around(value))));
    }
    listed.requires_hashes = args.require_hashes;
    for project in &args.editable {
        listed.add_editable(project, here)?;
    }
    for file in &args.requirement {
        listed.add_file(file)?;
    }
    for file in &args.constraint {
        listed.add_constraints(file)?;
    }
    Ok(wanted)
}
