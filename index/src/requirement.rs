//! The one way in which text becomes a PEP 508 requirement.

use pep508_rs::Requirement;
use serde::{Deserialize, Deserializer, de};

use crate::{Error, Result};

/// pep508_rs panics on a name or an extra that ends in punctuation, so those never reach it.
pub fn parse(text: &str) -> Result<Requirement> {
    let head = text.split([';', '@', '(', '<', '>', '=', '!', '~']).next().unwrap_or_default();
    let mut names = head.split(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.".contains(letter));
    if let Some(name) = names.find(|name| name.ends_with(['-', '_', '.'])) {
        return Err(Error::usage(format!("`{name}` is not a name: it must end with a letter or a digit")));
    }
    // A line break would begin another line in a file for pip.
    if text.trim().contains(|letter: char| letter.is_control() && letter != '\t') {
        return Err(Error::usage(format!("{text:?} has a control character in it")));
    }
    Ok(text.parse()?)
}

/// For `#[serde(deserialize_with)]`.
pub fn list<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<Vec<Requirement>, D::Error> {
    Vec::<String>::deserialize(from)?.iter().map(|text| parse(text).map_err(de::Error::custom)).collect()
}
