//! Runs pip, which does all downloading from Python indexes, so that the user's mirrors and credentials apply.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use fs_err as fs;
use mlpkg_environment::python::{Interpreter, Site};
use mlpkg_index::{Artifact, Context, Dotted, Error, Purl, Result, WheelName};
use mlpkg_system::{
    Secret, access,
    clients::{Client, Tool},
    files::{self, file_name},
    owned, process, secret,
};
use tempfile::TempDir;

use crate::{Cache, cache::Area, fetch, pip_hook};

/// The first with `--dry-run`, `--report` and `--python`.
const OLDEST: [u32; 2] = [22, 3];

pub(crate) struct Pip<'a> {
    pub(crate) interpreter: &'a Interpreter,
    /// The version and folder of the environment's own.
    installed: Option<(Dotted, PathBuf)>,
    cache: &'a Cache,
    /// What Python runs to start it, looked for when first needed.
    entry: OnceLock<Result<PathBuf>>,
}

pub(crate) struct PipSettings(BTreeMap<String, Secret>);

impl PipSettings {
    /// What counts for one of pip's commands.
    pub(crate) fn get(&self, command: &str, key: &str) -> Option<&Secret> {
        [":env:", command, "global"].iter().find_map(|section| self.0.get(&format!("{section}.{key}")))
    }
}

impl<'a> Pip<'a> {
    pub(crate) fn new(site: &Site<'a>, cache: &'a Cache) -> Self {
        let installed = site.distributions.iter().find(|distribution| distribution.name.as_str() == "pip");
        Self {
            interpreter: site.interpreter,
            installed: installed.and_then(|pip| Some((pip.version.parse().ok()?, pip.site().join("pip")))),
            cache,
            entry: OnceLock::new(),
        }
    }

    /// A pip that acts for the environment, though it need not be installed there.
    pub(crate) fn command(&self) -> Result<Client> {
        self.command_with(&[])
    }

    /// `private` arguments reach it in a file, and come after all others.
    pub(crate) fn command_with(&self, private: &[Secret]) -> Result<Client> {
        let entry = self.entry.get_or_init(|| self.find()).as_ref().map_err(Clone::clone)?;
        // It goes with the rest of this run's temporary files.
        let folder = self.cache.scratch()?.keep();
        let launcher = folder.join("run_pip.py");
        let job = folder.join("job.json");
        let mut command = Client::new(Tool::Pip, &self.interpreter.executable)?;
        let mut hidden = Vec::from_iter(secret::variables().iter().map(|name| name.to_string_lossy().into_owned()));
        if let Some(own) = pip_hook::constraints_before_format_2(self.interpreter)? {
            hidden.extend((!secret::in_urls(&own).is_empty()).then(|| "PIP_CONSTRAINT".to_owned()));
            command.env("PIP_CONSTRAINT", own);
        }
        let arguments = Vec::from_iter(private.iter().map(Secret::expose));
        access::write_private(
            &job,
            serde_json::to_vec(&serde_json::json!({"entry": entry, "arguments": arguments, "hidden": hidden}))?,
        )?;
        fs::write(&launcher, include_str!("scripts/run_pip.py"))?;
        // A copy on PYTHONPATH must not count as installed.
        command.arg(launcher).arg(job).env_remove("PYTHONPATH").env("PYTHONIOENCODING", "utf-8");
        command.envs(
            [
                "PYTHONDONTWRITEBYTECODE",
                "PYTHONNOUSERSITE",
                "PIP_NO_INPUT",
                "PIP_DISABLE_PIP_VERSION_CHECK",
                pip_hook::BYPASS,
            ]
            .map(|name| (name, "1")),
        );
        Ok(command)
    }

    pub(crate) fn settings(&self) -> Result<PipSettings> {
        let mut command = self.command()?;
        command.args(["config", "list"]);
        let listing = command.stdout().context(|| "pip cannot read its settings")?;
        // The values are written as Python writes a string.
        let value = |text: &str| {
            text.trim_matches(['\'', '"'])
                .split("\\\\")
                .map(|part| part.replace("\\n", " "))
                .collect::<Vec<_>>()
                .join("\\")
        };
        Ok(PipSettings(
            listing
                .lines()
                .filter_map(|line| line.split_once('='))
                .map(|(key, text)| (key.to_owned(), Secret::around(value(text))))
                .collect(),
        ))
    }

