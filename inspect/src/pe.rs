//! What a Windows DLL or program imports and exports, and which GPU code it carries.

use std::{
    collections::BTreeSet,
    io::{Read, Seek, SeekFrom},
};

use mlpkg_index::{Arch, Error, Result, cuda::Kernels};
use object::{
    LittleEndian as LE, ReadCache, ReadRef, pe,
    read::pe::{ImageNtHeaders, Import, optional_header_magic},
};
use serde::Serialize;

use crate::{
    Depth, Symbols,
    binary::{KernelReport, MAX_TABLE_SIZE, text},
    fatbin,
};

/// A section's name is cut to eight bytes.
const FATBIN_SECTION: [u8; 8] = *b".nv_fatb";
/// Tables may overlap, so that a small file lists without end. Real ones have at most 65,535 exports.
const MAX_NAMES: usize = 200_000;
const MAX_NAME_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Default)]
pub struct Pe {
    pub arch: Option<Arch>,
    pub needs: Vec<String>,
    /// Those that are loaded at their first call.
    pub delayed: Vec<String>,
    pub symbols: Symbols,
    pub kernels: Kernels,
    /// A packer has compressed its GPU code, so nothing can be told of that.
    pub has_packed_kernels: bool,
}

impl Pe {
    /// `None` for a DOS program, or for text that starts like one.
    pub(crate) fn read(reader: impl Read + Seek, depth: Depth) -> Result<Option<Self>> {
        let cache = ReadCache::new(reader);
        let start = (&cache).read_bytes_at(0, (&cache).len().unwrap_or_default().min(64)).unwrap_or_default();
        if !start.contains(&0) {
            return Ok(None);
        }
        let offset = pe::ImageDosHeader::parse(&cache).map(|header| u64::from(header.nt_headers_offset()));
        if offset.is_ok_and(|offset| (&cache).read_bytes_at(offset, 4).is_ok_and(|mark| mark != b"PE\0\0")) {
            return Ok(None);
        }
        let tables = || match optional_header_magic(&cache)? {
            pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC => read_tables::<pe::ImageNtHeaders32>(&cache, depth),
            _ => read_tables::<pe::ImageNtHeaders64>(&cache, depth),
        };
        let (mut facts, fatbins) = tables().map_err(|error| error.within("the PE file is truncated or damaged"))?;
        if depth >= Depth::Kernels
            && let Some((offset, size)) = fatbins
        {
            let start = (&cache).read_bytes_at(offset.into(), size.min(8).into()).unwrap_or_default();
            facts.has_packed_kernels = !fatbin::may_start_with(start);
            if !facts.has_packed_kernels {
                let mut reader = cache.into_inner();
                reader.seek(SeekFrom::Start(offset.into()))?;
                facts.kernels = fatbin::scan(&mut reader, size.into())?;
            }
        }
        Ok(Some(facts))
    }
}

/// Returns the facts, and the offset and size of the fatbin section.
fn read_tables<'a, H: ImageNtHeaders>(data: impl ReadRef<'a>, depth: Depth) -> Result<(Pe, Option<(u32, u32)>)> {
    let mut offset = pe::ImageDosHeader::parse(data)?.nt_headers_offset().into();
    let (headers, directories) = H::parse(data, &mut offset)?;
    let sections = headers.sections(data, offset)?;
    if sections
        .iter()
        .map(|section| section.pe_file_range())
        .any(|(start, size)| u64::from(start) + u64::from(size) > data.len().unwrap_or_default())
    {
        return Err(Error::failed("a section runs past the end of the file"));
    }
    let read =
        [pe::IMAGE_DIRECTORY_ENTRY_EXPORT, pe::IMAGE_DIRECTORY_ENTRY_IMPORT, pe::IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT];
    let mut holders =
        read.into_iter().filter_map(|id| sections.section_containing(directories.get(id)?.address_range().0));
    if holders.any(|section| u64::from(section.pe_file_range().1) > MAX_TABLE_SIZE) {
        return Err(Error::failed(format!("a table is larger than {} MB", MAX_TABLE_SIZE >> 20)));
    }
    let arch = match headers.file_header().machine.get(LE) {
        pe::IMAGE_FILE_MACHINE_AMD64 => "x86_64".parse().ok(),
        pe::IMAGE_FILE_MACHINE_ARM64 => "aarch64".parse().ok(),
        pe::IMAGE_FILE_MACHINE_I386 => "i686".parse().ok(),
        _ => None,
    };
    let mut facts = Pe { arch, ..Pe::default() };
    let mut count = 0;
    let mut bytes = 0;
    let mut name = |raw: &[u8]| {
        (count, bytes) = (count + 1, bytes + raw.len());
        if count > MAX_NAMES || bytes > MAX_NAME_BYTES {
            Err(Error::failed(format!("it has more than {MAX_NAMES} names, or {} MB of them", MAX_NAME_BYTES >> 20)))
        } else {
            Ok(text(raw))
        }
    };
    // A library's name may lie in another section than its table, as after a wheel's repair.
    let library_name = |address: u32| {
        let (start, size) = sections.pe_file_range_at(address).unwrap_or_default();
        let found = data.read_bytes_at_until(start.into()..u64::from(start) + u64::from(size), 0);
        found.map_err(|()| Error::failed("an import has no name"))
    };
    if let Some(table) = directories.import_table(data, &sections)? {
        let mut libraries = table.descriptors()?;
        while let Some(library) = libraries.next()? {
            let from = library_name(library.name.get(LE))?;
            facts.needs.push(name(from)?);
            let first = Some(library.original_first_thunk.get(LE)).filter(|first| *first != 0);
            let mut thunks = table.thunks(first.unwrap_or(library.first_thunk.get(LE)))?;
            while let Some(thunk) = thunks.next::<H>()?.filter(|_| depth == Depth::Symbols) {
                let from = name(from)?;
                if let Import::Name(_, symbol) = table.import::<H>(thunk)? {
                    facts.symbols.imports.push((name(symbol)?, Some(from)));
                }
            }
        }
    }
    if let Some(table) = directories.delay_load_import_table(data, &sections)? {
        let mut libraries = table.descriptors()?;
        while let Some(library) = libraries.next()? {
            facts.delayed.push(name(library_name(library.dll_name_rva.get(LE))?)?);
        }
    }
    if let Some(table) =
        (depth == Depth::Symbols).then(|| directories.export_table(data, &sections)).transpose()?.flatten()
    {
        for (pointer, _) in table.name_iter() {
            facts.symbols.exports.insert(name(table.name_from_pointer(pointer)?)?);
        }
    }
    Ok((facts, sections.iter().find(|section| section.name == FATBIN_SECTION).map(|section| section.pe_file_range())))
}

/// The shape of `inspect --json`.
impl Serialize for Pe {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Report<'a> {
            format: &'static str,
            arch: &'a Option<Arch>,
            needs: &'a [String],
            delay_needs: &'a [String],
            #[serde(skip_serializing_if = "BTreeSet::is_empty")]
            exports: BTreeSet<&'a String>,
            #[serde(flatten)]
            kernels: KernelReport<'a>,
        }
        let exports = self.symbols.exports.iter().collect();
        let kernels = (&self.kernels).into();
        Report { format: "pe", arch: &self.arch, needs: &self.needs, delay_needs: &self.delayed, exports, kernels }
            .serialize(serializer)
    }
}
