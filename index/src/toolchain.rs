//! What the building machine offers: its compilers and tools, what it can fetch, and its room.

use std::{cmp::Reverse, collections::BTreeSet, fmt, path::PathBuf};

use crate::{Dotted, Error, Os, Result, cuda::CudaVersion};

/// The year of each Visual Studio, its own version, and its first compiler.
const VISUAL_STUDIOS: [(u32, u32, u32); 5] =
    [(2015, 14, 1900), (2017, 15, 1910), (2019, 16, 1920), (2022, 17, 1930), (2026, 18, 1950)];

/// A fact that is `None` is unknown and rules nothing out.
#[derive(Debug, Clone, Default)]
pub struct Toolchain {
    /// Best first.
    pub compilers: Vec<Compiler>,
    pub nvcc: Vec<Nvcc>,
    /// The versions of CMake at hand, where no other can be fetched.
    pub only_cmake: Option<Vec<Dotted>>,
    pub missing_programs: BTreeSet<String>,
    /// The folder that builds run in.
    pub folder: PathBuf,
    pub free_bytes: Option<u64>,
    /// The versions of the package's binding that R's repositories have as source.
    pub r_sources: Option<BTreeSet<String>>,
}

impl Toolchain {
    /// For a build that another machine will make, later: it rules out only what no toolchain could build.
    pub fn assumed() -> Self {
        let mut versions = Vec::from_iter(CudaVersion::on_conda_forge());
        versions.sort_by_key(|version| (version.major, Reverse(version.minor)));
        versions.push(CudaVersion::ON_DEBIAN);
        let path = Some(PathBuf::new());
        Self {
            nvcc: versions.into_iter().map(|version| Nvcc { version, path: path.clone() }).collect(),
            compilers: vec![Compiler { family: CompilerFamily::Gcc, version: Dotted::new(&[11]), path }],
            ..Self::default()
        }
    }

    /// For a host with another system than this machine's: a plan then names the tools that it must have.
    pub(crate) fn assumed_on(os: Os) -> Self {
        let path = Some(PathBuf::new());
        let compiler = |family, parts: &[u32]| Compiler { family, version: Dotted::new(parts), path: path.clone() };
        match os {
            Os::Linux => Self::assumed(),
            Os::MacOs => Self { compilers: vec![compiler(CompilerFamily::Clang, &[15])], ..Self::default() },
            Os::Windows => Self {
                compilers: [30, 20, 10].map(|minor| compiler(CompilerFamily::Msvc, &[19, minor])).to_vec(),
                nvcc: CudaVersion::known().rev().map(|version| Nvcc { version, path: path.clone() }).collect(),
                ..Self::default()
            },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CompilerFamily {
    Gcc,
    Clang,
    Msvc,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Compiler {
    pub family: CompilerFamily,
    /// For MSVC, as in 19.29.
    pub version: Dotted,
    /// `None` for a gcc that would be fetched from conda-forge.
    pub path: Option<PathBuf>,
}

impl Compiler {
    /// `version` is a Visual Studio's year, a `_MSC_VER` such as 1929, or the compiler's own 19.29.
    pub fn msvc(version: &Dotted, path: PathBuf) -> Result<Self> {
        let of_year = VISUAL_STUDIOS.iter().find(|(year, ..)| *year == version.part(0)).map(|(.., first)| *first);
        let number = match version.part(0) {
            19 if version.part(1) < 100 => 1900 + version.part(1),
            number @ 1900..2000 => number,
            _ => of_year.ok_or_else(|| Error::usage(format!("`{version}` is not an MSVC such as 2019 or 19.29")))?,
        };
        Ok(Self { family: CompilerFamily::Msvc, version: Dotted::new(&[19, number - 1900]), path: Some(path) })
    }

    pub(crate) fn msc_ver(&self) -> u32 {
        1900_u32.saturating_add(self.version.part(1))
    }

    /// CMake's name for the generator of this MSVC.
    pub fn visual_studio_generator(&self) -> String {
        let (year, version) = visual_studio(self.msc_ver());
        format!("Visual Studio {version} {year}")
    }
}

/// The year and version of the Visual Studio that has this `_MSC_VER`.
pub(crate) fn visual_studio(msc_ver: u32) -> (u32, u32) {
    let (year, version, _) = VISUAL_STUDIOS.iter().rfind(|(.., first)| *first <= msc_ver).unwrap_or(&VISUAL_STUDIOS[0]);
    (*year, *version)
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.family {
            CompilerFamily::Gcc if self.path.is_none() => write!(f, "gcc {} from conda-forge", self.version),
            CompilerFamily::Gcc => write!(f, "gcc {}", self.version),
            CompilerFamily::Clang => write!(f, "clang {}", self.version),
            CompilerFamily::Msvc => write!(f, "Visual Studio {}", visual_studio(self.msc_ver()).0),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Nvcc {
    pub version: CudaVersion,
    /// `None` for one that would be fetched.
    pub path: Option<PathBuf>,
}
