//! `verify` in a Python environment.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use mlpkg_environment::{
    Kind, ResolvedPackage,
    python::{Distribution, Site, check, record, shadows},
};
use mlpkg_index::{
    Accelerator, Host, Name, Request, Result, cuda,
    hint::{self, Command},
    resolve::{Environment, Fit, Reason},
};
use mlpkg_sources::Sources;
use mlpkg_system::host::Machine;
use pep508_rs::Requirement;

use super::{
    Fault, Verified, file_fault,
    python::{damage, installed_by_mlpkg, open, package_name},
};
use crate::{install::machine_for, measured, ties, withdrawn::Held};

#[derive(Clone, Copy, PartialEq)]
enum Cure {
    Reinstall,
    /// An install of the same release brings what it needs.
    Complete,
    ChooseAnew,
    RemoveOtherCopy,
}

struct Finding {
    kind: &'static str,
    file: Option<PathBuf>,
    detail: String,
    cure: Cure,
}

struct Verifier<'a> {
    sources: &'a Sources<'a>,
    site: &'a Site<'a>,
    environment: Environment,
    host: Host,
    /// Each top module that is found elsewhere first, with the wording.
    shadows: BTreeMap<String, String>,
    files: usize,
    /// A file or a dependency that several share is named once.
    blamed: BTreeSet<PathBuf>,
    lacking: BTreeSet<Name>,
}

impl Verifier<'_> {
    fn examine(&mut self, distribution: &Distribution) -> Result<Vec<Finding>> {
        let mut findings = self.damaged_files(distribution)?;
        if let Some(resolved) = distribution.resolved() {
            findings.extend(self.binding_faults(distribution, resolved)?);
        }
        for unmet in self.unmet_requirements(distribution) {
            let name = Name::from(&unmet.name);
            let found = self.site.find(&name).map_or("none", |found| &found.version);
            if self.lacking.insert(name) {
                let detail = format!("it needs {unmet}, and the environment has {found}");
                findings.push(Finding { kind: "requirement", file: None, detail, cure: Cure::Complete });
            }
        }
        if let Some(why) = misfit(self.sources, distribution, &self.host)? {
            let detail = format!("it does not run on this host ({}): {why}", self.host);
            findings.push(Finding { kind: "will-not-run", file: None, detail, cure: Cure::ChooseAnew });
        }
        Ok(findings)
    }

    fn damaged_files(&mut self, distribution: &Distribution) -> Result<Vec<Finding>> {
        let record = distribution.record()?;
        self.files += record.len();
        let mut findings = Vec::new();
        if distribution.is_damaged() {
            let file = Some(distribution.path.join("RECORD"));
            let detail = "its list of files is missing".to_owned();
            findings.push(Finding { kind: "missing-file", file, detail, cure: Cure::Reinstall });
        }
        for row in record.iter().filter(|row| !row.hash.is_empty() && !record::is_bytecode(&row.path)) {
            if let Some((kind, detail)) = file_fault(&row.path, |hash| record::spell_hash(hash) == row.hash)?
                && self.blamed.insert(row.path.clone())
            {
                findings.push(Finding { kind, file: Some(row.path.clone()), detail, cure: Cure::Reinstall });
            }
        }
        Ok(findings)
    }

    /// Its libraries, its tie to a framework, and other copies that Python would import in its place.
    fn binding_faults(&self, distribution: &Distribution, resolved: &ResolvedPackage) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let Some(binding) = &resolved.release.python else { return Ok(findings) };
        let interpreter = self.site.interpreter;
        let site_folder = interpreter.prefix.join(interpreter.folders()?[0]);
        let opened = check::always_opened(binding, &distribution.files()?);
        let closure = check::library_closure(interpreter, &opened, &site_folder);
        for (library, user) in closure.missing.iter().filter(|(library, _)| !cuda::is_driver_library(library)) {
            let detail = format!("{library} is missing, and {} needs it", user.display());
            findings.push(Finding { kind: "missing-library", file: Some(user.clone()), detail, cure: Cure::Reinstall });
        }
        if !resolved.release.built_against.is_empty()
            && let Some(detail) = ties::mismatch(self.sources.cache()?, self.site, &self.host, &resolved.release)?
        {
            findings.push(Finding { kind: "requirement", file: None, detail, cure: Cure::ChooseAnew });
        }
        let in_user_site = self.site.shadowing(&self.environment.active(&distribution.requires))?;
        let is_own = |top: &str| binding.imports.iter().any(|module| module.split('.').next() == Some(top));
        let own = self.shadows.iter().filter(|(top, _)| is_own(top)).map(|(_, shadow)| shadow.clone());
        for detail in own.chain(in_user_site) {
            findings.push(Finding { kind: "shadowed", file: None, detail, cure: Cure::RemoveOtherCopy });
        }
        Ok(findings)
    }

    /// Those of its dependencies too. Where mlpkg itself chose another version for an ordinary package, an override said so.
    fn unmet_requirements(&self, distribution: &Distribution) -> Vec<Requirement> {
        let Self { site, environment, .. } = self;
        let mut unmet = site.unmet(environment, &environment.active(&distribution.requires), &[]);
        if distribution.resolved().is_none() {
            unmet.retain(|needed| site.find(&Name::from(&needed.name)).is_none_or(|found| !found.is_mlpkgs()));
        }
        unmet
    }
}

