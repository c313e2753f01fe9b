//! `mlpkg resolve`, and the look ahead by which a package is chosen together with the indexed ones that it needs.

use std::collections::BTreeSet;

use mlpkg_environment::{
    Transaction,
    python::{Interpreter, Site, foreign},
};
use mlpkg_index::{
    Host, Package, Request, Result, Variant, VariantRequest,
    requirement::accepts,
    resolve::{BuildPolicy, Environment, Needs, Resolution, Situation},
};
use mlpkg_system::clients;
use pep508_rs::Requirement;

use super::overlay::resolve_found;
use crate::{
    Session, Targets,
    build::probe,
    host,
    indexes::{self, Found},
};

/// With an environment named or active, what it holds counts too.
pub fn resolve(session: &Session<'_>, request: &Request, targets: &Targets, build: BuildPolicy) -> Result<Resolution> {
    let (found, python) = (indexes::require(session, &request.name)?, targets.python.as_deref());
    let interpreter = if targets.has_python() { Interpreter::for_reading(python)? } else { None };
    let environment = interpreter.as_ref().filter(|_| Interpreter::named(python).is_some()).map(|interpreter| {
        Transaction::settle(&interpreter.prefix, session.reporter)?;
        let site = Site::read(interpreter)?;
        let mut environment = site.environment()?;
        let spare = super::libraries::needed_only_by(&site, &environment, std::slice::from_ref(request))?;
        environment.installed.retain(|installed| spare.iter().all(|(found, ..)| found.name != installed.name));
        Ok::<_, mlpkg_index::Error>(environment)
    });
    let runtime = if session.overrides.states_r() { None } else { targets.runtime()? };
    let mut host = host::target_with_r(session, interpreter.as_ref(), runtime.as_ref())?;
    host.python = host.python.filter(|_| targets.has_python());
    with_dependencies(session, request, &found, &host, environment.transpose()?, build, targets.needs(build))
}

/// With no `environment`, it answers for a new one.
pub(crate) fn with_dependencies(
    session: &Session<'_>,
    request: &Request,
    found: &Found,
    host: &Host,
    environment: Option<Environment>,
    build: BuildPolicy,
    needs: Needs,
) -> Result<Resolution> {
    let mut environment = environment.or_else(|| Some(Environment::new(foreign::markers(host).ok()?, Vec::new())));
    // An add-on's framework would be installed along with it.
    environment.take_if(|environment| environment.installed.is_empty() && found.package.framework().is_some());
    if let Some(environment) = &mut environment {
        environment.unmeetable = unmeetable(session, request, &found.package, host, environment, &[])?;
    }
    let missing_clients = &clients::missing();
    let toolchain = &probe::toolchain(session, &found.package)?;
    resolve_found(
        request,
        found,
        Situation { host, environment: environment.as_ref(), missing_clients, build, toolchain, needs },
    )
}

/// The request for a dependency that an index has. It is for the same accelerator as its `user`, where it has a choice.
pub(super) fn dependency(
    session: &Session<'_>,
    requirement: &Requirement,
    user: &VariantRequest,
) -> Result<Option<(Request, Found)>> {
    let Some((mut request, found)) = indexes::request_for(session, requirement)? else { return Ok(None) };
    if request.variant == VariantRequest::default() && found.package.offers().any(|(_, variant)| variant.cuda) {
        let Variant { cuda, cuda_major, sms, .. } = user.named.clone();
        request.variant =
            VariantRequest { named: Variant { cuda, cuda_major, sms, ..Variant::default() }, ..user.clone() };
    }
    Ok(Some((request, found)))
}

/// The requirements of `package`'s releases that no build meets. `queued` are the requests that are still to be planned.
pub(super) fn unmeetable(
    session: &Session<'_>,
    request: &Request,
    package: &Package,
    host: &Host,
    environment: &Environment,
    queued: &[Request],
) -> Result<Vec<(Requirement, String)>> {
    let releases =
        package.releases.iter().filter(|release| !release.inherits_facts && request.allows(&release.version));
    let declared =
        environment.active(releases.flat_map(|release| &release.python).flat_map(|binding| &binding.requires));
    let (mut unmeetable, environment) = (Vec::new(), &Environment { unmeetable: Vec::new(), ..environment.clone() });
    for name in BTreeSet::from_iter(declared.iter().map(|requirement| &requirement.name)) {
        let is_settled =
            environment.installed.iter().any(|other| other.build.is_some() && other.name.as_str() == name.as_ref());
        let bare = Requirement {
            name: name.clone(),
            extras: Vec::new(),
            version_or_url: None,
            marker: Default::default(),
            origin: None,
        };
        let found = if is_settled { None } else { dependency(session, &bare, &request.variant)? };
        let Some((base, found)) = found.filter(|(_, found)| found.package.framework().is_none()) else { continue };
        let named = queued.iter().find(|other| other.name == base.name);
        let base = named.map_or(base.clone(), |named| named.narrowed(&base));
        let missing_clients = &clients::missing();
        let toolchain = &probe::toolchain(session, &found.package)?;
        let situation = Situation {
            host,
            environment: Some(environment),
            missing_clients,
            build: BuildPolicy::Auto,
            toolchain,
            needs: Needs::default(),
        };
        let mut seen = BTreeSet::new();
        for requirement in declared.iter().filter(|one| one.name == *name && seen.insert(one.to_string())) {
            // One that pip installed stays, if it will do and was not asked for anew.
            let mut installed = environment.installed.iter().filter(|other| other.name.as_str() == name.as_ref());
            if installed.any(|other| accepts(requirement, &other.version)) {
                continue;
            }
            let narrowed = base.narrowed(&Request::of_requirement(requirement));
            let resolution = resolve_found(&narrowed, &found, situation)?;
            let why = match named.filter(|_| resolution.rejected.is_empty()) {
                Some(named) => format!("{named} was asked for"),
                None => resolution.closest_objection().to_owned(),
            };
            unmeetable.extend(resolution.selected.is_none().then(|| (requirement.clone(), why)));
        }
    }
    Ok(unmeetable)
}
