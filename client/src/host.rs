//! `mlpkg host`.

use mlpkg_environment::{Destinations, r::Runtime};
use mlpkg_index::{Host, Result};
use mlpkg_system::{Reporter, host::Machine, python::Interpreter};

use crate::install::machine_unless_seen;

/// The host, with the interpreters that are named or else the default ones. Where it has no GPU, those count that a
/// named environment was made for.
pub fn describe(machine: &Machine<'_>, destinations: &Destinations, reporter: &dyn Reporter) -> Result<Host> {
    let python = Interpreter::for_reading(destinations.python.as_deref())?;
    let machine = &match (&python, &destinations.python) {
        (Some(python), Some(_)) => machine_unless_seen(machine, &python.prefix, reporter)?,
        _ => machine.clone(),
    };
    match destinations.runtime()?.or_else(|| Runtime::find(None, None).ok()) {
        Some(runtime) => runtime.target(machine, python.as_ref()),
        None => machine.target(python.as_ref()),
    }
}
