//! Finds the R that a command means, asks it about itself, and runs scripts in it.
//!
//! Paths and names reach a script in environment variables, so none is ever read as R code.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
};

use fs_err as fs;
use mlpkg_index::{Context, Dotted, Error, Host, Os, RName, Result, hint};
use mlpkg_system::{
    clients::{Client, Tool},
    files,
    host::Machine,
    loader::Loader,
    python::Interpreter,
};

const IN_A_PREFIX: [&str; 3] = ["bin/Rscript", "bin/Rscript.exe", "Scripts/Rscript.exe"];
/// Counts the Rs that mlpkg has started above this process. One may compile a package that calls `mlpkg paths`.
const DEPTH: &str = "MLPKG_R_DEPTH";
const MAX_DEPTH: u8 = 2;

#[derive(Debug, Clone)]
pub struct Runtime {
    rscript: PathBuf,
    is_named: bool,
    /// The renv project that was named, whose profile R reads when it starts there.
    project: Option<PathBuf>,
    pub version: Dotted,
    pub(super) platform: String,
    /// `x64` on Windows, and otherwise mostly empty.
    pub(super) sub_architecture: String,
    pub home: PathBuf,
    pub(super) libraries: Vec<PathBuf>,
    /// The project's library under renv, and else the user's.
    pub(super) default_library: Option<PathBuf>,
    loader_path: String,
    compiler: String,
    /// As R finds it, which on Windows puts Rtools on its own `PATH`.
    has_make: bool,
    pub(super) source_versions: Arc<Mutex<BTreeMap<RName, BTreeSet<String>>>>,
}

pub fn is_project(folder: &Path) -> bool {
    folder.join("renv/activate.R").is_file()
}

/// Has `command` run `code`, from a file in `folder`.
pub fn script<'a>(command: &'a mut Command, folder: &Path, code: &str) -> Result<&'a mut Command> {
    fs::write(folder.join("script.R"), code)?;
    Ok(command.arg(folder.join("script.R")))
}

/// Runs `code`, and returns the pairs that it writes to the file `MLPKG_OUTPUT`. A profile may print anything.
pub fn ask(command: &mut Client, code: &str) -> Result<Vec<(String, String)>> {
    let scratch = tempfile::tempdir()?;
    let output = scratch.path().join("output");
    script(command, scratch.path(), code)?.env("MLPKG_OUTPUT", &output);
    command.stdout()?;
    let text = fs::read_to_string(output).context(|| "it gave no answer")?;
    Ok(text.lines().filter_map(|line| line.split_once('\t')).map(|(key, value)| (key.into(), value.into())).collect())
}

fn locate(named: Option<&Path>) -> Result<PathBuf> {
    let Some(named) = named else {
        return which::which("Rscript")
            .map_err(|_| Error::failed("there is no Rscript on PATH").hint("install R, or name one with --rscript"));
    };
    let found = match which::which(named) {
        _ if named.is_dir() => IN_A_PREFIX.iter().map(|path| named.join(path)).find(|path| path.is_file()),
        // `R` itself takes other arguments, and lies beside it.
        Ok(path) if path.file_stem() == Some("R".as_ref()) => {
            Some(path.with_file_name(format!("Rscript{}", env::consts::EXE_SUFFIX)))
        }
        found => found.ok(),
    };
    let missing = || {
        Error::failed(format!("there is no R at {}", named.display()))
            .hint("give --rscript the path of an Rscript, or the folder that R is installed in")
    };
    Ok(std::path::absolute(found.ok_or_else(missing)?)?)
}

fn launch(program: &Path, rscript: &Path) -> Result<Client> {
    let mut command = Client::new(Tool::R, program)?;
    // A conda R that is not activated has its compilers only beside it.
    let users = env::var_os("PATH").unwrap_or_default();
    let rscript = files::real(rscript);
    let own = rscript.parent().filter(|folder| env::split_paths(&users).all(|listed| listed != *folder));
    command.env("PATH", env::join_paths(own.map(Path::to_owned).into_iter().chain(env::split_paths(&users)))?);
    // An R that calls mlpkg has set these for itself.
    command.env_remove("R_HOME").env_remove("R_TESTS");
    let depth = env::var(DEPTH).ok().and_then(|depth| depth.parse::<u8>().ok()).unwrap_or(0);
    if depth >= MAX_DEPTH {
        return Err(
            Error::failed("R and mlpkg keep starting each other").hint("take the call of mlpkg out of R's profile")
        );
    }
    command.env(DEPTH, (depth + 1).to_string());
    Ok(command)
}

/// The named R, or the one on `PATH`, with nothing known of it yet.
pub fn start(rscript: Option<&Path>) -> Result<Client> {
    let rscript = locate(rscript)?;
    launch(&rscript, &rscript)
}

