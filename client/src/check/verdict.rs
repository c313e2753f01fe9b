//! Judges a set of pins as they stand, with none of the choices and none of the repairs of an install.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{
    Host, Name, Package, Release, Request, Result, Toolchain, VariantRequest, requirement,
    resolve::{self, BuildPolicy, Needs, Resolution, Situation},
    text,
};
use mlpkg_sources::{
    indexes::{self, Found},
    uv::Uv,
};

use super::pins::{Checker, Pin, Pins};
use crate::solve::{Problem, Scope, Solution, Solved, measure, solve};

/// A pin of a package that has a record.
pub(super) struct Recorded {
    /// With all its releases.
    pub(super) found: Found,
    pub(super) release: Release,
    pub(super) runs: bool,
}

#[derive(Default)]
pub(super) struct Judged {
    pub(super) faults: Vec<String>,
    pub(super) warnings: Vec<String>,
    pub(super) is_in_doubt: bool,
    /// By the name that pip knows each by.
    pub(super) recorded: BTreeMap<Name, Recorded>,
}

impl Judged {
    fn doubt(&mut self, why: String) {
        self.is_in_doubt = true;
        self.warnings.push(why);
    }
}

/// For the host's GPU where `release` is a build for such a one, and else for its CPU.
pub(super) fn request_for(found: &Found, release: &Release, host: &Host) -> Request {
    let mut variant = VariantRequest::default();
    variant.named.cuda = release.variant.cuda && !host.gpus.is_empty();
    variant.named.rocm = release.variant.rocm && !host.amd_gpus.is_empty();
    variant.named.features.clone_from(&release.variant.features);
    // What it needs would follow it to the CPU, so one that has no choice asks for nothing.
    let has_choice = found.package.offers().any(|(_, own)| !own.is_cpu_only());
    variant.cpu = has_choice && !variant.named.cuda && !variant.named.rocm;
    Request { variant, ..Request::bare(found.package.name.clone()) }
}

pub(super) fn resolve_alone(request: &Request, package: &Package, host: &Host) -> Result<Resolution> {
    let situation = Situation {
        host,
        environment: None,
        missing_clients: &BTreeSet::new(),
        build: BuildPolicy::Never,
        toolchain: &Toolchain::default(),
        needs: Needs::default(),
    };
    resolve::resolve(request, package, situation)
}

/// `None` for an ordinary package, and for a build that only the solve can find.
fn release_of(checker: &Checker<'_>, name: &Name, pin: &Pin) -> Result<Option<(Found, Release)>> {
    let Some((_, found)) = indexes::request_for(checker.sources, &name.as_str().parse()?)? else { return Ok(None) };
    let is_it = |release: &&Release| {
        let is_by_name = pin.wheel.sha256 == Pin::no_hash();
        release
            .artifacts
            .iter()
            .any(|file| file.sha256 == pin.wheel.sha256 || (is_by_name && file.file == pin.wheel.file))
    };
    if let Some(release) = found.package.releases.iter().find(is_it).cloned() {
        return Ok(Some((found, release)));
    }
    if pin.version.contains('+') || pin.wheel.sha256 == Pin::no_hash() || !found.package.has_python() {
        return Ok(None);
    }
    let release =
        measure::release(&Uv::new(checker.sources, checker.python, checker.settings)?, &found.package, &pin.wheel)?;
    Ok(Some((found, release)))
}

pub(super) fn judge(checker: &Checker<'_>, pins: &Pins) -> Result<Judged> {
    let host = checker.host;
    let mut judged = Judged { faults: pins.faults.clone(), ..Judged::default() };
    let mut wanted = checker.wanted(pins)?;
    let mut records = BTreeMap::new();
    for (name, pin) in &pins.releases {
        let Some((found, release)) = release_of(checker, name, pin)? else {
            wanted.requirements.named.push(requirement::parse(&format!("{name}=={}", pin.version))?);
            continue;
        };
        let request = request_for(&found, &release, host);
        let mut alone = found.clone();
        alone.package.releases = vec![release.clone()];
        alone.package.sources.clear();
        let resolution = resolve_alone(&request, &alone.package, host)?;
        let runs = resolution.selected.is_some();
        if !runs {
            judged.faults.push(format!("{name} {}: {}", pin.version, resolution.closest_objection()));
        } else if request.variant.cpu && host.has_gpu() && !release.variant.opencl {
            judged.warnings.push(format!("{name} {} will not use this host's GPU", pin.version));
        }
        if records.insert(request.name.clone(), alone).is_some() {
            judged.faults.push(format!("{name} has the same files as another variant of {}", request.name));
        }
        wanted.requests.push((request, None));
        judged.recorded.insert(name.clone(), Recorded { found, release, runs });
    }
    if !judged.faults.is_empty() {
        return Ok(judged);
    }
    let unjudged = text::list(pins.sources.iter().map(ToString::to_string).chain(pins.unread.clone()));
    if !unjudged.is_empty() {
        judged.doubt(format!("cannot tell whether {unjudged} will run, as no index has a wheel to judge"));
    }
    if wanted.is_empty() {
        return Ok(judged);
    }
    let problem = Problem {
        records,
        are_gpus_stated: true,
        pins_only: pins.releases.keys().filter(|name| !pins.roots.contains(name)).cloned().collect(),
        ..Problem::new(&wanted, host.clone(), Scope::Whole, Some(checker.python))
    };
    match solve(checker.sources, &problem)? {
        Solved::Found(solution) => compare(pins, solution, &mut judged),
        Solved::Refused(refusal) if refusal.error.causes.is_empty() => judged.faults.push(refusal.error.message),
        Solved::Refused(refusal) => judged.faults = refusal.error.causes,
    }
    Ok(judged)
}

/// What mlpkg would add or change, pip and uv would not.
fn compare(pins: &Pins, solution: Solution, judged: &mut Judged) {
    let mut files = Vec::new();
    for package in &solution.packages {
        let resolved = &package.resolved;
        let name = resolved.release.python.as_ref().map_or(&resolved.name, |binding| &binding.distribution);
        files.push((name, Vec::from_iter(&resolved.release.artifacts)));
        let libraries = text::list(resolved.in_own_folder().into_iter().filter_map(|(part, _)| Some(&part?.name)));
        if !libraries.is_empty() {
            judged.doubt(format!("{name} runs only where the system has the libraries of {libraries}"));
        }
        judged.is_in_doubt |= package.choice.doubt.is_some();
        judged.warnings.extend(package.choice.warnings.iter().map(|warning| format!("{name}: {warning}")));
    }
    files.extend(solution.dependencies.iter().map(|one| (&one.name, Vec::from_iter(one.artifact()))));
    let mut lacking = Vec::new();
    for (name, own) in files {
        match pins.releases.get(name).map(|pin| pin.wheel.sha256) {
            None => lacking.push(name),
            Some(hash) if hash == Pin::no_hash() || own.iter().any(|file| file.sha256 == hash) => {}
            Some(_) => {
                judged.doubt(format!("cannot tell whether {name} will run, as your indexes have another file of it"))
            }
        }
    }
    if !lacking.is_empty() {
        judged
            .doubt(format!("it lacks {}, and so runs only where the system has those libraries", text::list(lacking)));
    }
    judged.is_in_doubt |= solution.is_in_doubt;
    judged.warnings.extend(solution.warnings);
}
