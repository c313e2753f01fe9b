//! A spec's `[[native]]` and `[r]` tables: what a package offers to C++ and to R.

use mlpkg_index::{
    Artifact, Context, Error, GpuExample, Native, Origin, Purl, RName, RPackage, RSource, RStep, RelativePath, Result,
    Sha256, SourceRoute, Version,
};
use serde::Deserialize;
use toml::Spanned;

use super::Spec;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct RSpec {
    package: RName,
    library_dir: Option<RelativePath>,
    smoke_test: Option<RelativePath>,
    #[serde(default)]
    use_gpu: Vec<GpuExample>,
    #[serde(default, rename = "binary")]
    binaries: Vec<RBinarySpec>,
    #[serde(default, rename = "source")]
    sources: Vec<Spanned<RSource>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct RBinarySpec {
    version: Version,
    source: Option<Purl>,
    url: Option<String>,
    file: RelativePath,
    sha256: Sha256,
    on_load: Option<RelativePath>,
}

/// A prebuilt binding that is still to be measured.
pub struct PinnedBinding {
    pub version: Version,
    pub artifact: Artifact,
    pub on_load: Option<String>,
}

impl Spec {
    /// Headers come from the source of a version's route, unless the spec names another.
    pub(super) fn native(&self, routes: &[SourceRoute]) -> Result<Vec<Native>> {
        let mut parts: Vec<Native> = self.native.iter().map(|part| part.get_ref().clone()).collect();
        for table in &self.native {
            let part = table.get_ref();
            let is_conditional = part.symbol.is_some();
            let fault = match () {
                () if is_conditional && !part.library.is_empty() => {
                    "`library` cannot hang on `symbol`, which is read from it"
                }
                () if parts.iter().all(|part| part.library.is_empty()) => "no [[native]] table names the `library`",
                () => continue,
            };
            return self.at(table.span().start, Err(Error::usage(fault)));
        }
        for route in routes {
            let own = Native::merge(&parts, &route.version, |_| false)?;
            if own.headers.iter().any(|headers| !headers.in_wheel) && own.sources.is_empty() {
                let versions = Some(
                    format!("=={}", route.version).parse().context(|| "headers need a version that follows PEP 440")?,
                );
                parts.push(Native { versions, sources: route.recipe.sources.clone(), ..Native::default() });
            }
        }
        Ok(parts)
    }

    fn r_code(&self, path: Option<&RelativePath>) -> Result<Option<String>> {
        path.map(|path| self.at(self.offset_of(path.file_name(), 0), self.read_beside(path))).transpose()
    }

    /// As yet without its binaries.
    pub(super) fn r(&self) -> Result<Option<RPackage>> {
        let Some(table) = &self.r else { return Ok(None) };
        let spec = table.get_ref();
        if self.native.is_empty() {
            return self
                .at(table.span().start, Err(Error::usage("[r] needs a [[native]] table that names the core library")));
        }
        self.r_binaries()?;
        let mut sources = Vec::new();
        for table in &spec.sources {
            let source = table.get_ref();
            for find in source
                .steps
                .iter()
                .filter_map(|step| if let RStep::Edit { find, .. } = step { Some(find) } else { None })
            {
                self.at(
                    self.offset_of(find, table.span().start),
                    regex::Regex::new(find).context(|| "an edit's `find` is not valid"),
                )?;
            }
            if !source.sources.is_empty() && source.repositories.is_some() {
                let fault =
                    Error::usage("it has both `sources` and `repositories`").hint("give each a table of its own");
                return self.at(table.span().start, Err(fault));
            }
            let file = self.at(table.span().start, source.on_load.as_deref().map(str::parse).transpose())?;
            sources.push(RSource { on_load: self.r_code(file.as_ref())?, ..source.clone() });
        }
        Ok(Some(RPackage {
            package: spec.package.clone(),
            library_dir: spec.library_dir.clone().map_or_else(|| "libs".parse(), Ok)?,
            smoke_test: self.r_code(spec.smoke_test.as_ref())?,
            use_gpu: spec.use_gpu.clone(),
            binaries: Vec::new(),
            sources,
        }))
    }

    pub fn r_binaries(&self) -> Result<Vec<PinnedBinding>> {
        let pinned = self.r.iter().flat_map(|r| &r.get_ref().binaries).map(|binary| {
            let origin = match (&binary.source, &binary.url) {
                (Some(purl), None) => Ok(Origin::Upstream(purl.clone())),
                (None, Some(url)) => Ok(Origin::Url(url.clone())),
                _ => Err(Error::usage("an R binary has either `source` or `url`")),
            };
            let artifact = Artifact::pinned(
                binary.file.clone(),
                binary.sha256,
                self.at(self.offset_of(binary.file.as_str(), 0), origin)?,
            );
            Ok(PinnedBinding {
                version: binary.version.clone(),
                artifact,
                on_load: self.r_code(binary.on_load.as_ref())?,
            })
        });
        pinned.collect()
    }
}
