//! Whether a wheel runs on the host, and the step back from one that does not.

use mlpkg_index::{
    NativeCode, Part, Result, catalog, cuda,
    resolve::{Fit, Reason},
};
use pep440_rs::Version;

use super::{Judging, Kept, Origin, Wheel};
use crate::solve::{explain, lessons::Misfit};

/// How many releases of one package are passed over, and how many bytes of all.
const MAX_MISFITS: (usize, u64) = (12, 8 << 30);

impl Judging<'_, '_> {
    /// Returns whether it may run.
    pub(super) fn check_host(&mut self, wheel: &Wheel<'_>) -> Result<bool> {
        let title = format!("{} {}", wheel.name, wheel.version);
        let code = &wheel.facts().code;
        let framework = if code.alternatives.is_empty() { None } else { self.framework_of(wheel) };
        match code.fit(&self.round.problem.host, framework.map(|(_, toolkit)| toolkit)) {
            Fit::Runs(notes) if self.is_named(wheel.name) => {
                self.judgement.warnings.extend(notes.iter().map(|note| format!("{title}: {note}")));
            }
            Fit::Runs(_) => {}
            Fit::CannotTell(why) if self.is_named(wheel.name) => self.doubt(format!("{title}: {why}")),
            Fit::CannotTell(_) => self.judgement.is_in_doubt = true,
            Fit::WillNotRun(reason, why) => {
                self.pass_over(wheel, reason, why)?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether it is installed with a warning where no release runs. Such a one never holds a request back.
    pub(super) fn may_stay(&self, wheel: &Wheel<'_>, reason: Reason) -> Result<bool> {
        let has_spec = catalog::distribution(wheel.name)?.is_some_and(|known| known.python.is_some());
        Ok(!reason.is_fatal() && !has_spec && !self.is_named(wheel.name))
    }

    pub(super) fn pass_over(&mut self, wheel: &Wheel<'_>, reason: Reason, why: String) -> Result<()> {
        let name = wheel.name;
        let may_stay = self.may_stay(wheel, reason)?;
        if may_stay && self.round.lessons.tolerated.contains(name) {
            let outcome = if reason == Reason::Dependency { "may not load" } else { "will not use the GPU" };
            let warning = format!("{name} {} {outcome}, and no release that would was found: {why}", wheel.version);
            self.judgement.warnings.push(warning);
            return Ok(());
        }
        let earlier = &self.round.lessons.misfits;
        let size = match &wheel.origin {
            Origin::Index(file) if !wheel.measured.files.is_empty() => file.size,
            _ => 0,
        };
        let bytes = earlier.iter().map(|misfit| misfit.size).fold(size, u64::saturating_add);
        let is_at_bound =
            earlier.iter().filter(|misfit| misfit.name == *name).count() >= MAX_MISFITS.0 || bytes > MAX_MISFITS.1;
        let kept = if may_stay { Kept::AllRequests } else { Kept::Nothing };
        let mut constraint = format!("{name}!={}", wheel.version);
        let mut has_other = false;
        if let Some(shortcut) = self.shortcut(wheel)?
            && self.has_set(&shortcut, kept)?
        {
            constraint = shortcut;
            has_other = true;
        }
        if may_stay && (is_at_bound || !(has_other || self.has_set(&constraint, kept)?)) {
            self.learned.tolerated.insert(name.clone());
            return Ok(());
        }
        let version = wheel.version.clone();
        let misfit = Misfit { name: name.clone(), version, size, why, is_fatal: !may_stay, constraint };
        if is_at_bound {
            let error = explain::misfits(self.round, &Vec::from_iter(earlier.iter().chain([&misfit])));
            return Err(error.because("mlpkg steps back no further by itself"));
        }
        self.solver.sources.reporter.status(&format!("Passing over {name} {}: {}", misfit.version, misfit.why));
        self.learned.misfits.push(misfit);
        Ok(())
    }

    /// A constraint that also passes over the older releases that the catalog shows not to run.
    fn shortcut(&self, wheel: &Wheel<'_>) -> Result<Option<String>> {
        let host = &self.round.problem.host;
        let name = wheel.name;
        let own: Version = wheel.version.parse()?;
        let mut older = Vec::new();
        for known in catalog::distribution(name)?.iter().flat_map(|known| &known.wheels) {
            older.extend(known.version.pep440().map(|version| (version, known.facts.code.fit(host, None))));
        }
        if cuda::is_from_nvidia(name) {
            for part in catalog::components()?.iter().filter(|part| part.name == *name) {
                let core = Part { facts: part.facts.clone(), toolkit: part.cuda, ..Part::default() };
                let fit = NativeCode { core, ..NativeCode::default() }.fit(host, None);
                older.extend(part.version.pep440().map(|version| (version, fit)));
            }
        }
        older.retain(|(version, _)| *version < own);
        older.sort_by(|a, b| b.0.cmp(&a.0));
        let refused = older.iter().take_while(|(_, fit)| fit.is_refusal()).count();
        Ok(match (older[..refused].last(), older.get(refused)) {
            // NVIDIA's wheels are large and many, so those between are not tried.
            (_, Some((fitting, _))) if cuda::is_from_nvidia(name) => Some(format!("{name}<={fitting}")),
            (Some((oldest, _)), _) if wheel.facts().code.fit(host, None).is_refusal() => {
                Some(format!("{name}<{oldest}"))
            }
            _ => None,
        })
    }
}
