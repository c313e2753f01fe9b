//! Finds a uv of the tested series, or fetches one by its hash.

use std::{
    env::consts::EXE_SUFFIX,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, Host, Origin, Purl, Result, ShelfKind, WheelName};
use mlpkg_system::{copy, files, host, link::LinkMode, process};

use crate::{
    Pip,
    cache::{Area, CachedFile},
    download::Downloader,
    indexes,
    sources::Sources,
};

const SERIES: &str = "0.13.";
/// The name and the sha256 of each wheel of the release that is fetched.
const RELEASE: &str = include_str!("release.txt");

fn is_tested(program: &Path) -> bool {
    let banner = process::output(Command::new(program).arg("--version"));
    banner.is_ok_and(|banner| banner.split_whitespace().nth(1).is_some_and(|version| version.starts_with(SERIES)))
}

fn suits(file: &Artifact, host: &Host) -> bool {
    let wheel = file.file.file_name().parse::<WheelName>();
    wheel.is_ok_and(|wheel| wheel.version.to_string().starts_with(SERIES) && wheel.platform_on(host).is_some())
}

/// The wheel of uv that runs on `host`.
pub fn release_for(host: &Host) -> Result<Artifact> {
    for (file, hash) in RELEASE.lines().filter_map(|line| line.split_once(' ')) {
        let wheel: WheelName = file.parse()?;
        let origin = Origin::Upstream(Purl::pypi(&wheel.distribution, &wheel.version)?);
        let artifact = Artifact::pinned(file.parse()?, hash.parse()?, origin);
        if suits(&artifact, host) {
            return Ok(artifact);
        }
    }
    Err(Error::failed(format!("uv has no wheel for {} {}", host.os, host.arch)))
}

/// The one beside mlpkg, then one on `PATH`, then a mirror's, then the one of the Python index.
pub(super) fn find(sources: &Sources<'_>, pip: Option<&Pip<'_>>) -> Result<PathBuf> {
    let name = format!("uv{EXE_SUFFIX}");
    static PRESENT: OnceLock<Option<PathBuf>> = OnceLock::new();
    let present = PRESENT.get_or_init(|| {
        let beside = std::env::current_exe().map(|own| own.with_file_name(&name));
        let mut paths = beside.into_iter().chain(which::which_all("uv").into_iter().flatten());
        paths.find(|path| path.is_file() && is_tested(path))
    });
    if let Some(found) = present {
        return Ok(found.clone());
    }
    fetch(sources, pip, &name)
        .context(|| "mlpkg needs uv to choose Python packages, and cannot fetch it")
        .hint(format!("put uv {SERIES}x on PATH or beside mlpkg; a mirror carries it once `mirror` runs again"))
}

fn fetch(sources: &Sources<'_>, pip: Option<&Pip<'_>>, name: &str) -> Result<PathBuf> {
    let cache = sources.cache()?;
    let program = cache.folder(Area::Uv)?.join(format!("{SERIES}x")).join(name);
    let _lock = cache.lock("uv", || sources.reporter.status("Waiting for another mlpkg to fetch uv"))?;
    if program.is_file() {
        return Ok(program);
    }
    let here = host::without_gpus(None)?;
    let shelf = indexes::shelf(sources, ShelfKind::Python)?;
    let shelved = shelf.files.into_iter().find(|file| file.name == "uv" && suits(&file.artifact, &here));
    let wheel = shelved.map_or_else(|| release_for(&here), |file| Ok(file.artifact))?;
    let trees = Downloader { sources, cache, pip }.fetch_all(&[&wheel])?;
    let (_, file) = trees[&wheel.sha256]
        .files
        .iter()
        .find(|(path, _)| path.as_str().ends_with(&format!(".data/scripts/{name}")))
        .ok_or_else(|| Error::failed(format!("{} holds no {name}", wheel.file)))?;
    let scratch = cache.scratch()?;
    let staged = scratch.path().join(name);
    cache.placer(LinkMode::Copy).place(&CachedFile { executable: true, ..*file }, &staged)?;
    files::flush(&staged)?;
    copy::make_parent(&program)?;
    fs::rename(staged, &program)?;
    Ok(program)
}
