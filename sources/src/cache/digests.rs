//! SHA-256 names a file. It is checked again by a MAC, taken in the same pass, which costs little more than the reading.
//!
//! The MAC is AEGIS-128X4. Whoever knows its key can forge it, so each has a random one, which never leaves this user's cache.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    path::Path,
};

use aegis::aegis128x4::{Aegis128X4Mac, Key};
use fs_err as fs;
use mlpkg_index::{Error, Hashing, Result, Sha256};
use mlpkg_system::{interrupt, link::LARGE_SIZE};
use serde::{Deserialize, Serialize};

use super::{Area, Cache, CachedFile};

/// What a MAC came to.
#[derive(PartialEq, Serialize, Deserialize)]
struct Tag {
    key: Key,
    tag: [u8; 32],
}

pub(super) struct Mac {
    key: Key,
    state: Aegis128X4Mac<32>,
}

impl Mac {
    fn new() -> Result<Self> {
        let mut key = Key::default();
        getrandom::fill(&mut key).map_err(Error::failed)?;
        Ok(Self::with_key(key))
    }

    fn with_key(key: Key) -> Self {
        Self { key, state: Aegis128X4Mac::new(&key) }
    }

    fn tag(&self) -> Tag {
        Tag { key: self.key, tag: self.state.clone().finalize() }
    }
}

impl Write for Mac {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.state.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The hash and the MAC of what is written to it.
pub(super) type Digests = Hashing<Mac>;

pub(super) fn start() -> Result<Digests> {
    Ok(Hashing::new(Mac::new()?))
}

impl Cache {
    /// The SHA-256 and the size.
    pub(super) fn conclude(&self, digests: Digests) -> (Sha256, u64) {
        let tag = digests.inner().tag();
        let (sha256, size) = digests.finish();
        if size >= LARGE_SIZE {
            // Without it the next check is only slower.
            let _ = self.remember(Area::Tags, sha256, &tag);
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
        let mut digests = start()?;
        open.rewind()?;
        interrupt::copy(open, &mut digests, |_| {})?;
        Ok(self.conclude(digests))
    }

    /// Reads all of `open`, which has the size of `file`.
    pub(super) fn has_contents(&self, open: &File, file: &CachedFile) -> Result<bool> {
        if file.size < LARGE_SIZE {
            return Ok(Sha256::of(read_exactly(open, file.size)?) == file.sha256);
        }
        if let Some(known) = self.recall::<Tag>(Area::Tags, file.sha256) {
            let mut mac = Mac::with_key(known.key);
            interrupt::copy(open, &mut mac, |_| {})?;
            if mac.tag() == known {
                return Ok(true);
            }
        }
        Ok(self.hash_open(open)?.0 == file.sha256)
    }
}

/// The check of some small files, one after another, which have one tag between them.
pub(super) struct Joint<'a> {
    cache: &'a Cache,
    name: Sha256,
    known: Option<Tag>,
    mac: Mac,
}

impl<'a> Joint<'a> {
    pub(super) fn new(cache: &'a Cache, files: &[&CachedFile]) -> Result<Self> {
        let hashes = Sha256::of(Vec::from_iter(files.iter().map(|file| file.sha256.0)).as_flattened());
        let name = Sha256::of(format!("files {hashes}"));
        let known = cache.recall::<Tag>(Area::Tags, name);
        let mac = match &known {
            Some(known) => Mac::with_key(known.key),
            None => Mac::new()?,
        };
        Ok(Self { cache, name, known, mac })
    }

    /// `None` where it is known by now that one is wrong. `open` has the size of `file`.
    pub(super) fn add(&mut self, open: &File, file: &CachedFile) -> Option<()> {
        let bytes = read_exactly(open, file.size).ok()?;
        self.mac.state.update(&bytes);
        (self.known.is_some() || Sha256::of(bytes) == file.sha256).then_some(())
    }

    /// `None` unless all are right.
    pub(super) fn finish(self) -> Option<()> {
        let found = self.mac.tag();
        match self.known {
            Some(known) => (known == found).then_some(()),
            None => self.cache.remember(Area::Tags, self.name, &found).ok(),
        }
    }
}

fn read_exactly(mut open: &File, size: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(size)?];
    open.read_exact(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_tag_follows_each_byte_and_not_the_pieces(mut bytes in vec(any::<u8>(), 1..2000), step in 1..700usize, at: usize) {
            let mut whole = Mac::new().unwrap();
            whole.write_all(&bytes).unwrap();
            let in_pieces = |bytes: &[u8]| {
                let mut mac = Mac::with_key(whole.key);
                for piece in bytes.chunks(step) {
                    mac.write_all(piece).unwrap();
                }
                mac.tag()
            };
            prop_assert!(in_pieces(&bytes) == whole.tag());
            let position = at % bytes.len();
            bytes[position] ^= 1;
            prop_assert!(in_pieces(&bytes) != whole.tag());
        }
    }
}
