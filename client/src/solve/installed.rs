//! What an environment holds that may stay as it is.

use mlpkg_environment::{
    ResolvedPackage,
    python::{Distribution, Site},
};
use mlpkg_index::{
    Host, Name, Request, Result, Sha256, VariantRequest,
    requirement::{self, accepts},
    resolve::{Environment, Resolution},
};
use mlpkg_sources::{Cache, Requirements, Sources, indexes};
use pep508_rs::Requirement;

use super::{
    problem::Problem,
    solution::{Selected, Solution},
};
use crate::{
    measured::{self, Measured},
    ties,
};

/// A requirement's hash of a source archive vouches for what this machine builds from it, and for nobody else's build.
pub(crate) fn source_built_here(resolved: &ResolvedPackage) -> Option<Sha256> {
    let is_local = |index: &String| [indexes::BUILT_HERE, indexes::DEFAULT_RECIPE].contains(&index.as_str());
    // One with no file is still to be built.
    if resolved.release.artifacts.is_empty() || resolved.indexes.iter().any(is_local) {
        return resolved.release.made_from;
    }
    None
}

/// The build that mlpkg installed for `request`, if it is whole and answers that on `host`. This reads no index.
pub(crate) fn keepable<'a>(
    sources: &Sources<'_>,
    site: &'a Site<'_>,
    request: &Request,
    host: &Host,
    listed: &Requirements,
    no_deps: bool,
) -> Result<Option<(&'a ResolvedPackage, Resolution)>> {
    let own = site.own().find_map(|found| Some((found, found.resolved().filter(|own| own.name == request.name)?)));
    let Some((distribution, resolved)) = own.filter(|(_, resolved)| resolved.load_checked || no_deps) else {
        return Ok(None);
    };
    let Some(binding) = &resolved.release.python else { return Ok(None) };
    let Some(resolution) = resolved.recheck(request, host, None) else { return Ok(None) };
    let is_tied = resolved.release.built_against.is_empty()
        || ties::mismatch(sources.cache()?, site, host, &resolved.release)?.is_none();
    let names = [&resolved.name, &binding.distribution];
    let hashes = distribution.receipt.iter().map(|receipt| receipt.sha256).chain(source_built_here(resolved));
    let is_allowed = listed.check_hash(&names, hashes).is_ok();
    // pip may since have put another variant over the same directory.
    let is_alone = site.replaced_by(&resolved.name, binding)?.len() == 1;
    let has_libraries = resolved.closure.iter().all(|part| !part.is_distribution || site.find(&part.name).is_some());
    let is_whole = || match sources.cache() {
        Ok(cache) => site.is_still_whole(distribution, cache),
        Err(_) => site.is_whole(distribution),
    };
    let may_stay = is_tied && is_allowed && is_alone && has_libraries && is_whole()?;
    Ok(may_stay.then_some((resolved, resolution)))
}

/// The solution, if it is to change nothing. For what mlpkg installed this reads no index, and so needs no network.
pub(crate) fn already_solved(sources: &Sources<'_>, problem: &Problem<'_>) -> Result<Option<Solution>> {
    let listed = &problem.wanted.requirements;
    let Some(site) = problem.site.filter(|site| !site.distributions.is_empty()) else { return Ok(None) };
    if !listed.direct.is_empty() || problem.strategy.reinstall || problem.against.is_some() {
        return Ok(None);
    }
    let environment = problem.bare_environment()?;
    let of_files = environment.active(&listed.named).into_iter().map(|one| (Request::of_requirement(&one), Some(one)));
    let mut solution = Solution::default();
    let mut needed: Vec<Requirement> = Vec::new();
    for (request, for_pip) in problem.wanted.requests.iter().cloned().chain(of_files) {
        let Some(found) = site.find(&request.name) else { return Ok(None) };
        if problem.chooses_anew(&request.name) {
            return Ok(None);
        }
        if found.resolved().is_some() {
            let kept = keepable(sources, site, &request, &problem.host, listed, problem.strategy.no_deps)?;
            let Some((resolved, resolution)) = kept else { return Ok(None) };
            if request.variant == VariantRequest::default() && for_pip.iter().any(|one| !accepts(one, &found.version)) {
                return Ok(None);
            }
            let extras = for_pip.map(|one| one.extras).unwrap_or_default();
            needed.push(Requirement { extras, ..requirement::parse(found.name.as_str())? });
            if solution.packages.iter().all(|earlier| earlier.request.name != request.name) {
                solution.packages.push(Selected {
                    installed: Some(resolved.clone()),
                    ..Selected::of(&request, resolved, resolution)?
                });
            }
            continue;
        }
        let Some(for_pip) = for_pip.filter(|one| accepts(one, &found.version)) else { return Ok(None) };
        // A named package that another installer put there gets the build that fits.
        if found.is_damaged() || (found.receipt.is_none() && indexes::request_for(sources, &for_pip)?.is_some()) {
            return Ok(None);
        }
        if problem.host.has_gpu()
            && found.has_libraries()
            && sources.cache().is_ok_and(|cache| is_unfit(cache, found, &problem.host))
        {
            return Ok(None);
        }
        solution.named.insert(found.name.clone());
        needed.push(for_pip);
    }
    let constraints = environment.active(&listed.constraints);
    Ok((problem.strategy.no_deps || site.unmet(&environment, &needed, &constraints).is_empty()).then_some(solution))
}

/// Whether an ordinary package will not run on `host`, or has not been given NVIDIA's libraries.
fn is_unfit(cache: &Cache, found: &Distribution, host: &Host) -> bool {
    measured::of_installed(cache, found, host).is_ok_and(|Measured { facts, .. }| {
        facts.code.fit(host, None).is_refusal() || (may_be_laid_out_anew(found) && !facts.supplies().is_empty())
    })
}

/// Only what mlpkg took from an index can be had again as it is.
pub(super) fn may_be_laid_out_anew(found: &Distribution) -> bool {
    found.receipt.as_ref().is_some_and(|receipt| receipt.direct.is_none() && receipt.file.ends_with(".whl"))
}

/// NVIDIA's libraries that nothing but `packages` needs, each with its CUDA major and one of those packages. They must
/// not keep it from moving to another major.
pub(crate) fn spare_libraries<'a>(
    site: &'a Site<'_>,
    packages: &[&Name],
) -> Result<Vec<(&'a Distribution, u32, Name)>> {
    let environment: Environment = site.environment()?;
    let needs = |user: &Distribution, library: &Name| {
        user.may_require(&environment).iter().any(|needed| Name::from(&needed.name) == *library)
            || user.resolved().is_some_and(|own| own.closure.iter().any(|part| part.name == *library))
    };
    let major_of =
        |name: &Name| environment.installed.iter().find(|one| one.name == *name && one.build.is_none())?.cuda_major;
    let mut spare = Vec::new();
    for (library, major) in site.own().filter_map(|found| Some((found, major_of(&found.name)?))) {
        let users =
            site.distributions.iter().filter(|user| major_of(&user.name).is_none() && needs(user, &library.name));
        let owners = users.map(|user| packages.iter().find(|name| user.answers_to(name)));
        let owners = owners.collect::<Option<Vec<_>>>().unwrap_or_default();
        spare.extend(owners.first().map(|name| (library, major, (**name).clone())));
    }
    Ok(spare)
}
