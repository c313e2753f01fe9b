//! What an environment holds, and the one way in which mlpkg changes it.
//!
//! | module | job |
//! |---|---|
//! | `transaction` | The lock, the stage and the journalled commit, for one environment or several |
//! | `managed` | The part of a receipt that every kind of environment keeps |
//! | `python` | Interpreters, new venvs, and which installed distribution owns which file |
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

mod managed;
pub mod python;
mod transaction;

pub use managed::Managed;
pub use transaction::{Transaction, WORK_FOLDER};
