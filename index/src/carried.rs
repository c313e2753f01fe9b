//! The files that a record names, and what is left of the record where only some of them can be had.

use crate::{Artifact, Package, Source};

fn archives(sources: &[Source]) -> impl Iterator<Item = &Artifact> {
    sources.iter().filter_map(|source| if let Source::Archive(artifact) = source { Some(artifact) } else { None })
}

impl Package {
    /// Binaries and source archives alike.
    pub fn artifacts(&self) -> impl Iterator<Item = &Artifact> {
        let binaries = self.releases.iter().flat_map(|release| &release.artifacts);
        let components = self.components.values().flat_map(|component| &component.artifacts);
        let of_routes = self.sources.iter().flat_map(|route| archives(&route.recipe.sources));
        let of_headers = self.native.iter().flat_map(|part| archives(&part.sources));
        let of_r = self.r.iter().flat_map(|r| {
            let binaries = r.binaries.iter().flat_map(|binary| &binary.artifacts);
            binaries.chain(r.sources.iter().flat_map(|source| archives(&source.sources)))
        });
        binaries.chain(components).chain(of_routes).chain(of_headers).chain(of_r)
    }

    /// Puts in each file's place what `change` gives for it, which may be nothing. A binary with no file stays listed,
    /// and is ruled out as `not-mirrored`; a route with no source goes.
    pub fn map_files(&mut self, change: impl Fn(Source) -> Option<Source>) {
        let sources = |list: &mut Vec<Source>| *list = list.drain(..).filter_map(&change).collect();
        let artifacts = |list: &mut Vec<Artifact>| {
            let changed: Vec<_> = list.drain(..).map(Source::Archive).filter_map(&change).collect();
            *list = archives(&changed).cloned().collect();
        };
        self.releases.iter_mut().for_each(|release| artifacts(&mut release.artifacts));
        self.components.values_mut().for_each(|component| artifacts(&mut component.artifacts));
        self.native.iter_mut().for_each(|part| sources(&mut part.sources));
        self.sources.iter_mut().for_each(|route| sources(&mut route.recipe.sources));
        self.sources.retain(|route| !route.recipe.sources.is_empty());
        if let Some(r) = &mut self.r {
            r.binaries.iter_mut().for_each(|binary| artifacts(&mut binary.artifacts));
            r.sources.iter_mut().for_each(|source| sources(&mut source.sources));
            r.sources.retain(|source| !source.sources.is_empty());
        }
    }

    /// Keeps what an `earlier` record of the same mirror had, and this one lacks.
    pub fn keep_earlier(&mut self, earlier: Self) {
        for old in earlier.releases {
            match self.releases.iter_mut().find(|new| new.fills_slot_of(&old)) {
                Some(new) => {
                    let yanked = new.yanked.take().or_else(|| old.yanked.clone());
                    if new.artifacts.is_empty() && !old.artifacts.is_empty() {
                        *new = old;
                    }
                    new.yanked = yanked;
                }
                None => self.releases.extend((!old.artifacts.is_empty()).then_some(old)),
            }
        }
        for (hash, old) in earlier.components {
            if self.components.get(&hash).is_none_or(|new| new.artifacts.is_empty()) {
                self.components.insert(hash, old);
            }
        }
        let mut routes = earlier.sources;
        routes.retain(|old| self.sources.iter().all(|new| !new.fills_slot_of(old)));
        self.sources.append(&mut routes);
        if self.native.is_empty() {
            self.native = earlier.native;
        }
        self.r = self.r.take().or(earlier.r);
    }
}
