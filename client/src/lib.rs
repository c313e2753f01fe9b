//! The operations behind mlpkg's commands.
//!
//! requests + target + installed → solve → `Solution` → plan → fetch or build → stage → load check → commit.
//!
//! | module | job |
//! |---|---|
//! | `solve`, `measured` | Chooses a set of packages; measures the wheels that have no record |
//! | `install`, `resolve`, `build`, `matrix` | Carries a solution out, reports it, or writes its build to a file |
//! | `lock`, `mirror` | Writes a solution down, or copies its files |
//! | `project`, `check` | What a project needs, and its hosts; whether another tool's pins run |
//! | `installed`, `paths`, `modulefile` | `list`, `uninstall` and `verify`; the flags, and the module, that use a package |
//! | `withdrawn`, `audit` | Whether a build has been yanked; which environments and locks hold one |
//! | `host`, `doctor` | What was detected; why native code will not load or run |
//! | `pip_hook`, `r_hook`, `marked_block` | The hooks; a block of mlpkg's in a file of the user's |
//! | `catalog`, `publish` | The records that are made from specs and wheels |
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

pub mod audit;
pub mod build;
pub mod catalog;
pub mod check;
pub mod doctor;
pub mod host;
pub mod install;
pub mod installed;
pub mod lock;
mod marked_block;
pub mod matrix;
mod measured;
pub mod mirror;
pub mod modulefile;
pub mod paths;
pub mod pip_hook;
mod project;
pub mod publish;
pub mod r_hook;
pub mod resolve;
mod solve;
mod ties;
pub mod withdrawn;

pub use solve::Wanted;
