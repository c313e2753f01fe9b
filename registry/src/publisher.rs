//! Changes a registry: first the blobs, which nothing names yet, then one signed commit.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    path::Path,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use mlpkg_index::{Artifact, Context, Error, Result, Sha256, hint};
use mlpkg_system::{files, interrupt};
use serde_json::json;

use crate::{
    Draft, Keys, Location, Registry,
    keys::{Keyring, ROLES},
    layout, release,
    writer::{self, Writer},
};

/// How long a publisher goes on while others keep coming first.
const CONTENTION_LIMIT: Duration = Duration::from_secs(10 * 60);

pub struct Publisher {
    location: Location,
    keys: Keys,
    keyring: Keyring,
}

/// Tries `attempt` again, after a pause, for as long as it gives `None`.
pub(crate) fn until_first<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let backoff = ExponentialBuilder::new()
        .with_jitter()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(Duration::from_secs(2));
    let started = Instant::now();
    for delay in backoff.without_max_times().build().take_while(|_| started.elapsed() < CONTENTION_LIMIT) {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        interrupt::check()?;
        std::thread::sleep(delay);
    }
    Err(Error::failed("other publishers kept changing the registry").hint("nothing was lost; run the command again"))
}

/// What the old keys alone sign in the middle of a rotation would stop verifying at its end.
fn require_no_rotation(current: &Registry) -> Result<()> {
    let signed_for =
        current.trusted().timestamp().and_then(|timestamp| timestamp.extra.get(layout::ROOT_KEY)?.as_u64());
    if signed_for <= Some(current.trusted().root().version) {
        return Ok(());
    }
    Err(Error::failed("a rotation of the registry's keys is under way, or was cut short")
        .hint(format!("run the command again once it is done; `{}` completes it", hint::Command::finish_rotation())))
}

impl Publisher {
    /// Fails now, and not after the uploads, if the keys cannot sign this registry.
    pub fn open(location: &Location, keys: &Keys) -> Result<Self> {
        let publisher =
            Self { location: location.clone(), keys: keys.clone(), keyring: Keyring::read(keys.folders())? };
        let current = publisher.current()?;
        for name in &ROLES[1..] {
            publisher.keyring.require(name, writer::role(current.trusted().root(), name)?)?;
        }
        Ok(publisher)
    }

    pub fn current(&self) -> Result<Registry> {
        self.keys.open(&self.location)
    }

    /// Stores `file` under its own name and hash.
    fn add_blob(&self, file: &Path) -> Result<Artifact> {
        let artifact = files::as_blob(file)?;
        self.location.put_blob(&artifact, file).map(|()| artifact)
    }

    /// Stores a `.tar.zst`, or a wheel both repacked, for mlpkg, and as it is, for pip.
    pub fn add_archive(&self, archive: &Path) -> Result<Vec<Artifact>> {
        let Some(stem) = files::file_name(archive).strip_suffix(".whl") else {
            return Ok(vec![self.add_blob(archive)?]);
        };
        let scratch = tempfile::tempdir()?;
        let repacked = scratch.path().join(format!("{stem}.tar.zst"));
        release::repack(archive, fs_err::File::create(&repacked)?)?;
        Ok(vec![self.add_blob(&repacked)?, self.add_blob(archive)?])
    }

    /// Signs all that `change` does at once; with no change, it only moves the expiry. If another publisher comes
    /// first, `change` runs again on what that one left.
    pub fn commit<T>(&self, expires: Timestamp, change: impl Fn(&mut Draft<'_>) -> Result<T>) -> Result<T> {
        let store = self.location.store()?;
        until_first(|| {
            let _lock = store.lock()?;
            let revision = store.revision(layout::TIMESTAMP)?;
            let mut current = self.current()?;
            require_no_rotation(&current)?;
            let mut draft = Draft::new(&mut current);
            let outcome = change(&mut draft)?;
            let targets = draft.into_targets()?;
            let everything = current.trusted().targets_role("targets").is_some_and(|role| role.expires < expires);
            everything.then(|| current.load_all_bins()).transpose()?;

            // Looking a target up, as was done for each of these, has loaded and verified its bin.
            let trusted = current.trusted();
            let mut bins = BTreeMap::new();
            for (path, bytes) in targets {
                let bin = match bins.entry(layout::bin_of(&path)) {
                    Entry::Occupied(bin) => bin.into_mut(),
                    Entry::Vacant(slot) => {
                        writer::listed_in(Some(trusted), slot.key()).map(|listed| slot.insert(listed))?
                    }
                };
                bin.remove(&path);
                if let Some(bytes) = bytes {
                    let hash = Sha256::of(&bytes);
                    store.put(&layout::hashed_target_file(&path, hash), &bytes)?;
                    bin.insert(path, json!({"length": bytes.len(), "hashes": {"sha256": hash}}));
                }
            }
            if self.location.read(layout::ROOT, layout::MAX_ROOT_SIZE)?.as_deref() != Some(trusted.root_bytes()) {
                store.put(layout::ROOT, trusted.root_bytes())?;
            }
            let writer = Writer {
                location: &self.location,
                keys: &self.keys,
                keyring: &self.keyring,
                root: trusted.root(),
                current: Some(trusted),
                expires,
            };
            Ok(writer.commit(bins, everything, &revision)?.then_some(outcome))
        })
    }
}

impl Location {
    pub fn is_registry(&self) -> Result<bool> {
        Ok(self.store()?.size(layout::TIMESTAMP)?.is_some())
    }

    /// The size of a blob that is here, whether or not a record names it yet.
    pub fn blob_size(&self, hash: Sha256) -> Result<Option<u64>> {
        self.store()?.size(&layout::blob(hash))
    }

    /// `file` must have the artifact's hash.
    pub fn put_blob(&self, artifact: &Artifact, file: &Path) -> Result<()> {
        let store = self.store()?;
        let path = layout::blob(artifact.sha256);
        store.put_file(&path, file).context(|| format!("cannot store {}", artifact.file))
    }

    /// Keeps `gc` from a blob that a commit is about to name.
    pub fn keep_blob(&self, hash: Sha256) -> Result<()> {
        self.store().map(|store| store.touch(&layout::blob(hash)))
    }
}
