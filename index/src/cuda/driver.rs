//! Which toolkits a driver can run.

use std::fmt;

use super::{CudaVersion, tables::MAJOR_FLOORS};
use crate::{Dotted, Error, Os, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Full,
    /// Older than the toolkit but of its major: machine code runs, and the toolkit's PTX does not.
    MachineCodeOnly,
    /// Both are newer than the tables.
    Presumed,
    None,
}

#[derive(Debug, Clone)]
pub struct Driver {
    os: Os,
    version: Option<Dotted>,
    reported: Option<CudaVersion>,
}

/// The oldest branch is far above any version of CUDA, which nvidia-smi prints right beside the driver's.
const LEAST_BRANCH: u32 = 100;

impl Driver {
    pub fn parse_version(text: &str) -> Result<Dotted> {
        let version: Dotted = text.parse()?;
        if version.part(0) < LEAST_BRANCH {
            return Err(Error::usage(format!(
                "{version} is a version of CUDA; give the \"Driver Version\" that nvidia-smi shows, such as 535.183"
            )));
        }
        Ok(version)
    }

    pub(crate) fn new(os: Os, version: Option<Dotted>, reported: Option<CudaVersion>) -> Option<Self> {
        (version.is_some() || reported.is_some()).then_some(Self { os, version, reported })
    }

    /// The newest toolkit that it supports in full, as far as is known.
    pub fn cuda(&self) -> Option<CudaVersion> {
        self.reported.or_else(|| CudaVersion::known().rfind(|toolkit| self.reaches(toolkit.own_driver(self.os))))
    }

    /// A driver given in part, such as `535`, stands for any driver of that branch.
    fn reaches(&self, floor: Option<Dotted>) -> bool {
        self.version.as_ref().zip(floor).is_some_and(|(version, floor)| *version >= floor || floor.starts_with(version))
    }

    fn is_newer_than_tables(&self) -> bool {
        let newest = CudaVersion::newest_known().own_driver(self.os);
        self.reported.is_none()
            && self.version.as_ref().zip(newest).is_some_and(|(version, newest)| version.part(0) > newest.part(0))
    }

    pub fn support(&self, toolkit: CudaVersion) -> Support {
        let own = self.cuda();
        if own >= Some(toolkit) {
            return Support::Full;
        }
        if self.is_newer_than_tables() {
            return Support::Presumed;
        }
        // Every major since the first in the table has minor-version compatibility.
        let same_major = toolkit.major >= MAJOR_FLOORS[0].0 && own.is_some_and(|own| own.major == toolkit.major);
        let floor = toolkit.oldest_driver(self.os);
        let floor_applies = self.version.is_some() && floor.is_some();
        let compatible = if floor_applies { self.reaches(floor) } else { same_major };
        if compatible { Support::MachineCodeOnly } else { Support::None }
    }

    pub fn compiles_ptx_of(&self, toolkit: CudaVersion) -> bool {
        matches!(self.support(toolkit), Support::Full | Support::Presumed)
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            Some(version) => write!(f, "driver {version}")?,
            None => f.write_str("the driver")?,
        }
        match self.cuda() {
            Some(cuda) if !self.is_newer_than_tables() => write!(f, " (CUDA {cuda})"),
            _ => Ok(()),
        }
    }
}
