//! Chooses the build of a package that will run on a host, and says why each other one lost.
//!
//! `platform`, `gpu`, `amd`, `environment`, `binding` and `source` each hold one family of rules; `report` words the outcome,
//! and `next_steps` what to try after a refusal. `wheel` holds a wheel with no record to those rules.

mod amd;
mod binding;
mod environment;
mod gpu;
mod next_steps;
mod platform;
mod report;
mod source;
mod wheel;

use std::{borrow::Cow, cmp::Reverse, collections::BTreeSet};

pub use amd::AmdPlan;
pub use binding::Needs;
pub use environment::{Environment, Installed};
pub use report::{GpuPlan, Outranked, Reason, Rejected, Resolution, verdict};
pub use source::{BuildPlan, BuildPolicy};
pub use wheel::Fit;

use crate::{
    Accelerator, Artifact, Component, Dotted, Ecosystem, Host, Name, Origin, Package, RBinding, Release, Request,
    Result, Toolchain, Variant, Version, catalog, cuda::Runs, hint, text,
};

const DECLARED: &str =
    "its GPU code is as its makers declare it, and has not been measured; an install measures it first";

/// Everything that a choice depends on, besides the request and the record.
#[derive(Debug, Clone, Copy)]
pub struct Situation<'a> {
    pub host: &'a Host,
    pub environment: Option<&'a Environment>,
    /// Ecosystems whose download client this machine lacks.
    pub missing_clients: &'a BTreeSet<Ecosystem>,
    pub build: BuildPolicy,
    pub toolchain: &'a Toolchain,
    pub needs: Needs,
}

impl Situation<'_> {
    fn missing_client(&self, artifact: &Artifact) -> Option<Ecosystem> {
        match &artifact.origin {
            Origin::Upstream(purl) => self.missing_clients.get(&purl.ecosystem).copied(),
            Origin::Blob | Origin::Url(_) | Origin::Vendor(_) => None,
        }
    }

    fn check_reach(&self, artifacts: &[Artifact]) -> Verdict {
        let Some(first) = artifacts.first() else {
            return Reason::NotMirrored.because("the registry lists it but does not carry its files");
        };
        match self.missing_client(first).filter(|_| artifacts.iter().all(|other| self.missing_client(other).is_some()))
        {
            Some(ecosystem) => Reason::Toolchain.because(format!(
                "{} is downloaded by {}; install one and put it on PATH",
                first.file,
                ecosystem.clients()
            )),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone)]
pub enum Action {
    Binary { release: Box<Release>, closure: Vec<Component> },
    Build(Box<BuildPlan>),
}

/// A candidate that fits.
#[derive(Debug, Clone)]
pub struct Choice {
    pub name: Name,
    pub version: Version,
    pub variant: Variant,
    pub accelerator: Accelerator,
    pub gpus: Vec<GpuPlan>,
    pub amd_gpus: Vec<AmdPlan>,
    /// The oldest driver that runs it, and the oldest that also takes the PTX that it generates at run time.
    pub driver_floors: (Option<Dotted>, Option<Dotted>),
    pub action: Action,
    /// Set where an R library is among the targets.
    pub r: Option<RBinding>,
    pub warnings: Vec<String>,
    /// Set where mlpkg cannot tell whether it runs, with the whole sentence that says why.
    pub doubt: Option<String>,
    /// Why the newest version that was asked for is not this one.
    pub passed_over: Option<String>,
    /// What the host must have in order to compile it or its binding.
    pub tools: Vec<String>,
}

impl Choice {
    /// `1.9.1+cu115`
    pub fn build(&self) -> String {
        format!("{}+{}", self.version, self.variant)
    }

    pub fn closure(&self) -> &[Component] {
        match &self.action {
            Action::Binary { closure, .. } => closure,
            Action::Build(_) => &[],
        }
    }

    /// Whether only their versions and variants set the two apart in rank.
    pub fn is_of_rank_of(&self, other: &Self) -> bool {
        let class = |choice: &Self| {
            let compiles = (choice.is_unverified(), choice.action.name(), choice.compiles_binding());
            (compiles, choice.accelerator, choice.lacks_code(), choice.needs_ptx(), choice.version.is_prerelease())
        };
        class(self) == class(other)
    }

