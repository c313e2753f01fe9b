//! Whether a wheel runs on the host, and the step back from one that does not.

use mlpkg_index::{
    Result, catalog,
    resolve::{Fit, NativeCode, Part, Reason},
};

use super::{Judging, Kept, Wheel};
use crate::solve::{explain, lessons::Misfit};

/// How many releases of one package are passed over, and how many bytes of all.
const MAX_MISFITS: (usize, u64) = (12, 8 << 30);

impl Judging<'_, '_> {
    /// Returns whether it runs.
    pub(super) fn check_host(&mut self, wheel: &Wheel<'_>) -> Result<bool> {
        let title = format!("{} {}", wheel.name, wheel.version);
        let toolkit = if wheel.facts.code.alternatives.is_empty() {
            None
        } else {
            self.framework_of(wheel).map(|(_, toolkit)| toolkit)
        };
        match wheel.facts.code.fit(&self.round.problem.host, toolkit) {
            Fit::Runs(mut notes) => {
                if let Some(file) = wheel.facts.unreadable.first() {
                    notes.push(format!("cannot tell whether it runs, as {file} cannot be read"));
                }
                if self.round.roots.names_ordinary(wheel.name) {
                    self.warnings.extend(notes.iter().map(|note| format!("{title}: {note}")));
                }
                return Ok(true);
            }
            Fit::WillNotRun(reason, why) => self.pass_over(wheel, reason, why)?,
        }
        Ok(false)
    }

    /// A dependency that only lacks the GPU gives way to an older release of its own, and never holds a request back.
    pub(super) fn pass_over(&mut self, wheel: &Wheel<'_>, reason: Reason, why: String) -> Result<()> {
        let name = wheel.name;
        let is_fatal = reason == Reason::Libc;
        if !is_fatal && self.round.lessons.tolerated.contains(name) {
            self.warnings.push(format!(
                "{name} {} will not use the GPU, and no release that would was found: {why}",
                wheel.version
            ));
            return Ok(());
        }
        let earlier = &self.round.lessons.misfits;
        let size = wheel.file.as_ref().map_or(0, |file| file.size);
        let bytes = earlier.iter().map(|misfit| misfit.size).fold(size, u64::saturating_add);
        let is_at_bound =
            earlier.iter().filter(|misfit| misfit.name == *name).count() >= MAX_MISFITS.0 || bytes > MAX_MISFITS.1;
        let mut constraint = format!("{name}!={}", wheel.version);
        if let Some(known) = self.newest_known_to_fit(wheel)?.map(|version| format!("{name}<={version}"))
            && self.has_set(&known, Kept::AllRequests)?
        {
            constraint = known;
        }
        let may_stay = !is_fatal && !self.round.roots.names_ordinary(name);
        if may_stay && (is_at_bound || !self.has_set(&constraint, Kept::AllRequests)?) {
            self.learned.tolerated.insert(name.clone());
            return Ok(());
        }
        let misfit = Misfit { name: name.clone(), version: wheel.version.clone(), size, why, is_fatal, constraint };
        if is_at_bound {
            let error = explain::misfits(self.round, &Vec::from_iter(earlier.iter().chain([&misfit])));
            return Err(error.because("mlpkg steps back no further by itself"));
        }
        self.solver.sources.reporter.status(&format!("Passing over {name} {}: {}", misfit.version, misfit.why));
        self.learned.misfits.push(misfit);
        Ok(())
    }

    /// NVIDIA's wheels are large and many, so the catalog's facts spare the releases between.
    fn newest_known_to_fit(&self, wheel: &Wheel<'_>) -> Result<Option<pep440_rs::Version>> {
        if !wheel.name.as_str().starts_with("nvidia-") {
            return Ok(None);
        }
        let own: pep440_rs::Version = wheel.version.parse()?;
        let mut fitting = Vec::new();
        for component in catalog::packages()?.into_iter().flat_map(|package| package.components.into_values()) {
            let code =
                NativeCode { core: Part { facts: component.facts, toolkit: component.cuda }, ..NativeCode::default() };
            if component.name == *wheel.name && matches!(code.fit(&self.round.problem.host, None), Fit::Runs(_)) {
                fitting.extend(component.version.pep440());
            }
        }
        Ok(fitting.into_iter().filter(|version| *version < own).max())
    }
}
