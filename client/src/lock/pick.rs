//! Which entry of a lock is for a machine.

use std::collections::BTreeSet;

use mlpkg_index::{Error, Host, Result, hint, resolve::Fit, text};

use super::file::Entry;
use crate::solve::Dependency;

pub(super) fn named(entries: Vec<Entry>, target: &str) -> Result<Entry> {
    let names = text::list(entries.iter().map(|entry| &entry.name));
    let found = entries.into_iter().find(|entry| entry.name.eq_ignore_ascii_case(target));
    found.ok_or_else(|| Error::usage(format!("the lock has no host named {target}")).hint(format!("it has {names}")))
}

/// Why its files are of no use on `here`, whatever the GPUs.
fn wrong_platform(entry: &Entry, here: &Host) -> Option<String> {
    let locked = &entry.host;
    let series = |host: &Host| host.python.as_ref().map(|python| (python.part(0), python.part(1)));
    if (locked.os, &locked.arch) != (here.os, &here.arch) {
        return Some(format!("it is for {} {}", locked.os, locked.arch));
    }
    if here.python.is_some() && (series(locked), &locked.python_abi) != (series(here), &here.python_abi) {
        return Some(format!("it is for Python {}", locked.python.as_ref()?));
    }
    let wheels = entry
        .dependencies
        .iter()
        .filter_map(Dependency::artifact)
        .filter_map(|one| Some((one, one.file.as_str().parse::<mlpkg_index::WheelName>().ok()?)));
    let unfit = wheels.filter(|(_, wheel)| !wheel.suits_system(here));
    unfit.map(|(one, _)| format!("{} needs a newer system than this", one.file)).next()
}

pub(super) fn misfit(entry: &Entry, here: &Host) -> Option<String> {
    let here = &Host { python: entry.host.python.clone(), python_abi: entry.host.python_abi.clone(), ..here.clone() };
    let of_packages = entry.packages.iter().find_map(|(request, resolved)| {
        let resolution = resolved.judge(request, here, None);
        match &resolution.selected {
            None => Some(format!("{}: {}", resolved.title(), resolution.closest_objection())),
            Some(choice) if choice.accelerator != resolved.accelerator && !here.has_gpu() => {
                Some("it is for a GPU, and none is visible".to_owned())
            }
            Some(_) => None,
        }
    });
    of_packages.or_else(|| entry.dependencies.iter().find_map(|one| misfit_of(one, entry, here)))
}

fn misfit_of(dependency: &Dependency, entry: &Entry, here: &Host) -> Option<String> {
    let code = &dependency.facts.as_ref()?.code;
    let framework = entry.packages.iter().find_map(|(_, resolved)| resolved.release.variant.toolkit());
    match code.fit(here, framework) {
        // One that does not run on the entry's own host either was locked with a warning.
        Fit::WillNotRun(_, why) if !code.fit(&entry.host, framework).is_refusal() => {
            Some(format!("{} {}: {why}", dependency.name, dependency.version))
        }
        _ => None,
    }
}

pub(super) fn pick(mut entries: Vec<Entry>, here: &Host, target: Option<&str>) -> Result<Entry> {
    if let Some(target) = target {
        let entry = named(entries, target)?;
        return match wrong_platform(&entry, here) {
            Some(why) => Err(Error::nothing_fits(format!("{target} cannot be installed here ({here})")).because(why)),
            None => Ok(entry),
        };
    }
    let mut objections = Vec::new();
    entries.retain(|entry| {
        let why = wrong_platform(entry, here).or_else(|| misfit(entry, here));
        objections.extend(why.as_ref().map(|why| format!("{}: {why}", entry.name)));
        why.is_none()
    });
    // A described AMD GPU does not state the modes that a detected one has.
    let kinds = |host: &Host| {
        let amd = BTreeSet::from_iter(host.amd_gpus.iter().map(|gpu| gpu.gfx.processor().to_owned()));
        (BTreeSet::from_iter(host.gpus.iter().map(|gpu| gpu.sm)), amd)
    };
    if entries.iter().any(|entry| kinds(&entry.host) == kinds(here)) {
        entries.retain(|entry| kinds(&entry.host) == kinds(here));
    }
    let is_alike = |a: &Entry, b: &Entry| {
        a.dependencies == b.dependencies
            && a.packages.iter().map(|own| &own.1.release).eq(b.packages.iter().map(|own| &own.1.release))
    };
    entries.dedup_by(|a, b| is_alike(a, b));
    match entries.len() {
        1 => Ok(entries.remove(0)),
        0 => Err(Error::nothing_fits(format!("no host of the lock fits this one ({here})"))
            .because_of(objections)
            .hint(format!(
                "add this machine to the project's hosts (`{}` describes it), and run `{}`",
                hint::command("host").with([hint::switch("json")]),
                hint::command("lock")
            ))
            .hint("to install for another machine, name its entry with --target")),
        _ => Err(Error::nothing_fits(format!(
            "several hosts of the lock fit this one: {}",
            text::list(entries.iter().map(|entry| &entry.name))
        ))
        .hint(format!(
            "name one with --target, or add this machine to the project's hosts (`{}` describes it)",
            hint::command("host").with([hint::switch("json")])
        ))),
    }
}
