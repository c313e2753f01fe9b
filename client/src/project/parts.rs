//! A project's extras and dependency groups, and which of them a command is for.

use std::collections::BTreeSet;

use mlpkg_index::{Error, Name, Result, text};
use serde_with::{DeserializeFromStr, SerializeDisplay};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub enum Part {
    Extra(Name),
    Group(Name),
}

impl Part {
    pub const DEV: &str = "dev";
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Extra(name) => write!(f, "extra {name}"),
            Self::Group(name) => write!(f, "group {name}"),
        }
    }
}

impl std::str::FromStr for Part {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(' ') {
            Some(("extra", name)) => name.parse().map(Self::Extra),
            Some(("group", name)) => name.parse().map(Self::Group),
            _ => Err(Error::usage(format!("`{text}` is neither an extra nor a group"))),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub named: Vec<Part>,
    pub all_extras: bool,
    pub all_groups: bool,
    pub no_default_groups: bool,
    pub left_out: Vec<Part>,
}

impl Selection {
    pub(crate) fn among<'a>(
        &self,
        known: impl IntoIterator<Item = &'a Part>,
        defaults: &BTreeSet<Part>,
    ) -> Result<BTreeSet<Part>> {
        let known = BTreeSet::from_iter(known);
        if let Some(unknown) = self.named.iter().find(|part| !known.contains(part)) {
            let others = if known.is_empty() { "no extras or groups".to_owned() } else { text::list(&known) };
            return Err(Error::usage(format!("the project has no {unknown}")).hint(format!("it has {others}")));
        }
        let is_taken = |part: &&Part| {
            let is_implied = match part {
                Part::Extra(_) => self.all_extras,
                Part::Group(_) => self.all_groups || (!self.no_default_groups && defaults.contains(part)),
            };
            (is_implied || self.named.contains(part)) && !self.left_out.contains(part)
        };
        Ok(known.into_iter().filter(is_taken).cloned().collect())
    }
}
