//! SHA-256 names a file. It is checked again by BLAKE3, taken in the same pass, which is several times as fast on large
//! input. So small files are taken together.

use std::{
    fs::File,
    io::{BufWriter, Read, Seek, Write},
    path::Path,
};

use fs_err as fs;
use mlpkg_index::{Hashing, Result, Sha256};
use mlpkg_system::{interrupt, link::LARGE_SIZE};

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
        self.hash_open(fs::File::open(path)?.file())
    }

    fn hash_open(&self, mut open: &File) -> Result<(Sha256, u64)> {
        let size = open.metadata()?.len();
        if size < LARGE_SIZE {
            return Ok((Sha256::of(read_exactly(open, size)?), size));
        }
        let mut digests = start();
        open.rewind()?;
        interrupt::copy(open, &mut digests, |_| {})?;
        Ok(self.conclude(digests))
    }

    /// Reads all of `open`, which has the size of `file`.
    pub(super) fn has_contents(&self, open: &File, file: &CachedFile) -> Result<bool> {
        if file.size < LARGE_SIZE {
            return Ok(Sha256::of(read_exactly(open, file.size)?) == file.sha256);
        }
        if let Some(known) = self.recall::<String>(Area::Measured, key(file.sha256)) {
            let mut blake3 = blake3::Hasher::new();
            interrupt::copy(open, &mut blake3, |_| {})?;
            if blake3.finalize().to_string() == known {
                return Ok(true);
            }
        }
        Ok(self.hash_open(open)?.0 == file.sha256)
    }
}

/// The check of some small files, one after another.
pub(super) struct Joint<'a> {
    cache: &'a Cache,
    key: Sha256,
    known: Option<String>,
    blake3: BufWriter<blake3::Hasher>,
}

impl<'a> Joint<'a> {
    pub(super) fn new(cache: &'a Cache, files: &[&CachedFile]) -> Self {
        let key = key(Sha256::of(Vec::from_iter(files.iter().flat_map(|file| file.sha256.0))));
        let blake3 = BufWriter::with_capacity(interrupt::COPY_STEP, blake3::Hasher::new());
        Self { cache, key, known: cache.recall(Area::Measured, key), blake3 }
    }

    /// `None` where it is known by now that one is wrong. `open` has the size of `file`.
    pub(super) fn add(&mut self, open: &File, file: &CachedFile) -> Option<()> {
        let bytes = read_exactly(open, file.size).ok()?;
        self.blake3.write_all(&bytes).ok()?;
        (self.known.is_some() || Sha256::of(bytes) == file.sha256).then_some(())
    }

    /// `None` unless all are right.
    pub(super) fn finish(self) -> Option<()> {
        let found = self.blake3.into_inner().ok()?.finalize().to_string();
        match self.known {
            Some(known) => (known == found).then_some(()),
            None => self.cache.remember(Area::Measured, self.key, &found).ok(),
        }
    }
}

fn read_exactly(mut open: &File, size: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(size)?];
    open.read_exact(&mut bytes)?;
    Ok(bytes)
}
