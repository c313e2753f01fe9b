//! All that was asked for in pip's terms.

use std::{collections::BTreeMap, path::Path};

use mlpkg_index::{Context, Error, Name, Result, Sha256, hint, requirement, text};
use mlpkg_system::Secret;
use pep508_rs::Requirement;

use super::direct::DirectRequirement;

#[derive(Debug, Clone, Default)]
pub struct Requirements {
    pub named: Vec<Requirement>,
    pub direct: Vec<DirectRequirement>,
    pub constraints: Vec<Requirement>,
    /// Each takes the place of all that other packages require of its name.
    pub overrides: Vec<Requirement>,
    /// The packages that come from one index alone, with the name that uv's settings give it.
    pub indexes: BTreeMap<Name, String>,
    /// On indexes and formats, by the keys of pip's settings.
    pub options: Vec<(String, Secret)>,
    pub hashes: BTreeMap<Name, Vec<Sha256>>,
    pub requires_hashes: bool,
}

impl Requirements {
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.direct.is_empty()
    }

    /// Adds one requirement. A path in it counts from `base`.
    pub fn add(&mut self, text: &str, base: &Path) -> Result<()> {
        match DirectRequirement::parse(text, base)? {
            Some(direct) => self.direct.push(direct),
            None => self.named.push(requirement::parse(text).hint("a requirement reads as for pip, such as numpy>=2")?),
        }
        Ok(())
    }

    /// Adds the value of a `-e`.
    pub fn add_editable(&mut self, text: &str, base: &Path) -> Result<()> {
        self.direct.push(DirectRequirement::editable(text, base)?);
        Ok(())
    }

    /// Fails if lines give hashes under any of a package's `names`, and none of its files has one of them.
    pub fn check_hash(&self, names: &[&Name], mut files: impl Iterator<Item = Sha256>) -> Result<()> {
        let listed = Vec::from_iter(names.iter().filter_map(|name| self.hashes.get(*name)).flatten());
        let name = text::list(names.first());
        let why = match listed.is_empty() {
            true if self.requires_hashes => format!("{name} is needed, and has no hash under --require-hashes"),
            false if !files.any(|hash| listed.contains(&&hash)) => {
                format!("the file of {name} has none of the hashes that its requirement lists")
            }
            _ => return Ok(()),
        };
        Err(Error::untrusted(why).hint(format!(
            "if another build suits this host than the one that was hashed, pin one for each host, as `{}` tells",
            hint::Command::help("lock")
        )))
    }

    /// Whether the lines under any of a package's `names` allow a file with this hash.
    pub fn allows(&self, names: &[&Name], hash: Sha256) -> bool {
        self.check_hash(names, std::iter::once(hash)).is_ok()
    }
}