/// A dependency may have been installed with a warning, and a CPU build on purpose, so their GPUs do not count.
fn misfit(sources: &Sources<'_>, distribution: &Distribution, host: &Host) -> Result<Option<String>> {
    let without_gpus = host.without_gpus();
    if let Some(resolved) = distribution.resolved() {
        let mut request = Request::bare(resolved.name.clone());
        request.variant.named.cuda = resolved.accelerator == Accelerator::Cuda;
        request.variant.named.opencl = resolved.accelerator == Accelerator::OpenCl;
        request.variant.named.rocm = resolved.accelerator == Accelerator::Rocm;
        let host = if request.variant.named.cuda || request.variant.named.rocm { host } else { &without_gpus };
        let resolution = resolved.judge(&request, host, None);
        let is_the_hosts =
            |reason| [Reason::Libc, Reason::CpuFeature, Reason::GpuArch, Reason::Driver].contains(&reason);
        return Ok(resolution.rejected.into_iter().find(|lost| is_the_hosts(lost.reason)).map(|lost| lost.detail));
    }
    let is_named = distribution.is_requested();
    let code = measured::of_installed(sources.cache()?, distribution, host)?.facts.code;
    Ok(match code.fit(if is_named { host } else { &without_gpus }, None) {
        Fit::WillNotRun(_, why) => Some(why),
        Fit::Runs(_) | Fit::CannotTell(_) => None,
    })
}

/// `None` where its record is lost: an install with no request mends those.
fn request_for_same(distribution: &Distribution) -> Result<Option<String>> {
    let package = package_name(distribution);
    let direct = distribution.receipt.as_ref().and_then(|own| own.direct.as_ref());
    Ok(match (distribution.resolved(), direct) {
        (Some(resolved), _) => Some(format!("{package}@{}", resolved.release.build())),
        _ if distribution.is_damaged() => None,
        (None, Some(source)) => Some(source.url()?),
        (None, None) => Some(format!("{package}=={}", distribution.version)),
    })
}

/// Checks the named packages, or all that mlpkg installed: files, libraries, requirements, shadows and the host.
pub(super) fn verify(
    sources: &Sources<'_>,
    machine: &Machine<'_>,
    python: Option<&Path>,
    names: &[Name],
) -> Result<Verified> {
    let interpreter = open(sources, python)?;
    let site = Site::read(&interpreter)?;
    let mut chosen: Vec<&Distribution> = match names {
        [] => site.own().filter(|found| found.is_mlpkgs()).collect(),
        names => names.iter().map(|name| installed_by_mlpkg(&site, name)).collect::<Result<_>>()?,
    };
    // A framework comes first, as its requirements say most about a dependency that others share.
    chosen.sort_by_key(|found| found.resolved().is_none());
    let target = Kind::Python.argument(&interpreter.prefix);
    let mut verified = Verified { packages: chosen.len(), ..Verified::default() };
    verified.held.extend(chosen.iter().filter_map(|found| Some((Held::of(found.resolved()?), target.clone()))));
    let bindings = chosen.iter().filter_map(|found| found.resolved()?.release.python.as_ref());
    let imports = Vec::from_iter(bindings.flat_map(|binding| binding.imports.clone()));
    let mut verifier = Verifier {
        sources,
        site: &site,
        environment: site.environment()?,
        host: machine_for(machine, &interpreter.prefix, sources.reporter)?.target(Some(&interpreter))?,
        shadows: shadows::find(&interpreter, &imports)?,
        files: 0,
        blamed: BTreeSet::new(),
        lacking: BTreeSet::new(),
    };
    let mut examined = Vec::new();
    for distribution in chosen {
        match damage(distribution, &interpreter) {
            Some(fault) => verified.faults.push(fault),
            None => examined.push((distribution, verifier.examine(distribution)?)),
        }
    }
    verified.files = verifier.files;

    let install = |requests: Vec<String>| Command::related("install", requests).into_place([target.clone()]);
    let is_damaged = |findings: &[Finding]| findings.iter().any(|finding| finding.cure == Cure::Reinstall);
    // One may not load while another is damaged, so one command installs them all again.
    let mut again = Vec::new();
    for (distribution, _) in examined.iter().filter(|(_, findings)| is_damaged(findings)) {
        again.extend(request_for_same(distribution)?);
    }
    let reinstall = install(again).with([hint::switch("reinstall"), target.clone()]);
    for (distribution, findings) in examined {
        let package = package_name(distribution);
        let is_reinstalled = is_damaged(&findings);
        for Finding { kind, file, detail, cure } in findings {
            let fix = match cure {
                Cure::Reinstall => reinstall.to_string(),
                Cure::Complete if is_reinstalled => reinstall.to_string(),
                Cure::Complete => install(Vec::from_iter(request_for_same(distribution)?)).to_string(),
                Cure::ChooseAnew => install(vec![package.to_string()]).to_string(),
                Cure::RemoveOtherCopy => "remove the other copy".to_owned(),
            };
            verified.faults.push(Fault { kind, package: package.clone(), file, detail, fix });
        }
    }
    Ok(verified)
}
