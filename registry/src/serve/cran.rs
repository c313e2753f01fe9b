//! The index that R's `install.packages()` reads.

use hyper::Request;
use mlpkg_index::{RName, ShelfKind, Shelved};

use super::{Response, changing, listing::Listing};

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

pub(super) fn index(listing: &Listing, request: &Request<()>) -> Response {
    let offered = listing.shelved(ShelfKind::R).filter_map(|(file, yanked)| yanked.is_none().then_some(file));
    changing(request, "text/plain; charset=utf-8", packages_file(offered))
}
