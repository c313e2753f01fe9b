//! Empty wheels by which pip and uv are told what mlpkg provides, so that they neither choose it nor download it.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Error, Name, Result, catalog};

/// A version with this ending outranks the real one, and meets the same requirements.
const AHEAD: &str = "+mlpkg";

/// The version of each.
pub(crate) type Provided = BTreeMap<Name, String>;

pub(crate) fn write(folder: &Path, name: &Name, version: &str) -> Result<PathBuf> {
    let stem = format!("{}-{}", name.as_str().replace('-', "_"), version.parse::<pep440_rs::Version>()?);
    let path = folder.join(format!("{stem}-py3-none-any.whl"));
    let mut zip = zip::ZipWriter::new(fs::File::create(&path)?);
    let files = [
        ("METADATA", format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")),
        ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n".to_owned()),
        ("RECORD", String::new()),
    ];
    for (file, text) in files {
        zip.start_file(format!("{stem}.dist-info/{file}"), zip::write::SimpleFileOptions::default())?;
        zip.write_all(text.as_bytes())?;
    }
    zip.finish()?;
    Ok(path)
}

/// Writes them into `folder`, and returns a requirement line for each.
pub(crate) fn lines(folder: &Path, provided: &Provided) -> Result<String> {
    let line = |(name, version): (&Name, &String)| {
        let url = url::Url::from_file_path(write(folder, name, version)?);
        Ok(format!("{name} @ {}\n", url.map_err(|()| Error::failed("the cache's path cannot be written as a URL"))?))
    };
    provided.iter().map(line).collect()
}

/// Fills a folder for `--find-links` with each release of the catalog. Where a dependency needs one of them, the
/// installer then says so without downloading its gigabytes, and mlpkg chooses the build.
pub(crate) fn for_catalog(folder: &Path) -> Result<PathBuf> {
    let folder = folder.join("catalog");
    fs::create_dir(&folder)?;
    for package in catalog::packages()? {
        for release in package.releases.iter().filter(|release| !release.inherits_facts) {
            release.python.iter().try_for_each(|own| {
                write(&folder, &own.distribution, &format!("{}{AHEAD}", release.version)).map(drop)
            })?;
        }
    }
    Ok(folder)
}
