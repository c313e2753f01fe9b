//! Asks R's repositories which versions of a binding they have. That takes seconds, so it waits until one must be compiled.

use mlpkg_index::{RBinding, Result};
use mlpkg_sources::Sources;

use super::{Problem, Solved};

/// Tells whether there is news, so that the solve must be made again.
pub(super) fn learn(sources: &Sources<'_>, problem: &Problem<'_>, solved: &Solved) -> Result<bool> {
    let (Some(runtime), Solved::Found(solution)) = (problem.r, solved) else { return Ok(false) };
    let mut has_news = false;
    for selected in &solution.packages {
        if let Some(r) = selected.found.as_ref().and_then(|found| found.package.r.as_ref())
            && matches!(selected.choice.r, Some(RBinding::Source(_)))
            && r.sources.iter().any(|source| source.repositories.is_some())
            && runtime.known_source_versions(&r.package).is_none()
        {
            runtime.source_versions(sources, &r.package)?;
            has_news = true;
        }
    }
    Ok(has_news)
}
