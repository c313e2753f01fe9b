//! R: asking it about itself, installing into its libraries, and hooking its `install.packages()`.

pub(crate) mod archive;
mod binary;
mod dependencies;
pub mod hook;
mod library;
mod runtime;

pub(crate) use binary::{completed, measure_binaries, prebuilt};
pub(crate) use dependencies::Needer;
pub(crate) use library::{Library, preloaded};
pub(crate) use runtime::{Runtime, script};
