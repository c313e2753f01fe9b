//! A library or program of any OS.

use std::{
    collections::{BTreeSet, HashSet},
    io::{Read, Seek},
};

use mlpkg_index::{
    Arch, Dotted, Os, Result,
    cuda::{Kernels, Target},
    rocm::BundleFile,
};
use serde::Serialize;

use crate::{Elf, MachO, Pe};

/// MXNet's string table, the largest seen, is 27 MB.
pub(crate) const MAX_TABLE_SIZE: u64 = 256 << 20;

/// How much is read. Each includes the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Only what the loader needs to find libraries.
    Linking,
    Kernels,
    /// The libraries that it opens by name.
    Opened,
    Symbols,
}

/// Empty below `Depth::Symbols`, and for Mach-O.
#[derive(Debug, Clone, Default)]
pub struct Symbols {
    /// Those that must be found, each with the library that is to have it, where the format says.
    pub imports: Vec<(String, Option<String>)>,
    /// The imports that name a version, as those from a system's library do.
    pub versioned: HashSet<String>,
    pub exports: HashSet<String>,
    /// A library, and a version of its symbols.
    pub needed_versions: Vec<(String, String)>,
    pub defined_versions: BTreeSet<String>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Binary {
    Elf(Box<Elf>),
    Pe(Box<Pe>),
    MachO(Box<MachO>),
}

impl From<Elf> for Binary {
    fn from(elf: Elf) -> Self {
        Self::Elf(elf.into())
    }
}

impl Binary {
    /// `None` if the bytes are none of the three.
    pub fn read(mut reader: impl Read + Seek, depth: Depth) -> Result<Option<Self>> {
        let mut start = Vec::new();
        reader.by_ref().take(2).read_to_end(&mut start)?;
        reader.rewind()?;
        Ok(match &start[..] {
            b"\x7fE" => Elf::read(reader, depth)?.map(Self::from),
            b"MZ" => Pe::read(reader, depth)?.map(|pe| Self::Pe(pe.into())),
            _ => MachO::read(reader)?.map(|macho| Self::MachO(macho.into())),
        })
    }

    pub fn os(&self) -> Os {
        match self {
            Self::Elf(_) => Os::Linux,
            Self::Pe(_) => Os::Windows,
            Self::MachO(_) => Os::MacOs,
        }
    }

    pub fn arches(&self) -> &[Arch] {
        match self {
            Self::Elf(elf) => elf.arch.as_slice(),
            Self::Pe(pe) => pe.arch.as_slice(),
            Self::MachO(macho) => &macho.arches,
        }
    }

    /// The libraries without which it does not load.
    pub fn needs(&self) -> &[String] {
        match self {
            Self::Elf(elf) => &elf.needs,
            Self::Pe(pe) => &pe.needs,
            Self::MachO(macho) => &macho.needs,
        }
    }

    pub fn kernels(&self) -> Option<&Kernels> {
        let kernels = match self {
            Self::Elf(elf) => &elf.kernels,
            Self::Pe(pe) => &pe.kernels,
            Self::MachO(_) => return None,
        };
        (!kernels.0.is_empty()).then_some(kernels)
    }

    /// As a file at `path` of some package.
    pub fn amd_kernels(&self, path: &str) -> Option<BundleFile> {
        let elf = self.as_elf().filter(|elf| !elf.bundles.0.is_empty())?;
        Some(BundleFile { file: path.to_owned(), size: elf.bundles_size, bundles: elf.bundles.clone() })
    }

    pub fn symbols(&self) -> Option<&Symbols> {
        match self {
            Self::Elf(elf) => Some(&elf.symbols),
            Self::Pe(pe) => Some(&pe.symbols),
            Self::MachO(_) => None,
        }
    }

    pub fn as_elf(&self) -> Option<&Elf> {
        if let Self::Elf(elf) = self { Some(elf) } else { None }
    }
}

/// The keys of `inspect --json` that tell of GPU code.
#[derive(Serialize)]
pub(crate) struct KernelReport<'a> {
    fatbins: u64,
    sass: Vec<Target>,
    ptx: Vec<Target>,
    sass_minority: Vec<Target>,
    ptx_minority: Vec<Target>,
    ptx_isa: Option<&'a Dotted>,
}

impl<'a> From<&'a Kernels> for KernelReport<'a> {
    fn from(kernels: &'a Kernels) -> Self {
        let sass = kernels.sass();
        let ptx = kernels.ptx();
        Self {
            fatbins: kernels.count(),
            sass: sass.common,
            ptx: ptx.common,
            sass_minority: sass.minority,
            ptx_minority: ptx.minority,
            ptx_isa: kernels.ptx_isa(),
        }
    }
}

pub fn is_library(name: &str) -> bool {
    let name = name.to_lowercase();
    name.contains(".so.") || [".so", ".dylib", ".dll", ".pyd"].iter().any(|ending| name.ends_with(ending))
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
