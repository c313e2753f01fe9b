//! Files that a registry carries for another ecosystem's installer: ordinary dependencies, build tools, and packages
//! that a mirror has completed for plain pip or R. mlpkg's own resolver never sees them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Artifact, Context, Name, Platform, Result, Sha256, WheelFacts, platform_of_r, record::is_default, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ShelfKind {
    Python,
    R,
    Conda,
}

impl ShelfKind {
    pub const ALL: [Self; 3] = [Self::Python, Self::R, Self::Conda];

    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::R => "r",
            Self::Conda => "conda",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shelf {
    format: u32,
    pub files: Vec<Shelved>,
    /// The files that answered each question put to an installer, so that a mirror need not ask again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sets: BTreeMap<String, Vec<Sha256>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shelved {
    /// As its ecosystem spells it.
    pub name: String,
    pub version: String,
    /// The names of the packages that it may need.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: BTreeSet<String>,
    /// What its ecosystem's index says of it, such as `Requires-Python` or `Imports`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fields: BTreeMap<String, String>,
    /// For a completed package: its name and `Release::build`. It is yanked and removed along with that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub made_from: Option<(Name, String)>,
    /// For a wheel that uses a GPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub facts: Option<WheelFacts>,
    /// When it was first published, as in RFC 3339.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uploaded: Option<String>,
    pub artifact: Artifact,
}

impl Shelved {
    /// Among its `needs` where they are not known.
    pub const ANY: &str = "*";

    pub fn new(name: impl ToString, version: impl ToString, artifact: Artifact) -> Self {
        let name = name.to_string();
        let version = version.to_string();
        Self {
            name,
            version,
            needs: BTreeSet::new(),
            fields: BTreeMap::new(),
            made_from: None,
            facts: None,
            uploaded: None,
            artifact,
        }
    }

    /// The field in which a source package of R says that it holds programs for one platform.
    pub const R_PLATFORM: &'static str = "Config/mlpkg/platform";

    /// `None` for an R package that serves any.
    pub fn r_platform(&self) -> Option<Platform> {
        let built = self.fields.get("Built").and_then(|built| built.split(';').nth(1));
        let named = self.fields.get(Self::R_PLATFORM).map(String::as_str);
        let triple = named.or(built)?.trim();
        (!triple.is_empty()).then(|| platform_of_r(triple))
    }
}

impl Default for Shelf {
    fn default() -> Self {
        Self { format: Self::FORMAT, files: Vec::new(), sets: BTreeMap::new() }
    }
}

impl Shelf {
    const FORMAT: u32 = 1;

    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        text::from_versioned_json(bytes, Self::FORMAT).context(|| "cannot read a list of files")
    }

    /// Returns whether it is new.
    pub fn add(&mut self, file: Shelved) -> bool {
        let is_new = self.find(file.artifact.sha256).is_none();
        self.files.extend(is_new.then_some(file));
        is_new
    }

    pub fn find(&self, hash: Sha256) -> Option<&Shelved> {
        self.files.iter().find(|file| file.artifact.sha256 == hash)
    }

    /// The files of a set, if all are still here.
    pub fn set(&self, question: &str) -> Option<Vec<&Shelved>> {
        self.sets.get(question)?.iter().map(|hash| self.find(*hash)).collect()
    }

    /// The `usable` files of these names, and of all that they may need in turn.
    pub fn reachable(&self, mut names: Vec<String>, usable: impl Fn(&Shelved) -> bool) -> Vec<&Shelved> {
        let mut by_name = BTreeMap::<&str, Vec<&Shelved>>::new();
        for file in self.files.iter().filter(|file| usable(file)) {
            by_name.entry(&file.name).or_default().push(file);
        }
        let mut reached = Vec::new();
        while let Some(name) = names.pop() {
            if name == Shelved::ANY {
                names.extend(by_name.keys().map(|name| (*name).to_owned()));
            }
            for file in by_name.remove(name.as_str()).unwrap_or_default() {
                names.extend(file.needs.iter().cloned());
                reached.push(file);
            }
        }
        reached
    }
}
