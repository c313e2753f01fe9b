//! `NAME[@VERSION][+VARIANT]`

use std::{fmt, str::FromStr};

use pep508_rs::{Requirement, VersionOrUrl};

use crate::{Context, Error, Name, Package, Result, Variant, VariantRequest, Version, VersionRequest, text};

const MAX_REQUEST_LENGTH: usize = 1024;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request {
    pub name: Name,
    pub version: Option<VersionRequest>,
    pub variant: VariantRequest,
}

impl Request {
    pub fn bare(name: Name) -> Self {
        Self { name, version: None, variant: VariantRequest::default() }
    }

    /// A Python dependency as a request. A local version, as in `==2.7.1+cu126`, names the variant.
    pub fn of_requirement(requirement: &Requirement) -> Self {
        let mut request = Self::bare(Name::from(&requirement.name));
        let Some(VersionOrUrl::VersionSpecifier(range)) = &requirement.version_or_url else { return request };
        let public = range.iter().map(|part| {
            let text = part.to_string();
            let Some((public, local)) = text.split_once('+') else { return part.clone() };
            if !text.starts_with('=') {
                return part.clone();
            }
            let known = Variant::tokens_in(local);
            if !known.is_empty() {
                request.variant = known.join("-").parse().unwrap_or_default();
            }
            public.parse().unwrap_or_else(|_| part.clone())
        });
        let range = public.collect();
        Self { version: Some(VersionRequest::Range(range)), ..request }
    }

    /// The same, for only the versions that `other` allows too.
    pub fn narrowed(&self, other: &Self) -> Self {
        let as_range = |wanted: &VersionRequest| match wanted {
            VersionRequest::Range(range) => Some(range.clone()),
            VersionRequest::Prefix(prefix) => {
                format!("=={prefix}.*").parse().or_else(|_| format!("=={prefix}").parse()).ok()
            }
        };
        let version = match (&self.version, &other.version) {
            (Some(ours), Some(theirs)) => {
                Some(VersionRequest::Range([ours, theirs].into_iter().filter_map(as_range).flatten().collect()))
            }
            (ours, theirs) => ours.clone().or(theirs.clone()),
        };
        let variant = if self.variant == VariantRequest::default() { &other.variant } else { &self.variant };
        Self { name: self.name.clone(), version, variant: variant.clone() }
    }

    pub fn allows(&self, version: &Version) -> bool {
        self.version.as_ref().is_none_or(|wanted| wanted.matches(version))
    }

    /// Whether it names a listed build: the version matches, and the build's label has each of its tokens.
    pub fn names(&self, version: &Version, variant: &Variant) -> bool {
        let VariantRequest { cpu, any_gpu, named } = &self.variant;
        let implications = [
            (*cpu, variant.is_cpu_only()),
            (*any_gpu, !variant.is_cpu_only()),
            (named.cuda, variant.cuda),
            (named.rocm, variant.rocm && named.allows_rocm_of(variant)),
            (named.opencl, variant.opencl),
            (named.debug, variant.debug),
            (named.cuda_major.is_some(), variant.toolkit().is_some_and(|toolkit| named.allows_toolkit(toolkit))),
        ];
        self.allows(version)
            && implications.iter().all(|(is_asked, is_so)| !is_asked || *is_so)
            && named.sms.is_subset(&variant.sms)
            && named.gfx.is_subset(&variant.gfx)
            && named.features.is_subset(&variant.features)
    }

    pub fn check_version(&self, package: &Package) -> Result<()> {
        if self.version.is_none() || package.offers().any(|(version, _)| self.allows(version)) {
            return Ok(());
        }
        let versions = text::list(package.versions());
        Err(Error::nothing_fits(format!("there is no {self}")).hint(format!("the versions are {versions}")))
    }

    /// Any unknown token parses as a feature; only the package can tell whether it is one.
    pub fn check_features(&self, package: &Package) -> Result<()> {
        let features = package.features();
        let Some(unknown) = self.variant.named.features.iter().find(|feature| !features.contains(feature)) else {
            return Ok(());
        };
        let known = std::iter::once(VariantRequest::KNOWN_TOKENS).chain(features.iter().map(|name| name.as_str()));
        Err(Error::usage(format!("`{unknown}` is not a variant token of {}", package.name))
            .hint(format!("known tokens: {}", text::list(known))))
    }

    /// The request as one shell word, for commands that the user may paste.
    pub fn quoted(&self) -> String {
        match self.version {
            Some(VersionRequest::Range(_)) => format!("\"{self}\""),
            _ => self.to_string(),
        }
    }

    fn parse(text: &str) -> Result<Self> {
        let (text, variant) = match text.split_once('+') {
            Some((text, variant)) => (text, variant.trim().parse()?),
            None => (text, VariantRequest::default()),
        };
        // pip's spelling, `mxnet==1.9.1`, works without the `@`.
        let (name, version) = text.split_at(text.find(['@', '<', '>', '=', '!', '~']).unwrap_or(text.len()));
        let version = (!version.is_empty()).then(|| version.strip_prefix('@').unwrap_or(version).trim().parse());
        Ok(Self { name: name.trim().parse()?, version: version.transpose()?, variant })
    }
}

impl FromStr for Request {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_REQUEST_LENGTH {
            return Err(Error::usage(format!("a request can have at most {MAX_REQUEST_LENGTH} characters")));
        }
        Self::parse(text)
            .context(|| format!("cannot read the request `{text}`"))
            .hint("a request is NAME[@VERSION][+VARIANT]")
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)?;
        if let Some(version) = &self.version {
            write!(f, "@{version}")?;
        }
        if self.variant != VariantRequest::default() {
            write!(f, "+{}", self.variant)?;
        }
        Ok(())
    }
}
