//! The list of packages.

use std::collections::BTreeSet;

use mlpkg_index::{Name, Package, Result, text};
use serde_json::{Value, json};

use super::{Page, grid};
use crate::serve::{Response, projects::ProjectFile};

/// All that pip may call it.
pub(super) fn names_of(package: &Package) -> BTreeSet<&Name> {
    let bindings = package.releases.iter().flat_map(|release| &release.python);
    bindings.map(|binding| &binding.distribution).chain([&package.name]).collect()
}

fn record_row(package: &Package) -> Value {
    let mut releases = grid::carried(package);
    let has_binaries = !releases.is_empty();
    releases.retain(|release| release.yanked.is_none());
    let mut variants = BTreeSet::from_iter(releases.iter().map(|release| release.variant.to_string()));
    let mut newest = releases.first().map(|release| &release.version);
    if newest.is_none() {
        newest = package.sources.iter().map(|route| &route.version).max_by_key(|version| package.version_rank(version));
        let state = match newest {
            Some(_) => "from source",
            None if has_binaries => "withdrawn",
            None => "not mirrored",
        };
        variants.insert(state.to_owned());
    }
    json!({"name": package.name, "summary": package.summary, "version": newest, "variants": variants})
}

pub(super) fn newest(files: &[ProjectFile]) -> Option<&ProjectFile> {
    files.iter().filter(|file| file.yanked.is_none()).max_by_key(|file| &file.version)
}

/// The packages with a record come first, and then the ordinary ones that a mirror holds.
pub(super) fn rows(page: &Page<'_>, words: &str) -> Vec<Value> {
    let words = Vec::from_iter(words.split_whitespace());
    let packages = &page.listing.contents.packages;
    let mut rows = Vec::new();
    for package in packages {
        if text::has_words(&format!("{} {}", text::join(names_of(package), " "), package.summary), &words) {
            rows.push(record_row(package));
        }
    }
    let with_record = BTreeSet::from_iter(packages.iter().flat_map(names_of));
    for (name, files) in page.listing.projects.iter().filter(|(name, _)| !with_record.contains(name)) {
        let Some(file) = newest(files) else { continue };
        if text::has_words(&format!("{name} {}", file.summary), &words) {
            rows.push(
                json!({"name": name, "summary": file.summary, "version": file.version.to_string(), "variants": []}),
            );
        }
    }
    rows
}

pub(in crate::serve) fn search(page: &Page<'_>) -> Result<Response> {
    let words = page.query().remove("q").unwrap_or_default();
    page.render("search.html", json!({"words": words, "packages": rows(page, &words)}))
}
