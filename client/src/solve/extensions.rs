//! Gives a source archive that the default recipe builds a record, so that it is solved and built like any package.

use std::collections::BTreeSet;

use mlpkg_builder::extension::{Extension, Project, ProjectFiles};
use mlpkg_index::{
    Arch, Artifact, Error, ErrorKind, Name, Package, Request, Result, Source, catalog, requirement,
    resolve::BuildPolicy,
};
use mlpkg_sources::{
    Sources,
    cache::Tree,
    fetch,
    indexes::{self, Found},
    uv::{Listed, Uv},
};
use pep508_rs::Requirement;

use super::{
    problem::{Problem, Scope},
    projects::can_build,
    records::Records,
    solver::Solver,
    wanted::Wanted,
};

/// A source archive, unpacked.
pub(crate) struct Sdist<'a> {
    sources: &'a Sources<'a>,
    archive: &'a Artifact,
    files: ProjectFiles<'a>,
    pub(crate) project: Project,
}

impl<'a> Sdist<'a> {
    pub(crate) fn fetch(uv: &Uv<'a>, archive: &'a Artifact) -> Result<Self> {
        Self::of_tree(uv.sources, archive, &fetch::trees_with(uv, &[archive])?[&archive.sha256])
    }

    pub(crate) fn of_tree(sources: &'a Sources<'a>, archive: &'a Artifact, tree: &Tree) -> Result<Self> {
        let files = ProjectFiles::Cached(sources.cache()?, tree.without_top_folder());
        let project = Project::read(&files).ok_or_else(|| Error::failed("its pyproject.toml is not valid"))?;
        Ok(Self { sources, archive, files, project })
    }

    /// Otherwise it is left to uv.
    fn needs_default_recipe(&self, name: &Name) -> Result<bool> {
        Ok(self.project.needs_default_recipe(indexes::known_distribution(self.sources, name)?))
    }

    pub(crate) fn record(&self, name: &Name, version: &str, arch: &Arch, is_for_cuda: bool) -> Result<Package> {
        let extension = Extension {
            name,
            version: version.parse()?,
            project: &self.project,
            files: &self.files,
            source: Some(Source::Archive(self.archive.clone())),
            subdirectory: None,
            spec: indexes::known_distribution(self.sources, name)?,
            is_for_cuda,
        };
        extension.record(arch)
    }
}

pub(super) struct Extensions<'a> {
    problem: &'a Problem<'a>,
    examined: BTreeSet<Name>,
    pub(super) found: BTreeSet<Name>,
}

impl<'a> Extensions<'a> {
    pub(super) fn new(problem: &'a Problem<'a>) -> Self {
        Self { problem, examined: BTreeSet::new(), found: BTreeSet::new() }
    }

    fn may_be_one(&self, name: &Name, records: &mut Records<'_>) -> Result<bool> {
        let Problem { host, scope, strategy, keeps_sources, .. } = self.problem;
        Ok(matches!(scope, Scope::Whole | Scope::Known)
            && (strategy.build != BuildPolicy::Never || *keeps_sources)
            && can_build(host)
            && !self.examined.contains(name)
            && !records.is_forgotten(name)
            && records.request_for(&name.as_str().parse()?)?.is_none()
            && records.get(name)?.is_none())
    }

    fn asks_for_cuda(&self, name: &Name) -> bool {
        let names_a_build = |request: &Request, for_pip: &Option<Requirement>| {
            request.name == *name && request.variant.named.cuda && for_pip.is_none()
        };
        self.problem.wanted.requests.iter().any(|(request, for_pip)| names_a_build(request, for_pip))
    }

    /// The requests, as pip would write them but for their variant.
    pub(super) fn named(&self) -> Result<Vec<Requirement>> {
        let wanted = self.problem.wanted;
        let mut named = self.problem.bare_environment()?.active(&wanted.requirements.named);
        for (request, for_pip) in &wanted.requests {
            let plain = Request { variant: Default::default(), ..request.clone() };
            match for_pip {
                Some(requirement) if *request == plain => named.push(requirement.clone()),
                _ => named.extend(Wanted::for_pip(&plain, None)),
            }
        }
        Ok(named)
    }

    /// Looks among the requests before uv runs a source for its metadata, which can cost a second torch. It takes a
    /// question to uv, so it is done only where an extension is likely. That question takes `frameworks` along.
    pub(super) fn examine_requests(
        &mut self,
        solver: &mut Solver<'_>,
        records: &mut Records<'_>,
        frameworks: &[Name],
    ) -> Result<()> {
        let Problem { wanted, site, strategy, .. } = self.problem;
        let mut named = self.named()?;
        solver.also_need(&named.iter().map(|one| Name::from(&one.name)).collect());
        let has_framework = catalog::vendors().iter().any(|vendor| {
            site.is_some_and(|site| site.find(&vendor.framework).is_some())
                || named.iter().any(|one| Name::from(&one.name) == vendor.framework)
        });
        named.retain(|one| {
            let name = Name::from(&one.name);
            let names_a_build =
                wanted.requests.iter().any(|(request, for_pip)| request.name == name && for_pip.is_none());
            let has_corrections = indexes::known_distribution(solver.sources, &name)
                .is_ok_and(|spec| spec.is_some_and(|spec| !spec.builds.is_empty()));
            // What another tool has compiled may have taken hours.
            let stays = site.and_then(|site| site.find(&name)).is_some_and(|found| found.resolved().is_none());
            let is_likely = has_framework || has_corrections;
            names_a_build || (is_likely && (!stays || strategy.upgrade || strategy.reinstall))
        });
        self.examine_among(solver, records, named, true, frameworks)?;
        solver.gather_anew();
        Ok(())
    }

