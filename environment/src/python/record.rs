//! `RECORD`: the list of an installed distribution's files.

use std::{
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use mlpkg_index::{Result, Sha256};
use mlpkg_inspect::is_library;
use mlpkg_system::{directory::Directory, files, parallel};

/// How much of a `RECORD` one thread takes at a time.
const SHARE: usize = 64 << 10;
const HEADERS: [&str; 3] = [".h", ".hpp", ".cuh"];

/// Python writes such a file anew whenever it likes, also one that a wheel brought.
pub fn is_bytecode(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b".pyc") && files::parent(path).ends_with("__pycache__")
}

#[derive(Debug)]
pub struct Row {
    pub path: PathBuf,
    pub hash: String,
    pub size: Option<u64>,
}

fn reader(bytes: &[u8]) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(bytes)
}

/// Whether each file is there, with its size. An install that has nothing to do spends most of its time here.
///
/// Most of a framework's files are C++ headers. Those of a directory that has not changed since `checked` are passed over.
pub(super) fn has_right_sizes(bytes: &[u8], site: &Path, checked: Option<SystemTime>) -> Result<bool> {
    let mut shares = Vec::new();
    let mut rest = bytes;
    while !rest.is_empty() {
        let line_end = rest.iter().skip(SHARE).position(|byte| *byte == b'\n');
        let (share, after) = rest.split_at(line_end.map_or(rest.len(), |position| SHARE + position + 1));
        shares.push(share);
        rest = after;
    }
    let answers = parallel::map(&shares, |share| Ok(check_sizes(share, site, checked)))?;
    Ok(!answers.contains(&None))
}

fn check_sizes(bytes: &[u8], site: &Path, checked: Option<SystemTime>) -> Option<()> {
    let mut reader = reader(bytes);
    let mut row = csv::ByteRecord::new();
    let mut open = (String::new(), Directory::open(site)?);
    let mut is_unchanged = false;
    while reader.read_byte_record(&mut row).ok()? {
        let path = str::from_utf8(row.get(0)?).ok()?;
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        if folder != open.0 {
            open = (folder.to_owned(), Directory::open(&site.join(folder))?);
            is_unchanged = open.1.changed().is_some_and(|changed| Some(changed) < checked);
        }
        if is_unchanged && HEADERS.iter().any(|ending| name.ends_with(ending)) {
            continue;
        }
        let size = open.1.size_of(name)?;
        if row
            .get(2)
            .and_then(|listed| str::from_utf8(listed).ok()?.parse().ok())
            .is_some_and(|listed: u64| listed != size)
        {
            return None;
        }
    }
    Some(())
}

pub(super) fn lists_libraries(bytes: &[u8]) -> bool {
    let is_of_library =
        |row: csv::ByteRecord| row.get(0).is_some_and(|path| str::from_utf8(path).is_ok_and(is_library));
    reader(bytes).into_byte_records().flatten().any(is_of_library)
}

/// Whether a row is of a file in the directory `info`, as one is in any `RECORD` that is not empty or damaged.
pub(super) fn lists(bytes: &[u8], info: &str) -> bool {
    let start = format!("{info}/");
    // An installer's own row is the last.
    bytes.rsplit(|byte| *byte == b'\n').any(|line| line.starts_with(start.as_bytes()))
}

/// Paths count from `site`. A damaged row names no file, so it is left out.
pub(super) fn parse(bytes: &[u8], site: &Path) -> Vec<Row> {
    let mut reader = reader(bytes);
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
