//! What an ELF file needs from the loader, and which GPU code it carries.

use std::{
    collections::BTreeSet,
    io::{Read, Seek, SeekFrom},
    sync::Arc,
};

use mlpkg_index::{
    Arch, Dotted, Error, Result,
    cuda::Kernels,
    rocm::{Bundles, Gfx},
};
use object::{
    Endianness, ReadCache, ReadRef, StringTable, elf,
    read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym},
};
use serde::Serialize;

use crate::{
    Depth, Symbols,
    binary::{KernelReport, MAX_TABLE_SIZE, text},
    fatbin, offload, opened,
};

/// The second holds relocatable device code, which counts only where it was never linked into the first.
const FATBIN_SECTIONS: [&[u8]; 2] = [b".nv_fatbin", b"__nv_relfatbin"];

/// `GNU_PROPERTY_X86_ISA_1_NEEDED`, and its bits for x86-64-v4, v3 and v2.
const X86_ISA_NEEDED: u32 = 0xc000_8002;
const X86_LEVELS: [(u8, &str); 3] = [(8, "avx512f"), (4, "avx2"), (2, "sse4_2")];

/// An object file may have one for each function.
const MAX_SECTIONS: u64 = 1 << 20;

/// Where in the file the search path stands.
#[derive(Debug, Clone, Copy)]
pub struct SearchPathSlot {
    /// Of the byte that tells RPATH from RUNPATH.
    pub tag_at: u64,
    pub text_at: u64,
    pub length: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Elf {
    pub arch: Option<Arch>,
    pub soname: Option<String>,
    pub needs: Vec<String>,
    pub rpath: Vec<String>,
    pub runpath: Vec<String>,
    pub search_path_slot: Option<SearchPathSlot>,
    /// The offset and size of the table that holds its symbols' names.
    pub symbol_names: Option<(u64, u64)>,
    pub glibc: Option<Dotted>,
    pub glibcxx: Option<Dotted>,
    pub cxxabi: Option<Dotted>,
    /// For libstdc++ itself.
    pub newest_glibcxx_defined: Option<Dotted>,
    /// The functions that it expects from the NVIDIA driver.
    pub driver_symbols: BTreeSet<String>,
    pub uses_opencl: bool,
    pub is_python_module: bool,
    pub has_executable_stack: bool,
    /// The newest instructions of the x86-64 level below which the loader refuses it.
    pub cpu_feature: Option<&'static str>,
    pub calls_dlopen: bool,
    /// NVIDIA's libraries that it names in its data, for `dlopen`.
    pub opens: BTreeSet<String>,
    pub kernels: Kernels,
    pub kernels_size: Option<u64>,
    pub bundles: Bundles,
    pub bundles_size: u64,
    /// Shared, so that a copy is cheap.
    pub symbols: Arc<Symbols>,
    /// The loader that starts it. It is read with the symbols.
    pub interpreter: Option<String>,
}

impl Elf {
    pub const RPATH_TAG: u8 = 15;

