//! Rules on building from source: whether a route may run, and whether a toolchain exists for it.

use super::{Action, Choice, Reason, Resolver, Verdict, gpu, platform};
use crate::{
    Accelerator, Dotted, Gpu, Os, SourceRoute, Variant,
    cuda::{CudaVersion, Driver},
    text,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum BuildPolicy {
    #[default]
    Auto,
    Never,
    Always,
}

/// The compilers that this machine has or can fetch.
#[derive(Debug, Clone, Default)]
pub struct Toolchain {
    pub gcc: Option<Dotted>,
    /// `_MSC_VER`
    pub msvc: Option<u32>,
    /// Best first.
    pub nvcc: Vec<CudaVersion>,
}

impl Resolver<'_> {
    pub(super) fn source(&self, route: &SourceRoute, accelerator: Accelerator) -> Verdict<Choice> {
        let host = self.situation.host;
        let asked = &self.request.variant.named;
        platform::check_machine(Some(route.os), None, host)?;
        if accelerator == Accelerator::Cpu && !route.variant.is_cpu_only() {
            return Reason::Variant.because("it is a GPU build, and CPU is wanted");
        }
        let mut variant = Variant { debug: asked.debug, ..route.variant.clone() };
        variant.features.extend(asked.features.intersection(&route.optional_features).cloned());
        if variant.cuda {
            (variant.cuda_major, variant.cuda_minor) = (asked.cuda_major, asked.cuda_minor);
        }
        self.check_variant(&variant, accelerator)?;
        platform::check_python(route.requires_python.as_ref(), host)?;
        match self.situation.build {
            BuildPolicy::Never => return Reason::Toolchain.because("it must be built, and --build never was given"),
            BuildPolicy::Auto if !route.verified => {
                return Reason::Toolchain.because(format!(
                    "this build is unverified: it has never been run on the real source. To try it: mlpkg install {} --build always",
                    self.request.quoted()
                ));
            }
            BuildPolicy::Auto | BuildPolicy::Always => {}
        }
        let Toolchain { gcc, msvc, .. } = self.situation.toolchain;
        let has_compiler = if host.os == Os::Windows { msvc.is_some() } else { gcc.is_some() };
        if !has_compiler {
            return Reason::Toolchain.because("it must be built, and no C++ compiler was found");
        }
        let (mut gpus, mut warnings) = Default::default();
        if variant.cuda {
            let named = asked.sms.iter().copied().map(Gpu::from).collect::<Vec<_>>();
            let (targets, driver) = if named.is_empty() { (&host.gpus, host.cuda_driver()) } else { (&named, None) };
            let nvcc = self.choose_nvcc(route, targets, driver.as_ref())?;
            variant.set_toolkit(nvcc);
            variant.sms = targets.iter().map(|gpu| gpu.sm).collect();
            (gpus, warnings) = self.check_gpus(|gpus, driver| gpu::fit(&variant, &[], &[], gpus, driver, host.os))?;
        }
        Ok(Choice {
            name: self.package.name.clone(),
            version: route.version.clone(),
            driver_floors: gpu::driver_floors(&variant, &[], accelerator, host.os),
            variant,
            accelerator,
            gpus,
            action: Action::Build(Box::new(route.clone())),
            warnings,
        })
    }

    fn choose_nvcc(&self, route: &SourceRoute, gpus: &[Gpu], driver: Option<&Driver>) -> Verdict<CudaVersion> {
        if gpus.is_empty() {
            return Reason::GpuArch.because("no GPU is visible to build for; name one, as in +cuda-sm61");
        }
        let (host, toolchain) = (self.situation.host, self.situation.toolchain);
        let objections = |nvcc: CudaVersion| {
            let mut found = Vec::new();
            if let Some(range) = &route.requires_nvcc
                && !Dotted::new(&[nvcc.major, nvcc.minor]).satisfies(range)
            {
                found.push(format!("the source needs CUDA {range}"));
            }
            found.extend(
                gpus.iter()
                    .filter(|gpu| !nvcc.compiles_for(gpu.sm))
                    .map(|gpu| format!("it cannot compile for {}", gpu.sm)),
            );
            if let Some((gcc, newest)) =
                toolchain.gcc.as_ref().zip(nvcc.newest_gcc()).filter(|(gcc, newest)| gcc.part(0) > *newest)
            {
                found.push(format!("it accepts gcc up to {newest}, and this is {gcc}"));
            }
            if let Some((msvc, range)) =
                toolchain.msvc.zip(nvcc.accepted_msvc()).filter(|(msvc, range)| !range.contains(msvc))
            {
                found.push(format!("it accepts MSVC up to {}, and this is {msvc}", range.end()));
            }
            found.extend(
                driver
                    .and_then(|driver| gpu::check_driver(Some(nvcc), &[], driver, host.os).err())
                    .map(|objection| objection.detail),
            );
            found
        };
        let offered = || toolchain.nvcc.iter().copied().filter(|nvcc| self.request.variant.named.allows_toolkit(*nvcc));
        match offered().min_by_key(|nvcc| objections(*nvcc).len()).map(|nvcc| (nvcc, objections(nvcc))) {
            Some((nvcc, objections)) if objections.is_empty() => Ok(nvcc),
            Some((nvcc, objections)) => {
                Reason::Toolchain.because(format!("nvcc {nvcc} will not do: {}", text::join(objections, "; ")))
            }
            None => Reason::Toolchain.because("it must be built, and no nvcc of the wanted CUDA version can be had"),
        }
    }
}
