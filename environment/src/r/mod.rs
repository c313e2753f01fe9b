//! R: asking it about itself, and installing into its libraries.

pub mod archive;
mod binary;
mod compilation;
mod dependencies;
mod library;
pub mod runtime;

pub use binary::{completed, measure, package_in, prebuilt};
pub use compilation::{BindingCompiler, Compilation, Provide};
pub use dependencies::Needer;
pub use library::{Library, preloaded};
pub use runtime::{Runtime, script};
