//! What a project needs, as text. A lock keeps a copy, which shows when it is out of date.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use mlpkg_index::{Name, Result, requirement};
use mlpkg_sources::Requirements;
use mlpkg_system::secret;
use serde::{Deserialize, Serialize};

use super::Part;
use crate::solve::Wanted;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Declared {
    /// Requests, or requirements as pip writes them. They are always needed.
    #[serde(skip)]
    pub(crate) packages: Vec<String>,
    pub(crate) parts: BTreeMap<Part, Vec<String>>,
    pub(crate) default_parts: BTreeSet<Part>,
    pub(crate) constraints: Vec<String>,
    pub(crate) overrides: Vec<String>,
    /// The packages that are tied to an index, with its name.
    pub(crate) indexes: BTreeMap<Name, String>,
}

impl Declared {
    /// As a lock may hold it.
    pub(crate) fn public(&self) -> Self {
        let mut public = self.clone();
        let lists = [&mut public.packages, &mut public.constraints, &mut public.overrides];
        for line in lists.into_iter().chain(public.parts.values_mut()).flatten() {
            *line = secret::mask_urls(line);
        }
        public
    }

    /// What is always needed, and what the parts that `is_taken` need.
    pub(crate) fn lines(&self, is_taken: impl Fn(&Part) -> bool) -> Vec<String> {
        let of_parts = self.parts.iter().filter(|(part, _)| is_taken(part)).flat_map(|(_, lines)| lines);
        let mut seen = BTreeSet::new();
        self.packages.iter().chain(of_parts).filter(|line| seen.insert(*line)).cloned().collect()
    }

    /// A path among `lines` counts from the project's `folder`.
    pub(crate) fn wanted(&self, lines: &[String], folder: &Path) -> Result<Wanted> {
        let filled = lines.iter().map(|text| Requirements::fill_variables(text));
        let (editable, others): (Vec<String>, Vec<String>) = filled.partition(|text| text.starts_with("-e"));
        let mut wanted = Wanted::parse(&others, folder)?;
        let listed = &mut wanted.requirements;
        for text in editable {
            listed.add_editable(text["-e".len()..].trim(), folder)?;
        }
        listed.constraints = self.constraints.iter().map(|line| requirement::parse(line)).collect::<Result<_>>()?;
        listed.overrides = self.overrides.iter().map(|line| requirement::parse(line)).collect::<Result<_>>()?;
        listed.indexes.clone_from(&self.indexes);
        wanted.require_one_environment()?;
        Ok(wanted)
    }
}
