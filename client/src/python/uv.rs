//! Asks uv what requirements come to on any host. pip applies this machine's markers whatever platform it is told.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, ErrorKind, Host, Name, Origin, Purl, Result, Sha256, WheelName};
use mlpkg_registry::files;
use serde::Deserialize;

use super::{Pip, foreign};
use crate::{Session, process};

#[derive(Clone)]
pub(crate) struct Uv<'a> {
    session: &'a Session<'a>,
    program: PathBuf,
    python: PathBuf,
    /// uv reads none of pip's settings, and must choose from the index that pip then downloads from.
    settings: Vec<(&'static str, String)>,
    /// Where else it looks, or instead.
    links: Vec<OsString>,
}

/// One release, as its index lists it.
pub(crate) struct Listed {
    pub(crate) name: Name,
    pub(crate) version: String,
    pub(crate) wheels: Vec<(WheelName, Artifact)>,
    pub(crate) source: Option<Artifact>,
}

impl Listed {
    /// The one that pip would take there: for the newest system, for that very Python, and of the last build.
    pub(crate) fn wheel_for(&self, host: &Host) -> Result<&Artifact> {
        let suitable = self.wheels.iter().filter(|(name, _)| name.may_suit(host) && name.suits_system(host));
        let suitable = suitable.filter_map(|(name, file)| Some((name, name.platform().ok()?, file)));
        let best = suitable.max_by_key(|(name, platform, _)| {
            let is_specific = name.python_tags.iter().any(|tag| !tag.ends_with("-none") && !tag.ends_with("-abi3"));
            (is_specific, platform.os.is_some(), platform.glibc.clone(), platform.macos.clone(), name.build)
        });
        best.map(|(.., file)| file)
            .ok_or_else(|| Error::nothing_fits(format!("{} {} has no wheel for {host}", self.name, self.version)))
    }
}

impl<'a> Uv<'a> {
    pub(crate) fn find(session: &'a Session<'a>, pip: &Pip<'_>) -> Result<Self> {
        let names =
            [("index-url", "UV_INDEX_URL"), ("extra-index-url", "UV_EXTRA_INDEX_URL"), ("cert", "SSL_CERT_FILE")];
        let listed = pip.settings()?;
        let settings = names.into_iter().filter(|(_, variable)| std::env::var_os(variable).is_none());
        let settings = settings.filter_map(|(key, variable)| Some((variable, listed.get("install", key)?))).collect();
        let program = which::which("uv").or_else(|_| fetch_uv(session, pip))?;
        let folders = listed.get("install", "find-links").unwrap_or_default();
        let folders = folders.split_whitespace().filter(|place| place.contains("://") || Path::new(place).is_dir());
        let absolute = |place: &str| {
            if place.contains("://") { place.into() } else { files::real(place.as_ref()).into_os_string() }
        };
        let mut links = Vec::from_iter(folders.flat_map(|place| ["--find-links".into(), absolute(place)]));
        let is_on = |value: String| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str());
        links.extend(listed.get("install", "no-index").is_some_and(is_on).then(|| "--no-index".into()));
        Ok(Self { session, program, python: pip.interpreter.executable.clone(), settings, links })
    }

    pub(crate) fn only_from(&self, folder: &Path) -> Self {
        Self {
            links: vec!["--no-config".into(), "--no-index".into(), "--find-links".into(), folder.into()],
            ..self.clone()
        }
    }

    pub(crate) fn asks_an_index(&self) -> bool {
        !self.links.contains(&"--no-index".into())
    }

    /// `uv pip compile` for `host`. A conflict is an error of the kind `NothingFits`.
    fn compile(&self, host: &Host, wanted: &str, folder: &Path, arguments: &[OsString]) -> Result<String> {
        fs::write(folder.join("wanted.txt"), wanted)?;
        let mut command = Command::new(&self.program);
        command
            .args(["pip", "compile", "wanted.txt", "--quiet", "--no-header", "--no-annotate", "--python"])
            .arg(&self.python);
        command.arg(format!("--python-version={}", foreign::python_of(host)?)).args(arguments);
        command.args(
            (!arguments.contains(&"--universal".into()))
                .then(|| format!("--python-platform={}", foreign::platforms(host).0)),
        );
        command.args(self.session.offline.then_some("--offline")).args(&self.links).envs(self.settings.clone());
        let finished = process::run(command.current_dir(folder), None, || {})?;
        let is_conflict = finished.stderr.contains("No solution found");
        finished.success().context(|| "uv could not choose them").map_err(|error| match is_conflict {
            true => error.with_kind(ErrorKind::NothingFits),
            false => error.hint("check the network and pip's index settings"),
        })
    }

    /// `NAME==VERSION` lines for all that `wanted` comes to. Versions among the lines of `preferred` stay if they can.
    pub(crate) fn pin(&self, host: &Host, wanted: &str, constraints: &str, preferred: &str) -> Result<String> {
        let scratch = self.session.cache()?.scratch()?;
        fs::write(scratch.path().join("constraints.txt"), constraints)?;
        fs::write(scratch.path().join("pins.txt"), preferred)?;
        let arguments = ["--only-binary=:all:", "--constraints=constraints.txt", "--output-file=pins.txt"];
        self.compile(host, wanted, scratch.path(), &arguments.map(OsString::from))?;
        Ok(fs::read_to_string(scratch.path().join("pins.txt"))?)
    }

    /// The files of the releases that `pins` names: for `host`, or else for every system and each Python from its on.
    pub(crate) fn list(&self, host: &Host, pins: &str, is_universal: bool) -> Result<Vec<Listed>> {
        let arguments = ["--no-deps", "--format=pylock.toml"].into_iter().chain(is_universal.then_some("--universal"));
        let arguments = Vec::from_iter(arguments.map(OsString::from));
        let scratch = self.session.cache()?.scratch()?;
        let lock: Pylock = toml::from_str(&self.compile(host, pins, scratch.path(), &arguments)?)?;
        lock.packages.into_iter().map(|package| package.listed(scratch.path())).collect()
    }
}

