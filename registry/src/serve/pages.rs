//! The pages for people. What fits a GPU is asked of the same resolver that `install` uses.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use hyper::{Request, StatusCode, header};
use minijinja::{Environment, value::Serde};
use mlpkg_index::{
    Accelerator, Arch, Dotted, Host, Name, Os, Package, Release, Result, Toolchain, VariantRequest,
    cuda::{self, Runs, Sm},
    resolve::{self, BuildPolicy, Needs, Reason, Resolution, Situation},
};
use serde_json::{Value, json};

use super::{Response, changing, listing::Listing, not_found, set};

const POLICY: &str = "default-src 'none'; style-src 'self'; form-action 'self'; base-uri 'none'";

/// Their names end in `.html`, which has every value escaped.
static TEMPLATES: LazyLock<Result<Environment<'static>>> = LazyLock::new(|| {
    let mut templates = Environment::new();
    templates.add_template("base.html", include_str!("templates/base.html"))?;
    templates.add_template("search.html", include_str!("templates/search.html"))?;
    templates.add_template("package.html", include_str!("templates/package.html"))?;
    templates.add_template("simple.html", include_str!("templates/simple.html"))?;
    Ok(templates)
});

pub(super) fn render(request: &Request<()>, template: &str, values: &Value) -> Result<Response> {
    let page = TEMPLATES.as_ref().map_err(Clone::clone)?.get_template(template)?.render(Serde(values))?;
    let mut response = changing(request, "text/html; charset=utf-8", page);
    set(&mut response, header::CONTENT_SECURITY_POLICY, POLICY);
    Ok(response)
}

fn query(request: &Request<()>) -> BTreeMap<String, String> {
    let pairs = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    pairs
        .map(|(key, value)| (key.into_owned(), value.trim().to_owned()))
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

fn carried(package: &Package) -> Vec<&Release> {
    let mut releases: Vec<_> = package.releases.iter().filter(|release| !release.artifacts.is_empty()).collect();
    releases.sort_by_cached_key(|release| {
        (std::cmp::Reverse(package.version_rank(&release.version)), release.variant.toolkit())
    });
    releases
}

fn expiry(listing: &Listing) -> String {
    listing.expires.strftime("%Y-%m-%d").to_string()
}

pub(super) fn search(listing: &Listing, request: &Request<()>) -> Result<Response> {
    let words = query(request).remove("q").unwrap_or_default();
    let matches = listing.contents.packages.iter().filter(|package| {
        let text = format!("{} {}", package.name, package.summary).to_lowercase();
        words.to_lowercase().split_whitespace().all(|word| text.contains(word))
    });
    let rows = matches.map(|package| {
        let releases = carried(package);
        let variants: BTreeSet<String> = releases.iter().map(|release| release.variant.to_string()).collect();
        let newest = releases.first().map(|release| &release.version).or(package.versions().first().copied());
        json!({"name": package.name, "summary": package.summary, "version": newest, "variants": variants})
    });
    render(
        request,
        "search.html",
        &json!({"top": ".", "expires": expiry(listing), "words": words, "packages": rows.collect::<Vec<_>>()}),
    )
}

fn binaries_for(package: &Package, variant: VariantRequest, host: &Host) -> Result<Resolution> {
    let missing_clients = &BTreeSet::new();
    let toolchain = &Toolchain::default();
    let situation = Situation {
        host,
        environment: None,
        missing_clients,
        build: BuildPolicy::Never,
        toolchain,
        needs: Needs::default(),
    };
    resolve::resolve(&mlpkg_index::Request { name: package.name.clone(), version: None, variant }, package, situation)
}

fn machine(release: &Release) -> Result<(Os, Arch)> {
    Ok((release.platform.os.unwrap_or(Os::Linux), release.platform.arch.clone().map_or_else(|| "x86_64".parse(), Ok)?))
}

fn size(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.2} GB", bytes as f64 / 1e9),
    }
}

/// One row of the grid. `alone` is the package with this release only.
fn row(alone: &Package, release: &Release, is_selected: bool) -> Result<Value> {
    let ((os, arch), mut cells) = (machine(release)?, Vec::new());
    for (sm, ..) in cuda::families().into_iter().filter(|_| release.variant.cuda) {
        let host = Host { gpus: vec![sm.into()], ..Host::bare(os, arch.clone()) };
        let variant = VariantRequest {
            named: mlpkg_index::Variant { sms: BTreeSet::new(), ..release.variant.clone() },
            ..VariantRequest::default()
        };
        let resolution = binaries_for(alone, variant, &host)?;
        cells.push(match resolution.selected.and_then(|choice| Some(choice.gpus.first()?.runs)) {
            Some(Some(runs @ Runs::MachineCode(_))) => json!({"kind": "yes", "text": "yes", "detail": format!("runs the {runs} code")}),
            Some(Some(runs)) => json!({"kind": "ptx", "text": "PTX", "detail": format!("compiles the {runs} PTX at the first start")}),
            Some(None) => json!({"kind": "ptx", "text": "?", "detail": "it holds no kernels of its own"}),
            None => json!({"kind": "no", "text": "no", "detail": resolution.rejected.first().map(|rejected| &rejected.detail)}),
        });
    }
    let is_whole = |closure: &&Vec<_>| {
        closure.iter().all(|hash| alone.components.get(hash).is_some_and(|part| !part.artifacts.is_empty()))
    };
    let closure: Vec<_> = release
        .closures
        .iter()
        .find(is_whole)
        .into_iter()
        .flatten()
        .filter_map(|hash| alone.components.get(hash))
        .collect();
    let files =
        closure.iter().map(|part| &part.artifacts).chain([&release.artifacts]).filter_map(|files| files.first());
    let licences: BTreeSet<_> = closure
        .iter()
        .filter_map(|part| part.licence.as_ref())
        .filter(|other| Some(*other) != release.licence.as_ref())
        .collect();
    Ok(json!({
        "version": release.version, "variant": release.variant, "platform": release.platform.to_string(), "cells": cells,
        "without_cuda": if release.variant.opencl { "CPU, or any GPU through OpenCL" } else { "CPU only" },
        "driver": release.variant.toolkit().and_then(|toolkit| toolkit.oldest_driver(os)),
        "size": size(files.fold(0, |sum, file| sum.saturating_add(file.size))),
        "licence": release.licence, "other_licences": licences, "yanked": release.yanked, "selected": is_selected,
    }))
}

