//! Installing into Python: pip and uv, laying wheels out, and the load check.

pub(crate) mod check;
pub(crate) mod dependencies;
pub(crate) mod known;
pub(crate) mod layout;
mod passed;
mod pip;
mod programs;
mod requirements;
pub(crate) mod stand_ins;
pub(crate) mod uv;

pub(crate) use pip::Pip;
pub use requirements::Requirements;

/// What pip takes for a file with nothing in it.
pub(crate) const NULL_FILE: &str = if cfg!(windows) { "nul" } else { "/dev/null" };
