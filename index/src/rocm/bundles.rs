//! The AMD code in one library, and whether it serves a given GPU.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Gfx;
use crate::{deciding, text};

/// Offload bundles that carry the same targets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundleGroup {
    pub count: u32,
    pub targets: BTreeSet<Gfx>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundles(pub Vec<BundleGroup>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundleFile {
    pub file: String,
    /// Of its GPU code.
    pub size: u64,
    pub bundles: Bundles,
}

impl BundleGroup {
    fn is_general(&self) -> bool {
        let processors = BTreeSet::from_iter(self.targets.iter().map(Gfx::processor));
        processors.len() > 1 || self.targets.iter().any(|target| !target.is_processor())
    }

    /// Code for that very processor comes first.
    fn serve(&self, gpu: &Gfx) -> Option<&Gfx> {
        self.targets.iter().filter(|target| target.runs_on(gpu)).min_by_key(|target| !target.is_processor())
    }
}

impl Bundles {
    pub fn targets(&self) -> BTreeSet<&Gfx> {
        self.0.iter().flat_map(|group| &group.targets).collect()
    }

    /// As for CUDA, half the general bundles must serve it, and beside them those for one processor are extras.
    pub fn serve(&self, gpu: &Gfx) -> Option<&Gfx> {
        let general = Vec::from_iter(self.0.iter().filter(|group| group.is_general()));
        if general.is_empty() {
            return self.0.iter().find_map(|group| group.serve(gpu));
        }
        let (serving, others): (Vec<_>, Vec<_>) = general.into_iter().partition(|group| group.serve(gpu).is_some());
        let count = |groups: &[&BundleGroup]| groups.iter().map(|group| u64::from(group.count)).sum::<u64>();
        if count(&serving) < count(&others) {
            return None;
        }
        serving.first()?.serve(gpu)
    }

    pub fn describe(&self) -> String {
        format!("code for {}", text::list(self.targets()))
    }
}

/// The one with the most GPU code, or else the alternative to it that serves `gpu`.
pub fn main_library<'a>(files: &'a [BundleFile], gpu: &Gfx) -> Option<&'a BundleFile> {
    let main = files.iter().max_by_key(|file| file.size)?;
    let alternatives = files.iter().filter(|file| deciding::are_alternatives(&file.file, &main.file));
    std::iter::once(main).chain(alternatives).find(|file| file.bundles.serve(gpu).is_some()).or(Some(main))
}
