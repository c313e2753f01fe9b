//! Runs a recipe's steps, each as one program with its arguments, in an environment that holds only what it needs.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_environment::python::check;
use mlpkg_index::{CompilerFamily, Error, Placeholder, RelativePath, Result, Step, Template, text};
use mlpkg_sources::{Pip, index_settings::IndexSettings};
use mlpkg_system::{copy, driver_stub};

use crate::{
    builder::Builder,
    job::{FrameworkFiles, Job},
    log, relocate,
    toolbox::FRAMEWORK_VARIABLE,
    tools::Tools,
    values::Values,
    workspace::Workspace,
};

/// What a build inherits. Compilers from a cluster's modules need `LD_LIBRARY_PATH`; the rest is Windows'.
const INHERITED: [&str; 16] = [
    "HOME",
    "USER",
    "LD_LIBRARY_PATH",
    "APPDATA",
    "COMSPEC",
    "LOCALAPPDATA",
    "PATHEXT",
    "PROCESSOR_ARCHITECTURE",
    "ProgramData",
    "ProgramFiles",
    "ProgramFiles(x86)",
    "ProgramW6432",
    "SystemDrive",
    "SystemRoot",
    "USERPROFILE",
    "windir",
];

pub(crate) struct Runner<'a> {
    pub(crate) values: Values,
    builder: &'a Builder<'a>,
    job: &'a Job,
    workspace: &'a Workspace,
    tools: &'a Tools,
    environment: BTreeMap<String, OsString>,
}

impl<'a> Runner<'a> {
    pub(crate) fn new(
        builder: &'a Builder<'a>,
        job: &'a Job,
        workspace: &'a Workspace,
        tools: &'a Tools,
        framework: &FrameworkFiles,
    ) -> Result<Self> {
        let sms = || job.variant.sms.iter().map(|sm| sm.number());
        let mut values = Values(vec![
            (Placeholder::Jobs, job.jobs(builder).to_string()),
            (Placeholder::Sms, text::join(sms(), ",")),
            (Placeholder::Capabilities, text::join(sms().map(|sm| format!("{}.{}", sm / 10, sm % 10)), ";")),
        ]);
        let paths = [
            (Placeholder::Source, Some(workspace.path("source"))),
            (Placeholder::Build, Some(workspace.path("build"))),
            (Placeholder::Prefix, Some(workspace.path("prefix"))),
            (Placeholder::Spec, Some(workspace.path("spec"))),
            (Placeholder::Libraries, tools.libraries.clone()),
            (Placeholder::Cuda, tools.cuda_root()),
            (Placeholder::Nvcc, tools.nvcc.clone()),
            (Placeholder::CudaLibraries, tools.cuda_libraries.clone()),
            (Placeholder::Python, tools.python.as_ref().map(|python| python.executable.clone())),
        ];
        for (placeholder, path) in paths {
            path.inspect(|path| values.set(placeholder, path));
        }
        for name in ["build", "prefix", "tmp"] {
            fs::create_dir_all(workspace.path(name))?;
        }
        let inherited = INHERITED.iter().filter_map(|name| Some(((*name).to_owned(), env::var_os(name)?)));
        let mut runner = Self { values, builder, job, workspace, tools, environment: inherited.collect() };
        runner.set_tools()?;
        if let Some(site) = &framework.site {
            runner.set_framework(site, &Vec::from_iter(framework.files.values().cloned()))?;
        }
        for (name, value) in job.passed_variables() {
            runner.set(&name, value);
        }
        for (name, value) in &job.recipe().env {
            runner.set(name, runner.values.fill(value));
        }
        Ok(runner)
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.environment.insert(name.to_owned(), value.into());
    }

    fn set_tools(&mut self) -> Result<()> {
        let tools = self.tools;
        let python = tools.python.as_ref().map(|python| &python.executable);
        let fetched_gcc = self.job.plan.compiler.path.is_none().then_some(&tools.cxx);
        let programs = [python, tools.cmake.as_ref(), tools.ninja.as_ref(), tools.nvcc.as_ref(), fetched_gcc];
        let users: Vec<PathBuf> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        // The machine's own tools keep their place, where they cannot hide a fetched one.
        let fetched = programs.into_iter().flatten().filter_map(|path| Some(path.parent()?.to_owned()));
        let fetched = fetched.filter(|folder| !users.contains(folder));
        let folders = fetched.chain(tools.prefixes().map(|prefix| prefix.join("bin"))).chain(users.iter().cloned());
        self.set("PATH", env::join_paths(folders)?);
        self.set("CMAKE_PREFIX_PATH", env::join_paths(tools.prefixes())?);
        // Many projects find a library, and then expect its header among the system's.
        let headers = tools.prefixes().map(|prefix| prefix.join("include")).chain(tools.more_headers.iter().cloned());
        let headers = Vec::from_iter(headers);
        if !headers.is_empty() {
            self.set("CPATH", env::join_paths(headers)?);
        }
        self.set("CMAKE_BUILD_PARALLEL_LEVEL", self.values.get(Placeholder::Jobs).to_owned());
        self.set("MAKEFLAGS", format!("-j{}", self.values.get(Placeholder::Jobs)));
        for name in ["TMPDIR", "TMP", "TEMP"] {
            self.set(name, self.workspace.path("tmp"));
        }
        // Errors are found by their English words.
        for (name, value) in
            &[("LC_ALL", "C"), ("VSLANG", "1033"), ("PYTHONUTF8", "1"), ("PYTHONDONTWRITEBYTECODE", "1")]
        {
            self.set(name, value);
        }
        if self.job.plan.compiler.family != CompilerFamily::Msvc {
            self.set("CXX", &tools.cxx);
            self.set("CUDAHOSTCXX", &tools.cxx);
            if let Some(path) = tools.c_compiler() {
                self.set("CC", path);
            }
        }
        if cfg!(target_os = "linux") {
            let folders = std::iter::once(relocate::padding()).chain(tools.library_folders());
            self.set("LDFLAGS", text::join(folders.map(|folder| format!("-Wl,-rpath,{}", folder.display())), " "));
        }
        tools.nvcc.as_ref().inspect(|nvcc| self.set("CUDACXX", nvcc));
        tools.cuda_root().inspect(|root| self.set("CUDA_PATH", root));
        Ok(())
    }

