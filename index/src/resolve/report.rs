//! The outcome of a resolution, as `resolve --json` gives it and as a refusal words it.

use serde::{Serialize, ser::SerializeMap};

use super::{Action, Choice, Objection, Resolver};
use crate::{
    Accelerator, Ecosystem, Error, Os, RBinding, Release, Request, Source, SourceRoute, Variant, VariantRequest,
    Version,
    cuda::{Runs, Sm},
    hint, host, text,
};

/// For one objection.
const NAMED_BUILDS: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde_with::SerializeDisplay)]
pub enum Reason {
    Os,
    Arch,
    Variant,
    Yanked,
    Libc,
    CpuFeature,
    Python,
    R,
    GpuArch,
    Driver,
    Dependency,
    Toolchain,
    NotMirrored,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Os => "os",
            Self::Arch => "arch",
            Self::Variant => "variant",
            Self::Yanked => "yanked",
            Self::Libc => "libc",
            Self::CpuFeature => "cpu-feature",
            Self::Python => "python",
            Self::R => "r",
            Self::GpuArch => "gpu-arch",
            Self::Driver => "driver",
            Self::Dependency => "dependency",
            Self::Toolchain => "toolchain",
            Self::NotMirrored => "not-mirrored",
        })
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct GpuPlan {
    pub sm: Sm,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// `None` for a build that holds no kernels of its own.
    pub runs: Option<Runs>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Rejected {
    pub version: Version,
    pub variant: Variant,
    pub platform: String,
    pub action: &'static str,
    pub reason: Reason,
    pub detail: String,
    #[serde(skip)]
    pub(super) hint: Option<String>,
}

impl Rejected {
    pub(super) fn binary(release: &Release, Objection { reason, detail, hint }: Objection) -> Self {
        let version = release.version.clone();
        let variant = release.variant.clone();
        Self { version, variant, platform: release.platform.to_string(), action: "binary", reason, detail, hint }
    }

    pub(super) fn source(route: &SourceRoute, Objection { reason, detail, hint }: Objection) -> Self {
        let version = route.version.clone();
        let variant = route.variant.clone();
        Self { version, variant, platform: route.os.to_string(), action: "build", reason, detail, hint }
    }
}

/// A candidate that fits, but less well than the selected one.
#[derive(Debug, Clone, Serialize)]
pub struct Outranked {
    pub version: Version,
    pub variant: Variant,
    pub action: &'static str,
    pub detail: &'static str,
}

#[derive(Debug, Clone, Serialize)]
pub struct Resolution {
    pub selected: Option<Choice>,
    pub rejected: Vec<Rejected>,
    pub outranked: Vec<Outranked>,
    pub warnings: Vec<String>,
    /// What to try next.
    pub hints: Vec<String>,
    #[serde(skip)]
    headline: String,
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Binary { .. } => "binary",
            Self::Build(_) => "build",
        }
    }
}

/// Of what was not refused, as JSON has it.
pub fn verdict(is_in_doubt: bool) -> &'static str {
    if is_in_doubt { "cannot-tell" } else { "runs" }
}

impl Serialize for Choice {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("version", &self.version)?;
        map.serialize_entry("variant", &self.variant)?;
        map.serialize_entry("accelerator", &self.accelerator)?;
        map.serialize_entry("action", self.action.name())?;
        map.serialize_entry("verdict", verdict(self.doubt.is_some()))?;
        map.serialize_entry("gpus", &host::of_both(&self.gpus, &self.amd_gpus))?;
        map.serialize_entry("oldest_driver", &self.driver_floors.0)?;
        if let Some(why) = &self.passed_over {
            map.serialize_entry("passed_over", why)?;
        }
        if let Some(binding) = &self.r {
            map.serialize_entry("r_binding", binding.action())?;
        }
        if !self.tools.is_empty() {
            map.serialize_entry("tools", &self.tools)?;
        }
        if let Action::Binary { release, closure } = &self.action {
            let libraries = closure
                .iter()
                .map(|component| serde_json::json!({"name": component.name, "version": component.version}));
            map.serialize_entry("libraries", &libraries.collect::<Vec<_>>())?;
            map.serialize_entry("system_libraries", &release.system_libraries(&closure.iter().collect::<Vec<_>>()))?;
        }
        if let Action::Build(plan) = &self.action {
            let nvcc = plan.nvcc.as_ref().map(|nvcc| nvcc.version);
            let route = &plan.route;
            let compiler = plan.compiler.to_string();
            let build = serde_json::json!({
                "verified": route.verified, "minutes": route.recipe.minutes, "compiler": compiler, "nvcc": nvcc,
            });
            map.serialize_entry("build", &build)?;
        }
        map.end()
    }
}

