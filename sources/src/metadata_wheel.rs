//! A wheel with metadata and nothing else, by which uv is shown a build without downloading it.

use std::{collections::BTreeSet, io::Write, path::Path};

use fs_err as fs;
use mlpkg_index::{Name, Result};
use pep440_rs::Version;
use pep508_rs::Requirement;

#[derive(Debug, Clone, PartialEq)]
pub struct MetadataWheel {
    pub name: Name,
    pub version: Version,
    /// With those of its extras.
    pub requires: Vec<Requirement>,
}

impl MetadataWheel {
    /// The extras that its requirements' markers name.
    pub(crate) fn extras(&self) -> BTreeSet<String> {
        let tests = self.requires.iter().flat_map(|requirement| requirement.marker.to_dnf()).flatten();
        let named = tests.filter_map(|test| match test {
            pep508_rs::MarkerExpression::Extra { name, .. } => Some(name.to_string()),
            _ => None,
        });
        named.collect()
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let Self { name, version, requires } = self;
        let stem = format!("{}-{version}", name.as_str().replace('-', "_"));
        let mut metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        metadata.extend(self.extras().iter().map(|extra| format!("Provides-Extra: {extra}\n")));
        metadata.extend(requires.iter().map(|requirement| format!("Requires-Dist: {requirement}\n")));
        let files = [
            ("METADATA", metadata.as_str()),
            ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("RECORD", ""),
        ];
        let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        for (file, text) in files {
            zip.start_file(format!("{stem}.dist-info/{file}"), options)?;
            zip.write_all(text.as_bytes())?;
        }
        Ok(fs::write(folder.join(format!("{stem}-py3-none-any.whl")), zip.finish()?.into_inner())?)
    }
}
