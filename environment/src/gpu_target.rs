//! The GPUs and the driver that an environment was made for, so that a change from a login node keeps to them.

use std::{collections::BTreeSet, path::Path};

use fs_err as fs;
use mlpkg_index::{Context, Dotted, GpuArch, Result, text};
use mlpkg_system::files;
use serde::{Deserialize, Serialize};

use crate::Transaction;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GpuTarget {
    format: u32,
    pub gpus: BTreeSet<GpuArch>,
    pub driver: Option<Dotted>,
    /// Whether the user named it. One that was only detected gives way to the GPUs of another machine.
    pub stated: bool,
}

impl GpuTarget {
    const FILE: &str = ".mlpkg-target.json";
    const FORMAT: u32 = 1;

    pub fn new(gpus: BTreeSet<GpuArch>, driver: Option<Dotted>, stated: bool) -> Self {
        Self { format: Self::FORMAT, gpus, driver, stated }
    }

    /// `None` where the environment at `root` has none, or a damaged one.
    pub fn read(root: &Path) -> Result<Option<Self>> {
        let path = root.join(Self::FILE);
        let Some(bytes) = files::if_present(fs::read(&path))? else { return Ok(None) };
        text::from_versioned_json_unless_damaged(&bytes, Self::FORMAT)
            .context(|| format!("cannot read {}", path.display()))
    }

    /// Makes it part of `transaction`. With no GPU there is nothing to remember.
    pub fn stage(&self, transaction: &mut Transaction) -> Result<()> {
        let root = transaction.root();
        let earlier = Self::read(root)?;
        // A file of that name that is not one of these is left alone.
        if earlier.as_ref() == Some(self) || (earlier.is_none() && root.join(Self::FILE).exists()) {
            return Ok(());
        }
        if earlier.is_some() {
            transaction.remove(Self::FILE.into());
        }
        if !self.gpus.is_empty() {
            fs::write(transaction.add(Self::FILE.as_ref())?, serde_json::to_vec(self)?)?;
        }
        Ok(())
    }
}
