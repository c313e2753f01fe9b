//! Has uv fetch and unpack wheels, into a cache of that run's own. From there each file is hashed and moved into
//! mlpkg's, so nothing rests on what uv has kept.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Ecosystem, Error, Name, Origin, Result, Sha256, WheelName, text};
use mlpkg_inspect::Wheel;
use mlpkg_system::{files, network, owned, parallel};
use tempfile::TempDir;

use super::runner::{IF_UNREACHED, Uv, complaint};
use crate::{
    cache::{Area, Tree},
    transfer,
};

const PROGRESS_STEP: Duration = Duration::from_millis(500);

/// The directory of each wheel that uv has unpacked in `cache`, by name.
fn unpacked_in(cache: &Path) -> BTreeMap<Name, Vec<PathBuf>> {
    let mut found = BTreeMap::<Name, Vec<PathBuf>>::new();
    let is_finished =
        |entry: &walkdir::DirEntry| entry.depth() != 1 || !files::file_name(entry.path()).starts_with('.');
    let entries = walkdir::WalkDir::new(cache).max_depth(3).into_iter().filter_entry(is_finished).flatten();
    for info in entries.filter(|entry| entry.depth() == 3).map(walkdir::DirEntry::into_path) {
        let metadata = format!("{}/METADATA", files::file_name(&info));
        let name =
            Wheel::dist_info_of(&metadata).and_then(|folder| folder.rsplit_once(".dist-info")?.0.rsplit_once('-'));
        if let Some(Ok(name)) = name.map(|(name, _)| name.parse()) {
            found.entry(name).or_default().push(files::parent(&info).to_owned());
        }
    }
    found
}

impl Uv<'_> {
    /// Whether it is a wheel of an index, and one that this Python could install.
    pub(crate) fn can_unpack(&self, artifact: &Artifact) -> bool {
        let is_of_index = matches!(&artifact.origin, Origin::Upstream(purl) if purl.ecosystem == Ecosystem::Pypi);
        let wheel = artifact.file.as_str().parse::<WheelName>();
        is_of_index
            && wheel.is_ok_and(|wheel| self.host().is_some_and(|host| wheel.may_suit(host) && wheel.suits_system(host)))
    }

    pub(crate) fn unpack(&self, wheels: &[&Artifact]) -> Result<BTreeMap<Sha256, Tree>> {
        let cache = self.sources.cache()?;
        let mut trees = cache.trees(wheels.iter().map(|wheel| wheel.sha256));
        let mut missing = Vec::new();
        for wheel in wheels.iter().filter(|wheel| !trees.contains_key(&wheel.sha256)) {
            missing.push((wheel.file.as_str().parse::<WheelName>()?, *wheel));
        }
        if missing.is_empty() {
            return Ok(trees);
        }
        let files = text::list(missing.iter().take(3).map(|(_, wheel)| &wheel.file));
        let more = if missing.len() > 3 { format!(" and {} more", missing.len() - 3) } else { String::new() };
        let label = format!("{files}{more}");
        // Nothing but a registry may supply it then, not even a directory of pip's.
        if self.sources.settings()?.upstream_off_by.is_some() {
            network::require_upstream().context(|| format!("cannot fetch {label}"))?;
        }
        let key = Sha256::of(text::list(missing.iter().map(|(_, wheel)| wheel.sha256))).to_string();
        let _lock = cache
            .lock(&key, || self.sources.reporter.status(&format!("Waiting for another mlpkg to fetch {label}")))?;
        if let Some(fetched) = missing.iter().map(|(_, wheel)| cache.tree(wheel.sha256)).collect::<Option<Vec<_>>>() {
            trees.extend(fetched.into_iter().map(|tree| (tree.archive, tree)));
            return Ok(trees);
        }
        // It stays after an interruption, so that the next run goes on from the wheels that are whole.
        let folder = cache.folder(Area::Downloads)?.join(key);
        let installed = self.fetch_into(&folder, &missing, &label).context(|| format!("cannot fetch {label}"))?;
        // Its files are about to leave, so it must not be gone on from.
        let scratch = cache.scratch()?;
        let taken = scratch.path().join("cache");
        fs::rename(&folder, &taken)?;
        let unpacked = unpacked_in(&taken);
        let adopt = |(name, wheel): &(WheelName, &Artifact)| match unpacked.get(&name.distribution).map(Vec::as_slice) {
            Some([only]) => cache.adopt(only, wheel.sha256, wheel.size),
            _ => Err(Error::failed(format!("cannot tell where uv has unpacked {}", wheel.file))
                .hint("run the command again")),
        };
        // The largest come first, so that none is left to one core at the end.
        missing.sort_by_key(|(_, wheel)| Reverse(wheel.size));
        let (adopted, ()) = parallel::both(|| parallel::map(&missing, adopt), || drop(installed));
        trees.extend(adopted?.into_iter().map(|tree| (tree.archive, tree)));
        parallel::discard(scratch);
        Ok(trees)
    }

    /// Returns the directory that uv has installed them into, which is of no use.
    fn fetch_into(&self, cache: &Path, wheels: &[(WheelName, &Artifact)], label: &str) -> Result<TempDir> {
        let mut settings = self.settings().for_pinned_files().for_uv(None, &BTreeSet::new());
        settings.remove("exclude-newer");
        let mut run = self.start_install(&settings, Some(cache))?;
        let line = |(name, wheel): &(WheelName, &Artifact)| {
            format!("{}=={} --hash=sha256:{}", name.distribution, name.version, wheel.sha256)
        };
        run.pass("--requirements", &Vec::from_iter(wheels.iter().map(line)))?;
        run.command.args(["--no-deps", "--require-hashes", "--only-binary=:all:"]);
        // uv must install them somewhere. A hard link takes no block of the disk, as a long symbolic one does.
        run.command.args(["--target=unused", "--link-mode=hardlink"]);

        let size_of = |is_counted: &dyn Fn(&Name) -> bool| {
            let counted = wheels.iter().filter(|(name, _)| is_counted(&name.distribution));
            counted.map(|(_, wheel)| wheel.size).fold(0, u64::saturating_add)
        };
        let progress = self.sources.reporter.progress(label, size_of(&|_| true));
        let mut shown = Instant::now();
        let finished = run.command.run(|| {
            if shown.elapsed() > PROGRESS_STEP {
                let unpacked = unpacked_in(cache);
                progress(size_of(&|name| unpacked.contains_key(name)));
                shown = Instant::now();
            }
        })?;
        if finished.status.is_some_and(|status| status.success()) {
            return Ok(run.folder);
        }
        // uv names a hash only where a file did not have it.
        if let Some((_, wheel)) = wheels.iter().find(|(_, wheel)| finished.stderr.contains(&wheel.sha256.to_string())) {
            owned::remove(cache)?;
            return Err(transfer::hash_mismatch(wheel.sha256).because(format!("that file is {}", wheel.file)));
        }
        network::require_upstream()?;
        Err(Error::failed(complaint(&finished)).hint(IF_UNREACHED))
    }
}
