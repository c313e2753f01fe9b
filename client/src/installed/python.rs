//! `list`, `uninstall` and `verify` in a Python environment.

use std::{collections::BTreeSet, path::Path};

use mlpkg_environment::{
    Change, Kind, Transaction,
    python::{Distribution, Receipt, Site, bytecode::is_bytecode, check, known, record, shadows},
};
use mlpkg_index::{
    Accelerator, Error, Host, Name, Request, Result, cuda, hint,
    resolve::{Environment, Fit, Reason},
};
use mlpkg_inspect::is_library;
use mlpkg_sources::Sources;
use mlpkg_system::{Reporter, files::file_name, host::Machine, python::Interpreter};
use pep508_rs::Requirement;

use super::{Fault, Listed, Materials, Verified, file_fault, libraries_of};
use crate::{
    install::{abandoned, machine_for},
    measured, ties,
    withdrawn::Held,
};

pub(crate) fn open(sources: &Sources<'_>, python: Option<&Path>) -> Result<Interpreter> {
    let interpreter = known::interpreter(sources, python)?;
    Transaction::settle(&interpreter.prefix, sources.reporter)?;
    Ok(interpreter)
}

fn package_name(distribution: &Distribution) -> &Name {
    distribution.resolved().map_or(&distribution.name, |resolved| &resolved.name)
}

fn damage(distribution: &Distribution, interpreter: &Interpreter) -> Option<Fault> {
    if !distribution.has_damaged_receipt {
        return None;
    }
    let fix = hint::Command::mend([Kind::Python.argument(&interpreter.prefix)]).to_string();
    let receipt = distribution.path.join(Receipt::FILE);
    Some(Fault::damaged_receipt(distribution.name.clone(), receipt, fix))
}

/// Everything that mlpkg put there, the ordinary dependencies last.
pub(super) fn list(sources: &Sources<'_>, python: Option<&Path>) -> Result<Vec<Listed>> {
    let reporter = sources.reporter;
    let interpreter = open(sources, python)?;
    let site = Site::read(&interpreter)?;
    let environment = site.environment()?;
    for fault in site.own().filter_map(|found| damage(found, &interpreter)) {
        fault.warn(reporter);
    }
    let listed = site.own().filter_map(|found| {
        let receipt = found.receipt.as_ref()?;
        let resolved = found.resolved();
        let libraries = found.record().unwrap_or_default().into_iter().filter(|row| is_library(file_name(&row.path)));
        let native_files = libraries.filter_map(|row| {
            let path = row.path.strip_prefix(&interpreter.prefix).ok()?.to_string_lossy().replace('\\', "/");
            Some((path, record::parse_hash(&row.hash)?))
        });
        let requires = environment.active(&found.requires).iter().map(|needed| Name::from(&needed.name)).collect();
        Some(Listed {
            name: package_name(found).clone(),
            version: resolved.map_or_else(|| found.version.clone(), |resolved| resolved.release.version.to_string()),
            variant: resolved.map(|resolved| resolved.release.variant.clone()),
            distribution: found.name.to_string(),
            indexes: resolved.map(|resolved| resolved.indexes.clone()).unwrap_or_default(),
            file: receipt.file.clone(),
            sha256: receipt.sha256,
            libraries: resolved.map(libraries_of).unwrap_or_default(),
            materials: Materials { native_files: native_files.collect(), requires, ..Materials::of(resolved) },
            withdrawn: None,
            is_requested: receipt.requested,
            held: resolved.map(Held::of),
            target: Kind::Python,
            environment: interpreter.prefix.clone(),
        })
    });
    let mut listed: Vec<Listed> = listed.collect();
    listed.sort_by(|a, b| (a.variant.is_none(), &a.name).cmp(&(b.variant.is_none(), &b.name)));
    Ok(listed)
}

