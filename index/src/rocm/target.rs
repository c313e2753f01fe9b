//! An AMD GPU's processor, or the target that code was compiled for.

use std::{fmt, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::Error;

/// Code that the runtime compiles for any GPU.
const SPIRV: &str = "amdgcnspirv";
/// LLVM's generic targets, each with the processors that it serves.
const GENERIC: [(&str, &[&str]); 6] = [
    ("gfx9-generic", &["900", "902", "904", "906", "909", "90c"]),
    ("gfx9-4-generic", &["942", "950"]),
    ("gfx10-1-generic", &["1010", "1011", "1012", "1013"]),
    ("gfx10-3-generic", &["1030", "1031", "1032", "1033", "1034", "1035", "1036"]),
    ("gfx11-generic", &["1100", "1101", "1102", "1103", "1150", "1151", "1152", "1153"]),
    ("gfx12-generic", &["1200", "1201"]),
];
/// The GPUs that are part of a CPU.
const INTEGRATED: [&str; 13] =
    ["902", "909", "90c", "1013", "1033", "1035", "1036", "1037", "1103", "1150", "1151", "1152", "1153"];
const WITH_SRAMECC: [&str; 5] = ["906", "908", "90a", "942", "950"];

/// `gfx1100`, `gfx90a:sramecc+:xnack-` or `gfx10-3-generic`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Gfx {
    /// The length sorts `gfx90a` before `gfx1030`.
    processor: (usize, String),
    /// For code, `None` works either way. For a GPU it is unknown.
    pub sramecc: Option<bool>,
    pub xnack: Option<bool>,
}

impl Gfx {
    fn named(processor: String) -> Self {
        Self { processor: (processor.len(), processor), sramecc: None, xnack: None }
    }

    /// The stepping is in hex: 9.0.10 is gfx90a.
    pub fn of_version(major: u32, minor: u32, stepping: u32) -> Self {
        Self::named(format!("gfx{major}{minor:x}{stepping:x}"))
    }

    /// Of an entry of an offload bundle, as in `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+`. `None` for the host's.
    pub fn of_bundle_id(id: &str) -> Option<Self> {
        id[id.find("gfx").or_else(|| id.find(SPIRV))?..].parse().ok()
    }

    pub fn processor(&self) -> &str {
        &self.processor.1
    }

    fn number(&self) -> &str {
        self.processor().trim_start_matches("gfx")
    }

    /// Whether it names one kind of GPU, and not a family.
    pub fn is_processor(&self) -> bool {
        self.number().bytes().all(|digit| digit.is_ascii_hexdigit())
    }

    pub fn is_integrated(&self) -> bool {
        INTEGRATED.contains(&self.number())
    }

    pub fn has_sramecc_mode(&self) -> bool {
        WITH_SRAMECC.contains(&self.number())
    }

    pub fn runs_on(&self, gpu: &Self) -> bool {
        let is_in_family =
            GENERIC.iter().any(|(generic, members)| *generic == self.processor() && members.contains(&gpu.number()));
        let agree = |ours: Option<bool>, theirs: Option<bool>| ours.zip(theirs).is_none_or(|(a, b)| a == b);
        (self.processor == gpu.processor || is_in_family || self.processor() == SPIRV)
            && agree(self.sramecc, gpu.sramecc)
            && agree(self.xnack, gpu.xnack)
    }
}

impl FromStr for Gfx {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = || Error::usage(format!("`{text}` is not an AMD target such as gfx1100 or gfx90a:xnack-"));
        let lower = text.trim().to_ascii_lowercase();
        let mut parts = lower.split(':');
        let processor = parts.next().unwrap_or_default();
        let is_valid = match processor.strip_prefix("gfx").map(|rest| (rest, rest.strip_suffix("-generic"))) {
            Some((_, Some(family))) => family.len() < 8 && family.split('-').all(|part| part.parse::<u8>().is_ok()),
            Some((number, None)) => {
                (3..=4).contains(&number.len()) && number.bytes().all(|one| one.is_ascii_hexdigit())
            }
            None => processor == SPIRV,
        };
        if !is_valid {
            return Err(bad());
        }
        let mut target = Self::named(processor.to_owned());
        for feature in parts {
            let is_on = Some(feature.ends_with('+'));
            match feature.strip_suffix(['+', '-']) {
                Some("sramecc") => target.sramecc = is_on,
                Some("xnack") => target.xnack = is_on,
                _ => return Err(bad()),
            }
        }
        Ok(target)
    }
}

impl fmt::Display for Gfx {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.processor())?;
        for (feature, state) in [("sramecc", self.sramecc), ("xnack", self.xnack)] {
            if let Some(is_on) = state {
                write!(f, ":{feature}{}", if is_on { '+' } else { '-' })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn which_code_runs_on_which_gpu() {
        let rows = [
            ("gfx1100", "gfx1100", true),
            ("gfx1100", "gfx1101", false),
            ("gfx10-3-generic", "gfx1036", true),
            ("gfx10-3-generic", "gfx1010", false),
            ("gfx9-generic", "gfx90a", false),
            ("amdgcnspirv", "gfx950", true),
            ("gfx90a", "gfx90a:sramecc+:xnack-", true),
            ("gfx90a:xnack+", "gfx90a:sramecc+:xnack-", false),
            ("gfx90a:xnack+", "gfx90a", true),
            ("gfx906:sramecc-", "gfx906:sramecc+", false),
        ];
        for (code, gpu, runs) in rows {
            let [code, gpu] = [code, gpu].map(|text| text.parse::<Gfx>().unwrap());
            assert_eq!(code.runs_on(&gpu), runs, "{code} on {gpu}");
        }
    }
}
