//! Holds a wheel that has no record to the same rules as a build that has one.

use super::{Objection, Reason, Verdict, amd, gpu, platform};
use crate::{Host, NativeCode, Part, Variant, cuda::CudaVersion, deciding};

#[derive(Debug, Clone, PartialEq)]
pub enum Fit {
    /// With notes.
    Runs(Vec<String>),
    WillNotRun(Reason, String),
    /// With the whole sentence that says why.
    CannotTell(String),
}

impl Fit {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::WillNotRun(..))
    }
}

impl Reason {
    /// Whether a wheel that is refused for it does not even load.
    pub fn is_fatal(self) -> bool {
        matches!(self, Self::Libc | Self::CpuFeature)
    }
}

impl NativeCode {
    /// `framework` is the CUDA of the framework that it is installed with.
    pub fn fit(&self, host: &Host, framework: Option<CudaVersion>) -> Fit {
        let offered = self.alternatives.iter().map(|(own, _)| *own);
        let nearest = framework.and_then(|wanted| deciding::nearest_alternative(offered, wanted));
        let mut parts = self.alternatives.iter();
        let alternative = match nearest {
            Some(nearest) => parts.find(|(own, _)| *own == nearest),
            // With none of the framework's major, it is taken to pick one that runs.
            None => parts.find(|(_, part)| part.fit(host).is_ok()).or(self.alternatives.first()),
        };
        let mut notes = Vec::new();
        let mut doubt =
            self.unreadable.first().map(|file| format!("cannot tell whether it runs, as {file} cannot be read"));
        for part in std::iter::once(&self.core).chain(alternative.map(|(_, part)| part)) {
            match part.fit(host) {
                Ok(fit) => {
                    notes.extend(fit.warnings);
                    doubt = doubt.or(fit.doubt);
                }
                Err(Objection { reason, detail, .. }) => return Fit::WillNotRun(reason, detail),
            }
        }
        if let Err(Objection { reason, detail, .. }) = amd::fit(&self.amd_kernels, host.default_amd_gpus()) {
            return Fit::WillNotRun(reason, detail);
        }
        doubt.map_or(Fit::Runs(notes), Fit::CannotTell)
    }
}

impl Part {
    fn fit(&self, host: &Host) -> Verdict<gpu::GpuFit> {
        platform::check_libc(&Default::default(), std::iter::once(&self.facts), host)?;
        platform::check_cpu(&self.cpu_features, host)?;
        if host.gpus.is_empty() || (self.facts.kernels.is_empty() && self.toolkit.is_none()) {
            return Ok(gpu::GpuFit::default());
        }
        let mut variant = Variant { cuda: true, ..Variant::default() };
        if let Some(toolkit) = self.toolkit {
            variant.set_toolkit(toolkit);
        }
        let measured = gpu::Measured { files: &self.facts.kernels, are_picked: false };
        gpu::fit(&variant, measured, &[], &host.gpus, host.cuda_driver().as_ref(), host.os)
    }
}