    /// `None` if the bytes are not ELF. The reader moves forward only, apart from two jumps back.
    pub fn read(mut reader: impl Read + Seek, depth: Depth) -> Result<Option<Self>> {
        let mut ident = Vec::new();
        reader.by_ref().take(5).read_to_end(&mut ident)?;
        match ident.strip_prefix(b"\x7fELF") {
            Some([1]) => read_class::<elf::FileHeader32<Endianness>>(reader, depth).map(Some),
            Some(_) => read_class::<elf::FileHeader64<Endianness>>(reader, depth).map(Some),
            None => Ok(None),
        }
    }
}

fn read_class<H: FileHeader<Endian = Endianness>>(reader: impl Read + Seek, depth: Depth) -> Result<Elf> {
    let cache = ReadCache::new(reader);
    let (mut facts, Ranges { fatbins, bundles, constants }) =
        read_tables::<H>(&cache, depth).map_err(|error| error.within("the ELF file is truncated or damaged"))?;
    let mut reader = cache.into_inner();
    if depth >= Depth::Opened
        && facts.calls_dlopen
        && let Some((offset, size)) = constants
    {
        reader.seek(SeekFrom::Start(offset))?;
        facts.opens = opened::nvidia_libraries_in(reader.by_ref().take(size))?;
    }
    if depth >= Depth::Kernels {
        for (offset, size) in fatbins {
            if facts.kernels.0.is_empty() {
                reader.seek(SeekFrom::Start(offset))?;
                facts.kernels = fatbin::scan(&mut reader, size)?;
                facts.kernels_size = Some(size);
            }
        }
        if let Some((offset, size)) = bundles {
            reader.seek(SeekFrom::Start(offset))?;
            facts.bundles = offload::scan(&mut reader, size)?;
            facts.bundles_size = size;
        }
    }
    Ok(facts)
}

/// The offset and size of each section that is too large to be read whole.
struct Ranges {
    fatbins: Vec<(u64, u64)>,
    bundles: Option<(u64, u64)>,
    constants: Option<(u64, u64)>,
}

fn read_tables<'a, H: FileHeader<Endian = Endianness>>(data: impl ReadRef<'a>, depth: Depth) -> Result<(Elf, Ranges)> {
    let header = H::parse(data)?;
    let endian = header.endian()?;
    if header.shnum(endian, data)? as u64 > MAX_SECTIONS {
        return Err(Error::failed(format!("it has more than {MAX_SECTIONS} sections")));
    }
    let mut segments = header.program_headers(endian, data).unwrap_or_default().iter();
    let stack = segments.find(|segment| segment.p_type(endian) == elf::PT_GNU_STACK);
    let has_executable_stack = stack.is_some_and(|segment| segment.p_flags(endian) & elf::PF_X == elf::PF_X);
    let sections = header.section_headers(endian, data)?;
    if sections.is_empty() {
        return Err(Error::failed("it has no section table"));
    }
    let table = |section: &H::SectionHeader| {
        if section.sh_size(endian).into() > MAX_TABLE_SIZE {
            return Err(Error::failed(format!("a table is larger than {} MB", MAX_TABLE_SIZE >> 20)));
        }
        Ok(section.data(endian, data)?)
    };
    let strings_at = |index: usize| {
        let bytes = table(sections.get(index).ok_or_else(|| Error::failed("a string table is missing"))?)?;
        Ok::<StringTable<'a>, Error>(StringTable::new(bytes, 0, bytes.len() as u64))
    };
    let names = strings_at(header.shstrndx(endian, data)? as usize)?;
    let named = |name: &[u8]| sections.iter().skip(1).find(|section| names.get(section.sh_name(endian)) == Ok(name));
    let file_size = data.len().unwrap_or_default();
    let fatbins: Vec<_> = FATBIN_SECTIONS.iter().filter_map(|name| named(name)?.file_range(endian)).collect();
    let bundles = named(b".hip_fatbin").and_then(|section| section.file_range(endian));
    if fatbins.iter().chain(&bundles).any(|(offset, size)| offset.saturating_add(*size) > file_size) {
        return Err(Error::failed("the GPU code runs past the end of the file"));
    }

    let ranges =
        Ranges { fatbins, bundles, constants: named(b".rodata").and_then(|section| section.file_range(endian)) };
    let mut facts = Elf { arch: arch(header, endian), has_executable_stack, ..Elf::default() };
    if let Some(section) = named(b".note.gnu.property").filter(|_| depth >= Depth::Opened) {
        facts.cpu_feature = needed_cpu_feature(table(section)?);
    }
    if let Some(section) = named(b".interp").filter(|_| depth == Depth::Symbols) {
        facts.interpreter = table(section)?.split(|byte| *byte == 0).next().filter(|name| !name.is_empty()).map(text);
    }
    // The first section is reserved, and some tools leave junk in it.
    let of_type = |kind| sections.iter().skip(1).find(|section| section.sh_type(endian) == kind);
    let Some(dynamic) = of_type(elf::SHT_DYNAMIC) else { return Ok((facts, ranges)) };
    let [symbols, needed, defined] = [elf::SHT_DYNSYM, elf::SHT_GNU_VERNEED, elf::SHT_GNU_VERDEF].map(of_type);
    let string_index = dynamic.sh_link(endian) as usize;
    // Filling the cache in file order spares a compressed stream from being rewound for each table.
    let mut tables: Vec<_> =
        [Some(dynamic), symbols, needed, defined, sections.get(string_index)].into_iter().flatten().collect();
    tables.sort_by_key(|section| section.sh_offset(endian).into());
    if tables.iter().map(|section| section.sh_size(endian).into()).fold(0, u64::saturating_add) > MAX_TABLE_SIZE {
        return Err(Error::failed(format!("its tables are larger than {} MB", MAX_TABLE_SIZE >> 20)));
    }
    for section in tables {
        table(section).map(drop)?;
    }
    let strings = strings_at(string_index)?;
    facts.symbol_names = sections[string_index].file_range(endian);

    let mut listed = Symbols::default();
    let entries: &[H::Dyn] = dynamic.data_as_array(endian, data)?;
    for (index, entry) in entries.iter().take_while(|entry| entry.tag(endian) != elf::DT_NULL).enumerate() {
        if [elf::DT_RPATH, elf::DT_RUNPATH].contains(&entry.tag(endian)) {
            let size = size_of::<H::Dyn>();
            let low_byte = if endian == Endianness::Big { size / 2 - 1 } else { 0 };
            let strings_at: u64 = sections[string_index].sh_offset(endian).into();
            facts.search_path_slot = Some(SearchPathSlot {
                tag_at: dynamic.sh_offset(endian).into() + (index * size + low_byte) as u64,
                text_at: strings_at.saturating_add(entry.d_val(endian).into()),
                length: entry.string(endian, strings)?.len(),
            });
        }
        let value = || entry.string(endian, strings).map(text);
        let folders = || value().map(|list| list.split(':').map(str::to_owned).collect());
        match entry.tag(endian) {
            elf::DT_NEEDED => facts.needs.push(value()?),
            elf::DT_SONAME => facts.soname = Some(value()?),
            elf::DT_RPATH => facts.rpath = folders()?,
            elf::DT_RUNPATH => facts.runpath = folders()?,
            _ => {}
        }
    }
    if let Some((mut libraries, _)) = needed.map(|section| section.gnu_verneed(endian, data)).transpose()?.flatten() {
        while let Some((library, mut versions)) = libraries.next()? {
            while let Some(version) = versions.next()? {
                let name = version.name(endian, strings)?;
                if depth == Depth::Symbols && version.vna_flags.get(endian) & elf::VER_FLG_WEAK != elf::VER_FLG_WEAK {
                    listed.needed_versions.push((text(library.file(endian, strings)?), text(name)));
                }
                raise(&mut facts.glibc, name, "GLIBC_");
                raise(&mut facts.glibcxx, name, "GLIBCXX_");
                raise(&mut facts.cxxabi, name, "CXXABI_");
            }
        }
    }
    if let Some((mut versions, _)) = defined.map(|section| section.gnu_verdef(endian, data)).transpose()?.flatten() {
        while let Some((_, mut names)) = versions.next()? {
            if let Some(name) = names.next()? {
                let name = name.name(endian, strings)?;
                raise(&mut facts.newest_glibcxx_defined, name, "GLIBCXX_");
                listed.defined_versions.extend((depth == Depth::Symbols).then(|| text(name)));
            }
        }
    }
    let symbols: &[H::Sym] =
        symbols.map(|section| section.data_as_array(endian, data)).transpose()?.unwrap_or_default();
    let mut name_bytes = 0;
    let versions = of_type(elf::SHT_GNU_VERSYM).filter(|_| depth == Depth::Symbols).map(table).transpose()?;
    let mut versions = versions.unwrap_or_default().chunks_exact(2);
    for symbol in symbols {
        // 0 and 1 stand for no version, in either byte order.
        let is_versioned = versions.next().is_some_and(|index| u16::from(index[0]) + u16::from(index[1]) > 1);
        let name = symbol.name(endian, strings)?;
        // Names may overlap, so that a small table lists without end.
        name_bytes += name.len() as u64;
        if name_bytes > MAX_TABLE_SIZE {
            return Err(Error::failed(format!("its symbols' names are larger than {} MB", MAX_TABLE_SIZE >> 20)));
        }
        match depth {
            Depth::Symbols if !symbol.is_undefined(endian) => _ = listed.exports.insert(text(name)),
            Depth::Symbols if !symbol.is_weak() && !name.is_empty() => listed.imports.push((text(name), None)),
            _ => {}
        }
        if is_versioned && symbol.is_undefined(endian) {
            listed.versioned.insert(text(name));
        }
        facts.calls_dlopen |= name == b"dlopen";
        facts.uses_opencl |= name == b"clGetPlatformIDs";
        facts.is_python_module |= name.starts_with(b"PyInit_") && !symbol.is_undefined(endian);
        if symbol.is_undefined(endian) && is_driver_function(name) {
            facts.driver_symbols.insert(text(name));
        }
    }
    facts.symbols = listed.into();
    Ok((facts, ranges))
}

