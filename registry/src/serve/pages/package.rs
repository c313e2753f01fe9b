//! The page of one package.

use std::collections::BTreeSet;

use hyper::StatusCode;
use mlpkg_index::{GpuArch, Name, Package, Result, cuda};
use serde_json::json;

use super::{
    Page, grid, search,
    verdict::{self, Machine},
};
use crate::serve::{Response, file_path, projects::ProjectFile};

const USUAL_PLATFORM: &str = "linux-x86_64";
const PYTHONS: [&str; 8] = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14", "3.15"];
/// A name that is not there is compared by so many of its first letters.
const NEAR_LENGTH: usize = 3;

/// `typed` is any name that pip knows it by.
pub(in crate::serve) fn package(page: &Page<'_>, typed: &str) -> Result<Response> {
    if let Ok(name) = typed.parse::<Name>() {
        let packages = &page.listing.contents.packages;
        let as_variant = || packages.iter().find(|package| search::names_of(package).contains(&name));
        if let Some(package) = page.listing.package(&name).or_else(as_variant) {
            return with_record(page, package);
        }
        if let Some(files) = page.listing.projects.get(&name) {
            return ordinary(page, &name, files);
        }
    }
    let absent = percent_encoding::percent_decode_str(typed).decode_utf8_lossy();
    let start = format!("{absent:.NEAR_LENGTH$}").to_lowercase();
    let mut near = search::rows(page, &start);
    near.retain(|row| row["name"].as_str().is_some_and(|name| name.contains(&start)));
    let mut response = page.render("search.html", json!({"absent": absent, "packages": near}))?;
    *response.status_mut() = StatusCode::NOT_FOUND;
    Ok(response)
}

fn ordinary(page: &Page<'_>, name: &Name, files: &[ProjectFile]) -> Result<Response> {
    let rows = files.iter().map(|file| {
        let artifact = &file.artifact;
        json!({"name": artifact.file.file_name(), "path": file_path(artifact), "size": grid::size(artifact.size)})
    });
    let values = json!({
        "name": name, "summary": search::newest(files).map_or("", |file| &file.summary), "files": Vec::from_iter(rows),
        "command": verdict::install_command(name, true).to_string(),
    });
    page.render("package.html", values)
}

fn with_record(page: &Page<'_>, package: &Package) -> Result<Response> {
    let form = page.query();
    let mut platforms = BTreeSet::new();
    for release in grid::carried(package) {
        platforms.insert(grid::machine(release).map(|(os, arch)| format!("{os}-{arch}"))?);
    }
    if platforms.is_empty() {
        platforms.insert(USUAL_PLATFORM.to_owned());
    }
    let platform = form.get("platform").or(platforms.get(USUAL_PLATFORM)).or(platforms.first());
    let mut status = StatusCode::OK;
    let mut verdict = json!(null);
    let mut selected = None;
    if ["gpu", "driver", "python"].iter().any(|key| form.contains_key(*key)) {
        let machine = Machine::read(&form, platform.map_or(USUAL_PLATFORM, String::as_str));
        match machine.and_then(|machine| verdict::verdict(page.listing, package, &machine)) {
            Ok(answer) => (verdict, selected) = answer,
            Err(error) => {
                status = StatusCode::BAD_REQUEST;
                verdict = json!({"error": error.message, "help": ([error.causes, error.hints].concat())});
            }
        }
    }
    let gpus = cuda::families()
        .into_iter()
        .map(|(sm, family, card)| json!({"sm": sm.to_string(), "family": family, "card": card}));
    let routes = package.sources.iter().map(
        |route| json!({"version": route.version, "variant": route.variant, "os": route.os, "verified": route.verified}),
    );
    let bindings = package.r.iter().flat_map(|r| &r.binaries).filter(|binary| !binary.artifacts.is_empty());
    let bindings = bindings.map(|binary| {
        format!("{} for R {}", binary.version, binary.requires_r.to_string().trim_matches(['=', '.', '*']))
    });
    let values = json!({
        "name": package.name, "summary": package.summary, "verdict": verdict, "form": form,
        "command": verdict::install_command(&package.name, package.has_python()).to_string(),
        "cards": Vec::from_iter(GpuArch::cards()), "pythons": PYTHONS, "platforms": platforms, "platform": platform,
        "rows": grid::rows(package, selected.as_ref())?, "gpus": Vec::from_iter(gpus),
        "routes": Vec::from_iter(routes), "bindings": Vec::from_iter(bindings),
    });
    let mut response = page.render("package.html", values)?;
    if status != StatusCode::OK {
        *response.status_mut() = status;
    }
    Ok(response)
}
