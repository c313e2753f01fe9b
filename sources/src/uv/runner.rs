//! Starts uv. Its settings reach it in a private file, as the build scripts that it runs inherit its variables.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use fs_err as fs;
use mlpkg_index::{Host, Name, Result, Vendor, catalog, text};
use mlpkg_system::{
    Secret, access,
    clients::{Client, Tool},
    files::{self, env_path},
    host, network,
    process::Finished,
    python::Interpreter,
    secret,
};
use tempfile::TempDir;
use url::Url;

use super::program;
use crate::{
    Pip, Requirements, cache::Area, git, index_settings::IndexSettings, requirements::public_url, sources::Sources,
};

/// The starts of uv's variables that it keeps. The others would change what mlpkg asks of it.
const KEPT_VARIABLES: [&str; 8] = [
    "UV_CONCURRENT_",
    "UV_CREDENTIALS_DIR",
    "UV_GIT_LFS",
    "UV_HTTP_",
    "UV_LOCK_TIMEOUT",
    "UV_NATIVE_TLS",
    "UV_OFFLINE",
    "UV_SYSTEM_CERTS",
];

/// uv's exit code does not tell a network's fault from a disk's or a file's.
pub(super) const IF_UNREACHED: &str =
    "if an index was not reached, check the network and the index settings of pip and uv; -v shows what was run";

pub struct Uv<'a> {
    pub sources: &'a Sources<'a>,
    /// It has the interpreter and the settings.
    pub pip: Pip<'a>,
    /// The URLs that the user asked for, with their credentials.
    urls: Vec<Secret>,
    pub(super) pinned_indexes: BTreeMap<Name, String>,
    program: Arc<OnceLock<Result<PathBuf>>>,
    host: OnceLock<Option<Host>>,
}

/// One run of uv, in a private directory.
pub(super) struct Run {
    pub(super) command: Client,
    pub(super) folder: TempDir,
}

impl Run {
    /// Gives the option `flag` a private file with these lines.
    pub(super) fn pass(&mut self, flag: &str, lines: &[String]) -> Result<()> {
        if !lines.is_empty() {
            let name = format!("{}.txt", flag.trim_start_matches('-'));
            access::write_private(&self.folder.path().join(&name), lines.join("\n"))?;
            self.command.args([flag, &name]);
        }
        Ok(())
    }
}

/// All that uv said of a failure, without its own advice, which names options of its own.
pub(super) fn complaint(finished: &Finished) -> String {
    without_advice(&finished.stderr)
}

pub fn without_advice(stderr: &str) -> String {
    let paragraphs = stderr.split("\n\n").map(str::trim_end);
    let said = text::join(paragraphs.filter(|paragraph| !paragraph.trim_start().starts_with("hint:")), "\n");
    secret::mask(said.trim().trim_start_matches("error: "))
}

impl<'a> Uv<'a> {
    pub fn new(sources: &'a Sources<'a>, python: &'a Interpreter, wanted: &Requirements) -> Result<Self> {
        let pip = Pip::new(python, sources.cache()?, IndexSettings::read(python, &wanted.options)?);
        let urls = wanted.direct.iter().map(|direct| direct.url.clone()).collect();
        let pinned_indexes = wanted.indexes.clone();
        Ok(Self { sources, pip, urls, pinned_indexes, program: Arc::default(), host: OnceLock::new() })
    }

    pub fn settings(&self) -> &IndexSettings {
        &self.pip.settings
    }

    /// The same, with the links of `page` as the only place to look.
    pub fn only_from(&self, page: Option<&Path>) -> Result<Self> {
        let pip = Pip::new(self.pip.interpreter, self.sources.cache()?, self.settings().only_from(page));
        Ok(Self {
            sources: self.sources,
            pip,
            urls: self.urls.clone(),
            pinned_indexes: BTreeMap::new(),
            program: self.program.clone(),
            host: OnceLock::new(),
        })
    }

