//! The machine that a build must run on. A fact that is `None` is unknown and rules nothing out.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Serialize, Serializer, ser::SerializeStruct};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{
    Dotted, Error, GpuArch,
    cuda::{CudaVersion, Driver, Sm},
    rocm::Gfx,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub enum Os {
    Linux,
    MacOs,
    Windows,
}

impl FromStr for Os {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim().to_ascii_lowercase().as_str() {
            "linux" => Ok(Self::Linux),
            "macos" | "darwin" | "osx" => Ok(Self::MacOs),
            "windows" | "win32" | "win" => Ok(Self::Windows),
            _ => Err(Error::usage(format!("`{text}` is not one of linux, macos, windows"))),
        }
    }
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Linux => "linux",
            Self::MacOs => "macos",
            Self::Windows => "windows",
        })
    }
}

/// A CPU architecture under the name that Linux gives it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Arch(String);

impl Arch {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Arch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(Error::usage(format!("`{text}` is not a CPU architecture such as x86_64 or aarch64")));
        }
        Ok(Self(match name.as_str() {
            "amd64" | "x64" => "x86_64".to_owned(),
            "arm64" => "aarch64".to_owned(),
            "x86" | "i386" => "i686".to_owned(),
            "powerpc64" => "ppc64le".to_owned(),
            _ => name,
        }))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct Gpu {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub sm: Sm,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
}

impl From<Sm> for Gpu {
    fn from(sm: Sm) -> Self {
        Self { name: None, sm, uuid: None }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} ({})", self.sm),
            None => self.sm.fmt(f),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct AmdGpu {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub gfx: Gfx,
}

impl From<Gfx> for AmdGpu {
    fn from(gfx: Gfx) -> Self {
        Self { name: None, gfx }
    }
}

impl fmt::Display for AmdGpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} ({})", self.gfx),
            None => write!(f, "AMD {}", self.gfx),
        }
    }
}

/// A list of both vendors' GPUs is one list in JSON.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum OfVendor<'a, N, A> {
    Nvidia(&'a N),
    Amd(&'a A),
}

pub(crate) fn of_both<'a, N, A>(nvidia: &'a [N], amd: &'a [A]) -> Vec<OfVendor<'a, N, A>> {
    nvidia.iter().map(OfVendor::Nvidia).chain(amd.iter().map(OfVendor::Amd)).collect()
}

/// Serialises to a host file. Every key is written, so that none is filled in from the reader's machine.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    pub os: Os,
    pub arch: Arch,
    pub glibc: Option<Dotted>,
    pub musl: Option<Dotted>,
    /// The newest `GLIBCXX_` version of the libstdc++ that the interpreter would load.
    pub glibcxx: Option<Dotted>,
    pub macos: Option<Dotted>,
    pub cpu_features: Option<BTreeSet<String>>,
    pub python: Option<Dotted>,
    /// The ABI tag of an interpreter that is not the standard CPython: `cp313t`, `pypy310_pp73`.
    pub python_abi: Option<String>,
    pub r: Option<Dotted>,
    /// As `R.version$platform` gives it.
    pub r_platform: Option<String>,
    /// As `glibcxx`, for R.
    pub r_glibcxx: Option<Dotted>,
    /// Whether R was built as a shared library, which bindings built elsewhere may link to.
    pub r_shared: Option<bool>,
    pub driver: Option<Dotted>,
    /// The CUDA version that the driver itself reports. It outranks the driver table.
    pub cuda: Option<CudaVersion>,
    /// Why a driver that is present could not be asked for its GPUs.
    pub driver_fault: Option<String>,
    /// NVIDIA's.
    pub gpus: Vec<Gpu>,
    pub amd_gpus: Vec<AmdGpu>,
    /// Whether an OpenCL driver is registered.
    pub opencl: Option<bool>,
}

