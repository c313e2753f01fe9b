//! The GPU code in one library, and whether it serves a given GPU.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use super::{CudaVersion, Driver, Sm, Target, tables::ZSTD_TOOLKIT};
use crate::{Dotted, text};

/// "Nearly all": a library may hold a few fatbins that only one GPU generation ever launches.
const NEARLY_ALL_PERCENT: u64 = 90;

/// How many of a library's fatbins must serve a GPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Quorum {
    #[default]
    NearlyAll,
    /// For libraries that pick among their kernels at run time.
    Any,
}

/// Fatbins that carry the same targets.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct FatbinGroup {
    pub count: u32,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub sass: BTreeSet<Target>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub ptx: BTreeSet<Target>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ptx_isa: Option<Dotted>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sass_zstd: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ptx_zstd: bool,
}

/// The code that a GPU will run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay)]
pub enum Runs {
    MachineCode(Target),
    Ptx(Target),
}

impl fmt::Display for Runs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MachineCode(target) => write!(f, "sm_{target}"),
            Self::Ptx(target) => write!(f, "compute_{target}"),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unserved {
    NoCode,
    /// The code is PTX, and needs the driver of this toolkit.
    PtxTooNew(CudaVersion),
    /// The code is compressed with zstd, and needs the driver of this toolkit.
    CompressionTooNew(CudaVersion),
}

impl FatbinGroup {
    fn serve(&self, gpu: Sm, driver: Option<&Driver>) -> Result<Runs, Unserved> {
        let too_new = |toolkit| driver.is_some_and(|driver| !driver.compiles_ptx_of(toolkit));
        let sass = self.sass.iter().rfind(|target| target.machine_code_runs_on(gpu));
        let (runs, zstd) = match (sass, self.ptx.iter().rfind(|target| target.ptx_runs_on(gpu))) {
            (Some(target), _) => (Runs::MachineCode(*target), self.sass_zstd),
            (None, Some(target)) => match self.ptx_isa.as_ref().map(CudaVersion::of_ptx_isa) {
                Some(toolkit) if too_new(toolkit) => return Err(Unserved::PtxTooNew(toolkit)),
                _ => (Runs::Ptx(*target), self.ptx_zstd),
            },
            (None, None) => return Err(Unserved::NoCode),
        };
        if zstd && too_new(ZSTD_TOOLKIT) { Err(Unserved::CompressionTooNew(ZSTD_TOOLKIT)) } else { Ok(runs) }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernels(pub Vec<FatbinGroup>);

/// Targets, split by how many of a library's fatbins carry them.
#[derive(Debug, Default)]
pub struct TargetList {
    pub common: Vec<Target>,
    pub minority: Vec<Target>,
}

impl Kernels {
    pub fn count(&self) -> u64 {
        self.0.iter().map(|group| u64::from(group.count)).sum()
    }

    pub fn sass(&self) -> TargetList {
        self.targets(|group| &group.sass)
    }

    pub fn ptx(&self) -> TargetList {
        self.targets(|group| &group.ptx)
    }

    pub fn ptx_isa(&self) -> Option<&Dotted> {
        self.0.iter().filter_map(|group| group.ptx_isa.as_ref()).max()
    }

    fn targets(&self, kind: fn(&FatbinGroup) -> &BTreeSet<Target>) -> TargetList {
        let mut carriers = BTreeMap::<Target, u64>::new();
        for group in &self.0 {
            for target in kind(group) {
                *carriers.entry(*target).or_default() += u64::from(group.count);
            }
        }
        let total = self.count();
        let (minority, common) = carriers.keys().partition(|target| carriers[target] * 2 < total);
        TargetList { common, minority }
    }

    /// The code that most kernels will run as on `gpu`. An unknown driver is taken to be new enough.
    pub fn serve(&self, gpu: Sm, driver: Option<&Driver>, quorum: Quorum) -> Result<Runs, Unserved> {
        let mut outcomes = BTreeMap::<Result<Runs, Unserved>, u64>::new();
        for group in &self.0 {
            *outcomes.entry(group.serve(gpu, driver)).or_default() += u64::from(group.count);
        }
        let needed = match quorum {
            Quorum::Any => 1,
            Quorum::NearlyAll => (self.count() * NEARLY_ALL_PERCENT).div_ceil(100),
        };
        // From the best outcome to the worst: the first at which the quorum is reached is the answer.
        let tier = |outcome: &Result<Runs, Unserved>| match outcome {
            Ok(Runs::MachineCode(_)) => 0,
            Ok(Runs::Ptx(_)) => 1,
            Err(Unserved::PtxTooNew(_) | Unserved::CompressionTooNew(_)) => 2,
            Err(Unserved::NoCode) => 3,
        };
        let mut reached = 0;
        for level in 0..=2 {
            let at_level = || outcomes.iter().filter(|(outcome, _)| tier(outcome) == level);
            reached += at_level().map(|(_, count)| count).sum::<u64>();
            if let Some((outcome, _)) = at_level().max_by_key(|(_, count)| **count).filter(|_| reached >= needed) {
                return *outcome;
            }
        }
        Err(Unserved::NoCode)
    }

    /// "machine code for sm_50, sm_60 and no PTX"
    pub fn describe(&self, quorum: Quorum) -> String {
        let name = |kind: &str, prefix: &str, mut targets: TargetList| {
            if quorum == Quorum::Any {
                targets.common.append(&mut targets.minority);
                targets.common.sort();
            }
            let list = |targets: &[Target]| text::list(targets.iter().map(|target| format!("{prefix}_{target}")));
            match (&targets.common[..], &targets.minority[..]) {
                ([], []) => format!("no {kind}"),
                ([], few) => format!("{kind} for {} in only a few kernels", list(few)),
                (common, []) => format!("{kind} for {}", list(common)),
                (common, few) => format!("{kind} for {} ({} in only a few kernels)", list(common), list(few)),
            }
        };
        format!("{} and {}", name("machine code", "sm", self.sass()), name("PTX", "compute", self.ptx()))
    }
}
