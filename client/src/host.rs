//! `mlpkg host`.

use mlpkg_environment::{Destinations, r::Runtime};
use mlpkg_index::{Host, Result};
use mlpkg_system::{host::Machine, python::Interpreter};

/// The host, with the interpreters that are named or else the default ones.
pub fn describe(machine: &Machine<'_>, destinations: &Destinations) -> Result<Host> {
    let python = Interpreter::for_reading(destinations.python.as_deref())?;
    match destinations.runtime()?.or_else(|| Runtime::find(None, None).ok()) {
        Some(runtime) => runtime.target(machine, python.as_ref()),
        None => machine.target(python.as_ref()),
    }
}
