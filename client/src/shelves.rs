//! Hands a registry's own copies of dependencies and tools to the installer that they are for.

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Host, Name, Result, ShelfKind, Shelved, WheelName};
use mlpkg_system::{files, parallel};
use pep508_rs::Requirement;
use tempfile::TempDir;

use crate::{Session, build::layout, cache::Area, fetch::Fetcher, indexes, python::stand_ins::Provided};

/// Puts each file, with its hash checked, at the path that `to` gives. The cache keeps a copy.
pub(crate) fn take(session: &Session<'_>, shelved: &[&Shelved], to: impl Fn(&Shelved) -> PathBuf + Sync) -> Result<()> {
    let cache = session.cache()?;
    let fetcher = Fetcher { session, cache, pip: None };
    let folder = cache.folder(Area::Shelved)?;
    let placed = parallel::map(shelved, |file| {
        let (kept, to) = (folder.join(file.artifact.sha256.to_string()), to(file));
        if !files::hash(&kept).is_ok_and(|(hash, _)| hash == file.artifact.sha256) {
            fetcher.with_file(&file.artifact, |path| Ok(fs::rename(path, &kept)?))?;
        }
        layout::make_parent(&to)?;
        Ok(reflink_copy::reflink_or_copy(&kept, &to).map(drop)?)
    });
    placed.map(drop)
}

/// A folder of wheels for pip to choose from.
pub(crate) struct Wheels(TempDir);

impl Wheels {
    /// `None` unless the registries have each of `needed` for `host`. It also takes what they have of `also`.
    pub(crate) fn gather(
        session: &Session<'_>,
        host: &Host,
        needed: &[Requirement],
        also: &[Requirement],
        provided: &Provided,
    ) -> Result<Option<Self>> {
        let shelf = indexes::shelf(session, ShelfKind::Python)?;
        let name = |requirement: &Requirement| Name::from(&requirement.name).to_string();
        let suits = |file: &Shelved| {
            file.artifact
                .file
                .file_name()
                .parse::<WheelName>()
                .is_ok_and(|wheel| wheel.may_suit(host) && !provided.contains_key(&wheel.distribution))
        };
        let mut wheels = shelf.reachable(needed.iter().chain(also).map(name).collect(), suits);
        if !needed.iter().all(|needed| wheels.iter().any(|file| file.name == name(needed))) {
            return Ok(None);
        }
        // Of two files with one name, the earlier registry's is the later here.
        wheels.reverse();
        wheels.sort_by_key(|file| file.artifact.file.file_name());
        wheels.dedup_by_key(|file| file.artifact.file.file_name());
        let folder = session.cache()?.scratch()?;
        take(session, &wheels, |file| folder.path().join(file.artifact.file.file_name()))?;
        Ok(Some(Self(folder)))
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Has pip look here and nowhere else.
    pub(crate) fn restrict(&self, pip: &mut std::process::Command) {
        pip.args(["--no-index", "--find-links"]).arg(self.folder()).env_remove("PIP_FIND_LINKS");
        // Its files may name further links, and this is how it is told to read none.
        pip.env("PIP_CONFIG_FILE", crate::python::NULL_FILE);
    }
}