impl Resolution {
    /// One line for each distinct objection, naming the builds that it rules out.
    pub fn objections(&self, keep: impl Fn(Reason) -> bool) -> Vec<String> {
        let mut groups: Vec<(&Rejected, Vec<String>)> = Vec::new();
        for rejected in self.rejected.iter().filter(|rejected| keep(rejected.reason)) {
            let source = if rejected.action == "build" { " from source" } else { "" };
            let build = format!("{}+{}{source}", rejected.version, rejected.variant);
            match groups.iter_mut().find(|(first, _)| first.detail == rejected.detail) {
                Some((_, builds)) if builds.contains(&build) => {}
                Some((_, builds)) => builds.push(build),
                None => groups.push((rejected, vec![build])),
            }
        }
        let line = |(first, mut builds): (&Rejected, Vec<String>)| {
            if builds.len() > NAMED_BUILDS + 1 {
                let more = builds.split_off(NAMED_BUILDS).len();
                builds.push(format!("and {more} more"));
            }
            format!("{} [{}]: {}", text::list(builds), first.reason, first.detail)
        };
        groups.into_iter().map(line).collect()
    }

    /// Of the newest candidate among those that came closest.
    pub fn closest_objection(&self) -> &str {
        let closest = self.rejected.iter().max_by_key(|lost| (lost.action == "binary", lost.reason));
        closest.map_or("the index has no such version", |lost| &lost.detail)
    }

    /// The error for when nothing fits. It names only the candidates that came closest.
    pub fn refusal(&self) -> Error {
        let closest =
            self.rejected.iter().map(|rejected| rejected.reason).max().map(|reason| reason.min(Reason::Yanked));
        let error = Error::nothing_fits(&self.headline).because_of(self.objections(|reason| Some(reason) >= closest));
        self.hints.iter().fold(error, Error::hint)
    }
}

