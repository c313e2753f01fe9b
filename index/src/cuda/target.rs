//! GPU architectures, and the targets that code is compiled for.

use std::{fmt, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::tables::{TEGRA_SMS, TOOLKITS};
use crate::Error;

/// A GPU's compute capability. It prints as `sm_61` and is stored as `"61"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, DeserializeFromStr)]
pub struct Sm(u32);

impl Sm {
    pub fn from_number(number: u32) -> Self {
        Self(number)
    }

    pub fn new(major: u32, minor: u32) -> Self {
        Self(major.saturating_mul(10).saturating_add(minor))
    }

    pub fn number(self) -> u32 {
        self.0
    }

    pub fn is_newer_than_tables(self) -> bool {
        TOOLKITS.iter().all(|toolkit| self.0 > *toolkit.sms.end())
    }

    /// The major, but for Blackwell, which has three.
    pub(super) fn generation(self) -> u32 {
        if (100..130).contains(&self.0) { 10 } else { self.0 / 10 }
    }

    pub fn is_tegra(self) -> bool {
        TEGRA_SMS.contains(&self.0)
    }

    /// Tegra chips share no machine code with their neighbours.
    fn is_in_family_of(self, older: Self) -> bool {
        let tegra = self.is_tegra() || older.is_tegra();
        self == older || (!tegra && self.0 / 10 == older.0 / 10 && self > older)
    }
}

impl FromStr for Sm {
    type Err = Error;

    /// Reads `61`, `sm61`, `sm_61` and `6.1`.
    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.strip_prefix("sm_").or(lower.strip_prefix("sm")).unwrap_or(&lower);
        let digits = match digits.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => digits.to_owned(),
        };
        match digits.parse() {
            Ok(number @ 20..=999) => Ok(Self(number)),
            _ => Err(Error::usage(format!("`{text}` is not a compute capability such as sm61, 8.6 or sm120"))),
        }
    }
}

impl serde::Serialize for Sm {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl fmt::Display for Sm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TargetSuffix {
    None,
    /// `100f`
    Family,
    /// `90a`
    Exact,
}

/// What one piece of machine code or PTX was compiled for: `60`, `90a`, `100f`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Target {
    pub sm: Sm,
    pub suffix: TargetSuffix,
}

impl Target {
    pub fn machine_code_runs_on(self, gpu: Sm) -> bool {
        match self.suffix {
            TargetSuffix::Exact => gpu == self.sm,
            TargetSuffix::Family | TargetSuffix::None => gpu.is_in_family_of(self.sm),
        }
    }

    pub fn ptx_runs_on(self, gpu: Sm) -> bool {
        match self.suffix {
            TargetSuffix::None => gpu >= self.sm,
            TargetSuffix::Family | TargetSuffix::Exact => self.machine_code_runs_on(gpu),
        }
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (digits, suffix) = match (text.strip_suffix('a'), text.strip_suffix('f')) {
            (Some(digits), _) => (digits, TargetSuffix::Exact),
            (_, Some(digits)) => (digits, TargetSuffix::Family),
            _ => (text, TargetSuffix::None),
        };
        Ok(Self { sm: Sm(digits.parse()?), suffix })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.suffix {
            TargetSuffix::None => "",
            TargetSuffix::Family => "f",
            TargetSuffix::Exact => "a",
        };
        write!(f, "{}{suffix}", self.sm.0)
    }
}
