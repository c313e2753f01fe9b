//! uv, which knows Python's packaging: it chooses versions, fetches and unpacks wheels, and builds sources.
//!
//! | module | job |
//! |---|---|
//! | `program`, `runner` | Finds or fetches a tested uv; starts it with the user's settings, and without their secrets |
//! | `python` | A Python for a machine that has none |
//! | `compile`, `listing`, `locate` | Asks what requirements come to; the files of each release in the answer; their URLs |
//! | `unpack`, `build` | Brings wheels into the cache; builds a directory, a checkout or an sdist |

mod build;
mod compile;
mod listing;
mod locate;
mod program;
pub(crate) mod python;
mod runner;
mod unpack;

pub use compile::{Answer, Query, Traced};
pub use listing::{Link, Listed};
pub use program::release_for;
pub use runner::{Uv, without_advice};
