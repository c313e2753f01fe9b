//! Sorts what was asked for into mlpkg's own packages, in the order to plan them, and the rest, which is pip's.

use std::collections::{BTreeMap, VecDeque};

use mlpkg_index::{Name, Package, Request, Result, resolve::Environment};
use pep508_rs::{ExtraName, Requirement};

use super::Overlay;
use crate::{Session, indexes, python::Requirements};

pub(super) struct Wanted {
    pub(super) requests: Vec<Request>,
    pub(super) extras: BTreeMap<Name, Vec<ExtraName>>,
    pub(super) ordinary: Vec<Requirement>,
}

/// Two requests for one package become one.
pub(super) fn merge(requests: &mut VecDeque<Request>, request: Request) {
    match requests.iter_mut().find(|earlier| earlier.name == request.name) {
        Some(earlier) => *earlier = earlier.narrowed(&request),
        None => requests.push_back(request),
    }
}

impl Wanted {
    pub(super) fn sort_out(
        session: &Session<'_>,
        environment: &Environment,
        named: &[Request],
        listed: &Requirements,
        overlay: &Overlay,
    ) -> Result<Self> {
        let (mut requests, mut extras, mut ordinary) =
            (VecDeque::from(named.to_vec()), BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for requirement in environment.active(listed.wanted.iter().chain(&overlay.indirect)) {
            let Some((request, _)) =
                indexes::request_for(session, &requirement)?.filter(|(_, found)| found.package.has_python())
            else {
                ordinary.push(requirement);
                continue;
            };
            extras.entry(request.name.clone()).or_default().extend(requirement.extras);
            merge(&mut requests, request);
        }
        for constraint in environment.active(&listed.constraints).iter().map(Request::of_requirement) {
            requests
                .iter_mut()
                .filter(|own| own.name == constraint.name)
                .for_each(|own| *own = own.narrowed(&constraint));
        }
        let mut requests = Vec::from(requests);
        if requests.len() > 1 {
            let records = requests
                .iter()
                .map(|request| Ok(overlay.record(session, &request.name)?.package))
                .collect::<Result<Vec<_>>>()?;
            let rank = |request: &Request| {
                records.iter().find(|own| own.name == request.name).map(|own| planning_rank(own, &records))
            };
            requests.sort_by_cached_key(rank);
        }
        Ok(Self { requests, extras, ordinary })
    }
}

/// Lowest first: one that needs another of `all`, as it looks ahead to that; then one that cannot change its libraries.
fn planning_rank(package: &Package, all: &[Package]) -> (bool, bool) {
    let bindings = || package.releases.iter().flat_map(|release| &release.python);
    let mut needed = bindings().flat_map(|binding| &binding.requires);
    let needs_another = needed
        .any(|needed| all.iter().any(|other| other.name != package.name && other.name == Name::from(&needed.name)));
    (!needs_another || package.framework().is_some(), !bindings().any(|binding| binding.exact_libraries))
}
