//! `RECORD`: the list of an installed distribution's files.

use std::path::{Component, Path, PathBuf};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use mlpkg_index::Sha256;

#[derive(Debug)]
pub struct Row {
    pub path: PathBuf,
    pub hash: String,
    pub size: Option<u64>,
}

/// Paths count from `site`. A damaged row names no file, so it is left out.
pub(super) fn parse(bytes: &[u8], site: &Path) -> Vec<Row> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(bytes);
    let rows = reader.records().flatten().map(|row| {
        let field = |index| row.get(index).unwrap_or_default();
        Row { path: normalise(&site.join(field(0))), hash: field(1).to_owned(), size: field(2).parse().ok() }
    });
    rows.collect()
}

/// A hash as `RECORD` spells it.
pub fn spell_hash(hash: Sha256) -> String {
    format!("sha256={}", BASE64_URL_SAFE_NO_PAD.encode(hash.0))
}

pub fn parse_hash(text: &str) -> Option<Sha256> {
    Some(Sha256(BASE64_URL_SAFE_NO_PAD.decode(text.strip_prefix("sha256=")?).ok()?.try_into().ok()?))
}

/// Resolves `.` and `..` by spelling alone.
pub(super) fn normalise(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, component| {
        match component {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            other => normal.push(other),
        }
        normal
    })
}
