//! SHA-256 names a file. A large one is checked again by its BLAKE3, taken in the same pass, which is several times as fast.

use std::path::Path;

use fs_err as fs;
use mlpkg_index::{Hashing, Result, Sha256};
use mlpkg_system::{files, interrupt, link::LARGE_SIZE};

use super::{Area, Cache, CachedFile};

/// Both hashes of what is written to it.
pub(super) type Digests = Hashing<blake3::Hasher>;

pub(super) fn start() -> Digests {
    Hashing::new(blake3::Hasher::new())
}

fn key(file: Sha256) -> Sha256 {
    Sha256::of(format!("blake3 {file}"))
}

impl Cache {
    /// The SHA-256 and the size.
    pub(super) fn conclude(&self, digests: Digests) -> (Sha256, u64) {
        let blake3 = digests.inner().finalize();
        let (sha256, size) = digests.finish();
        if size >= LARGE_SIZE {
            // Without it the next check is only slower.
            let _ = self.remember(Area::Measured, key(sha256), &blake3.to_string());
        }
        (sha256, size)
    }

    pub(super) fn hash(&self, path: &Path) -> Result<(Sha256, u64)> {
        let mut digests = start();
        interrupt::copy(fs::File::open(path)?, &mut digests, |_| {})?;
        Ok(self.conclude(digests))
    }

    /// Reads all of it.
    pub(super) fn has_contents(&self, path: &Path, file: &CachedFile) -> Result<bool> {
        if file.size < LARGE_SIZE {
            return Ok(Sha256::of(files::read_at_most(path, file.size)?) == file.sha256);
        }
        if let Some(known) = self.recall::<String>(Area::Measured, key(file.sha256)) {
            let mut blake3 = blake3::Hasher::new();
            interrupt::copy(fs::File::open(path)?, &mut blake3, |_| {})?;
            if blake3.finalize().to_string() == known {
                return Ok(true);
            }
        }
        Ok(self.hash(path)?.0 == file.sha256)
    }
}