pub(crate) fn installed_by_mlpkg<'a>(site: &'a Site<'_>, name: &Name) -> Result<&'a Distribution> {
    let prefix = site.interpreter.prefix.display();
    match site.own().filter(|found| found.answers_to(name)).max_by_key(|found| found.is_mlpkgs()) {
        Some(found) if found.is_mlpkgs() => Ok(found),
        Some(_) => Err(Error::failed(format!("{name} in {prefix} was not installed by mlpkg"))
            .hint("use the tool that installed it")),
        None => Err(Error::failed(format!("{name} is not installed in {prefix}"))
            .hint(format!("`{}` shows what is", hint::command("list")))),
    }
}

/// Like pip, it leaves the ordinary dependencies, as other code may have come to use them. NVIDIA's libraries go.
/// Nothing changes before the transaction is committed.
pub(super) fn uninstall(
    reporter: &dyn Reporter,
    interpreter: &Interpreter,
    names: &[Name],
) -> Result<(Transaction, Vec<Change>)> {
    interpreter.check_writable()?;
    let mut transaction = Transaction::begin(&interpreter.prefix, reporter)?;
    let site = Site::read(interpreter)?;
    let mut leaving = names.iter().map(|name| installed_by_mlpkg(&site, name)).collect::<Result<Vec<_>>>()?;
    leaving.sort_by_key(|found| &found.path);
    leaving.dedup_by_key(|found| &found.path);
    let environment = site.environment()?;
    for user in site.distributions.iter().filter(|user| leaving.iter().all(|gone| gone.path != user.path)) {
        let required = environment.active(&user.requires).into_iter().map(|needed| Name::from(&needed.name));
        let frameworks =
            user.resolved().into_iter().flat_map(|resolved| resolved.release.built_against.keys().cloned());
        for needed in required.chain(frameworks) {
            if leaving.iter().any(|gone| gone.answers_to(&needed)) {
                reporter.warn(&format!("{} still needs {needed}", user.name));
            }
        }
    }
    leaving.extend(abandoned::by_uninstall(&site, &environment, &leaving));
    site.make_room(&leaving, None, &mut transaction)?;
    let removed =
        leaving.iter().map(|gone| Change { name: package_name(gone).to_string(), version: gone.version.clone() });
    Ok((transaction, removed.collect()))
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
    let is_named = distribution.receipt.as_ref().is_some_and(|receipt| receipt.requested);
    let code = measured::of_installed(sources.cache()?, distribution, host)?.facts.code;
    Ok(match code.fit(if is_named { host } else { &without_gpus }, None) {
        Fit::WillNotRun(_, why) => Some(why),
        Fit::Runs(_) | Fit::CannotTell(_) => None,
    })
}

