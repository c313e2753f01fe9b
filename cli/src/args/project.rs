//! The arguments of the commands on a project, and of `hook`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use mlpkg_client::lock::{Part, Selection};
use mlpkg_index::{Dotted, Name, Result};

use super::{HostArgs, LinkingArgs, NetworkArgs, parsed};

#[derive(Subcommand)]
pub(crate) enum HookCommand {
    /// Have a plain `pip install`, or uv in a project, get the release that fits this host
    Pip(PipHookArgs),
    /// Have install.packages() get mlpkg's packages from mlpkg
    #[command(alias = "R")]
    R {
        /// Take the hook out again
        #[arg(long)]
        remove: bool,
        /// Hook this folder's .Rprofile, and not the user's
        #[arg(long, value_name = "DIR")]
        project: Option<PathBuf>,
        /// The Rscript, or the folder, of the R to hook [default: the one on PATH]
        #[arg(long, value_name = "PATH")]
        rscript: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(crate) struct PipHookArgs {
    /// NAME[@VERSION][+VARIANT], for a package that you want otherwise than by default, or whose caps are to hold from now
    #[arg(value_name = "REQUEST", conflicts_with = "remove")]
    pub(crate) requests: Vec<String>,
    /// Take the hook out again
    #[arg(long)]
    pub(crate) remove: bool,
    /// A venv, conda prefix or interpreter [default: the active one]
    #[arg(long, value_name = "ENV")]
    pub(crate) python: Option<PathBuf>,
    /// Hook this folder's settings for uv, and not an environment's for pip
    #[arg(long, value_name = "DIR")]
    pub(crate) project: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}

#[derive(Args)]
pub(crate) struct LockArgs {
    /// The folder of mlpkg.toml or pyproject.toml [default: the nearest from here upwards]
    #[arg(long, value_name = "DIR")]
    pub(crate) project: Option<PathBuf>,
    /// Choose everything again, and keep no version of the lock
    #[arg(long, short = 'U')]
    pub(crate) upgrade: bool,
    /// Choose this package again; repeatable
    #[arg(long, short = 'P', value_name = "NAME", value_parser = parsed::<Name>)]
    pub(crate) upgrade_package: Vec<Name>,
    /// Write nothing, and fail if the lock would change
    #[arg(long)]
    pub(crate) check: bool,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}

#[derive(Args)]
pub(crate) struct SyncArgs {
    /// The folder of mlpkg.lock [default: the nearest from here upwards]
    #[arg(long, value_name = "DIR")]
    pub(crate) project: Option<PathBuf>,
    /// The host of the lock to install for [default: the one that fits this machine]
    #[arg(long, value_name = "NAME")]
    pub(crate) target: Option<String>,
    /// A venv, conda prefix or interpreter [default: the active one, or else the project's .venv]
    #[arg(long, value_name = "ENV")]
    pub(crate) python: Option<PathBuf>,
    /// Make the environment if it does not exist
    #[arg(long)]
    pub(crate) create: bool,
    /// The interpreter to make it with [default: the first on PATH of the locked version]
    #[arg(long, requires = "create", value_name = "PYTHON")]
    pub(crate) base_python: Option<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) linking: LinkingArgs,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) parts: SelectionArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Extras and groups")]
pub(crate) struct SelectionArgs {
    /// Also this extra; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parsed::<Name>)]
    extra: Vec<Name>,
    /// Every extra
    #[arg(long)]
    all_extras: bool,
    /// Also this dependency group; repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parsed::<Name>)]
    group: Vec<Name>,
    /// Every group
    #[arg(long)]
    all_groups: bool,
    /// Not the group dev
    #[arg(long)]
    no_dev: bool,
    /// No group that is not named
    #[arg(long)]
    no_default_groups: bool,
}

impl SelectionArgs {
    pub(crate) fn selection(self) -> Result<Selection> {
        let Self { extra, all_extras, group, all_groups, no_dev, no_default_groups } = self;
        let named = extra.into_iter().map(Part::Extra).chain(group.into_iter().map(Part::Group)).collect();
        let left_out = if no_dev { vec![Part::Group(Part::DEV.parse()?)] } else { Vec::new() };
        Ok(Selection { named, all_extras, all_groups, no_default_groups, left_out })
    }
}

#[derive(Args)]
pub(crate) struct AddArgs {
    /// NAME[@VERSION][+VARIANT], or anything that pip takes
    #[arg(required = true, value_name = "REQUEST")]
    pub(crate) requests: Vec<String>,
    /// The directories are installed so that changes to their source take effect
    #[arg(long, short)]
    pub(crate) editable: bool,
    #[command(flatten)]
    pub(crate) change: ChangeArgs,
}

#[derive(Args)]
pub(crate) struct RemoveArgs {
    #[arg(required = true, value_parser = parsed::<Name>)]
    pub(crate) names: Vec<Name>,
    #[command(flatten)]
    pub(crate) change: ChangeArgs,
}

#[derive(Args)]
pub(crate) struct ChangeArgs {
    /// The folder of mlpkg.toml or pyproject.toml [default: the nearest from here upwards]
    #[arg(long, value_name = "DIR")]
    pub(crate) project: Option<PathBuf>,
    /// In this extra
    #[arg(long, value_name = "EXTRA", value_parser = parsed::<Name>, conflicts_with_all = ["group", "dev"])]
    pub(crate) optional: Option<Name>,
    /// In this dependency group
    #[arg(long, value_name = "NAME", value_parser = parsed::<Name>, conflicts_with = "dev")]
    pub(crate) group: Option<Name>,
    /// In the group dev
    #[arg(long)]
    pub(crate) dev: bool,
    /// Change only the project's file
    #[arg(long)]
    pub(crate) frozen: bool,
    /// Leave the environment as it is
    #[arg(long)]
    pub(crate) no_sync: bool,
    /// The environment to sync [default: the project's .venv, if it has one]
    #[arg(long, value_name = "ENV", conflicts_with_all = ["frozen", "no_sync"])]
    pub(crate) python: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}

#[derive(Args)]
pub(crate) struct ExportArgs {
    /// The folder of mlpkg.lock [default: the nearest from here upwards]
    #[arg(long, value_name = "DIR")]
    pub(crate) project: Option<PathBuf>,
    /// The host of the lock to write [default: the only one, or the one that fits this machine]
    #[arg(long, value_name = "NAME")]
    pub(crate) target: Option<String>,
    /// [default: pylock.toml for a file that ends in .toml, and else requirements.txt]
    #[arg(long, value_parser = ["requirements.txt", "requirements-txt", "pylock.toml"], ignore_case = true)]
    pub(crate) format: Option<String>,
    /// The file to write [default: stdout]
    #[arg(long, short, value_name = "FILE")]
    pub(crate) output_file: Option<PathBuf>,
    /// Leave the hashes out of a requirements file, which can then hold directories and git URLs
    #[arg(long)]
    pub(crate) no_hashes: bool,
    #[command(flatten)]
    pub(crate) parts: SelectionArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}

#[derive(Args)]
pub(crate) struct CheckArgs {
    /// A requirements file, a uv.lock or a pylock.toml
    pub(crate) file: PathBuf,
    /// One of the project's hosts [default: each; with none, this machine]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["host", "gpu", "driver"])]
    pub(crate) target: Option<String>,
    /// The Python to check for [default: the host's, the project's, or the active one]
    #[arg(long, value_name = "VERSION", value_parser = parsed::<Dotted>)]
    pub(crate) python_version: Option<Dotted>,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) parts: SelectionArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}
