//! A file that two wheels have by mistake, such as `tests/__init__.py`. The one that is installed stays, and else that
//! of the first wheel by name.

use std::collections::{BTreeMap, HashMap};

use mlpkg_environment::python::{Distribution, record};
use mlpkg_index::{Name, RelativePath, Result, Sha256, overlap};

use super::Incoming;

/// Returns a warning for each pair of owners.
pub(super) fn settle(wheels: &mut [Incoming<'_>], staying: &[&Distribution]) -> Result<Vec<String>> {
    if wheels.is_empty() {
        return Ok(Vec::new());
    }
    let mut owners = HashMap::<String, (&Name, Option<Sha256>)>::new();
    for found in staying {
        for row in found.record()? {
            if let Ok(place) = row.path.strip_prefix(found.site()) {
                owners.insert(place.to_string_lossy().replace('\\', "/"), (&found.name, record::parse_hash(&row.hash)));
            }
        }
    }
    let mut left_out = BTreeMap::<(&Name, &Name), RelativePath>::new();
    for Incoming { name, tree, .. } in wheels {
        let mut strays = Vec::new();
        for (path, file) in &tree.files {
            let (owner, hash) = *owners.entry(path.to_string()).or_insert((name, Some(file.sha256)));
            if hash != Some(file.sha256)
                && overlap::is_stray(name, path.as_str(), tree.files.keys().map(RelativePath::as_str))
            {
                left_out.entry((name, owner)).or_insert_with(|| path.clone());
                strays.push(path.clone());
            }
        }
        for path in strays {
            tree.files.remove(&path);
        }
    }
    let warn =
        |((name, owner), path)| format!("{name} and {owner} both have the stray file {path}; that of {owner} is kept");
    Ok(left_out.into_iter().map(warn).collect())
}
