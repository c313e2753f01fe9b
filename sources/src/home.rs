//! The directories that hold mlpkg's own state.

use std::path::PathBuf;

use mlpkg_index::{Error, Result};
use mlpkg_system::files::{env_path, system_path};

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
        let shared = if cfg!(windows) { env_path("ProgramData") } else { None };
        let shared = shared.unwrap_or_else(|| system_path("etc"));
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