    /// An add-on's build imports its framework, so one that needs a missing driver gets a stand-in.
    fn set_framework(&mut self, site: &Path, files: &[PathBuf]) -> Result<()> {
        let mut plain = site.to_owned();
        if cfg!(unix) {
            // The user's path may hold spaces, at which build scripts split it.
            plain = self.workspace.emptied("framework")?.join("site");
            copy::link(site, &plain)?;
        }
        self.set(FRAMEWORK_VARIABLE, plain);
        let closure = check::library_closure(&self.job.some_python()?, files, site);
        let folders = driver_stub::provide(&closure, &self.job.host.arch, &self.workspace.emptied("driver")?)?;
        folders.inspect(|folders| self.set("LD_LIBRARY_PATH", folders));
        Ok(())
    }

    pub(crate) fn run(&self, step: &Step) -> Result<()> {
        let source = self.workspace.path("source");
        // A checkout may have at its top what a source archive keeps in a folder.
        let within = |folder: &Option<RelativePath>| {
            let named = folder.as_ref().map(|folder| source.join(folder));
            named.filter(|path| path.exists() || self.job.checkout.is_none()).unwrap_or_else(|| source.clone())
        };
        match step {
            Step::Cmake { folder, targets, install } => self.cmake(&within(folder), targets, *install),
            Step::Python { folder, settings } => self.backend(&within(folder), settings),
            Step::Run { command } => self.execute("Building", self.values.command(command)?),
        }
    }

    fn cmake(&self, source: &Path, targets: &[String], install: bool) -> Result<()> {
        let job = self.job;
        let build = self.workspace.path("build");
        let cmake = || Command::new(self.tools.cmake.as_deref().unwrap_or("cmake".as_ref()));
        let configuration = if job.variant.debug { "Debug" } else { "Release" };
        let mut options = BTreeMap::from([
            ("CMAKE_BUILD_TYPE", configuration.to_owned()),
            ("CMAKE_INSTALL_PREFIX", self.values.get(Placeholder::Prefix).to_owned()),
            ("CMAKE_INSTALL_LIBDIR", "lib".to_owned()),
        ]);
        let mut configure = cmake();
        configure.arg("--no-warn-unused-cli").arg("-S").arg(source).arg("-B").arg(&build);
        if let Some(ninja) = &self.tools.ninja {
            configure.args(["-G", "Ninja"]);
            options.insert("CMAKE_MAKE_PROGRAM", ninja.to_string_lossy().into_owned());
        } else {
            let platform = if job.host.arch.as_str() == "aarch64" { "ARM64" } else { "x64" };
            let cuda = job.variant.cuda.then(|| format!(",cuda={}", self.values.get(Placeholder::Cuda)));
            configure.args(["-G", &job.plan.compiler.visual_studio_generator(), "-A", platform]);
            configure.args(["-T", &format!("host={platform}{}", cuda.unwrap_or_default())]);
        }
        if job.variant.cuda {
            // `-real` leaves out the PTX, which would double the time.
            let machine_code = job.variant.sms.iter().map(|sm| format!("{}-real", sm.number()));
            options.insert("CMAKE_CUDA_ARCHITECTURES", text::join(machine_code, ";"));
        }
        options.extend(job.recipe().cmake_options.iter().map(|(name, value)| (name.as_str(), self.values.fill(value))));
        configure.args(options.iter().map(|(name, value)| format!("-D{name}={value}")));
        self.execute("Configuring", configure)?;

        let mut compile = cmake();
        compile.arg("--build").arg(&build).args(["--config", configuration]);
        compile.args((!targets.is_empty()).then_some("--target")).args(targets);
        self.execute("Compiling", compile)?;
        if install {
            let mut install = cmake();
            install.arg("--install").arg(&build).args(["--config", configuration]);
            self.execute("Collecting", install)?;
        }
        Ok(())
    }

    /// pip calls the project's backend in the source folder, where its objects stay for a resumed build.
    fn backend(&self, project: &Path, settings: &BTreeMap<String, Template>) -> Result<()> {
        let python = self.tools.python.as_ref().ok_or_else(|| Error::failed("the build has no Python"))?;
        if let Some((editable, _)) = self.job.editable() {
            return self.execute("Compiling", editable.command(python, &self.workspace.emptied("wheels")?));
        }
        let mut command =
            Pip::new(python, self.builder.sources.cache()?, IndexSettings::default()).command()?.into_command();
        command.args(["wheel", "--verbose", "--isolated", "--no-build-isolation", "--no-deps", "--no-index"]);
        command
            .args(settings.iter().map(|(name, value)| format!("--config-settings={name}={}", self.values.fill(value))));
        command.args(["--no-cache-dir", "--wheel-dir"]).arg(self.workspace.emptied("wheels")?).arg(project);
        self.execute("Compiling", command)
    }

    fn execute(&self, doing: &str, mut command: Command) -> Result<()> {
        let folder = self.job.editable().map_or_else(|| self.workspace.path("source"), |(_, own)| own.to_owned());
        command.env_clear().envs(&self.environment).current_dir(folder);
        let progress = self.builder.sources.reporter.task(&format!("{doing} {}", self.job.title()));
        log::run(&mut command, self.workspace, &progress)
    }
}
