//! The command line. Doc comments here are the help text.

pub(crate) mod cache;
pub(crate) mod catalog;
pub(crate) mod project;
pub(crate) mod registry;
pub(crate) mod repeated;
mod requirements;

pub(crate) use requirements::RequirementArgs;
use std::{path::PathBuf, str::FromStr};

use cache::CacheCommand;
use catalog::CatalogCommand;
use clap::{Args, Parser, Subcommand, ValueEnum};
use mlpkg_environment::Destinations;
use mlpkg_index::{Dotted, Error, GpuArch, Name, cuda::Driver, resolve::BuildPolicy};
use mlpkg_system::link::LinkMode;
use project::{AddArgs, CheckArgs, ExportArgs, HookCommand, LockArgs, RemoveArgs, SyncArgs};
use registry::{MirrorArgs, RegistryCommand};

/// Installs the build of an ML library that will really run on your machine.
#[derive(Parser)]
#[command(
    name = "mlpkg",
    version,
    after_help = "Exit codes: 0 done, 1 failed, 2 usage, 3 nothing fits, 4 not trusted, 130 interrupted."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    pub(crate) json: bool,
    /// Leave out progress messages
    #[arg(long, short, global = true, display_order = 100)]
    pub(crate) quiet: bool,
    /// Say what is being done, and each program that is run [env: MLPKG_LOG]
    #[arg(long, short, global = true, display_order = 100)]
    pub(crate) verbose: bool,
    /// The R package is calling. Hints are R code, and so is what --json prints
    #[arg(long, global = true, hide = true)]
    pub(crate) for_r: bool,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Install packages, with the libraries that they need
    Install(InstallArgs),
    /// Show which build would be installed, and why the others lost
    Resolve(ResolveArgs),
    /// Pin every file that a project comes to on each of its hosts, in mlpkg.lock
    Lock(LockArgs),
    /// Install exactly what mlpkg.lock has for this machine
    Sync(SyncArgs),
    /// Add packages to a project, then lock it and sync its environment
    Add(AddArgs),
    /// Take packages out of a project, then lock it and sync its environment
    Remove(RemoveArgs),
    /// Write one host's entry of mlpkg.lock as a requirements file or a pylock.toml
    Export(ExportArgs),
    /// Say whether a requirements file, uv.lock or pylock.toml runs on a host; install nothing
    Check(CheckArgs),
    /// Find the environments and locks that hold a yanked or removed build
    Audit {
        /// A directory to search, or an mlpkg.lock
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Write a module file, for Lmod or Environment Modules, that loads an environment
    Module {
        #[command(flatten)]
        environment: EnvironmentArgs,
        /// [default: Tcl for a file that does not end in .lua, and else Lua]
        #[arg(long, value_parser = ["lua", "tcl"], ignore_case = true)]
        format: Option<String>,
        /// The file to write [default: stdout]
        #[arg(long, short, value_name = "FILE")]
        output_file: Option<PathBuf>,
    },
    /// Build a variant from source, into a file that `registry publish` takes
    Build(BuildArgs),
    /// Show what was detected about this machine; its --json is a host file
    Host {
        #[command(flatten)]
        environment: EnvironmentArgs,
        #[command(flatten)]
        host: HostArgs,
    },
    /// Show what a library, or each one in a wheel, jar or conda package, needs and which GPUs it has code for
    Inspect { file: PathBuf },
    /// Name what keeps a library, a folder, a classpath or an environment from loading
    Doctor(DoctorArgs),
    /// Find packages by name or summary
    Search {
        words: Vec<String>,
        #[command(flatten)]
        network: NetworkArgs,
    },
    /// List the builds of a package
    Info {
        /// NAME[@VERSION]
        package: String,
        #[command(flatten)]
        network: NetworkArgs,
    },
    /// List what mlpkg installed in an environment
    List {
        #[command(flatten)]
        environment: EnvironmentArgs,
        /// Print a bill of materials, with the native libraries
        #[arg(long, value_parser = ["cyclonedx"], ignore_case = true)]
        format: Option<String>,
        #[command(flatten)]
        network: NetworkArgs,
    },
    /// Remove packages that mlpkg installed
    Uninstall {
        #[arg(required = true, value_parser = parsed::<Name>)]
        names: Vec<Name>,
        #[command(flatten)]
        environment: EnvironmentArgs,
        /// Accepted as in pip; uninstall never asks
        #[arg(long, short, hide = true)]
        yes: bool,
    },
    /// Check installed files, libraries and requirements
    Verify {
        /// Packages to check [default: all that mlpkg installed]
        #[arg(value_parser = parsed::<Name>)]
        names: Vec<Name>,
        #[command(flatten)]
        environment: EnvironmentArgs,
        #[command(flatten)]
        host: HostArgs,
        #[command(flatten)]
        network: NetworkArgs,
    },
    /// Show where a package's headers and libraries are, and the flags that use them
    Paths(PathsArgs),
    /// Wire an environment's own installer to mlpkg
    #[command(subcommand)]
    Hook(HookCommand),
    /// Show, prune, share or empty the download cache
    #[command(subcommand)]
    Cache(CacheCommand),
    /// Run registries, and choose which to trust
    #[command(subcommand)]
    Registry(RegistryCommand),
    /// Gather all that some machines need into a registry, or copy a registry
    Mirror(MirrorArgs),
    /// Measure releases, for the built-in catalog or a registry of your own
    #[command(subcommand)]
    Catalog(CatalogCommand),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = mlpkg_system::host::PROBE_COMMAND, hide = true)]
    ProbeGpus,
    #[command(name = mlpkg_environment::prefix::LOAD_COMMAND, hide = true)]
    LoadLibrary { files: Vec<PathBuf> },
    #[command(name = mlpkg_client::r_hook::PACKAGES_COMMAND, hide = true)]
    RPackages { names: Vec<String> },
}

