//! The vocabulary of mlpkg and its resolver. Nothing here does I/O: hosts and bytes are passed in.
//!
//! | module | job |
//! |---|---|
//! | `request`, `version`, `variant` | What the user asks for |
//! | `host`, `host_file`, `cards` | The machine that must run it |
//! | `record`, `siblings`, `artifact`, `wheel_name` | What an index knows of a package |
//! | `wheel_facts`, `exports`, `known` | The facts of a wheel with no record; a framework's symbols; those that the catalog has |
//! | `deciding`, `overlap` | Which of a wheel's files count; two wheels with one file |
//! | `upstream`, `vendor` | How a further release of it is found and measured; its makers' own indexes |
//! | `carried`, `shelf` | Which of its files a mirror has; the files that it holds for pip, R and conda |
//! | `python`, `native`, `r` | Its Python binding; its headers and flags; its R bindings |
//! | `recipe`, `template`, `toolchain` | How a variant is built from source, and with what |
//! | `cuda` | The compatibility tables, and the driver and kernel rules over them |
//! | `rocm` | AMD's targets, and the rule over them |
//! | `resolve` | Request + host + record → a choice, and why the others lost |
//! | `error`, `hint` | What failed and why; the commands that are offered next |
//! | `catalog` | The records compiled into the binary |
//!
//! The crate is internal to the `mlpkg` binary; `docs/architecture.md` maps the workspace.
#![doc(hidden)]

mod artifact;
mod cards;
mod carried;
pub mod catalog;
pub mod cuda;
pub mod deciding;
mod digest;
mod dotted;
mod error;
pub mod exports;
pub mod hint;
mod host;
mod host_file;
mod known;
mod name;
mod native;
pub mod overlap;
mod python;
mod r;
mod recipe;
mod record;
mod request;
pub mod requirement;
pub mod resolve;
pub mod rocm;
mod shelf;
mod siblings;
mod template;
pub mod text;
mod tie;
mod toolchain;
mod upstream;
mod variant;
mod vendor;
mod version;
mod wheel_facts;
mod wheel_name;

pub use artifact::{Artifact, Ecosystem, Origin, Purl};
pub use cards::GpuArch;
pub use digest::{Hashing, Sha256};
pub use dotted::Dotted;
pub use error::{Context, Error, ErrorKind, Result};
pub use exports::Exports;
pub use host::{AmdGpu, Arch, Gpu, Host, Os};
pub use host_file::HostOverrides;
pub use known::{KnownDistribution, KnownExports, KnownWheel};
pub use name::{Name, RelativePath};
pub use native::{Headers, Native, Word};
pub use python::{Binding, Edit};
pub use r::{GpuExample, RBinary, RBinding, RName, RPackage, RSource, RStep, is_binding_of, platform_of_r};
pub use recipe::{CondaPin, Placement, Recipe, Source, SourceRoute, Step, VersionFrom};
pub use record::{Component, ComponentFile, Facts, Java, KernelFile, Package, Platform, Release};
pub use request::Request;
pub use shelf::{Shelf, ShelfKind, Shelved};
pub use template::{Placeholder, Template};
pub use tie::{CxxAbi, FrameworkBuild, Interface, Tie};
pub use toolchain::{Compiler, CompilerFamily, Nvcc, Toolchain};
pub use upstream::{ClosureRule, Distribution, LibraryRule, Upstream};
pub use variant::{Accelerator, Variant, VariantRequest};
pub use vendor::{Declared, Vendor, VendorPlace};
pub use version::{Version, VersionRequest};
pub use wheel_facts::{NativeCode, Part, Supply, WheelFacts, is_a_frameworks};
pub use wheel_name::{WheelName, sdist_name};
