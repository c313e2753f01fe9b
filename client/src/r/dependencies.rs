//! The R packages that a binding needs. R's own installer brings them, into a folder that is staged with the binding.

use std::path::Path;

use mlpkg_index::{Context, RName, Result, text};

use super::{Runtime, runtime::ask};
use crate::{Session, build::probe, install::Change};

impl Runtime {
    /// Installs into `destination` what the package with this `description` lacks in `libraries` and R's own.
    /// `tools` is set where the package is still to be compiled.
    pub(crate) fn provide(
        &self,
        session: &Session<'_>,
        description: &Path,
        tools: Option<&[RName]>,
        libraries: &[&Path],
        destination: &Path,
    ) -> Result<Vec<Change>> {
        fs_err::create_dir_all(destination)?;
        let flag = |is_set| if is_set { "1" } else { "" };
        let mut command = self.with_profile()?;
        command
            .env("MLPKG_DESCRIPTION", description)
            .env("MLPKG_DESTINATION", destination)
            .env("MLPKG_LIBRARIES", text::join(self.search_path(libraries).map(Path::display), "\n"))
            .env("MLPKG_TOOLS", text::join(tools.unwrap_or_default(), "\n"))
            .env("MLPKG_COMPILES", flag(tools.is_some()))
            .env("MLPKG_OFFLINE", flag(session.offline))
            .env("MLPKG_JOBS", session.jobs.unwrap_or_else(probe::cores).to_string());
        session.reporter.status("Checking the R packages that it needs; R installs any that are missing");
        let added = ask(&mut command, include_str!("scripts/dependencies.R"))
            .context(|| "cannot get the R packages that it needs");
        let added = added.hint("install them with install.packages() or your system's package manager, or set options(repos = …) in .Rprofile")?;
        added
            .into_iter()
            .map(|(name, version)| Ok(Change { name: name.parse::<RName>()?.to_string(), version }))
            .collect()
    }
}
