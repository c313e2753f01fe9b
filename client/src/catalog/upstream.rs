//! Finds and measures all wheels of one version on PyPI, and the NVIDIA libraries that they need.

use std::collections::BTreeMap;

use mlpkg_index::{
    Artifact, ClosureRule, Component, Context, Distribution, Dotted, Error, ErrorKind, Host, LibraryRule, Name, Native,
    Os, Package, Platform, Release, Result, Sha256, Source, Upstream, Version, WheelName, cuda::CudaVersion, text,
};
use mlpkg_inspect::{summarize, variant_of};
use mlpkg_sources::uv::{Listed, Query, Uv};
use mlpkg_system::{files::matches_any, parallel, python::foreign};

use super::{
    Measurer,
    measure::{describe_libraries, read_wheel},
};

/// The minors of Python 3 that wheels are looked for from.
const PYTHONS: std::ops::RangeInclusive<u32> = 8..=20;
/// The wheel that is measured is for this one, where there is such a wheel.
const USUAL_PYTHON: u32 = 12;

pub(super) struct Follower<'a> {
    pub(super) measurer: &'a Measurer<'a>,
    pub(super) uv: Uv<'a>,
    pub(super) rules: &'a Upstream,
}

/// One wheel for several Pythons. The first is the one to measure.
type Siblings = Vec<(WheelName, Artifact)>;

fn host_for(platform: &Platform, python: u32) -> Result<Host> {
    let arch = platform.arch.clone().map_or_else(|| "x86_64".parse(), Ok)?;
    Ok(Host { python: Some(Dotted::new(&[3, python])), ..Host::bare(platform.os.unwrap_or(Os::Linux), arch) })
}

/// The Python that a wheel is for, as near to the usual one as can be.
fn python_of(name: &WheelName) -> Result<Host> {
    let mut minors = Vec::from_iter(PYTHONS);
    minors.sort_by_key(|minor| minor.abs_diff(USUAL_PYTHON));
    let hosts = minors.into_iter().map(|minor| host_for(&name.platform()?, minor)).collect::<Result<Vec<_>>>()?;
    hosts
        .iter()
        .find(|host| name.may_suit(host))
        .or(hosts.last())
        .cloned()
        .ok_or_else(|| Error::failed("no Python is known"))
}

pub(super) fn by_platform(listed: &Listed) -> Vec<Siblings> {
    let mut groups = BTreeMap::<Vec<String>, Siblings>::new();
    for (name, file) in listed.named_wheels().filter(|(name, _)| name.platform().is_ok()) {
        let is_rebuilt = listed.named_wheels().any(|(other, _)| {
            (&other.python_tags, &other.platform_tags) == (&name.python_tags, &name.platform_tags)
                && other.build > name.build
        });
        groups.entry(name.platform_tags.clone()).or_default().extend((!is_rebuilt).then(|| (name, file.clone())));
    }
    let distance = |name: &WheelName| python_of(name).ok()?.python.map(|python| python.part(1).abs_diff(USUAL_PYTHON));
    for group in groups.values_mut() {
        group.sort_by_key(|(name, _)| (distance(name), name.python_tags.clone()));
    }
    groups.into_values().collect()
}

/// uv lists the wheels from one Python on, and refuses one that the release has dropped.
pub(super) fn list(uv: &Uv<'_>, name: &Name, version: &Version) -> Result<Option<Listed>> {
    for minor in PYTHONS {
        let query = Query {
            requirements: vec![format!("{name}=={version}")],
            no_deps: true,
            host: Some(host_for(&Platform::default(), minor)?),
            is_universal: true,
            ..Query::default()
        };
        if let Some(mut listed) = uv.compile(&query)?.found() {
            return Ok(listed.pop());
        }
    }
    Ok(None)
}

