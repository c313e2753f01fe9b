//! Verified reads. `sigstore-tuf` applies the trust rules; this module feeds it and words its refusals.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use jiff::Timestamp;
use mlpkg_index::{
    Artifact, Context, Error, Name, Origin, Package, Result, Sha256, Shelf, ShelfKind, Shelved, Source, text,
};
use mlpkg_system::files;
use sigstore_tuf::{FileStore, MetadataStore, Repository, Updater, UpdaterConfig, transport::FetchFuture};

use crate::{
    Location, copy, crypto,
    layout::{self, SearchIndex},
};

const MAX_ROOT_ROTATIONS: u32 = 1024;

/// A registry whose metadata has been checked against a pinned root.
pub struct Registry {
    location: Location,
    updater: Updater,
    now: Timestamp,
    transport_error: ErrorSlot,
    fetched: Fetched,
    memory: Option<PathBuf>,
    is_offline: bool,
    /// The blobs that a filtered copy has, once its word on that is taken.
    carried: Option<BTreeSet<Sha256>>,
}

/// Everything that a registry lists.
#[derive(Debug, Clone, Default)]
pub struct Contents {
    pub packages: Vec<Package>,
    pub shelves: BTreeMap<ShelfKind, Shelf>,
}

impl Contents {
    /// Each with the reason why the release that it was made from is withdrawn, if it is.
    pub(crate) fn shelved(&self, kind: ShelfKind) -> impl Iterator<Item = (&Shelved, Option<&str>)> {
        self.shelves.get(&kind).into_iter().flat_map(|shelf| &shelf.files).map(|file| {
            let yanked = file.made_from.as_ref().and_then(|(name, build)| {
                let package = self.packages.iter().find(|package| package.name == *name)?;
                let mut releases = package.releases.iter().filter(|release| release.build() == *build);
                releases.find_map(|release| release.yanked.as_deref())
            });
            (file, yanked)
        })
    }

    pub fn blobs(&self) -> BTreeMap<Sha256, &Artifact> {
        let shelved = self.shelves.values().flat_map(|shelf| &shelf.files).map(|file| &file.artifact);
        let all = self.packages.iter().flat_map(Package::artifacts).chain(shelved);
        all.filter(|artifact| artifact.origin == Origin::Blob).map(|artifact| (artifact.sha256, artifact)).collect()
    }
}

/// Each file that was read, by its path in the store. A copy is made of these very bytes.
type Fetched = Arc<Mutex<BTreeMap<String, Vec<u8>>>>;

/// Carries our own error, with its kind and hint, past the verifier.
type ErrorSlot = Arc<Mutex<Option<Error>>>;

struct Transport {
    location: Location,
    /// The verifier's own store, which keeps the newest of each role without its version.
    is_memory: bool,
    error: ErrorSlot,
    fetched: Fetched,
    /// That of the registry that was seen here before. Its root alone cannot tell it from one that shares its keys.
    id: Option<serde_json::Value>,
}

fn id_in(timestamp: &[u8]) -> Option<serde_json::Value> {
    serde_json::from_slice::<serde_json::Value>(timestamp).ok()?["signed"].get(layout::ID_KEY).cloned()
}

/// Each write waits for the disk, and most runs see nothing new.
struct Memory(FileStore);

impl MetadataStore for Memory {
    fn load(&self, name: &str) -> sigstore_tuf::Result<Option<Vec<u8>>> {
        self.0.load(name)
    }

    fn store(&self, name: &str, bytes: &[u8]) -> sigstore_tuf::Result<()> {
        if self.load(name).is_ok_and(|stored| stored.as_deref() == Some(bytes)) {
            return Ok(());
        }
        self.0.store(name, bytes)
    }
}

fn not_in_memory() -> Error {
    Error::failed("its index is not in the cache, and --offline was given").hint("run once without --offline")
}

impl Transport {
    fn new(location: Location, is_memory: bool) -> Self {
        Self { location, is_memory, error: ErrorSlot::default(), fetched: Fetched::default(), id: None }
    }

    fn fetch(&self, path: String, limit: u64, must_exist: bool) -> FetchFuture<'_> {
        let result = self.location.read(&path, limit).and_then(|bytes| match bytes {
            None if must_exist && self.is_memory => Err(not_in_memory()),
            None if must_exist => Err(Error::failed(format!("{} has no {path}", self.location))
                .hint("check the registry's location, and that it was copied whole")),
            // The verifier goes on to check the signature over these very bytes.
            Some(bytes)
                if path == layout::TIMESTAMP
                    && self.id.is_some()
                    && id_in(&bytes).is_some_and(|id| Some(id) != self.id) =>
            {
                Err(Error::untrusted(format!("{} serves another registry than before", self.location))
                    .hint("if that is meant, remove the registry and add it again"))
            }
            bytes => {
                self.fetched
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .extend(bytes.clone().map(|bytes| (path.clone(), bytes)));
                Ok(bytes)
            }
        });
        Box::pin(std::future::ready(result.map_err(|error| {
            *self.error.lock().unwrap_or_else(PoisonError::into_inner) = Some(error);
            sigstore_tuf::Error::transport(path)
        })))
    }
}

