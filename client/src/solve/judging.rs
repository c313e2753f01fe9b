//! Judges the wheels of a set that have no record: each on the host, beside its framework, and beside the others.

use std::collections::BTreeSet;

use mlpkg_index::{
    Artifact, Error, Name, Result, Sha256, catalog,
    cuda::{self, CudaVersion},
    overlap::{self, CodeFiles, Overlap},
    requirement,
    resolve::{Fit, NativeCode, Part, Reason},
    text,
};
use mlpkg_sources::MetadataWheel;

use super::{
    assemble, explain,
    lessons::{Lessons, Misfit},
    offer::{Offer, Tier},
    picks::{Pick, Picks},
    problem::Scope,
    query::{self, Round},
    solution::DependencyFile,
    solver::Solver,
};
use crate::wheel_facts::{self, WheelFacts};

/// How many releases of one package are passed over, and how many bytes of all.
const MAX_MISFITS: (usize, u64) = (12, 8 << 30);

struct Wheel<'a> {
    name: &'a Name,
    version: String,
    /// `None` for one that is installed.
    file: Option<Artifact>,
    facts: WheelFacts,
}

pub(super) struct Judging<'a, 's> {
    pub(super) solver: &'a Solver<'s>,
    pub(super) round: &'a Round<'a>,
    pub(super) picks: &'a Picks,
    pub(super) learned: &'a mut Lessons,
    pub(super) warnings: Vec<String>,
}

