//! The refusal where only the trusted registries may be asked, and they do not have all that it takes.

use std::collections::BTreeSet;

use mlpkg_index::{
    Error, Name, Result, ShelfKind,
    hint::{self, Command},
    text,
};
use mlpkg_sources::{Sources, indexes};

use super::problem::Problem;

/// The requested names of which no trusted registry has any file, and that are not installed.
fn not_carried(sources: &Sources<'_>, problem: &Problem<'_>) -> Result<BTreeSet<Name>> {
    let registries = &sources.settings()?.registries;
    let shelf = indexes::shelf(sources, ShelfKind::Python)?;
    let mut names = BTreeSet::from_iter(problem.wanted.requests.iter().map(|(request, _)| request.name.clone()));
    names.extend(
        problem.bare_environment()?.active(&problem.wanted.requirements.named).iter().map(|one| Name::from(&one.name)),
    );
    let mut absent = BTreeSet::new();
    for name in names {
        let mut holders = Vec::new();
        for known in [Some(name.clone()), indexes::base_name(&name)].into_iter().flatten() {
            holders.extend(indexes::find(sources, &known)?.into_iter().flat_map(|found| found.indexes));
        }
        let is_carried = shelf.files.iter().any(|file| file.name == name.as_str())
            || registries.iter().any(|registry| holders.iter().any(|holder| holder == registry.name.as_str()));
        if !is_carried && problem.site.is_none_or(|site| site.find(&name).is_none()) {
            absent.insert(name);
        }
    }
    Ok(absent)
}

/// `closed` says why no Python index may be asked.
pub(super) fn refusal(sources: &Sources<'_>, problem: &Problem<'_>, refusal: Error, closed: Error) -> Result<Error> {
    let registries = &sources.settings()?.registries;
    let mut error = Error { kind: closed.kind, hints: closed.hints, ..refusal };
    if registries.is_empty() {
        return Ok(error.because(closed.message));
    }
    let names = text::list(registries.iter().map(|registry| format!("`{}`", registry.name)));
    let holders = if registries.len() == 1 {
        format!("the registry {names} lacks")
    } else {
        format!("the registries {names} lack")
    };
    error.hints.insert(
        0,
        format!(
            "where there is a network, mirror it for this host: `{}` describes the host, and `{}` tells the rest",
            hint::command("host").with([hint::switch("json")]),
            Command::help("mirror")
        ),
    );
    let absent = not_carried(sources, problem)?;
    if absent.is_empty() {
        return Ok(error.because(closed.message).within(format!("{holders} something that this needs")));
    }
    // The solve's own reason would blame the first dependency that it missed.
    let lack = Error::new(error.kind, format!("{holders} {}", text::list(absent))).because(closed.message);
    Ok(Error { hints: error.hints, ..lack })
}
