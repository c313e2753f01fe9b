//! What all builds of one run share.

use std::sync::OnceLock;

use mlpkg_index::{Compiler, Error, HostOverrides, Nvcc, Result};
use mlpkg_sources::{Requirements, Sources};

pub struct Builder<'a> {
    pub sources: &'a Sources<'a>,
    /// A host file may describe another machine's compilers.
    pub(crate) overrides: &'a HostOverrides,
    /// How many compilers may run at once.
    pub(crate) jobs: Option<u32>,
    /// The Python indexes that this run names. Its tools come from there too.
    pub(crate) indexes: Requirements,
    pub(crate) compilers: OnceLock<(Vec<Compiler>, Vec<Nvcc>)>,
}

impl<'a> Builder<'a> {
    pub fn new(sources: &'a Sources<'a>, overrides: &'a HostOverrides, jobs: Option<u32>) -> Self {
        Self { sources, overrides, jobs, indexes: Requirements::default(), compilers: OnceLock::new() }
    }

    pub fn with_indexes_of(mut self, wanted: &Requirements) -> Self {
        let is_for_tools = |key: &str| !key.ends_with("-binary");
        self.indexes.options = wanted.options.iter().filter(|(key, _)| is_for_tools(key)).cloned().collect();
        self
    }

    pub(crate) fn ask(&self, yes: bool) -> Result<()> {
        if yes || self.sources.reporter.confirm("Build now?")? {
            return Ok(());
        }
        Err(Error::failed("the build was declined, and nothing has changed").hint("--build never takes only binaries"))
    }
}
