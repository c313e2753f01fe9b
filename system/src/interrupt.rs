//! Ctrl-C. The handler only raises a flag; long work checks it and unwinds like any other error.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use mlpkg_index::{Error, ErrorKind, Result};

/// How often a wait looks at the flag.
pub const POLL: Duration = Duration::from_millis(20);

/// BLAKE3 is a quarter faster with this than with an eighth of it.
pub const COPY_STEP: usize = 1 << 20;
/// Most files are small.
const FIRST_STEP: usize = 64 << 10;

static RAISED: AtomicBool = AtomicBool::new(false);

/// Returns whether it was raised before.
pub fn raise() -> bool {
    RAISED.swap(true, Ordering::Relaxed)
}

pub fn check() -> Result<()> {
    if RAISED.load(Ordering::Relaxed) { Err(Error::new(ErrorKind::Interrupted, "interrupted")) } else { Ok(()) }
}

/// `io::copy` that stops on Ctrl-C, and tells `on_bytes` the size of each piece.
pub fn copy(mut from: impl Read, mut to: impl Write, mut on_bytes: impl FnMut(u64)) -> Result<()> {
    let mut buffer = vec![0; FIRST_STEP];
    let mut copied = 0usize;
    loop {
        check()?;
        match from.read(&mut buffer) {
            Ok(0) => return Ok(to.flush()?),
            Ok(count) => {
                to.write_all(&buffer[..count])?;
                on_bytes(count as u64);
                // Doubling keeps each piece at a multiple of its size, which hashes like.
                copied = count.saturating_add(copied);
                if copied > buffer.len() && buffer.len() < COPY_STEP {
                    buffer.resize(2 * buffer.len(), 0);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}
