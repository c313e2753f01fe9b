//! A Python distribution's `METADATA` or `PKG-INFO`.

use mailparse::MailHeaderMap;
use mlpkg_index::{Context, Error, Name, Result};
use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;

#[derive(Debug, Clone)]
pub struct Metadata {
    pub name: Name,
    pub version: String,
    pub summary: String,
    pub licence: Option<String>,
    requires_python: Option<String>,
    requires: Vec<String>,
}

impl Metadata {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (headers, _) = mailparse::parse_headers(bytes)?;
        let value = |key| {
            headers
                .get_first_value(key)
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty() && value != "UNKNOWN")
        };
        let required = |key| value(key).ok_or_else(|| Error::failed(format!("its metadata has no {key}")));
        // Some projects paste the whole text of their licence here; its first line names it.
        let licence = headers
            .get_first_header("License")
            .and_then(|header| Some(String::from_utf8_lossy(header.get_value_raw()).lines().next()?.trim().to_owned()));
        Ok(Self {
            name: required("Name")?.parse()?,
            version: required("Version")?,
            summary: value("Summary").unwrap_or_default(),
            licence: value("License-Expression").or(licence.filter(|_| value("License").is_some())),
            requires_python: value("Requires-Python"),
            requires: headers.get_all_values("Requires-Dist"),
        })
    }

    pub fn requires_python(&self) -> Result<Option<VersionSpecifiers>> {
        self.requires_python.as_deref().map(str::parse).transpose().context(|| "cannot read its Requires-Python")
    }

    /// Its requirements, with those of its extras.
    pub fn requires(&self) -> impl Iterator<Item = Result<Requirement>> {
        self.requires.iter().map(|line| {
            mlpkg_index::requirement::parse(line).context(|| format!("cannot read its requirement `{line:.200}`"))
        })
    }
}
