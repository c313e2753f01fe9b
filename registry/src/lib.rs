//! A registry as static files in a store: reading it against a pinned root, and publishing to it.
//!
//! `docs/registries.md` has the layout. The crate is internal to the `mlpkg` binary.
#![doc(hidden)]

mod crypto;
pub mod files;
mod http;
pub mod interrupt;
mod keys;
mod layout;
mod publisher;
mod reader;
mod release;
mod store;

pub use http::download;
pub use publisher::{Publisher, init};
pub use reader::Registry;
pub use release::{Described, describe_wheel};
pub use store::Location;