impl Serialize for Host {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut keys = serializer.serialize_struct("Host", 18)?;
        keys.serialize_field("os", &self.os)?;
        keys.serialize_field("arch", &self.arch)?;
        keys.serialize_field("glibc", &self.glibc)?;
        keys.serialize_field("musl", &self.musl)?;
        keys.serialize_field("glibcxx", &self.glibcxx)?;
        keys.serialize_field("macos", &self.macos)?;
        keys.serialize_field("cpu_features", &self.cpu_features)?;
        keys.serialize_field("python", &self.python)?;
        keys.serialize_field("python_abi", &self.python_abi)?;
        keys.serialize_field("r", &self.r)?;
        keys.serialize_field("r_platform", &self.r_platform)?;
        keys.serialize_field("r_glibcxx", &self.r_glibcxx)?;
        keys.serialize_field("r_shared", &self.r_shared)?;
        keys.serialize_field("driver", &self.driver)?;
        keys.serialize_field("cuda", &self.cuda)?;
        keys.serialize_field("driver_fault", &self.driver_fault)?;
        keys.serialize_field("gpus", &of_both(&self.gpus, &self.amd_gpus))?;
        keys.serialize_field("opencl", &self.opencl)?;
        keys.end()
    }
}

impl Host {
    /// A host of which nothing else is known, and that has no GPU.
    pub fn bare(os: Os, arch: Arch) -> Self {
        Self {
            os,
            arch,
            glibc: None,
            musl: None,
            glibcxx: None,
            macos: None,
            cpu_features: None,
            python: None,
            python_abi: None,
            r: None,
            r_platform: None,
            r_glibcxx: None,
            r_shared: None,
            driver: None,
            cuda: None,
            driver_fault: None,
            gpus: Vec::new(),
            amd_gpus: Vec::new(),
            opencl: None,
        }
    }

    /// A host file may name only the newest of x86's vector extensions, which brings those before it.
    pub fn lacks_cpu_feature(&self, feature: &str) -> bool {
        let later =
            ["sse2", "sse4_1", "sse4_2", "avx", "avx2", "avx512f"].into_iter().skip_while(|step| *step != feature);
        self.cpu_features.as_ref().is_some_and(|own| !later.chain([feature]).any(|feature| own.contains(feature)))
    }

    /// From glibc 2.41, `dlopen` refuses a library that asks for one.
    pub fn refuses_executable_stack(&self) -> bool {
        self.glibc.as_ref().is_some_and(|glibc| *glibc >= Dotted::new(&[2, 41]))
    }

    pub fn has_gpu(&self) -> bool {
        !self.gpus.is_empty() || !self.amd_gpus.is_empty()
    }

    pub fn gpu_arches(&self) -> BTreeSet<GpuArch> {
        let amd = self.amd_gpus.iter().map(|gpu| GpuArch::Amd(gpu.gfx.clone()));
        self.gpus.iter().map(|gpu| GpuArch::Nvidia(gpu.sm)).chain(amd).collect()
    }

    /// Those that an install is for unasked. Beside an NVIDIA GPU they are not.
    pub fn default_amd_gpus(&self) -> &[AmdGpu] {
        if self.gpus.is_empty() && self.driver_fault.is_none() { &self.amd_gpus } else { &[] }
    }

    pub fn without_gpus(&self) -> Self {
        Self { gpus: Vec::new(), amd_gpus: Vec::new(), driver: None, cuda: None, driver_fault: None, ..self.clone() }
    }

    pub fn cuda_driver(&self) -> Option<Driver> {
        Driver::new(self.os, self.driver.clone(), self.cuda)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.os, self.arch)?;
        for (label, version) in
            [("glibc", &self.glibc), ("Python", &self.python), ("R", &self.r), ("driver", &self.driver)]
        {
            if let Some(version) = version {
                write!(f, ", {label} {version}")?;
            }
        }
        for gpu in &self.amd_gpus {
            write!(f, ", {gpu}")?;
        }
        match (&self.driver_fault, self.gpus.is_empty()) {
            (None, true) if self.has_gpu() => Ok(()),
            (Some(_), true) => f.write_str(", NVIDIA driver not working"),
            (None, true) => f.write_str(", no NVIDIA GPU"),
            (_, false) => write!(f, ", {}", crate::text::list(&self.gpus)),
        }
    }
}
