//! The operations behind mlpkg's commands.
//!
//! An install flows one way: request + host + index → plan → fetch or build → stage → load check → commit.
//!
//! | module | job |
//! |---|---|
//! | `session`, `settings`, `registries`, `indexes` | One run's state: folders, trusted registries, record lookup |
//! | `host` | Probes the OS, CPU, driver and GPUs |
//! | `fetch`, `cache` | Downloads, checks hashes, unpacks into content-addressed files |
//! | `build` | Builds from source where no binary fits |
//! | `python` | Drives pip and uv, lays wheels out, and checks that they load |
//! | `r`, `prefix`, `folder` | R libraries and prefixes, and the trait and receipt that they share |
//! | `sdk`, `paths` | A build's libraries and headers; the flags that use them |
//! | `targets`, `load_check` | Which environments a command means; what all kinds have in common |
//! | `loader`, `stub` | Follows needed libraries as each system's loader does; stands in for a missing driver |
//! | `install`, `installed` | `install` and `resolve`; `list`, `uninstall` and `verify` |
//! | `lock` | `lock` and `sync` |
//! | `pip_hook`, `marked` | Constraints for pip and uv; a block of mlpkg's in a file of the user's |
//! | `doctor` | Why native code will not load or run |
//! | `mirror`, `shelves`, `named` | Fills a mirror; takes dependencies and tools from one; opens an operator's registry |
//! | `spec`, `catalog`, `publish` | Specs, and the records that are made from them and from wheels |
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

pub mod build;
mod cache;
pub mod catalog;
pub mod doctor;
mod fetch;
mod folder;
pub mod host;
pub mod indexes;
pub mod install;
pub mod installed;
mod load_check;
mod loader;
pub mod lock;
mod marked;
pub mod mirror;
mod named;
pub mod paths;
pub mod pip_hook;
pub mod prefix;
pub mod publish;
mod python;
pub mod r;
pub mod registries;
mod sdk;
mod session;
pub mod settings;
mod shelves;
mod spec;
mod stub;
mod targets;

pub use cache::{Cache, Usage};
pub use named::Named;
pub use python::Requirements;
pub use session::{Home, Session};
pub use targets::{Kind, Targets};
