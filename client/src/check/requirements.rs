//! What a requirements file comes to with plain pip or uv, which know nothing of the GPU.

use mlpkg_index::{Name, Result, requirement};
use mlpkg_sources::{
    Requirements,
    requirements::DirectRequirement,
    uv::{self, Answer, Query, Uv},
};
use mlpkg_system::python::foreign;
use pep508_rs::Requirement;

use super::pins::{self, Checker, Pins};
use crate::project::{self, Part};

/// The releases that uv's refusal speaks of, and that indeed have only a source for the host.
fn sources_among(uv: &Uv<'_>, refusal: &str, query: &Query) -> Result<Vec<Name>> {
    let words = refusal.split_whitespace().map(|word| word.trim_matches([',', '.']));
    let with_version = words.filter(|word| word.contains(['=', '<', '>']));
    let quoted = refusal.split('`').skip(1).step_by(2);
    let mut named: Vec<Requirement> =
        with_version.chain(quoted).filter_map(|word| requirement::parse(word).ok()).collect();
    named.dedup();
    let mut sources = Vec::new();
    for one in named {
        let name = Name::from(&one.name);
        let alone = Query {
            requirements: vec![one.to_string()],
            unread: vec![name.clone()],
            no_deps: true,
            host: query.host.clone(),
            ..Query::default()
        };
        if !sources.contains(&name)
            && let Some((listed, host)) =
                uv.compile(&alone)?.found().unwrap_or_default().first().zip(query.host.as_ref())
            && listed.source.is_some()
            && listed.wheel_for(host).is_none()
        {
            sources.push(name);
        }
    }
    Ok(sources)
}

/// For a directory whose `pyproject.toml` lists all that it needs, by name.
fn stated_needs(direct: &DirectRequirement) -> Result<Option<Vec<Requirement>>> {
    let Some(folder) = direct.path() else { return Ok(None) };
    let extras =
        direct.extras.iter().map(|extra| extra.as_ref().parse().map(Part::Extra)).collect::<Result<Vec<_>>>()?;
    let Some(lines) = project::stated_needs(&folder, &extras) else { return Ok(None) };
    if lines.iter().any(|line| line.contains('@')) {
        return Ok(None);
    }
    lines.iter().map(|line| requirement::parse(line)).collect::<Result<_>>().map(Some)
}

pub(super) fn pins(checker: &Checker<'_>, listed: &Requirements) -> Result<Pins> {
    let host = checker.host;
    let uv = Uv::new(checker.sources, checker.python, listed)?;
    let markers = foreign::markers(host)?;
    let mut pins = Pins::default();
    let mut named = foreign::active(host, &listed.named)?;
    let mut wheels = Vec::new();
    for direct in listed.direct.iter().filter(|direct| direct.marker.evaluate(&markers, &[])) {
        // uv would run any other to learn what it needs.
        if direct.is_wheel() {
            wheels.push(direct.line()?);
        } else if let Some(needs) = stated_needs(direct)? {
            named.extend(foreign::active(host, &needs)?);
        } else {
            pins.unread.push(direct.to_string());
            pins.sources.extend(direct.name.clone());
        }
    }
    pins.roots.extend(named.iter().map(|one| Name::from(&one.name)));
    let mut query = Query {
        requirements: wheels.into_iter().chain(named.iter().map(ToString::to_string)).collect(),
        constraints: listed.constraints.iter().map(ToString::to_string).collect(),
        wheels_only: [":all:".to_owned()].into(),
        host: Some(host.clone()),
        keeps_advice: true,
        ..Query::default()
    };
    loop {
        query.overrides =
            pins.sources.iter().map(|name| Ok(pins::left_out(name)?.to_string())).collect::<Result<_>>()?;
        let refusal = match uv.compile(&query)? {
            Answer::Refused(refusal) => refusal,
            Answer::Found(releases) => {
                for mut release in releases {
                    let name = release.name.clone();
                    release.wheels.retain(|file| listed.allows(&[&name], file.sha256));
                    release.source.take_if(|file| !listed.allows(&[&name], file.sha256));
                    pins.add(release, host);
                }
                return Ok(pins);
            }
        };
        let before = pins.sources.len();
        pins.sources.extend(sources_among(&uv, &refusal, &query)?);
        if pins.sources.len() == before {
            pins.faults.push(uv::without_advice(&refusal));
            return Ok(pins);
        }
    }
}