impl Repository for Transport {
    fn fetch_metadata<'a>(&'a self, name: &'a str, limit: u64) -> FetchFuture<'a> {
        // The search for newer roots ends at the first missing one.
        let is_root = name.ends_with(".root.json");
        let unversioned = name.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let path = if self.is_memory && !is_root { unversioned.to_owned() } else { layout::metadata(name) };
        self.fetch(path, limit, !is_root)
    }

    fn fetch_target<'a>(&'a self, path: &'a str, limit: u64) -> FetchFuture<'a> {
        self.fetch(layout::target_file(path), limit, true)
    }
}

impl Registry {
    /// `memory` keeps the newest metadata seen, which is what exposes a rollback.
    pub fn open(location: &Location, root: &[u8], memory: Option<&Path>, now: Timestamp) -> Result<Self> {
        let seen = memory.and_then(|folder| std::fs::read(folder.join("timestamp.json")).ok());
        let transport = Transport { id: seen.as_deref().and_then(id_in), ..Transport::new(location.clone(), false) };
        Self::over(transport, location, root, memory, now)
    }

    /// Reads only what `memory` holds, under the same checks.
    pub fn open_offline(location: &Location, root: &[u8], memory: &Path, now: Timestamp) -> Result<Self> {
        Self::over(Transport::new(Location::Folder(memory.to_owned()), true), location, root, Some(memory), now)
    }

    fn over(
        transport: Transport,
        location: &Location,
        root: &[u8],
        memory: Option<&Path>,
        now: Timestamp,
    ) -> Result<Self> {
        crypto::install();
        let transport_error = transport.error.clone();
        let fetched = transport.fetched.clone();
        let is_offline = transport.is_memory;
        // From the newest root seen, or a server could hide it and so bring a revoked key back.
        let newest =
            memory.map(|folder| files::if_present(fs_err::read(folder.join(layout::ROOT)))).transpose()?.flatten();
        let root = newest.as_deref().unwrap_or(root);
        let mut config = UpdaterConfig::default();
        config.max_root_rotations = MAX_ROOT_ROTATIONS;
        let updater = Updater::new(transport, root).map_err(|error| {
            Error::untrusted("the root is not a validly signed TUF root")
                .because(Error::from(error))
                .hint("ask the registry's operator for its root.json")
        });
        let mut updater = updater?.with_config(config);
        if let Some(folder) = memory {
            updater = updater.with_store(Memory(FileStore::new(folder)));
        }
        let refreshed = pollster::block_on(updater.refresh(now));
        let memory = memory.map(Path::to_owned);
        let registry = Self {
            location: location.clone(),
            updater,
            now,
            transport_error,
            fetched,
            memory,
            is_offline,
            carried: None,
        };
        refreshed.map_err(|error| registry.explain(error))?;
        let format =
            registry.updater.trusted().root().extra.get(layout::FORMAT_KEY).and_then(serde_json::Value::as_u64);
        let format = format.ok_or_else(|| Error::failed("it is a TUF repository, but not an mlpkg registry"))?;
        text::check_format(u32::try_from(format)?, layout::FORMAT)?;
        Ok(registry)
    }

    pub fn package(&mut self, name: &Name) -> Result<Option<Package>> {
        let package = self.target(&layout::record_target(name))?.map(|bytes| Package::from_json(&bytes)).transpose()?;
        match package {
            Some(package) if package.name != *name => {
                Err(Error::untrusted(format!("the record of {name} describes {}", package.name)))
            }
            package => Ok(package),
        }
    }

    /// Every package, with its summary.
    pub fn summaries(&mut self) -> Result<BTreeMap<Name, String>> {
        let Some(bytes) = self.target(layout::SEARCH_TARGET)? else { return Ok(BTreeMap::new()) };
        let index: SearchIndex =
            text::from_versioned_json(&bytes, layout::FORMAT).context(|| "cannot read the search index")?;
        Ok(index.summaries)
    }

    pub fn shelf(&mut self, kind: ShelfKind) -> Result<Shelf> {
        self.target(&layout::shelf_target(kind))?.map_or_else(|| Ok(Shelf::default()), |bytes| Shelf::from_json(&bytes))
    }

    pub fn contents(&mut self) -> Result<Contents> {
        // Not from the search index: a client would also find a record that that leaves out.
        let paths = self.target_paths()?;
        let mut names: Vec<Name> = paths.iter().filter_map(|path| layout::record_name(path)).collect();
        names.sort();
        let packages = names.into_iter().filter_map(|name| self.package(&name).transpose()).collect::<Result<_>>()?;
        let shelves = ShelfKind::ALL.into_iter().map(|kind| Ok((kind, self.shelf(kind)?))).collect::<Result<_>>()?;
        Ok(Contents { packages, shelves })
    }

