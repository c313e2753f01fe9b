//! An operator's folder of signing keys, one file for each key.

use std::{
    collections::BTreeSet,
    io::Write,
    path::{Path, PathBuf},
};

use ed25519_dalek::{Signer, SigningKey};
use fs_err as fs;
use jiff::{SignedDuration, Timestamp};
use mlpkg_index::{Context, Error, Result, Sha256, hint, text};
use mlpkg_system::files;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sigstore_tuf::{RoleKeys, canonical_json::to_canonical_bytes};

use crate::{Location, layout};

pub const ROLES: [&str; 4] = ["root", "targets", "snapshot", "timestamp"];
const WHICH_FOLDER: &str = "--keys takes the folder that `registry init` filled";
const FORMAT: u32 = 1;
const MAX_KEY_FILE_SIZE: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
struct KeyFile {
    format: u32,
    scheme: String,
    /// The 32-byte seed, in hex.
    seed: String,
}

pub(crate) struct Key {
    signing: SigningKey,
    pub(crate) id: String,
    pub(crate) public: Value,
}

impl Key {
    fn from_seed(seed: &[u8; 32]) -> Result<Self> {
        let signing = SigningKey::from_bytes(seed);
        let keyval = json!({"public": hex::encode(signing.verifying_key())});
        let public = json!({"keytype": "ed25519", "scheme": "ed25519", "keyval": keyval});
        Ok(Self { id: Sha256::of(to_canonical_bytes(&public)?).to_string(), signing, public })
    }

    fn read(path: &Path) -> Result<Self> {
        let text = text::decode(&files::read_at_most(path, MAX_KEY_FILE_SIZE)?)?;
        let file: KeyFile = text::from_versioned_json(text.as_bytes(), FORMAT)?;
        let mut seed = [0; 32];
        if file.scheme != "ed25519" || hex::decode_to_slice(file.seed, &mut seed).is_err() {
            return Err(Error::failed("it does not hold an Ed25519 seed"));
        }
        Self::from_seed(&seed)
    }

    pub(crate) fn generate(folder: &Path, role: &str) -> Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(Error::failed)?;
        let key = Self::from_seed(&seed)?;
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder).context(|| format!("cannot make {}", folder.display()))?;
        // A temporary file is readable by its owner only.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        serde_json::to_writer(
            &mut file,
            &KeyFile { format: FORMAT, scheme: "ed25519".to_owned(), seed: hex::encode(seed) },
        )?;
        file.write_all(b"\n")?;
        file.as_file().sync_all()?;
        file.persist_noclobber(folder.join(format!("{role}-{}.key", &key.id[..8])))?;
        Ok(key)
    }
}

/// Where an operator's keys lie.
#[derive(Debug, Clone)]
pub struct Keys {
    /// It also holds a copy of the root, so that a publisher never trusts the served files.
    pub folder: PathBuf,
    /// Further folders, such as a disk with the root key.
    pub apart: Vec<PathBuf>,
}

impl Keys {
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.folder).chain(&self.apart)
    }

    /// Those of the keys that are at hand.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        let entries = self.folders().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|kind| kind == "key")).collect()
    }

    pub fn root(&self) -> Result<Vec<u8>> {
        files::read_at_most(&self.folder.join(layout::ROOT), layout::MAX_ROOT_SIZE).hint(WHICH_FOLDER)
    }

    /// `days` from now, or the registry's own expiry if that is later: a change must not cut a mirror's life short.
    pub fn default_expiry(&self, registry: &Location, days: i64) -> Timestamp {
        let own = self.open(registry).ok().and_then(|current| Some(current.trusted().timestamp()?.expires));
        own.unwrap_or_default().max(Timestamp::now() + SignedDuration::from_hours(24 * days))
    }

    pub fn require_outside(&self, registry: &Location) -> Result<()> {
        let Location::Folder(served) = registry else { return Ok(()) };
        match self.folders().find(|folder| files::real(folder).starts_with(files::real(served))) {
            Some(folder) => Err(Error::usage(format!(
                "the keys folder {} is inside the registry, where it would be served",
                folder.display()
            ))
            .hint("keep keys in a folder outside it")),
            None => Ok(()),
        }
    }
}

pub(crate) struct Keyring {
    folders: Vec<PathBuf>,
    pub(crate) keys: Vec<Key>,
}

impl Keyring {
    pub(crate) fn read<'a>(folders: impl IntoIterator<Item = &'a PathBuf>) -> Result<Self> {
        let (folders, mut keys): (Vec<_>, _) = (folders.into_iter().cloned().collect(), Vec::new());
        for folder in &folders {
            for entry in fs::read_dir(folder).hint(WHICH_FOLDER)? {
                let path = entry?.path();
                if path.extension().is_some_and(|extension| extension == "key") {
                    keys.push(Key::read(&path).context(|| format!("cannot read the key {}", path.display()))?);
                }
            }
        }
        keys.sort_by(|a, b| a.id.cmp(&b.id));
        keys.dedup_by(|a, b| a.id == b.id);
        Ok(Self { folders, keys })
    }

    /// Fails unless enough of the role's keys are here.
    pub(crate) fn require(&self, name: &str, role: &RoleKeys) -> Result<()> {
        let found = self.keys.iter().filter(|key| role.keyids.contains(&key.id)).count();
        if found >= role.threshold {
            return Ok(());
        }
        let folders = text::join(self.folders.iter().map(|folder| folder.display()), " and ");
        Err(Error::untrusted(format!("{folders} holds {found} of the {} keys that must sign {name}", role.threshold))
            .hint("pass the --keys folder that this registry was made with, and keys that lie apart with --more-keys")
            .hint(format!(
                "if a key is lost, `{}` replaces it",
                hint::Command::signing("registry rotate", &[], [hint::option("role", name)])
            )))
    }

    /// One from each key of `ids` that is here.
    pub(crate) fn signatures(&self, signed: &Value, ids: &[String]) -> Result<Vec<Value>> {
        let canonical = to_canonical_bytes(signed)?;
        let keys = self.keys.iter().filter(|key| ids.contains(&key.id));
        Ok(keys
            .map(|key| json!({"keyid": key.id, "sig": hex::encode(key.signing.sign(&canonical).to_bytes())}))
            .collect())
    }
}

pub(crate) fn envelope(signed: &Value, signatures: &[Value]) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&json!({"signatures": signatures, "signed": signed}))?)
}
