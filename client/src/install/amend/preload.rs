//! Has a wheel find NVIDIA's wheels that were brought for it, or that an extra of its own has. It then needs no
//! `LD_LIBRARY_PATH`, and no change to its files.

use std::collections::BTreeSet;

use mlpkg_environment::python::Distribution;
use mlpkg_index::{Host, Result};
use mlpkg_sources::Cache;

use super::{Incoming, declare, is_met};
use crate::{solve::Solution, wheel_facts};

/// The two files that it adds are the wheel's own, and so leave with it.
pub(super) fn add(cache: &Cache, wheel: &mut Incoming<'_>, solution: &Solution, host: &Host) -> Result<()> {
    let has_libraries = wheel.tree.files.keys().any(|path| mlpkg_inspect::is_library(path.as_str()));
    if !has_libraries {
        return Ok(());
    }
    let facts = wheel_facts::of_tree(cache, wheel.name, &wheel.tree, host)?;
    let (libraries, requirements) = facts.preloads(|one| is_met(solution, one));
    if libraries.is_empty() {
        return Ok(());
    }
    let tops = facts.files.keys().filter_map(|path| path.split(['/', '.']).next());
    // Python reads a `.pth` file in the locale's encoding.
    let modules = BTreeSet::from_iter(tops.filter(|top| top.is_ascii()));
    let module = Distribution::preloader_of(wheel.name);
    let line = format!(
        "import {module}; {module}.before_import({}, {})\n",
        serde_json::to_string(&modules)?,
        serde_json::to_string(&libraries)?
    );
    wheel.tree.files.insert(format!("{module}.py").parse()?, cache.store_text(include_str!("preload.py"))?);
    wheel.tree.files.insert(format!("{module}.pth").parse()?, cache.store_text(line)?);
    declare(cache, &mut wheel.tree, &requirements)
}
