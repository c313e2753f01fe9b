//! Which AMD code runs on which GPU. All of it restates LLVM's and AMD's documents, and none has been seen on a GPU.

mod bundles;
mod target;

pub use bundles::{BundleFile, BundleGroup, Bundles, main_library};
pub use target::Gfx;