    /// For one that is still to be built, what its recipe promises.
    pub fn release(&self) -> Cow<'_, Release> {
        match &self.action {
            Action::Binary { release, .. } => Cow::Borrowed(release),
            Action::Build(plan) => Cow::Owned(plan.route.promise(&self.variant)),
        }
    }

    pub fn is_from_vendor(&self) -> bool {
        matches!(&self.action, Action::Binary { release, .. } if release.vendor_file().is_some())
    }

    fn compiles_binding(&self) -> bool {
        matches!(self.r, Some(RBinding::Source(_)))
    }

    /// Whether it takes steps that have never been run on the real source.
    fn is_unverified(&self) -> bool {
        matches!(&self.action, Action::Build(plan) if !plan.route.verified)
            || matches!(&self.r, Some(RBinding::Source(source)) if !source.verified)
    }

    /// For a GPU that is newer than the tables.
    fn lacks_code(&self) -> bool {
        self.gpus.iter().any(|gpu| gpu.runs.is_none() && gpu.sm.is_newer_than_tables())
    }

    fn needs_ptx(&self) -> bool {
        self.gpus.iter().any(|gpu| matches!(gpu.runs, Some(Runs::Ptx(_))))
    }
}

/// Why one candidate is ruled out.
#[derive(Debug, Clone)]
struct Objection {
    reason: Reason,
    detail: String,
    /// A next step that only the rule which objected can know.
    hint: Option<String>,
}

type Verdict<T = ()> = std::result::Result<T, Objection>;

impl Reason {
    fn because<T>(self, detail: impl Into<String>) -> Verdict<T> {
        Err(Objection { reason: self, detail: detail.into(), hint: None })
    }

    fn with_hint<T>(self, detail: String, hint: impl Into<String>) -> Verdict<T> {
        Err(Objection { reason: self, detail, hint: Some(hint.into()) })
    }
}

struct Resolver<'a> {
    request: &'a Request,
    package: &'a Package,
    situation: Situation<'a>,
    /// The accelerators that will do, best first.
    wanted: &'static [Accelerator],
}

/// Fails only on a request that the package cannot make sense of; "nothing fits" is a `Resolution`.
pub fn resolve(request: &Request, package: &Package, situation: Situation<'_>) -> Result<Resolution> {
    request.check_features(package)?;
    Ok(Resolver::new(request, package, package.offers_gpu(), situation).run())
}

/// Every build that fits, the best first.
pub fn fitting(request: &Request, package: &Package, situation: Situation<'_>) -> Vec<Choice> {
    Resolver::new(request, package, package.offers_gpu(), situation).judge_all().0
}

/// The resolution in which the build at `position` among the `fitting` is taken. `why` tells what rules a better one out.
pub fn resolve_to(
    request: &Request,
    package: &Package,
    situation: Situation<'_>,
    position: usize,
    why: impl Fn(&Choice) -> String,
) -> Resolution {
    let resolver = Resolver::new(request, package, package.offers_gpu(), situation);
    let (mut fitting, mut rejected) = resolver.judge_all();
    for better in fitting.drain(..position) {
        let objection = Objection { reason: Reason::Dependency, detail: why(&better), hint: None };
        rejected.push(match &better.action {
            Action::Binary { release, .. } => Rejected::binary(release, objection),
            Action::Build(plan) => Rejected::source(&plan.route, objection),
        });
    }
    resolver.report(fitting, rejected)
}

/// Whether what is installed already answers `request`, judged from its receipt alone.
pub fn recheck(request: &Request, installed: &Package, offers_gpu: bool, situation: Situation<'_>) -> Resolution {
    Resolver::new(request, installed, offers_gpu, situation).run()
}

