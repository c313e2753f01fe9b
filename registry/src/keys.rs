//! An operator's folder of signing keys, one file for each key.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use ed25519_dalek::{Signer, SigningKey};
use fs_err as fs;
use mlpkg_index::{Context, Error, Result, Sha256, text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sigstore_tuf::{RoleKeys, canonical_json::to_canonical_bytes};

use crate::files;

pub(crate) const ROLES: [&str; 4] = ["root", "targets", "snapshot", "timestamp"];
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

pub(crate) struct Keyring {
    pub(crate) folder: PathBuf,
    pub(crate) keys: Vec<Key>,
}

impl Keyring {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let mut keys = Vec::new();
        for entry in fs::read_dir(folder).hint("--keys takes the folder that `mlpkg registry init` filled")? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "key") {
                keys.push(Key::read(&path).context(|| format!("cannot read the key {}", path.display()))?);
            }
        }
        keys.sort_by(|a, b| a.id.cmp(&b.id));
        keys.dedup_by(|a, b| a.id == b.id);
        Ok(Self { folder: folder.to_owned(), keys })
    }

    /// Wraps `signed` in a TUF envelope, with a signature from each of the role's keys that is here.
    pub(crate) fn sign(&self, signed: Value, role: &RoleKeys) -> Result<Vec<u8>> {
        let canonical = to_canonical_bytes(&signed)?;
        let signatures = self
            .keys
            .iter()
            .filter(|key| role.keyids.contains(&key.id))
            .map(|key| json!({"keyid": key.id, "sig": hex::encode(key.signing.sign(&canonical).to_bytes())}));
        let signatures: Vec<_> = signatures.collect();
        if signatures.len() < role.threshold {
            let (folder, found, kind) = (self.folder.display(), signatures.len(), &signed["_type"]);
            return Err(Error::untrusted(format!(
                "{folder} holds {found} of the {} keys that must sign {kind}",
                role.threshold
            ))
            .hint("pass the --keys folder that this registry was made with"));
        }
        Ok(serde_json::to_vec(&json!({"signatures": signatures, "signed": signed}))?)
    }
}
