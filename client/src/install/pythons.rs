//! The Python environment of an install: the one that is there, or the interpreters that one can be made with.

use std::{collections::BTreeSet, path::Path};

use mlpkg_environment::{Transaction, python::create};
use mlpkg_index::{Dotted, Error, Result};
use mlpkg_system::python::{Interpreter, foreign};

use super::options::Installer;

pub(super) const OTHER_BASE: &str = "install a Python that fits, or name one with --base-python";

pub(super) fn folder_to_create(Installer { sources, options, .. }: Installer<'_>) -> Result<Option<&Path>> {
    match options.destinations.python.as_deref() {
        Some(folder) if options.create && create::is_needed(folder, sources.reporter)? => Ok(Some(folder)),
        _ => Ok(None),
    }
}

pub(super) fn existing_python(Installer { sources, options, .. }: Installer<'_>) -> Result<Interpreter> {
    crate::installed::python::open(sources, options.destinations.python.as_deref())
}

/// A dry run has no transaction.
pub(super) fn begin(
    Installer { sources, options, .. }: Installer<'_>,
    python: &Interpreter,
) -> Result<Option<Transaction>> {
    python.check_writable()?;
    (!options.dry_run).then(|| Transaction::begin(&python.prefix, sources.reporter)).transpose()
}

fn base_version(Installer { machine, options, .. }: Installer<'_>) -> Option<Dotted> {
    let named = options.base_python.as_deref().and_then(|text| text.to_str()?.parse().ok());
    named.or_else(|| machine.overrides.python().cloned())
}

/// The Pythons that a new environment may be made with, one of each version.
pub(super) fn bases(installer: Installer<'_>) -> Result<Box<dyn Iterator<Item = Interpreter>>> {
    let named = installer.options.base_python.as_deref();
    if let Some(path) = named.filter(|path| path.to_string_lossy().parse::<Dotted>().is_err()) {
        return Ok(Box::new(std::iter::once(Interpreter::require(Some(path))?)));
    }
    // A host file's patch level need not be met.
    let wanted = base_version(installer).map(|version| foreign::series(&version));
    let mut seen = BTreeSet::new();
    Ok(Box::new(Interpreter::on_path().filter(move |found| {
        let series = foreign::series(&found.version);
        wanted.as_ref().is_none_or(|wanted| *wanted == series) && seen.insert(series)
    })))
}

pub(super) fn no_base(installer: Installer<'_>) -> Error {
    let wanted = base_version(installer).map_or_else(|| "3".to_owned(), |version| version.to_string());
    Error::failed(format!("there is no Python {wanted} on PATH to create the environment with")).hint(OTHER_BASE)
}
