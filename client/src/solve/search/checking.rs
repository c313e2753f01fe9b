//! Whether the set of a round has a record, or a file, for each of its packages.

use mlpkg_index::{Artifact, Error, Name, Result, text};
use mlpkg_sources::uv::Listed;
use pep440_rs::Version;

use super::Search;
use crate::solve::{
    bystanders::check_bystanders,
    checks::{check_libraries, check_overwritten},
    explain,
    lessons::Lessons,
    measure,
    picks::{Pick, Picks},
    query::Round,
};

/// How many releases that no record has are downloaded to be measured, and how many bytes of them.
const MAX_MEASURED: (usize, u64) = (3, 4 << 30);

impl Search<'_> {
    /// Each check counts only for a set that has passed those before it.
    pub(super) fn check(&mut self, round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
        for (name, pick) in picks {
            match pick {
                Pick::Unread => self.reach(round, name, learned)?,
                Pick::Listed(listed) if listed.direct.is_none() && !round.lessons.ordinary_names.contains(name) => {
                    self.reach(round, name, learned)?;
                }
                _ => {}
            }
        }
        if learned.is_empty() {
            self.check_owners(round, picks, learned)?;
        }
        if learned.is_empty() {
            check_libraries(round, picks, learned);
            check_bystanders(round, picks, learned)?;
            check_overwritten(round, picks, learned)?;
        }
        if learned.is_empty() {
            self.vendors.check(&self.solver, round, picks, learned)?;
        }
        if learned.is_empty() {
            self.check_files(round, picks, learned)?;
        }
        Ok(())
    }

    /// A package with a record comes from that record, or is measured first.
    fn check_owners(&mut self, round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
        for (name, listed) in listed_in(picks) {
            let Some(package) = round.package_of(name) else { continue };
            let found = &round.candidates[package].found;
            if listed.direct.is_some() {
                return Err(Error::nothing_fits(format!(
                    "a dependency takes {name} from a URL, and an index has a record of it"
                ))
                .hint("to have that very one, ask for its URL yourself"));
            }
            let version: Version = listed.version.parse()?;
            if !round.lessons.open_ended.contains(name) {
                let offered =
                    Vec::from_iter(round.candidates[package].offers.iter().map(|offer| offer.public_version()));
                learned.exclusions.insert(format!("{name}!={}", widest_gap(&version, &offered)));
                continue;
            }
            let is_known = |wheel: &&Artifact| {
                self.measured.contains(wheel) || found.package.artifacts().any(|own| own.sha256 == wheel.sha256)
            };
            let Some(wheel) = listed.wheel_for(&self.problem.host).filter(|wheel| !is_known(wheel)) else {
                learned.exclusions.insert(format!("{name}!={version}"));
                continue;
            };
            let bytes = self.measured.iter().map(|earlier| earlier.size).fold(wheel.size, u64::saturating_add);
            if self.measured.len() >= MAX_MEASURED.0 || (!self.measured.is_empty() && bytes > MAX_MEASURED.1) {
                return Err(explain::measured_enough(round, package, &self.measured)?);
            }
            let release = measure::release(self.solver.uv()?, &found.package, wheel)?;
            self.records.add_release(name, release);
            self.measured.push(wheel.clone());
            learned.has_new_records = true;
        }
        Ok(())
    }

    /// Each release must have a file for the host. As with pip's `--prefer-binary`, an older wheel beats a build.
    fn check_files(&mut self, round: &Round<'_>, picks: &Picks, learned: &mut Lessons) -> Result<()> {
        for (name, listed) in listed_in(picks).filter(|(_, listed)| listed.direct.is_none()) {
            if listed.wheel_for(&self.problem.host).is_some() {
                continue;
            }
            let uv = self.solver.uv()?;
            let is_chosen_source = uv.settings().wants_source(name) || round.lessons.hashed_sources.contains_key(name);
            let has_other_wheels = !listed.wheels.is_empty();
            if listed.source.is_none() || (has_other_wheels && !is_chosen_source) {
                learned.exclusions.insert(format!("{name}!={}", listed.version));
            } else if !is_chosen_source && self.tried_for_wheels.insert(name.clone()) {
                let mut query = self.solver.query(round)?;
                query.wheels_only.insert(name.to_string());
                let answer = self.solver.compile(&query)?.found().unwrap_or_default();
                learned.wheels_only.extend(answer.iter().any(|one| one.name == *name).then(|| name.to_string()));
            }
            if learned.is_empty() {
                learned.has_new_records = self.extensions.examine_release(&self.solver, &mut self.records, listed)?;
            }
        }
        Ok(())
    }
}

fn listed_in(picks: &Picks) -> impl Iterator<Item = (&Name, &Listed)> {
    picks.iter().filter_map(|(name, pick)| if let Pick::Listed(listed) = pick { Some((name, listed)) } else { None })
}

/// The most that one `!=` can rule out around `foreign` without touching an offered version.
fn widest_gap(foreign: &Version, offered: &[Version]) -> String {
    let parts = foreign.release();
    let starts_with = |version: &Version, prefix: &[u64]| {
        version.release().iter().chain(std::iter::repeat(&0)).zip(prefix).all(|(own, wanted)| own == wanted)
    };
    let free = (1..=parts.len())
        .map(|length| &parts[..length])
        .find(|prefix| !offered.iter().any(|own| starts_with(own, prefix)));
    match free {
        Some(prefix) if foreign.epoch() == 0 => format!("{}.*", text::join(prefix, ".")),
        _ => foreign.to_string(),
    }
}
