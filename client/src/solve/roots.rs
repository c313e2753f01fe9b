//! Sorts what was asked for into the packages that have a record, and the rest. The result has one order, whatever
//! the order of the requests.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{Name, Request, Result, VariantRequest, catalog, requirement, resolve::Environment, text};
use mlpkg_sources::{Sources, indexes, requirements::DirectRequirement};
use pep508_rs::{ExtraName, Requirement, VersionOrUrl};

use super::{problem::Problem, records::Records};

/// All that was asked of one package that has a record.
#[derive(Clone)]
pub(super) struct PackageRoot {
    pub(super) request: Request,
    pub(super) extras: BTreeSet<ExtraName>,
    /// The local version that a requirement pins.
    pub(super) local: Option<String>,
    /// As pip would read them.
    pub(super) written: Vec<Requirement>,
    /// False for a framework that is there only for its add-on.
    pub(super) is_named: bool,
}

#[derive(Clone, Default)]
pub(super) struct Roots {
    pub(super) packages: BTreeMap<Name, PackageRoot>,
    pub(super) ordinary: Vec<Requirement>,
    /// Each has its name.
    pub(super) direct: Vec<DirectRequirement>,
    pub(super) constraints: Vec<Requirement>,
}

fn pinned_local(requirement: &Requirement) -> Option<String> {
    let Some(VersionOrUrl::VersionSpecifier(range)) = &requirement.version_or_url else { return None };
    let pin = range.iter().find(|part| part.version().is_local() && part.to_string().starts_with('='))?;
    Some(text::join(pin.version().local(), "."))
}

impl Roots {
    pub(super) fn sort_out(
        sources: &Sources<'_>,
        problem: &Problem<'_>,
        records: &mut Records<'_>,
        environment: &Environment,
        direct: Vec<DirectRequirement>,
    ) -> Result<Self> {
        let listed = &problem.wanted.requirements;
        let mut roots = Self { direct, constraints: environment.active(&listed.constraints), ..Self::default() };
        let mut requirements = environment.active(&listed.named);
        for (request, for_pip) in &problem.wanted.requests {
            match (records.get(&request.name)?, for_pip) {
                (Some(_), _) => roots.add(request.clone(), for_pip.as_ref(), None),
                // Where the catalog is turned off, nothing can say which build of one of its packages fits.
                (None, Some(for_pip))
                    if records.is_forgotten(&request.name)
                        || !catalog::names().any(|name| name == request.name.as_str()) =>
                {
                    requirements.push(for_pip.clone())
                }
                (None, _) => return Err(indexes::unknown(sources, &request.name)?),
            }
        }
        // A damaged package's name and version are still in the name of its directory.
        for damaged in problem.site.iter().flat_map(|site| site.own()) {
            if problem.strategy.reinstall && damaged.is_damaged() {
                let pin = requirement::parse(&format!("{}=={}", damaged.name, damaged.version))?;
                let name = records.request_for(&pin)?.map_or_else(|| damaged.name.clone(), |(request, _)| request.name);
                let is_named =
                    roots.packages.contains_key(&name) || requirements.iter().any(|one| one.name == pin.name);
                requirements.extend((!is_named && !roots.is_direct(&name)).then_some(pin));
            }
        }
        // A package's own name goes first, as its variant outranks that of another name.
        requirements.sort_by_cached_key(|one| (one.name.clone(), one.to_string()));
        requirements.dedup();
        for requirement in requirements {
            match records.request_for(&requirement)? {
                Some((mut request, found)) if request.name != Name::from(&requirement.name) => {
                    if !found.is_owned && request.check_version(&found.package).is_err() {
                        roots.ordinary.push(requirement);
                        continue;
                    }
                    // A user of `NAME-cpu` is content with any build, so it does not take the GPU from one that was named.
                    if request.variant.cpu && roots.packages.contains_key(&request.name) {
                        request.variant = VariantRequest::default();
                    }
                    let (name, variant) = (request.name.clone(), request.variant.clone());
                    roots.add(request, None, None);
                    let taken = &roots.packages[&name].request;
                    if variant != VariantRequest::default() && variant != taken.variant {
                        let why = format!("an environment holds one build of {name}, and {taken} is asked for too");
                        sources.reporter.warn(&format!("{} does not count: {why}", requirement.name));
                    }
                }
                Some((request, _)) => roots.add(request, Some(&requirement), pinned_local(&requirement)),
                None => roots.ordinary.push(requirement),
            }
        }
        if let Some(framework) = problem.against {
            roots.add(framework.clone(), None, None);
            roots.packages.entry(framework.name.clone()).and_modify(|root| root.is_named = false);
        }
        roots.direct.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(roots)
    }

    fn add(&mut self, request: Request, written: Option<&Requirement>, local: Option<String>) {
        let root = self.packages.entry(request.name.clone()).or_insert_with(|| PackageRoot {
            request: Request::bare(request.name.clone()),
            extras: BTreeSet::new(),
            local: None,
            written: Vec::new(),
            is_named: true,
        });
        root.request = root.request.narrowed(&request);
        root.extras.extend(written.iter().flat_map(|written| written.extras.clone()));
        root.local = root.local.take().or(local);
        root.written.extend(written.cloned());
    }

    pub(super) fn is_direct(&self, name: &Name) -> bool {
        self.direct.iter().any(|direct| direct.name.as_ref() == Some(name))
    }

    pub(super) fn names_ordinary(&self, name: &Name) -> bool {
        self.ordinary.iter().any(|one| Name::from(&one.name) == *name)
    }

    /// `request` within the user's constraints. They bind a package however it comes to be needed.
    pub(super) fn limited(&self, request: &Request) -> Request {
        let own = self.constraints.iter().filter(|one| Name::from(&one.name) == request.name);
        own.fold(request.clone(), |request, constraint| request.narrowed(&Request::of_requirement(constraint)))
    }

    /// Each as the user may know it, with its name.
    pub(super) fn described(&self) -> BTreeMap<Name, String> {
        let packages = self.packages.iter().map(|(name, root)| (name.clone(), root.request.to_string()));
        let ordinary = self.ordinary.iter().map(|one| (Name::from(&one.name), one.to_string()));
        let direct = self.direct.iter().filter_map(|one| Some((one.name.clone()?, one.to_string())));
        packages.chain(ordinary).chain(direct).collect()
    }
}
