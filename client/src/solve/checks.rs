//! Checks on a set that need nothing but the set and the environment.

use mlpkg_index::{Name, Result, cuda::NvidiaLibrary};

use super::{
    lessons::Lessons,
    offer::Supply,
    picks::{Pick, Picks},
    query::Round,
};

/// A library is the one that its build was measured with, unless another is installed or is needed.
pub(super) fn check_libraries(round: &Round<'_>, picks: &Picks, learned: &mut Lessons) {
    let parts = Vec::from_iter(round.chosen(picks).flat_map(|offer| offer.libraries()));
    for (name, pick) in picks {
        let measured =
            Vec::from_iter(parts.iter().filter(|part| part.name == *name).filter_map(|part| part.version.pep440()));
        let is_locked = round.problem.earlier_versions.get(name) == round.version_in(picks, name).as_ref();
        match (pick, measured.first()) {
            (Pick::Library(version), _) if measured.contains(version) => {}
            (Pick::Library(_) | Pick::Listed(_), Some(own))
                if !is_locked && !round.lessons.library_versions.contains_key(name) =>
            {
                learned.library_versions.insert(name.clone(), own.clone());
            }
            (Pick::Library(version), _) => drop(learned.ordinary_libraries.insert((name.clone(), version.clone()))),
            _ => {}
        }
    }
}

/// NVIDIA's wheels for two CUDA majors have the same paths. One that pip has overwritten with its twin must come again
/// with a new build of its framework.
pub(super) fn check_overwritten(round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
    let Some(site) = round.problem.site else { return Ok(()) };
    if !round.chosen(picks).any(|offer| matches!(offer.supply, Supply::Build { .. })) {
        return Ok(());
    }
    let part_of = |name: &Name| NvidiaLibrary::of_wheel(name.as_str()).map(|(part, _)| part);
    for found in site.own().filter(|found| matches!(picks.get(&found.name), Some(Pick::Installed(_)))) {
        let Some(part) = part_of(&found.name) else { continue };
        let has_twin = site.own().any(|other| other.name != found.name && part_of(&other.name).as_ref() == Some(&part));
        if has_twin && !found.has_own_sizes()? {
            learned.again.insert(found.name.clone());
        }
    }
    Ok(())
}
