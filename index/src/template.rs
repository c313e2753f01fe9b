//! Text in a recipe with `{placeholders}`. A value is put in as it is; no shell ever reads the result.

use std::{fmt, str::FromStr};

use serde::{Deserialize, de};
use serde_with::SerializeDisplay;

use crate::{Error, Result, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placeholder {
    Source,
    Build,
    Prefix,
    Spec,
    Libraries,
    Cuda,
    Nvcc,
    CudaLibraries,
    Python,
    Jobs,
    Sms,
    Capabilities,
}

const NAMES: [(&str, Placeholder); 12] = [
    ("source", Placeholder::Source),
    ("build", Placeholder::Build),
    ("prefix", Placeholder::Prefix),
    ("spec", Placeholder::Spec),
    ("libraries", Placeholder::Libraries),
    ("cuda", Placeholder::Cuda),
    ("nvcc", Placeholder::Nvcc),
    ("cuda-libraries", Placeholder::CudaLibraries),
    ("python", Placeholder::Python),
    ("jobs", Placeholder::Jobs),
    ("sms", Placeholder::Sms),
    ("capabilities", Placeholder::Capabilities),
];

#[derive(Debug, Clone, PartialEq, Eq)]
enum Piece {
    Text(String),
    Value(Placeholder),
}

#[derive(Debug, Clone, PartialEq, Eq, SerializeDisplay)]
pub struct Template(Vec<Piece>);

impl Template {
    pub fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.0.iter().filter_map(|piece| if let Piece::Value(used) = piece { Some(*used) } else { None })
    }

    pub fn fill(&self, value: impl Fn(Placeholder) -> String) -> String {
        let fill = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Value(placeholder) => value(*placeholder),
        };
        self.0.iter().map(fill).collect()
    }
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('{') {
            pieces.push(Piece::Text(before.to_owned()));
            if let Some(after) = after.strip_prefix('{') {
                pieces.push(Piece::Text("{".to_owned()));
                rest = after;
                continue;
            }
            let (name, after) = after.split_once('}').unwrap_or((after, ""));
            let known = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name) && rest.contains('}'));
            let (_, placeholder) = known.ok_or_else(|| {
                let names = text::list(NAMES.map(|(name, _)| name));
                Error::usage(format!("`{{{name}}}` is not one of the placeholders {names}; write {{{{ for a brace"))
            })?;
            pieces.push(Piece::Value(*placeholder));
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Self(pieces))
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(&text.replace('{', "{{")),
            Piece::Value(used) => {
                NAMES.iter().filter(|(_, known)| known == used).try_for_each(|(name, _)| write!(f, "{{{name}}}"))
            }
        })
    }
}

/// People write `USE_CUDA = true` and `WITH_GLOO = 1` as readily as strings.
impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected text in quotes, a whole number, true or false")]
        enum Written {
            Text(String),
            Number(i64),
            Switch(bool),
        }
        let text = match Written::deserialize(deserializer)? {
            Written::Text(text) => text,
            Written::Number(number) => number.to_string(),
            Written::Switch(on) => if on { "ON" } else { "OFF" }.to_owned(),
        };
        text.parse().map_err(de::Error::custom)
    }
}
