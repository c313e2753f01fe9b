//! One function for each command.

mod browse;
mod build;
mod catalog;
mod doctor;
mod environment;
mod hook;
mod host;
mod inspect;
mod install;
mod lock;
mod paths;
mod registry;

use clap::CommandFactory;
use indicatif::HumanBytes;
use mlpkg_client::{Cache, Home, Session};
use mlpkg_index::{Context, ErrorKind, HostOverrides, Result};
use mlpkg_system::user_file;
use serde_json::json;

use crate::{
    args::{BuildingArgs, CacheCommand, Cli, Command, HostArgs},
    terminal::Terminal,
};

pub(crate) fn run(command: Command, terminal: &Terminal) -> Result<()> {
    match command {
        Command::Install(args) => install::install(args, terminal),
        Command::Build(args) => build::build(args, terminal),
        Command::Resolve(args) => install::resolve(args, terminal),
        Command::Host { environment, host } => {
            host::show(&session_for(&host, false, terminal)?, &environment.into(), terminal)
        }
        Command::Inspect { file } => inspect::inspect(&file, terminal),
        Command::Doctor(args) => doctor::run(args, terminal),
        Command::Search { words, network } => browse::search(&words, &network, terminal),
        Command::Info { package, network } => browse::info(&package, &network, terminal),
        Command::List { environment, format } => environment::list(&environment.into(), format.is_some(), terminal),
        Command::Lock(args) => lock::lock(&args, terminal),
        Command::Sync(args) => lock::sync(args, terminal),
        Command::Uninstall { names, environment, yes: _ } => {
            environment::uninstall(&names, &environment.into(), terminal)
        }
        Command::Verify { names, environment } => environment::verify(&names, &environment.into(), terminal),
        Command::Paths(args) => paths::show(args, terminal),
        Command::Hook(command) => hook::run(command, terminal),
        Command::RPackages { names } => hook::r_packages(&names, terminal),
        Command::LoadLibrary { file } => mlpkg_client::prefix::load_in_this_process(&file),
        Command::Cache(command) => cache(&command, terminal),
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
            let report = mlpkg_client::host::probe_in_this_process()?;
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
        described.set_gpus(&args.gpu);
    }
    if let Some(driver) = &args.driver {
        described.set_driver(driver.clone());
    }
    Ok(described)
}

fn session_for<'a>(args: &HostArgs, offline: bool, terminal: &'a Terminal) -> Result<Session<'a>> {
    let mut session = Session::new(terminal, offline)?;
    session.overrides = overrides_of(args)?;
    Ok(session)
}

fn session_for_building<'a>(
    host: &HostArgs,
    building: &BuildingArgs,
    offline: bool,
    terminal: &'a Terminal,
) -> Result<Session<'a>> {
    let mut session = session_for(host, offline, terminal)?;
    session.jobs = building.jobs;
    building.spec.iter().try_for_each(|path| session.add_spec(path))?;
    Ok(session)
}

fn cache(command: &CacheCommand, terminal: &Terminal) -> Result<()> {
    let folder = Home::locate()?.cache;
    let (usage, verb) = match command {
        CacheCommand::Dir => {
            return terminal.result(&json!({"path": folder.to_string_lossy()}), || vec![folder.display().to_string()]);
        }
        CacheCommand::Info => (Cache::usage(&folder), "holds"),
        CacheCommand::Clean => (Cache::clean(&folder, terminal)?, "is now empty; it held"),
    };
    terminal.result(&json!({"path": folder.to_string_lossy(), "files": usage.files, "bytes": usage.bytes}), || {
        vec![format!("{} {verb} {} in {} files", folder.display(), HumanBytes(usage.bytes), usage.files)]
    })
}
