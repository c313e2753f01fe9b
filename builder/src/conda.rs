//! Makes a conda prefix with the libraries or tools of a build.

use std::path::Path;

use fs_err as fs;
use mlpkg_index::{Context, Host, Result, ShelfKind, Shelved, text};
use mlpkg_sources::{Sources, download::conda, indexes, shelves};
use mlpkg_system::{network, owned};

/// Makes a prefix with these packages of conda-forge and what they need: from a registry that has them, if one does.
pub(crate) fn create_prefix(sources: &Sources<'_>, host: &Host, pins: &[String], prefix: &Path) -> Result<()> {
    let cache = sources.cache()?;
    let shelf = indexes::shelf(sources, ShelfKind::Conda)?;
    let scratch = owned::temporary_dir()?;
    let mut command = conda::create_command(cache, "conda-forge", prefix)?;
    if let Some(files) = shelf.set(&conda::question(host, pins)) {
        let path_of = |file: &Shelved| scratch.path().join(conda::subdir(host)).join(file.artifact.file.file_name());
        shelves::take(sources, &files, path_of)?;
        let urls = files.iter().filter_map(|file| url::Url::from_file_path(path_of(file)).ok());
        fs::write(scratch.path().join("list.txt"), format!("@EXPLICIT\n{}\n", text::join(urls, "\n")))?;
        command.args(["--offline", "--file"]).arg(scratch.path().join("list.txt"));
    } else {
        network::require_upstream()?;
        command.args(pins);
    }
    let _lock = cache.lock("conda", || {})?;
    command.stdout().map(drop).context(|| "the conda client failed").hint("check the network and conda's settings")
}
