//! Downloads conda packages with the user's own client, so that their mirrors and credentials apply.

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, Host, Origin, Os, Purl, RelativePath, Result, Sha256, Shelved};
use mlpkg_system::{
    clients::{self, Client, Tool},
    owned,
};

use crate::{Cache, cache::Area, transfer::largest_file};

/// micromamba files a package under its channel's scheme, host, name and platform.
const MAX_PACKAGE_DEPTH: usize = 8;

/// `conda create` from one channel, with the cache's package folder. Hold the lock `conda` while it runs.
/// It is not `--quiet`, under which micromamba fails without saying why.
pub fn create_command(cache: &Cache, channel: &str, prefix: &Path) -> Result<Client> {
    let mut command = Client::new(Tool::Conda, clients::conda()?)?;
    command
        .args(["create", "--yes", "--override-channels", "--channel", channel, "--prefix"])
        .arg(prefix)
        // The folder is shared, so that the channel's index is fetched once and not for each package.
        .env("CONDA_PKGS_DIRS", cache.folder(Area::Conda)?)
        .envs([("CONDA_REGISTER_ENVS", "false"), ("MAMBA_REGISTER_ENVS", "false")]);
    Ok(command)
}

pub fn subdir(host: &Host) -> String {
    let arch = match (host.os, host.arch.as_str()) {
        (_, "x86_64") => "64",
        (Os::MacOs | Os::Windows, "aarch64") => "arm64",
        (_, other) => other,
    };
    format!("{}-{arch}", host.os.to_string().replace("macos", "osx").replace("windows", "win"))
}

/// The name of the set of files that answers `pins` in a mirror.
pub fn question(host: &Host, pins: &[String]) -> String {
    format!("{} {}", subdir(host), pins.join(" "))
}

/// The packages that `pins` come to on `host`, in the order of their installing. With `download`, each with its file.
pub fn solve(cache: &Cache, host: &Host, pins: &[String], download: bool) -> Result<Vec<(Shelved, Option<PathBuf>)>> {
    #[derive(serde::Deserialize)]
    struct Linked {
        name: String,
        version: String,
        #[serde(rename = "fn")]
        file: RelativePath,
        size: u64,
        sha256: Sha256,
    }
    let _lock = cache.lock("conda", || {})?;
    let scratch = cache.scratch()?;
    let packages = cache.folder(Area::Conda)?;
    let run = |mode: &[&str]| {
        let mut command = create_command(cache, "conda-forge", &scratch.path().join("unused"))?;
        command.args(mode).args(pins).env("CONDA_SUBDIR", subdir(host));
        command.envs(host.glibc.iter().map(|version| ("CONDA_OVERRIDE_GLIBC", version.to_string())));
        command.stdout().context(|| "the conda client failed")
    };
    let mut report: serde_json::Value = serde_json::from_str(&run(&["--dry-run", "--json"])?)?;
    let linked: Vec<Linked> = serde_json::from_value(report["actions"]["LINK"].take())
        .hint("mirroring conda's packages needs micromamba or mamba")?;
    download.then(|| run(&["--download-only"])).transpose()?;
    let with_files = linked.into_iter().map(|Linked { name, version, file, size, sha256 }| {
        let path = largest_file(&packages, file.file_name(), MAX_PACKAGE_DEPTH).map(|(_, path)| path);
        (Shelved::new(name, version, Artifact { file, size, sha256, origin: Origin::Blob }), path)
    });
    Ok(with_files.collect())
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
    let packages = cache.folder(Area::Conda)?;
    let scratch = cache.scratch()?;
    let mut command = create_command(cache, qualifier("channel")?, &scratch.path().join("unused"))?;
    command
        .args(["--download-only", "--no-deps", &format!("{}=={}={}", purl.name, purl.version, qualifier("build")?)])
        .env("CONDA_SUBDIR", qualifier("subdir")?);
    let find = || largest_file(&packages, artifact.file.file_name(), MAX_PACKAGE_DEPTH);
    let finished = command.run(|| progress(find().map_or(0, |(size, _)| size)))?;
    finished.success().context(|| "the conda client failed")?;
    let (_, path) = find().ok_or_else(|| Error::failed("the conda client fetched a file of another name"))?;
    fs::rename(&path, to)?;
    let unpacked = artifact.file.file_name().trim_end_matches(".conda").trim_end_matches(".tar.bz2");
    owned::remove(&path.with_file_name(unpacked))
}
