//! What was asked for, before any index is read.

use std::{collections::BTreeMap, path::Path};

use mlpkg_index::{Context, Error, ErrorKind, Request, Result, VariantRequest, VersionRequest, requirement};
use mlpkg_sources::{Requirements, index_settings::IndexSettings, requirements::DirectRequirement};
use mlpkg_system::python::Interpreter;
use pep508_rs::Requirement;

#[derive(Debug, Clone, Default)]
pub struct Wanted {
    /// Each with the way pip would write it, for a name that no index has a record of.
    pub(crate) requests: Vec<(Request, Option<Requirement>)>,
    pub requirements: Requirements,
}

impl Wanted {
    /// Each text is `NAME[@VERSION][+VARIANT]`, or anything that pip takes. A path counts from `base`.
    pub fn parse(texts: &[String], base: &Path) -> Result<Self> {
        let mut wanted = Self::default();
        for text in texts.iter().map(|text| text.trim()) {
            if let Some(direct) = DirectRequirement::parse(text, base)? {
                wanted.requirements.direct.push(direct);
                continue;
            }
            match (text.parse::<Request>(), requirement::parse(text)) {
                (Ok(request), _) => wanted.push(request, text),
                (Err(_), Ok(requirement)) if !text.contains('@') => wanted.requirements.named.push(requirement),
                (Err(_), Err(error)) if text.contains(['[', ';', ' ']) => {
                    return Err(error
                        .with_kind(ErrorKind::Usage)
                        .within(format!("cannot read the request `{text:.200}`")));
                }
                (Err(error), _) => return Err(error),
            }
        }
        Ok(wanted)
    }

    pub(crate) fn of(requests: impl IntoIterator<Item = Request>) -> Self {
        Self { requests: requests.into_iter().map(|request| (request, None)).collect(), ..Self::default() }
    }

    fn push(&mut self, request: Request, text: &str) {
        let local = text.split_once('+').map(|(_, local)| local.trim());
        let for_pip = Self::for_pip(&request, local);
        self.requests.push((request, for_pip));
    }

    /// `local` is the text after its `+`.
    pub(crate) fn for_pip(request: &Request, local: Option<&str>) -> Option<Requirement> {
        let range = match (&request.version, local) {
            (None, None) => Some(String::new()),
            (None, Some(_)) => None,
            (Some(VersionRequest::Prefix(prefix)), Some(local)) => Some(format!("=={prefix}+{local}")),
            (Some(range), Some(local)) => Some(format!("{range}+{local}")),
            (Some(VersionRequest::Prefix(prefix)), None) => {
                let is_plain = prefix.to_string().chars().all(|c| c.is_ascii_digit() || c == '.');
                Some(format!("=={prefix}{}", if is_plain { ".*" } else { "" }))
            }
            (Some(range), None) => Some(range.to_string()),
        };
        requirement::parse(&format!("{}{}", request.name, range?)).ok()
    }

    /// Fails where two requests name different builds of one package. pip's ranges may be given in parts.
    pub(crate) fn require_one_environment(&self) -> Result<()> {
        let names_a_build = |request: &Request| {
            matches!(request.version, Some(VersionRequest::Prefix(_))) || request.variant != VariantRequest::default()
        };
        let mut first_of = BTreeMap::new();
        for (request, _) in self.requests.iter().filter(|(request, _)| names_a_build(request)) {
            let earlier = first_of.entry(&request.name).or_insert(request);
            if *earlier != request {
                return Err(Error::usage(format!("{earlier} and {request} cannot share an environment"))
                    .hint("keep one of them"));
            }
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.requirements.is_empty()
    }

    /// Adds the constraints that pip's settings name for `python`.
    pub(crate) fn with_settings_of(&self, python: &Interpreter) -> Result<Self> {
        let mut wanted = self.clone();
        for file in IndexSettings::read(python, &[])?.constraints {
            let read = wanted.requirements.add_constraints(file.expose().as_ref());
            read.hint("pip's settings name that file as a constraint")?;
        }
        Ok(wanted)
    }
}
