//! Brings archives and source trees into the cache.

mod archives;
mod direct;
mod remote;
mod source;

pub use archives::{trees, trees_with};
pub use direct::{DirectTree, direct_tree};
pub use source::source_tree;
