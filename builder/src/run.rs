//! Takes one build through its stages, unless the cache has its result.

use std::{path::Path, time::Instant};

use mlpkg_index::{Context, Error, Origin, Package, Result};
use mlpkg_sources::indexes;

use crate::{
    builder::Builder,
    extension::toolkit,
    includes,
    job::{FrameworkFiles, Job},
    layout, log,
    product::{self, Built, Manifest},
    relocate, source,
    steps::Runner,
    tools::Tools,
    workspace::Workspace,
};

/// A recipe states its time on this many cores.
const RECIPE_CORES: u32 = 2;
const FRAMEWORK_COPY: &str = "framework-env";

impl Job {
    pub fn is_cached(&self, builder: &Builder<'_>) -> Result<bool> {
        Ok(Built::is_listed(builder.sources.cache()?, self.key()?))
    }

    fn cached(&self, builder: &Builder<'_>) -> Result<Option<Built>> {
        Built::recall(builder.sources.cache()?, self.key()?)
    }

    /// The line that says a build is coming.
    fn notice(&self, builder: &Builder<'_>) -> String {
        let jobs = self.jobs(builder);
        let nvcc = self.plan.nvcc.as_ref().map(|nvcc| match nvcc.path {
            Some(_) => format!(" and nvcc {}", nvcc.version),
            None => format!(" and nvcc {} from {}", nvcc.version, self.recipe().origin_of_nvcc(nvcc.version)),
        });
        let minutes = self.recipe().minutes.map(|minutes| minutes.saturating_mul(RECIPE_CORES).div_ceil(jobs));
        let time = match minutes {
            None => "its spec does not say how long that takes".to_owned(),
            Some(..=1) => "that takes about a minute".to_owned(),
            Some(minutes @ ..120) => format!("that takes about {minutes} minutes"),
            Some(minutes) => format!("that takes about {} hours", minutes / 60),
        };
        let title = self.title();
        let compiler = &self.plan.compiler;
        format!("{title} will be built from source with {compiler}{}; {time}", nvcc.unwrap_or_default())
    }

    /// `framework` is called once the source is known to be the pinned one.
    pub fn cached_or_run(
        &self,
        builder: &Builder<'_>,
        framework: impl FnOnce(&Path) -> Result<FrameworkFiles>,
    ) -> Result<Built> {
        if let Some(built) = self.cached(builder)? {
            return Ok(built);
        }
        let workspace = Workspace::open(builder.sources, self.work_key()?, &self.title())?;
        // Another mlpkg may have built it while this one waited.
        if let Some(built) = self.cached(builder)? {
            return Ok(built);
        }
        let started = Instant::now();
        let built = self.run_in(builder, &workspace, framework).context(|| format!("cannot build {}", self.title()))?;
        // It is gigabytes, and the next build may want one of its own.
        workspace.emptied(FRAMEWORK_COPY)?;
        let seconds = started.elapsed().as_secs();
        let log = workspace.log.display();
        let title = self.title();
        builder.sources.reporter.status(&format!(
            "Built {title} in {}m {:02}s; the log is {log}",
            seconds / 60,
            seconds % 60
        ));
        Ok(built)
    }

    /// Removes the build's folder. Call it once the result has passed every check.
    pub fn tidy(&self, builder: &Builder<'_>) -> Result<()> {
        Workspace::discard(builder.sources, self.work_key()?)
    }

