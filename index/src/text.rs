//! Small helpers for reading what users save and for wording messages.

use std::fmt::Display;

use crate::{Error, Result};

/// Decodes a file that a user saved. A byte-order mark selects UTF-16, as PowerShell writes it.
pub fn decode(bytes: &[u8]) -> Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::usage("the file is not UTF-8 text").hint("save it as UTF-8")),
    }
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    join(items, ", ")
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Refuses a stored document that a later release wrote, before its body can be misread.
pub fn check_format(found: u32, supported: u32) -> Result<()> {
    if (1..=supported).contains(&found) {
        return Ok(());
    }
    Err(Error::failed(format!("it has format {found}, and this mlpkg reads format {supported}")).hint("upgrade mlpkg"))
}

#[derive(serde::Deserialize)]
struct Header {
    format: u32,
}

/// Parses a JSON document that carries a `format` number.
pub fn from_versioned_json<T: serde::de::DeserializeOwned>(bytes: &[u8], supported: u32) -> Result<T> {
    check_format(serde_json::from_slice::<Header>(bytes)?.format, supported)?;
    Ok(serde_json::from_slice(bytes)?)
}

/// `None` if it is damaged. One that a later release wrote is still an error.
pub fn from_versioned_json_unless_damaged<T: serde::de::DeserializeOwned>(
    bytes: &[u8],
    supported: u32,
) -> Result<Option<T>> {
    if let Ok(Header { format: format @ 1.. }) = serde_json::from_slice(bytes) {
        check_format(format, supported)?;
    }
    Ok(from_versioned_json(bytes, supported).ok())
}

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// For a search. As in a package's name, letter case does not count, and `_`, `.` and `-` are alike.
pub fn has_words(text: &str, words: &[impl AsRef<str>]) -> bool {
    let plain = |text: &str| text.to_lowercase().replace(['_', '.'], "-");
    let text = plain(text);
    words.iter().all(|word| text.contains(&plain(word.as_ref())))
}
