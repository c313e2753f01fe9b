//! Lists the AMD code in a `.hip_fatbin` section. Only each bundle's table is read, or unpacked.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Seek, SeekFrom},
};

use mlpkg_index::{
    Context, Error, Result,
    rocm::{BundleGroup, Bundles, Gfx},
};

const PLAIN: &[u8; 24] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8; 4] = b"CCOB";
const ALIGNMENT: u64 = 4096;
/// A real bundle has under 30 entries, and their ids have under 60 bytes.
const MAX_ENTRIES_OF_ONE: u64 = 256;
const MAX_ID_LENGTH: u64 = 256;
/// A library has one for each source file.
const MAX_BUNDLES: u32 = 20_000;
/// A window may be the whole bundle. Only the start of it is ever written to.
const MAX_WINDOW_LOG: u32 = 30;

fn number<const WIDTH: usize>(reader: &mut impl Read) -> Result<u64> {
    let mut bytes = [0; 8];
    reader.read_exact(&mut bytes[..WIDTH])?;
    Ok(u64::from_le_bytes(bytes))
}

/// Reads `size` bytes of bundles from the reader's position.
pub fn scan(reader: &mut (impl Read + Seek), size: u64) -> Result<Bundles> {
    let start = reader.stream_position()?;
    let mut counts = BTreeMap::<BTreeSet<Gfx>, u32>::new();
    let mut seen = 0;
    let mut position = 0;
    let mut is_end_known = true;
    while size.saturating_sub(position) >= PLAIN.len() as u64 {
        reader.seek(SeekFrom::Start(start + position))?;
        let mut rest = reader.by_ref().take(size - position);
        let mut magic = [0; 4];
        rest.read_exact(&mut magic)?;
        let bundle = match &magic {
            COMPRESSED => compressed(&mut rest),
            _ if PLAIN.starts_with(&magic) => plain(&mut magic.chain(rest)).map(|(targets, end)| (targets, Some(end))),
            _ if magic == [0; 4] || !is_end_known => {
                position += ALIGNMENT;
                continue;
            }
            _ => Err(Error::failed("no bundle begins there")),
        };
        let damaged = || format!("the AMD GPU code is damaged at byte {position} of its section");
        let (targets, length) = bundle.context(damaged)?;
        if length.is_some_and(|length| length > size - position) {
            return Err(Error::failed("it runs past the end").within(damaged()));
        }
        seen += 1;
        if seen > MAX_BUNDLES {
            return Err(Error::failed(format!("the AMD GPU code has more than {MAX_BUNDLES} bundles")));
        }
        if !targets.is_empty() {
            *counts.entry(targets).or_default() += 1;
        }
        is_end_known = length.is_some();
        position = (position + length.unwrap_or(0).max(1)).next_multiple_of(ALIGNMENT);
    }
    Ok(Bundles(counts.into_iter().map(|(targets, count)| BundleGroup { count, targets }).collect()))
}

/// Its targets, and where its last entry ends.
fn plain(reader: &mut impl Read) -> Result<(BTreeSet<Gfx>, u64)> {
    let mut magic = [0; PLAIN.len()];
    reader.read_exact(&mut magic)?;
    if magic != *PLAIN {
        return Err(Error::failed("no bundle begins there"));
    }
    let count = number::<8>(reader)?;
    if count > MAX_ENTRIES_OF_ONE {
        return Err(Error::failed(format!("it has more than {MAX_ENTRIES_OF_ONE} entries")));
    }
    let mut targets = BTreeSet::new();
    let mut end = 0;
    for _ in 0..count {
        let offset = number::<8>(reader)?;
        end = offset.saturating_add(number::<8>(reader)?).max(end);
        let length = number::<8>(reader)?;
        if length > MAX_ID_LENGTH {
            return Err(Error::failed(format!("an id is longer than {MAX_ID_LENGTH} bytes")));
        }
        let mut id = vec![0; length as usize];
        reader.read_exact(&mut id)?;
        targets.extend(Gfx::of_bundle_id(&String::from_utf8_lossy(&id)));
    }
    Ok((targets, end))
}

/// From after its magic. Version 1 does not state its length.
fn compressed(reader: &mut impl Read) -> Result<(BTreeSet<Gfx>, Option<u64>)> {
    let version = number::<2>(reader)?;
    let method = number::<2>(reader)?;
    let length = match version {
        1 => None,
        2 => Some(number::<4>(reader)?),
        3 => Some(number::<8>(reader)?),
        _ => {
            return Err(Error::failed(format!(
                "it is compressed in version {version} of the format, after mlpkg's time"
            )));
        }
    };
    // The unpacked size, and a hash.
    reader.read_exact(&mut [0; 16][..if version == 3 { 16 } else { 12 }])?;
    let (targets, _) = match method {
        0 => plain(&mut flate2::read::ZlibDecoder::new(reader))?,
        1 => {
            let mut decoder = zstd::Decoder::new(reader)?.single_frame();
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            plain(&mut decoder)?
        }
        _ => return Err(Error::failed(format!("it is compressed by the unknown method {method}"))),
    };
    Ok((targets, length))
}