    fn find(&self) -> Result<PathBuf> {
        let is_recent = |version: Option<Dotted>| version >= Some(Dotted::new(&OLDEST));
        let python = &self.interpreter.executable;
        // By its folder, as `-m pip` would take a `pip.py` from the user's own.
        if let Some((_, folder)) = self.installed.clone().filter(|(version, _)| is_recent(Some(version.clone()))) {
            return Ok(folder);
        }
        let version_of = |path: &Path| file_name(path).split('-').nth(1)?.trim_end_matches(".dist").parse().ok();
        // It has its bytecode, and so starts in a fraction of the time that a wheel takes. The runner hides its neighbours.
        let in_base = self.interpreter.base_pips.iter().filter(|info| is_recent(version_of(info)));
        if let Some(runner) =
            in_base.map(|info| info.with_file_name("pip/__pip-runner__.py")).find(|path| path.is_file())
        {
            return Ok(runner);
        }
        if let Some(wheel) = self.interpreter.bundled_pips.iter().find(|wheel| is_recent(version_of(wheel))) {
            return Ok(wheel.join("pip"));
        }
        for pip in ["pip3", "pip"].into_iter().flat_map(|name| which::which_all(name).into_iter().flatten()) {
            // This also fails where that pip has dropped this Python.
            let answer = process::output(
                Command::new(&pip).env("PYTHONDONTWRITEBYTECODE", "1").arg("--python").arg(python).arg("--version"),
            );
            // pip 24.0 from /usr/lib/python3/dist-packages/pip (python 3.11)
            let folder =
                answer.ok().and_then(|line| Some(PathBuf::from(line.split_once(" from ")?.1.rsplit_once(" (")?.0)));
            if let Some(folder) = folder {
                return Ok(Some(folder.join("__pip-runner__.py")).filter(|runner| runner.is_file()).unwrap_or(folder));
            }
        }
        let uv = which::which("uv").map_err(|_| {
            Error::failed("mlpkg downloads with pip 22.3 or newer, and found none for this Python")
                .hint(format!("run `{} -m ensurepip --upgrade`, or put a recent pip or uv on PATH", python.display()))
        })?;
        let folder = self.cache.folder(Area::Pip)?.join(self.interpreter.version.to_string());
        let _lock = self.cache.lock("pip", || {})?;
        let mut command = Client::new(Tool::Uv, uv)?;
        command.args(["pip", "install", "--no-build", "pip", "--python"]).arg(python).arg("--target").arg(&folder);
        command.stdout().context(|| "uv could not fetch pip, which mlpkg downloads with")?;
        Ok(folder.join("pip"))
    }

    /// Fetches one pinned source archive. pip would go on to run its build backend, so a hook stops it.
    fn download_source(&self, purl: &Purl, artifact: &Artifact, scratch: &Path, to: &Path) -> Result<()> {
        let (pin, hook) = (scratch.join("pin.txt"), scratch.join("hook"));
        // Should the hook ever miss, the hash still keeps pip from running another file.
        fs::write(&pin, format!("{}=={} --hash=sha256:{}\n", purl.name, purl.version, artifact.sha256))?;
        files::write_atomically(&hook.join("sitecustomize.py"), include_bytes!("scripts/sitecustomize.py"))?;
        let mut command = self.command()?;
        command.args(["download", "--no-deps", "--no-cache-dir", "--no-binary=:all:", "--ignore-requires-python"]);
        command.args(["--no-build-isolation", "--requirement"]).arg(pin).arg("--dest").arg(scratch.join("output"));
        command.env("PYTHONPATH", hook).env("TMPDIR", scratch);
        command.env("MLPKG_ARCHIVE_NAME", artifact.file.file_name()).env("MLPKG_ARCHIVE_COPY", to);
        owned::remove(to)?;
        check(command.run(|| {})?, artifact)
    }

    /// Fetches one pinned file to `to`; a wheel may be for any platform.
    pub(crate) fn download(
        &self,
        purl: &Purl,
        artifact: &Artifact,
        scratch: &TempDir,
        to: &Path,
        progress: &dyn Fn(u64),
    ) -> Result<()> {
        if !artifact.file.as_str().ends_with(".whl") {
            return self.download_source(purl, artifact, scratch.path(), to);
        }
        let wheel: WheelName = artifact.file.file_name().parse()?;
        let (pin, output) = (scratch.path().join("pin.txt"), scratch.path().join("output"));
        // The hash also picks the file where a release has several that fit.
        fs::write(&pin, format!("{}=={} --hash=sha256:{}\n", purl.name, purl.version, artifact.sha256))?;
        let mut command = self.command()?;
        command.args(["download", "--no-deps", "--no-cache-dir", "--only-binary=:all:", "--ignore-requires-python"]);
        command.args(wheel.platform_tags.iter().map(|tag| format!("--platform={tag}")));
        if let Some((version, abi)) = wheel.python_tags.iter().find_map(|tag| tag.strip_prefix("cp")?.split_once('-')) {
            command.args([format!("--python-version={version}"), format!("--abi={abi}")]);
        }
        command.arg("--requirement").arg(pin).arg("--dest").arg(&output).env("TMPDIR", scratch.path());
        let finished = command.run(|| {
            progress(fetch::largest_file(scratch.path(), "", 2).map_or(0, |(size, _)| size));
        })?;
        check(finished, artifact)?;
        let (_, path) = fetch::largest_file(&output, "", 1).ok_or_else(|| Error::failed("pip saved no file"))?;
        Ok(fs::rename(path, to)?)
    }
}

fn check(download: process::Finished, artifact: &Artifact) -> Result<()> {
    if download.stderr.contains("DO NOT MATCH THE HASHES") {
        return Err(fetch::hash_mismatch(artifact.sha256));
    }
    let hint = "check the network and pip's index settings, then run the command again";
    download.success().map(drop).context(|| "pip failed").hint(hint)
}