/// `note` is a header of 16 bytes, and then properties. Those of x86 have 16 bytes each.
fn needed_cpu_feature(note: &[u8]) -> Option<&'static str> {
    let is_it = |property: &&[u8]| property.starts_with(&X86_ISA_NEEDED.to_le_bytes());
    let levels = note.chunks_exact(16).skip(1).find(is_it)?[8];
    X86_LEVELS.into_iter().find(|(bit, _)| levels & bit != 0).map(|(_, feature)| feature)
}

fn arch<H: FileHeader<Endian = Endianness>>(header: &H, endian: Endianness) -> Option<Arch> {
    let name = match header.e_machine(endian) {
        elf::EM_X86_64 => "x86_64",
        elf::EM_AARCH64 => "aarch64",
        elf::EM_386 => "i686",
        elf::EM_ARM => "armv7l",
        elf::EM_PPC64 => "ppc64le",
        elf::EM_S390 => "s390x",
        elf::EM_RISCV => "riscv64",
        _ => return None,
    };
    name.parse().ok()
}

/// Raises `floor` to the version in a symbol version such as `GLIBC_2.17`.
fn raise(floor: &mut Option<Dotted>, name: &[u8], prefix: &str) {
    let version = str::from_utf8(name).ok().and_then(|name| name.strip_prefix(prefix)?.parse().ok());
    *floor = floor.take().max(version);
}

