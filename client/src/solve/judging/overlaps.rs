//! Two wheels of a set that have a file of one path.

use mlpkg_index::{
    Error, Name, Result, Sha256,
    overlap::{self, CodeFiles, Overlap},
};

use super::{Judging, Wheel};
use crate::solve::{explain, lessons::Misfit, offer::Offer, picks::Pick};

impl Judging<'_, '_> {
    pub(super) fn check_overlaps(&mut self, wheels: &[Wheel<'_>]) -> Result<()> {
        // A record lists the libraries of its closure, though not their hashes.
        let parts = self.round.chosen(self.picks).flat_map(Offer::libraries);
        let mut closures = Vec::<(&Name, String, CodeFiles)>::new();
        for part in parts.filter(|part| wheels.iter().all(|wheel| *wheel.name != part.name)) {
            let files = part.libraries.iter().map(|library| (library.path.to_string(), Sha256::of(part.name.as_str())));
            closures.push((&part.name, part.version.to_string(), files.collect()));
        }
        let mut all = Vec::from_iter(wheels.iter().map(|wheel| (wheel.name, &wheel.version, &wheel.facts.files)));
        all.extend(closures.iter().map(|(name, version, files)| (*name, version, files)));
        let is_installed = |name: &Name| matches!(self.picks.get(name), Some(Pick::Installed(_)));

        for (pair, overlap) in overlap::among(&Vec::from_iter(all.iter().map(|(name, _, files)| (*name, *files)))) {
            let mut pair = pair.map(|position| all[position]);
            if pair.iter().all(|(name, ..)| is_installed(name)) {
                continue;
            }
            pair.sort_by_key(|(name, _, files)| overlap::rank(name, files));
            let [(lesser, lesser_version, _), (greater, greater_version, _)] = pair;
            let (why, ways) = match overlap {
                Overlap::Variants if lesser_version == greater_version => continue,
                Overlap::Variants => {
                    let why =
                        format!("{lesser} and {greater} are builds of one package, and so must be of one version");
                    let ways = [(lesser, lesser_version, greater_version), (greater, greater_version, lesser_version)];
                    (why, ways.map(|(name, own, other)| (name, own, format!("{name}=={other}"))).to_vec())
                }
                Overlap::Clash(path) => {
                    let why =
                        format!("{lesser} {lesser_version} and {greater} {greater_version} each have their own {path}");
                    // Each CUDA major is tried in turn, the newer first.
                    let mut ways =
                        Vec::from_iter(pair.iter().filter(|(name, ..)| name.as_str().starts_with("nvidia-")));
                    ways.sort_by_key(|(name, ..)| (!name.as_str().contains("-cu1"), *name));
                    (why, ways.iter().map(|(name, own, _)| (*name, *own, format!("{name}<0"))).collect())
                }
            };
            for keeps_requests in [true, false] {
                for (name, version, constraint) in &ways {
                    if self.has_set(constraint, keeps_requests)? {
                        let name = (*name).clone();
                        let version = (*version).clone();
                        self.learned.misfits.push(Misfit {
                            name,
                            version,
                            size: 0,
                            why,
                            constraint: constraint.clone(),
                        });
                        return Ok(());
                    }
                }
            }
            return Err(Error::nothing_fits(format!(
                "no set of packages for {} can share an environment",
                explain::requests_of(self.round.roots)
            ))
            .because(why)
            .hint("install them into separate environments: --python NEW_ENV --create"));
        }
        Ok(())
    }
}
