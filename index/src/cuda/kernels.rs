//! The GPU code in one library, and whether it serves a given GPU.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use serde_with::SerializeDisplay;

use super::{CudaVersion, Driver, Sm, Target, tables::ZSTD_TOOLKIT};
use crate::{Dotted, text};

/// How many of a library's fatbins must serve a GPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Quorum {
    /// Most of its general ones, which are those for more than one generation of GPUs.
    #[default]
    #[serde(alias = "nearly-all")]
    General,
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
    fn generations(&self) -> BTreeSet<u32> {
        self.sass.iter().chain(&self.ptx).map(|target| target.sm.generation()).collect()
    }

    fn is_general(&self) -> bool {
        self.generations().len() > 1
    }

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

/// Targets, split by whether enough of a library's fatbins carry them.
#[derive(Debug, Default)]
pub struct TargetList {
    pub common: Vec<Target>,
    pub minority: Vec<Target>,
}

fn count<'a>(groups: impl IntoIterator<Item = &'a FatbinGroup>) -> u64 {
    groups.into_iter().map(|group| u64::from(group.count)).sum()
}

impl Kernels {
    pub fn count(&self) -> u64 {
        count(&self.0)
    }

    pub fn general_count(&self) -> u64 {
        count(self.0.iter().filter(|group| group.is_general()))
    }

    /// The fatbins that decide, and how many of them a GPU needs.
    ///
    /// Beside general ones, those for one generation are extras, however many they are. With no general ones, each
    /// generation has its own, and needs half as many as the best-served one has.
    fn deciding(&self, quorum: Quorum) -> (Vec<&FatbinGroup>, u64) {
        let general = Vec::from_iter(self.0.iter().filter(|group| group.is_general()));
        if quorum == Quorum::Any {
            return (self.0.iter().collect(), 1);
        }
        if !general.is_empty() {
            return (general, self.general_count().div_ceil(2));
        }
        let mut shares = BTreeMap::<BTreeSet<u32>, u64>::new();
        for group in &self.0 {
            *shares.entry(group.generations()).or_default() += u64::from(group.count);
        }
        (self.0.iter().collect(), shares.into_values().max().unwrap_or_default().div_ceil(2))
    }

    /// How many of its general fatbins `gpu` cannot run.
    pub fn general_lacking(&self, gpu: Sm, driver: Option<&Driver>) -> u64 {
        count(self.0.iter().filter(|group| group.is_general() && group.serve(gpu, driver).is_err()))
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
        let (deciding, needed) = self.deciding(Quorum::General);
        let is_common =
            |target: &Target| count(deciding.iter().copied().filter(|group| kind(group).contains(target))) >= needed;
        let all = BTreeSet::from_iter(self.0.iter().flat_map(kind).copied());
        let (common, minority) = all.into_iter().partition(is_common);
        TargetList { common, minority }
    }

    /// The code that most kernels will run as on `gpu`. An unknown driver is taken to be new enough.
    pub fn serve(&self, gpu: Sm, driver: Option<&Driver>, quorum: Quorum) -> Result<Runs, Unserved> {
        let mut outcomes = BTreeMap::<Result<Runs, Unserved>, u64>::new();
        let (deciding, needed) = self.deciding(quorum);
        for group in deciding {
            *outcomes.entry(group.serve(gpu, driver)).or_default() += u64::from(group.count);
        }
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
            if reached >= needed
                && let Some((outcome, _)) = at_level().max_by_key(|(_, count)| **count)
            {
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
