//! Where a wheel's facts come from: the cache, the catalog or a mirror, and else its download.

use mlpkg_index::{Artifact, Name, Result, WheelFacts, catalog};
use mlpkg_sources::requirements::DirectSource;
use mlpkg_system::parallel;

use super::{Judging, Origin, Wheel};
use crate::{
    measured::{self, Measured},
    solve::{files, picks::Pick, problem::Scope, solution::DependencyFile},
};

pub(super) struct Unmeasured<'a> {
    pub(super) name: &'a Name,
    version: String,
    pub(super) file: Artifact,
}

#[derive(Default)]
pub(super) struct Batch<'a> {
    pub(super) measured: Vec<Wheel<'a>>,
    /// By their facts alone.
    pub(super) known: Vec<Wheel<'a>>,
    pub(super) unknown: Vec<Unmeasured<'a>>,
}

impl<'a> Judging<'a, '_> {
    /// The named wheels of the set, or the others. Nothing is downloaded from an index.
    pub(super) fn batch(&self, are_named: bool) -> Result<Batch<'a>> {
        let Self { solver, round, picks, .. } = *self;
        let host = &round.problem.host;
        let mut batch = Batch::default();
        let mut listed_files = Vec::new();
        for (name, pick) in picks.iter().filter(|(name, _)| self.is_named(name) == are_named) {
            match pick {
                Pick::Installed(version) => {
                    let Some(found) = round.problem.site.and_then(|site| site.find(name)) else { continue };
                    let measured = measured::of_installed(solver.sources.cache()?, found, host)?;
                    batch.measured.push(Wheel { name, version: version.clone(), origin: Origin::Installed, measured });
                }
                // One of a build's closure was judged with that build.
                Pick::Listed(listed) if files::library_file(round, picks, name, &listed.version).is_none() => {
                    let version = listed.version.clone();
                    match files::file_of(solver, round, picks, listed)? {
                        DependencyFile::Wheel(file) => listed_files.push(Unmeasured { name, version, file }),
                        DependencyFile::Direct(source) => {
                            if let Some(measured) = self.measure_direct(name, &source)? {
                                batch.measured.push(Wheel { name, version, origin: Origin::Direct, measured });
                            }
                        }
                        DependencyFile::Sdist(_) | DependencyFile::Installed => {}
                    }
                }
                _ => {}
            }
        }
        if listed_files.is_empty() {
            return Ok(batch);
        }
        let cache = solver.sources.cache()?;
        let recalled = parallel::map(&listed_files, |one| measured::recall(cache, one.name, one.file.sha256, host))?;
        for (one, recalled) in listed_files.into_iter().zip(recalled) {
            if let Some(measured) = recalled {
                batch.measured.push(one.with(measured));
            } else if let Some(mut facts) = self.known_facts(&one)? {
                measured::correct(&mut facts, one.name, host)?;
                batch.known.push(one.with(Measured { facts, ..Measured::default() }));
            } else {
                batch.unknown.push(one);
            }
        }
        Ok(batch)
    }

    fn known_facts(&self, wheel: &Unmeasured<'_>) -> Result<Option<WheelFacts>> {
        let hash = wheel.file.sha256;
        let of_catalog = catalog::distribution(wheel.name)?.and_then(|known| known.wheel(hash));
        Ok(of_catalog.map(|known| &known.facts).or(self.solver.shelved_facts(hash)).cloned())
    }

    /// A source is judged once it is built, and so is a wheel that this Python cannot unpack.
    fn measure_direct(&self, name: &Name, source: &DirectSource) -> Result<Option<Measured>> {
        let problem = self.round.problem;
        let Some(hash) = source.sha256() else { return Ok(None) };
        if problem.scope != Scope::Whole || !source.is_wheel() {
            return Ok(None);
        }
        let cache = self.solver.sources.cache()?;
        if let Some(measured) = measured::recall(cache, name, hash, &problem.host)? {
            return Ok(Some(measured));
        }
        let tree = self.solver.uv()?.build_direct(name, source, &[])?.found();
        tree.map(|tree| measured::of_tree(cache, name, &tree, &problem.host)).transpose()
    }

    pub(super) fn download(&self, batch: &mut Batch<'a>) -> Result<()> {
        let mut wheels = std::mem::take(&mut batch.unknown);
        for Wheel { name, version, origin, .. } in batch.known.drain(..) {
            if let Origin::Index(file) = origin {
                wheels.push(Unmeasured { name, version, file: *file });
            }
        }
        if wheels.is_empty() {
            return Ok(());
        }
        let files = Vec::from_iter(wheels.iter().map(|wheel| (wheel.name, &wheel.file)));
        let all = measured::of_wheels(self.solver.uv()?, &files, &self.round.problem.host)?;
        batch.measured.extend(wheels.into_iter().zip(all).map(|(wheel, measured)| wheel.with(measured)));
        batch.measured.sort_by_key(|wheel| wheel.name);
        Ok(())
    }
}

impl<'a> Unmeasured<'a> {
    fn with(self, measured: Measured) -> Wheel<'a> {
        Wheel { name: self.name, version: self.version, origin: Origin::Index(self.file.into()), measured }
    }
}
