//! Checks on a set that need nothing but the set and the environment.

use mlpkg_index::{Name, Result, cuda::NvidiaLibrary, requirement::accepts};

use super::{
    installed::spare_libraries,
    lessons::Lessons,
    offer::Supply,
    picks::{Pick, Picks},
    query::{Round, is_upheld},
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

/// An installed package that nothing asked for stays as it is, so what it needs must hold.
pub(super) fn check_bystanders(round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
    let Some(site) = round.problem.site else { return Ok(()) };
    let fresh = Vec::from_iter(round.chosen(picks).filter(|offer| matches!(offer.supply, Supply::Build { .. })));
    let spare = spare_libraries(site, &Vec::from_iter(fresh.iter().map(|offer| &offer.wheel.name)))?;
    for found in &site.distributions {
        let name = found.resolved().map_or(&found.name, |own| &own.name);
        let is_decided = picks.contains_key(round.package_of(name).unwrap_or(name))
            || spare.iter().any(|(library, ..)| library.path == found.path);
        if is_decided || round.lessons.bystanders.contains(&found.name) {
            continue;
        }
        let installed = found.to_installed()?;
        let clashes = fresh
            .iter()
            .filter_map(|offer| offer.choice())
            .any(|choice| installed.clashes_with(&choice.name, &choice.release(), choice.closure()));
        let is_broken = !round.problem.strategy.no_deps
            && round.environment.active(&found.requires).iter().any(|one| {
                let version = round.version_in(picks, &Name::from(&one.name));
                is_upheld(Some(site), one) && version.is_some_and(|version| !accepts(one, &version))
            });
        if clashes || is_broken {
            let lesson = if found.stood_for_by().is_some() { &mut learned.variants } else { &mut learned.bystanders };
            lesson.insert(found.name.clone());
        }
    }
    Ok(())
}
