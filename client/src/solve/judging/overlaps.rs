//! Two wheels of a set that have a file of one path.

use mlpkg_index::{
    Error, Name, Result, Sha256, cuda,
    overlap::{self, CodeFiles, Overlap},
};

use super::{Judging, Kept, Wheel};
use crate::{
    measured,
    solve::{bystanders, explain, lessons::Misfit, offer::Offer, picks::Pick},
};

/// A name and its version.
type Release<'a> = (&'a Name, &'a str);

impl Judging<'_, '_> {
    pub(super) fn check_overlaps(&mut self, wheels: &[Wheel<'_>]) -> Result<()> {
        self.draw_in_installed_variants(wheels)?;
        // A record lists the libraries of its closure, though not their hashes.
        let parts = self.round.chosen(self.picks).flat_map(Offer::libraries);
        let mut closures = Vec::<(&Name, String, CodeFiles)>::new();
        for part in parts.filter(|part| wheels.iter().all(|wheel| *wheel.name != part.name)) {
            let files = part.libraries.iter().map(|library| (library.path.to_string(), Sha256::of(part.name.as_str())));
            closures.push((&part.name, part.version.to_string(), files.collect()));
        }
        let mut all =
            Vec::from_iter(wheels.iter().map(|wheel| (wheel.name, wheel.version.as_str(), &wheel.measured.files)));
        all.extend(closures.iter().map(|(name, version, files)| (*name, version.as_str(), files)));

        let mut pairs = Vec::new();
        for (pair, overlap) in overlap::among(&Vec::from_iter(all.iter().map(|(name, _, files)| (*name, *files)))) {
            let mut pair = pair.map(|position| all[position]);
            pair.sort_by_key(|(name, _, files)| overlap::rank(name, files));
            pairs.push((pair.map(|(name, version, _)| (name, version)), overlap));
        }
        // An installed stand-in has no files to tell by.
        for stand_in in wheels.iter().filter(|wheel| wheel.is_installed()) {
            let other =
                self.stood_for_by(stand_in.name).and_then(|other| wheels.iter().find(|wheel| *wheel.name == other));
            if let Some(other) = other {
                pairs.push(([stand_in, other].map(|wheel| (wheel.name, wheel.version.as_str())), Overlap::Variants));
            }
        }
        for (pair, overlap) in pairs {
            if self.learned.is_empty() && !pair.iter().all(|(name, _)| self.is_installed(name)) {
                match overlap {
                    Overlap::Variants => self.join_variants(pair)?,
                    Overlap::Clash(path) => self.part(pair, &path)?,
                }
            }
        }
        Ok(())
    }

    fn is_installed(&self, name: &Name) -> bool {
        matches!(self.picks.get(name), Some(Pick::Installed(_)))
    }

    fn stood_for_by(&self, name: &Name) -> Option<Name> {
        self.round.problem.site?.find(name)?.stood_for_by()
    }

    /// An installed package that nothing asks for joins the solve where another build of it is to come. An orphan leaves.
    fn draw_in_installed_variants(&mut self, wheels: &[Wheel<'_>]) -> Result<()> {
        let problem = self.round.problem;
        let Some(site) = problem.site else { return Ok(()) };
        let leaving = bystanders::leaving(self.round, self.picks);
        let is_decided = |name: &Name| self.picks.contains_key(name) || leaving.contains(name);
        for found in site.own().filter(|found| !is_decided(&found.name)) {
            for wheel in
                wheels.iter().filter(|wheel| !wheel.is_installed() && overlap::may_be_variants(wheel.name, &found.name))
            {
                let files = measured::of_installed(self.solver.sources.cache()?, found, &problem.host)?.files;
                if found.resolved().is_none()
                    && overlap::are_variants((wheel.name, &wheel.measured.files), (&found.name, &files))
                {
                    let is_orphan = bystanders::orphans(self.round, site, self.picks).contains(&found.name);
                    let lesson = if is_orphan { &mut self.learned.overwritten } else { &mut self.learned.variants };
                    lesson.insert(found.name.clone());
                }
            }
        }
        Ok(())
    }

    fn join_variants(&mut self, [lesser, greater]: [Release<'_>; 2]) -> Result<()> {
        if lesser.1 == greater.1 {
            if self.is_installed(lesser.0) && self.stood_for_by(lesser.0).is_none() {
                self.learned.again.insert(lesser.0.clone());
            }
            return Ok(());
        }
        let why = format!("{} and {} are builds of one package, and so must be of one version", lesser.0, greater.0);
        let ways = [(lesser, greater), (greater, lesser)].map(|(own, other)| (own, format!("{}=={}", own.0, other.1)));
        self.take_first(&ways, why)
    }

    /// Each CUDA major is tried in turn, the newer first.
    fn part(&mut self, pair: [Release<'_>; 2], path: &str) -> Result<()> {
        let [first, second] = pair.map(|(name, version)| format!("{name} {version}"));
        let mut nvidias = Vec::from_iter(pair.into_iter().filter(|(name, _)| cuda::is_from_nvidia(name)));
        nvidias.sort_by_key(|(name, _)| (!name.as_str().contains("-cu1"), *name));
        let ways = Vec::from_iter(nvidias.into_iter().map(|release| (release, format!("{}<0", release.0))));
        self.take_first(&ways, format!("{first} and {second} each have their own {path}"))
    }

    /// Each way is a release to pass over, and the constraint that does so. One that moves no request comes first.
    fn take_first(&mut self, ways: &[(Release<'_>, String)], why: String) -> Result<()> {
        for kept in [Kept::OrdinaryRequests, Kept::Nothing] {
            for ((name, version), constraint) in ways {
                if self.has_set(constraint, kept)? {
                    let name = (*name).clone();
                    let version = (*version).to_owned();
                    let constraint = constraint.clone();
                    self.learned.misfits.push(Misfit { name, version, size: 0, why, is_fatal: true, constraint });
                    return Ok(());
                }
            }
        }
        let requests = explain::requests_of(self.round.roots);
        Err(Error::nothing_fits(format!("no set of packages for {requests} can share an environment"))
            .because(why)
            .hint("install them into separate environments: --python new-env --create"))
    }
}
