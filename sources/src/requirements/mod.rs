//! Requests as pip takes them: by name, by path or by URL, as arguments or in files.

mod direct;
mod file;
mod set;

pub(crate) use direct::public_url;
pub use direct::{DirectRequirement, DirectSource};
pub use set::Requirements;
