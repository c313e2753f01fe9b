//! The files and records that a mirror is to get, and their way into it. Files go first, so a run that is cut short
//! leaves the mirror as it was, and the next one goes on from them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use mlpkg_index::{
    Artifact, Context, Ecosystem, Error, Host, Name, Origin, Package, Release, Result, Sha256, Shelf, ShelfKind,
    Shelved, Source, WheelName,
};
use mlpkg_registry::{Contents, Keys, Location, Publisher, roots};
use mlpkg_sources::{
    Pip, Requirements, Sources,
    download::Downloader,
    index_settings::IndexSettings,
    indexes, transfer,
    uv::{self, Answer, Query, Uv},
};
use mlpkg_system::{Secret, files, parallel, python::Interpreter};

use super::{
    Mirrored, Options,
    prune::{self, Superseded},
    wheels,
};
use crate::solve::{Dependency, DependencyFile};

struct Item {
    artifact: Artifact,
    /// Where it lies already.
    local: Option<PathBuf>,
    /// The cache is to get its contents too.
    unpack: bool,
}

#[derive(Default)]
pub(super) struct Load {
    /// As their indexes have them.
    pub(super) packages: BTreeMap<Name, Package>,
    pub(super) shelves: BTreeMap<ShelfKind, Shelf>,
    /// The archive that stands for each commit.
    pub(super) commits: BTreeMap<String, Artifact>,
    /// Wheels whose needs are still to be read, so that they are fetched even if a run that was cut short stored them.
    pub(super) undescribed: BTreeSet<Sha256>,
    /// Those of a requirements file.
    pub(super) index_options: Vec<(String, Secret)>,
    /// The hosts on which an install will need uv.
    uv_hosts: Vec<Host>,
    /// All that it is for.
    pub(super) hosts: Vec<Host>,
    items: BTreeMap<Sha256, Item>,
    /// The hash of every file that was added.
    files: BTreeSet<Sha256>,
    superseded: Option<Superseded>,
    pub(super) report: Mirrored,
}

/// What the mirror holds so far, as `keys` vouch for it. Fails now if they cannot sign it.
pub(super) fn existing(to: &Location, keys: &Keys) -> Result<Contents> {
    keys.require_outside(to)?;
    if !to.is_registry()? {
        return to.require_unused().map(|()| Contents::default());
    }
    Publisher::open(to, keys)?.current()?.contents()
}

impl Load {
    pub(super) fn add(&mut self, artifact: &Artifact, local: Option<PathBuf>, unpack: bool) {
        self.files.insert(artifact.sha256);
        let item = self.items.entry(artifact.sha256).or_insert_with(|| Item {
            artifact: artifact.clone(),
            local: None,
            unpack,
        });
        (item.local, item.unpack) = (item.local.take().or(local), item.unpack || unpack);
    }

    /// Each host's record may have other builds that were measured for it.
    pub(super) fn add_package(&mut self, mut package: Package) {
        package.releases.retain(|release| !release.is_declared);
        if let Some(mut earlier) = self.packages.remove(&package.name) {
            earlier.releases.retain(|release| !package.releases.contains(release));
            package.releases.append(&mut earlier.releases);
        }
        self.packages.insert(package.name.clone(), package);
    }

    /// Adds the files of ordinary packages. One that a path, a URL or git supplies stays where it is.
    pub(super) fn shelve_python(&mut self, existing: &Contents, dependencies: &[Dependency]) {
        for one in dependencies {
            let Some(file) = one.artifact() else {
                self.report.warnings.push(format!("{} comes from a path, a URL or git, and is not mirrored", one.name));
                continue;
            };
            self.add(file, None, false);
            let listed = existing.shelves.get(&ShelfKind::Python).and_then(|shelf| shelf.find(file.sha256));
            let mut shelved = listed.cloned().unwrap_or_else(|| {
                self.undescribed.insert(file.sha256);
                Shelved::new(&one.name, &one.version, file.as_blob(file.size))
            });
            shelved.facts = one.facts.clone().or(shelved.facts);
            self.shelves.entry(ShelfKind::Python).or_default().add(shelved);
        }
    }

