//! The files that a record names, and what is left of the record where only some of them can be had.

use crate::{Artifact, Package, Source, hint};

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
        for release in &mut self.releases {
            artifacts(&mut release.artifacts);
        }
        for component in self.components.values_mut() {
            artifacts(&mut component.artifacts);
        }
        for part in &mut self.native {
            sources(&mut part.sources);
        }
        for route in &mut self.sources {
            sources(&mut route.recipe.sources);
        }
        self.sources.retain(|route| !route.recipe.sources.is_empty());
        if let Some(r) = &mut self.r {
            for binary in &mut r.binaries {
                artifacts(&mut binary.artifacts);
            }
            r.sources.retain_mut(|source| {
                let has_no_files = source.sources.is_empty();
                sources(&mut source.sources);
                has_no_files || !source.sources.is_empty()
            });
        }
    }

    /// Keeps what an `earlier` record of the same mirror had, as a published release never changes. Says where that
    /// departs from this record; for a copy, that includes what this one lacks.
    pub fn keep_earlier(&mut self, earlier: Self, is_copy: bool) -> Vec<String> {
        // A record that was merged from a mirror and the catalog has each release twice.
        let mut notes = Vec::new();
        let mut all = std::mem::take(&mut self.releases);
        all.sort_by_key(|release| release.artifacts.is_empty());
        for release in all {
            let is_new = self.releases.iter().all(|kept| !kept.fills_slot_of(&release));
            self.releases.extend(is_new.then_some(release));
        }
        for old in earlier.releases {
            let title = format!("{} {}", self.name, old.build());
            let request = format!("{}@{}", self.name, old.build());
            let Some(new) = self.releases.iter_mut().find(|new| new.fills_slot_of(&old)) else {
                if !old.artifacts.is_empty() {
                    notes.extend(is_copy.then(|| {
                        let remove = hint::Command::signing("registry remove", &[&request], []);
                        format!("{title} stays, though the source does not list it; `{remove}` takes it out")
                    }));
                    self.releases.push(old);
                }
                continue;
            };
            if is_copy && new.yanked.is_none() && old.yanked.is_some() {
                let undo = hint::Command::signing("registry yank", &[&request], [hint::switch("undo")]);
                notes.push(format!("{title} stays yanked, though the source offers it; `{undo}` offers it"));
            }
            let yanked = new.yanked.take().or_else(|| old.yanked.clone());
            if !old.artifacts.is_empty()
                && !new.artifacts.iter().any(|file| old.artifacts.iter().any(|own| own.sha256 == file.sha256))
            {
                notes.extend((!new.artifacts.is_empty()).then(|| {
                    format!("{title} stays as it was published here, though the source has other contents for it")
                }));
                *new = old;
            }
            new.yanked = yanked;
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
        notes
    }
}
