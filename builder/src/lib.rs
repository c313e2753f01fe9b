//! Builds a variant from its recipe: tools → source → steps → layout → relocation → checks → one archive.
//!
//! | module | job |
//! |---|---|
//! | `spec` | Reads a spec into a record |
//! | `extension` | Makes the record of a project that has no spec, by the default recipe |
//! | `builder`, `job`, `run` | What all builds of a run share; one build; its stages, in order |
//! | `probe`, `tools` | What this machine has; what one build gets |
//! | `toolbox`, `conda`, `debian_toolkit` | Fetches what it lacks |
//! | `workspace` | Where a build runs, and how far it came |
//! | `source`, `own_tree`, `checkout` | The pinned source with its patches; the user's own folder in its place |
//! | `steps`, `log` | Runs the drivers in a cleaned environment; reads progress and errors from their output |
//! | `layout`, `includes`, `relocate`, `product`, `archive` | Gathers the result, frees it of this machine, checks and packs it |
//! | `r_binding` | Compiles an R binding against a finished core |
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

pub mod archive;
mod builder;
mod checkout;
mod conda;
mod debian_toolkit;
pub mod extension;
mod includes;
mod job;
mod layout;
mod log;
pub mod own_tree;
pub mod probe;
mod product;
pub mod r_binding;
mod relocate;
mod run;
mod source;
pub mod spec;
mod steps;
mod toolbox;
pub mod tools;
mod values;
mod workspace;

pub use builder::Builder;
pub use checkout::Checkout;
pub use job::{FrameworkFiles, Job};
pub use product::{Built, Manifest};
pub use run::announce;
