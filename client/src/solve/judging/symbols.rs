//! Whether an add-on finds the symbols that it takes from its framework. If not, only that pair is ruled out.

use std::collections::BTreeSet;

use mlpkg_index::{
    Artifact, Exports, Name, Result,
    deciding::{self, file_name},
    exports::qualified_name,
    requirement,
    resolve::{Action, Reason},
    text,
};
use mlpkg_system::clients;

use super::{Judging, Kept, Wheel};
use crate::{
    measured,
    solve::{
        files,
        offer::{Offer, Supply},
        picks::Pick,
        problem::Scope,
        solution::DependencyFile,
    },
};

/// A framework is downloaded to be measured for no more than this many releases that an add-on then rules out.
const MAX_UNKNOWN_RELEASES: usize = 3;

fn file_of(offer: &Offer) -> Option<&Artifact> {
    match &offer.choice()?.action {
        Action::Binary { release, .. } => clients::pick(&release.artifacts),
        Action::Build(_) => None,
    }
}

/// A library of the add-on, and a symbol of it that `framework` does not have.
fn first_lacking<'w>(wheel: &'w Wheel<'_>, framework: &Name, exports: &Exports) -> Option<(&'w str, &'w str)> {
    let mut libraries =
        wheel.measured.borrowed.iter().filter(|(place, _)| deciding::release_in_name(place, framework).is_none());
    libraries
        .find_map(|(place, symbols)| Some((file_name(place), symbols.iter().find(|one| exports.lacks(one))?.as_str())))
}

impl Judging<'_, '_> {
    /// Returns whether none is known to be missing.
    pub(super) fn check_symbols(&mut self, wheel: &Wheel<'_>) -> Result<bool> {
        if wheel.measured.borrowed.is_empty() {
            return Ok(true);
        }
        for framework in self.picks.keys().filter(|name| *name != wheel.name && wheel.facts().code.is_add_on_to(name)) {
            let Some(exports) = self.exports_of(wheel, framework)? else { continue };
            let Some((library, symbol)) = first_lacking(wheel, framework, &exports) else { continue };
            let version = self.round.version_in(self.picks, framework).unwrap_or_default();
            let parts = qualified_name(symbol);
            let symbol = if parts.is_empty() { symbol.to_owned() } else { parts.join("::") };
            let public = version.split('+').next().unwrap_or_default();
            let why = format!("its {library} needs {symbol}, which {framework} {public} does not have");
            if !self.tie_to_other_release(wheel, framework, &version)? {
                self.pass_over(wheel, Reason::Dependency, why)?;
            } else {
                let note = format!("{framework} {public} does not go with {} {}: {why}", wheel.name, wheel.version);
                self.solver.sources.reporter.status(&note);
            }
            return Ok(false);
        }
        Ok(true)
    }

    /// Of its release in the set. A wheel that pins that release is not worth a download.
    fn exports_of(&self, wheel: &Wheel<'_>, framework: &Name) -> Result<Option<Exports>> {
        let problem = self.round.problem;
        let cache = self.solver.sources.cache()?;
        let installed = problem.site.and_then(|site| site.find(framework));
        let of_installed =
            || installed.map(|found| measured::exports_of_installed(cache, found, &problem.host)).transpose();
        let file = match &self.picks[framework] {
            Pick::Installed(_) => return of_installed(),
            Pick::Offer(position) => {
                let offer = &self.round.candidates[framework].offers[*position];
                if installed.is_some() && !matches!(offer.supply, Supply::Build { .. }) {
                    return of_installed();
                }
                file_of(offer).cloned()
            }
            Pick::Listed(listed) => match files::file_of(self.solver, self.round, self.picks, listed)? {
                DependencyFile::Wheel(file) => Some(file),
                _ => None,
            },
            Pick::Library(_) | Pick::Unread => None,
        };
        let Some(file) = file else { return Ok(None) };
        let known = measured::recall_exports(cache, framework, file.sha256, &problem.host)?;
        let is_pinned = wheel
            .facts()
            .requires
            .iter()
            .any(|one| Name::from(&one.name) == *framework && requirement::pinned(one).is_some());
        if known.is_some() || is_pinned || problem.scope != Scope::Whole {
            return Ok(known);
        }
        measured::exports_of_wheel(self.solver.uv()?, &file, &problem.host).map(Some)
    }

    /// Has this release of the add-on rule out each release of `framework` that is known not to suit it. Returns
    /// whether there is a set with it then.
    fn tie_to_other_release(&mut self, wheel: &Wheel<'_>, framework: &Name, chosen: &str) -> Result<bool> {
        let lessons = self.round.lessons;
        let ties = lessons.ties.iter().filter(|tie| tie.name == *wheel.name).flat_map(|tie| &tie.requires);
        let earlier = ties.filter(|one| Name::from(&one.name) == *framework && one.to_string().contains("!=")).count();
        if wheel.is_installed() || lessons.tolerated.contains(wheel.name) || earlier >= MAX_UNKNOWN_RELEASES {
            return Ok(false);
        }
        let cache = self.solver.sources.cache()?;
        let mut unsuitable = BTreeSet::new();
        let mut suitable = BTreeSet::new();
        for offer in self.round.candidates.get(framework).iter().flat_map(|own| &own.offers) {
            let known = file_of(offer)
                .map(|file| measured::recall_exports(cache, framework, file.sha256, &self.round.problem.host));
            let lacks =
                known.transpose()?.flatten().is_some_and(|exports| first_lacking(wheel, framework, &exports).is_some());
            if lacks || offer.wheel.version.to_string() == chosen {
                unsuitable.insert(offer.public_version().to_string());
            } else {
                suitable.insert(offer.public_version().to_string());
            }
        }
        // Another build of a version may have the symbols, as one for the other C++ ABI does.
        let excluded = unsuitable.difference(&suitable).map(String::as_str).chain([chosen]);
        let range = text::join(excluded.map(|version| format!("!={version}")), ",");
        let kept = if self.may_stay(wheel, Reason::Dependency)? { Kept::AllRequests } else { Kept::Nothing };
        self.tie(wheel, &[requirement::parse(&format!("{framework}{range}"))?], kept)
    }
}
