//! Has a wheel find NVIDIA's wheels that were brought for it, or that an extra of its own has, with no `LD_LIBRARY_PATH` and no change to its files.

use std::collections::BTreeSet;

use mlpkg_index::{Host, Name, Result, requirement::accepts};
use mlpkg_sources::Cache;
use pep508_rs::Requirement;

use super::{Incoming, declare};
use crate::{solve::Solution, wheel_facts};

/// The two files that it adds are the wheel's own, and so leave with it.
pub(super) fn add(cache: &Cache, wheel: &mut Incoming<'_>, solution: &Solution, host: &Host) -> Result<()> {
    let has_libraries = wheel.tree.files.keys().any(|path| mlpkg_inspect::is_library(path.as_str()));
    if !has_libraries {
        return Ok(());
    }
    let facts = wheel_facts::of_tree(cache, wheel.name, &wheel.tree, host)?;
    let is_met =
        |one: &Requirement| solution.version_of(&Name::from(&one.name)).is_some_and(|version| accepts(one, &version));
    let supply = facts.supplies().into_iter().find(|supply| supply.requirements.iter().all(is_met));
    let named = supply.iter().flat_map(|supply| &supply.libraries).filter(|name| name.is_ascii());
    let mut libraries = Vec::from_iter(named.map(|name| format!("*/lib/{name}")));
    if !facts.code.core.facts.kernels.is_empty() && !facts.requires_nvidias() {
        let present = facts.optional_libraries().into_iter().filter(|(requirement, ..)| is_met(requirement));
        libraries.extend(present.map(|(_, library, major)| library.pattern(major)));
    }
    if libraries.is_empty() {
        return Ok(());
    }
    let tops = facts.files.keys().filter_map(|path| path.split(['/', '.']).next());
    // Python reads a `.pth` file in the locale's encoding.
    let modules = BTreeSet::from_iter(tops.filter(|top| top.is_ascii()));
    let module = format!("_mlpkg_preload_{}", wheel.name.as_str().replace('-', "_"));
    let line = format!(
        "import {module}; {module}.before_import({}, {})\n",
        serde_json::to_string(&modules)?,
        serde_json::to_string(&libraries)?
    );
    wheel.tree.files.insert(format!("{module}.py").parse()?, cache.store_text(include_str!("preload.py"))?);
    wheel.tree.files.insert(format!("{module}.pth").parse()?, cache.store_text(line)?);
    declare(cache, &mut wheel.tree, &supply.map(|supply| supply.requirements).unwrap_or_default())
}