impl Follower<'_> {
    /// Adds the releases of `version` to `package`.
    pub(super) fn add(&self, package: &mut Package, version: &Version) -> Result<()> {
        let first = package.releases.len();
        for distribution in &self.rules.distributions {
            let Some(listed) = list(&self.uv, &distribution.name, version)? else { continue };
            let groups = by_platform(&listed);
            let left_out =
                self.rules.python.iter().flat_map(|binding| binding.opened_on_use.clone()).collect::<Vec<_>>();
            let measured = parallel::map(&groups, |group| {
                self.measurer.wheel(&group[0].1, &left_out, |wheel| Some(variant_of(&wheel.binaries)))
            })?;
            for (mut release, group) in measured.into_iter().zip(groups) {
                // Where the PTX leaves a choice, the later toolkit asks more of the driver, and so is the safe one.
                let toolkit = release.variant.toolkit().filter(|_| release.variant.cuda_minor.is_some());
                if let Some(toolkit) = toolkit {
                    release.variant.set_toolkit(toolkit.newest_of_its_ptx());
                }
                self.add_closures(package, &mut release, distribution, &python_of(&group[0].0)?)?;
                release.facts.needs.retain(|library| !matches_any(&left_out, library));
                release
                    .facts
                    .kernels
                    .retain(|file| self.rules.deciding.is_empty() || matches_any(&self.rules.deciding, &file.file));
                complete(self.rules, &mut release);
                if package.releases.iter().all(|earlier| !earlier.fills_slot_of(&release)) {
                    let siblings = group[1..]
                        .iter()
                        .map(|(name, file)| release.sibling(name.python_tags.clone(), vec![file.clone()]));
                    package.releases.extend(std::iter::once(release.clone()).chain(siblings));
                }
            }
            if let Some(source) = listed.source {
                add_header_source(package, version, source)?;
            }
        }
        if package.releases.len() == first {
            let names = text::join(self.rules.distributions.iter().map(|one| &one.name), " or ");
            return Err(Error::nothing_fits(format!("the index has no wheel of {names} {version}"))
                .hint("give the whole version, as pip lists it"));
        }
        Ok(())
    }

    fn rule_for(&self, name: &Name) -> Option<&LibraryRule> {
        let patterns =
            self.rules.libraries.iter().flat_map(|rule| rule.distributions.iter().map(move |pattern| (pattern, rule)));
        let matching = patterns.filter(|(pattern, _)| matches_any(std::slice::from_ref(pattern), name.as_str()));
        matching.max_by_key(|(pattern, _)| pattern.len()).map(|(_, rule)| rule)
    }

    fn add_closures(
        &self,
        package: &mut Package,
        release: &mut Release,
        distribution: &Distribution,
        host: &Host,
    ) -> Result<()> {
        let is_cuda = release.variant.cuda;
        let is_exact = self.rules.python.as_ref().is_some_and(|own| own.exact_libraries);
        for rule in distribution.closures.iter().filter(|_| is_cuda) {
            let failure = || {
                format!(
                    "cannot find the libraries of {} {} for {}",
                    distribution.name, release.version, release.platform
                )
            };
            let libraries = match self.libraries(release, rule, host) {
                // NVIDIA has no wheels of some toolkits for some platforms.
                Err(error) if error.kind == ErrorKind::NothingFits && !is_exact => {
                    self.measurer.downloader.sources.reporter.warn(&format!("{}; that closure is left out", failure()));
                    continue;
                }
                libraries => libraries.context(failure)?,
            };
            let teller = libraries.iter().find(|(_, rule)| rule.tells_toolkit);
            let toolkit = teller.map(|(listed, _)| listed.version.parse::<CudaVersion>()).transpose()?;
            if is_exact && let Some(toolkit) = toolkit {
                release.variant.set_toolkit(toolkit);
            }
            let components = parallel::map(&libraries, |(listed, rule)| {
                self.component(listed, rule, host, toolkit.or(release.variant.toolkit()))
            })?;
            let closure = Vec::from_iter(components.iter().map(|(hash, _)| *hash));
            package.components.extend(components);
            release.closures.extend((!closure.is_empty() && !release.closures.contains(&closure)).then_some(closure));
        }
        Ok(())
    }

    fn libraries(&self, release: &Release, rule: &ClosureRule, host: &Host) -> Result<Vec<(Listed, &LibraryRule)>> {
        let declared = release.python.iter().flat_map(|binding| &binding.requires);
        let wanted = foreign::active(host, &Vec::from_iter(declared.chain(&rule.requires).cloned()))?;
        let query = Query {
            requirements: wanted.iter().map(ToString::to_string).collect(),
            constraints: rule.constraints.iter().map(ToString::to_string).collect(),
            wheels_only: [":all:".to_owned()].into(),
            host: Some(host.clone()),
            ..Query::default()
        };
        let listed = self.uv.compile(&query)?.or_error()?;
        Ok(listed.into_iter().filter_map(|listed| self.rule_for(&listed.name).map(|rule| (listed, rule))).collect())
    }

    fn component(
        &self,
        listed: &Listed,
        rule: &LibraryRule,
        host: &Host,
        toolkit: Option<CudaVersion>,
    ) -> Result<(Sha256, Component)> {
        let artifact = listed
            .wheel_for(host)
            .ok_or_else(|| Error::nothing_fits(format!("{} has no wheel for {host}", listed.name)))?;
        let mut component = self.measurer.remembered(artifact, (&rule.deciding, rule.quorum), |artifact, path| {
            let binaries = read_wheel(path)?.binaries;
            let floor = artifact.file.as_str().parse::<WheelName>()?.platform()?.glibc;
            let mut component = Component::new(listed.name.clone(), listed.version.parse()?, artifact);
            // The others include plugins, for networks and file systems that few machines have.
            component.facts = summarize(&Vec::from_iter(
                binaries.iter().filter(|(path, _)| matches_any(&rule.deciding, path)).cloned(),
            ));
            component.facts.glibc = component.facts.glibc.max(floor);
            describe_libraries(&mut component, &binaries, &rule.deciding, rule.quorum).map(|()| component)
        })?;
        // One wheel may serve several toolkits of a major.
        let own = (rule.compiles_kernels || rule.tells_toolkit).then(|| listed.version.parse()).transpose()?;
        component.cuda = own.or(toolkit.map(|toolkit| CudaVersion::new(toolkit.major, 0)));
        let licence = rule.licence.clone();
        let compiles_kernels = rule.compiles_kernels;
        Ok((artifact.sha256, Component { licence, compiles_kernels, is_distribution: true, ..component }))
    }
}

/// Adds what only the spec knows.
pub(super) fn complete(rules: &Upstream, release: &mut Release) {
    if let (Some(binding), Some(own)) = (&mut release.python, &rules.python) {
        binding.adopt(own, &release.version);
    }
    let is_tried = release.platform.os == Some(Os::Linux)
        && release.platform.arch.as_ref().is_some_and(|arch| arch.as_str() == "x86_64");
    let unverified = match release.variant.cuda && !rules.run_on_gpu.contains(&release.build()) {
        _ if !is_tried => Some("never installed on this platform"),
        true => Some("never run on a GPU"),
        false => None,
    };
    (release.licence, release.unverified) = (rules.licence.clone(), unverified.map(str::to_owned));
}

/// A prefix takes the headers that no wheel has from the source archive of the same version.
pub(super) fn add_header_source(package: &mut Package, version: &Version, source: Artifact) -> Result<()> {
    let native = Native::merge(&package.native, version, |_| false)?;
    if native.sources.is_empty() && native.headers.iter().any(|headers| !headers.in_wheel) {
        let versions = Some(format!("=={version}").parse()?);
        package.native.push(Native { versions, sources: vec![Source::Archive(source)], ..Native::default() });
    }
    Ok(())
}
