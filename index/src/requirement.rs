//! The one way in which text becomes a PEP 508 requirement.

use pep508_rs::{Requirement, VersionOrUrl};
use serde::{Deserialize, Deserializer, de};

use crate::{Error, Result};

const MAX_LENGTH: usize = 16 << 10;
const MAX_NESTING: usize = 32;
/// The work on a marker doubles with each pair of tests on extras or substrings that both `and` and `or` join.
const MAX_MIXED_TESTS: usize = 24;

fn check_limits(text: &str) -> Result<()> {
    let depths = text.bytes().scan(0, |depth: &mut usize, byte| {
        *depth = (*depth + usize::from(byte == b'(')).saturating_sub(usize::from(byte == b')'));
        Some(*depth)
    });
    if text.len() > MAX_LENGTH || depths.max() > Some(MAX_NESTING) {
        return Err(Error::usage(format!(
            "a requirement is longer than {MAX_LENGTH} bytes, or nested more than {MAX_NESTING} deep"
        )));
    }
    let count = |word| text.split(|letter: char| !letter.is_ascii_alphabetic()).filter(|one| *one == word).count();
    if count("extra") + count("in") > MAX_MIXED_TESTS && count("and").min(count("or")) >= MAX_MIXED_TESTS / 2 {
        return Err(Error::usage(format!("a marker mixes more than {MAX_MIXED_TESTS} tests of `extra` or with `in`")));
    }
    Ok(())
}

/// pep508_rs panics on a name or an extra that ends in punctuation, so those never reach it.
pub fn parse(text: &str) -> Result<Requirement> {
    check_limits(text)?;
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

pub fn accepts(requirement: &Requirement, version: &str) -> bool {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(range)) => version.parse().is_ok_and(|version| range.contains(&version)),
        _ => true,
    }
}

/// The one version that it allows.
pub fn pinned(requirement: &Requirement) -> Option<&pep440_rs::Version> {
    let Some(VersionOrUrl::VersionSpecifier(range)) = &requirement.version_or_url else { return None };
    range.iter().find(|part| *part.operator() == pep440_rs::Operator::Equal).map(|part| part.version())
}

/// For `#[serde(deserialize_with)]`.
pub fn list<'de, D: Deserializer<'de>>(from: D) -> std::result::Result<Vec<Requirement>, D::Error> {
    Vec::<String>::deserialize(from)?.iter().map(|text| parse(text).map_err(de::Error::custom)).collect()
}