    /// Takes a filtered copy's unsigned word on which blobs it has. Returns whether it is one.
    pub fn believe_partial(&mut self) -> Result<bool> {
        let remembered = self.memory.clone().map(Location::Folder);
        self.carried = copy::carried(remembered.as_ref().filter(|_| self.is_offline).unwrap_or(&self.location))?;
        if let Some((memory, blobs)) = remembered.zip(self.carried.clone()).filter(|_| self.location.needs_network()) {
            // It is only for --offline, which a read-only home goes without.
            let _ = copy::write_carried(&memory, blobs);
        }
        Ok(self.carried.is_some())
    }

    pub fn holds(&self, blob: Sha256) -> bool {
        self.carried.as_ref().is_none_or(|carried| carried.contains(&blob))
    }

    /// Without the files that a filtered copy lacks.
    pub fn held_contents(&mut self) -> Result<Contents> {
        let mut contents = self.contents()?;
        let is_there = |file: &Artifact| file.origin != Origin::Blob || self.holds(file.sha256);
        for package in &mut contents.packages {
            package.map_files(|source| {
                Some(source).filter(|source| !matches!(source, Source::Archive(file) if !is_there(file)))
            });
        }
        for shelf in contents.shelves.values_mut() {
            shelf.files.retain(|file| is_there(&file.artifact));
        }
        Ok(contents)
    }

    /// When clients will stop accepting it, unless it is signed again.
    pub fn expires(&self) -> Timestamp {
        let trusted = self.trusted();
        let roles = [
            trusted.timestamp().map(|role| role.expires),
            trusted.snapshot().map(|role| role.expires),
            trusted.targets_role("targets").map(|role| role.expires),
        ];
        roles.into_iter().flatten().fold(trusted.root().expires, Timestamp::min)
    }

    /// It rises with each commit.
    pub fn version(&self) -> u64 {
        self.trusted().timestamp().map_or(0, |timestamp| timestamp.version)
    }

    /// The newest that it leads to.
    pub fn root(&self) -> &[u8] {
        self.trusted().root_bytes()
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Reads and verifies every delegated role.
    pub(crate) fn load_all_bins(&mut self) -> Result<()> {
        if (0..=u8::MAX).all(|byte| self.trusted().targets_role(&layout::bin_role(byte)).is_some()) {
            return Ok(());
        }
        // The verifier loads a role only on the way to a target, so each gets a path that leads to it.
        let mut paths = BTreeMap::new();
        for path in (0..).map(|number: u32| number.to_string()) {
            if paths.len() > usize::from(u8::MAX) {
                break;
            }
            paths.insert(layout::bin_of(&path), path);
        }
        paths.values().try_for_each(|path| self.target(path).map(drop))
    }

    fn target_paths(&mut self) -> Result<Vec<String>> {
        self.load_all_bins()?;
        let roles = (0..=u8::MAX).map(layout::bin_role).chain(["targets".to_owned()]);
        let listed = roles.filter_map(|role| self.trusted().targets_role(&role));
        Ok(listed.flat_map(|role| role.targets.keys().cloned()).collect())
    }

    /// All metadata and targets, verified, by their paths in the store.
    pub(crate) fn documents(&mut self) -> Result<BTreeMap<String, Vec<u8>>> {
        for path in &self.target_paths()? {
            self.target(path).map(drop)?;
        }
        Ok(self.fetched.lock().unwrap_or_else(PoisonError::into_inner).clone())
    }

    /// Blobs are vouched for by their record, so this needs no metadata. The caller checks the hash.
    pub fn download_blob(location: &Location, artifact: &Artifact, to: &Path, on_position: &dyn Fn(u64)) -> Result<()> {
        location.download(&layout::blob(artifact.sha256), to, artifact.size, on_position)
    }

    pub(crate) fn target(&mut self, path: &str) -> Result<Option<Vec<u8>>> {
        match pollster::block_on(self.updater.get_target(path, self.now)) {
            Err(sigstore_tuf::Error::TargetNotFound(_)) => Ok(None),
            other => other.map(Some).map_err(|error| self.explain(error)),
        }
    }

    pub(crate) fn trusted(&self) -> &sigstore_tuf::TrustedMetadataSet {
        self.updater.trusted()
    }

    fn explain(&self, error: sigstore_tuf::Error) -> Error {
        use sigstore_tuf::Error::{Expired, Io, Rollback, ThresholdNotMet, Transport};
        if let Some(ours) = self.transport_error.lock().unwrap_or_else(PoisonError::into_inner).take() {
            return ours;
        }
        let hint = match error {
            Transport { .. } | Io { .. } => return error.into(),
            Expired { .. } => "check this machine's clock; if it is right, the operator must run `registry refresh`".to_owned(),
            // A role that was not asked for since the last refresh is out of date there.
            _ if self.is_offline => return not_in_memory(),
            Rollback { .. } => "it serves an older index than one seen before; if its operator restored a backup, remove the registry and add it again".to_owned(),
            ThresholdNotMet { .. } => "it is not signed by the keys in the pinned root, or by one that was since revoked; ask its operator".to_owned(),
            _ => format!("a file at {} was changed or damaged; tell its operator", self.location),
        };
        Error::from(error).with_kind(mlpkg_index::ErrorKind::Untrusted).hint(hint)
    }
}
