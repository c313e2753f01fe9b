//! Where one run gets its records and files.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
};

use mlpkg_index::{KnownDistribution, Name, Package, Result, Sha256};
use mlpkg_registry::{Location, Registry};
use mlpkg_system::{
    Reporter,
    link::LinkMode,
    network::{self, Policy},
};

use crate::{Cache, Home, settings::Settings, vendor};

/// The trusted registries, the catalog, and the cache of what came from them or from upstream.
pub struct Sources<'a> {
    pub home: Home,
    pub no_cache: bool,
    /// In place of the settings' own.
    pub link_mode: Option<LinkMode>,
    /// Records whose recipes take the place of the indexes' own.
    pub specs: Vec<Package>,
    /// Corrections to the default recipe that take the place of the catalog's.
    pub corrections: Vec<KnownDistribution>,
    pub reporter: &'a dyn Reporter,
    cache: OnceLock<Result<Cache>>,
    settings: Result<Settings>,
    opened: Mutex<OpenRegistries>,
}

/// The registries that this run has refreshed, and the files that it has seen there.
#[derive(Default)]
pub(crate) struct OpenRegistries {
    pub(crate) registries: BTreeMap<Name, Registry>,
    /// The registry that holds each blob named so far.
    pub(crate) holders: BTreeMap<Sha256, Location>,
    /// Locked files that a registry has a copy of, wherever they came from. Each with its size.
    pub(crate) copies: BTreeMap<Sha256, u64>,
    pub(crate) vendors: vendor::Seen,
}

impl<'a> Sources<'a> {
    /// Also sets the network gate for this run.
    pub fn new(reporter: &'a dyn Reporter, offline: bool) -> Result<Self> {
        let home = Home::locate()?;
        let settings = Settings::read(&home);
        let upstream_refusal = settings.as_ref().map_or_else(|error| Some(error.clone()), Settings::upstream_refusal);
        network::set_policy(Policy { offline, upstream_refusal });
        Ok(Self {
            home,
            no_cache: false,
            link_mode: None,
            specs: Vec::new(),
            corrections: Vec::new(),
            reporter,
            cache: OnceLock::new(),
            settings,
            opened: Mutex::default(),
        })
    }

    pub fn cache(&self) -> Result<&Cache> {
        let open = || {
            let link_mode = self.link_mode.or(self.settings()?.link_mode).unwrap_or_default();
            if self.no_cache {
                return Cache::temporary(link_mode);
            }
            let cache = Cache::open(&self.home.cache, link_mode, self.reporter)?;
            Ok(match &self.settings()?.shared_cache {
                Some(folder) => cache.with_shared(folder, self.reporter),
                None => cache,
            })
        };
        self.cache.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// This does not open it.
    pub fn goes_without_cache(&self) -> bool {
        self.no_cache || self.cache.get().is_some_and(|cache| cache.as_ref().is_ok_and(Cache::is_temporary))
    }

    pub fn settings(&self) -> Result<&Settings> {
        self.settings.as_ref().map_err(Clone::clone)
    }

    pub(crate) fn opened(&self) -> MutexGuard<'_, OpenRegistries> {
        self.opened.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
