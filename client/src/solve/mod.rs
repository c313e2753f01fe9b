//! The one solve behind `install`, `resolve`, `lock`, `mirror` and `doctor --fix`.
//!
//! mlpkg knows which builds fit a machine, and uv knows Python's packaging. The builds that fit are offered to uv as
//! metadata-only wheels, uv chooses versions, and mlpkg checks the set and asks again until it holds.
//!
//! | module | job |
//! |---|---|
//! | `wanted`, `problem`, `solution` | What was asked for; all that the answer depends on; the answer |
//! | `installed` | What may stay as it is |
//! | `roots`, `records` | Which requests an index has a record of; those records |
//! | `offer`, `candidates` | A build as uv sees it; every build that fits |
//! | `query`, `picks`, `build_inputs` | One question to uv; its answer; what uv may build sources with |
//! | `solver` | Puts questions to uv, and widens the offers until there is an answer |
//! | `search`, `checks`, `lessons` | The rounds; what each checks, and what it learns |
//! | `bystanders` | The installed packages outside a set, which it must not break |
//! | `measure`, `judging` | A release that its record lacks; the wheels that have no record |
//! | `vendor`, `brought` | The builds on a vendor's own indexes; those that the user has brought |
//! | `extensions`, `projects` | The source archives that the default recipe builds; the paths and URLs that it builds |
//! | `r_sources` | Which bindings R's repositories have |
//! | `explain`, `files`, `assemble` | Why nothing fits, or a package was held back; the file of each release; the `Solution` |

mod assemble;
mod brought;
mod build_inputs;
mod bystanders;
mod candidates;
mod checks;
mod explain;
mod extensions;
mod files;
mod installed;
mod judging;
mod lessons;
pub(crate) mod measure;
mod not_mirrored;
mod offer;
mod picks;
mod problem;
pub(crate) mod projects;
mod query;
mod r_sources;
mod records;
mod roots;
mod search;
mod solution;
mod solver;
mod vendor;
mod wanted;

pub(crate) use build_inputs::BuildInputs;
pub(crate) use extensions::Sdist;
pub(crate) use installed::{already_solved, keepable, source_built_here, spare_libraries};
pub(crate) use problem::{Problem, Scope, Strategy};
pub(crate) use records::record_of_one;
pub(crate) use search::solve;
pub(crate) use solution::{Dependency, DependencyFile, Selected, Solution, Solved};
pub use wanted::Wanted;