    /// Returns whether one of `requirements` has got a record.
    pub(super) fn examine(
        &mut self,
        solver: &Solver<'_>,
        records: &mut Records<'_>,
        requirements: Vec<Requirement>,
    ) -> Result<bool> {
        self.examine_among(solver, records, requirements, false, &[])
    }

    /// With `wheels_win`, none gets a record that has any wheel.
    fn examine_among(
        &mut self,
        solver: &Solver<'_>,
        records: &mut Records<'_>,
        requirements: Vec<Requirement>,
        wheels_win: bool,
        frameworks: &[Name],
    ) -> Result<bool> {
        let problem = self.problem;
        let mut query = solver.alone(Vec::new());
        for requirement in requirements {
            let name = Name::from(&requirement.name);
            if self.may_be_one(&name, records)? {
                if let Some(version) = problem.earlier_versions.get(&name) {
                    query.preferences.insert(name.clone(), version.clone());
                }
                if !problem.strategy.upgrade
                    && let Some(found) = problem.site.and_then(|site| site.find(&name))
                {
                    let version = found.version.split('+').next().unwrap_or_default();
                    query.preferences.insert(name.clone(), version.to_owned());
                }
                query.requirements.push(Requirement { extras: Vec::new(), ..requirement }.to_string());
                query.unread.extend((!query.unread.contains(&name)).then_some(name));
            }
        }
        if query.requirements.is_empty() {
            return Ok(false);
        }
        query.constraints.extend(problem.wanted.requirements.constraints.iter().map(ToString::to_string));
        let mut has_any = false;
        for listed in solver.compile_along(&query, frameworks)?.found().unwrap_or_default() {
            if wheels_win && !query.preferences.contains_key(&listed.name) {
                solver.newest.borrow_mut().insert(listed.name.clone(), listed.version.clone());
            }
            let wants_source = problem.strategy.build == BuildPolicy::Always
                || self.asks_for_cuda(&listed.name)
                || solver.uv()?.settings().wants_source(&listed.name);
            let is_allowed = |wheel: &Artifact| problem.wanted.requirements.allows(&[&listed.name], wheel.sha256);
            if !wants_source && listed.wheel_for(&problem.host).is_some() && listed.wheels.iter().any(is_allowed) {
                continue;
            }
            if !wants_source && wheels_win && !problem.wanted.requirements.hashes.contains_key(&listed.name) {
                let mut with_wheel = query.clone();
                with_wheel.wheels_only.insert(listed.name.to_string());
                if solver.compile(&with_wheel)?.found().is_some() {
                    continue;
                }
            }
            has_any |= self.examine_release(solver, records, &listed)?;
        }
        Ok(has_any)
    }

    /// Returns whether its source archive is an extension, which then has a record.
    pub(super) fn examine_release(
        &mut self,
        solver: &Solver<'_>,
        records: &mut Records<'_>,
        listed: &Listed,
    ) -> Result<bool> {
        let Listed { name, version, source: Some(archive), direct: None, .. } = listed else { return Ok(false) };
        if !self.may_be_one(name, records)? || !self.problem.wanted.requirements.allows(&[name], archive.sha256) {
            return Ok(false);
        }
        self.examined.insert(name.clone());
        let archive = solver.as_shelved(archive);
        let is_for_cuda = self.asks_for_cuda(name);
        let record = Sdist::fetch(solver.uv()?, &archive).and_then(|sdist| {
            let is_extension = is_for_cuda || sdist.needs_default_recipe(name)?;
            is_extension.then(|| sdist.record(name, version, &self.problem.host.arch, is_for_cuda)).transpose()
        });
        let package = match record {
            Ok(Some(package)) => package,
            // uv reads more kinds of archive, and says itself where it cannot.
            Err(error) if error.kind != ErrorKind::Failed => return Err(error),
            Ok(None) | Err(_) => return Ok(false),
        };
        // mlpkg compiles only against a framework that it has a record of.
        if package.framework().is_some_and(|framework| records.is_forgotten(framework)) {
            return Ok(false);
        }
        records.add(Found::of(package, indexes::DEFAULT_RECIPE));
        self.found.insert(name.clone());
        Ok(true)
    }
}

/// The releases that a refusal of uv's names, as it does one whose source fails to tell its metadata.
pub(super) fn pins_in(refusal: &str) -> Vec<Requirement> {
    let quoted = refusal.split('`').skip(1).step_by(2).filter_map(|words| requirement::parse(words).ok());
    quoted.filter(|one| requirement::pinned(one).is_some()).collect()
}
