//! What an installer would take from a `pylock.toml` (PEP 751).

use std::{collections::BTreeSet, sync::LazyLock};

use mlpkg_index::{Host, Name, Result, requirement};
use mlpkg_system::python::foreign;
use regex::{Captures, Regex};
use serde_json::Value as Json;

use super::pins::{Pins, name_of};
use crate::project::{
    Part, Selection,
    document::{at, list_at, switch_at, text_at, texts_at},
};

/// Only a lock has such tests, and the parser of markers does not know them.
static PART_TEST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"["']([^"']*)["']\s*(not\s+)?in\s+(extras|dependency_groups)\b"#).expect("the pattern is valid")
});

fn holds(marker: &str, host: &Host, parts: &BTreeSet<Part>) -> Result<bool> {
    let decided = PART_TEST.replace_all(marker, |test: &Captures<'_>| {
        let kind = if &test[3] == "extras" { Part::Extra } else { Part::Group };
        let is_taken = test[1].parse().is_ok_and(|name| parts.contains(&kind(name)));
        if is_taken == test.get(2).is_none() { "os_name != 'none'" } else { "os_name == 'none'" }
    });
    Ok(requirement::parse(&format!("any; {decided}"))?.evaluate_markers(&foreign::markers(host)?, &[]))
}

pub(super) fn pins(lock: &Json, host: &Host, selection: &Selection) -> Result<Pins> {
    let parts_at = |key, kind: fn(Name) -> Part| {
        texts_at(lock, key)?.iter().map(|name| name.parse().map(kind)).collect::<Result<BTreeSet<_>>>()
    };
    let defaults = parts_at("default-groups", Part::Group)?;
    let known = [parts_at("extras", Part::Extra)?, parts_at("dependency-groups", Part::Group)?, defaults.clone()];
    let parts = selection.among(known.iter().flatten(), &defaults)?;
    let mut pins = Pins::default();
    pins.check_python(lock, host)?;
    let systems = texts_at(lock, "environments")?;
    let verdicts = systems.iter().map(|marker| holds(marker, host, &parts)).collect::<Result<Vec<_>>>()?;
    if !systems.is_empty() && !verdicts.contains(&true) {
        pins.faults.push(format!("it is for {}", systems.join(", or ")));
    }
    if !pins.faults.is_empty() {
        return Ok(pins);
    }
    for package in list_at(lock, "packages")? {
        if let Some(marker) = text_at(package, "marker")?
            && !holds(marker, host, &parts)?
        {
            continue;
        }
        let name = name_of(package)?;
        if ["directory", "vcs", "archive"].iter().all(|key| at(package, key).is_null()) {
            pins.add_locked(package, host)?;
            // It does not say which were asked for.
            pins.roots.insert(name);
        } else if switch_at(package, "directory.editable")? != Some(true) {
            pins.sources.insert(name);
        }
    }
    Ok(pins)
}
