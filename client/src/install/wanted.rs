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
    /// From pip's name for a variant, such as `xgboost-cpu`, to its package.
    pub(super) aliases: BTreeMap<Name, Name>,
    /// The user's constraints. They bind a package however it comes to be needed.
    pub(super) limits: VecDeque<Request>,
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
        let (mut aliases, mut limits, mut by_alias) = (BTreeMap::new(), VecDeque::new(), Vec::new());
        for requirement in environment.active(listed.wanted.iter().chain(&overlay.indirect)) {
            let Some((request, _)) =
                indexes::request_for(session, &requirement)?.filter(|(_, found)| found.package.has_python())
            else {
                ordinary.push(requirement);
                continue;
            };
            extras.entry(request.name.clone()).or_default().extend(requirement.extras);
            if request.name == Name::from(&requirement.name) {
                merge(&mut requests, request);
            } else {
                aliases.insert(Name::from(&requirement.name), request.name.clone());
                by_alias.push(request);
            }
        }
        // A user of `xgboost-cpu` is content with any XGBoost, so it does not take the GPU from one that was named.
        for mut request in by_alias {
            if request.variant.cpu && requests.iter().any(|named| named.name == request.name) {
                request.variant = Default::default();
            }
            merge(&mut requests, request);
        }
        for constraint in environment.active(&listed.constraints) {
            let Some((mut limit, _)) = indexes::request_for(session, &constraint)? else { continue };
            let name = Name::from(&constraint.name);
            if limit.name == name || aliases.contains_key(&name) {
                limit.variant = Request::of_requirement(&constraint).variant;
                merge(&mut limits, limit);
            }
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
        Ok(Self { requests, extras, ordinary, aliases, limits })
    }

    pub(super) fn limited(&self, request: &Request) -> Request {
        let limit = self.limits.iter().find(|limit| limit.name == request.name);
        limit.map_or_else(|| request.clone(), |limit| request.narrowed(limit))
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
