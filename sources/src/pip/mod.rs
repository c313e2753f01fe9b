//! Runs pip, for a file that is needed as it was published: uv keeps only what it has unpacked.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Dotted, Error, Purl, Result, WheelName};
use mlpkg_system::{
    access,
    clients::{Client, Tool},
    files::{self, file_name},
    owned, process,
    python::Interpreter,
    secret,
};
use tempfile::TempDir;

use crate::{
    Cache,
    cache::Area,
    index_settings::{self, IndexSettings},
    transfer,
};

/// The first with `--dry-run`, `--report` and `--python`.
const OLDEST: [u32; 2] = [22, 3];

pub struct Pip<'a> {
    pub interpreter: &'a Interpreter,
    pub settings: IndexSettings,
    cache: &'a Cache,
    /// What Python runs to start it, looked for when first needed.
    entry: OnceLock<Result<PathBuf>>,
}

impl<'a> Pip<'a> {
    /// Frees pip of mlpkg's own hook.
    pub const BYPASS: &'static str = "MLPKG_NO_HOOK";

    pub fn new(interpreter: &'a Interpreter, cache: &'a Cache, settings: IndexSettings) -> Self {
        Self { interpreter, settings, cache, entry: OnceLock::new() }
    }

    /// A pip that acts for the environment, though it need not be installed there. Of the user's settings it gets
    /// only those on indexes and the network.
    pub fn command(&self) -> Result<Client> {
        let entry = self.entry.get_or_init(|| self.find()).as_ref().map_err(Clone::clone)?;
        // It goes with the rest of this run's temporary files.
        let folder = self.cache.scratch()?.keep();
        let launcher = folder.join("run_pip.py");
        let job = folder.join("job.json");
        let settings = self.settings.for_pip();
        let mut hidden = Vec::from_iter(secret::variables().iter().map(|name| name.to_string_lossy().into_owned()));
        hidden.extend(settings.keys().map(ToString::to_string));
        let contents = serde_json::json!({"entry": entry, "settings": settings, "hidden": hidden});
        access::write_private(&job, serde_json::to_vec(&contents)?)?;
        fs::write(&launcher, include_str!("run_pip.py"))?;

        let mut command = Client::new(Tool::Pip, &self.interpreter.executable)?;
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("PIP_") && name != "PIP_RETRIES" {
                command.env_remove(name);
            }
        }
        // A copy on PYTHONPATH must not count as installed.
        command.arg(launcher).arg(job).env_remove("PYTHONPATH").env("PYTHONIOENCODING", "utf-8");
        command.env("PIP_CONFIG_FILE", index_settings::NULL_FILE);
        let switches = [
            "PYTHONDONTWRITEBYTECODE",
            "PYTHONNOUSERSITE",
            "PIP_NO_INPUT",
            "PIP_DISABLE_PIP_VERSION_CHECK",
            Self::BYPASS,
        ];
        command.envs(switches.map(|name| (name, "1")));
        Ok(command)
    }

    fn find(&self) -> Result<PathBuf> {
        let is_recent = |version: Option<Dotted>| version >= Some(Dotted::new(&OLDEST));
        let python = &self.interpreter.executable;
        let version_of = |path: &Path| file_name(path).split('-').nth(1)?.trim_end_matches(".dist").parse().ok();
        // By its folder, as `-m pip` would take a `pip.py` from the user's own.
        let entries = self.interpreter.sites.iter().flat_map(|site| site.read_dir().into_iter().flatten().flatten());
        let mut own = entries.map(|entry| entry.path()).filter(|path| file_name(path).starts_with("pip-"));
        if let Some(info) = own.find(|info| is_recent(version_of(info))) {
            return Ok(info.with_file_name("pip"));
        }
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
        let pin = scratch.join("pin.txt");
        let hook = scratch.join("hook");
        // Should the hook ever miss, the hash still keeps pip from running another file.
        fs::write(&pin, format!("{}=={} --hash=sha256:{}\n", purl.name, purl.version, artifact.sha256))?;
        files::write_atomically(&hook.join("sitecustomize.py"), include_bytes!("sitecustomize.py"))?;
        let mut command = self.command()?;
        command.args(["download", "--no-deps", "--no-cache-dir", "--no-binary=:all:", "--ignore-requires-python"]);
        command.args(["--no-build-isolation", "--requirement"]).arg(pin).arg("--dest").arg(scratch.join("output"));
        command.env("PYTHONPATH", hook).env("TMPDIR", scratch);
        command.env("MLPKG_ARCHIVE_NAME", artifact.file.file_name()).env("MLPKG_ARCHIVE_COPY", to);
        owned::remove(to)?;
        check(command.run(|| {})?, artifact)
    }

    /// Fetches one pinned file to `to`; a wheel may be for any platform.
    pub fn download(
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
        let pin = scratch.path().join("pin.txt");
        let output = scratch.path().join("output");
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
            progress(transfer::largest_file(scratch.path(), "", 2).map_or(0, |(size, _)| size));
        })?;
        check(finished, artifact)?;
        let (_, path) = transfer::largest_file(&output, "", 1).ok_or_else(|| Error::failed("pip saved no file"))?;
        Ok(fs::rename(path, to)?)
    }
}

fn check(download: process::Finished, artifact: &Artifact) -> Result<()> {
    // pip names the hash only where a file did not have it.
    if download.stderr.contains(&artifact.sha256.to_string()) {
        return Err(transfer::hash_mismatch(artifact.sha256));
    }
    let hint = "if an index was not reached, check the network and pip's index settings; -v shows what was run";
    download.success().map(drop).context(|| "pip failed").hint(hint)
}