fn wanted(request: &Request, package: &Package, offers_gpu: bool, host: &Host) -> &'static [Accelerator] {
    let asked = &request.variant;
    // A broken driver is no proof that there is no GPU.
    let gpu_host = !host.gpus.is_empty() || host.driver_fault.is_some();
    let amd = host.default_amd_gpus();
    let offers_rocm =
        || package.offers().any(|(_, variant)| variant.rocm) || catalog::vendor_of(&package.name).is_some();
    if asked.named.cuda {
        &[Accelerator::Cuda]
    } else if asked.named.rocm {
        &[Accelerator::Rocm]
    } else if asked.named.opencl {
        &[Accelerator::OpenCl]
    } else if asked.any_gpu && !amd.is_empty() {
        &[Accelerator::Rocm, Accelerator::OpenCl]
    } else if !asked.cpu && !amd.is_empty() && offers_rocm() {
        // Nearly every laptop has such a GPU, and few of those are served.
        let is_integrated = amd.iter().all(|gpu| gpu.gfx.is_integrated());
        if is_integrated { &[Accelerator::Rocm, Accelerator::Cpu] } else { &[Accelerator::Rocm] }
    } else if asked.any_gpu && !gpu_host {
        &[Accelerator::OpenCl, Accelerator::Cuda]
    } else if asked.any_gpu || (!asked.cpu && gpu_host && offers_gpu) {
        &[Accelerator::Cuda, Accelerator::OpenCl]
    } else {
        &[Accelerator::Cpu]
    }
}

impl<'a> Resolver<'a> {
    fn new(request: &'a Request, package: &'a Package, offers_gpu: bool, situation: Situation<'a>) -> Self {
        let mut resolver =
            Self { request, package, situation, wanted: wanted(request, package, offers_gpu, situation.host) };
        if let Some(followed) = resolver.framework().and_then(|framework| framework.variant.as_ref())
            && offers_gpu
            && !request.variant.names_accelerator()
        {
            // PyPI's torch has CUDA on any machine, so that says nothing of what its extensions are for.
            let is_extension = package.sources.iter().any(|route| route.recipe.wraps_nvcc);
            let has_no_target = is_extension && situation.host.gpus.is_empty();
            resolver.wanted = if followed.cuda && !has_no_target { &[Accelerator::Cuda] } else { &[Accelerator::Cpu] };
        }
        resolver
    }

