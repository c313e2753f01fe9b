//! R: asking it about itself, and installing into its libraries.

pub mod archive;
mod binary;
mod compilation;
mod core_loading;
mod dependencies;
mod library;
pub mod runtime;
pub mod source_package;

pub use binary::{completed, measure, package_in, prebuilt};
pub use compilation::{BindingCompiler, Compilation, Provide};
pub use core_loading::preloaded;
pub use dependencies::Needer;
pub use library::Library;
pub use runtime::{Runtime, script};
