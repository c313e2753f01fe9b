//! Ctrl-C. The handler only raises a flag; long work checks it and unwinds like any other error.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use mlpkg_index::{Error, ErrorKind, Result};

/// How often a wait looks at the flag.
pub const POLL: Duration = Duration::from_millis(20);

/// A larger piece is read no faster.
const COPY_STEP: usize = 128 << 10;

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
    let mut buffer = vec![0; COPY_STEP];
    loop {
        check()?;
        match from.read(&mut buffer) {
            Ok(0) => return Ok(to.flush()?),
            Ok(count) => {
                to.write_all(&buffer[..count])?;
                on_bytes(count as u64);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}