    /// For an add-on: its framework, if the environment has it.
    fn framework(&self) -> Option<&'a Installed> {
        let name = self.package.framework()?;
        self.situation.environment?.installed.iter().find(|installed| installed.name == *name)
    }

    fn run(&self) -> Resolution {
        let (fitting, rejected) = self.judge_all();
        self.report(fitting, rejected)
    }

    fn judge_all(&self) -> (Vec<Choice>, Vec<Rejected>) {
        let asked = |version: &Version| self.request.allows(version);
        let wheels = self.package.releases.chunk_by(Release::has_sibling).filter(|alike| asked(&alike[0].version));
        let binaries = wheels.map(|alike| {
            let release = &platform::for_python(alike, self.situation.host);
            let verdict = self.judge(&release.variant, |accelerator| self.binary(release, accelerator));
            verdict.map_err(|objection| Box::new(Rejected::binary(release, objection)))
        });
        let sources = self.package.sources.iter().filter(|route| asked(&route.version)).map(|route| {
            let verdict = self.judge(&route.variant, |accelerator| self.source(route, accelerator));
            verdict.map_err(|objection| Box::new(Rejected::source(route, objection)))
        });
        let mut fitting = Vec::new();
        let mut rejected = Vec::new();
        for verdict in binaries.chain(sources) {
            match verdict {
                Ok(choice) => fitting.push(choice),
                Err(rejection) => rejected.push(*rejection),
            }
        }
        fitting.sort_by_cached_key(|choice| self.rank(choice));
        (fitting, rejected)
    }

    /// Tries a candidate as each wanted accelerator. The objection that counts is to one that it provides.
    fn judge(&self, variant: &Variant, fit: impl Fn(Accelerator) -> Verdict<Choice>) -> Verdict<Choice> {
        let provided = |accelerator: &&Accelerator| provides(variant, **accelerator);
        let first = self.wanted.iter().find(provided).unwrap_or(&self.wanted[0]);
        let others = self.wanted.iter().filter(provided).skip(1);
        others.fold(fit(*first), |verdict, other| verdict.or_else(|objection| fit(*other).or(Err(objection))))
    }

    /// Lowest first.
    fn rank(&self, choice: &Choice) -> impl Ord + use<> {
        let (is_build, specificity) = match &choice.action {
            Action::Binary { release, .. } => {
                (false, Some((release.facts.kernels.len(), release.platform.glibc.clone())))
            }
            Action::Build(_) => (true, None),
        };
        (
            (choice.is_unverified(), is_build),
            self.wanted.iter().position(|wanted| *wanted == choice.accelerator),
            (self.is_cuda_for_amd(choice), choice.lacks_code(), choice.needs_ptx()),
            choice.compiles_binding(),
            choice.version.is_prerelease(),
            Reverse(self.package.version_rank(&choice.version)),
            (choice.accelerator == Accelerator::Cpu && !choice.variant.is_cpu_only(), choice.is_from_vendor()),
            self.outruns_driver(choice),
            Reverse((choice.variant.toolkit(), choice.variant.rocm_version.clone())),
            Reverse(self.cpu_features_used(choice)),
            choice.variant.features.len(),
            Reverse(specificity),
        )
    }

    fn is_cuda_for_amd(&self, choice: &Choice) -> bool {
        choice.variant.cuda && !self.situation.host.default_amd_gpus().is_empty()
    }

    /// More is faster, where the CPU is known to have them.
    fn cpu_features_used(&self, choice: &Choice) -> Option<usize> {
        let Action::Binary { release, .. } = &choice.action else { return None };
        self.situation.host.cpu_features.as_ref().map(|_| release.platform.cpu_features.len())
    }

    /// Whether the kernels that it generates at run time are too new for the host's driver.
    fn outruns_driver(&self, choice: &Choice) -> bool {
        let driver = self.situation.host.cuda_driver().filter(|_| self.request.variant.named.sms.is_empty());
        let mut generators = choice.closure().iter().filter(|part| part.emits_ptx).filter_map(|part| part.cuda);
        driver.is_some_and(|driver| generators.any(|toolkit| !driver.compiles_ptx_of(toolkit)))
    }

    fn binary(&self, release: &Release, accelerator: Accelerator) -> Verdict<Choice> {
        let host = self.situation.host;
        platform::check_machine(release.platform.os, release.platform.arch.as_ref(), host)?;
        self.check_variant(&release.variant, accelerator)?;
        // For R alone, it is the binding that the user wants compiled.
        if self.situation.build == BuildPolicy::Always && !self.situation.needs.is_only_r() {
            let always = hint::option("build", "always");
            return Reason::Variant.because(format!("it is a binary, and {always} was given"));
        }
        if let Some(why) = &release.yanked {
            return Reason::Yanked.because(format!("it was withdrawn: {why}"));
        }
        let no_closure = [Vec::new()];
        let closures = if release.closures.is_empty() { &no_closure[..] } else { &release.closures };
        let verdicts = closures.iter().map(|closure| {
            let components = closure.iter().map(|hash| self.package.components.get(hash)).collect::<Option<Vec<_>>>();
            match components {
                Some(components) => self.with_closure(release, &components, accelerator),
                None => Reason::NotMirrored.because("the registry does not carry the libraries that it needs"),
            }
        });
        // The first closure with the fewest warnings, or else the objection to the first.
        let best = verdicts.min_by_key(|verdict| verdict.as_ref().map_or(usize::MAX, |choice| choice.warnings.len()));
        best.expect("there is at least the empty closure")
    }

    fn with_closure(&self, release: &Release, closure: &[&Component], accelerator: Accelerator) -> Verdict<Choice> {
        let Situation { host, environment, .. } = self.situation;
        let facts = || std::iter::once(&release.facts).chain(closure.iter().map(|component| &component.facts));
        let must_load_without_driver = match accelerator {
            Accelerator::Cpu | Accelerator::Rocm => true,
            Accelerator::OpenCl => host.cuda_driver().is_none(),
            Accelerator::Cuda => false,
        };
        if must_load_without_driver && facts().any(crate::Facts::needs_driver) {
            return Reason::Variant.because("it is a CUDA build that does not load without an NVIDIA driver");
        }
        if accelerator == Accelerator::Cpu && release.python.as_ref().is_some_and(|binding| binding.gpu_only) {
            let hint = format!(
                "to install it for another machine, name that one's GPU, as in {}+cuda-sm86",
                self.package.name
            );
            return Reason::Variant.with_hint("it computes only on a GPU".to_owned(), hint);
        }
        platform::check_release(release, facts(), host)?;
        let r = self.binding(&release.version, facts())?;
        let fit = match accelerator {
            Accelerator::Cuda => self.check_gpus(|gpus, driver| {
                let are_picked = self.package.upstream.as_ref().is_some_and(|rules| !rules.deciding.is_empty());
                let measured = gpu::Measured { files: &release.facts.kernels, are_picked };
                gpu::fit(&release.variant, measured, closure, gpus, driver, host.os)
            })?,
            Accelerator::Rocm => self.check_amd_gpus(&release.facts.amd_kernels)?,
            Accelerator::Cpu | Accelerator::OpenCl => Default::default(),
        };
        if let Some(environment) = environment {
            environment.check(&self.package.name, release, closure)?;
        }
        self.situation.check_reach(&release.artifacts)?;
        for component in closure {
            self.situation.check_reach(&component.artifacts)?;
        }
        Ok(Choice {
            name: self.package.name.clone(),
            version: release.version.clone(),
            variant: release.variant.clone(),
            accelerator,
            gpus: fit.plans,
            amd_gpus: fit.amd_plans,
            driver_floors: gpu::driver_floors(&release.variant, closure, accelerator, host.os),
            action: Action::Binary {
                release: Box::new(release.clone()),
                closure: closure.iter().copied().cloned().collect(),
            },
            r,
            warnings: fit.warnings,
            doubt: if release.is_declared && accelerator != Accelerator::Cpu {
                Some(DECLARED.to_owned())
            } else {
                fit.doubt
            },
            passed_over: None,
            tools: Vec::new(),
        })
    }

    fn check_variant(&self, variant: &Variant, accelerator: Accelerator) -> Verdict {
        let asked = &self.request.variant.named;
        if !provides(variant, accelerator) || (asked.opencl && !variant.opencl) {
            let kinds = [(variant.cuda, "a CUDA"), (variant.rocm, "a ROCm"), (variant.opencl, "an OpenCL")];
            let kind = kinds.iter().find(|(is_so, _)| *is_so).map_or("a CPU", |(_, kind)| kind);
            return Reason::Variant
                .because(format!("it is {kind} build, and {} is wanted", text::join(self.wanted, " or ")));
        }
        if asked.cuda_major.is_some() && !variant.toolkit().is_some_and(|toolkit| asked.allows_toolkit(toolkit)) {
            return Reason::Variant.because("it is built with another CUDA version than the one asked for");
        }
        if !asked.allows_rocm_of(variant) {
            return Reason::Variant.because("it is built with another ROCm version than the one asked for");
        }
        if asked.debug != variant.debug {
            return Reason::Variant.because(if variant.debug {
                "it is a debug build"
            } else {
                "it is not a debug build"
            });
        }
        match asked.features.difference(&variant.features).next() {
            Some(missing) => Reason::Variant.because(format!("it lacks the feature `{missing}`")),
            None => Ok(()),
        }
    }
}

/// Any build computes on the CPU; whether it loads without a driver is checked with its closure.
fn provides(variant: &Variant, accelerator: Accelerator) -> bool {
    match accelerator {
        Accelerator::Cpu => true,
        Accelerator::Cuda => variant.cuda,
        Accelerator::Rocm => variant.rocm,
        Accelerator::OpenCl => variant.opencl,
    }
}
