//! `list` and `uninstall` in a Python environment.

use std::path::Path;

use mlpkg_environment::{
    Change, Kind, Transaction,
    python::{Distribution, Receipt, Site, known, record},
};
use mlpkg_index::{Error, Name, Result, hint};
use mlpkg_inspect::is_library;
use mlpkg_sources::Sources;
use mlpkg_system::{Reporter, files::file_name, python::Interpreter};

use super::{Fault, Listed, Materials, libraries_of};
use crate::{install::abandoned, withdrawn::Held};

pub(crate) fn open(sources: &Sources<'_>, python: Option<&Path>) -> Result<Interpreter> {
    let interpreter = known::interpreter(sources, python)?;
    Transaction::settle(&interpreter.prefix, sources.reporter)?;
    Ok(interpreter)
}

pub(super) fn package_name(distribution: &Distribution) -> &Name {
    distribution.resolved().map_or(&distribution.name, |resolved| &resolved.name)
}

pub(super) fn damage(distribution: &Distribution, interpreter: &Interpreter) -> Option<Fault> {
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
            is_requested: found.is_requested(),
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
