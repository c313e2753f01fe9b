//! Rules on what the targets need beside the core: an R binding that loads in their R, and headers.

use super::{BuildPolicy, Objection, Reason, Resolver, Verdict, platform, source::is_worth_trying};
use crate::{
    Artifact, Facts, Host, RBinary, RBinding, RSource, Source, Version,
    hint::{self, Language},
    is_binding_of, platform_of_r, text,
};

const LIBR: &str = "libR.so";

/// The kinds of environment that one build must serve.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Needs {
    pub python: bool,
    /// For an R library: when to compile the binding.
    pub r: Option<BuildPolicy>,
    pub prefix: bool,
}

impl Needs {
    pub(super) fn is_only_r(self) -> bool {
        self.r.is_some() && !self.python && !self.prefix
    }
}

impl Resolver<'_> {
    fn for_python_instead(&self) -> String {
        if !self.package.has_python() {
            return format!("`{}` tells what it has", hint::Command::related("info", [&self.package.name]));
        }
        let place = [hint::option("python", "new-env"), hint::switch("create")];
        format!("to install it for Python: {}", hint::Command::related("install", [self.request]).into_place(place))
    }

    /// The R binding for a core of `version` with these facts, if one is needed.
    pub(super) fn binding<'f>(
        &self,
        version: &Version,
        core: impl Iterator<Item = &'f Facts>,
    ) -> Verdict<Option<RBinding>> {
        let name = &self.package.name;
        let needs = self.situation.needs;
        let host = self.situation.host;
        if needs.prefix && !self.package.suits_prefix() {
            let detail = format!("{name} has no C or C++ library for a prefix");
            return Reason::Variant.with_hint(detail, self.for_python_instead());
        }
        let Some(policy) = needs.r else { return Ok(None) };
        let Some(r) = &self.package.r else {
            return Reason::R.with_hint(format!("{name} has no R binding"), self.for_python_instead());
        };
        check_runtime("it", core, host)?;
        let binaries = r.binaries.iter().filter(|binary| binary.version == *version && policy != BuildPolicy::Always);
        let binaries =
            binaries.map(|binary| self.r_binary(binary).map(|()| RBinding::Binary(Box::new(binary.clone()))));
        let has_source =
            |source: &RSource| source.is_own || source.repositories.is_some() || !source.sources.is_empty();
        let sources = r.sources.iter().filter(|source| source.serves(version) && has_source(source));
        let sources = sources.map(|source| self.r_source(source, version, policy).map(RBinding::Source));
        let mut objections = Vec::new();
        for verdict in binaries.chain(sources) {
            match verdict {
                Ok(binding) => return Ok(Some(binding)),
                Err(objection) => objections.push(objection),
            }
        }
        if objections.is_empty() {
            let kind = if policy == BuildPolicy::Always { "source for an R binding" } else { "R binding" };
            return Reason::R.because(format!("this version has no {kind}"));
        }
        let detail = text::join(objections.iter().map(|objection| &objection.detail), "; ");
        let reason = objections.iter().map(|objection| objection.reason).max().unwrap_or(Reason::R);
        let hints: Vec<_> = objections.into_iter().filter_map(|objection| objection.hint).collect();
        Err(Objection { reason, detail, hint: (!hints.is_empty()).then(|| hints.join("\nor ")) })
    }

    fn r_binary(&self, binary: &RBinary) -> Verdict {
        let host = self.situation.host;
        let of_r = host.r_platform.as_ref().and_then(|platform| platform_of_r(platform).arch);
        let r_host = Host { arch: of_r.unwrap_or_else(|| host.arch.clone()), ..host.clone() };
        if platform::check_machine(binary.platform.os, binary.platform.arch.as_ref(), &r_host).is_err() {
            return Reason::R.because(format!("the prebuilt R binding is for {}", binary.platform));
        }
        if let Some(found) = host.r.as_ref().filter(|found| !found.satisfies(&binary.requires_r)) {
            let wanted = binary.requires_r.to_string().replace("==", "").replace(".*", "");
            let how =
                if hint::language() == Language::R { "" } else { ": put it first on PATH, or name it with --rscript" };
            return Reason::R.with_hint(
                format!("the prebuilt R binding is for R {wanted}, and this is R {found}"),
                format!("use R {wanted}{how}"),
            );
        }
        if binary.facts.needs.contains(LIBR) && host.r_shared == Some(false) {
            return Reason::R.because(format!("the prebuilt R binding needs {LIBR}, and this R was built without it"));
        }
        if let Some((floor, found)) = binary.facts.glibc.as_ref().zip(host.glibc.as_ref()).filter(|(a, b)| a > b) {
            return Reason::R.because(format!("the prebuilt R binding needs glibc {floor}, and the host has {found}"));
        }
        if binary.facts.glibc.is_some() && host.musl.is_some() {
            return Reason::R.because("the prebuilt R binding needs glibc, and the host has musl");
        }
        check_runtime("the prebuilt R binding", std::iter::once(&binary.facts), host)?;
        self.situation.check_reach(&binary.artifacts)
    }

    /// Returns it as it is for a core of `version`.
    fn r_source(&self, source: &RSource, version: &Version, policy: BuildPolicy) -> Verdict<RSource> {
        if let Some((range, found)) = source.requires_r.as_ref().zip(self.situation.host.r.as_ref())
            && !found.satisfies(range)
        {
            return Reason::R.because(format!("the R binding's source needs R {range}, and this is R {found}"));
        }
        if policy == BuildPolicy::Never {
            let never = hint::option("build", "never");
            return Reason::R.because(format!("the R binding must be compiled, and {never} was given"));
        }
        let archive = |source: &Source| match source {
            Source::Archive(archive) => Some(archive.clone()),
            Source::Git { .. } => None,
        };
        if let Some(archives) = source.sources.iter().map(archive).collect::<Option<Vec<Artifact>>>()
            && !archives.is_empty()
        {
            self.situation.check_reach(&archives)?;
        }
        let mut verified = source.verified && source.version == *version;
        if source.repositories.is_some() {
            match &self.situation.toolchain.r_sources {
                Some(offered) if offered.iter().any(|own| is_binding_of(own, version)) => {}
                Some(_) => {
                    return Reason::R.with_hint(
                        "R's repositories have no source package of this version".to_owned(),
                        "set options(repos = …) to a CRAN mirror that this machine reaches",
                    );
                }
                // Or else it would be preferred, though they may well lack it.
                None => verified = false,
            }
        }
        if policy == BuildPolicy::Auto && !verified && !is_worth_trying(source.minutes) {
            return Reason::R
                .because("compiling the R binding is unverified: that has never been run on the real source");
        }
        Ok(RSource { version: version.clone(), verified, ..source.clone() })
    }
}

fn check_runtime<'f>(subject: &str, facts: impl Iterator<Item = &'f Facts>, host: &Host) -> Verdict {
    match facts.filter_map(|facts| facts.glibcxx.as_ref()).max().zip(host.r_glibcxx.as_ref()) {
        Some((floor, found)) if floor > found => Reason::R.with_hint(
            format!("{subject} needs a libstdc++ with GLIBCXX_{floor}, and the one that this R loads has {found}"),
            "use an R with a newer C++ runtime, such as conda-forge's r-base",
        ),
        _ => Ok(()),
    }
}
