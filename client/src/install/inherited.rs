//! Checks a wheel whose record has the facts of the same wheel for another Python.

use std::io::BufReader;

use fs_err as fs;
use mlpkg_index::{Error, Facts, Host, KernelFile, Result, Sha256, text};
use mlpkg_inspect::{Depth, is_library, summarize};
use mlpkg_sources::{
    Cache,
    cache::{Area, Tree},
};
use mlpkg_system::files::matches_any;

use super::plan::Step;
use crate::measured::METHOD;

fn measure(cache: &Cache, step: &Step<'_>, tree: &Tree, host: &Host) -> Result<Facts> {
    let left_out = &step.binding.opened_on_use;
    let key = Sha256::of(format!("inherited {METHOD} {} {} {left_out:?}", tree.archive, host.os));
    if let Some(facts) = cache.recall(Area::Measured, key) {
        return Ok(facts);
    }
    let mut binaries = Vec::new();
    for (path, file) in &tree.files {
        if is_library(path.as_str()) && !matches_any(left_out, path) {
            let binary =
                mlpkg_inspect::Binary::read(BufReader::new(fs::File::open(cache.path_of(file))?), Depth::Kernels)?;
            binaries.extend(binary.filter(|binary| binary.os() == host.os).map(|binary| (path.to_string(), binary)));
        }
    }
    let facts = summarize(&binaries);
    cache.remember(Area::Measured, key, &facts)?;
    Ok(facts)
}

/// Fails unless it fits `host` by its own facts too.
pub(super) fn check(cache: &Cache, step: &Step<'_>, tree: &Tree, host: &Host) -> Result<()> {
    let mut own = step.package.resolved.clone();
    let mut measured = measure(cache, step, tree, host)?;
    // A module's name ends in its Python's.
    let stem = |kernels: &KernelFile| kernels.file.split('.').next().map(str::to_owned);
    let deciding = own.release.facts.kernels.iter().map(|listed| {
        let found = measured.kernels.iter().find(|found| found.file == listed.file);
        let found = found.or_else(|| measured.kernels.iter().find(|found| stem(found) == stem(listed)));
        KernelFile { fatbins: found.map(|found| found.fatbins.clone()).unwrap_or_default(), ..listed.clone() }
    });
    measured.kernels = deciding.collect();
    own.release.facts = measured;
    let resolution = own.judge(&step.package.request, host, None);
    if resolution.selected.is_some() {
        return Ok(());
    }
    Err(Error::nothing_fits("it is not as the wheel that was measured for another Python, and does not fit")
        .because(text::join(resolution.objections(|_| true), "; "))
        .hint("use another Python version, and tell whoever keeps the index"))
}
