//! `--fix`: the smallest install that cures the faults. Each package moves to the nearest release that runs, and
//! others move only where they would be in its way.

use std::{collections::BTreeSet, path::Path};

use mlpkg_environment::{
    Destinations,
    python::{Distribution, Site},
};
use mlpkg_index::{
    Error, ErrorKind, Host, Name, Request, Result, catalog, requirement,
    resolve::{Environment, Fit, Reason},
};
use mlpkg_sources::{Sources, indexes};
use mlpkg_system::{host::Machine, python::Interpreter};
use pep440_rs::Version;
use pep508_rs::Requirement;

use super::{FaultKind, Options, Report};
use crate::{
    install::{self, Outcome},
    measured,
    solve::{Problem, Scope, Solution, Strategy, Wanted, solve},
};

pub struct Repair {
    pub requests: Vec<String>,
    destinations: Destinations,
}

/// Asks whether a list of requests has a solution in the environment.
struct Trial<'a> {
    sources: &'a Sources<'a>,
    site: &'a Site<'a>,
    host: Host,
}

/// Any build of that release.
fn pin(name: &Name, version: &str) -> String {
    format!("{name}=={}", version.split('+').next().unwrap_or(version))
}

fn names_its_release(request: &str) -> bool {
    request.parse::<Request>().is_ok_and(|request| request.version.is_some())
}

impl Trial<'_> {
    /// Returns the refusal.
    fn run(&self, requests: &[String]) -> Result<Option<Error>> {
        Ok(self.solve(requests, Vec::new())?.err())
    }

    fn solve(&self, requests: &[String], constraints: Vec<Requirement>) -> Result<Result<Solution>> {
        let python = self.site.interpreter;
        let mut wanted = Wanted::parse(requests, ".".as_ref())?.with_settings_of(python)?;
        wanted.requirements.constraints.extend(constraints);
        let mut problem = Problem::new(&wanted, self.host.clone(), Scope::Whole, Some(python));
        problem.site = Some(self.site);
        problem.strategy = Strategy { reinstall: true, ..problem.strategy };
        match solve(self.sources, &problem).and_then(|solved| solved.or_error()) {
            Err(error) if error.kind != ErrorKind::NothingFits => Err(error),
            solved => Ok(solved),
        }
    }

    /// The releases of `add_ons` that go with all else as it is, if there are such. That spares a framework's gigabytes.
    fn following(&self, add_ons: &[String]) -> Result<Option<Vec<String>>> {
        let others = self.site.own().filter(|found| !add_ons.iter().any(|name| found.name.as_str() == name));
        let pins = others.filter_map(|found| requirement::parse(&pin(&found.name, &found.version)).ok());
        let Ok(solution) = self.solve(add_ons, pins.collect())? else { return Ok(None) };
        let chosen = |name: &String| {
            let name = name.parse().ok()?;
            Some(pin(&name, &solution.version_of(&name)?))
        };
        Ok(add_ons.iter().map(chosen).collect())
    }

    /// Requests for `found`, the nearest to its release first. Of newer releases, only those that an index knows are listed.
    fn ladder(&self, name: &Name, found: &Distribution) -> Result<Vec<String>> {
        let Ok(own) = found.version.parse::<Version>().map(Version::without_local) else { return Ok(Vec::new()) };
        let mut newer = BTreeSet::new();
        if let Some(record) = indexes::find(self.sources, name)? {
            newer.extend(record.package.versions().into_iter().filter_map(|version| version.pep440()));
        }
        for known in catalog::distribution(name)?.iter().flat_map(|known| &known.wheels) {
            if !known.facts.code.fit(&self.host, None).is_refusal() {
                newer.extend(known.version.pep440());
            }
        }
        newer.retain(|version| *version > own);
        let newer = newer.into_iter().map(|version| format!("{name}=={version}"));
        let older = if self.predates_gpus(found)? { None } else { Some(format!("{name}<={own}")) };
        Ok(older.into_iter().chain(newer).collect())
    }

    /// Whether a GPU is newer than all its machine code. An older release would then be fetched in vain.
    fn predates_gpus(&self, found: &Distribution) -> Result<bool> {
        let code = measured::of_installed(self.sources.cache()?, found, &self.host)?.facts.code;
        let files = code.parts().flat_map(|part| &part.facts.kernels);
        let newest = files.flat_map(|file| file.fatbins.sass().common).map(|target| target.sm).max();
        let is_refused = matches!(code.fit(&self.host, None), Fit::WillNotRun(Reason::GpuArch, _));
        Ok(is_refused && newest.is_some_and(|newest| self.host.gpus.iter().any(|gpu| gpu.sm > newest)))
    }

    /// The installed packages that require one of `names` in some versions only, or one of those in turn.
    fn users_of(&self, mut names: BTreeSet<Name>, environment: &Environment) -> Vec<String> {
        let mut users = Vec::new();
        loop {
            let is_tied = |found: &&Distribution| {
                let requires = environment.active(&found.requires);
                let is_movable = !names.contains(&found.name) && !found.is_direct();
                is_movable
                    && requires.iter().any(|one| one.version_or_url.is_some() && names.contains(&Name::from(&one.name)))
            };
            let Some(user) = self.site.own().find(is_tied) else { return users };
            names.insert(user.name.clone());
            users.push(user.name.to_string());
        }
    }

    /// A damaged package that no index has must not keep the others from their repair.
    fn without_hopeless(&self, mut requests: Vec<String>) -> Result<Vec<String>> {
        for request in requests.clone().iter().filter(|request| names_its_release(request)) {
            if requests.len() > 1 && self.run(std::slice::from_ref(request))?.is_some() {
                requests.retain(|other| other != request);
            }
        }
        Ok(requests)
    }

    /// Where all else is installed again as it is, an add-on moves to its framework.
    fn with_add_ons_following(&self, requests: Vec<String>, report: &Report) -> Result<Vec<String>> {
        let is_mismatched = |request: &String| {
            let mut faults = report.faults.iter().filter(|fault| fault.repair.as_ref() == Some(request));
            faults.any(|fault| [FaultKind::MissingSymbol, FaultKind::AbiMismatch].contains(&fault.kind))
        };
        let (add_ons, others): (Vec<_>, Vec<_>) = requests.iter().cloned().partition(is_mismatched);
        if !add_ons.is_empty()
            && others.iter().all(|request| names_its_release(request))
            && let Some(following) = self.following(&add_ons)?
        {
            return Ok([others, following].concat());
        }
        Ok(requests)
    }

    /// Adds as few of the packages that need the `faulty` ones as it takes.
    fn with_users_in_the_way(&self, mut requests: Vec<String>, faulty: &[Request]) -> Result<Vec<String>> {
        if self.run(&requests)?.is_none() {
            return Ok(requests);
        }
        let names = faulty.iter().map(|request| request.name.clone()).collect();
        requests.extend(self.users_of(names, &self.site.environment()?));
        if let Some(refusal) = self.run(&requests)? {
            return Err(refusal.within("no install repairs this environment"));
        }
        for position in (faulty.len()..requests.len()).rev() {
            let mut fewer = requests.clone();
            fewer.remove(position);
            if self.run(&fewer)?.is_none() {
                requests = fewer;
            }
        }
        Ok(requests)
    }

    /// Keeps each of the `faulty` ones, which are the first requests, as near to its release as it can be.
    fn nearest(&self, mut requests: Vec<String>, faulty: &[Request]) -> Result<Vec<String>> {
        // A framework goes first, as its add-ons follow it.
        let is_required = |name: &Name| {
            let mut others = faulty.iter().filter_map(|request| self.site.find(&request.name));
            others.any(|other| other.requires.iter().any(|one| Name::from(&one.name) == *name))
        };
        let mut free = Vec::from_iter(faulty.iter().enumerate().filter(|(_, request)| request.version.is_none()));
        free.sort_by_key(|(_, request)| !is_required(&request.name));
        for (position, Request { name, .. }) in free {
            let Some(found) = self.site.own().find(|found| found.answers_to(name)) else { continue };
            for request in self.ladder(name, found)? {
                let mut nearer = requests.clone();
                nearer[position] = request;
                if self.run(&nearer)?.is_none() {
                    requests = nearer;
                    break;
                }
            }
        }
        Ok(requests)
    }
}

