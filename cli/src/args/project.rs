//! The arguments of `hook`, `lock` and `sync`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{HostArgs, LinkingArgs, NetworkArgs};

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
    /// The folder of mlpkg.toml [default: the nearest from here upwards]
    #[arg(long, value_name = "DIR")]
    pub(crate) project: Option<PathBuf>,
    /// Choose everything again, and keep no version of the lock
    #[arg(long, short = 'U')]
    pub(crate) upgrade: bool,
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
    /// A venv, conda prefix or interpreter [default: the active one]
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
    pub(crate) host: HostArgs,
}