impl Runtime {
    /// `library` counts where it is an renv project.
    pub fn find(rscript: Option<&Path>, library: Option<&Path>) -> Result<Self> {
        let is_named = rscript.is_some();
        let rscript = locate(rscript)?;
        let project = library.filter(|folder| is_project(folder)).map(std::path::absolute).transpose()?;
        let probe = || {
            let mut command = launch(&rscript, &rscript)?;
            if let Some(folder) = &project {
                command.current_dir(folder).env_remove("RENV_PROJECT");
            }
            let facts = ask(&mut command, include_str!("scripts/probe.R"))?;
            let all =
                |key: &'static str| facts.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.clone());
            let one = |key| all(key).next().unwrap_or_default();
            let in_project = !one("project").is_empty();
            if project.is_some() && !in_project {
                return Err(Error::failed("renv did not start in the project").hint("run renv::activate() there"));
            }
            let default_library = all(if in_project { "library" } else { "user_library" }).next();
            Ok(Self {
                rscript: rscript.clone(),
                is_named,
                project: project.clone(),
                version: one("version").parse()?,
                platform: one("platform"),
                sub_architecture: one("sub_architecture"),
                home: one("home").into(),
                libraries: all("library").map(PathBuf::from).collect(),
                default_library: default_library.filter(|path| path != "NULL").map(PathBuf::from),
                loader_path: one("loader_path"),
                compiler: one("compiler"),
                has_make: !one("make").is_empty(),
                source_versions: Arc::default(),
            })
        };
        probe().context(|| format!("{}, or its .Rprofile, fails as it starts", rscript.display()))
    }

    /// For a hint: what names this R, unless it is the one on `PATH`.
    pub(super) fn argument(&self) -> Option<hint::Argument> {
        self.is_named.then(|| hint::option("rscript", self.rscript.display()))
    }

    pub fn loader(&self) -> Loader {
        Loader::for_program(Some(&self.home.join("bin/exec/R"))).with_library_path(&self.loader_path)
    }

    /// The target of `machine`, with this R.
    pub fn target(&self, machine: &Machine<'_>, python: Option<&Interpreter>) -> Result<Host> {
        Ok(machine.overrides.apply(self.describe(machine.detected(python)?)))
    }

    /// `host` with the facts of this R.
    pub fn describe(&self, host: Host) -> Host {
        let is_linux = host.os == Os::Linux;
        Host {
            r: Some(self.version.clone()),
            r_platform: Some(self.platform.clone()),
            r_glibcxx: is_linux.then(|| self.loader().find("libstdc++.so.6")?.newest_glibcxx_defined).flatten(),
            r_shared: is_linux.then(|| self.home.join("lib/libR.so").exists()),
            ..host
        }
    }

    /// Rscript as the user starts it, with their mirrors and proxies.
    pub(super) fn with_profile(&self) -> Result<Client> {
        let mut command = launch(&self.rscript, &self.rscript)?;
        if let Some(folder) = &self.project {
            command.current_dir(folder);
        }
        Ok(command)
    }

    /// The folders in which R finds packages, after `first`.
    pub(super) fn search_path<'a>(&'a self, first: &'a [&Path]) -> impl Iterator<Item = &'a Path> {
        first.iter().copied().chain(self.libraries.iter().map(PathBuf::as_path))
    }

    fn without_profile(&self, program: &Path, first: &[&Path]) -> Result<Command> {
        let mut command = launch(program, &self.rscript)?.into_command();
        let list = env::join_paths(self.search_path(first)).context(|| "R cannot use a library with such a path")?;
        // R would add the user's library, which an renv project hides.
        command.arg("--vanilla").env("R_LIBS", list).env("R_LIBS_USER", "NULL");
        Ok(command)
    }

    /// Rscript with the libraries `first` before its own, and no profile that could undo that.
    pub fn rscript(&self, first: &[&Path]) -> Result<Command> {
        self.without_profile(&self.rscript, first)
    }

    /// `R CMD INSTALL` into the first of `libraries`. The package is loaded later, once its core lies in it.
    pub fn installer(&self, libraries: &[&Path], package: &Path) -> Result<Command> {
        let mut command = self.without_profile(&self.home.join("bin/R"), libraries)?;
        command.args(["CMD", "INSTALL", "--no-test-load", "--no-staged-install", "--no-multiarch", "-l"]);
        command.args(libraries.first()).arg(package);
        Ok(command)
    }

    /// Fails if R's own C++ compiler is not there.
    pub fn require_compiler(&self) -> Result<()> {
        if cfg!(windows) && !self.has_make {
            return Err(Error::nothing_fits("R compiles packages with Rtools, and finds none").hint(format!(
                "install the Rtools for R {}.{}",
                self.version.part(0),
                self.version.part(1)
            )));
        }
        let is_there =
            |name: &str| which::which(name).is_ok() || files::real(&self.rscript).with_file_name(name).is_file();
        match [&self.compiler, "make"].into_iter().find(|name| !cfg!(windows) && !is_there(name)) {
            Some(name) => Err(Error::nothing_fits(format!(
                "R compiles packages with {}, which is not on PATH",
                if name.is_empty() { "a C++ compiler" } else { name }
            ))
            .hint("install R's development tools: r-base-dev on Debian and Ubuntu, R-devel on Fedora")),
            None => Ok(()),
        }
    }
}