    fn run_in(
        &self,
        builder: &Builder<'_>,
        workspace: &Workspace,
        framework: impl FnOnce(&Path) -> Result<FrameworkFiles>,
    ) -> Result<Built> {
        if let Some(checkout) = &self.checkout {
            workspace.expect_source(checkout.hash)?;
        }
        workspace.once("source", || source::prepare(builder.sources, self, workspace))?;
        let mut tools = Tools::gather(builder, self, workspace)?;
        let framework = framework(&workspace.path(FRAMEWORK_COPY))?;
        if self.recipe().wraps_nvcc {
            toolkit::wrap(self, &mut tools, &framework, workspace)?;
        }
        let runner = Runner::new(builder, self, workspace, &tools, &framework)?;
        for (index, step) in self.recipe().steps.iter().enumerate() {
            workspace.once(&format!("step-{index}"), || runner.run(step))?;
        }

        builder.sources.reporter.status(&format!("Packing {}", self.title()));
        let route = &self.plan.route;
        let stage = workspace.emptied("stage")?;
        let mut gathered = layout::gather(route, &runner.values, &workspace.path("wheels"), &stage)?;
        if let Some(folder) = &route.recipe.third_party_headers {
            includes::bring(&stage.join("include"), &stage.join(folder), &tools.include_folders())?;
        }
        let outside = relocate::Outside { folders: tools.library_folders(), framework: Some(&framework) };
        let relocated = relocate::relocate(&mut gathered, &self.name, route, &outside, builder.sources.reporter)?;
        tools.copy_licences(&relocated.bundled, &gathered.metadata_folder(&self.name).join("licenses"))?;
        let kernels = match self.editable() {
            Some((editable, folder)) => editable.check_kernels(&self.variant, folder),
            None => product::check_kernels(&self.variant, &relocated.own),
        };
        let with_remark = |error: Error| match log::remark_on_cuda(workspace) {
            Some(remark) => error.because(format!("its build said: {remark}")),
            None => error,
        };
        kernels.map_err(with_remark).hint(format!("the log is {}", workspace.log.display()))?;
        let mut release = relocated.describe(self.promise()?, &self.host);
        if let Some(binding) = release.python.as_mut().filter(|binding| binding.imports.is_empty()) {
            binding.imports.extend(self.recipe().framework.iter().map(ToString::to_string));
            binding.imports.extend(gathered.modules(&self.name, &relocated.own)?);
        }
        if let Some(made) = &gathered.backend
            && self.is_direct
        {
            release.version = made.version.clone().without_local().to_string().parse()?;
        }
        let mut record = Package::new(self.name.clone(), self.summary.clone());
        // A registry hides the Python indexes. With the route, its users can still build for another GPU or framework.
        if route.sdist().is_some_and(|archive| matches!(archive.origin, Origin::Upstream(_))) {
            record.sources.push(route.clone());
        }
        let manifest = Manifest::new(record, release);
        product::smoke_test(route, &gathered, &relocated, &self.host)?;
        let tag = relocated.python_tag(tools.python.as_ref())?;
        product::pack(builder.sources.cache()?, self.key()?, manifest, &gathered, tag)
    }
}

/// Says which of `jobs` are not in the cache, and on a terminal asks whether to go on.
pub fn announce<'a>(builder: &Builder<'_>, jobs: impl IntoIterator<Item = &'a Job>, yes: bool) -> Result<()> {
    let mut coming = Vec::new();
    for job in jobs {
        coming.extend((!job.is_cached(builder)?).then_some(job));
    }
    if coming.is_empty() {
        return Ok(());
    }
    if builder.overrides.states_toolchain() {
        return Err(Error::usage("the host file describes another machine's compilers, which cannot be run here")
            .hint("leave out its gcc, msvc, nvcc and build_folder; `resolve` judges them without building"));
    }
    for job in coming {
        builder.sources.reporter.status(&job.notice(builder));
        let spec = indexes::known_distribution(builder.sources, &job.name)?;
        if let Some(untried) = spec.and_then(|spec| spec.unverified.as_ref()) {
            builder.sources.reporter.warn(&format!("the build of {} is unverified: {untried}", job.name));
        }
        if !job.plan.route.verified {
            builder
                .sources
                .reporter
                .warn(&format!("the recipe of {} is unverified: it has never been run", job.title()));
        }
    }
    builder.ask(yes)
}
