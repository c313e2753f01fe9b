//! Builds a variant from its recipe: tools → source → steps → layout → relocation → checks → one archive.
//!
//! | module | job |
//! |---|---|
//! | `probe`, `tools` | What this machine has; fetches what it lacks |
//! | `workspace` | Where a build runs, and how far it came |
//! | `source`, `own_tree`, `checkout` | The pinned source with its patches; the user's own folder in its place |
//! | `steps`, `log` | Runs the drivers in a cleaned environment; reads progress and errors from their output |
//! | `layout`, `includes`, `relocate`, `product`, `archive` | Gathers the result, frees it of this machine, checks and packs it |
//! | `r_binding` | Compiles an R binding against a finished core |
//! | `command`, `matrix` | `mlpkg build` and `mlpkg build --matrix` |

pub(crate) mod archive;
pub(crate) mod checkout;
mod command;
mod includes;
pub(crate) mod layout;
mod log;
mod matrix;
pub(crate) mod own_tree;
pub(crate) mod probe;
pub(crate) mod product;
pub(crate) mod r_binding;
pub(crate) mod relocate;
pub(crate) mod source;
mod steps;
pub(crate) mod tools;
pub(crate) mod workspace;

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use checkout::Checkout;
use mlpkg_environment::python::Interpreter;
use mlpkg_index::{
    Context, Error, Host, Name, Package, Recipe, Release, Result, Sha256, SourceRoute, Variant, resolve::BuildPlan,
};
use mlpkg_system::files::Canonical;
use product::Manifest;
use steps::Runner;
use tools::Tools;
use workspace::Workspace;

use crate::Session;

pub use command::{Options, Written, build};
pub use matrix::{Lacking, matrix};
pub(crate) use product::Built;

/// Part of every key. Raise it when the same recipe would give another result.
const BUILDER_VERSION: u32 = 1;
/// How many digits of a key name a directory.
const KEY_LENGTH: usize = 12;
/// A recipe states its time on this many cores.
const RECIPE_CORES: u32 = 2;

/// One build, with everything that decides its result.
#[derive(Debug, Clone)]
pub(crate) struct Job {
    pub(crate) name: Name,
    pub(crate) summary: String,
    pub(crate) variant: Variant,
    pub(crate) plan: BuildPlan,
    pub(crate) host: Host,
    pub(crate) python: Option<Interpreter>,
    /// For an add-on: the framework's name and `Release::identity`.
    pub(crate) framework: Option<(Name, String)>,
    pub(crate) checkout: Option<Checkout>,
}

/// An add-on's framework, installed where the build can import it.
pub(crate) struct FrameworkFiles {
    pub(crate) site: PathBuf,
    pub(crate) files: Vec<PathBuf>,
}

impl Job {
    fn recipe(&self) -> &Recipe {
        &self.plan.route.recipe
    }

    pub(crate) fn title(&self) -> String {
        format!("{} {}+{}", self.name, self.plan.route.version, self.variant)
    }

    /// Whether Python runs in the build, which ties the result to its version.
    fn runs_python(&self) -> bool {
        let recipe = self.recipe();
        recipe.has_backend() || recipe.names_python() || recipe.framework.is_some() || !recipe.python_tools.is_empty()
    }

    /// Covers what is compiled, so that a mended layout, smoke test or checkout goes on from the compiled tree.
    fn work_key(&self) -> Result<Sha256> {
        let BuildPlan { route, compiler, nvcc } = &self.plan;
        let compiled = Recipe {
            minutes: None,
            disk_gb: None,
            memory_per_job_gb: None,
            layout: Vec::new(),
            third_party_headers: None,
            requires: Vec::new(),
            smoke_commands: Vec::new(),
            ..route.recipe.clone()
        };
        let python = self.python.as_ref().filter(|_| self.runs_python());
        let programs = route.recipe.programs.iter().map(|name| which::which(name.as_str()).ok()?.canonical().ok());
        let inputs = serde_json::json!([
            BUILDER_VERSION,
            [self.title(), compiler.to_string(), compiler.path.display().to_string()],
            (compiled, &route.files, self.checkout.as_ref().map(|checkout| checkout.folder.to_string_lossy())),
            nvcc.as_ref().map(|nvcc| format!("{nvcc:?}")),
            (self.host.os, &self.host.arch, &self.host.glibc),
            python.map(|python| (python.version.part(0), python.version.part(1), &python.unusual_abi)),
            (&self.framework, format!("{:?}", programs.collect::<Vec<_>>())),
        ]);
        Ok(Sha256::of(inputs.to_string()))
    }

    fn key(&self) -> Result<Sha256> {
        let SourceRoute { licence, python, recipe, .. } = &self.plan.route;
        let packed = (licence, python, &recipe.layout, &recipe.requires, &recipe.smoke_commands);
        let key = Sha256::of(serde_json::to_vec(&(self.work_key()?, packed))?);
        let key = recipe.third_party_headers.iter().fold(key, |key, folder| Sha256::of(format!("{key}{folder}")));
        Ok(self.checkout.iter().fold(key, |key, checkout| Sha256::of(format!("{key}{}", checkout.hash))))
    }

    /// What is known of the result before it is built.
    pub(crate) fn promise(&self) -> Result<Release> {
        Ok(Release {
            build_id: Some(short(self.key()?)),
            built_against: self.framework.iter().cloned().collect(),
            ..self.plan.route.promise(&self.variant)
        })
    }

    pub(crate) fn is_cached(&self, session: &Session<'_>) -> Result<bool> {
        Ok(Built::is_listed(session.cache()?, self.key()?))
    }

    fn cached(&self, session: &Session<'_>) -> Result<Option<Built>> {
        Built::recall(session.cache()?, self.key()?)
    }

