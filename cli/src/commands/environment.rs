//! `list`, `uninstall`, `verify` and `module`.

use std::{collections::BTreeSet, path::Path};

use mlpkg_client::{
    installed,
    modulefile::{self, Language},
};
use mlpkg_environment::Destinations;
use mlpkg_index::{Error, Name, Result, text};
use mlpkg_sources::Sources;
use mlpkg_system::Reporter;
use serde_json::json;

use super::machine_for;
use crate::{
    args::{HostArgs, NetworkArgs},
    terminal::{Terminal, table},
};

pub(super) fn list(
    destinations: &Destinations,
    as_bill: bool,
    network: &NetworkArgs,
    terminal: &Terminal,
) -> Result<()> {
    let listed = installed::list(&Sources::new(terminal, network.offline)?, destinations)?;
    for warning in listed.iter().filter_map(installed::Listed::warning) {
        terminal.warn(&warning);
    }
    if as_bill {
        let bill = installed::bill_of_materials(&listed);
        return terminal.result(&bill, || vec![format!("{bill:#}")]);
    }
    let (packages, dependencies): (Vec<_>, Vec<_>) = listed.iter().partition(|entry| entry.variant.is_some());
    if listed.is_empty() {
        terminal.status("mlpkg has installed nothing here.");
    }
    terminal.result(&json!({"packages": packages, "dependencies": dependencies}), || {
        let is_mixed = listed.iter().any(|entry| entry.target != listed[0].target);
        table(listed.iter().map(|entry| {
            let variant = match &entry.variant {
                Some(variant) => variant.to_string(),
                None if entry.is_requested => String::new(),
                None => "(dependency)".to_owned(),
            };
            let place = if is_mixed { entry.environment.display().to_string() } else { String::new() };
            let state = entry.withdrawn.as_ref().map_or("", |withdrawal| withdrawal.state).to_owned();
            [entry.name.to_string(), entry.version.clone(), variant, text::list(&entry.indexes), place, state]
        }))
    })
}

pub(super) fn uninstall(names: &[Name], destinations: &Destinations, terminal: &Terminal) -> Result<()> {
    let removed = installed::uninstall(&Sources::new(terminal, true)?, destinations, names)?;
    terminal.result(&json!({"removed": removed}), || {
        let lines = removed.iter().map(|gone| format!("Removed {} {}", gone.name, gone.version));
        lines.collect::<BTreeSet<_>>().into_iter().collect()
    })
}

pub(super) fn verify(
    names: &[Name],
    destinations: &Destinations,
    host: &HostArgs,
    network: &NetworkArgs,
    terminal: &Terminal,
) -> Result<()> {
    let verified = installed::verify(
        &Sources::new(terminal, network.offline)?,
        &machine_for(host, terminal)?,
        destinations,
        names,
    )?;
    terminal.result(&verified, || match &verified.faults[..] {
        [] => vec![format!(
            "No faults in {} ({})",
            text::count(verified.packages, "package"),
            text::count(verified.files, "file")
        )],
        faults => faults.iter().map(|fault| format!("{}: {}", fault.package, fault.detail)).collect(),
    })?;
    for warning in &verified.warnings {
        terminal.warn(warning);
    }
    let fixes: BTreeSet<&String> = verified.faults.iter().map(|fault| &fault.fix).collect();
    if fixes.is_empty() {
        return Ok(());
    }
    Err(fixes.into_iter().fold(Error::failed("the environment is not as mlpkg left it"), Error::hint))
}

pub(super) fn module(
    destinations: &Destinations,
    format: Option<&str>,
    file: Option<&Path>,
    terminal: &Terminal,
) -> Result<()> {
    let is_lua = match (format, file) {
        (Some(format), _) => format.eq_ignore_ascii_case("lua"),
        (None, file) => file.is_none_or(|file| file.extension().is_some_and(|ending| ending == "lua")),
    };
    let language = if is_lua { Language::Lua } else { Language::Tcl };
    let text = modulefile::modulefile(&Sources::new(terminal, true)?, destinations, language)?;
    if let Some(file) = file {
        modulefile::write(file, &text)?;
    }
    terminal.result(&json!({"file": file, "text": text}), || match file {
        Some(file) => vec![format!("Wrote {}", file.display())],
        None => text.lines().map(str::to_owned).collect(),
    })
}
