//! Which registries this user, or this machine, trusts.

use mlpkg_index::{Context, Result, text};
use mlpkg_sources::{
    Home, Sources,
    registries::{self, Addition},
};
use mlpkg_system::Reporter;
use serde_json::json;

use crate::terminal::{Terminal, table};

pub(super) fn add(addition: &Addition, terminal: &Terminal) -> Result<()> {
    registries::add_registry(&Sources::new(terminal, false)?, addition)?;
    let Addition { name, location, extends_catalog, for_site, .. } = addition;
    let report =
        json!({"name": name, "location": location.to_string(), "extends_catalog": extends_catalog, "site": for_site});
    let whom = if *for_site { ", for every user" } else { "" };
    terminal.result(&report, || vec![format!("Added the registry {name} at {location}{whom}")])
}

pub(super) fn remove(name: &str, for_site: bool, terminal: &Terminal) -> Result<()> {
    let name = name.parse().hint("to take builds out of a registry, add a request and --keys")?;
    registries::remove_registry(&Home::locate()?, &name, for_site)?;
    terminal.result(&json!({"removed": name}), || vec![format!("Removed the registry {name}")])
}

pub(super) fn list(terminal: &Terminal) -> Result<()> {
    let sources = Sources::new(terminal, false)?;
    let settings = sources.settings()?;
    let mut report = Vec::new();
    let mut rows = Vec::new();
    for trusted in &settings.registries {
        let name = &trusted.name;
        let location = trusted.address()?.to_string();
        let extends = trusted.extends_catalog;
        let site = trusted.is_the_sites;
        report.push(json!({"name": name, "location": location, "extends_catalog": extends, "site": site}));
        let notes = [site.then_some("pinned for every user"), extends.then_some("extends the catalog")];
        rows.push([name.to_string(), location, text::list(notes.into_iter().flatten())]);
    }
    let catalog = &settings.catalog_off_by;
    let upstream = &settings.upstream_off_by;
    if rows.is_empty() {
        terminal.status(if catalog.is_none() {
            "No registry is added; the built-in catalog is in use."
        } else {
            "No registry is added."
        });
    }
    for (what, file) in [("the built-in catalog", catalog), ("upstream access", upstream)] {
        if let Some(file) = &file {
            terminal.status(&format!("{} turns {what} off.", file.display()));
        }
    }
    terminal
        .result(&json!({"registries": report, "catalog": catalog.is_none(), "upstream": upstream.is_none()}), || {
            table(rows)
        })
}
