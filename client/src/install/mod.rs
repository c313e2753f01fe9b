//! `mlpkg install`: solves, builds what has no binary, plans, and carries the plan out.
//!
//! | module | job |
//! |---|---|
//! | `options`, `outcome` | What the user set; what was done |
//! | `flow`, `locked` | An install of requests, and one of a lock |
//! | `pythons`, `target` | Finds or makes the environments, and the GPUs that they are for |
//! | `builds`, `locked_builds`, `framework` | Builds until the solution holds only binaries; for a lock; what they link to |
//! | `ahead` | Checks cached files while the solve waits |
//! | `plan`, `extraneous`, `abandoned` | What stays, goes and comes; what a sync takes out; NVIDIA's wheels that go |
//! | `apply`, `fetching`, `staging`, `inherited`, `load_check` | Fetches, stages, checks and commits a plan in Python |
//! | `amend` | Changes ordinary wheels on their way in, so that they work together |
//! | `folders` | The same for an R library and a prefix |

pub(crate) mod abandoned;
mod ahead;
mod amend;
mod apply;
mod builds;
mod extraneous;
mod fetching;
mod flow;
mod folders;
mod framework;
mod inherited;
mod load_check;
mod locked;
mod locked_builds;
mod options;
mod outcome;
mod plan;
mod pythons;
mod staging;
mod target;

pub(crate) use builds::LocalBuilds;
pub use flow::install;
pub(crate) use locked::install_locked;
pub(crate) use options::Installer;
pub use options::Options;
pub use outcome::{Outcome, PackageOutcome};
pub(crate) use target::{machine_for, machine_unless_seen};
