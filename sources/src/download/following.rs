//! Unpacks a `.tar.zst` while it is being downloaded, hashing each byte on its way to the decoder.

use std::{
    io::{self, BufRead, Cursor, Read},
    path::Path,
    sync::{
        atomic::{AtomicBool, Ordering},
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
    time::Duration,
};

use fs_err as fs;
use mlpkg_index::{Artifact, Hashing, Result, Sha256};
use mlpkg_system::{interrupt, parallel};

use crate::{Cache, cache::Tree};

/// Nothing vouches for these bytes yet, so they get no more room than real archives need.
const MAX_RATIO: u64 = 10;
const PIECE_SIZE: usize = 512 << 10;
const PIECES_IN_FLIGHT: usize = 8;
const PAUSE: Duration = Duration::from_millis(2);

/// Hands on the bytes of a file that another thread is writing, and returns their hash and number.
fn follow(file: fs::File, is_complete: &AtomicBool, to: SyncSender<Vec<u8>>) -> Result<(Sha256, u64)> {
    let mut hashing = Hashing::new(());
    loop {
        let was_complete = is_complete.load(Ordering::Acquire);
        let mut piece = Vec::with_capacity(PIECE_SIZE);
        match file.file().take(PIECE_SIZE as u64).read_to_end(&mut piece)? {
            0 if was_complete => return Ok(hashing.finish()),
            0 => thread::sleep(PAUSE),
            _ => {
                hashing.note(&piece);
                to.send(piece)?;
            }
        }
    }
}

struct Received {
    pieces: Receiver<Vec<u8>>,
    piece: Cursor<Vec<u8>>,
}

impl Read for Received {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.fill_buf()?.is_empty() {
            self.piece = Cursor::new(self.pieces.recv().unwrap_or_default());
        }
        self.piece.read(buffer)
    }
}

/// Runs `download`, which fills `path`. Nothing joins the cache unless the hash is right. `None` means that this way
/// failed, and leaves it to the plain way to succeed or say why.
pub(super) fn unpack_during(
    cache: &Cache,
    artifact: &Artifact,
    path: &Path,
    download: impl FnOnce() -> Result<()>,
) -> Result<Option<Tree>> {
    fs::OpenOptions::new().create(true).append(true).open(path)?;
    let file = fs::File::open(path)?;
    let is_complete = &AtomicBool::new(false);
    let (to, pieces) = mpsc::sync_channel(PIECES_IN_FLIGHT);
    let unpack = move || {
        let mut stream = Received { pieces, piece: Cursor::default() };
        let unpacked = cache.unpack_stream(&mut stream, artifact.size.saturating_mul(MAX_RATIO))?;
        interrupt::copy(stream, io::sink(), |_| {}).map(|()| unpacked)
    };
    let download = || {
        let downloaded = download();
        is_complete.store(true, Ordering::Release);
        downloaded
    };
    let (downloaded, followed) = parallel::both(download, || parallel::both(unpack, || follow(file, is_complete, to)));
    match downloaded.map(|()| followed)? {
        (Ok(unpacked), Ok((hash, size))) if hash == artifact.sha256 => cache.keep(unpacked, hash, size).map(Some),
        _ => Ok(None),
    }
}
