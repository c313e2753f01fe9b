//! Variant tokens: what a build provides, and what a request asks of one.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::{
    Dotted, Error,
    cuda::{CudaVersion, Sm},
    rocm::Gfx,
    text,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accelerator {
    Cpu,
    Cuda,
    Rocm,
    OpenCl,
}

impl fmt::Display for Accelerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "CPU",
            Self::Cuda => "CUDA",
            Self::Rocm => "ROCm",
            Self::OpenCl => "OpenCL",
        })
    }
}

/// The variant of one build. With none of `cuda`, `rocm` and `opencl` it is a CPU build.
#[derive(Debug, Clone, Default, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Variant {
    pub cuda: bool,
    pub opencl: bool,
    /// The toolkit that built it. `cu11` leaves the minor open.
    pub cuda_major: Option<u32>,
    pub cuda_minor: Option<u32>,
    pub sms: BTreeSet<Sm>,
    pub rocm: bool,
    pub rocm_version: Option<Dotted>,
    pub gfx: BTreeSet<Gfx>,
    pub debug: bool,
    pub features: BTreeSet<String>,
}

impl Variant {
    pub fn is_cpu_only(&self) -> bool {
        !self.cuda && !self.rocm && !self.opencl
    }

    /// The oldest toolkit that the label allows.
    pub fn toolkit(&self) -> Option<CudaVersion> {
        self.cuda_major.map(|major| CudaVersion::new(major, self.cuda_minor.unwrap_or(0)))
    }

    pub fn set_toolkit(&mut self, toolkit: CudaVersion) {
        (self.cuda, self.cuda_major, self.cuda_minor) = (true, Some(toolkit.major), Some(toolkit.minor));
    }

    /// Whether `toolkit` is one that the `cuXY` token names.
    pub fn allows_toolkit(&self, toolkit: CudaVersion) -> bool {
        self.cuda_major.is_none_or(|major| major == toolkit.major)
            && self.cuda_minor.is_none_or(|minor| minor == toolkit.minor)
    }

    /// The words of a variant or of a wheel's local version. A dot parts them too, but for those in `rocm6.3`.
    pub fn words(text: &str) -> Vec<String> {
        let mut words = Vec::<String>::new();
        for part in text.to_ascii_lowercase().split('-') {
            let first = words.len();
            for word in part.split('.') {
                match words[first..].last_mut() {
                    Some(last) if rocm_version_in(last).is_some() && word.parse::<u32>().is_ok() => {
                        *last += &format!(".{word}");
                    }
                    _ => words.push(word.to_owned()),
                }
            }
        }
        words
    }

    /// The known tokens among the words of a local version.
    pub fn tokens_in(local: &str) -> Vec<String> {
        let is_token = |word: &String| word.parse::<VariantRequest>().is_ok_and(|own| own.named.features.is_empty());
        Self::words(local).into_iter().filter(is_token).collect()
    }

    /// Whether `other` has the ROCm that this names.
    pub fn allows_rocm_of(&self, other: &Self) -> bool {
        self.rocm_version.as_ref().is_none_or(|own| other.rocm_version.as_ref().is_some_and(|it| it.starts_with(own)))
    }

    fn tokens(&self) -> Vec<String> {
        let mut tokens = Vec::new();
        match (self.cuda_major, self.cuda_minor) {
            (Some(major), Some(minor)) => tokens.push(format!("cu{major}{minor}")),
            (Some(major), None) => tokens.push(format!("cu{major}")),
            _ if self.cuda => tokens.push("cuda".to_owned()),
            _ => {}
        }
        if self.rocm {
            tokens.push(format!("rocm{}", text::list(&self.rocm_version)));
        }
        tokens.extend(self.gfx.iter().map(Gfx::to_string));
        tokens.extend(self.opencl.then(|| "opencl".to_owned()));
        tokens.extend(self.sms.iter().map(|sm| format!("sm{}", sm.number())));
        tokens.extend(self.features.iter().cloned());
        tokens.extend(self.debug.then(|| "debug".to_owned()));
        tokens
    }