/// Those of its dependencies too. Where mlpkg itself chose another version for an ordinary package, an override said so.
fn unmet_requirements(site: &Site<'_>, environment: &Environment, distribution: &Distribution) -> Vec<Requirement> {
    let mut unmet = site.unmet(environment, &environment.active(&distribution.requires), &[]);
    if distribution.resolved().is_none() {
        let is_foreign =
            |needed: &Requirement| site.find(&Name::from(&needed.name)).is_some_and(|found| !found.is_mlpkgs());
        unmet.retain(|needed| site.lacks(needed) || is_foreign(needed));
    }
    unmet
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
    let environment = site.environment()?;
    let target = Kind::Python.argument(&interpreter.prefix);
    let host = machine_for(machine, &interpreter.prefix, sources.reporter)?.target(Some(&interpreter))?;
    let mut verified = Verified { packages: chosen.len(), ..Verified::default() };
    verified.held.extend(chosen.iter().filter_map(|found| Some((Held::of(found.resolved()?), target.clone()))));
    let bindings = chosen.iter().filter_map(|found| found.resolved()?.release.python.as_ref());
    let shadows = shadows::find(&interpreter, &Vec::from_iter(bindings.flat_map(|binding| binding.imports.clone())))?;
    // One may not load while another is damaged, so one command installs them all again.
    let mut again = Vec::new();
    // A file or a dependency that several share is named once.
    let mut blamed = BTreeSet::new();
    let mut lacking = BTreeSet::new();
    for distribution in chosen {
        if let Some(fault) = damage(distribution, &interpreter) {
            verified.faults.push(fault);
            continue;
        }
        let package = package_name(distribution);
        let install = |request: Option<String>| hint::Command::related("install", request).into_place([target.clone()]);
        let request = match (distribution.resolved(), distribution.receipt.as_ref().and_then(|own| own.direct.as_ref()))
        {
            (Some(resolved), _) => Some(format!("{package}@{}", resolved.release.build())),
            _ if distribution.is_damaged() => None,
            (None, Some(source)) => Some(source.url()?),
            (None, None) => Some(format!("{package}=={}", distribution.version)),
        };
        let reinstall = install(request.clone()).with([hint::switch("reinstall"), target.clone()]).to_string();
        let choose_anew = install(Some(package.to_string())).to_string();
        let mut report = |kind, file: Option<&Path>, detail: String, fix: &str| {
            verified.faults.push(Fault {
                kind,
                package: package.clone(),
                file: file.map(Path::to_owned),
                detail,
                fix: fix.to_owned(),
            });
        };
        let record = distribution.record()?;
        if distribution.is_damaged() {
            report(
                "missing-file",
                Some(&distribution.path.join("RECORD")),
                "its list of files is missing".to_owned(),
                &reinstall,
            );
        }
        for row in record.iter().filter(|row| !row.hash.is_empty() && !is_bytecode(&row.path)) {
            if let Some((kind, detail)) = file_fault(&row.path, |hash| record::spell_hash(hash) == row.hash)?
                && blamed.insert(row.path.clone())
            {
                report(kind, Some(&row.path), detail, &reinstall);
            }
        }
        if let Some(binding) = distribution.resolved().and_then(|resolved| resolved.release.python.as_ref()) {
            let site_folder = interpreter.prefix.join(interpreter.folders()?[0]);
            let closure = check::library_closure(
                &interpreter,
                &check::always_opened(binding, &distribution.files()?),
                &site_folder,
            );
            for (library, user) in closure.missing.iter().filter(|(library, _)| !cuda::is_driver_library(library)) {
                report(
                    "missing-library",
                    Some(user),
                    format!("{library} is missing, and {} needs it", user.display()),
                    &reinstall,
                );
            }
            if let Some(own) = distribution.resolved().filter(|own| !own.release.built_against.is_empty())
                && let Some(mismatch) = ties::mismatch(sources.cache()?, &site, &host, &own.release)?
            {
                report("requirement", None, mismatch, &choose_anew);
            }
            let in_user_site = site.shadowing(&environment.active(&distribution.requires))?;
            let is_own = |top: &str| binding.imports.iter().any(|module| module.split('.').next() == Some(top));
            let own = shadows.iter().filter(|(top, _)| is_own(top)).map(|(_, shadow)| shadow.clone());
            for shadow in own.chain(in_user_site) {
                report("shadowed", None, shadow, "remove the other copy");
            }
        }
        for unmet in unmet_requirements(&site, &environment, distribution) {
            if lacking.insert(unmet.name.clone()) {
                let found = site.find(&Name::from(&unmet.name)).map_or("none", |found| &found.version);
                let detail = format!("it needs {unmet}, and the environment has {found}");
                report("requirement", None, detail, &install(request.clone()).to_string());
            }
        }
        if let Some(why) = misfit(sources, distribution, &host)? {
            let detail = format!("it does not run on this host ({host}): {why}");
            report("will-not-run", None, detail, &choose_anew);
        }
        verified.files += record.len();
        if verified.faults.iter().any(|fault| fault.fix == reinstall) {
            again.push((request, reinstall));
        }
    }
    let command = hint::Command::related("install", again.iter().flat_map(|(request, _)| request));
    let command = command.into_place([hint::switch("reinstall"), target]).to_string();
    for fault in verified.faults.iter_mut() {
        if again.iter().any(|(_, alone)| fault.fix == *alone) {
            fault.fix.clone_from(&command);
        }
    }
    Ok(verified)
}
