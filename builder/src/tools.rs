//! The tools and libraries of one build: the machine's own where they fit, and otherwise fetched, without root.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{CompilerFamily, CondaPin, Recipe, Result, Step, cuda::ToolkitOrigin, resolve::BuildPlan};
use mlpkg_system::{
    copy,
    files::{self, Canonical, env_path, file_name},
    python::Interpreter,
};
use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde::Deserialize;

use crate::{
    builder::Builder,
    debian_toolkit,
    job::Job,
    probe,
    toolbox::{self, Toolbox},
    workspace::Workspace,
};

/// The first with `cmake --install`.
const OLDEST_CMAKE: &str = ">=3.15";
/// nvcc without a host compiler of its own, and what every CUDA program links to.
const NVCC_PACKAGES: [&str; 3] = ["cuda-nvcc-impl", "cuda-cudart-dev", "cuda-driver-dev"];
/// Where in its prefix conda keeps `bin`, `include` and `lib` on Windows.
const WINDOWS_LIBRARIES: &str = "Library";

#[derive(Default)]
pub(crate) struct Tools {
    pub(crate) cxx: PathBuf,
    /// The user has named a C compiler along with `cxx`.
    named_cc: Option<PathBuf>,
    pub(crate) cmake: Option<PathBuf>,
    pub(crate) ninja: Option<PathBuf>,
    pub(crate) nvcc: Option<PathBuf>,
    /// An environment with the recipe's `python-tools`.
    pub(crate) python: Option<Interpreter>,
    /// Conda prefixes.
    pub(crate) libraries: Option<PathBuf>,
    pub(crate) cuda_libraries: Option<PathBuf>,
    /// A folder outside those prefixes.
    pub(crate) more_headers: Option<PathBuf>,
}

fn cmake_range(recipe: &Recipe) -> Result<VersionSpecifiers> {
    Ok(recipe.cmake.iter().cloned().flatten().chain([OLDEST_CMAKE.parse()?]).collect())
}

/// Where the build's nvcc comes from, unless it is the machine's.
fn origin_of_nvcc(BuildPlan { route, nvcc, .. }: &BuildPlan) -> Option<ToolkitOrigin> {
    nvcc.as_ref().filter(|nvcc| nvcc.path.is_none()).map(|nvcc| route.recipe.origin_of_nvcc(nvcc.version))
}

/// What a build takes from conda-forge, as prefixes of their own: its libraries, what goes with its CUDA, and its gcc.
pub fn conda_pins(plan: &BuildPlan) -> [Vec<String>; 3] {
    let BuildPlan { route, nvcc, compiler } = plan;
    let names = |pins: &[CondaPin]| pins.iter().map(|pin| pin.0.clone()).collect::<Vec<_>>();
    let mut for_cuda = Vec::new();
    if let Some(nvcc) = nvcc {
        for_cuda = names(&route.recipe.cuda_libraries);
        if origin_of_nvcc(plan) == Some(ToolkitOrigin::CondaForge) {
            for_cuda.extend(NVCC_PACKAGES.map(String::from).into_iter().chain(names(&route.recipe.toolkit_parts)));
            // Its project has no spec to list these small parts, and takes them for granted.
            if route.recipe.wraps_nvcc {
                for_cuda.extend(["cuda-nvml-dev", "cuda-profiler-api"].map(String::from));
            }
        }
        if !for_cuda.is_empty() {
            for_cuda.push(format!("cuda-version={}", nvcc.version));
        }
    }
    let gcc = match compiler.path {
        Some(_) => Vec::new(),
        // With a newer libstdc++ to link to, the result could need one too.
        None => ["gxx", "libstdcxx-ng"].map(|name| format!("{name}={}", compiler.version)).to_vec(),
    };
    [names(&route.recipe.libraries), for_cuda, gcc]
}

/// What a build may take from PyPI, as sets that are installed apart.
pub fn pypi_requirements(plan: &BuildPlan) -> Result<Vec<Vec<Requirement>>> {
    let recipe = &plan.route.recipe;
    let mut sets = vec![recipe.python_tools.clone()];
    if recipe.uses_cmake() {
        sets.push(vec![format!("cmake{}", cmake_range(recipe)?).parse()?, "ninja".parse()?]);
    }
    if let (Some(nvcc), Some(ToolkitOrigin::Pypi)) = (&plan.nvcc, origin_of_nvcc(plan)) {
        sets.push(toolbox::nvcc_wheels(nvcc.version)?);
    }
    Ok(sets)
}

