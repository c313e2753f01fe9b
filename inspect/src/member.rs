//! Random access to a member of a zip file without unpacking it.

use std::{
    collections::BTreeMap,
    io::{self, Read, Seek, SeekFrom},
};

use flate2::read::DeflateDecoder;
use mlpkg_index::{Error, Result};
use zip::CompressionMethod;

use crate::archive;

/// An ELF file keeps its section names just before its section table, well within this distance.
const WINDOW: usize = 1 << 20;

pub trait Member: Read + Seek {}

impl<T: Read + Seek> Member for T {}

/// The files of a zip, each with its compression, its start and its size.
pub struct Members<R>(R, BTreeMap<String, (CompressionMethod, u64, u64)>);

impl<R: Read + Seek> Members<R> {
    pub fn of(mut file: R) -> Result<Self> {
        let mut zip = archive::open_zip(&mut file)?;
        let mut members = BTreeMap::new();
        for index in 0..zip.len() {
            let member = zip.by_index_raw(index)?;
            if let Some(start) = member.data_start().filter(|_| !member.is_dir()) {
                members.insert(member.name()?.into_owned(), (member.compression(), start, member.size()));
            }
        }
        Ok(Self(file, members))
    }

    pub fn names(&self) -> Vec<String> {
        self.1.keys().cloned().collect()
    }

    pub fn open<T>(&mut self, name: &str, read: impl FnOnce(&mut dyn Member) -> Result<T>) -> Result<T> {
        match self.1.get(name).copied().ok_or_else(|| Error::failed(format!("it has no {name}")))? {
            (CompressionMethod::Deflated, start, size) => read(&mut Inflated::new(&mut self.0, start, size)?),
            (CompressionMethod::Stored, start, size) => {
                read(&mut Stored { file: &mut self.0, start, size, position: 0 })
            }
            (other, ..) => {
                Err(Error::failed(format!("it is compressed with {other}, and wheels and jars use deflate")))
            }
        }
    }
}

/// Seeks forward by inflating, and backward within a window or by starting over. Memory stays near two windows.
struct Inflated<R> {
    /// `None` only while rewinding.
    decoder: Option<DeflateDecoder<R>>,
    start: u64,
    size: u64,
    position: u64,
    /// The most recent output, which ends at `inflated`.
    window: Vec<u8>,
    inflated: u64,
}

impl<R: Read + Seek> Inflated<R> {
    fn new(mut file: R, start: u64, size: u64) -> io::Result<Self> {
        file.seek(SeekFrom::Start(start))?;
        Ok(Self { decoder: Some(DeflateDecoder::new(file)), start, size, position: 0, window: Vec::new(), inflated: 0 })
    }

    fn window_start(&self) -> u64 {
        self.inflated - self.window.len() as u64
    }

    fn restart(&mut self) -> io::Result<()> {
        if let Some(decoder) = self.decoder.take() {
            *self = Self { position: self.position, ..Self::new(decoder.into_inner(), self.start, self.size)? };
        }
        Ok(())
    }

    fn advance(&mut self) -> io::Result<()> {
        self.window.drain(..self.window.len().saturating_sub(WINDOW));
        // Most members are only sniffed for a magic number, so the steps start small.
        let step = self.inflated.clamp(512, WINDOW as u64);
        let decoder = self.decoder.as_mut().ok_or(io::ErrorKind::UnexpectedEof)?;
        match decoder.take(step).read_to_end(&mut self.window)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => self.inflated += count as u64,
        }
        Ok(())
    }
}

impl<R: Read + Seek> Read for Inflated<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.size {
            return Ok(0);
        }
        if self.position < self.window_start() {
            self.restart()?;
        }
        while self.position >= self.inflated {
            self.advance()?;
        }
        let count = (&self.window[(self.position - self.window_start()) as usize..]).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl<R> Seek for Inflated<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = seek_target(to, self.position, self.size)?;
        Ok(self.position)
    }
}

/// A member that is stored without compression.
struct Stored<R> {
    file: R,
    start: u64,
    size: u64,
    position: u64,
}

impl<R: Read + Seek> Read for Stored<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.start.saturating_add(self.position)))?;
        let count = self.file.by_ref().take(self.size.saturating_sub(self.position)).read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl<R> Seek for Stored<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = seek_target(to, self.position, self.size)?;
        Ok(self.position)
    }
}

fn seek_target(to: SeekFrom, position: u64, size: u64) -> io::Result<u64> {
    let target = match to {
        SeekFrom::Start(offset) => Some(offset),
        SeekFrom::Current(offset) => position.checked_add_signed(offset),
        SeekFrom::End(offset) => size.checked_add_signed(offset),
    };
    target.ok_or_else(|| io::ErrorKind::InvalidInput.into())
}
