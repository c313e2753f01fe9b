//! R: asking it about itself, installing into its libraries, and hooking its `install.packages()`.

mod binary;
mod dependencies;
pub mod hook;
mod library;
mod runtime;

pub(crate) use binary::measure_binaries;
pub(crate) use library::{Library, preloaded};
pub(crate) use runtime::{Runtime, script};
