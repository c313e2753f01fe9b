//! Gives a source archive that is compiled against torch a record, so that it is solved and built like any add-on.

use std::collections::BTreeSet;

use mlpkg_builder::extension::Project;
use mlpkg_index::{ErrorKind, Host, Name, Os, Request, Result, Source, catalog, requirement, resolve::BuildPolicy};
use mlpkg_sources::{fetch, indexes::Found, uv::Listed};
use pep508_rs::Requirement;

use super::{
    problem::{Problem, Scope},
    records::Records,
    solver::Solver,
    wanted::Wanted,
};

const DEFAULT_RECIPE: &str = "the default recipe";

/// Where it cannot, uv builds the source. A hash is of the archive, and would refuse what is built from it.
pub(crate) fn can_build(wanted: &Wanted, host: &Host) -> bool {
    host.os == Os::Linux && host.default_amd_gpus().is_empty() && !wanted.requirements.requires_hashes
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
        let Problem { wanted, host, scope, site, strategy, .. } = self.problem;
        Ok(*scope == Scope::Whole
            && site.is_some()
            && strategy.build != BuildPolicy::Never
            && can_build(wanted, host)
            && !wanted.requirements.hashes.contains_key(name)
            && !self.examined.contains(name)
            && !records.is_forgotten(name)
            && records.request_for(&name.as_str().parse()?)?.is_none()
            && records.get(name)?.is_none())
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
    /// question to uv, so it is done only where an extension is likely.
    pub(super) fn examine_requests(&mut self, solver: &Solver<'_>, records: &mut Records<'_>) -> Result<()> {
        let Problem { wanted, site, strategy, .. } = self.problem;
        let mut named = self.named()?;
        let has_framework = catalog::vendors().iter().any(|vendor| {
            site.is_some_and(|site| site.find(&vendor.framework).is_some())
                || named.iter().any(|one| Name::from(&one.name) == vendor.framework)
        });
        named.retain(|one| {
            let name = Name::from(&one.name);
            let names_a_build =
                wanted.requests.iter().any(|(request, for_pip)| request.name == name && for_pip.is_none());
            let has_corrections =
                catalog::distribution(&name).is_ok_and(|known| known.is_some_and(|one| !one.builds.is_empty()));
            // What another tool has compiled may have taken hours.
            let stays = site.and_then(|site| site.find(&name)).is_some_and(|found| found.resolved().is_none());
            names_a_build || ((has_framework || has_corrections) && (!stays || strategy.upgrade || strategy.reinstall))
        });
        self.examine(solver, records, named, true).map(drop)
    }

    /// Returns whether one of `requirements` has got a record. With `wheels_win`, none does that has any wheel.
    pub(super) fn examine(
        &mut self,
        solver: &Solver<'_>,
        records: &mut Records<'_>,
        requirements: Vec<Requirement>,
        wheels_win: bool,
    ) -> Result<bool> {
        let problem = self.problem;
        let mut query = solver.alone(Vec::new());
        for requirement in requirements {
            let name = Name::from(&requirement.name);
            if self.may_be_one(&name, records)? {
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
        for listed in solver.compile(&query)?.found().unwrap_or_default() {
            let wants_source =
                problem.strategy.build == BuildPolicy::Always || solver.uv()?.settings().wants_source(&listed.name);
            if !wants_source && listed.wheel_for(&problem.host).is_some() {
                continue;
            }
            if !wants_source && wheels_win {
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
        if !self.may_be_one(name, records)? {
            return Ok(false);
        }
        self.examined.insert(name.clone());
        let archive = solver.as_shelved(archive);
        let tree = match fetch::trees_with(solver.uv()?, &[&archive]) {
            Ok(trees) => trees[&archive.sha256].without_top_folder(),
            // uv reads more kinds of archive, and says itself where it cannot.
            Err(error) if error.kind == ErrorKind::Failed => return Ok(false),
            Err(error) => return Err(error),
        };
        let cache = solver.sources.cache()?;
        let read = |path: &str| cache.read(tree.file(&path.parse().ok()?)?).ok();
        let Some(project) = Project::read(tree.paths().map(ToString::to_string), read) else { return Ok(false) };
        let package = project.record(name, &version.parse()?, Some(&Source::Archive(archive)))?;
        records.add(Found::of(package, DEFAULT_RECIPE));
        self.found.insert(name.clone());
        Ok(true)
    }
}

/// The releases that a refusal of uv's names, as it does one whose source fails to tell its metadata.
pub(super) fn pins_in(refusal: &str) -> Vec<Requirement> {
    let quoted = refusal.split('`').skip(1).step_by(2).filter_map(|words| requirement::parse(words).ok());
    quoted.filter(|one| requirement::pinned(one).is_some()).collect()
}
