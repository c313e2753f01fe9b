//! Facts from binaries and archives. Bytes go in and facts come out; nothing is executed.
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

pub mod archive;
mod binary;
mod elf;
mod fatbin;
mod macho;
mod member;
mod metadata;
mod native_code;
pub mod offload;
mod opened;
mod packed;
mod pe;
mod summary;
pub mod system;
mod wheel;

pub use binary::{Binary, Depth, Symbols, is_library};
pub use elf::{Elf, SearchPathSlot};
pub use macho::MachO;
pub use member::{Member, Members};
pub use metadata::Metadata;
pub use native_code::Libraries;
pub use packed::binaries_in;
pub use pe::Pe;
pub use summary::{summarize, variant_of};
pub use wheel::{Wheel, top_level_module};
