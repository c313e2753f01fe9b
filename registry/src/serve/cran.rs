//! The index that R's `install.packages()` reads.

use std::collections::{BTreeMap, BTreeSet};

use hyper::Request;
use mlpkg_index::{RName, ShelfKind, Shelved, platform_of_r};

use super::{Response, changing, listing::Listing};

const CONTENT_TYPE: &str = "text/plain; charset=utf-8";
const FIELDS: [&str; 5] = ["Depends", "Imports", "LinkingTo", "OS_type", "Built"];

/// A `PACKAGES` file. Each package lies in a folder named by its hash, so builds for several R versions can share a name.
pub fn packages_file<'a>(files: impl IntoIterator<Item = &'a Shelved>) -> String {
    let entry = |file: &Shelved| {
        let own = [("Package", &file.name), ("Version", &file.version), ("Path", &file.artifact.sha256.to_string())];
        let fields = own.into_iter().chain(FIELDS.into_iter().filter_map(|key| Some((key, file.fields.get(key)?))));
        // A line break would start another field.
        fields.map(|(key, value)| format!("{key}: {}\n", value.replace(char::is_control, " "))).collect::<String>()
            + "\n"
    };
    files.into_iter().filter(|file| file.name.parse::<RName>().is_ok()).map(entry).collect()
}

/// `triple` is R's name for the platform that asks. R says that in no header, so it is a part of the URL.
pub(super) fn index(listing: &Listing, request: &Request<()>, triple: Option<&str>) -> Response {
    let offered = listing.contents.shelved(ShelfKind::R).filter_map(|(file, yanked)| yanked.is_none().then_some(file));
    let mut offered = Vec::from_iter(offered);
    match triple.map(platform_of_r) {
        Some(asking) => offered.retain(|file| file.r_platform().is_none_or(|own| own == asking)),
        None => leave_out_ambiguous(&mut offered),
    }
    changing(request, CONTENT_TYPE, packages_file(offered))
}

/// R on Windows and macOS asks for these first. The source index lists the built packages too.
pub(super) fn binary_index(request: &Request<()>) -> Response {
    changing(request, CONTENT_TYPE, "")
}

/// Of a package's builds, R itself tells only those for Windows from the others.
fn leave_out_ambiguous(files: &mut Vec<&Shelved>) {
    let group = |file: &Shelved| (file.name.clone(), file.fields.get("OS_type").cloned());
    let mut platforms = BTreeMap::<_, BTreeSet<String>>::new();
    for file in files.iter() {
        platforms.entry(group(file)).or_default().extend(file.r_platform().map(|platform| platform.to_string()));
    }
    files.retain(|file| file.r_platform().is_none() || platforms[&group(file)].len() == 1);
}
