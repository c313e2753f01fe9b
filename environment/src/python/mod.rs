//! Python environments: making them, reading what they hold, putting wheels in, and taking packages out.

pub mod bytecode;
pub mod check;
pub mod create;
mod distribution;
mod egg;
pub mod known;
pub mod layout;
mod passed;
mod programs;
mod receipt;
pub mod record;
mod removal;
pub mod shadows;
mod site;

pub use distribution::Distribution;
pub use receipt::Receipt;
pub use site::Site;