impl Resolver<'_> {
    pub(super) fn report(&self, fitting: Vec<Choice>, mut rejected: Vec<Rejected>) -> Resolution {
        // A build that has a wheel for this Python is not ruled out by its wheels for others.
        let further = rejected.iter().filter(|lost| lost.action == "binary" && lost.reason > Reason::Python);
        let further = Vec::from_iter(further.map(|lost| (lost.version.clone(), lost.variant.clone())));
        rejected.retain(|lost| {
            let is_sibling =
                further.iter().any(|(version, variant)| lost.version == *version && lost.variant == *variant);
            lost.reason != Reason::Python || lost.action != "binary" || !is_sibling
        });
        let mut fitting = fitting.into_iter();
        let mut selected = fitting.next();
        let outranked: Vec<_> = selected
            .iter()
            .flat_map(|best| fitting.as_slice().iter().map(|other| self.outranked(best, other)))
            .collect();
        if let Some(best) = &mut selected {
            best.passed_over = self.passed_over(best, &outranked, &rejected);
            best.tools = self.tools_for(best);
        }
        let is_cuda = |choice: &Choice| choice.accelerator == Accelerator::Cuda;
        let passed_over = self.wanted[0] == Accelerator::Cuda && !selected.iter().any(is_cuda);
        let to_build =
            fitting.as_slice().iter().any(is_cuda).then(|| self.with_variant(VariantRequest::cuda()).quoted());
        let to_build =
            to_build.filter(|_| passed_over).map(|request| format!("{request} builds it for CUDA from source"));
        let (warnings, hints) = match &selected {
            Some(choice) => (self.warnings(choice), self.gpu_offer(choice).or(to_build).into_iter().collect()),
            None => (Vec::new(), self.next_steps(&rejected)),
        };
        let headline = format!("no build of {} fits this host ({})", self.request, self.situation.host);
        Resolution { selected, rejected, outranked, warnings, hints, headline }
    }

    /// Of the newest version's builds, the one that came closest speaks for it. A binary does before a source.
    fn passed_over(&self, best: &Choice, outranked: &[Outranked], rejected: &[Rejected]) -> Option<String> {
        let is_wanted = |version: &&Version| self.request.allows(version) && !version.is_prerelease();
        let newest = self.package.versions().into_iter().find(is_wanted)?;
        if self.package.version_rank(newest) <= self.package.version_rank(&best.version) {
            return None;
        }
        // Most versions have no R binding at all, so one that lacked only a tool says more.
        let rank = |version| self.package.version_rank(version);
        let lacks_tool = |lost: &&Rejected| lost.action == "binary" && lost.reason == Reason::Toolchain;
        if let Some(lost) = rejected.iter().filter(lacks_tool).max_by_key(|lost| rank(&lost.version))
            && best.r.is_some()
            && rank(&lost.version) > rank(&best.version)
        {
            return Some(format!("{} is newer, and was passed over: {}", lost.version, lost.detail));
        }
        let closest = rejected.iter().filter(|lost| lost.version == *newest);
        let closest =
            closest.max_by_key(|lost| (lost.action == "binary" && lost.reason > Reason::Variant, lost.reason));
        let fitting = outranked.iter().find(|lost| lost.version == *newest && lost.action == "binary");
        let why =
            fitting.map(|lost| lost.detail).or(closest.map(|lost| lost.detail.lines().next().unwrap_or_default()));
        Some(format!("{newest} is newer, and was passed over: {}", why.unwrap_or("it would have to be built")))
    }

    /// mlpkg fetches the others.
    fn tools_for(&self, choice: &Choice) -> Vec<String> {
        let mut tools = Vec::new();
        if let Action::Build(plan) = &choice.action {
            let recipe = &plan.route.recipe;
            if plan.compiler.path.is_some() {
                tools.push(plan.compiler.to_string());
            }
            let own_nvcc = plan.nvcc.iter().filter(|nvcc| nvcc.path.is_some());
            tools.extend(own_nvcc.map(|nvcc| format!("the CUDA toolkit {}", nvcc.version)));
            if recipe.uses_cmake() {
                tools.push("CMake or Python".to_owned());
            }
            if matches!(recipe.sources.first(), Some(Source::Git { .. })) {
                tools.push("git".to_owned());
            }
            tools.extend(recipe.programs.iter().map(ToString::to_string));
            if !recipe.libraries.is_empty() || !recipe.cuda_libraries.is_empty() {
                tools.push(Ecosystem::Conda.clients().to_owned());
            }
        }
        if matches!(choice.r, Some(RBinding::Source(_))) {
            let is_windows = self.situation.host.os == Os::Windows;
            tools.push(if is_windows { "Rtools" } else { "R's C++ compiler and make" }.to_owned());
        }
        tools
    }

    fn outranked(&self, best: &Choice, other: &Choice) -> Outranked {
        let detail = if other.action.name() != best.action.name() && matches!(other.action, Action::Build(_)) {
            "it would have to be built"
        } else if other.is_unverified() != best.is_unverified() {
            "compiling it or its binding is unverified"
        } else if other.accelerator != best.accelerator {
            "it uses a less preferred accelerator"
        } else if other.lacks_code() != best.lacks_code() {
            "it has no code that is known to run on this GPU"
        } else if other.needs_ptx() != best.needs_ptx() {
            "it has only PTX for this GPU"
        } else if other.compiles_binding() != best.compiles_binding() {
            "its R binding would have to be compiled"
        } else if other.version != best.version {
            if other.version.is_prerelease() { "it is a pre-release" } else { "it is an older version" }
        } else if best.variant.is_cpu_only() && !other.variant.is_cpu_only() {
            "it carries GPU code that is not wanted"
        } else if other.is_from_vendor() != best.is_from_vendor() {
            "the catalog has this release measured already"
        } else if self.outruns_driver(other) != self.outruns_driver(best) {
            "the kernels that it generates at run time need a newer driver"
        } else if other.variant.toolkit() != best.variant.toolkit() {
            "it is built with an older CUDA"
        } else if other.variant.rocm_version != best.variant.rocm_version {
            "it is built with an older ROCm"
        } else if self.cpu_features_used(other) != self.cpu_features_used(best) {
            "it uses less of this CPU's instructions"
        } else {
            "it is a looser match"
        };
        Outranked {
            version: other.version.clone(),
            variant: other.variant.clone(),
            action: other.action.name(),
            detail,
        }
    }

    fn warnings(&self, choice: &Choice) -> Vec<String> {
        let host = self.situation.host;
        let mut warnings = Vec::from_iter(choice.doubt.iter().chain(&choice.warnings).cloned());
        match choice.accelerator {
            Accelerator::Cuda if choice.gpus.is_empty() => warnings.push(
                "no GPU is visible, so this build was not checked against one; name the target, as in +cuda-sm61"
                    .to_owned(),
            ),
            Accelerator::OpenCl => {
                if self.wanted[0] == Accelerator::Cuda {
                    warnings.push(format!(
                        "no CUDA binary of {} fits, so the GPU will be used through OpenCL",
                        choice.name
                    ));
                }
                if host.opencl == Some(false) {
                    warnings.push("no OpenCL device was found; install your GPU vendor's OpenCL driver".to_owned());
                }
            }
            Accelerator::Rocm if choice.amd_gpus.is_empty() => warnings.push(
                "no AMD GPU is visible, so this build was not checked against one; name the target, as in --gpu gfx90a"
                    .to_owned(),
            ),
            Accelerator::Cpu | Accelerator::Cuda | Accelerator::Rocm => {}
        }
        if let Some(fault) = host.driver_fault.as_ref().filter(|_| choice.accelerator != Accelerator::Cuda) {
            warnings.push(format!("the NVIDIA driver is not working: {fault}"));
        }
        warnings
    }

    pub(super) fn with_variant(&self, variant: VariantRequest) -> Request {
        Request { variant, ..self.request.clone() }
    }

    fn gpu_offer(&self, choice: &Choice) -> Option<String> {
        let is_default = !self.request.variant.cpu && self.framework().is_none();
        if choice.accelerator != Accelerator::Cpu || !is_default || !self.package.offers_gpu() {
            return None;
        }
        if let Some(gpu) = self.situation.host.default_amd_gpus().first() {
            return Some(format!("no ROCm build of {} serves {gpu}, so this is for the CPU", choice.name));
        }
        let token = if self.package.offers().any(|(_, variant)| variant.cuda) { "cuda-sm86" } else { "opencl" };
        let request = self.with_variant(token.parse().ok()?).quoted();
        Some(format!(
            "no GPU is visible, so this is for the CPU; on a login node or in a container build, name the target's, as in {} or {request}",
            hint::option("gpu", "A100")
        ))
    }
}
