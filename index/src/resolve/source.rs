//! Rules on building from source: whether a route may run, and whether a toolchain exists for it.

use std::cmp::Reverse;

use super::{Action, Choice, Installed, Reason, Resolver, Verdict, gpu, platform};
use crate::{
    Accelerator, Compiler, CompilerFamily, Dotted, Ecosystem, Gpu, Nvcc, Os, Recipe, SourceRoute, Variant,
    cuda::{CudaVersion, Driver, Support, ToolkitOrigin},
    hint, text,
    toolchain::visual_studio,
};

/// Windows' `MAX_PATH`, which MSBuild keeps even where long paths are turned on.
const LONGEST_WINDOWS_PATH: usize = 259;
/// A build's own folder below the one that builds run in: `/work/` and a key, then a separator.
const WORK_FOLDER_LENGTH: usize = 19;
const INSTALL_NVCC: &str = "install that CUDA toolkit, and put its nvcc on PATH or in CUDACXX";

/// Whether an unverified route of this length is tried unasked. If it fails, little is lost.
pub(super) fn is_worth_trying(minutes: Option<u32>) -> bool {
    minutes.is_some_and(|minutes| minutes < 60)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BuildPolicy {
    #[default]
    Auto,
    Never,
    Always,
}

/// A route, and the compilers chosen for it.
#[derive(Debug, Clone)]
pub struct BuildPlan {
    pub route: SourceRoute,
    pub compiler: Compiler,
    pub nvcc: Option<Nvcc>,
}

impl Resolver<'_> {
    pub(super) fn source(&self, route: &SourceRoute, accelerator: Accelerator) -> Verdict<Choice> {
        let host = self.situation.host;
        let asked = &self.request.variant.named;
        platform::check_machine(Some(route.os), None, host)?;
        if accelerator == Accelerator::Cpu && !route.variant.is_cpu_only() {
            return Reason::Variant.because("it is a GPU build, and CPU is wanted");
        }
        let mut variant = route.variant.clone();
        if variant.cuda {
            (variant.cuda_major, variant.cuda_minor) = (asked.cuda_major, asked.cuda_minor);
        }
        self.check_variant(&variant, accelerator)?;
        if let Some(extra) = variant.features.difference(&asked.features).next() {
            return Reason::Variant.because(format!("it adds the feature `{extra}`, which was not asked for"));
        }
        if route.by_default_recipe
            && let Some(why) = self.package.yank_of(&route.version)
        {
            return Reason::Yanked.because(format!("it was withdrawn: {why}"));
        }
        platform::check_python(route.python.as_ref().and_then(|binding| binding.requires_python.as_ref()), host)?;
        platform::check_cpu(&route.recipe.cpu_features, host)?;
        let r = self.binding(&route.version, std::iter::empty())?;
        if let Some(environment) = self.situation.environment {
            environment.check(&self.package.name, &route.promise(&variant), &[])?;
        }
        if self.situation.build == BuildPolicy::Never {
            let never = hint::option("build", "never");
            return Reason::Toolchain.because(format!("it must be built, and {never} was given"));
        }

        let mut faults = self.machine_faults(&route.recipe);
        let mut compiler = self.situation.toolchain.compilers.first();
        let mut nvcc = None;
        if variant.cuda {
            let named: Vec<Gpu> = asked.sms.iter().copied().map(Gpu::from).collect();
            let targets = if named.is_empty() { &host.gpus } else { &named };
            variant.sms = targets.iter().map(|gpu| gpu.sm).collect();
            if let Some(oldest) = route.recipe.oldest_gpu
                && let Some(sm) = variant.sms.iter().find(|sm| **sm < oldest)
            {
                return Reason::GpuArch.because(format!("its kernels need {oldest} or newer, and this is {sm}"));
            }
            if targets.is_empty() {
                faults.push("no GPU is visible to build for; name one, as in +cuda-sm61".to_owned());
            }
            match self.choose_compilers(&route.recipe, &variant) {
                Ok(pair) => (compiler, nvcc) = (pair.0, Some(pair.1)),
                Err(found) => faults.extend(found),
            }
        }
        if self.situation.build == BuildPolicy::Auto && !route.verified && !is_worth_trying(route.recipe.minutes) {
            faults.push("this build is long, and unverified: it has never been run on the real source".to_owned());
        }
        let Some(compiler) = compiler.filter(|_| faults.is_empty()) else {
            let one_each = faults.iter().map(|fault| format!("\n* {fault}"));
            let listed = || format!("it cannot be built here:{}", one_each.collect::<String>());
            return Reason::Toolchain.because(if faults.len() == 1 { faults[0].clone() } else { listed() });
        };

        let mut fit = gpu::GpuFit::default();
        if let Some(nvcc) = nvcc {
            variant.set_toolkit(nvcc.version);
            fit = self
                .check_gpus(|gpus, driver| gpu::fit(&variant, gpu::Measured::default(), &[], gpus, driver, host.os))?;
        }
        let plan = BuildPlan { route: route.clone(), compiler: compiler.clone(), nvcc: nvcc.cloned() };
        Ok(Choice {
            name: self.package.name.clone(),
            version: route.version.clone(),
            driver_floors: gpu::driver_floors(&variant, &[], accelerator, host.os),
            variant,
            accelerator,
            gpus: fit.plans,
            amd_gpus: Vec::new(),
            action: Action::Build(Box::new(plan)),
            r,
            warnings: fit.warnings,
            doubt: fit.doubt,
            passed_over: None,
            tools: Vec::new(),
        })
    }

    /// Everything but CUDA that stands in the way of `recipe`.
    fn machine_faults(&self, recipe: &Recipe) -> Vec<String> {
        let toolchain = self.situation.toolchain;
        let is_windows = self.situation.host.os == Os::Windows;
        let folder = toolchain.folder.display().to_string();
        let mut faults = Vec::new();
        if toolchain.compilers.is_empty() {
            let cure = if is_windows { "install Visual Studio with its C++ tools" } else { "install g++, or set CXX" };
            faults.push(format!("it must be built, and no C++ compiler was found; {cure}"));
        }
        if let Some(found) = toolchain.only_cmake.as_ref().filter(|_| recipe.uses_cmake())
            && !found.iter().any(|version| recipe.cmake.as_ref().is_none_or(|range| version.satisfies(range)))
        {
            let range = recipe.cmake.iter().map(|range| format!(" {range}")).collect::<String>();
            let found = if found.is_empty() { "none".to_owned() } else { text::list(found) };
            faults.push(format!(
                "it needs CMake{range}, and this machine has {found}; another can be fetched only with Python and a network"
            ));
        }
        let missing = recipe.programs.iter().filter(|name| toolchain.missing_programs.contains(name.as_str()));
        faults.extend(missing.map(|name| format!("it needs `{name}` on PATH")));
        let from_conda: Vec<_> = recipe.libraries.iter().chain(&recipe.cuda_libraries).map(|pin| &pin.0).collect();
        if !from_conda.is_empty() && self.situation.missing_clients.contains(&Ecosystem::Conda) {
            let clients = Ecosystem::Conda.clients();
            faults.push(format!("it needs libraries from conda-forge; put {clients} on PATH"));
        }
        if let Some((needed, free)) = recipe.disk_gb.zip(toolchain.free_bytes)
            && u64::from(needed) << 30 > free
        {
            faults.push(format!(
                "it needs {needed} GB of disk, and {folder} has {:.1} GB free; make room, or set MLPKG_BUILD_DIR",
                free as f64 / f64::from(1 << 30)
            ));
        }
        let longest = recipe.longest_path.map(|own| own.saturating_add(folder.chars().count() + WORK_FOLDER_LENGTH));
        if let Some(longest) = longest.filter(|longest| is_windows && *longest > LONGEST_WINDOWS_PATH) {
            faults.push(format!(
                "under {folder} its paths reach {longest} characters, and Windows allows {LONGEST_WINDOWS_PATH}; set MLPKG_BUILD_DIR to a short folder such as C:\\b"
            ));
        }
        faults
    }

    /// The best nvcc with a host compiler that it accepts, or what is wrong with the pair that came closest.
    fn choose_compilers(&self, recipe: &Recipe, variant: &Variant) -> Result<(Option<&Compiler>, &Nvcc), Vec<String>> {
        let host = self.situation.host;
        let toolchain = self.situation.toolchain;
        let framework = self.framework();
        let followed = framework.and_then(|framework| Some((framework, framework.variant.as_ref()?)));
        if let Some((framework, built)) = followed.filter(|(_, built)| !built.cuda) {
            return Err(vec![format!(
                "it would follow {} {}+{built}, which has no CUDA",
                framework.name, framework.version
            )]);
        }
        let major = followed.and_then(|(_, built)| built.cuda_major);
        let driver = host.cuda_driver();
        // With other GPUs than the named ones this is a login node, and its driver says nothing of the target.
        let is_target = host.gpus.is_empty() || host.gpus.iter().any(|gpu| variant.sms.contains(&gpu.sm));
        let target_driver = driver.as_ref().filter(|_| is_target);

        let has_conda = !self.situation.missing_clients.contains(&Ecosystem::Conda);
        let offered = toolchain.nvcc.iter().filter(|nvcc| {
            (nvcc.path.is_some() || has_conda || recipe.origin_of_nvcc(nvcc.version) != ToolkitOrigin::CondaForge)
                && variant.allows_toolkit(nvcc.version)
                && major.is_none_or(|major| major == nvcc.version.major)
        });
        let of_framework = followed.and_then(|(_, built)| built.toolkit());
        let at_hand = toolchain.compilers.iter().filter(|compiler| compiler.path.is_some() || has_conda);
        let mut compilers = Vec::from_iter(at_hand.map(Some));
        if compilers.is_empty() {
            compilers.push(None);
        }
        let pairs = offered.flat_map(|nvcc| compilers.iter().map(move |compiler| (*compiler, nvcc)));
        let judged = pairs
            .map(|(compiler, nvcc)| (self.nvcc_faults(recipe, variant, compiler, nvcc, target_driver), compiler, nvcc));
        let best = judged.min_by_key(|(faults, compiler, nvcc)| {
            let outruns_driver = driver.as_ref().is_some_and(|driver| driver.support(nvcc.version) != Support::Full);
            let fetches_nvcc = nvcc.path.is_none();
            let fetches_gcc = compiler.is_some_and(|compiler| compiler.path.is_none());
            // Debian's is by far the largest download, and its CUDA the one that projects drop next.
            let is_last_resort = fetches_nvcc && nvcc.version.origin() == ToolkitOrigin::Debian;
            // The oldest major runs on the most drivers. The machine's own keep their order.
            let rank = (Some(nvcc.version) != of_framework, outruns_driver, nvcc.version.major, Reverse(nvcc.version));
            (faults.len(), fetches_nvcc, is_last_resort, fetches_gcc, fetches_nvcc.then_some(rank))
        });
        match best {
            Some((faults, compiler, nvcc)) if faults.is_empty() => Ok((compiler, nvcc)),
            Some((faults, ..)) => Err(faults),
            None => Err(vec![self.no_nvcc(variant, followed)]),
        }
    }

    fn nvcc_faults(
        &self,
        recipe: &Recipe,
        variant: &Variant,
        compiler: Option<&Compiler>,
        nvcc: &Nvcc,
        driver: Option<&Driver>,
    ) -> Vec<String> {
        let cuda = nvcc.version;
        let mut faults = Vec::new();
        if let Some(range) =
            recipe.nvcc.as_ref().filter(|range| !Dotted::new(&[cuda.major, cuda.minor]).satisfies(range))
        {
            faults.push(format!("the source needs CUDA {range}, which nvcc {cuda} is not; {INSTALL_NVCC}"));
        }
        let unknown = variant.sms.iter().filter(|sm| !cuda.compiles_for(**sm));
        faults.extend(unknown.map(|sm| format!("nvcc {cuda} cannot compile for {sm}")));
        faults.extend(compiler.and_then(|compiler| match compiler.family {
            CompilerFamily::Gcc => cuda.newest_gcc().filter(|newest| compiler.version.part(0) > *newest).map(|newest| {
                format!("nvcc {cuda} accepts gcc up to {newest}, and this is {compiler}; install g++-{newest}")
            }),
            CompilerFamily::Msvc => cuda.accepted_msvc().filter(|range| !range.contains(&compiler.msc_ver())).map(|range| {
                let ((year, _), newest) = (visual_studio(*range.end()), range.end());
                format!(
                    "nvcc {cuda} does not accept {compiler} (MSVC {}); it takes Visual Studio {year}, up to _MSC_VER {newest}",
                    compiler.version
                )
            }),
            CompilerFamily::Clang => None,
        }));
        let too_old =
            driver.and_then(|driver| gpu::check_driver(Some(cuda), &[], driver, self.situation.host.os).err());
        faults.extend(too_old.map(|objection| format!("what nvcc {cuda} builds would not run: {}", objection.detail)));
        faults
    }

    fn no_nvcc(&self, variant: &Variant, followed: Option<(&Installed, &Variant)>) -> String {
        let exact = variant.toolkit().filter(|_| variant.cuda_minor.is_some());
        if let Some(toolkit) = exact
            && let Some(sm) = variant.sms.iter().find(|sm| !toolkit.compiles_for(**sm))
        {
            return format!("nvcc {toolkit} cannot compile for {sm}");
        }
        let wanted =
            match (followed.and_then(|(framework, built)| Some((framework, built.cuda_major?))), variant.toolkit()) {
                (Some((framework, major)), _) => format!(" for CUDA {major}, to match {}", framework.name),
                (None, Some(toolkit)) if exact.is_some() => format!(" for CUDA {toolkit}"),
                (None, Some(toolkit)) => format!(" for CUDA {}", toolkit.major),
                (None, None) => String::new(),
            };
        let has_none = self.situation.toolchain.nvcc.iter().all(|nvcc| nvcc.path.is_none());
        let major = followed.and_then(|(_, built)| built.cuda_major).or(variant.cuda_major);
        let is_on_conda_forge = major.is_none_or(|major| major > CudaVersion::ON_DEBIAN.major);
        let cure = if has_none && is_on_conda_forge && self.situation.missing_clients.contains(&Ecosystem::Conda) {
            format!("with {} on PATH, mlpkg fetches one", Ecosystem::Conda.clients())
        } else {
            INSTALL_NVCC.to_owned()
        };
        format!("it needs an nvcc{wanted}, and none is at hand; {cure}")
    }
}
