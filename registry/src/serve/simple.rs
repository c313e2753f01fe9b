//! The index that pip and uv read, as HTML (PEP 503) or JSON (PEP 691), with each wheel's metadata apart (PEP 658).

use std::{collections::BTreeSet, io::BufReader};

use hyper::{Request, header};
use mlpkg_index::{Artifact, Name, Result, Sha256};
use mlpkg_inspect::Wheel;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Response, Server, changing, listing::Listing, not_found, pages, set, static_files};
use crate::layout;

const JSON: &str = "application/vnd.pypi.simple.v1+json";
const IN_FILE_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Where pip gets it, under the registry's URL.
pub fn file_path(file: &Artifact) -> String {
    format!("files/{}/{}", file.sha256, utf8_percent_encode(file.file.file_name(), IN_FILE_NAME))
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
    answer(request, json!({"projects": Vec::from_iter(listing.projects.keys().map(|name| json!({"name": name})))}))
}

pub(super) fn project(listing: &Listing, request: &Request<()>, name: &Name) -> Result<Response> {
    let Some(files) = listing.projects.get(name) else { return Ok(not_found()) };
    let versions = BTreeSet::from_iter(files.iter().map(|file| file.version.to_string()));
    let files = files.iter().map(|file| {
        let yanked = match file.yanked.as_deref() {
            None => json!(false),
            Some("") => json!(true),
            Some(reason) => json!(reason),
        };
        json!({
            "filename": file.artifact.file.file_name(), "url": format!("../../{}", file_path(&file.artifact)),
            "hashes": {"sha256": file.artifact.sha256}, "size": file.artifact.size,
            "requires-python": file.requires_python, "yanked": yanked,
            "core-metadata": file.is_wheel(), "upload-time": file.uploaded,
        })
    });
    answer(request, json!({"name": name, "versions": versions, "files": Vec::from_iter(files)}))
}

pub(super) fn metadata(server: &Server, request: &Request<()>, wheel: Sha256) -> Result<Response> {
    let Some(path) = static_files::locate(server, &layout::blob(wheel)) else { return Ok(not_found()) };
    Ok(match Wheel::metadata_file(BufReader::new(fs_err::File::open(path)?)) {
        Ok(bytes) => changing(request, "text/plain; charset=utf-8", bytes),
        Err(_) => not_found(),
    })
}
