//! Which file of a chosen release is the one to install.

use mlpkg_index::{Artifact, Component, Error, Name, Result};
use mlpkg_sources::{Requirements, uv::Listed};
use mlpkg_system::clients;

use super::{offer::Offer, picks::Picks, query::Round, solution::DependencyFile, solver::Solver};

/// The file that a chosen build's record vouches for.
pub(super) fn library_file(round: &Round<'_>, picks: &Picks, name: &Name, version: &str) -> Option<Artifact> {
    let mut parts = round.chosen(picks).flat_map(Offer::libraries);
    let is_it =
        |part: &&Component| part.name == *name && part.version.pep440().is_some_and(|own| own.to_string() == version);
    clients::pick(&parts.find(is_it)?.artifacts).cloned()
}

pub(super) fn file_of(
    solver: &Solver<'_>,
    round: &Round<'_>,
    picks: &Picks,
    listed: &Listed,
) -> Result<DependencyFile> {
    let name = &listed.name;
    let wanted = &round.problem.wanted.requirements;
    if let Some(source) = &listed.direct {
        let own = round.roots.direct.iter().filter(|direct| direct.name.as_ref() == Some(name));
        let hashes = Vec::from_iter(own.flat_map(|direct| direct.hashes.iter().copied()));
        let stated = Requirements {
            hashes: [(name.clone(), hashes)].into(),
            requires_hashes: wanted.requires_hashes,
            ..Requirements::default()
        };
        stated.check_hash(&[name], source.sha256().into_iter())?;
        return Ok(DependencyFile::Direct(source.clone()));
    }
    if let Some(file) = library_file(round, picks, name, &listed.version) {
        return Ok(DependencyFile::Wheel(file));
    }
    let mut allowed = listed.clone();
    allowed.wheels.retain(|file| wanted.allows(&[name], file.sha256));
    allowed.source.take_if(|file| !wanted.allows(&[name], file.sha256));
    let wants_source = solver.uv()?.settings().wants_source(name);
    match (allowed.wheel_for(&round.problem.host), &allowed.source) {
        (Some(_), Some(source)) if wants_source => Ok(DependencyFile::Sdist(solver.as_shelved(source))),
        (Some(wheel), _) => Ok(DependencyFile::Wheel(solver.as_shelved(wheel))),
        (None, Some(source)) => Ok(DependencyFile::Sdist(solver.as_shelved(source))),
        (None, None) => {
            wanted.check_hash(&[name], std::iter::empty())?;
            Err(Error::nothing_fits(format!("{name} {} has no file for {}", listed.version, round.problem.host)))
        }
    }
}
