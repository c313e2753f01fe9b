//! What the user set for one install, and what it works with.

use std::path::PathBuf;

use mlpkg_builder::Builder;
use mlpkg_environment::Destinations;
use mlpkg_index::{Request, resolve::BuildPolicy};
use mlpkg_sources::Sources;
use mlpkg_system::host::Machine;

use crate::solve::Strategy;

#[derive(Debug, Default)]
pub struct Options {
    pub destinations: Destinations,
    pub create: bool,
    /// The interpreter or version that `create` uses.
    pub base_python: Option<PathBuf>,
    pub upgrade: bool,
    pub reinstall: bool,
    pub dry_run: bool,
    pub no_deps: bool,
    pub build: BuildPolicy,
    /// The user's own tree, in place of the pinned source.
    pub from: Option<PathBuf>,
    /// A framework to install first, which `build` does not apply to.
    pub against: Option<Request>,
    /// Do not ask before building.
    pub yes: bool,
    /// How many compilers a build may run at once.
    pub jobs: Option<u32>,
}

impl Options {
    pub(super) fn strategy(&self) -> Strategy {
        Strategy { upgrade: self.upgrade, reinstall: self.reinstall, no_deps: self.no_deps, build: self.build }
    }

    /// Whether an installed build stays only if it is the one that would be chosen now.
    pub(super) fn chooses_anew(&self) -> bool {
        self.upgrade || self.build == BuildPolicy::Always || self.from.is_some()
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Installer<'a> {
    pub(crate) sources: &'a Sources<'a>,
    pub(crate) machine: &'a Machine<'a>,
    pub(crate) builder: &'a Builder<'a>,
    pub(crate) options: &'a Options,
}
