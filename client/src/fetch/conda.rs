//! Downloads conda packages with the user's own client, so that their mirrors and credentials apply.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Ecosystem, Error, Purl, Result};
use mlpkg_registry::files;

use super::largest_file;
use crate::{Cache, process, session::env_path};

/// micromamba files a package under its channel's scheme, host, name and platform.
const MAX_PACKAGE_DEPTH: usize = 8;

pub(crate) fn client() -> Result<PathBuf> {
    let on_path = ["micromamba", "mamba", "conda"].into_iter().filter_map(|name| which::which(name).ok());
    // An activated shell has only a function of that name, and the program's path in a variable.
    let activated = ["MAMBA_EXE", "CONDA_EXE"].into_iter().filter_map(env_path).filter(|path| path.is_file());
    on_path.chain(activated).next().ok_or_else(|| {
        Error::failed(format!("it comes from conda-forge, and {} was not found", Ecosystem::Conda.clients()))
            .hint("install one of them and put it on PATH; micromamba is a single file and needs no root")
    })
}

/// `conda create` from one channel, with the cache's package folder. Hold the lock `conda` while it runs.
/// It is not `--quiet`, under which micromamba fails without saying why.
fn create_command(cache: &Cache, channel: &str, prefix: &Path) -> Result<Command> {
    let mut command = Command::new(client()?);
    command
        .args(["create", "--yes", "--override-channels", "--channel", channel, "--prefix"])
        .arg(prefix)
        // The folder is shared, so that the channel's index is fetched once and not for each package.
        .env("CONDA_PKGS_DIRS", cache.folder("conda")?)
        .envs([("CONDA_REGISTER_ENVS", "false"), ("MAMBA_REGISTER_ENVS", "false")]);
    Ok(command)
}

/// Makes a prefix with these packages of conda-forge and what they need.
pub(crate) fn create(cache: &Cache, pins: &[String], prefix: &Path) -> Result<()> {
    let _lock = cache.lock("conda", || {})?;
    let created = process::output(create_command(cache, "conda-forge", prefix)?.args(pins));
    created.map(drop).context(|| "the conda client failed").hint("check the network and conda's settings")
}

pub(super) fn download(
    cache: &Cache,
    purl: &Purl,
    artifact: &Artifact,
    to: &Path,
    progress: &dyn Fn(u64),
) -> Result<()> {
    let qualifier = |key| purl.qualifiers.get(key).ok_or_else(|| Error::failed(format!("{purl} has no `{key}`")));
    let _lock = cache.lock("conda", || {})?;
    let (packages, scratch) = (cache.folder("conda")?, cache.scratch()?);
    let mut command = create_command(cache, qualifier("channel")?, &scratch.path().join("unused"))?;
    command
        .args(["--download-only", "--no-deps", &format!("{}=={}={}", purl.name, purl.version, qualifier("build")?)])
        .env("CONDA_SUBDIR", qualifier("subdir")?);
    let find = || largest_file(&packages, artifact.file.file_name(), MAX_PACKAGE_DEPTH);
    let finished = process::run(&mut command, None, || progress(find().map_or(0, |(size, _)| size)))?;
    finished.success().context(|| "the conda client failed")?;
    let (_, path) = find().ok_or_else(|| Error::failed("the conda client fetched a file of another name"))?;
    fs::rename(&path, to)?;
    let unpacked = artifact.file.file_name().trim_end_matches(".conda").trim_end_matches(".tar.bz2");
    files::if_present(fs::remove_dir_all(path.with_file_name(unpacked))).map(drop)
}
