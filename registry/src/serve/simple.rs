//! The index that pip and uv read, as HTML (PEP 503) or JSON (PEP 691).

use std::collections::BTreeSet;

use hyper::{Request, header};
use mlpkg_index::{Artifact, Name, Origin, Result, ShelfKind, WheelName};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Response, changing, listing::Listing, not_found, pages, set};

const JSON: &str = "application/vnd.pypi.simple.v1+json";
const IN_FILE_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

struct Wheel<'a> {
    name: WheelName,
    file: &'a Artifact,
    requires_python: Option<String>,
    yanked: Option<&'a str>,
}

fn wheels(listing: &Listing) -> Vec<Wheel<'_>> {
    let releases = listing.contents.packages.iter().flat_map(|package| &package.releases);
    let published = releases.flat_map(|release| {
        let range = release.python.as_ref().and_then(|binding| Some(binding.requires_python.as_ref()?.to_string()));
        release.artifacts.iter().map(move |file| (file, range.clone(), release.yanked.as_deref()))
    });
    let shelved = listing
        .shelved(ShelfKind::Python)
        .map(|(file, yanked)| (&file.artifact, file.fields.get("Requires-Python").cloned(), yanked));
    let mut seen = BTreeSet::new();
    // Two variants may share a file's name, under which pip can have only one.
    let mut all: Vec<_> = published.chain(shelved).collect();
    all.sort_by_key(|(.., yanked)| yanked.is_some());
    let stored = all.into_iter().filter(|(file, ..)| file.origin == Origin::Blob && seen.insert(file.file.file_name()));
    stored
        .filter_map(|(file, requires_python, yanked)| {
            Some(Wheel { name: file.file.file_name().parse().ok()?, file, requires_python, yanked })
        })
        .collect()
}

fn answer(request: &Request<()>, mut page: Value) -> Result<Response> {
    let accepted = request.headers().get(header::ACCEPT).and_then(|kinds| kinds.to_str().ok()).unwrap_or_default();
    let quality = |ending: &str| {
        let kinds = accepted.split(',').map(|kind| kind.split_once(";").unwrap_or((kind, "")));
        let matching = kinds.filter(|(kind, _)| kind.trim().ends_with(ending));
        matching
            .map(|(_, rest)| rest.trim().strip_prefix("q=").and_then(|q| q.parse().ok()).unwrap_or(1.0))
            .fold(0.0, f32::max)
    };
    page["meta"] = json!({"api-version": "1.1"});
    let mut response = if quality("+json") > 0.0 && quality("+json") >= quality("html") {
        changing(request, JSON, page.to_string())
    } else {
        pages::render(request, "simple.html", &page)?
    };
    set(&mut response, header::VARY, "Accept");
    Ok(response)
}

pub(super) fn projects(listing: &Listing, request: &Request<()>) -> Result<Response> {
    let names: BTreeSet<Name> = wheels(listing).into_iter().map(|wheel| wheel.name.distribution).collect();
    answer(request, json!({"projects": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()}))
}

pub(super) fn project(listing: &Listing, request: &Request<()>, name: &Name) -> Result<Response> {
    let mut wheels = wheels(listing);
    wheels.retain(|wheel| wheel.name.distribution == *name);
    if wheels.is_empty() {
        return Ok(not_found());
    }
    let versions: BTreeSet<String> = wheels.iter().map(|wheel| wheel.name.version.to_string()).collect();
    let files = wheels.iter().map(|Wheel { file, requires_python, yanked, .. }| {
        let name = file.file.file_name();
        json!({
            "filename": name, "url": format!("../../files/{}/{}", file.sha256, utf8_percent_encode(name, IN_FILE_NAME)),
            "hashes": {"sha256": file.sha256}, "size": file.size, "requires-python": requires_python,
            "yanked": yanked.map_or(json!(false), |reason| if reason.is_empty() { json!(true) } else { json!(reason) }),
        })
    });
    answer(request, json!({"name": name, "versions": versions, "files": files.collect::<Vec<_>>()}))
}
