//! Ties a wheel to its framework's CUDA major, and to NVIDIA's wheels that it needs and does not require.
//!
//! A tie is one more requirement of that very release, so it goes when the release does.

use std::collections::BTreeSet;

use mlpkg_index::{
    Error, Name, Result, Supply, catalog,
    cuda::{self, CudaVersion, Support},
    requirement::{self, accepts},
    resolve::Reason,
    text,
};
use mlpkg_sources::MetadataWheel;
use pep508_rs::Requirement;

use super::{Judging, Kept, Wheel};
use crate::solve::{installed::may_be_laid_out_anew, offer::Offer, query};

impl<'a> Judging<'a, '_> {
    /// The build in the set that `wheel` goes with: one that it requires, or else any for CUDA.
    pub(super) fn framework_of(&self, wheel: &Wheel<'_>) -> Option<(&'a Offer, CudaVersion)> {
        let with_toolkit = |offer: &'a Offer| Some((offer, offer.as_installed().variant?.toolkit()?));
        let is_required = |name: &Name| wheel.facts().requires.iter().any(|one| Name::from(&one.name) == *name);
        // One that has CUDA linked in statically sets no major for the process.
        let is_linked = |offer: &&Offer| {
            let names_toolkit = |library: &String| cuda::toolkit_of_library(library).is_some();
            is_required(&offer.wheel.name)
                || offer.choice().is_none_or(|choice| choice.release().facts.needs.iter().any(names_toolkit))
        };
        let builds = self.round.chosen(self.picks).filter(is_linked).filter_map(with_toolkit);
        builds.min_by_key(|(offer, _)| !is_required(&offer.wheel.name))
    }

    /// Gives this release `more` requirements, if those are new and there is a set with it then. Returns whether it did.
    pub(super) fn tie(&mut self, wheel: &Wheel<'_>, more: &[Requirement], kept: Kept) -> Result<bool> {
        let name = wheel.name;
        let version = wheel.version.parse()?;
        let earlier = self.round.lessons.ties.iter().find(|tie| tie.name == *name && tie.version == version);
        let mut requires = match earlier {
            Some(tie) if more.iter().all(|one| tie.requires.contains(one)) => return Ok(false),
            Some(tie) => tie.requires.clone(),
            None => wheel.facts().requires.clone(),
        };
        requires.extend_from_slice(more);
        let mut query = self.trial(name, kept)?;
        query.known.retain(|known| known.name != *name || known.version != version);
        query.requirements.push(format!("{name}=={version}"));
        let tie = MetadataWheel { name: name.clone(), version, requires };
        query.known.push(tie.clone());
        let has_set = self.solver.compile(&query)?.found().is_some();
        if has_set {
            self.learned.ties.push(tie);
        }
        Ok(has_set)
    }

    /// Returns whether it is linked to no other CUDA major than its framework. That would rule out only the pair.
    pub(super) fn check_framework(&mut self, wheel: &Wheel<'_>) -> Result<bool> {
        if let Some(why) = self.other_variant(wheel) {
            self.pass_over(wheel, Reason::Dependency, why)?;
            return Ok(false);
        }
        let code = &wheel.facts().code;
        let Some((major, library)) = code.linked_major() else { return Ok(true) };
        let lacks_cuda = |offer: &&Offer| {
            code.is_add_on_to(&offer.wheel.name) && offer.as_installed().variant.is_some_and(|variant| !variant.cuda)
        };
        let (framework, built_for) = match (self.round.chosen(self.picks).find(lacks_cuda), self.framework_of(wheel)) {
            (Some(framework), _) => (framework, "no CUDA build".to_owned()),
            // NVIDIA's wheels of two majors can share an environment, unless their files clash.
            _ if cuda::is_from_nvidia(wheel.name) || wheel.facts().requires_nvidias() => return Ok(true),
            (_, Some((framework, toolkit))) if toolkit.major != major => {
                (framework, format!("for CUDA {}", toolkit.major))
            }
            _ => return Ok(true),
        };
        let name = &framework.wheel.name;
        let candidates = &self.round.candidates[name];
        let (suitable, others): (Vec<&Offer>, Vec<&Offer>) =
            candidates.offers.iter().partition(|offer| offer.as_installed().cuda_major == Some(major));
        let suitable = BTreeSet::from_iter(suitable.into_iter().map(Offer::public_version));
        if !suitable.is_empty() && !wheel.is_installed() && !self.round.lessons.tolerated.contains(wheel.name) {
            let mut range = query::within(name, &suitable, &candidates.found.package);
            let other_builds = others.iter().filter(|offer| suitable.contains(&offer.public_version()));
            range.extend(other_builds.map(|offer| format!(",!={}", offer.wheel.version)));
            if self.tie(wheel, &[requirement::parse(&range)?], Kept::Nothing)? {
                return Ok(false);
            }
        }
        let why =
            format!("it needs {library} of CUDA {major}, and {name} {} is {built_for}", framework.public_version());
        self.pass_over(wheel, Reason::Dependency, why)?;
        Ok(false)
    }

    /// A mirror, or an index of the user's own, may hold a companion in several of a vendor's variants.
    fn other_variant(&self, wheel: &Wheel<'_>) -> Option<String> {
        let vendor = catalog::vendor_of(wheel.name)?;
        let own = vendor.variant_of(&wheel.version)?;
        let framework = self.round.chosen(self.picks).find(|offer| offer.wheel.name == vendor.framework)?;
        let theirs = framework.as_installed().variant?;
        (*own != theirs).then(|| format!("{} {} is built for {theirs}", vendor.framework, framework.public_version()))
    }

    /// Returns whether the set meets the caps of its spec.
    pub(super) fn check_caps(&mut self, wheel: &Wheel<'_>) -> Result<bool> {
        let caps = self.round.environment.active(catalog::caps(wheel.name)?);
        let version_of = |cap: &Requirement| self.round.version_in(self.picks, &Name::from(&cap.name));
        let Some(broken) = caps.iter().find(|cap| version_of(cap).is_some_and(|version| !accepts(cap, &version)))
        else {
            return Ok(true);
        };
        if wheel.is_installed() {
            self.learned.exclusions.insert(broken.to_string());
        } else if !self.tie(wheel, &caps, Kept::Nothing)? {
            let error = Error::nothing_fits(format!("{} {} works only with {broken}", wheel.name, wheel.version));
            return Err(error.hint(format!("allow an older {}", broken.name)));
        }
        Ok(false)
    }

    /// Only a wheel that mlpkg installs can be made to find them.
    pub(super) fn bring_libraries(&mut self, wheel: &Wheel<'_>) -> Result<()> {
        let problem = self.round.problem;
        if problem.host.gpus.is_empty() || problem.strategy.no_deps {
            return Ok(());
        }
        let driver = problem.host.cuda_driver();
        let is_runnable = |supply: &Supply| {
            driver.as_ref().is_none_or(|driver| driver.support(CudaVersion::new(supply.cuda_major, 0)) != Support::None)
        };
        let is_met = |one: &Requirement| {
            self.round.version_in(self.picks, &Name::from(&one.name)).is_some_and(|version| accepts(one, &version))
        };
        let supplies = wheel.facts().supplies();
        if wheel.is_installed() {
            let found = problem.site.and_then(|site| site.find(wheel.name));
            let lacks_preloader = found.is_some_and(|found| may_be_laid_out_anew(found) && !found.has_preloader());
            if lacks_preloader && (!supplies.is_empty() || !wheel.facts().preloads(is_met).0.is_empty()) {
                self.learned.again.insert(wheel.name.clone());
            }
            return Ok(());
        }
        if supplies.iter().any(|supply| is_runnable(supply) && supply.requirements.iter().all(is_met)) {
            return Ok(());
        }
        let names = supplies.iter().flat_map(|supply| &supply.requirements).map(|one| Name::from(&one.name));
        let undeclared = Vec::from_iter(names.filter(|name| !self.round.lessons.undeclared.contains(name)));
        if self.solver.uses_shelves() && !undeclared.is_empty() {
            self.learned.undeclared.extend(undeclared);
            return Ok(());
        }
        for supply in supplies.iter().filter(|supply| is_runnable(supply)) {
            // A file with hashes lists all that may be installed.
            if !problem.wanted.requirements.requires_hashes
                && self.tie(wheel, &supply.requirements, Kept::OrdinaryRequests)?
            {
                return Ok(());
            }
        }
        let Some(oldest) = supplies.last() else { return Ok(()) };
        if !is_runnable(oldest) {
            let why =
                format!("it opens the libraries of CUDA {}, which the host's driver cannot run", oldest.cuda_major);
            return self.pass_over(wheel, Reason::Driver, why);
        }
        self.judgement.warnings.push(format!(
            "{} {} needs the libraries of {} on a GPU, which cannot be added; the system must have those libraries",
            wheel.name,
            wheel.version,
            text::list(&oldest.requirements)
        ));
        Ok(())
    }
}
