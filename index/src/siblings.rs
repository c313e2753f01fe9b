//! How a record stores its releases: a wheel that inherits its facts is only a line under the one that was measured.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Artifact, Release};

/// Each is read into a whole release. Real wheels come for under ten Pythons.
const MAX_SIBLINGS: usize = 32;

#[derive(Serialize, Deserialize)]
struct Stored<R> {
    #[serde(flatten)]
    release: R,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    siblings: Vec<Sibling>,
}

#[derive(Serialize, Deserialize)]
struct Sibling {
    tags: Vec<String>,
    artifacts: Vec<Artifact>,
}

pub(crate) fn serialize<S: Serializer>(releases: &[Release], serializer: S) -> Result<S::Ok, S::Error> {
    let mut stored: Vec<Stored<&Release>> = Vec::new();
    for release in releases {
        let tags = Vec::from_iter(release.python.iter().flat_map(|own| own.tags.clone()));
        let artifacts = release.artifacts.clone();
        match stored.last_mut().filter(|last| release.inherits_facts && last.siblings.len() < MAX_SIBLINGS) {
            Some(last) if last.release.sibling(tags.clone(), artifacts.clone()) == *release => {
                last.siblings.push(Sibling { tags, artifacts });
            }
            _ => stored.push(Stored { release, siblings: Vec::new() }),
        }
    }
    stored.serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Release>, D::Error> {
    let mut releases = Vec::new();
    for Stored { release, siblings } in Vec::<Stored<Release>>::deserialize(deserializer)? {
        if siblings.len() > MAX_SIBLINGS {
            return Err(de::Error::custom(format!("a release has more than {MAX_SIBLINGS} siblings")));
        }
        let siblings = Vec::from_iter(siblings.into_iter().map(|one| release.sibling(one.tags, one.artifacts)));
        releases.extend(std::iter::once(release).chain(siblings));
    }
    Ok(releases)
}

impl Release {
    /// Whether `next` is this wheel for another Python.
    pub fn has_sibling(&self, next: &Self) -> bool {
        let key = |release: &Self| release.python.as_ref().map(|binding| binding.distribution.clone());
        next.inherits_facts
            && (&self.version, &self.variant, &self.platform, key(self))
                == (&next.version, &next.variant, &next.platform, key(next))
    }
}
