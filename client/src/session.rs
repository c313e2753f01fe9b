//! What one run of mlpkg knows: its folders, its options, and where to report.

use std::{
    env,
    path::{Path, PathBuf},
    sync::{Mutex, OnceLock},
};

use mlpkg_index::{Compiler, Error, HostOverrides, Nvcc, Package, Result};
use mlpkg_registry::files;

use crate::{Cache, host::GpuReport, indexes::Memo, settings::Settings, spec::Spec};

/// Host files, specs and settings are a few kilobytes.
const MAX_USER_FILE_SIZE: u64 = 1 << 20;

pub fn read_user_file(path: &Path) -> Result<Vec<u8>> {
    files::read_at_most(path, MAX_USER_FILE_SIZE)
}

/// An environment variable, where empty counts as unset.
pub(crate) fn env_path(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Receives progress and warnings, from any thread.
pub trait Reporter: Sync {
    fn status(&self, message: &str);
    fn warn(&self, message: &str);
    /// Starts a bar of `total` bytes. Call the result with each new position, and drop it when done.
    fn progress(&self, label: &str, total: u64) -> Box<dyn Fn(u64) + '_>;
    /// As `progress`, for work that is measured in percent.
    fn task(&self, label: &str) -> Box<dyn Fn(u64) + '_>;
    /// True where there is no terminal to ask on.
    fn confirm(&self, question: &str) -> Result<bool>;
}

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
    pub offline: bool,
    pub no_cache: bool,
    /// How many compilers a build may run at once.
    pub jobs: Option<u32>,
    /// Records whose recipes take the place of the indexes' own.
    pub(crate) specs: Vec<Package>,
    pub(crate) compilers: OnceLock<(Vec<Compiler>, Vec<Nvcc>)>,
    cache: OnceLock<Result<Cache>>,
    settings: OnceLock<Result<Settings>>,
    pub(crate) reporter: &'a dyn Reporter,
    pub(crate) gpus: OnceLock<GpuReport>,
    pub(crate) memo: Mutex<Memo>,
}

impl<'a> Session<'a> {
    pub fn new(reporter: &'a dyn Reporter) -> Result<Self> {
        Ok(Self {
            home: Home::locate()?,
            overrides: HostOverrides::default(),
            offline: false,
            no_cache: false,
            jobs: None,
            specs: Vec::new(),
            compilers: OnceLock::new(),
            cache: OnceLock::new(),
            settings: OnceLock::new(),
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
        let open = || if self.no_cache { Cache::temporary() } else { Cache::open(&self.home.cache, self.reporter) };
        self.cache.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    pub fn settings(&self) -> Result<&Settings> {
        self.settings.get_or_init(|| Settings::read(&self.home)).as_ref().map_err(Clone::clone)
    }

    /// Fails where nothing may be fetched but from the trusted registries.
    pub(crate) fn require_upstream(&self) -> Result<()> {
        match &self.settings()?.upstream_off_by {
            Some(file) => {
                Err(Error::failed(format!("no registry has it, and {} turns upstream access off", file.display()))
                    .hint("ask whoever runs your site's registry to mirror it"))
            }
            None => self.require_network(),
        }
    }

    pub(crate) fn require_network(&self) -> Result<()> {
        if self.offline {
            return Err(
                Error::failed("it is not in the cache, and --offline was given").hint("run once without --offline")
            );
        }
        Ok(())
    }
}
