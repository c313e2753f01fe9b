//! What a macOS library or program needs from the loader.

use std::io::{Read, Seek};

use mlpkg_index::{Arch, Dotted, Error, Result};
use object::{
    Endianness, ReadCache, ReadRef, macho,
    read::macho::{FatArch, LoadCommandVariant, MachHeader, MachOFatFile32},
};
use serde::Serialize;

use crate::binary::{MAX_TABLE_SIZE, text};

/// A Java class starts like a universal file, with its version, 45 or more, in the place of this count.
const MAX_SLICES: u8 = 20;

/// Of a universal file, the needs are those of all its slices.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(tag = "format", rename = "mach-o")]
pub struct MachO {
    pub arches: Vec<Arch>,
    pub install_name: Option<String>,
    pub needs: Vec<String>,
    /// It loads without these.
    pub weak_needs: Vec<String>,
    pub rpath: Vec<String>,
    /// The oldest that it runs on.
    pub macos: Option<Dotted>,
}

impl MachO {
    pub(crate) fn read(mut reader: impl Read + Seek) -> Result<Option<Self>> {
        let mut start = Vec::new();
        let mut facts = Self::default();
        reader.by_ref().take(8).read_to_end(&mut start)?;
        let cache = ReadCache::new(reader);
        let read = match start[..] {
            [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] => facts.add_slice(&cache, 0),
            [0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, 1..MAX_SLICES] => {
                MachOFatFile32::parse(&cache).map_err(Error::from).and_then(|file| {
                    file.arches().iter().try_for_each(|slice| facts.add_slice(&cache, slice.file_range().0))
                })
            }
            _ => return Ok(None),
        };
        read.map(|()| Some(facts)).map_err(|error| error.within("the Mach-O file is truncated or damaged"))
    }

    fn add_slice<'a>(&mut self, data: impl ReadRef<'a>, offset: u64) -> Result<()> {
        match data.read_bytes_at(offset, 1) {
            Ok([0xce]) => self.add::<macho::MachHeader32<Endianness>>(data, offset),
            // A universal file may hold static libraries.
            Ok(b"!") => Ok(()),
            _ => self.add::<macho::MachHeader64<Endianness>>(data, offset),
        }
    }

    fn add<'a, H: MachHeader<Endian = Endianness>>(&mut self, data: impl ReadRef<'a>, offset: u64) -> Result<()> {
        let header = H::parse(data, offset)?;
        let endian = header.endian()?;
        if u64::from(header.sizeofcmds(endian)) > MAX_TABLE_SIZE >> 8 {
            return Err(Error::failed("its load commands are larger than 1 MB"));
        }
        self.arches.extend(match header.cputype(endian) {
            macho::CPU_TYPE_X86_64 => "x86_64".parse().ok(),
            macho::CPU_TYPE_ARM64 => "aarch64".parse().ok(),
            macho::CPU_TYPE_X86 => "i686".parse().ok(),
            _ => None,
        });
        let mut commands = header.load_commands(endian, data, offset)?;
        while let Some(command) = commands.next()? {
            let add = |list: &mut Vec<String>, name| {
                let name = text(command.string(endian, name)?);
                list.extend((!list.contains(&name)).then_some(name));
                Ok::<_, Error>(())
            };
            let floor = |packed: u32| Some(Dotted::new(&[packed >> 16, (packed >> 8) & 0xff]));
            match command.variant()? {
                LoadCommandVariant::Dylib(library) if command.cmd() == macho::LC_LOAD_WEAK_DYLIB => {
                    add(&mut self.weak_needs, library.dylib.name)?
                }
                LoadCommandVariant::Dylib(library) => add(&mut self.needs, library.dylib.name)?,
                LoadCommandVariant::Rpath(folder) => add(&mut self.rpath, folder.path)?,
                LoadCommandVariant::IdDylib(own) => {
                    self.install_name = Some(text(command.string(endian, own.dylib.name)?))
                }
                LoadCommandVariant::BuildVersion(build, ..) => {
                    self.macos = self.macos.take().max(floor(build.minos.get(endian)))
                }
                LoadCommandVariant::VersionMin(oldest) => {
                    self.macos = self.macos.take().max(floor(oldest.version.get(endian)))
                }
                LoadCommandVariant::Segment64(segment, _) => {
                    let end =
                        offset.saturating_add(segment.fileoff.get(endian)).saturating_add(segment.filesize.get(endian));
                    if end > data.len().unwrap_or_default() {
                        return Err(Error::failed("a segment runs past the end of the file"));
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
