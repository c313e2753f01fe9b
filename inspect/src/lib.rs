//! Facts from binaries and archives. Bytes go in and facts come out; nothing is executed.
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

pub mod archive;
mod elf;
mod fatbin;
mod member;
mod metadata;
mod summary;
mod wheel;

pub use elf::{Depth, Elf, SearchPathSlot};
pub use metadata::Metadata;
pub use summary::{summarize, variant_of};
pub use wheel::{Member, Wheel};
