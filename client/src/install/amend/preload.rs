//! Has a wheel find NVIDIA's wheels that were brought for it, or that an extra of its own has. It then needs no
//! `LD_LIBRARY_PATH`, and no change to its files.

use std::collections::BTreeSet;

use mlpkg_environment::python::Distribution;
use mlpkg_index::{Name, Result, overlap};
use mlpkg_sources::{Cache, cache::Tree};

use super::{declare, is_met};
use crate::{measured::Measured, solve::Solution};

/// The two files that it adds are the wheel's own, and so leave with it.
pub(super) fn add(cache: &Cache, name: &Name, tree: &mut Tree, measured: &Measured, solution: &Solution) -> Result<()> {
    let (libraries, requirements) = measured.facts.preloads(|one| is_met(solution, one));
    if libraries.is_empty() {
        return Ok(());
    }
    let tops = measured.files.keys().map(|path| overlap::top(path));
    // Python reads a `.pth` file in the locale's encoding.
    let modules = BTreeSet::from_iter(tops.filter(|top| top.is_ascii()));
    let module = Distribution::preloader_of(name);
    let line = format!(
        "import {module}; {module}.before_import({}, {})\n",
        serde_json::to_string(&modules)?,
        serde_json::to_string(&libraries)?
    );
    tree.files.insert(format!("{module}.py").parse()?, cache.store_text(include_str!("preload.py"))?);
    tree.files.insert(format!("{module}.pth").parse()?, cache.store_text(line)?);
    declare(cache, tree, &requirements)
}
