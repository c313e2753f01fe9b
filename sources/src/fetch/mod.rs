//! Brings archives and source trees into the cache.

mod archives;
mod source;

pub use archives::{trees, trees_with};
pub use source::source_tree;
