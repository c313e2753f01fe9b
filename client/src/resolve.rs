//! `mlpkg resolve`: the solve of one request, reported and not carried out. It downloads no package.

use mlpkg_builder::{Builder, probe};
use mlpkg_environment::{Change, Destinations, Transaction, python::Site};
use mlpkg_index::{
    Error, Name, Result, hint,
    resolve::{BuildPolicy, Choice, Resolution, verdict},
};
use mlpkg_sources::{Sources, indexes};
use mlpkg_system::{host::Machine, python::Interpreter};
use serde::Serialize;

use crate::{
    install::machine_for,
    solve::{Problem, Scope, Solved, Strategy, Wanted, solve},
};

/// How a request fares.
pub enum Resolved {
    /// It has a record. Its `selected` is `None` where no build fits.
    Package(Box<Resolution>),
    Ordinary(Box<OrdinaryResolution>),
}

/// The keys of a `Resolution` that an ordinary package has too.
#[derive(Debug, Serialize)]
pub struct OrdinaryResolution {
    pub selected: Change,
    /// Of the whole set.
    pub verdict: &'static str,
    /// The packages with a record that it leads to.
    pub packages: Vec<Choice>,
    pub dependencies: Vec<Change>,
    pub held_back: Vec<String>,
    pub warnings: Vec<String>,
}

/// With an environment named or active, what it holds counts too.
pub fn resolve(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    request: &str,
    destinations: &Destinations,
    build: BuildPolicy,
) -> Result<Resolved> {
    let wanted = Wanted::parse(&[request.to_owned()], ".".as_ref())?;
    let name = match (wanted.requests.first(), wanted.requirements.named.first()) {
        (Some((request, _)), _) => request.name.clone(),
        (_, Some(requirement)) => Name::from(&requirement.name),
        _ => {
            let command = hint::Command::related("install", [request]).with([hint::switch("dry-run")]);
            return Err(Error::usage("`resolve` takes a name").hint(format!("for a path or a URL: {command}")));
        }
    };
    let named = destinations.python.as_deref();
    let python = if destinations.has_python() { Interpreter::for_reading(named)? } else { None };
    let own = Interpreter::named(named).and(python.as_ref());
    let mut machine = machine.clone();
    if let Some(python) = own {
        Transaction::settle(&python.prefix, sources.reporter)?;
        machine = machine_for(&machine, &python.prefix, sources.reporter)?;
    }
    let site = own.map(Site::read).transpose()?;
    let runtime = if machine.overrides.states_r() { None } else { destinations.runtime()? };
    let mut host = match &runtime {
        Some(runtime) => runtime.target(&machine, python.as_ref())?,
        None => machine.target(python.as_ref())?,
    };
    host.python.take_if(|_| !destinations.has_python());
    let found = indexes::request_for(sources, &name.as_str().parse()?)?;
    let scope = match &found {
        _ if host.python.is_none() => Scope::Cores,
        // Its framework would be chosen along with it, and for a new environment that is another request's business.
        Some((_, found)) if found.package.framework().is_some() && site.is_none() => Scope::Cores,
        Some(_) => Scope::Records,
        None => Scope::Known,
    };
    let builder = Builder::new(sources, &machine.overrides, None);
    let name = found.map_or(name, |(request, _)| request.name);
    let problem = Problem {
        site: site.as_ref(),
        strategy: Strategy { build, upgrade: scope == Scope::Known, ..Strategy::default() },
        needs: [(name.clone(), destinations.needs(build))].into(),
        r: runtime.as_ref(),
        toolchain: &|package| probe::toolchain(&builder, package),
        ..Problem::new(&wanted, host, scope, python.as_ref())
    };
    let mut solution = match solve(sources, &problem)? {
        Solved::Found(solution) => solution,
        Solved::Refused(refusal) => return Ok(Resolved::Package(Box::new(refusal.resolution.ok_or(refusal.error)?))),
    };
    if let Some(position) = solution.packages.iter().position(|package| package.choice.name == name) {
        return Ok(Resolved::Package(Box::new(solution.packages.swap_remove(position).resolution)));
    }
    let others = solution.dependencies.iter().filter(|one| one.name != name);
    Ok(Resolved::Ordinary(Box::new(OrdinaryResolution {
        selected: Change { name: name.to_string(), version: solution.version_of(&name).unwrap_or_default() },
        verdict: verdict(solution.is_in_doubt || solution.packages.iter().any(|one| one.choice.doubt.is_some())),
        dependencies: others.map(|one| Change { name: one.name.to_string(), version: one.version.clone() }).collect(),
        warnings: solution
            .packages
            .iter()
            .flat_map(|package| package.resolution.warnings.clone())
            .chain(solution.warnings.clone())
            .collect(),
        packages: solution.packages.into_iter().map(|package| package.choice).collect(),
        held_back: solution.held_back,
    })))
}
