//! Python environments: finding and making them, reading what they hold, and laying wheels out in them.

pub(crate) mod check;
pub(crate) mod create;
pub(crate) mod dependencies;
mod distribution;
pub(crate) mod foreign;
mod interpreter;
mod known;
pub(crate) mod layout;
mod passed;
mod pip;
mod programs;
mod receipt;
mod requirements;
mod site;
pub(crate) mod stand_ins;
pub(crate) mod uv;

pub(crate) use distribution::Distribution;
pub(crate) use interpreter::Interpreter;
pub(crate) use pip::Pip;
pub(crate) use receipt::Receipt;
pub use requirements::Requirements;
pub(crate) use site::Site;

/// What pip takes for a file with nothing in it.
pub(crate) const NULL_FILE: &str = if cfg!(windows) { "nul" } else { "/dev/null" };