fn is_driver_function(name: &[u8]) -> bool {
    let rest = name.strip_prefix(b"cu").or_else(|| name.strip_prefix(b"nvml"));
    rest.and_then(<[u8]>::first).is_some_and(u8::is_ascii_uppercase)
}

/// The shape of `inspect --json`.
impl Serialize for Elf {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Report<'a> {
            format: &'static str,
            arch: &'a Option<Arch>,
            soname: &'a Option<String>,
            needs: &'a [String],
            rpath: &'a [String],
            runpath: &'a [String],
            glibc: &'a Option<Dotted>,
            glibcxx: &'a Option<Dotted>,
            cxxabi: &'a Option<Dotted>,
            opencl: bool,
            gfx: BTreeSet<&'a Gfx>,
            #[serde(flatten)]
            kernels: KernelReport<'a>,
        }
        let report = Report {
            format: "elf",
            arch: &self.arch,
            soname: &self.soname,
            needs: &self.needs,
            rpath: &self.rpath,
            runpath: &self.runpath,
            glibc: &self.glibc,
            glibcxx: &self.glibcxx,
            cxxabi: &self.cxxabi,
            opencl: self.uses_opencl,
            gfx: self.bundles.targets(),
            kernels: (&self.kernels).into(),
        };
        report.serialize(serializer)
    }
}
