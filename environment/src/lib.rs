//! What an environment holds, and the one way in which mlpkg changes it.
//!
//! | module | job |
//! |---|---|
//! | `transaction` | The lock, the stage and the journalled commit, for one environment or several |
//! | `resolved`, `gpu_target` | The part of a receipt that every kind keeps; the GPUs that an environment is for |
//! | `python` | New venvs, which distribution owns which file, laying wheels out, and checking that they load |
//! | `folder`, `r`, `prefix` | The trait and receipt of an R library and a prefix; each of the two |
//! | `sdk` | A build's libraries and headers |
//! | `destinations`, `kind`, `load_check`, `change` | Which environments a command means; what all kinds share |
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

mod change;
mod destinations;
pub mod folder;
mod gpu_target;
mod kind;
mod load_check;
pub mod prefix;
pub mod python;
pub mod r;
mod resolved;
pub mod sdk;
mod transaction;

pub use change::Change;
pub use destinations::Destinations;
pub use gpu_target::GpuTarget;
pub use kind::Kind;
pub use load_check::LoadCheck;
pub use resolved::ResolvedPackage;
pub use transaction::{Paths, Transaction, WORK_FOLDER};
