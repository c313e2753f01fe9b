//! Python environments: finding and making them, reading what they hold, and laying wheels out in them.

pub(crate) mod check;
pub(crate) mod create;
pub(crate) mod dependencies;
mod distribution;
pub(crate) mod foreign;
mod interpreter;
pub(crate) mod layout;
mod pip;
mod programs;
mod receipt;
mod site;
pub(crate) mod uv;

pub(crate) use distribution::Distribution;
pub(crate) use interpreter::Interpreter;
pub(crate) use pip::Pip;
pub(crate) use receipt::Receipt;
pub(crate) use site::Site;
