//! Python environments: finding and making them, reading what they hold, and taking packages out.

pub mod create;
mod distribution;
mod egg;
pub mod foreign;
mod interpreter;
mod receipt;
pub mod record;
mod removal;
mod site;

pub use distribution::Distribution;
pub use interpreter::{Interpreter, PROBE};
pub use receipt::Receipt;
pub use site::Site;
