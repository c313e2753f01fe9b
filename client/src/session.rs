//! What one run of mlpkg knows: its folders, its options, and where to report.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
};

use mlpkg_index::{Compiler, Error, HostOverrides, Nvcc, Package, Result};
use mlpkg_system::{
    Reporter,
    files::env_path,
    link::LinkMode,
    network::{self, Policy},
};

use crate::{Cache, host::GpuReport, indexes::Memo, settings::Settings, spec::Spec};

/// The folders that hold mlpkg's own state.
#[derive(Debug, Clone)]
pub struct Home {
    pub cache: PathBuf,
    /// Settings, pinned roots, and the newest metadata seen of each registry.
    pub config: PathBuf,
    /// The same for every user of this machine.
    pub site: PathBuf,
}

impl Home {
    pub fn locate() -> Result<Self> {
        let shared =
            env_path("ProgramData").filter(|_| cfg!(windows)).unwrap_or_else(|| crate::host::system_path("etc"));
        let site = shared.join("mlpkg");
        if let Some(home) = env_path("MLPKG_HOME") {
            let home = std::path::absolute(home)?;
            return Ok(Self { cache: home.join("cache"), config: home.join("config"), site });
        }
        let (cache, config) = dirs::cache_dir().zip(dirs::config_dir()).ok_or_else(|| {
            Error::failed("cannot find this user's home folder")
                .hint("set MLPKG_HOME to a folder for mlpkg's cache and settings")
        })?;
        Ok(Self { cache: cache.join("mlpkg"), config: config.join("mlpkg"), site })
    }
}

pub struct Session<'a> {
    pub home: Home,
    pub overrides: HostOverrides,
    pub no_cache: bool,
    /// In place of the settings' own.
    pub link_mode: Option<LinkMode>,
    /// How many compilers a build may run at once.
    pub jobs: Option<u32>,
    /// Records whose recipes take the place of the indexes' own.
    pub(crate) specs: Vec<Package>,
    pub(crate) compilers: OnceLock<(Vec<Compiler>, Vec<Nvcc>)>,
    cache: OnceLock<Result<Cache>>,
    settings: Result<Settings>,
    pub(crate) reporter: &'a dyn Reporter,
    pub(crate) gpus: OnceLock<GpuReport>,
    pub(crate) memo: Mutex<Memo>,
}

impl<'a> Session<'a> {
    /// Also sets the network gate for this run.
    pub fn new(reporter: &'a dyn Reporter, offline: bool) -> Result<Self> {
        let home = Home::locate()?;
        let settings = Settings::read(&home);
        let upstream_refusal = settings.as_ref().map_or_else(|error| Some(error.clone()), Settings::upstream_refusal);
        network::set_policy(Policy { offline, upstream_refusal });
        Ok(Self {
            home,
            overrides: HostOverrides::default(),
            no_cache: false,
            link_mode: None,
            jobs: None,
            specs: Vec::new(),
            compilers: OnceLock::new(),
            cache: OnceLock::new(),
            settings,
            reporter,
            gpus: OnceLock::new(),
            memo: Mutex::default(),
        })
    }

    /// `path` is a spec's folder or its file.
    pub fn add_spec(&mut self, path: &Path) -> Result<()> {
        self.specs.push(Spec::read(path)?.record()?);
        Ok(())
    }

    pub(crate) fn cache(&self) -> Result<&Cache> {
        let open = || {
            let link_mode = self.link_mode.or(self.settings()?.link_mode).unwrap_or_default();
            if self.no_cache {
                Cache::temporary(link_mode)
            } else {
                Cache::open(&self.home.cache, link_mode, self.reporter)
            }
        };
        self.cache.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// This does not open it.
    pub(crate) fn goes_without_cache(&self) -> bool {
        self.no_cache || self.cache.get().is_some_and(|cache| cache.as_ref().is_ok_and(Cache::is_temporary))
    }

    pub fn settings(&self) -> Result<&Settings> {
        self.settings.as_ref().map_err(Clone::clone)
    }
}
