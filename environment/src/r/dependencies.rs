//! The R packages that a binding needs. R's own installer brings them, into a folder that is staged with the binding.

use std::path::{Path, PathBuf};

use mlpkg_index::{Context, Error, Host, RName, Result, ShelfKind, Shelved, text};
use mlpkg_registry::serve::packages_file;
use mlpkg_sources::{Sources, indexes, shelves};
use mlpkg_system::{clients::Client, files, network, secret};
use tempfile::TempDir;

use super::{Runtime, archive, runtime::ask};
use crate::Change;

const HINT: &str =
    "install them with install.packages() or your system's package manager, or set options(repos = …) in .Rprofile";

/// The package whose needs are in question.
#[derive(Clone, Copy)]
pub struct Needer<'a> {
    pub description: &'a Path,
    /// Set where it is still to be compiled.
    pub tools: Option<&'a [RName]>,
}

fn flag(is_set: bool) -> &'static str {
    if is_set { "1" } else { "" }
}

fn run(command: &mut Client, script: &str) -> Result<Vec<(String, String)>> {
    ask(command, &[include_str!("scripts/repositories.R"), include_str!("scripts/needs.R"), script].concat())
}

impl Runtime {
    fn about(&self, needer: Needer<'_>, destination: &Path) -> Result<Client> {
        fs_err::create_dir_all(destination)?;
        let mut command = self.with_profile()?;
        command
            .env("MLPKG_DESCRIPTION", needer.description)
            .env("MLPKG_DESTINATION", destination)
            .env("MLPKG_TOOLS", text::join(needer.tools.unwrap_or_default(), "\n"))
            .env("MLPKG_COMPILES", flag(needer.tools.is_some()))
            .env("MLPKG_HIDDEN", text::join(secret::variables().iter().map(|name| name.display()), "\n"));
        Ok(command)
    }

    /// Installs into `destination` what `needer` lacks in `libraries` and R's own: from the trusted registries where
    /// they have it all, and else from R's repositories.
    pub fn provide(
        &self,
        sources: &Sources<'_>,
        needer: Needer<'_>,
        libraries: &[&Path],
        destination: &Path,
        jobs: u32,
    ) -> Result<Vec<Change>> {
        let mut command = self.about(needer, destination)?;
        let script = include_str!("scripts/dependencies.R");
        let search_path = text::join(self.search_path(libraries).map(Path::display), "\n");
        command.env("MLPKG_LIBRARIES", &search_path);
        let (names, needs): (Vec<_>, Vec<_>) =
            run(&mut command, script).context(|| "cannot tell which R packages it lacks")?.into_iter().unzip();
        if names.is_empty() {
            return Ok(Vec::new());
        }
        if names.iter().any(|name| name == "R") {
            return Err(Error::nothing_fits(format!(
                "it needs {}, and this is R {}",
                text::list(&needs),
                self.version
            )));
        }
        let failure = || format!("cannot get the R packages that it needs: {}", text::list(&needs));
        let own = self.repository_of(sources, &names)?;
        let mut command = self.about(needer, destination)?;
        command.env("MLPKG_LIBRARIES", &search_path);
        match &own {
            Some(folder) => _ = command.env("MLPKG_R_REPOS", format!("file:{}", folder.path().display())),
            None => network::require_upstream().context(failure)?,
        }
        sources.reporter.status(&format!("Having R install {}", text::list(&names)));
        command.env("MLPKG_INSTALLS", "1").env("MLPKG_JOBS", jobs.to_string());
        let added = run(&mut command, script).context(failure).hint(HINT)?;
        added
            .into_iter()
            .map(|(name, version)| Ok(Change { name: name.parse::<RName>()?.to_string(), version }))
            .collect()
    }

    /// A repository on disk, if the registries have each of `names` for this R.
    fn repository_of(&self, sources: &Sources<'_>, names: &[String]) -> Result<Option<TempDir>> {
        let shelf = indexes::shelf(sources, ShelfKind::R)?;
        let mut packages = shelf.reachable(names.to_vec(), |file| archive::suits(file, &self.version, &self.platform));
        if !names.iter().all(|name| packages.iter().any(|file| file.name == *name)) {
            return Ok(None);
        }
        packages.sort_by_key(|file| file.artifact.sha256);
        packages.dedup_by_key(|file| file.artifact.sha256);
        let folder = tempfile::tempdir()?;
        let contrib = folder.path().join("src/contrib");
        shelves::take(sources, &packages, |file: &Shelved| {
            contrib.join(file.artifact.sha256.to_string()).join(file.artifact.file.file_name())
        })?;
        files::write_atomically(&contrib.join("PACKAGES"), packages_file(packages).as_bytes())?;
        Ok(Some(folder))
    }

    /// Writes into `destination` an archive of each package that `needer` needs on `host`, and returns them.
    pub fn gather(
        &self,
        sources: &Sources<'_>,
        needer: Needer<'_>,
        host: &Host,
        destination: &Path,
    ) -> Result<Vec<PathBuf>> {
        let version = host.r.as_ref().unwrap_or(&self.version);
        let is_this_r =
            archive::is_same_series(version, &self.version) && host.r_platform.as_ref() == Some(&self.platform);
        let mut command = self.about(needer, destination)?;
        command.env("MLPKG_VERSION", format!("{version}.0")).env("MLPKG_IS_THIS_R", flag(is_this_r));
        let found = run(&mut command, include_str!("scripts/gather.R"))
            .hint("set options(repos = …) in .Rprofile to a CRAN mirror that this machine reaches")?;
        let installed: Vec<_> = found
            .iter()
            .filter(|(kind, _)| kind == "folder")
            .map(|(_, path)| files::file_name(path.as_ref()))
            .collect();
        if !installed.is_empty() {
            sources.reporter.warn(&format!(
                "R's repositories do not offer {}, so this machine's installed copies are taken; they suit only the same R on the same system",
                text::list(installed)
            ));
        }
        let cache = sources.cache()?;
        let as_file = |(kind, path): (String, String)| match kind.as_str() {
            "folder" => archive::pack(cache, &cache.store_folder(path.as_ref())?, destination),
            _ => Ok(path.into()),
        };
        found.into_iter().map(as_file).collect()
    }
}