impl Command {
    /// Whether it ends by itself, and may first work for seconds.
    pub(crate) fn may_take_long(&self) -> bool {
        let is_serving = matches!(self, Self::Registry(RegistryCommand::Serve { .. }));
        let only_reads = matches!(
            self,
            Self::Resolve(_) | Self::Verify { .. } | Self::Inspect { .. } | Self::Cache(_) | Self::Audit { .. }
        );
        only_reads || (self.must_clean_up() && !is_serving)
    }

    /// Whether Ctrl-C must wait for it to undo its work.
    pub(crate) fn must_clean_up(&self) -> bool {
        matches!(
            self,
            Self::Install(_)
                | Self::Lock(_)
                | Self::Sync(_)
                | Self::Add(_)
                | Self::Remove(_)
                | Self::Export(_)
                | Self::Check(_)
                | Self::Hook(_)
                | Self::Doctor(_)
                | Self::Build(_)
                | Self::Uninstall { .. }
                | Self::Registry(_)
                | Self::Mirror(_)
                | Self::Catalog(_)
        )
    }
}

#[derive(Args)]
pub(crate) struct InstallArgs {
    /// NAME[@VERSION][+VARIANT], as in mxnet@1.9+cu115-sm61, or anything that pip takes
    #[arg(required_unless_present_any = ["requirement", "editable", "reinstall"], value_name = "REQUEST")]
    pub(crate) requests: Vec<String>,
    #[command(flatten)]
    pub(crate) environment: EnvironmentArgs,
    /// Make the Python environment if it does not exist; an R library or a prefix is made without this
    #[arg(long)]
    pub(crate) create: bool,
    /// The interpreter, or version, to make it with [default: the first on PATH that fits]
    #[arg(long, requires = "create", value_name = "PYTHON")]
    pub(crate) base_python: Option<PathBuf>,
    /// Move the named packages to the best release, even if the installed one answers the request
    #[arg(long, short = 'U')]
    pub(crate) upgrade: bool,
    /// Install again even if it is installed, and so each package whose receipt is damaged
    #[arg(long)]
    pub(crate) reinstall: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Install the named packages alone, and skip the load check
    #[arg(long)]
    pub(crate) no_deps: bool,
    /// Neither read nor fill the cache
    #[arg(long)]
    pub(crate) no_cache: bool,
    #[command(flatten)]
    pub(crate) linking: LinkingArgs,
    /// When to build from source
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub(crate) build: Build,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) requirements: RequirementArgs,
    #[command(flatten)]
    pub(crate) building: BuildingArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}