    /// As many as there are cores, while each has its memory.
    fn jobs(&self, session: &Session<'_>) -> u32 {
        session.jobs.unwrap_or_else(|| {
            let each = u64::from(self.recipe().memory_per_job_gb.unwrap_or(1).max(1)) << 30;
            u32::try_from(probe::memory() / each).unwrap_or(u32::MAX).clamp(1, probe::cores())
        })
    }

    /// The line that says a build is coming.
    fn notice(&self, session: &Session<'_>) -> String {
        let jobs = self.jobs(session);
        let nvcc = self.plan.nvcc.as_ref().map(|nvcc| match nvcc.path {
            Some(_) => format!(" and nvcc {}", nvcc.version),
            None => format!(" and nvcc {} from conda-forge", nvcc.version),
        });
        let minutes = self.recipe().minutes.map(|minutes| minutes.saturating_mul(RECIPE_CORES).div_ceil(jobs));
        let time = match minutes {
            None => "its spec does not say how long that takes".to_owned(),
            Some(..=1) => "that takes about a minute".to_owned(),
            Some(minutes @ ..120) => format!("that takes about {minutes} minutes"),
            Some(minutes) => format!("that takes about {} hours", minutes / 60),
        };
        let (title, compiler) = (self.title(), &self.plan.compiler);
        format!("{title} will be built from source with {compiler}{}; {time}", nvcc.unwrap_or_default())
    }

    /// `framework` is called once the source is known to be the pinned one.
    pub(crate) fn cached_or_run(
        &self,
        session: &Session<'_>,
        framework: impl FnOnce(&Path) -> Result<Option<FrameworkFiles>>,
    ) -> Result<Built> {
        if let Some(built) = self.cached(session)? {
            return Ok(built);
        }
        let workspace = Workspace::open(session, self.work_key()?, &self.title())?;
        // Another mlpkg may have built it while this one waited.
        if let Some(built) = self.cached(session)? {
            return Ok(built);
        }
        let started = Instant::now();
        let built = self.run_in(session, &workspace, framework).context(|| format!("cannot build {}", self.title()))?;
        let (seconds, log) = (started.elapsed().as_secs(), workspace.log.display());
        let title = self.title();
        session.reporter.status(&format!("Built {title} in {}m {:02}s; the log is {log}", seconds / 60, seconds % 60));
        Ok(built)
    }

    /// Removes the build's folder. Call it once the result has passed every check.
    pub(crate) fn tidy(&self, session: &Session<'_>) -> Result<()> {
        Workspace::discard(session, self.work_key()?)
    }

    fn run_in(
        &self,
        session: &Session<'_>,
        workspace: &Workspace,
        framework: impl FnOnce(&Path) -> Result<Option<FrameworkFiles>>,
    ) -> Result<Built> {
        self.checkout.iter().try_for_each(|checkout| workspace.expect_source(checkout.hash))?;
        workspace.once("source", || source::prepare(session, self, workspace))?;
        let tools = Tools::gather(session, self, workspace)?;
        let framework = framework(&workspace.path("framework-env"))?;
        let runner = Runner::new(session, self, workspace, &tools, framework.as_ref())?;
        for (index, step) in self.recipe().steps.iter().enumerate() {
            workspace.once(&format!("step-{index}"), || runner.run(step))?;
        }

        session.reporter.status(&format!("Packing {}", self.title()));
        let (route, stage) = (&self.plan.route, workspace.emptied("stage")?);
        let mut gathered = layout::gather(route, &runner.values, &workspace.path("wheels"), &stage)?;
        if let Some(folder) = &route.recipe.third_party_headers {
            includes::bring(&stage.join("include"), &stage.join(folder), &tools.include_folders())?;
        }
        let outside = relocate::Outside { folders: tools.library_folders(), framework: framework.as_ref() };
        let relocated = relocate::relocate(&mut gathered, &self.name, route, &outside, session.reporter)?;
        tools.copy_licences(&relocated.bundled, &gathered.metadata_folder(&self.name).join("licenses"))?;
        product::check_kernels(&self.variant, &relocated.own)?;
        let release = relocated.describe(self.promise()?, &self.host);
        let manifest = Manifest::new(Package::new(self.name.clone(), self.summary.clone()), release);
        product::smoke_test(route, &gathered, &relocated, &self.host)?;
        let tag = relocated.python_tag(tools.python.as_ref())?;
        product::pack(session.cache()?, self.key()?, manifest, &gathered, tag)
    }
}

fn short(key: Sha256) -> String {
    key.to_string()[..KEY_LENGTH].to_owned()
}

/// Says which of `jobs` are not in the cache, and on a terminal asks whether to go on. If there are any, `check` runs
/// first.
pub(crate) fn announce<'a>(
    session: &Session<'_>,
    jobs: impl IntoIterator<Item = &'a Job>,
    yes: bool,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut coming = Vec::new();
    for job in jobs {
        coming.extend((!job.is_cached(session)?).then_some(job));
    }
    if coming.is_empty() {
        return Ok(());
    }
    check()?;
    if session.overrides.states_toolchain() {
        return Err(Error::usage("the host file describes another machine's compilers, which cannot be run here")
            .hint("leave out its gcc, msvc, nvcc and build_folder; `mlpkg resolve` judges them without building"));
    }
    for job in coming {
        session.reporter.status(&job.notice(session));
        if !job.plan.route.verified {
            session.reporter.warn(&format!("the recipe of {} is unverified: it has never been run", job.title()));
        }
    }
    ask(session, yes)
}

fn ask(session: &Session<'_>, yes: bool) -> Result<()> {
    if yes || session.reporter.confirm("Build now?")? {
        return Ok(());
    }
    Err(Error::failed("the build was declined, and nothing has changed").hint("--build never takes only binaries"))
}
