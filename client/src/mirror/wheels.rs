//! What a mirror's list says of a Python package: its name, and those that it may need.

use std::{io::BufReader, path::Path};

use fs_err as fs;
use mlpkg_index::{Artifact, Name, Result, Shelved};
use mlpkg_inspect::Wheel;
use mlpkg_system::files::as_blob;

pub(super) fn describe(path: &Path) -> Result<Shelved> {
    described(as_blob(path)?, path)
}

fn described(artifact: Artifact, path: &Path) -> Result<Shelved> {
    let metadata = Wheel::metadata(BufReader::new(fs::File::open(path)?))?;
    let mut file = Shelved::new(&metadata.name, &metadata.version, artifact);
    // Extras and markers are left for pip to judge.
    file.needs = metadata.requires().flatten().map(|needed| Name::from(&needed.name).to_string()).collect();
    if !metadata.summary.is_empty() {
        file.fields.insert("Summary".to_owned(), metadata.summary.clone());
    }
    file.fields.extend(
        metadata.requires_python().ok().flatten().map(|range| ("Requires-Python".to_owned(), range.to_string())),
    );
    Ok(file)
}

/// `file`, with the needs that its contents at `path` tell.
pub(super) fn completed(file: &Shelved, path: &Path) -> Result<Shelved> {
    if file.artifact.file.as_str().ends_with(".whl") {
        return described(file.artifact.clone(), path);
    }
    // Only a build tells what a source needs, so it may be any file of the mirror.
    Ok(Shelved { needs: [Shelved::ANY.to_owned()].into(), ..file.clone() })
}
