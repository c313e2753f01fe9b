//! Installed dependencies that are in a set's way. Nobody named them, so they move before a named package steps back.

use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{Name, Result, cuda};

use super::Search;
use crate::solve::{lessons::Lessons, picks::Picks, query::Round};

impl Search<'_> {
    /// Of the bystanders in `learned`. The others come first, as what they need may leave nothing in the way.
    pub(super) fn move_dependencies(&self, round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
        let Some(site) = round.problem.site else { return Ok(()) };
        let mut movable = Vec::new();
        for found in site.own().filter(|found| learned.bystanders.contains(&found.name)) {
            if is_ordinary_dependency(round, site, found) && !self.solver.names()?.contains_key(&found.name) {
                movable.push(found.name.clone());
            }
        }
        if movable.is_empty() {
            return Ok(());
        }
        if movable.len() < learned.bystanders.len() {
            learned.bystanders.retain(|name| !movable.contains(name));
            return Ok(());
        }
        let mut query = self.solver.query(round)?;
        query.requirements.extend(movable.iter().map(Name::to_string));
        query.wheels_only.extend(movable.iter().map(Name::to_string));
        // After a few conflicts uv would step a named package back instead.
        for name in round.roots.described().into_keys().filter(|name| !round.roots.is_direct(name)) {
            query.constraints.extend(round.version_in(picks, &name).map(|version| format!("{name}=={version}")));
        }
        for listed in self.solver.compile(&query)?.found().unwrap_or_default() {
            if learned.bystanders.remove(&listed.name) {
                learned.moved.insert(listed.name, listed.version);
            }
        }
        Ok(())
    }
}

/// Not every installer marks what was asked for, so of another's package it takes one that requires it.
fn is_ordinary_dependency(round: &Round<'_>, site: &Site<'_>, found: &Distribution) -> bool {
    let is_named = found.is_requested() || found.is_direct();
    let has_rules_of_its_own = found.resolved().is_some() || cuda::is_library_wheel(&found.name);
    let requires_it = |user: &Distribution| {
        round.environment.active(&user.requires).iter().any(|needed| Name::from(&needed.name) == found.name)
    };
    !is_named && !has_rules_of_its_own && (found.is_mlpkgs() || site.distributions.iter().any(requires_it))
}
