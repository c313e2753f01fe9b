//! Checks and stages the cached files that the same install used last time, while the solve waits for the indexes.

use mlpkg_environment::{
    Transaction,
    python::{bytecode::Bytecode, layout},
};
use mlpkg_index::{Result, Sha256};
use mlpkg_sources::{Sources, cache::Area};
use mlpkg_system::parallel;

use crate::solve::{Problem, Solution, Solved};

/// The guess only saves time: the solve decides, and a file that it brings is checked whether or not it was guessed.
pub(super) fn solve(
    sources: &Sources<'_>,
    problem: &Problem<'_>,
    transaction: Option<&mut Transaction>,
    solve: impl FnOnce() -> Result<Solved>,
) -> Result<Solved> {
    let Ok(cache) = sources.cache() else { return solve() };
    let installed = problem.site.iter().flat_map(|site| &site.distributions).map(|found| (&found.name, &found.version));
    let wanted = (&problem.wanted.requests, &problem.wanted.requirements.named);
    let key = Sha256::of(format!("archives {wanted:?} {} {:?}", problem.host, Vec::from_iter(installed)));
    let guessed: Vec<Sha256> = cache.recall(Area::Dependencies, key).unwrap_or_default();
    let python = problem.python;
    let (solved, ()) = parallel::both(solve, || {
        parallel::give_way();
        let Some(python) = python else { return };
        let bytecode = guessed.iter().map(|archive| Bytecode::key(python, *archive));
        let trees = cache.trees(guessed.iter().copied().chain(bytecode));
        // Windows moves no directory while a virus scanner has one of its files open.
        if !cfg!(windows)
            && let Some(transaction) = transaction
            && let Ok([site, _]) = python.folders()
        {
            // What fails here fails again in the staging, if it matters.
            let _ = transaction.place_ahead(cache, layout::plain_files(site, trees.values()));
        }
    });
    if let Ok(Solved::Found(solution)) = &solved {
        let archives = archives_of(solution);
        if archives != guessed {
            cache.remember(Area::Dependencies, key, &archives)?;
        }
    }
    solved
}

fn archives_of(solution: &Solution) -> Vec<Sha256> {
    let mut files = Vec::from_iter(solution.dependencies.iter().filter_map(|dependency| dependency.artifact()));
    for package in solution.packages.iter().filter(|package| !package.is_installed()) {
        files.extend(&package.resolved.release.artifacts);
        files.extend(package.resolved.closure.iter().flat_map(|part| &part.artifacts));
    }
    files.into_iter().map(|file| file.sha256).collect()
}