#[derive(Args)]
pub(crate) struct BuildArgs {
    /// NAME[@VERSION][+VARIANT], as in lightgbm@4.6+cuda-sm61; --matrix takes any number
    #[arg(required_unless_present = "matrix", value_name = "REQUEST")]
    pub(crate) requests: Vec<String>,
    /// The folder to write the result to
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) out: PathBuf,
    /// For an add-on: the framework to compile it against [default: the one that fits this host]
    #[arg(long, value_name = "REQUEST")]
    pub(crate) against: Option<String>,
    /// The interpreter, or version, to build a wheel for [default: the first on PATH that fits]
    #[arg(long, value_name = "PYTHON", visible_alias = "python")]
    pub(crate) base_python: Option<PathBuf>,
    /// Build nothing; list the variants that have a recipe and no binary
    #[arg(long, conflicts_with_all = ["out", "against", "from"])]
    pub(crate) matrix: bool,
    /// With --matrix: count only the binaries of this registry, by its name or location
    #[arg(long, requires = "matrix", value_name = "NAME")]
    pub(crate) registry: Option<String>,
    /// Neither read nor fill the cache
    #[arg(long)]
    pub(crate) no_cache: bool,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) building: BuildingArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Building from source")]
pub(crate) struct BuildingArgs {
    /// Your own checkout, or a tree that is already built, in place of the pinned source
    #[arg(long, value_name = "DIR")]
    pub(crate) from: Option<PathBuf>,
    /// A spec whose recipes take the place of the indexes' own; repeatable
    #[arg(long, value_name = "DIR")]
    pub(crate) spec: Vec<PathBuf>,
    /// How many compilers to run at once [default: as many as cores and memory allow]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) jobs: Option<u32>,
    /// Do not ask before building
    #[arg(long, short)]
    pub(crate) yes: bool,
}

#[derive(Args)]
pub(crate) struct ResolveArgs {
    /// NAME[@VERSION][+VARIANT], as in mxnet@1.9+cu115-sm61, or a requirement as pip writes it
    pub(crate) request: String,
    #[command(flatten)]
    pub(crate) environment: EnvironmentArgs,
    /// When to build from source
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub(crate) build: Build,
    /// A spec whose recipes take the place of the indexes' own; repeatable
    #[arg(long, value_name = "DIR")]
    pub(crate) spec: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}

#[derive(Args)]
pub(crate) struct EnvironmentArgs {
    /// A venv, conda prefix or interpreter [default: the active one, if no other environment is named]
    #[arg(long, value_name = "ENV")]
    pub(crate) python: Option<PathBuf>,
    /// An R library, or an renv project
    #[arg(long, value_name = "DIR")]
    r_lib: Option<PathBuf>,
    /// R's user library, or in an renv project that project's
    #[arg(long, conflicts_with = "r_lib")]
    r: bool,
    /// The Rscript, or the folder, of the R to use [default: the one on PATH]
    #[arg(long, value_name = "PATH")]
    rscript: Option<PathBuf>,
    /// A folder for bin, lib and include, with files for CMake and pkg-config
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
}

impl From<EnvironmentArgs> for Destinations {
    fn from(EnvironmentArgs { python, r_lib, r, rscript, prefix }: EnvironmentArgs) -> Self {
        Self { python, r_lib, r, rscript, prefix }
    }
}

