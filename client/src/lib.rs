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
//! | `r`, `prefix`, `folder` | R libraries and prefixes, and the trait and receipt that they share |
//! | `sdk`, `paths` | A build's libraries and headers; the flags that use them |
//! | `targets`, `managed`, `load_check` | Which environments a command means; what all kinds have in common |
//! | `transaction` | The lock, the stage and the journalled commit |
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
mod managed;
mod marked;
pub mod mirror;
mod named;
pub mod paths;
pub mod pip_hook;
pub mod prefix;
mod process;
pub mod publish;
mod python;
pub mod r;
mod sdk;
mod session;
pub mod settings;
mod shelves;
mod spec;
mod stub;
mod targets;
mod transaction;

pub use cache::{Cache, Usage};
pub use named::Named;
pub use python::Requirements;
pub use session::{Home, Reporter, Session, read_user_file};
pub use targets::{Kind, Targets};
