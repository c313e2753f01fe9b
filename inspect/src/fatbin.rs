//! Lists the GPU code in a fatbin section. Only headers are read; payloads are skipped.

use std::{
    collections::BTreeMap,
    io::{Read, Seek},
};

use mlpkg_index::{
    Dotted, Error, Result,
    cuda::{FatbinGroup, Kernels, Sm, Target, TargetSuffix},
};

const MAGIC: u64 = 0xBA55_ED50;
const CONTAINER_HEADER: usize = 16;
/// The part of an entry's header that every version has.
const ENTRY_HEADER: usize = 48;
const KIND_PTX: u64 = 1;
const KIND_SASS: u64 = 2;
const FLAG_ZSTD: u64 = 0x8000;
const FLAG_EXACT: u64 = 0x10_0000;
const FLAG_FAMILY: u64 = 0x20_0000;
/// The largest real libraries have about 20,000.
const MAX_ENTRIES: u32 = 1_000_000;

/// Whether a section whose first bytes are these has a container there, or padding.
pub(crate) fn may_start_with(start: &[u8]) -> bool {
    start.starts_with(&MAGIC.to_le_bytes()[..4]) || start.iter().all(|byte| *byte == 0)
}

/// Reads `size` bytes of containers from the reader's position.
pub(crate) fn scan(reader: &mut (impl Read + Seek), size: u64) -> Result<Kernels> {
    let mut section = Section { reader, position: 0, entries: 0 };
    let mut counts = BTreeMap::<FatbinGroup, u32>::new();
    while size - section.position >= CONTAINER_HEADER as u64 {
        let start = section.position;
        let mut header = [0; CONTAINER_HEADER];
        section.read(&mut header[..8])?;
        // Linkers pad between containers, and after the last.
        if header[..8] == [0; 8] {
            continue;
        }
        section.read(&mut header[8..])?;
        let header_size = field(&header, 6, 2);
        let body_size = field(&header, 8, 8);
        let end = body_size.checked_add(start + header_size).filter(|end| *end <= size);
        let Some(end) = end.filter(|_| field(&header, 0, 4) == MAGIC && header_size >= CONTAINER_HEADER as u64) else {
            return Err(damaged(start));
        };
        section.skip_to(start + header_size)?;
        let group = section.container(end)?;
        if !group.sass.is_empty() || !group.ptx.is_empty() {
            *counts.entry(group).or_default() += 1;
        }
        section.skip_to(end.next_multiple_of(8).min(size))?;
    }
    Ok(Kernels(counts.into_iter().map(|(group, count)| FatbinGroup { count, ..group }).collect()))
}

struct Section<'a, R> {
    reader: &'a mut R,
    position: u64,
    entries: u32,
}

impl<R: Read + Seek> Section<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.position += buffer.len() as u64;
        Ok(self.reader.read_exact(buffer)?)
    }

    fn skip_to(&mut self, position: u64) -> Result<()> {
        self.reader.seek_relative(i64::try_from(position - self.position)?)?;
        self.position = position;
        Ok(())
    }

    fn container(&mut self, end: u64) -> Result<FatbinGroup> {
        let mut group = FatbinGroup::default();
        while self.position < end {
            let start = self.position;
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                return Err(Error::failed(format!("the GPU code has more than {MAX_ENTRIES} entries")));
            }
            if end - start < ENTRY_HEADER as u64 {
                return Err(damaged(start));
            }
            let mut header = [0; ENTRY_HEADER];
            self.read(&mut header)?;
            let header_size = field(&header, 4, 4);
            let flags = field(&header, 40, 8);
            let next = field(&header, 8, 8).checked_add(start + header_size);
            let next =
                next.filter(|next| *next <= end && header_size >= ENTRY_HEADER as u64).ok_or_else(|| damaged(start))?;
            let suffix = match (flags & FLAG_EXACT, flags & FLAG_FAMILY) {
                (0, 0) => TargetSuffix::None,
                (0, _) => TargetSuffix::Family,
                _ => TargetSuffix::Exact,
            };
            let target = Target { sm: Sm::from_number(field(&header, 28, 4) as u32), suffix };
            match field(&header, 0, 2) {
                KIND_SASS => {
                    group.sass.insert(target);
                    group.sass_zstd |= flags & FLAG_ZSTD != 0;
                }
                KIND_PTX => {
                    let isa = Dotted::new(&[field(&header, 26, 2) as u32, field(&header, 24, 2) as u32]);
                    group.ptx.insert(target);
                    group.ptx_isa = group.ptx_isa.take().max(Some(isa));
                    group.ptx_zstd |= flags & FLAG_ZSTD != 0;
                }
                _ => {}
            }
            self.skip_to(next)?;
        }
        Ok(group)
    }
}

fn field(header: &[u8], offset: usize, width: usize) -> u64 {
    header[offset..offset + width].iter().rfold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn damaged(offset: u64) -> Error {
    Error::failed(format!("the GPU code is damaged at byte {offset} of its section"))
}