#[derive(Args)]
pub(crate) struct DoctorArgs {
    /// A library, program, folder, environment, jar or pom.xml [default: the active Python environment]
    #[arg(conflicts_with = "EnvironmentArgs")]
    pub(crate) path: Option<PathBuf>,
    /// Jars as java takes them, as in "a.jar:lib/*"
    #[arg(long, value_name = "LIST", conflicts_with_all = ["path", "EnvironmentArgs"])]
    pub(crate) classpath: Option<String>,
    /// A further folder on the target's LD_LIBRARY_PATH or PATH; repeatable
    #[arg(long, value_name = "DIR")]
    pub(crate) library_path: Vec<PathBuf>,
    /// Make the repairs that an install can make, in a Python environment
    #[arg(long)]
    pub(crate) fix: bool,
    /// Do not ask before repairing
    #[arg(long, short, requires = "fix")]
    pub(crate) yes: bool,
    #[command(flatten)]
    pub(crate) environment: EnvironmentArgs,
    #[command(flatten)]
    pub(crate) network: NetworkArgs,
    #[command(flatten)]
    pub(crate) host: HostArgs,
}

#[derive(Args)]
pub(crate) struct PathsArgs {
    #[arg(value_parser = parsed::<Name>)]
    pub(crate) name: Name,
    /// Print them for a build tool
    #[arg(long, value_enum, ignore_case = true, conflicts_with = "json")]
    pub(crate) format: Option<PathsFormat>,
    /// Answer for the debug build
    #[arg(long)]
    pub(crate) debug: bool,
    #[command(flatten)]
    pub(crate) environment: EnvironmentArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum PathsFormat {
    /// Variables for `eval`
    Shell,
    /// The compiler's flags on one line
    Cflags,
    /// The linker's flags on one line
    Libs,
    /// Variables for `include()`
    Cmake,
    /// Lines for an R package's src/Makevars
    Makevars,
    /// The jars, for `java -cp`
    Classpath,
    /// Dependencies for a pom.xml that pin the same jars
    Maven,
}

#[derive(Args)]
pub(crate) struct LinkingArgs {
    /// How large libraries get from the cache into the environment: auto, copy, or hardlink to share them between environments
    #[arg(long, value_name = "MODE", value_parser = parsed::<LinkMode>)]
    pub(crate) link_mode: Option<LinkMode>,
}

#[derive(Args)]
pub(crate) struct NetworkArgs {
    /// Use only the cache, and registries in folders
    #[arg(long)]
    pub(crate) offline: bool,
}

/// One value of `--gpu`. It is empty for `none`.
#[derive(Clone)]
pub(crate) struct GpuArg(pub(crate) Option<GpuArch>);

impl std::str::FromStr for GpuArg {
    type Err = mlpkg_index::Error;

    fn from_str(text: &str) -> mlpkg_index::Result<Self> {
        Ok(Self(if text.trim().eq_ignore_ascii_case("none") { None } else { Some(text.parse()?) }))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Target host")]
pub(crate) struct HostArgs {
    /// A host file, as `mlpkg host --json` writes it [env: MLPKG_HOST]
    #[arg(long, value_name = "FILE")]
    pub(crate) host: Option<PathBuf>,
    /// The target's GPUs in place of the detected ones, as in V100, sm61 or gfx90a, or `none`; repeatable
    #[arg(long, value_name = "GPU", value_delimiter = ',', value_parser = parsed::<GpuArg>)]
    pub(crate) gpu: Vec<GpuArg>,
    /// The target's NVIDIA driver, as in 535.183
    #[arg(long, value_name = "VERSION", value_parser = driver)]
    pub(crate) driver: Option<Dotted>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum Build {
    /// Where no binary fits
    #[default]
    Auto,
    Never,
    /// Even where a binary fits, and even by an unverified route
    Always,
}

impl From<Build> for BuildPolicy {
    fn from(build: Build) -> Self {
        match build {
            Build::Auto => Self::Auto,
            Build::Never => Self::Never,
            Build::Always => Self::Always,
        }
    }
}

fn parsed<T: FromStr<Err = Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: Error| error.to_string())
}

fn driver(text: &str) -> Result<Dotted, String> {
    Driver::parse_version(text).map_err(|error| error.to_string())
}
