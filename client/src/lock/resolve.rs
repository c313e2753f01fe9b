//! Makes one host's entry: mlpkg chooses its own packages, and uv the ordinary ones around them.

use mlpkg_environment::python::{Interpreter, Site};
use mlpkg_index::{Context, Error, ErrorKind, Host, Name, Origin, Request, Result, ShelfKind, VersionRequest, text};
use mlpkg_system::network;
use pep508_rs::Requirement;

use super::Entry;
use crate::{
    Session, indexes,
    install::{self, Overlay, Pinned, Planned},
    python::{Pip, Requirements, stand_ins, uv::Uv},
    shelves::Wheels,
};

/// A name that no index has is pip's, however it is spelled.
fn sort_out(session: &Session<'_>, packages: &[String]) -> Result<(Vec<Request>, Vec<Requirement>)> {
    let (mut requests, mut requirements) = (Vec::new(), Vec::new());
    for text in packages {
        let (as_request, as_requirement) = (text.parse::<Request>(), mlpkg_index::requirement::parse(text));
        match (as_request, as_requirement) {
            (Ok(request), _) if indexes::find(session, &request.name)?.is_some() => requests.push(request),
            (Ok(Request { name, version: Some(version), variant }), _) if variant == Default::default() => {
                let range = if let VersionRequest::Prefix(prefix) = &version {
                    format!("=={prefix}.*")
                } else {
                    version.to_string()
                };
                requirements.push(format!("{name}{range}").parse()?);
            }
            (_, Ok(requirement)) if !text.contains('@') => requirements.push(requirement),
            (Ok(request), _) => return indexes::require(session, &request.name).map(|_| Default::default()),
            (Err(error), _) => return Err(error),
        }
    }
    Ok((requests, requirements))
}

/// Returns its warnings too.
pub(super) fn entry(
    session: &Session<'_>,
    packages: &[String],
    name: &str,
    host: Host,
    earlier: Option<&Entry>,
) -> Result<(Entry, Vec<String>)> {
    let ((requests, mut requirements), python) = (sort_out(session, packages)?, Interpreter::described(&host)?);
    let ordinary = earlier.iter().flat_map(|entry| &entry.dependencies).map(|one| (&one.name, one.version.clone()));
    let own = earlier.iter().flat_map(|entry| &entry.packages).map(|(_, own)| own);
    let own = own.filter_map(|own| Some((&own.name, own.release.version.pep440()?.to_string())));
    let preferred = text::join(ordinary.chain(own).map(|(name, version)| format!("{name}=={version}")), "\n");
    // Where the host has changed, another build may now be the best.
    let mut kept = Vec::from_iter(earlier.iter().filter(|entry| entry.host == host).flat_map(|entry| &entry.packages));
    let listed = requirements.iter().filter_map(|one| Some(indexes::request_for(session, one).ok()??.0));
    for request in Vec::from_iter(requests.iter().cloned().chain(listed)) {
        kept.retain(|(_, own)| own.name != request.name || own.recheck(&request, &host, None).is_some());
    }
    loop {
        let mut overlay = Overlay::for_host(host.clone());
        kept.iter().for_each(|(_, managed)| overlay.pin(managed));
        let planned =
            install::plan_elsewhere(session, &python, &requests, Requirements::of(requirements.clone()), &overlay);
        let (planned, ordinary) = match planned.and_then(|planned| {
            choose_ordinary(session, &host, &planned, &preferred).map(|ordinary| (planned, ordinary))
        }) {
            Err(error) if error.kind == ErrorKind::NothingFits && !kept.is_empty() => {
                kept.clear();
                continue;
            }
            other => other?,
        };
        match ordinary {
            Ordinary::AlsoNeeds(more) => requirements.extend(more),
            Ordinary::Chosen(mut dependencies) => {
                let Planned { mut packages, libraries, warnings, .. } = planned;
                dependencies.extend(libraries);
                dependencies.sort_by(|a, b| a.name.cmp(&b.name));
                packages.sort_by(|a, b| a.1.name.cmp(&b.1.name));
                for (request, managed) in &mut packages {
                    // The record has the version. A range that uv came to would change with each new release.
                    request.version = None;
                    managed.release.closures.clear();
                }
                return Ok((Entry { name: name.to_owned(), host, packages, dependencies }, warnings));
            }
        }
    }
}

enum Ordinary {
    Chosen(Vec<Pinned>),
    /// They need packages of an index, which mlpkg must choose first.
    AlsoNeeds(Vec<Requirement>),
}

/// The trusted registries' own wheels come first, where they are enough.
fn choose_ordinary(session: &Session<'_>, host: &Host, planned: &Planned, preferred: &str) -> Result<Ordinary> {
    let mut needed = planned.ordinary.clone();
    needed.retain(|one| !planned.provided.contains_key(&Name::from(&one.name)));
    if needed.is_empty() {
        return Ok(Ordinary::Chosen(Vec::new()));
    }
    let python = Interpreter::for_reading(None)?
        .ok_or_else(|| Error::failed("locking needs a Python on PATH, of any version"))?;
    let (site, cache) = (Site::read(&python)?, session.cache()?);
    let uv = Uv::find(session, &Pip::new(&site, cache))?;
    if let Some(wheels) = Wheels::gather(session, host, &needed, &[], &planned.provided)? {
        match ask(session, &uv.only_from(wheels.folder()), host, planned, preferred) {
            Err(error) if error.kind == ErrorKind::NothingFits && network::require_upstream().is_ok() => {}
            answer => return answer,
        }
    }
    if session.settings()?.upstream_off_by.is_some() {
        network::require_upstream().context(|| format!("cannot get {}", text::list(&needed)))?;
    }
    ask(session, &uv, host, planned, preferred)
}

fn ask(session: &Session<'_>, uv: &Uv<'_>, host: &Host, planned: &Planned, preferred: &str) -> Result<Ordinary> {
    let scratch = session.cache()?.scratch()?;
    let wanted = stand_ins::lines(scratch.path(), &planned.provided)? + &text::join(&planned.ordinary, "\n");
    let pins = uv.pin(host, &wanted, "", preferred).map_err(|error| match error.kind {
        ErrorKind::NothingFits => {
            error.hint("loosen a version in mlpkg.toml; a dependency that has no wheel cannot be locked")
        }
        _ => error,
    })?;
    let mut pins = Vec::from_iter(pins.lines().filter_map(|line| mlpkg_index::requirement::parse(line).ok()));
    pins.retain(|pin| !planned.provided.contains_key(&Name::from(&pin.name)));
    let mut indexed = Vec::new();
    for pin in &pins {
        let bare = Requirement { version_or_url: None, ..pin.clone() };
        if indexes::request_for(session, &bare)?.is_some_and(|(_, found)| found.package.has_python()) {
            // uv took the newest that its users allow.
            indexed.push(pin.to_string().replace("==", "<=").split('+').take(1).collect::<String>().parse()?);
        }
    }
    if !indexed.is_empty() {
        return Ok(Ordinary::AlsoNeeds(indexed));
    }
    let shelf = indexes::shelf(session, ShelfKind::Python)?;
    let chosen = uv.list(host, &text::join(pins, "\n"), false)?.into_iter().map(|listed| {
        let mut artifact = listed.wheel_for(host)?.clone();
        if let Some(shelved) = shelf.find(artifact.sha256).filter(|_| !uv.asks_an_index()) {
            (artifact.origin, artifact.size) = (Origin::Blob, shelved.artifact.size);
        }
        Ok(Pinned { name: listed.name, version: listed.version, artifact })
    });
    chosen.collect::<Result<_>>().map(Ordinary::Chosen)
}
