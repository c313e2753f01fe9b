//! One row for each build: which generations of GPUs it serves, and what it brings.

use std::collections::BTreeSet;

use mlpkg_index::{
    Arch, Component, Host, Os, Package, Release, Request, Result, Toolchain, Variant, VariantRequest,
    cuda::{self, NvidiaLibrary, Runs},
    resolve::{self, BuildPolicy, Needs, Situation},
    text,
};
use serde_json::{Value, json};

/// The newest first.
pub(super) fn carried(package: &Package) -> Vec<&Release> {
    let mut releases = Vec::from_iter(package.releases.iter().filter(|release| !release.artifacts.is_empty()));
    releases.sort_by_cached_key(|release| {
        (std::cmp::Reverse(package.version_rank(&release.version)), release.variant.toolkit())
    });
    releases
}

pub(super) fn machine(release: &Release) -> Result<(Os, Arch)> {
    Ok((release.platform.os.unwrap_or(Os::Linux), release.platform.arch.clone().map_or_else(|| "x86_64".parse(), Ok)?))
}

pub(super) fn size(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.2} GB", bytes as f64 / 1e9),
    }
}

/// `alone` is the package with this release only.
fn cells(alone: &Package, release: &Release) -> Result<Vec<Value>> {
    let (os, arch) = machine(release)?;
    let named = Variant { sms: BTreeSet::new(), ..release.variant.clone() };
    let request =
        Request { variant: VariantRequest { named, ..VariantRequest::default() }, ..Request::bare(alone.name.clone()) };
    let mut cells = Vec::new();
    for (sm, family, _) in cuda::families() {
        let situation = Situation {
            host: &Host { gpus: vec![sm.into()], ..Host::bare(os, arch.clone()) },
            environment: None,
            missing_clients: &BTreeSet::new(),
            build: BuildPolicy::Never,
            toolchain: &Toolchain::default(),
            needs: Needs::default(),
        };
        let resolution = resolve::resolve(&request, alone, situation)?;
        let (kind, text, detail) = match resolution.selected.as_ref().and_then(|choice| choice.gpus.first()) {
            None => ("no", "no", resolution.closest_objection().to_owned()),
            Some(gpu) => match gpu.runs {
                Some(runs @ Runs::MachineCode(_)) => ("yes", "yes", format!("runs the {runs} code")),
                Some(runs) => ("ptx", "PTX", format!("compiles the {runs} PTX at the first start")),
                None => ("ptx", "?", "it holds no kernels of its own".to_owned()),
            },
        };
        cells.push(json!({"kind": kind, "text": text, "detail": detail, "gpu": format!("{family} {sm}")}));
    }
    Ok(cells)
}

fn row(alone: &Package, release: &Release, is_selected: bool) -> Result<Value> {
    let held = |hash| alone.components.get(hash).filter(|part| !part.artifacts.is_empty());
    let closure: Vec<&Component> =
        release.closures.iter().find_map(|closure| closure.iter().map(held).collect()).unwrap_or_default();
    let files =
        closure.iter().map(|part| &part.artifacts).chain([&release.artifacts]).filter_map(|files| files.first());
    let mut licences = BTreeSet::from_iter(closure.iter().filter_map(|part| part.licence.as_ref()));
    licences.retain(|other| Some(*other) != release.licence.as_ref());
    let mut lacking = release.system_libraries(&closure);
    lacking.retain(|library| NvidiaLibrary::of(library).is_some());
    let libraries = match (closure.len(), lacking.is_empty()) {
        (_, false) => format!("without {}", text::list(lacking)),
        (0, true) => String::new(),
        (count, true) => format!("with {} of libraries", text::count(count, "package")),
    };
    let without_cuda = match &release.variant {
        variant if variant.opencl => "CPU, or any GPU through OpenCL",
        variant if variant.rocm => "AMD GPUs",
        _ => "CPU only",
    };
    let tags = release.python.iter().flat_map(|binding| &binding.tags).filter(|tag| !tag.starts_with("py"));
    let os = machine(release)?.0;
    Ok(json!({
        "version": release.version, "variant": release.variant, "platform": release.platform.to_string(),
        "python": text::list(tags), "cells": if release.variant.cuda { cells(alone, release)? } else { Vec::new() },
        "without_cuda": without_cuda, "driver": release.variant.toolkit().and_then(|toolkit| toolkit.oldest_driver(os)),
        "size": size(files.fold(0, |sum, file| sum.saturating_add(file.size))), "libraries": libraries,
        "licence": release.licence, "other_licences": licences, "yanked": release.yanked, "selected": is_selected,
    }))
}

pub(super) fn rows(package: &Package, selected: Option<&Release>) -> Result<Vec<Value>> {
    let mut alone = package.clone();
    alone.sources.clear();
    let mut rows = Vec::new();
    for release in carried(package) {
        alone.releases = vec![Release { yanked: None, ..release.clone() }];
        rows.push(row(&alone, release, selected == Some(release))?);
    }
    Ok(rows)
}
