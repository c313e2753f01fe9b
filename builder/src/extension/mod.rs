//! The default recipe, for a project that is compiled against torch or for CUDA, and has no route of its own.
//!
//! | module | job |
//! |---|---|
//! | `files`, `project` | Its files; what they say of its build |
//! | `record` | Makes its record |
//! | `toolkit` | Lays out the CUDA toolkit that its build sees |
//! | `editable` | Builds one in its own directory |

mod editable;
pub(crate) mod files;
pub(crate) mod project;
mod record;
pub(crate) mod toolkit;

pub use files::ProjectFiles;
pub use project::Project;
pub use record::Extension;
