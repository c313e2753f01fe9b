//! The libraries of a plan that are distributions of their own, as NVIDIA's wheels are, and that packages share.

use std::collections::BTreeMap;

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{
    Artifact, Component, Error, Name, Request, Result,
    requirement::accepts,
    resolve::{Action, Environment},
};
use mlpkg_system::clients;

use super::plan::Plan;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Pinned {
    pub(crate) name: Name,
    pub(crate) version: String,
    pub(crate) artifact: Artifact,
}

/// A library for one CUDA major, that major, and the requested package that alone needs it.
pub(super) type Spare<'a> = (&'a Distribution, u32, Name);

/// These must not keep their package from moving to another CUDA major.
pub(super) fn needed_only_by<'a>(
    site: &'a Site<'_>,
    environment: &Environment,
    requests: &[Request],
) -> Result<Vec<Spare<'a>>> {
    let needs = |user: &Distribution, library: &Name| {
        user.may_require(environment).iter().any(|needed| Name::from(&needed.name) == *library)
            || user.managed().is_some_and(|own| own.closure.iter().any(|part| part.name == *library))
    };
    let major_of =
        |name: &Name| environment.installed.iter().find(|one| one.name == *name && one.build.is_none())?.cuda_major;
    let mut spare = Vec::new();
    for (library, major) in site.own().filter_map(|found| Some((found, major_of(&found.name)?))) {
        let users =
            site.distributions.iter().filter(|user| major_of(&user.name).is_none() && needs(user, &library.name));
        let asked = users.map(|user| requests.iter().find(|request| user.answers_to(&request.name)));
        let asked = asked.collect::<Option<Vec<_>>>().unwrap_or_default();
        spare.extend(asked.first().map(|request| (library, major, request.name.clone())));
    }
    Ok(spare)
}

/// Decides which version of each library the environment will have, and which libraries go.
pub(super) fn settle<'a>(
    plan: &mut Plan<'a>,
    site: &'a Site<'_>,
    spare: &[Spare<'a>],
    locked: Option<&[Pinned]>,
) -> Result<()> {
    let chosen = match locked {
        Some(locked) => {
            let is_there =
                |one: &Pinned| site.find(&one.name).is_some_and(|found| found.came_from(one.artifact.sha256));
            plan.pinned = locked.iter().filter(|one| !is_there(one)).cloned().collect();
            locked.iter().map(|one| (one.name.clone(), one.version.clone())).collect()
        }
        None => choose(plan, site)?,
    };
    for (library, major, user) in spare {
        let moves = |step: &super::plan::Step<'_>| {
            step.choice.name == *user && step.choice.variant.cuda_major.is_some_and(|new| new != *major)
        };
        let is_listed = plan.unwanted.iter().any(|gone| gone.path == library.path);
        plan.unwanted.extend(
            (plan.steps.iter().any(moves) && !chosen.contains_key(&library.name) && !is_listed).then_some(library),
        );
    }
    // The report is to name the versions that will be there.
    for step in &mut plan.steps {
        let Action::Binary { closure, .. } = &mut step.choice.action else { continue };
        for part in closure {
            part.version =
                chosen.get(&part.name).and_then(|version| version.parse().ok()).unwrap_or(part.version.clone());
        }
    }
    Ok(())
}

/// Fills `plan.pinned`, and returns the version of each library.
fn choose(plan: &mut Plan<'_>, site: &Site<'_>) -> Result<BTreeMap<Name, String>> {
    let mut steps = Vec::from_iter(&plan.steps);
    steps.sort_by_key(|step| !step.binding.exact_libraries);
    let mut chosen = BTreeMap::<Name, String>::new();
    for step in steps {
        for Component { name, version, artifacts, .. } in
            step.managed.closure.iter().filter(|part| part.is_distribution)
        {
            let own = version.to_string();
            let will_do = |other: &String| match step.binding.exact_libraries && step.kept.is_none() {
                true => *other == own,
                false => {
                    let mut asked = plan.ordinary.iter().filter(|needed| Name::from(&needed.name) == *name);
                    other.split('.').next() == own.split('.').next() && asked.all(|needed| accepts(needed, other))
                }
            };
            if let Some(other) = chosen.get(name).filter(|other| !will_do(other)) {
                return Err(Error::nothing_fits(format!(
                    "{} needs {name} {own}, and the rest of this install needs {other}",
                    step.managed.title()
                ))
                .hint("give each an environment of its own"));
            }
            let installed = site
                .find(name)
                .filter(|found| !found.is_damaged())
                .map(|found| found.version.clone())
                .filter(|found| will_do(found) || step.kept.is_some());
            if let Some(artifact) =
                clients::pick(artifacts).filter(|_| installed.is_none() && !chosen.contains_key(name))
            {
                plan.pinned.push(Pinned { name: name.clone(), version: own.clone(), artifact: artifact.clone() });
            }
            chosen.entry(name.clone()).or_insert(installed.unwrap_or(own));
        }
    }
    Ok(chosen)
}