    pub fn program(&self) -> Result<&Path> {
        let found = self.program.get_or_init(|| {
            // Whatever this run is limited to, uv itself comes from the user's index.
            let python = self.pip.interpreter;
            let pip = Pip::new(python, self.sources.cache()?, IndexSettings::read(python, &[])?);
            program::find(self.sources, Some(&pip))
        });
        found.as_deref().map_err(Clone::clone)
    }

    /// This machine, with the interpreter that uv runs with.
    pub(super) fn host(&self) -> Option<&Host> {
        self.host.get_or_init(|| host::without_gpus(Some(self.pip.interpreter)).ok()).as_ref()
    }

    /// `url` with the credentials and the query that the user gave it.
    pub(super) fn with_credentials(&self, url: &str) -> Result<String> {
        let public = public_url(url)?;
        let Some(given) = self.urls.iter().find(|given| public_url(given.expose()).is_ok_and(|own| own == public))
        else {
            return Ok(url.to_owned());
        };
        let mut given = Url::parse(given.expose())?;
        given.set_fragment(Url::parse(url)?.fragment());
        if url.starts_with("git+") { git::without_credentials(given.as_str()) } else { Ok(given.into()) }
    }

    /// `uv pip compile`, with `settings` for its `uv.toml`.
    pub(super) fn start_compile(&self, settings: &toml::Table) -> Result<Run> {
        // uv would take 50 ms to examine each new venv, and its answer holds for the Python behind it.
        self.start("compile", &files::real(&self.pip.interpreter.executable), settings, None)
    }

    /// `uv pip install`, with mlpkg's cache for uv unless it gets another.
    pub(super) fn start_install(&self, settings: &toml::Table, cache: Option<&Path>) -> Result<Run> {
        self.start("install", &self.pip.interpreter.executable, settings, cache)
    }

    fn start(&self, action: &str, python: &Path, settings: &toml::Table, cache: Option<&Path>) -> Result<Run> {
        let folder = self.sources.cache()?.scratch()?;
        access::write_private(&folder.path().join("settings.toml"), toml::to_string(settings)?)?;
        let mut command = Client::new(Tool::Uv, self.program()?)?;
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("UV_") && !KEPT_VARIABLES.iter().any(|start| text.starts_with(start)) {
                command.env_remove(name);
            }
        }
        for name in secret::variables() {
            command.env_remove(name);
        }
        let cache = cache.map_or_else(|| self.sources.cache()?.folder(Area::UvCache), |own| Ok(own.to_owned()))?;
        command.args([
            "pip",
            action,
            "--quiet",
            "--color=never",
            "--config-file=settings.toml",
            "--no-python-downloads",
        ]);
        // mlpkg chooses these for the host, whichever index a project has tied them to.
        for name in catalog::vendors().iter().flat_map(Vendor::names) {
            command.arg(format!("--no-sources-package={name}"));
        }
        command.arg("--cache-dir").arg(cache).arg("--python").arg(python);
        command.current_dir(folder.path()).env("UV_NO_WRAP", "1").env("GIT_TERMINAL_PROMPT", "0").env(Pip::BYPASS, "1");

        let own = self.settings();
        let remotes = Vec::from_iter(self.urls.iter().filter(|url| url.expose().starts_with("git+")).cloned());
        command.envs(git::private_settings(folder.path(), &remotes, own.proxy())?);
        command.envs(own.client_certificate.iter().map(|file| ("SSL_CLIENT_CERT", file)));
        if let (Some(seconds), None) = (&own.timeout, env_path("UV_HTTP_TIMEOUT")) {
            command.env("UV_HTTP_TIMEOUT", seconds);
        }
        let mut bundles = BTreeSet::from_iter(own.certificates.iter().cloned().chain(network::authority_files()));
        if !bundles.is_empty() {
            // Each program's authorities count.
            bundles.extend(env_path("SSL_CERT_FILE"));
            let contents = Vec::from_iter(bundles.iter().filter_map(|file| std::fs::read(file).ok()));
            let joined = folder.path().join("certificates.pem");
            fs::write(&joined, contents.join(&b'\n'))?;
            command.envs((!contents.is_empty()).then_some(("SSL_CERT_FILE", joined)));
        }
        Ok(Run { command, folder })
    }
}
