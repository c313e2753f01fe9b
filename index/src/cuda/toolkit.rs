//! A CUDA toolkit version, and what the tables say of it.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::{
    Sm,
    tables::{LATE_SMS, MAJOR_FLOORS, ON_CONDA_FORGE, TOOLKITS, Toolkit},
};
use crate::{Dotted, Error, Os};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct CudaVersion {
    pub major: u32,
    pub minor: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ToolkitOrigin {
    Pypi,
    CondaForge,
    Debian,
}

impl fmt::Display for ToolkitOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pypi => "PyPI",
            Self::CondaForge => "conda-forge",
            Self::Debian => "Debian",
        })
    }
}

impl CudaVersion {
    /// The one toolkit that is taken from Debian.
    pub const ON_DEBIAN: Self = Self::new(11, 8);

    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// Every toolkit in the table, oldest first.
    pub fn known() -> impl DoubleEndedIterator<Item = Self> {
        TOOLKITS.iter().map(|row| row.version)
    }

    pub fn on_conda_forge() -> impl Iterator<Item = Self> {
        ON_CONDA_FORGE.into_iter().map(|(major, minor)| Self::new(major, minor))
    }

    /// The nearest place that has its nvcc.
    pub fn origin(self) -> ToolkitOrigin {
        match self.major {
            ..12 => ToolkitOrigin::Debian,
            12 => ToolkitOrigin::CondaForge,
            _ => ToolkitOrigin::Pypi,
        }
    }

    pub(super) fn newest_known() -> Self {
        TOOLKITS[TOOLKITS.len() - 1].version
    }

    /// Its row, or that of the next toolkit up, whose driver also serves it. `None` for a future toolkit.
    fn row(self) -> Option<&'static Toolkit> {
        TOOLKITS.iter().find(|row| row.version >= self)
    }

    /// The oldest toolkit that writes PTX of this ISA version.
    pub fn of_ptx_isa(isa: &Dotted) -> Self {
        let major = isa.part(0);
        let minor = isa.part(1);
        // Past the table, CUDA and its ISA are taken to keep step: 13.2 writes 9.2.
        let row = TOOLKITS.iter().find(|row| row.ptx_isa >= [major, minor]);
        row.map_or(Self::new(major.saturating_add(4), minor), |row| row.version)
    }

    /// Itself, unless a later toolkit writes the same ISA.
    pub fn newest_of_its_ptx(self) -> Self {
        let own = TOOLKITS.iter().find(|row| row.version == self).map(|row| row.ptx_isa);
        TOOLKITS.iter().rfind(|row| Some(row.ptx_isa) == own).map_or(self, |row| row.version)
    }

    /// The driver that shipped with it, which can also compile its PTX.
    pub fn own_driver(self, os: Os) -> Option<Dotted> {
        let row = self.row()?;
        if os == Os::Windows { row.windows_driver } else { row.linux_driver }.parse().ok()
    }

    /// The oldest driver that runs its machine code.
    pub fn oldest_driver(self, os: Os) -> Option<Dotted> {
        let floor = MAJOR_FLOORS.iter().find(|(major, _)| *major == self.major);
        let floor = floor.and_then(|(_, drivers)| drivers[usize::from(os == Os::Windows)].parse().ok());
        floor.into_iter().chain(self.own_driver(os)).min()
    }

    /// Whether its nvcc compiles for `sm`. A future nvcc is taken to keep the oldest GPU of the newest known one.
    pub fn compiles_for(self, sm: Sm) -> bool {
        let too_early = LATE_SMS.iter().any(|(late, first)| *late == sm.number() && self < *first);
        match self.row() {
            Some(row) => row.sms.contains(&sm.number()) && !too_early,
            None => sm.number() >= *TOOLKITS[TOOLKITS.len() - 1].sms.start(),
        }
    }

    /// Whether `sm` is too old for its compilers. One that is too new still runs their PTX.
    pub fn has_dropped(self, sm: Sm) -> bool {
        sm.number() < *self.row().unwrap_or(&TOOLKITS[TOOLKITS.len() - 1]).sms.start()
    }

    pub fn newest_gcc(self) -> Option<u32> {
        self.row().map(|row| row.newest_gcc)
    }

    pub fn accepted_msvc(self) -> Option<RangeInclusive<u32>> {
        self.row().map(|row| row.msvc.clone())
    }
}

impl FromStr for CudaVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let version: Dotted = text.parse()?;
        Ok(Self::new(version.part(0), version.part(1)))
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
