//! A registry as static files in a store. `docs/operating.md` has the layout.
//!
//! | module | job |
//! |---|---|
//! | `store`, `http`, `tls`, `layout` | Where the files lie: a folder, a web server or a bucket |
//! | `ownership` | Which files there are the registry's own |
//! | `reader` | Verified reads against a pinned root |
//! | `publisher`, `draft`, `writer`, `release` | One change: its blobs, its records, its signed metadata |
//! | `keys`, `ledger`, `roots` | Signing keys and what they remember; making a registry, and changing who may sign |
//! | `audit`, `gc`, `copy` | Checks it, tidies it, copies it with its signatures |
//! | `serve` | The web server, with the indexes for pip and R, and the pages |
//!
//! The crate is internal to the `mlpkg` binary.
#![doc(hidden)]

pub mod audit;
pub mod copy;
mod crypto;
mod draft;
pub mod gc;
mod http;
mod keys;
mod layout;
mod ledger;
mod ownership;
mod publisher;
mod reader;
mod release;
pub mod roots;
pub mod serve;
mod store;
mod tls;
mod writer;

pub use draft::Draft;
pub use http::{download, get_promptly};
pub use keys::Keys;
pub use layout::is_installer_name;
pub use publisher::Publisher;
pub use reader::{Contents, Registry};
pub use release::{Described, describe_wheel};
pub use store::Location;