    fn read_toolkit(&mut self, token: &str, digits: &str) -> Result<(), Error> {
        let number = |digits: &str| digits.parse::<u32>().ok();
        // `cu11` is a major and `cu92` is 9.2: two digits from 70 up were only ever a major and a minor.
        let (major, minor) = match digits.len() {
            2 if digits >= "70" => digits.split_at(1),
            1 | 2 => (digits, ""),
            3 | 4 => digits.split_at(2),
            _ => ("", ""),
        };
        let major = number(major);
        let minor = number(minor);
        if major.is_none() || digits.starts_with('0') {
            return Err(Error::usage(format!("`{token}` is not a CUDA version such as cu11, cu115 or cu92")));
        }
        if self.cuda_major.is_some() && (self.cuda_major, self.cuda_minor) != (major, minor) {
            return Err(Error::usage("a variant can name only one CUDA version"));
        }
        (self.cuda, self.cuda_major, self.cuda_minor) = (true, major, minor);
        Ok(())
    }
}

fn rocm_version_in(word: &str) -> Option<Dotted> {
    word.strip_prefix("rocm").filter(|rest| rest.bytes().all(|one| one.is_ascii_digit() || one == b'.'))?.parse().ok()
}

impl FromStr for Variant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.parse()? {
            VariantRequest { any_gpu: true, .. } => {
                Err(Error::usage("`gpu` is for requests; a build's variant says `cuda`, `rocm` or `opencl`"))
            }
            request => Ok(request.named),
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpu = self.is_cpu_only().then(|| "cpu".to_owned());
        f.pad(&text::join(cpu.into_iter().chain(self.tokens()), "-"))
    }
}

/// The tokens after `+` in a request. Features are checked later, against the package.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VariantRequest {
    pub cpu: bool,
    pub any_gpu: bool,
    pub named: Variant,
}

impl VariantRequest {
    pub(crate) const KNOWN_TOKENS: &str =
        "cpu, cuda, rocm, opencl, gpu, cuXY (cu11, cu115), smXY (sm61), rocmX.Y, gfxNNN (gfx90a), debug";

    pub(crate) fn cuda() -> Self {
        Self { named: Variant { cuda: true, ..Variant::default() }, ..Self::default() }
    }

    pub fn names_accelerator(&self) -> bool {
        self.cpu || self.any_gpu || !self.named.is_cpu_only()
    }
}

impl FromStr for VariantRequest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut request = Self::default();
        for token in Variant::words(text).iter().map(String::as_str) {
            let named = &mut request.named;
            let digits_after = |prefix| {
                token.strip_prefix(prefix).filter(|rest| !rest.is_empty() && rest.bytes().all(|b| b.is_ascii_digit()))
            };
            match token {
                "cpu" => request.cpu = true,
                "gpu" => request.any_gpu = true,
                "cuda" => named.cuda = true,
                "opencl" => named.opencl = true,
                "rocm" => named.rocm = true,
                _ if let Some(version) = rocm_version_in(token) => {
                    named.rocm = true;
                    named.rocm_version = Some(version);
                }
                _ if let Some(gfx) =
                    token.parse().ok().filter(|gfx: &Gfx| gfx.processor() == token && gfx.is_processor()) =>
                {
                    named.rocm = true;
                    named.gfx.insert(gfx);
                }
                "debug" => named.debug = true,
                _ if let Some(digits) = digits_after("cu") => named.read_toolkit(token, digits)?,
                _ if digits_after("sm").or(digits_after("sm_")).is_some() => {
                    named.sms.insert(token.parse()?);
                    named.cuda = true;
                }
                _ if token.starts_with(|c: char| c.is_ascii_lowercase())
                    && token.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') =>
                {
                    named.features.insert(token.to_owned());
                }
                _ => {
                    return Err(Error::usage(format!("`{token}` in `{text}` is not a variant token"))
                        .hint(format!("known tokens: {}, and the package's features", Self::KNOWN_TOKENS)));
                }
            }
        }
        if request.named.cuda && request.named.rocm {
            return Err(Error::usage(format!("`{text}` asks for both CUDA and ROCm")).hint("keep one of them"));
        }
        if request.cpu && (request.any_gpu || !request.named.is_cpu_only()) {
            return Err(
                Error::usage(format!("`{text}` asks for both a CPU build and a GPU build")).hint("keep one of them")
            );
        }
        Ok(request)
    }
}

impl fmt::Display for VariantRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let general = [(self.cpu, "cpu"), (self.any_gpu, "gpu")];
        let general = general.into_iter().filter(|(asked, _)| *asked).map(|(_, token)| token.to_owned());
        f.write_str(&text::join(general.chain(self.named.tokens()), "-"))
    }
}
