//! All that a solution depends on, besides the indexes.

use std::collections::{BTreeMap, BTreeSet};

use mlpkg_environment::{ResolvedPackage, python::Site, r::Runtime};
use mlpkg_index::{
    Host, Name, Package, Request, Result, Shelf, Toolchain,
    resolve::{BuildPolicy, Environment, Needs},
};
use mlpkg_sources::indexes::Found;
use mlpkg_system::python::{Interpreter, foreign};

use super::wanted::Wanted;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Strategy {
    /// The named packages move to the best release, and what they need only as far as it must.
    pub(crate) upgrade: bool,
    pub(crate) reinstall: bool,
    pub(crate) no_deps: bool,
    /// `Always` is meant for the named packages, not for what they need.
    pub(crate) build: BuildPolicy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// No Python is among the targets, so each request stands alone.
    Cores,
    /// Only the packages that have a record. No Python index is asked.
    Records,
    /// Every package, by what is known without downloading one to measure it.
    Known,
    Whole,
}

#[derive(Clone)]
pub(crate) struct Problem<'a> {
    pub(crate) wanted: &'a Wanted,
    pub(crate) host: Host,
    pub(crate) scope: Scope,
    /// For uv to run with.
    pub(crate) python: Option<&'a Interpreter>,
    /// The environment of `python`, where that is the target. With none, the solution is for a new one on `host`.
    pub(crate) site: Option<&'a Site<'a>>,
    pub(crate) strategy: Strategy,
    /// It is for a lock or a mirror, which holds the source of what the default recipe builds, whatever the policy.
    pub(crate) keeps_sources: bool,
    /// The user has said which GPUs there are. Otherwise a machine with none may be a login node.
    pub(crate) are_gpus_stated: bool,
    /// The requirements that are there only to pin what the others need, and so are judged as dependencies.
    pub(crate) pins_only: BTreeSet<Name>,
    /// What each named build must serve besides Python.
    pub(crate) needs: BTreeMap<Name, Needs>,
    /// For asking R's repositories which bindings they have. With none, they are taken to have any.
    pub(crate) r: Option<&'a Runtime>,
    /// The framework to build an add-on against.
    pub(crate) against: Option<&'a Request>,
    /// Records in the place of the indexes' own: a finished build, or the user's own tree.
    pub(crate) records: BTreeMap<Name, Found>,
    /// What an earlier lock or mirror has, and so stays if it can.
    pub(crate) earlier_builds: Vec<ResolvedPackage>,
    pub(crate) earlier_versions: BTreeMap<Name, String>,
    /// The ordinary packages of the mirror that is being added to. They count like a trusted registry's.
    pub(crate) earlier_files: Option<&'a Shelf>,
    pub(crate) toolchain: &'a dyn Fn(&Package) -> Result<Toolchain>,
}

/// For where nothing is built.
fn no_toolchain(_: &Package) -> Result<Toolchain> {
    Ok(Toolchain::default())
}

impl<'a> Problem<'a> {
    /// Binaries alone, for a new environment.
    pub(crate) fn new(wanted: &'a Wanted, host: Host, scope: Scope, python: Option<&'a Interpreter>) -> Self {
        Self {
            wanted,
            host,
            scope,
            python,
            site: None,
            strategy: Strategy { build: BuildPolicy::Never, ..Strategy::default() },
            keeps_sources: false,
            are_gpus_stated: false,
            pins_only: BTreeSet::new(),
            needs: BTreeMap::new(),
            r: None,
            against: None,
            records: BTreeMap::new(),
            earlier_builds: Vec::new(),
            earlier_versions: BTreeMap::new(),
            earlier_files: None,
            toolchain: &no_toolchain,
        }
    }

    /// Its markers, with nothing installed.
    pub(super) fn bare_environment(&self) -> Result<Environment> {
        let markers = match self.site {
            Some(site) if self.host.python.as_ref() == Some(&site.interpreter.version) => {
                site.interpreter.markers.clone()
            }
            _ => foreign::markers(&self.host)?,
        };
        Ok(Environment::new(markers, Vec::new()))
    }

    /// Whether a named package that is installed stays only if it is the one that would be chosen now.
    pub(super) fn chooses_anew(&self, name: &Name) -> bool {
        let Strategy { upgrade, reinstall, build, .. } = self.strategy;
        upgrade
            || reinstall
            || build == BuildPolicy::Always
            || self.needs.contains_key(name)
            || self.records.contains_key(name)
    }
}
