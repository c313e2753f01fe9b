//! Asks uv what requirements come to on any host. pip applies this machine's markers whatever platform it is told.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_environment::python::foreign;
use mlpkg_index::{Artifact, Context, Error, ErrorKind, Host, Name, Origin, Purl, Result, Sha256, WheelName, text};
use mlpkg_system::{
    Secret, access,
    clients::{Client, Tool},
    files, network,
};
use serde::Deserialize;

use super::Pip;
use crate::{Session, cache::Area};

#[derive(Clone)]
pub(crate) struct Uv<'a> {
    session: &'a Session<'a>,
    program: PathBuf,
    python: PathBuf,
    /// uv reads none of pip's settings, and must choose from the index that pip then downloads from.
    /// These lines begin its private file of requirements.
    indexes: Vec<Secret>,
    certificates: Option<String>,
    flags: Vec<&'static str>,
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
        let listed = pip.settings()?;
        let get = |key| listed.get("install", key).map_or("", Secret::expose);
        let is_unset = |variable| std::env::var_os(variable).is_none();
        let mut indexes = Vec::new();
        for (key, variable) in [("index-url", "UV_INDEX_URL"), ("extra-index-url", "UV_EXTRA_INDEX_URL")] {
            if is_unset(variable) {
                indexes.extend(get(key).split_whitespace().map(|url| Secret::around(format!("--{key} {url}"))));
            }
        }
        indexes.extend(get("find-links").split_whitespace().filter_map(find_links));
        let has_no_index = ["1", "true", "yes", "on"].contains(&get("no-index").to_lowercase().as_str());
        Ok(Self {
            session,
            program: program(session, pip)?,
            python: pip.interpreter.executable.clone(),
            indexes,
            certificates: (!get("cert").is_empty() && is_unset("SSL_CERT_FILE")).then(|| get("cert").to_owned()),
            flags: Vec::from_iter(has_no_index.then_some("--no-index")),
        })
    }

    pub(crate) fn only_from(&self, folder: &Path) -> Self {
        let indexes = find_links(&folder.to_string_lossy()).into_iter().collect();
        Self { indexes, flags: vec!["--no-config", "--no-index"], ..self.clone() }
    }

    pub(crate) fn asks_an_index(&self) -> bool {
        !self.flags.contains(&"--no-index")
    }

    /// `uv pip compile` for `host`. A conflict is an error of the kind `NothingFits`.
    fn compile(&self, host: &Host, wanted: &str, folder: &Path, arguments: &[OsString]) -> Result<String> {
        let lines = self.indexes.iter().map(Secret::expose).chain([wanted]);
        access::write_private(&folder.join("wanted.txt"), text::join(lines, "\n"))?;
        let mut command = Client::new(Tool::Uv, &self.program)?;
        command
            .args(["pip", "compile", "wanted.txt", "--quiet", "--no-header", "--no-annotate", "--python"])
            .arg(&self.python);
        command.arg(format!("--python-version={}", foreign::python_of(host)?)).args(arguments);
        command.args(
            (!arguments.contains(&"--universal".into()))
                .then(|| format!("--python-platform={}", foreign::platforms(host).0)),
        );
        command
            .args(&self.flags)
            .envs(self.certificates.iter().map(|file| ("SSL_CERT_FILE", file)))
            .current_dir(folder);
        let finished = command.run(|| {})?;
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
            let file = files::name_in_url(&listed.url);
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

/// The line for a URL, or for a directory that exists.
fn find_links(place: &str) -> Option<Secret> {
    let url = match place.contains("://") {
        true => place.to_owned(),
        false => {
            url::Url::from_directory_path(Some(files::real(place.as_ref())).filter(|path| path.is_dir())?).ok()?.into()
        }
    };
    Some(Secret::around(format!("--find-links {url}")))
}

/// The uv on `PATH`, or else one that pip fetches.
pub(crate) fn program(session: &Session<'_>, pip: &Pip<'_>) -> Result<PathBuf> {
    if let Ok(found) = which::which("uv") {
        return Ok(found);
    }
    let cache = session.cache()?;
    let _lock = cache.lock("uv", || {})?;
    let folder = cache.folder(Area::Uv)?;
    let program = folder.join("bin").join(format!("uv{}", std::env::consts::EXE_SUFFIX));
    if !program.is_file() {
        let failure = || "cannot fetch uv";
        network::require_upstream().context(failure).hint("put uv on PATH")?;
        session.reporter.status("Fetching uv");
        let mut command = pip.command()?;
        command
            .args(["install", "--quiet", "--no-user", "--upgrade", "--only-binary=:all:", "uv", "--target"])
            .arg(&folder);
        command.stdout().context(failure).hint("put uv on PATH")?;
    }
    Ok(program)
}