impl<'a> Judging<'a, '_> {
    /// Returns the warnings. They count only if nothing was learned.
    pub(super) fn run(mut self) -> Result<Vec<String>> {
        let roots = self.round.roots;
        let mut wheels = Vec::new();
        // The named ones go first, as stepping back from one of those changes the rest, and so its downloads.
        for are_named in [true, false] {
            let batch = self.measure(|name| roots.names_ordinary(name) == are_named)?;
            for wheel in &batch {
                if !self.check_framework(wheel)? {
                    self.check_host(wheel)?;
                }
            }
            if !self.learned.is_empty() {
                return Ok(Vec::new());
            }
            wheels.extend(batch);
        }
        self.check_overlaps(&wheels)?;
        Ok(self.warnings)
    }

    fn measure(&mut self, is_wanted: impl Fn(&Name) -> bool) -> Result<Vec<Wheel<'a>>> {
        let Self { solver, round, picks, .. } = *self;
        let problem = round.problem;
        let mut wheels = Vec::new();
        let mut files = Vec::new();
        for (name, pick) in picks.iter().filter(|(name, _)| is_wanted(name)) {
            match pick {
                Pick::Installed(version) => {
                    let Some(found) = problem.site.and_then(|site| site.find(name)) else { continue };
                    let facts = wheel_facts::of_installed(solver.sources.cache()?, found, &problem.host)?;
                    wheels.push(Wheel { name, version: version.clone(), file: None, facts });
                }
                // One of a build's closure was judged with that build.
                Pick::Listed(listed) if assemble::library_file(round, picks, name, &listed.version).is_none() => {
                    if let DependencyFile::Wheel(file) = assemble::file_of(solver, round, picks, listed)? {
                        files.push((name, &listed.version, file));
                    }
                }
                _ => {}
            }
        }
        if files.is_empty() {
            return Ok(wheels);
        }
        if problem.scope != Scope::Whole {
            let cache = solver.sources.cache()?;
            let unknown =
                files.extract_if(.., |(.., file)| wheel_facts::recall(cache, file.sha256, &problem.host).is_none());
            let native = text::list(
                unknown.filter(|(.., file)| !file.file.as_str().ends_with("-any.whl")).map(|(name, ..)| name),
            );
            if !native.is_empty() {
                self.warnings.push(format!("cannot tell whether these run, as `resolve` downloads nothing: {native}"));
            }
        }
        let named = Vec::from_iter(files.iter().map(|(name, _, file)| (*name, file)));
        let measured = wheel_facts::of_wheels(solver.uv()?, &named, &problem.host)?;
        for ((name, version, file), facts) in files.into_iter().zip(measured) {
            wheels.push(Wheel { name, version: version.clone(), file: Some(file), facts });
        }
        Ok(wheels)
    }

    /// The build in the set that `wheel` goes with: one that it requires, or else any for CUDA.
    fn framework_of(&self, wheel: &Wheel<'_>) -> Option<(&'a Offer, CudaVersion)> {
        let with_toolkit = |offer: &'a Offer| Some((offer, offer.as_installed().variant?.toolkit()?));
        let is_required = |name: &Name| {
            wheel
                .facts
                .requires
                .iter()
                .flat_map(|line| requirement::parse(line))
                .any(|one| Name::from(&one.name) == *name)
        };
        // One that has CUDA linked in statically sets no major for the process.
        let is_linked = |offer: &&Offer| {
            let names_toolkit = |library: &String| cuda::toolkit_of_library(library).is_some();
            is_required(&offer.wheel.name)
                || offer.choice().is_none_or(|choice| choice.release().facts.needs.iter().any(names_toolkit))
        };
        let builds = self.round.chosen(self.picks).filter(is_linked).filter_map(with_toolkit);
        builds.min_by_key(|(offer, _)| !is_required(&offer.wheel.name))
    }

    /// Returns whether it is linked to another CUDA major than its framework. That rules out the pair, and neither alone.
    fn check_framework(&mut self, wheel: &Wheel<'_>) -> Result<bool> {
        let Some((major, library)) = wheel.facts.code.linked_major() else { return Ok(false) };
        let Some((framework, toolkit)) = self.framework_of(wheel) else { return Ok(false) };
        // NVIDIA's wheels of two majors can share an environment, unless their files clash.
        let runtime = cuda::NvidiaLibrary::of(library).and_then(|library| library.wheel(major));
        let brings_its_own = wheel.name.as_str().starts_with("nvidia-")
            || self.picks.keys().any(|name| Some(name.as_str()) == runtime.as_deref());
        if toolkit.major == major || brings_its_own || self.round.lessons.tolerated.contains(wheel.name) {
            return Ok(false);
        }
        let name = &framework.wheel.name;
        let why = format!(
            "it needs {library} of CUDA {major}, and {name} {} is for CUDA {}",
            framework.public_version(),
            toolkit.major
        );
        let offers = &self.round.candidates[name].offers;
        let is_of_major = |offer: &&Offer| offer.as_installed().cuda_major == Some(major);
        let suitable = BTreeSet::from_iter(offers.iter().filter(is_of_major).map(Offer::public_version));
        let is_tied = |tie: &MetadataWheel| tie.name == *wheel.name && tie.version.to_string() == wheel.version;
        if suitable.is_empty() || wheel.file.is_none() || self.round.lessons.ties.iter().any(is_tied) {
            self.pass_over(wheel, Reason::Dependency, why)?;
            return Ok(true);
        }
        let mut lines = wheel.facts.requires.clone();
        lines.push(query::within(name, &suitable, &self.round.candidates[name].found.package));
        let requires = lines.iter().map(|line| requirement::parse(line)).collect::<Result<_>>()?;
        self.learned.ties.push(MetadataWheel { name: wheel.name.clone(), version: wheel.version.parse()?, requires });
        Ok(true)
    }

    fn check_host(&mut self, wheel: &Wheel<'_>) -> Result<()> {
        let title = format!("{} {}", wheel.name, wheel.version);
        let is_named = self.round.roots.names_ordinary(wheel.name);
        let toolkit = if wheel.facts.code.alternatives.is_empty() {
            None
        } else {
            self.framework_of(wheel).map(|(_, toolkit)| toolkit)
        };
        match wheel.facts.code.fit(&self.round.problem.host, toolkit) {
            Fit::Runs(notes) if is_named => {
                self.warnings.extend(notes.iter().map(|note| format!("{title}: {note}")));
                let unreadable = wheel.facts.unreadable.first();
                self.warnings
                    .extend(unreadable.map(|file| format!("cannot tell whether {title} runs: {file} cannot be read")));
            }
            Fit::Runs(_) => {}
            Fit::WillNotRun(_, why) if self.round.lessons.tolerated.contains(wheel.name) => {
                self.warnings.push(format!("{title} will not use the GPU, and no release that would was found: {why}"));
            }
            Fit::WillNotRun(reason, why) => self.pass_over(wheel, reason, why)?,
        }
        Ok(())
    }

    /// A dependency that only lacks the GPU gives way to an older release of its own, and never holds a request back.
    fn pass_over(&mut self, wheel: &Wheel<'_>, reason: Reason, why: String) -> Result<()> {
        let name = wheel.name;
        let earlier = &self.round.lessons.misfits;
        let size = wheel.file.as_ref().map_or(0, |file| file.size);
        let bytes = earlier.iter().map(|misfit| misfit.size).fold(size, u64::saturating_add);
        let is_at_bound =
            earlier.iter().filter(|misfit| misfit.name == *name).count() >= MAX_MISFITS.0 || bytes > MAX_MISFITS.1;
        let mut constraint = format!("{name}!={}", wheel.version);
        if let Some(known) = self.newest_known_to_fit(wheel)?.map(|version| format!("{name}<={version}"))
            && self.has_set(&known, true)?
        {
            constraint = known;
        }
        let may_stay = reason != Reason::Libc && !self.round.roots.names_ordinary(name);
        if may_stay && (is_at_bound || !self.has_set(&constraint, true)?) {
            self.learned.tolerated.insert(name.clone());
            return Ok(());
        }
        let misfit = Misfit { name: name.clone(), version: wheel.version.clone(), size, why, constraint };
        if is_at_bound {
            let error = explain::misfits(self.round, &Vec::from_iter(earlier.iter().chain([&misfit])));
            return Err(error.because("mlpkg steps back no further by itself"));
        }
        self.solver.sources.reporter.status(&format!("Passing over {name} {}: {}", misfit.version, misfit.why));
        self.learned.misfits.push(misfit);
        Ok(())
    }

    /// NVIDIA's wheels are large and many, so the catalog's facts spare the releases between.
    fn newest_known_to_fit(&self, wheel: &Wheel<'_>) -> Result<Option<pep440_rs::Version>> {
        if !wheel.name.as_str().starts_with("nvidia-") {
            return Ok(None);
        }
        let own: pep440_rs::Version = wheel.version.parse()?;
        let mut fitting = Vec::new();
        for component in catalog::packages()?.into_iter().flat_map(|package| package.components.into_values()) {
            let code =
                NativeCode { core: Part { facts: component.facts, toolkit: component.cuda }, ..NativeCode::default() };
            if component.name == *wheel.name && matches!(code.fit(&self.round.problem.host, None), Fit::Runs(_)) {
                fitting.extend(component.version.pep440());
            }
        }
        Ok(fitting.into_iter().filter(|version| *version < own).max())
    }

    /// Whether there is a set under one more constraint. With `keeps_requests`, the named ordinary packages must not move.
    fn has_set(&self, constraint: &str, keeps_requests: bool) -> Result<bool> {
        let tiers = query::Tiers { usual: Tier::Binary, of: Default::default() };
        let mut query = self.solver.query(&Round { tiers: &tiers, ..*self.round })?;
        query.constraints.push(constraint.to_owned());
        let constrained = Name::from(&requirement::parse(constraint)?.name);
        query.wheels_only.insert(constrained.to_string());
        for name in self.picks.keys().filter(|name| keeps_requests && self.round.roots.names_ordinary(name)) {
            if *name != constrained
                && let Some(version) = self.round.version_in(self.picks, name)
            {
                query.constraints.push(format!("{name}=={version}"));
            }
        }
        Ok(self.solver.compile(&query)?.found().is_some())
    }

    fn check_overlaps(&mut self, wheels: &[Wheel<'_>]) -> Result<()> {
        // A record lists the libraries of its closure, though not their hashes.
        let parts = self.round.chosen(self.picks).flat_map(Offer::libraries);
        let mut closures = Vec::<(&Name, String, CodeFiles)>::new();
        for part in parts.filter(|part| wheels.iter().all(|wheel| *wheel.name != part.name)) {
            let files = part.libraries.iter().map(|library| (library.path.to_string(), Sha256::of(part.name.as_str())));
            closures.push((&part.name, part.version.to_string(), files.collect()));
        }
        let mut all = Vec::from_iter(wheels.iter().map(|wheel| (wheel.name, &wheel.version, &wheel.facts.files)));
        all.extend(closures.iter().map(|(name, version, files)| (*name, version, files)));
        let is_installed = |name: &Name| matches!(self.picks.get(name), Some(Pick::Installed(_)));

        for (pair, overlap) in overlap::among(&Vec::from_iter(all.iter().map(|(name, _, files)| (*name, *files)))) {
            let mut pair = pair.map(|position| all[position]);
            if pair.iter().all(|(name, ..)| is_installed(name)) {
                continue;
            }
            pair.sort_by_key(|(name, _, files)| overlap::rank(name, files));
            let [(lesser, lesser_version, _), (greater, greater_version, _)] = pair;
            let (why, ways) = match overlap {
                Overlap::Variants if lesser_version == greater_version => continue,
                Overlap::Variants => {
                    let why =
                        format!("{lesser} and {greater} are builds of one package, and so must be of one version");
                    let ways = [(lesser, lesser_version, greater_version), (greater, greater_version, lesser_version)];
                    (why, ways.map(|(name, own, other)| (name, own, format!("{name}=={other}"))).to_vec())
                }
                Overlap::Clash(path) => {
                    let why =
                        format!("{lesser} {lesser_version} and {greater} {greater_version} each have their own {path}");
                    // Each CUDA major is tried in turn, the newer first.
                    let mut ways =
                        Vec::from_iter(pair.iter().filter(|(name, ..)| name.as_str().starts_with("nvidia-")));
                    ways.sort_by_key(|(name, ..)| (!name.as_str().contains("-cu1"), *name));
                    (why, ways.iter().map(|(name, own, _)| (*name, *own, format!("{name}<0"))).collect())
                }
            };
            for keeps_requests in [true, false] {
                for (name, version, constraint) in &ways {
                    if self.has_set(constraint, keeps_requests)? {
                        let name = (*name).clone();
                        let version = (*version).clone();
                        self.learned.misfits.push(Misfit {
                            name,
                            version,
                            size: 0,
                            why,
                            constraint: constraint.clone(),
                        });
                        return Ok(());
                    }
                }
            }
            return Err(Error::nothing_fits(format!(
                "{} cannot share an environment",
                explain::requests_of(self.round.roots)
            ))
            .because(why)
            .hint("install them into separate environments: --python NEW_ENV --create"));
        }
        Ok(())
    }
}