fn picked_host(picked: &BTreeMap<String, String>, default: &str) -> Result<Host> {
    let (os, arch) = picked.get("platform").map_or(default, String::as_str).split_once('-').unwrap_or_default();
    let gpus = picked.get("gpu").map(|sm| sm.parse::<Sm>()).transpose()?.into_iter().map(Into::into).collect();
    let driver = picked.get("driver").map(|driver| driver.parse::<Dotted>()).transpose()?;
    Ok(Host { gpus, driver, ..Host::bare(os.parse()?, arch.parse()?) })
}

/// What the picked host would get, or why nothing.
fn verdict(binaries: &Package, host: &Host) -> Result<(Value, Option<Release>)> {
    let resolution = binaries_for(binaries, VariantRequest::default(), host)?;
    let Some(resolve::Choice {
        name,
        version,
        variant,
        accelerator,
        action: resolve::Action::Binary { release, .. },
        ..
    }) = &resolution.selected
    else {
        let reasons = resolution.objections(|reason| reason > Reason::Variant && reason != Reason::NotMirrored);
        return Ok((json!({"reasons": reasons, "hints": resolution.hints}), None));
    };
    let mut asked = variant.clone();
    asked.sms = host.gpus.iter().map(|gpu| gpu.sm).filter(|_| *accelerator == Accelerator::Cuda).collect();
    let label =
        if *accelerator == Accelerator::Cpu && !asked.is_cpu_only() { "cpu".to_owned() } else { asked.to_string() };
    let target = if release.python.is_some() { "" } else { " --prefix DIR" };
    let command = format!("mlpkg install {name}@{version}+{label}{target}");
    Ok((
        json!({"build": release.build(), "accelerator": accelerator.to_string(), "command": command, "warnings": resolution.warnings}),
        Some((**release).clone()),
    ))
}

pub(super) fn package(listing: &Listing, request: &Request<()>, name: &Name) -> Result<Response> {
    let Some(package) = listing.contents.packages.iter().find(|package| package.name == *name) else {
        return Ok(not_found());
    };
    let releases = carried(package);
    let picked = query(request);
    let mut binaries = package.clone();
    binaries.sources.clear();
    binaries.releases.retain(|release| !release.artifacts.is_empty());
    let mut platforms = BTreeSet::new();
    for release in &releases {
        platforms.insert(machine(release).map(|(os, arch)| format!("{os}-{arch}"))?);
    }
    let default = platforms
        .iter()
        .find(|platform| *platform == "linux-x86_64")
        .or(platforms.first())
        .map_or("linux-x86_64", String::as_str);
    let answer = picked_host(&picked, default).and_then(|host| verdict(&binaries, &host));
    let (verdict, selected) = answer.clone().unwrap_or_else(|error| (json!({"error": error.to_string()}), None));

    let mut rows = Vec::new();
    for release in releases {
        binaries.releases = vec![Release { yanked: None, ..release.clone() }];
        rows.push(row(&binaries, release, selected.as_ref() == Some(release))?);
    }
    let gpus = cuda::families()
        .into_iter()
        .map(|(sm, family, card)| json!({"sm": sm.to_string(), "family": family, "card": card}));
    let routes = package.sources.iter().map(
        |route| json!({"version": route.version, "variant": route.variant, "os": route.os, "verified": route.verified}),
    );
    let bindings = package.r.iter().flat_map(|r| &r.binaries).filter(|binary| !binary.artifacts.is_empty());
    let bindings = bindings.map(|binary| {
        format!("{} for R {}", binary.version, binary.requires_r.to_string().trim_matches(['=', '.', '*']))
    });
    let values = json!({
        "top": "..", "expires": expiry(listing), "name": name, "summary": package.summary, "rows": rows, "verdict": verdict,
        "gpus": gpus.collect::<Vec<_>>(), "routes": routes.collect::<Vec<_>>(), "bindings": bindings.collect::<Vec<_>>(),
        "platforms": platforms, "platform": picked.get("platform").map_or(default, String::as_str), "picked": picked,
    });
    let mut response = render(request, "package.html", &values)?;
    if answer.is_err() {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    }
    Ok(response)
}
