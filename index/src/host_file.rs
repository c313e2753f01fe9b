//! Facts that the user states about a host, in a host file or by flag, laid over the detected ones.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, de};
use serde_json::value::RawValue;

use crate::{
    AmdGpu, Arch, Compiler, CompilerFamily, Context, Dotted, Error, ErrorKind, Gpu, GpuArch, Host, Nvcc, Os, Result,
    Toolchain, cuda::CudaVersion, text,
};

const KEYS: &str = "format, os, arch, glibc, musl, glibcxx, macos, cpu_features, python, python_abi, r, r_platform, \
                    r_glibcxx, r_shared, driver, cuda, driver_fault, gpus, opencl, gcc, msvc, nvcc, build_folder";

#[derive(Debug, Clone, Default)]
struct Gpus {
    nvidia: Vec<Gpu>,
    amd: Vec<AmdGpu>,
}

impl Gpus {
    fn add(&mut self, arch: GpuArch, name: Option<String>, uuid: Option<String>) {
        match arch {
            GpuArch::Nvidia(sm) => self.nvidia.push(Gpu { name, sm, uuid }),
            GpuArch::Amd(gfx) => self.amd.push(AmdGpu { name, gfx }),
        }
    }

    fn read(&mut self, value: &RawValue) -> Result<()> {
        if !value.get().starts_with('{') {
            self.add(scalar_text(value)?.parse()?, None, None);
            return Ok(());
        }
        let keys = serde_json::from_str::<Object>(value.get())?.0;
        let text = |key| keys.get(key).map_or(Ok(None), |value| scalar::<String>(value));
        let name = text("name")?;
        let arch = match (text("sm")?, text("gfx")?, &name) {
            (Some(_), Some(_), _) => return Err(Error::usage("a GPU has both `sm` and `gfx`").hint("keep one of them")),
            (Some(sm), None, _) => GpuArch::Nvidia(sm.parse()?),
            (None, Some(gfx), _) => format!("gfx{}", gfx.to_ascii_lowercase().trim_start_matches("gfx")).parse()?,
            (None, None, Some(name)) => name.parse().context(|| "a GPU has no `sm`")?,
            (None, None, None) => {
                return Err(Error::usage("a GPU has no `sm`, `gfx` or `name`")
                    .hint(r#"give its compute capability, as in {"name": "GTX 1080 Ti", "sm": "61"}"#));
            }
        };
        self.add(arch, name, text("uuid")?);
        Ok(())
    }
}

/// The outer `Option` says whether a key was given; the inner one holds its `null`.
#[derive(Debug, Clone, Default)]
pub struct HostOverrides {
    os: Option<Os>,
    arch: Option<Arch>,
    glibc: Option<Option<Dotted>>,
    musl: Option<Option<Dotted>>,
    glibcxx: Option<Option<Dotted>>,
    macos: Option<Option<Dotted>>,
    cpu_features: Option<Option<Vec<String>>>,
    python: Option<Option<Dotted>>,
    python_abi: Option<Option<String>>,
    r: Option<Option<Dotted>>,
    r_platform: Option<Option<String>>,
    r_glibcxx: Option<Option<Dotted>>,
    r_shared: Option<Option<bool>>,
    driver: Option<Option<Dotted>>,
    cuda: Option<Option<CudaVersion>>,
    driver_fault: Option<Option<String>>,
    gpus: Option<Gpus>,
    opencl: Option<Option<bool>>,
    compiler: Option<Compiler>,
    nvcc: Option<CudaVersion>,
    build_folder: Option<String>,
}

impl HostOverrides {
    pub const FORMAT: u32 = 1;

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let text = text::decode(bytes)?;
        let read = || {
            let mut keys = serde_json::from_str::<Object>(&text)?.0;
            if let Some(format) = keys.remove("format") {
                text::check_format(scalar_text(format)?.parse().context(|| "`format` is not a number")?, Self::FORMAT)?;
            }
            let mut overrides = Self::default();
            for (key, value) in keys {
                overrides.set(&key, value).context(|| format!("at the key `{key}`"))?;
            }
            Ok(overrides)
        };
        read().map_err(|error: Error| error.with_kind(ErrorKind::Usage))
    }

    fn set(&mut self, key: &str, value: &RawValue) -> Result<()> {
        match key {
            "os" => self.os = scalar(value)?,
            "arch" => self.arch = scalar(value)?,
            "glibc" => self.glibc = Some(scalar(value)?),
            "musl" => self.musl = Some(scalar(value)?),
            "glibcxx" => self.glibcxx = Some(scalar(value)?),
            "macos" => self.macos = Some(scalar(value)?),
            "cpu_features" => self.cpu_features = Some(serde_json::from_str(value.get()).map_err(|_| not_a_list())?),
            "python" => self.python = Some(scalar(value)?),
            "python_abi" => self.python_abi = Some(scalar(value)?),
            "r" => self.r = Some(scalar(value)?),
            "r_platform" => self.r_platform = Some(scalar(value)?),
            "r_glibcxx" => self.r_glibcxx = Some(scalar(value)?),
            "r_shared" => self.r_shared = Some(scalar(value)?),
            "driver" => self.driver = Some(scalar(value)?),
            "cuda" => self.cuda = Some(scalar(value)?),
            "driver_fault" => self.driver_fault = Some(scalar(value)?),
            "opencl" => self.opencl = Some(scalar(value)?),
            "gcc" => {
                let gcc = |version| Compiler { family: CompilerFamily::Gcc, version, path: Some(PathBuf::new()) };
                self.compiler = scalar(value)?.map(gcc).or(self.compiler.take());
            }
            "msvc" => {
                let msvc = scalar(value)?.map(|version| Compiler::msvc(&version, PathBuf::new())).transpose()?;
                self.compiler = msvc.or(self.compiler.take());
            }
            "nvcc" => self.nvcc = scalar(value)?,
            "build_folder" => self.build_folder = scalar(value)?,
            "gpus" => {
                let gpus: Vec<&RawValue> = serde_json::from_str(value.get()).map_err(|_| not_a_list())?;
                let all = self.gpus.insert(Gpus::default());
                for gpu in gpus {
                    all.read(gpu)?;
                }
            }
            _ => return Err(Error::usage("a host file has no such key").hint(format!("known keys: {KEYS}"))),
        }
        Ok(())
    }

    pub fn set_gpus(&mut self, arches: &[GpuArch]) {
        let all = self.gpus.insert(Gpus::default());
        for arch in arches {
            all.add(arch.clone(), None, None);
        }
        self.driver_fault = None;
    }

    pub fn take_gpus_of(&mut self, host: &Host) {
        self.gpus = Some(Gpus { nvidia: host.gpus.clone(), amd: host.amd_gpus.clone() });
        self.driver = Some(host.driver.clone());
        self.cuda = Some(host.cuda);
        self.driver_fault = Some(None);
    }

    pub fn set_driver(&mut self, driver: Dotted) {
        self.driver = Some(Some(driver));
        self.cuda = None;
    }

    pub fn python(&self) -> Option<&Dotted> {
        self.python.as_ref()?.as_ref()
    }

    pub fn states_driver(&self) -> bool {
        matches!(self.driver, Some(Some(_))) || matches!(self.cuda, Some(Some(_)))
    }

    pub fn states_gpus(&self) -> bool {
        self.gpus.is_some()
    }

    /// For an environment that was made for these. A driver that is stated stays.
    pub fn assume_gpus(&mut self, arches: &[GpuArch], driver: Option<Dotted>) {
        self.set_gpus(arches);
        self.driver.get_or_insert(driver);
    }

    pub fn states_r(&self) -> bool {
        matches!(self.r, Some(Some(_)))
    }

    /// Whether the local driver has anything left to add.
    pub fn needs_gpu_probe(&self) -> bool {
        self.gpus.is_none() || self.driver.is_none()
    }

    /// Whether it describes another machine's tools, which can be judged but not run.
    pub fn states_toolchain(&self) -> bool {
        self.compiler.is_some() || self.nvcc.is_some() || self.build_folder.is_some()
    }

    pub fn apply_to_toolchain(&self, local: Toolchain) -> Toolchain {
        let local = match self.os {
            Some(os) if std::env::consts::OS.parse().ok() != Some(os) => Toolchain::assumed_on(os),
            _ => local,
        };
        let nvcc = self.nvcc.map(|version| vec![Nvcc { version, path: Some(PathBuf::new()) }]);
        Toolchain {
            compilers: self.compiler.clone().map_or(local.compilers, |compiler| vec![compiler]),
            nvcc: nvcc.unwrap_or(local.nvcc),
            free_bytes: local.free_bytes.filter(|_| self.build_folder.is_none()),
            folder: self.build_folder.as_ref().map_or(local.folder, PathBuf::from),
            ..local
        }
    }

    pub fn apply(&self, local: Host) -> Host {
        let given = self.clone();
        let os = given.os.unwrap_or(local.os);
        let arch = given.arch.unwrap_or_else(|| local.arch.clone());
        // A local fact is dropped when the fact that it hangs on is replaced.
        let same_os = os == local.os;
        let same_libc = same_os && given.glibc.is_none() && given.musl.is_none();
        let same_r = same_os && arch == local.arch && given.r.is_none();
        let features = given
            .cpu_features
            .map(|features| features.map(|names| names.iter().map(|name| name.trim().to_ascii_lowercase()).collect()));
        Host {
            glibc: given.glibc.unwrap_or(local.glibc.filter(|_| same_libc)),
            musl: given.musl.unwrap_or(local.musl.filter(|_| same_libc)),
            glibcxx: given.glibcxx.unwrap_or(local.glibcxx.filter(|_| same_libc)),
            macos: given.macos.unwrap_or(local.macos.filter(|_| same_os)),
            cpu_features: features.unwrap_or(local.cpu_features.filter(|_| arch == local.arch)),
            python_abi: given.python_abi.unwrap_or(local.python_abi.filter(|_| given.python.is_none())),
            python: given.python.unwrap_or(local.python),
            r_platform: given.r_platform.unwrap_or(local.r_platform.filter(|_| same_r)),
            r_glibcxx: given.r_glibcxx.unwrap_or(local.r_glibcxx.filter(|_| same_r)),
            r_shared: given.r_shared.unwrap_or(local.r_shared.filter(|_| same_r)),
            r: given.r.unwrap_or(local.r),
            cuda: given.cuda.unwrap_or(local.cuda.filter(|_| given.driver.is_none())),
            driver: given.driver.unwrap_or(local.driver),
            driver_fault: given.driver_fault.unwrap_or(local.driver_fault.filter(|_| given.gpus.is_none())),
            opencl: given.opencl.unwrap_or(local.opencl.filter(|_| given.gpus.is_none())),
            amd_gpus: given.gpus.as_ref().map_or(local.amd_gpus, |gpus| gpus.amd.clone()),
            gpus: given.gpus.map_or(local.gpus, |gpus| gpus.nvidia),
            os,
            arch,
        }
    }
}

fn not_a_list() -> Error {
    Error::usage("it must be a list in [ ]")
}

/// A bare number keeps its spelling, so that `3.10` does not become 3.1.
fn scalar_text(value: &RawValue) -> Result<String> {
    match value.get().as_bytes().first() {
        Some(b'"') => Ok(serde_json::from_str::<String>(value.get())?.trim().to_owned()),
        Some(b'[' | b'{') => Err(Error::usage("it must be a single value")),
        _ => Ok(value.get().to_owned()),
    }
}

fn scalar<T: FromStr<Err: Into<Error>>>(value: &RawValue) -> Result<Option<T>> {
    (value.get() != "null").then(|| scalar_text(value)?.parse().map_err(Into::into)).transpose()
}

/// A JSON object with its keys folded to `snake_case` and no key given twice.
struct Object<'a>(BTreeMap<String, &'a RawValue>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'de> de::Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            if self.0.insert(key.trim().to_ascii_lowercase().replace(['-', ' '], "_"), value).is_some() {
                return Err(de::Error::custom(format!("the key `{key}` is given twice")));
            }
        }
        Ok(self)
    }
}