    fn uv<'a>(&self, sources: &'a Sources<'a>, python: &'a Interpreter) -> Result<Uv<'a>> {
        Uv::new(sources, python, &Requirements { options: self.index_options.clone(), ..Requirements::default() })
    }

    pub(super) fn needs_uv(&mut self, host: &Host) {
        self.uv_hosts.push(host.clone());
    }

    /// Adds uv for the hosts that will need it. An index that lacks it costs only a warning, as the site may have its own.
    pub(super) fn add_uv(
        &mut self,
        sources: &Sources<'_>,
        existing: &Contents,
        python: Option<&Interpreter>,
    ) -> Result<()> {
        for host in std::mem::take(&mut self.uv_hosts) {
            let mut wheel = uv::release_for(&host)?;
            let name: WheelName = wheel.file.as_str().parse()?;
            let is_here =
                existing.shelves.get(&ShelfKind::Python).is_some_and(|shelf| shelf.find(wheel.sha256).is_some());
            if let Some(shelved) = indexes::shelf(sources, ShelfKind::Python)?.find(wheel.sha256) {
                wheel = shelved.artifact.clone();
            } else if let (false, Some(python)) = (is_here, python) {
                let query =
                    Query { requirements: vec![format!("uv=={}", name.version)], host: Some(host), ..Query::default() };
                let listed = self.uv(sources, python)?.compile(&query);
                let wheels = listed.ok().and_then(Answer::found).into_iter().flatten().flat_map(|listed| listed.wheels);
                let Some(listed) = wheels.into_iter().find(|file| file.sha256 == wheel.sha256) else {
                    self.report
                        .warnings
                        .push(format!("the index has no uv {}, so its machines need one of their own", name.version));
                    continue;
                };
                wheel = listed;
            }
            let uv = Dependency::new(name.distribution, name.version.to_string(), DependencyFile::Wheel(wheel));
            self.shelve_python(existing, &[uv]);
        }
        Ok(())
    }

    /// Adds the files that answer one `question`.
    pub(super) fn shelve(&mut self, kind: ShelfKind, question: String, files: Vec<(Shelved, Option<PathBuf>)>) {
        let hashes = files.iter().map(|(file, _)| file.artifact.sha256).collect();
        for (file, local) in files {
            self.add(&file.artifact, local, false);
            self.shelves.entry(kind).or_default().add(file);
        }
        self.shelves.entry(kind).or_default().sets.insert(question, hashes);
    }

    /// A registry keeps the wheel itself, for pip, beside its own packing of it.
    pub(super) fn add_wheel_of(&mut self, release: &Release) {
        for file in release.artifacts.iter().filter(|file| file.origin == Origin::Blob) {
            self.add(file, None, false);
        }
    }

    /// Warns of each yanked build that the mirror has or is to get.
    pub(super) fn note_yanks(&mut self, existing: &Contents) {
        let held = existing.blobs();
        for package in self.packages.values() {
            for release in &package.releases {
                let is_here = |file: &Artifact| self.files.contains(&file.sha256) || held.contains_key(&file.sha256);
                if let Some(reason) = &release.yanked
                    && release.artifacts.iter().any(is_here)
                {
                    self.report.warnings.push(format!("{} {} is yanked: {reason}", package.name, release.build()));
                }
            }
        }
    }

    /// Has `sign` take out what the files of this load supersede.
    pub(super) fn prune(&mut self, existing: &Contents) {
        let shelved = self.shelves.values().chain(existing.shelves.values()).flat_map(|shelf| &shelf.files);
        let own = shelved.filter(|file| self.files.contains(&file.artifact.sha256)).map(|file| file.name.clone());
        let names = own.chain(self.packages.keys().map(Name::to_string)).collect();
        let superseded = prune::superseded(existing, &self.files, &names);
        self.report.dropped.clone_from(&superseded.files);
        self.superseded = Some(superseded);
    }

    /// Gives each new file of a Python index the time at which that got it, which uv's `exclude-newer` goes by.
    pub(super) fn date_files(
        &mut self,
        sources: &Sources<'_>,
        existing: &Contents,
        python: &Interpreter,
    ) -> Result<()> {
        let held = existing.blobs();
        let is_new = |file: &&Artifact| {
            let is_of_index = matches!(&file.origin, Origin::Upstream(purl) if purl.ecosystem == Ecosystem::Pypi);
            is_of_index && !held.contains_key(&file.sha256)
        };
        let mut undated = Vec::from_iter(self.items.values().map(|item| &item.artifact).filter(is_new));
        for host in self.hosts.iter().filter(|host| host.python.is_some()) {
            let suits = |file: &mut &Artifact| {
                file.file.as_str().parse::<WheelName>().ok().is_none_or(|wheel| wheel.may_suit(host))
            };
            let files = Vec::from_iter(undated.extract_if(.., suits));
            // Any other gets the time at which it is mirrored.
            let links = self.uv(sources, python)?.locate(&files, host).unwrap_or_default();
            let times = BTreeMap::from_iter(links.into_iter().filter_map(|(hash, link)| Some((hash, link.uploaded?))));
            for package in self.packages.values_mut() {
                package.uploaded.extend(times.clone());
            }
            for file in self.shelves.values_mut().flat_map(|shelf| &mut shelf.files) {
                file.uploaded = file.uploaded.take().or(times.get(&file.artifact.sha256).cloned());
            }
        }
        Ok(())
    }

    /// Counts the files that `to` lacks, and unless this is a dry run, brings them there. Returns all their sizes.
    pub(super) fn transfer(&mut self, sources: &Sources<'_>, options: &Options) -> Result<BTreeMap<Sha256, u64>> {
        let to = &options.to;
        let items = Vec::from_iter(std::mem::take(&mut self.items).into_values());
        let is_whole = |item: &Item, size: &u64| {
            !self.undescribed.contains(&item.artifact.sha256)
                && [*size, Artifact::UNKNOWN_SIZE].contains(&item.artifact.size)
        };
        let stored =
            parallel::map(&items, |item| Ok(to.blob_size(item.artifact.sha256)?.filter(|size| is_whole(item, size))))?;
        let mut sizes: BTreeMap<_, _> =
            items.iter().zip(stored).filter_map(|(item, size)| Some((item.artifact.sha256, size?))).collect();
        let mut lacking: Vec<&Item> = items.iter().filter(|item| !sizes.contains_key(&item.artifact.sha256)).collect();
        lacking.sort_by_key(|item| std::cmp::Reverse(item.artifact.size));
        self.report.present_files += sizes.len();
        self.report.files += lacking.len();
        if options.dry_run {
            self.report.unsized_files +=
                lacking.iter().filter(|item| item.artifact.size == Artifact::UNKNOWN_SIZE).count();
            self.report.bytes =
                lacking.iter().fold(self.report.bytes, |sum, item| sum.saturating_add(item.artifact.size));
            return Ok(sizes);
        }
        for hash in sizes.keys() {
            to.keep_blob(*hash)?;
        }
        let cache = sources.cache()?;
        let python = (!lacking.is_empty()).then(|| Interpreter::on_path().next()).flatten();
        let settings = python.as_ref().map(|python| IndexSettings::read(python, &self.index_options)).transpose()?;
        let pip = python.as_ref().zip(settings).map(|(python, settings)| Pip::new(python, cache, settings));
        let downloader = Downloader { sources, cache, pip: pip.as_ref() };
        let brought = parallel::map(&lacking, |Item { artifact, local, unpack }| {
            let store = |path: &Path| {
                if *unpack && cache.tree(artifact.sha256).is_none() {
                    cache.unpack(path, artifact.file.file_name(), artifact.sha256)?;
                }
                to.put_blob(artifact, path)?;
                // A solution tells nothing of what its files need.
                let is_undescribed = |file: &Shelved| self.undescribed.contains(&file.artifact.sha256);
                let shelved = self.shelves.get(&ShelfKind::Python).and_then(|shelf| shelf.find(artifact.sha256));
                let described = shelved
                    .filter(|file| is_undescribed(file) && local.is_none())
                    .map(|file| wheels::completed(file, path));
                Ok((artifact.sha256, path.metadata()?.len(), described.transpose()?))
            };
            match local {
                Some(path) if files::hash(path)?.0 == artifact.sha256 => store(path),
                Some(_) => {
                    Err(transfer::hash_mismatch(artifact.sha256).within(format!("cannot fetch {}", artifact.file)))
                }
                None => downloader.with_file(artifact, store),
            }
        })?;
        for (hash, size, described) in brought {
            self.report.bytes += size;
            sizes.insert(hash, size);
            let shelved =
                self.shelves.values_mut().flat_map(|shelf| &mut shelf.files).find(|file| file.artifact.sha256 == hash);
            for (file, described) in shelved.into_iter().zip(described) {
                let artifact = file.artifact.as_blob(size);
                *file = Shelved { artifact, facts: file.facts.take(), uploaded: file.uploaded.take(), ..described };
            }
        }
        Ok(sizes)
    }

    /// Lists what was brought, beside what the mirror had, and signs it. A file that the mirror does not hold is taken
    /// off its record, unless it is from upstream and `keeps_upstream`.
    pub(super) fn sign(
        self,
        options: &Options,
        keys: &Keys,
        sizes: &BTreeMap<Sha256, u64>,
        keeps_upstream: bool,
    ) -> Result<Mirrored> {
        let mut report = Mirrored { expires: Some(options.expires), signed_anew: true, ..self.report };
        if options.dry_run {
            return Ok(report);
        }
        if !options.to.is_registry()? {
            roots::init(&options.to, keys, options.expires).context(|| "cannot make the mirror")?;
        }
        let kept = Publisher::open(&options.to, keys)?.commit(options.expires, |draft| {
            if let Some(gone) = sizes.keys().find(|hash| options.to.blob_size(**hash).is_ok_and(|size| size.is_none()))
            {
                return Err(Error::failed(format!("the file {gone} was deleted from the mirror meanwhile"))
                    .hint("run the command again"));
            }
            let mut kept = Vec::new();
            for (name, package) in &self.packages {
                let listed = draft.package(name)?;
                let mut package = package.clone();
                let earlier: Vec<&Artifact> = listed.artifacts().filter(|file| file.origin == Origin::Blob).collect();
                let held = |source: &Source| match source {
                    Source::Archive(file) => {
                        let before = || earlier.iter().find(|old| old.sha256 == file.sha256).map(|old| old.size);
                        sizes.get(&file.sha256).copied().or_else(before).map(|size| file.as_blob(size))
                    }
                    Source::Git { commit, .. } => {
                        let before =
                            || earlier.iter().find(|old| old.file.as_str().starts_with(commit.as_str())).copied();
                        self.commits.get(commit).or_else(before).cloned()
                    }
                };
                package.map_files(|source| {
                    let is_upstream = !matches!(&source, Source::Archive(file) if file.origin == Origin::Blob);
                    held(&source).map(Source::Archive).or((keeps_upstream && is_upstream).then_some(source))
                });
                kept.extend(package.keep_earlier(listed.clone(), keeps_upstream));
                *listed = package;
            }
            for (kind, shelf) in &self.shelves {
                let listed = draft.shelf(*kind)?;
                for file in &shelf.files {
                    listed.add(file.clone());
                }
                listed.sets.extend(shelf.sets.clone());
            }
            if let Some(superseded) = &self.superseded {
                superseded.take_out(draft)?;
            }
            Ok(kept)
        })?;
        report.warnings.extend(kept);
        Ok(report)
    }
}