impl Repair {
    pub fn plan(sources: &Sources<'_>, machine: &Machine<'_>, options: &Options, report: &Report) -> Result<Self> {
        let destinations =
            Destinations { python: options.python().flatten().map(Path::to_owned), ..Destinations::default() };
        let python = Interpreter::require(destinations.python.as_deref())?;
        let site = &Site::read(&python)?;
        let host = install::machine_for(machine, &python.prefix, sources.reporter)?.target_here(Some(&python))?;
        let trial = Trial { sources, site, host };
        let requests = trial.without_hopeless(report.repairs().into_iter().map(str::to_owned).collect())?;
        let requests = trial.with_add_ons_following(requests, report)?;
        let faulty = requests.iter().map(|text| text.parse()).collect::<Result<Vec<Request>>>()?;
        let requests = trial.with_users_in_the_way(requests, &faulty)?;
        Ok(Self { requests: trial.nearest(requests, &faulty)?, destinations })
    }

    /// All or nothing.
    pub fn install(&self, sources: &Sources<'_>, machine: &Machine<'_>, dry_run: bool) -> Result<Outcome> {
        let destinations = self.destinations.clone();
        let options = install::Options { destinations, reinstall: true, dry_run, ..install::Options::default() };
        install::install(sources, machine, &Wanted::parse(&self.requests, ".".as_ref())?, &options)
    }
}
