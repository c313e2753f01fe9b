//! What to try where nothing fits. A request is offered only once it has been seen to resolve.

use std::collections::BTreeSet;

use super::{Action, BuildPolicy, Choice, Needs, Reason, Rejected, Resolver, Situation};
use crate::{
    Accelerator, Request, Variant, VariantRequest,
    hint::{self, Command},
    text,
};

impl Resolver<'_> {
    pub(super) fn next_steps(&self, rejected: &[Rejected]) -> Vec<String> {
        let name = &self.package.name;
        if rejected.is_empty() {
            return vec![format!("{name} has these versions: {}", text::list(self.package.versions()))];
        }
        let met = |reason| rejected.iter().any(|rejected| rejected.reason == reason);
        let mut hints = Vec::from_iter(self.long_build().or_else(|| self.other_variant()));
        hints.extend(self.other_version());
        if met(Reason::GpuArch) && self.situation.host.gpus.iter().any(|gpu| gpu.sm.is_tegra()) {
            hints.push(
                "a Jetson runs only wheels made for its JetPack: get NVIDIA's, and give --find-links their directory"
                    .to_owned(),
            );
        }
        if met(Reason::Driver) {
            let repair = if self.situation.host.driver_fault.is_some() { "repair" } else { "upgrade" };
            hints.push(format!("{repair} the NVIDIA driver; `{}` shows what was found", Command::new("host", [""; 0])));
        }
        hints.extend(rejected.iter().filter_map(|rejected| rejected.hint.clone()).collect::<BTreeSet<_>>());
        let new_python = [hint::option("python", "new-env"), hint::switch("create")];
        if met(Reason::Python) {
            hints.push(format!("use another Python: {} picks one from PATH that fits", text::join(&new_python, " ")));
        }
        if met(Reason::Dependency) {
            let command = Command::related("install", [self.request]).with(new_python);
            hints.push(format!("use a separate environment: {command}"));
        }
        let has_binary = rejected.iter().any(|lost| lost.action == "binary" && lost.reason > Reason::Variant);
        if !has_binary && self.package.sources.iter().any(|route| !route.recipe.built.is_empty()) {
            hints.push(format!("if you have built {name} yourself, give that directory to {}", hint::name_of("from")));
        }
        if self.wanted != [Accelerator::Cpu] {
            let request = self.with_variant(VariantRequest { cpu: true, ..VariantRequest::default() });
            if self.first_fit(&request, self.situation).is_some() {
                hints.push(format!("to run on the CPU instead: {}", Command::again(request)));
            }
        }
        if hints.is_empty() {
            hints.push(format!("`{}` lists its builds", Command::new("info", [name])));
        }
        hints
    }

    fn first_fit(&self, request: &Request, situation: Situation<'_>) -> Option<Choice> {
        super::fitting(request, self.package, situation).into_iter().next()
    }

    /// The same request, where it is refused only as it is long and unverified.
    fn long_build(&self) -> Option<String> {
        if self.situation.build != BuildPolicy::Auto {
            return None;
        }
        let needs = Needs { r: self.situation.needs.r.and(Some(BuildPolicy::Always)), ..self.situation.needs };
        let choice = self.first_fit(self.request, Situation { build: BuildPolicy::Always, needs, ..self.situation })?;
        let time = match &choice.action {
            Action::Build(plan) => plan.route.recipe.minutes.map(|minutes| format!(", in about {minutes} minutes")),
            Action::Binary { .. } => None,
        };
        let command = Command::again(self.request).with([hint::option("build", "always")]);
        Some(format!("to try that build{}: {command}", time.unwrap_or_default()))
    }

    /// A binary that only the request's range rules out.
    fn other_version(&self) -> Option<String> {
        self.request.version.as_ref()?;
        let any = Request { version: None, ..self.request.clone() };
        let choice = self.first_fit(&any, Situation { build: BuildPolicy::Never, ..self.situation })?;
        let request = Request { version: Some(choice.version.to_string().parse().ok()?), ..any };
        Some(format!("{} fits: {}", choice.build(), Command::again(request)))
    }

    /// With any CUDA, with the features of a route, or through OpenCL.
    fn other_variant(&self) -> Option<String> {
        let asked = &self.request.variant;
        let mut variants = Vec::new();
        if asked.named.cuda_major.is_some() {
            variants.push(Variant { cuda_major: None, cuda_minor: None, ..asked.named.clone() });
        }
        for route in self.package.sources.iter().filter(|route| route.os == self.situation.host.os) {
            let features = &route.variant.features;
            if features.is_superset(&asked.named.features) && *features != asked.named.features {
                variants.push(Variant { features: features.clone(), ..asked.named.clone() });
            }
        }
        if asked.named.cuda && self.package.offers().any(|(_, variant)| variant.opencl) {
            variants.push(Variant { opencl: true, ..Variant::default() });
        }
        variants.into_iter().find_map(|named| {
            let request = self.with_variant(VariantRequest { named, ..asked.clone() });
            let choice = self.first_fit(&request, self.situation)?;
            Some(format!("{} fits: {}", choice.build(), Command::again(request)))
        })
    }
}
