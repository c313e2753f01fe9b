//! What mlpkg learns of the machine and does to it, with the rules that every caller passes through.
//!
//! | module | job |
//! |---|---|
//! | `host`, `python` | Probes the OS, CPU, driver, GPUs and Python interpreters |
//! | `loader` | Follows needed libraries as each system's loader does |
//! | `elf_stub`, `driver_stub` | Writes a library with no code; one in the place of a missing driver |
//! | `files`, `copy`, `access` | Reads, atomic writes and locks; copies; who else may read or change a file |
//! | `owned` | Deletes only what mlpkg can show that it made |
//! | `user_file` | Rewrites a file of the user's, and keeps its mode, owner and links |
//! | `link` | Puts a cached file into an environment, so that no other can change it |
//! | `secret` | Tokens and passwords, and their masking |
//! | `process` | Runs programs, without secrets |
//! | `network`, `clients` | The gate to the network; the programs that download for mlpkg |
//! | `interrupt`, `parallel`, `report` | Ctrl-C; a few jobs at once; progress and warnings |
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

pub mod access;
pub mod clients;
pub mod copy;
pub mod directory;
pub mod driver_stub;
pub mod elf_stub;
pub mod files;
pub mod host;
pub mod interrupt;
pub mod link;
pub mod loader;
pub mod network;
pub mod owned;
pub mod parallel;
pub mod process;
pub mod python;
mod report;
pub mod secret;
pub mod user_file;

pub use report::Reporter;
pub use secret::Secret;
