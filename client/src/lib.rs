//! The operations behind mlpkg's commands.
//!
//! An install flows one way: request + host + index → plan → fetch or build → stage → load check → commit.
//!
//! | module | job |
//! |---|---|
//! | `session`, `settings`, `indexes` | One run's state: folders, trusted registries, record lookup |
//! | `host` | Probes the OS, CPU, driver and GPUs |
//! | `fetch`, `cache` | Downloads, checks hashes, unpacks into content-addressed files |
//! | `build` | Builds from source where no binary fits |
//! | `python` | Everything about Python environments |
//! | `transaction` | The lock, the stage and the journalled commit |
//! | `loader`, `stub` | Follows needed libraries as ld.so does; stands in for a missing driver |
//! | `install`, `installed` | `install` and `resolve`; `list`, `uninstall` and `verify` |
//! | `spec`, `catalog`, `publish` | Specs, and the records that are made from them and from wheels |
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

pub mod build;
mod cache;
pub mod catalog;
mod fetch;
pub mod host;
pub mod indexes;
pub mod install;
pub mod installed;
mod loader;
mod process;
pub mod publish;
mod python;
mod session;
pub mod settings;
mod spec;
mod stub;
mod transaction;

pub use cache::{Cache, Usage};
pub use session::{Home, Reporter, Session, read_user_file};