impl Tools {
    pub(crate) fn gather(builder: &Builder<'_>, job: &Job, workspace: &Workspace) -> Result<Self> {
        let toolbox =
            Toolbox { sources: builder.sources, indexes: &builder.indexes, folder: &workspace.tools, host: &job.host };
        let recipe = job.recipe();
        let [libraries, cuda_libraries, gcc] = conda_pins(&job.plan);
        let mut tools = Self {
            cxx: job.plan.compiler.path.clone().map_or_else(|| toolbox.gcc(&gcc), Ok)?,
            named_cc: env_path("CXX").and(env_path("CC")).and_then(|name| which::which(name).ok()),
            ..Self::default()
        };
        if recipe.uses_cmake() {
            let range = cmake_range(recipe)?;
            let paths = ["cmake/data/bin/cmake", "cmake/data/CMake.app/Contents/bin/cmake"];
            tools.cmake = Some(match probe::cmake().filter(|(_, version)| version.satisfies(&range)) {
                Some((own, _)) => own,
                None => toolbox.program(job, "cmake", &range.to_string(), &paths)?,
            });
        }
        if recipe.steps.iter().any(|step| matches!(step, Step::Cmake { .. }))
            && job.plan.compiler.family != CompilerFamily::Msvc
        {
            let fetch = || toolbox.program(job, "ninja", "", &["ninja/data/bin/ninja", "bin/ninja"]);
            tools.ninja = Some(probe::ninja().map_or_else(fetch, Ok)?);
        }
        let of_libraries = |prefix: PathBuf| if cfg!(windows) { prefix.join(WINDOWS_LIBRARIES) } else { prefix };
        tools.libraries = toolbox.conda(libraries)?.map(of_libraries);
        tools.cuda_libraries = toolbox.conda(cuda_libraries)?.map(of_libraries);
        if let Some(nvcc) = &job.plan.nvcc {
            tools.nvcc = match origin_of_nvcc(&job.plan) {
                Some(ToolkitOrigin::Pypi) => Some(toolbox.nvcc_of_pypi(job, nvcc.version)?),
                Some(ToolkitOrigin::Debian) => Some(toolbox.nvcc_of_debian()?),
                Some(ToolkitOrigin::CondaForge) => tools.cuda_libraries.as_ref().map(|prefix| prefix.join("bin/nvcc")),
                None => nvcc.path.clone(),
            };
        }
        tools.python = job.runs_python().then(|| toolbox.python(job)).transpose()?;
        Ok(tools)
    }

    /// The one that was named, and otherwise the one that lies beside the C++ compiler.
    pub(crate) fn c_compiler(&self) -> Option<PathBuf> {
        let name = file_name(&self.cxx).replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc");
        let beside = Some(self.cxx.with_file_name(name)).filter(|path| *path != self.cxx && path.is_file());
        self.named_cc.clone().or(beside)
    }

    /// The toolkit's folder, with `bin`, `include` and the libraries. Conda keeps it under `targets`.
    pub(crate) fn cuda_root(&self) -> Option<PathBuf> {
        let root = self.nvcc.as_ref()?.parent()?.parent()?;
        let mut targets = fs::read_dir(root.join("targets")).into_iter().flatten().flatten().map(|entry| entry.path());
        Some(targets.find(|target| target.join("bin/nvcc").exists()).unwrap_or_else(|| root.to_owned()))
    }

    pub(crate) fn prefixes(&self) -> impl Iterator<Item = &PathBuf> {
        self.libraries.iter().chain(&self.cuda_libraries)
    }

    fn folders(&self, names: &[&str]) -> Vec<PathBuf> {
        // Debian's toolkit has the root /usr, whose files are the system's.
        let roots = self.prefixes().cloned().chain(self.cuda_root().filter(|root| root != Path::new("/usr")));
        roots.flat_map(|root| names.iter().map(move |name| root.join(name))).filter(|folder| folder.is_dir()).collect()
    }

    pub(crate) fn library_folders(&self) -> Vec<PathBuf> {
        self.folders(&["lib", "lib64"])
    }

    pub(crate) fn include_folders(&self) -> Vec<PathBuf> {
        self.folders(&["include"])
    }

    /// Copies the licences of the packages that `bundled` came from.
    pub(crate) fn copy_licences(&self, bundled: &BTreeSet<PathBuf>, to: &Path) -> Result<()> {
        #[derive(Deserialize)]
        struct Installed {
            name: String,
            #[serde(default)]
            files: Vec<PathBuf>,
            #[serde(default)]
            extracted_package_dir: PathBuf,
        }
        if let Some(root) = self.cuda_root().and_then(|root| root.canonical().ok())
            && root.join(debian_toolkit::LICENCE).is_file()
            && bundled.iter().any(|library| library.starts_with(&root))
        {
            copy::copy_file(&root.join(debian_toolkit::LICENCE), &to.join("cuda-toolkit/copyright"))?;
        }
        for prefix in self.prefixes() {
            let mut prefix = prefix.canonical()?;
            if cfg!(windows) {
                prefix.pop();
            }
            for entry in fs::read_dir(prefix.join("conda-meta"))? {
                let Ok(package) = serde_json::from_slice::<Installed>(&fs::read(entry?.path())?) else { continue };
                if !package.files.iter().any(|file| bundled.contains(&prefix.join(file))) {
                    continue;
                }
                let licences = package.extracted_package_dir.join("info/licenses");
                let to = to.join(&package.name);
                if licences.is_dir() {
                    copy::copy_tree(&licences, &to, |_| true, |_, _| {})?;
                }
                // GCC's runtimes install theirs as files.
                for file in package.files.iter().filter(|file| file.starts_with("share/licenses")) {
                    copy::copy_file(&prefix.join(file), &to.join(files::file_name(file)))?;
                }
            }
        }
        Ok(())
    }
}
