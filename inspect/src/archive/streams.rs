//! Readers that keep an archive within its declared sizes, and its decoder within memory.

use std::{
    cell::Cell,
    io::{self, Read, Seek, SeekFrom},
    rc::Rc,
    sync::{Mutex, MutexGuard, PoisonError},
};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// It is also zstd's own default limit.
const MAX_WINDOW: u32 = 128 << 20;
const SMALL_WINDOW: u64 = 16 << 20;

/// Decoders with a large window take turns, however many archives are unpacked at once.
static LARGE_WINDOW: Mutex<()> = Mutex::new(());

struct InTurn<R> {
    decoder: R,
    _turn: Option<MutexGuard<'static, ()>>,
}

impl<R: Read> Read for InTurn<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer)
    }
}

fn wait_for_turn() -> MutexGuard<'static, ()> {
    LARGE_WINDOW.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn zstd(mut stream: impl Read) -> io::Result<impl Read> {
    const LONGEST_FRAME_HEADER: u64 = 18;
    const SINGLE_SEGMENT: u8 = 0x20;
    let mut header = Vec::new();
    stream.by_ref().take(LONGEST_FRAME_HEADER).read_to_end(&mut header)?;
    // RFC 8878, 3.1.1.1: a frame of one segment has no window but its contents.
    let window = match header.strip_prefix(&ZSTD_MAGIC) {
        Some([flags, window, ..]) if flags & SINGLE_SEGMENT == 0 => Some(1 << (10 + (window >> 3))),
        Some(_) => zstd::zstd_safe::get_frame_content_size(&header).ok().flatten(),
        None => None,
    };
    let _turn = window.is_none_or(|size| size > SMALL_WINDOW).then(wait_for_turn);
    Ok(InTurn { decoder: zstd::Decoder::new(io::Cursor::new(header).chain(stream))?, _turn })
}

pub(super) fn xz(stream: impl Read) -> impl Read {
    let kilobytes = (MAX_WINDOW >> 10) + 1024;
    InTurn { _turn: Some(wait_for_turn()), decoder: lzma_rust2::XzReader::new_mem_limit(stream, true, kilobytes) }
}

/// Fails once `left` is used up. Whoever holds the other end can grant more.
pub(crate) struct Rationed<R> {
    pub(super) stream: R,
    pub(super) left: Rc<Cell<u64>>,
}

impl<R: Read> Read for Rationed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left.get() == 0 {
            return Err(io::Error::other("too much was read"));
        }
        let count = self.stream.read(buffer)?;
        self.left.set(self.left.get().saturating_sub(count as u64));
        Ok(count)
    }
}

impl<R: Seek> Seek for Rationed<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.stream.seek(to)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.stream.stream_position()
    }
}

/// Fails if the stream is longer or shorter than its header declared.
pub(super) struct Exactly<R> {
    pub(super) stream: R,
    pub(super) left: u64,
}

impl<R: Read> Read for Exactly<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        match self.left.checked_sub(count as u64) {
            Some(left) if count > 0 || left == 0 || buffer.is_empty() => self.left = left,
            _ => return Err(io::Error::other("the entry's size is not the declared one")),
        }
        Ok(count)
    }
}
