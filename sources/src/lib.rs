//! Where records and files come from.
//!
//! | module | job |
//! |---|---|
//! | `home`, `settings`, `registries`, `named` | mlpkg's directories and settings; adding and opening registries |
//! | `sources`, `indexes`, `shelves` | What one run has opened; a package's record; a mirror's ordinary files |
//! | `cache` | Content-addressed files, and remembered answers |
//! | `requirements`, `index_settings` | Requests as pip takes them; pip's and uv's settings |
//! | `download`, `pip`, `git`, `transfer` | One file as it was published, through its ecosystem's client |
//! | `uv`, `metadata_wheel` | Has uv choose versions, fetch wheels and build sources; shows it what mlpkg offers |
//! | `vendor` | The indexes of a framework's makers |
//! | `fetch` | Brings archives and source trees into the cache, by the best of those ways |
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

pub mod cache;
pub mod download;
pub mod fetch;
mod git;
mod home;
pub mod index_settings;
pub mod indexes;
mod metadata_wheel;
mod named;
mod pip;
pub mod registries;
pub mod requirements;
pub mod settings;
pub mod shelves;
mod sources;
pub mod transfer;
pub mod uv;
pub mod vendor;

pub use cache::{Cache, Usage};
pub use git::is_commit;
pub use home::Home;
pub use metadata_wheel::MetadataWheel;
pub use named::Named;
pub use pip::Pip;
pub use requirements::Requirements;
pub use sources::Sources;
