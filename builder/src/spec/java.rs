//! A spec's `[java]` table: jars from Maven, whose classifiers are the variants.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_index::{Artifact, Ecosystem, Error, Java, Origin, Purl, RelativePath, Result, Sha256, Variant};
use serde::Deserialize;

use super::Spec;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct JavaSpec {
    smoke_test: Option<RelativePath>,
    #[serde(default)]
    sets: BTreeMap<String, Vec<JarSpec>>,
    #[serde(rename = "build")]
    builds: Vec<JarBuild>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JarSpec {
    pub source: Purl,
    sha256: Sha256,
    /// Patterns for the libraries in it that decide which GPUs it serves.
    #[serde(default)]
    pub deciding: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct JarBuild {
    /// The one with the package's own native code.
    pub jar: JarSpec,
    pub variant: Variant,
    #[serde(default)]
    pub cpu_features: BTreeSet<String>,
    /// The sets of further jars on its classpath.
    with: Vec<String>,
    pub unverified: Option<String>,
}

impl JarSpec {
    /// Maven's name for it, with the classifier.
    pub fn name(&self) -> String {
        self.source
            .qualifiers
            .get("classifier")
            .iter()
            .fold(self.source.name.clone(), |name, own| format!("{name}-{own}"))
    }

    pub fn artifact(&self) -> Result<Artifact> {
        let Purl { ecosystem: Ecosystem::Maven, name, version, qualifiers, .. } = &self.source else {
            return Err(Error::usage(format!("{} is not of the form pkg:maven/GROUP/NAME@VERSION", self.source)));
        };
        let classifier = qualifiers.get("classifier").map(|own| format!("-{own}")).unwrap_or_default();
        let file = format!("{name}-{version}{classifier}.jar").parse()?;
        Ok(Artifact::pinned(file, self.sha256, Origin::Upstream(self.source.clone())))
    }
}

impl Spec {
    /// Each with the rest of its classpath.
    pub fn jar_builds(&self) -> Result<Vec<(&JarBuild, Vec<&JarSpec>)>> {
        let Some(java) = &self.java else { return Ok(Vec::new()) };
        let set = |name: &String| {
            let found = java.sets.get(name).ok_or_else(|| Error::usage(format!("[java.sets] has no `{name}`")));
            self.at(self.offset_of(&format!("\"{name}\""), 0), found)
        };
        let rest = |build: &JarBuild| build.with.iter().map(set).collect::<Result<Vec<_>>>();
        java.builds.iter().map(|build| Ok((build, rest(build)?.into_iter().flatten().collect()))).collect()
    }

    pub fn java(&self, coordinates: Vec<Purl>) -> Result<Java> {
        let file = self.java.as_ref().and_then(|java| java.smoke_test.as_ref());
        let read = |path| self.at(self.offset_of("smoke-test", 0), self.read_beside(path));
        Ok(Java { coordinates, smoke_test: file.map(read).transpose()? })
    }
}