/// As much of PEP 751 as is needed.
#[derive(Deserialize)]
struct Pylock {
    #[serde(default)]
    packages: Vec<Locked>,
}

#[derive(Deserialize)]
struct Locked {
    name: Name,
    version: String,
    #[serde(default)]
    wheels: Vec<LockedFile>,
    sdist: Option<LockedFile>,
}

#[derive(Deserialize)]
struct LockedFile {
    #[serde(alias = "path")]
    url: String,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    hashes: std::collections::BTreeMap<String, String>,
}

impl Locked {
    /// `folder` is where uv ran.
    fn listed(self, folder: &Path) -> Result<Listed> {
        let origin = Origin::Upstream(Purl::pypi(&self.name, &self.version)?);
        let artifact = |listed: &LockedFile| {
            let file = listed.url.rsplit(['/', '\\']).next().unwrap_or_default().replace("%2B", "+");
            let local = url::Url::parse(&listed.url).ok().and_then(|url| url.to_file_path().ok());
            let local = local.or_else(|| Some(folder.join(&listed.url)).filter(|path| path.is_file()));
            let sha256: Sha256 = match (listed.hashes.get("sha256"), local) {
                (Some(hash), _) => hash.parse()?,
                (None, Some(path)) => files::hash(&path)?.0,
                (None, None) => return Err(Error::failed(format!("the index gives no sha256 for {file}"))),
            };
            Ok(Artifact { file: file.parse()?, size: listed.size, sha256, origin: origin.clone() })
        };
        let wheels =
            self.wheels.iter().map(|file| artifact(file).and_then(|file| Ok((file.file.as_str().parse()?, file))));
        let (wheels, source) =
            (wheels.collect::<Result<_>>()?, self.sdist.as_ref().and_then(|file| artifact(file).ok()));
        Ok(Listed { name: self.name, version: self.version, wheels, source })
    }
}

fn fetch_uv(session: &Session<'_>, pip: &Pip<'_>) -> Result<PathBuf> {
    let cache = session.cache()?;
    let (_lock, folder) = (cache.lock("uv", || {})?, cache.folder("uv")?);
    let program = folder.join("bin").join(format!("uv{}", std::env::consts::EXE_SUFFIX));
    if !program.is_file() {
        session.reporter.status("Fetching uv from PyPI, to choose dependencies for another host");
        let mut command = pip.command()?;
        command
            .args(["install", "--quiet", "--no-user", "--upgrade", "--only-binary=:all:", "uv", "--target"])
            .arg(&folder);
        process::output(&mut command).context(|| "cannot fetch uv").hint("put uv on PATH")?;
    }
    Ok(program)
}
