//! What the end-to-end tests and the tests on real packages share.
#![allow(dead_code, reason = "each test program uses a part")]

pub(crate) mod contention;
pub(crate) mod daemon;
pub(crate) mod fatbin;
pub(crate) mod foreign;
pub(crate) mod page;
mod pasting;
pub(crate) mod programs;
pub(crate) mod project;
pub(crate) mod server;
pub(crate) mod source;
pub(crate) mod universe;
pub(crate) mod vendor;
mod venv;
pub(crate) mod wheel;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use mlpkg_index::Sha256;
use serde_json::Value;
use tempfile::TempDir;

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Bytecode opens with the time at which its source was installed, which is left out.
pub(crate) fn lasting_hash(path: &Path) -> Sha256 {
    if path.extension().is_some_and(|kind| kind == "pyc") {
        return Sha256::of(fs::read(path).unwrap().get(16..).unwrap_or_default());
    }
    exact_hash(path)
}

fn exact_hash(path: &Path) -> Sha256 {
    mlpkg_system::files::hash(path).unwrap().0
}

/// R sees only the packages in `cran/`.
pub(crate) const R_PROFILE: &str = "options(repos = paste0('file:', getwd(), '/cran'))\n";

/// A folder with an mlpkg home of its own. Commands run in it, so tests name paths relative to it.
pub(crate) struct Lab {
    folder: TempDir,
    reaches_upstream: bool,
}

impl Lab {
    /// pip and uv see only the wheels in `pypi/`.
    pub(crate) fn new() -> Self {
        // Real packages are gigabytes.
        let is_real = env!("CARGO_CRATE_NAME") == "real";
        let parent = if is_real { env!("CARGO_TARGET_TMPDIR").as_ref() } else { programs::QUICK_FOLDER.as_path() };
        let folder = TempDir::with_prefix_in("lab 实验 ", parent).unwrap();
        let lab = Self { folder, reaches_upstream: false };
        lab.write("host.json", r#"{"gpus": [], "driver": null}"#);
        lab.write("profile.R", R_PROFILE);
        fs::create_dir(lab.path("pypi")).unwrap();
        lab
    }

    pub(crate) fn with_upstream() -> Self {
        Self { reaches_upstream: true, ..Self::new() }
    }

    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(path)
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    pub(crate) fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let program = program.as_ref();
        let mut command =
            Command::new(if program.components().count() > 1 { self.path(program) } else { program.to_owned() });
        command
            .current_dir(self.path(""))
            .env("PATH", &*programs::PATH)
            .env("MLPKG_HOME", self.path("home"))
            .env("MLPKG_INDEX_PYTORCH", "off")
            .env("MLPKG_HOST", self.path("host.json"))
            .env("UV_PYTHON_DOWNLOADS", "never")
            .env("R_LIBS_USER", self.path("user-library"))
            .env("R_PROFILE_USER", self.path("profile.R"));
        for name in [
            "MLPKG_PYTHON",
            "VIRTUAL_ENV",
            "CONDA_PREFIX",
            "PYTHONPATH",
            "R_LIBS",
            "LD_LIBRARY_PATH",
            "CUDA_VISIBLE_DEVICES",
            "CUDA_DEVICE_ORDER",
            "HIP_VISIBLE_DEVICES",
            "ROCR_VISIBLE_DEVICES",
            "HSA_OVERRIDE_GFX_VERSION",
        ] {
            command.env_remove(name);
        }
        if !self.reaches_upstream {
            command.env("CONDA_EXE", self.path("conda")).envs([
                ("PIP_NO_INDEX", "1"),
                ("PIP_FIND_LINKS", "pypi"),
                ("NO_PROXY", "127.0.0.1"),
                ("UV_NO_CONFIG", "1"),
            ]);
        }
        command
    }

    /// `line` is split at spaces.
    pub(crate) fn mlpkg(&self, line: &str) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_mlpkg"));
        command.args(line.split_whitespace());
        command
    }

    /// As `mlpkg`, with 300 MB of memory.
    pub(crate) fn capped(&self, line: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", "ulimit -d 292968 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_mlpkg")]);
        command.args(line.split_whitespace());
        command
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> Ran {
        self.mlpkg(line).exits(0)
    }

    /// Runs `code` in the environment `env`, and returns what it prints.
    #[track_caller]
    pub(crate) fn python(&self, code: &str) -> String {
        self.command("env/bin/python").args(["-c", code]).exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub(crate) fn pip(&self, line: &str) -> Ran {
        self.command("env/bin/python").args(["-m", "pip"]).args(line.split_whitespace()).exits(0)
    }

    pub(crate) fn site(&self) -> PathBuf {
        let versions = fs::read_dir(self.path("env/lib")).unwrap().map(|entry| entry.unwrap().path());
        versions.map(|folder| folder.join("site-packages")).find(|folder| folder.is_dir()).unwrap()
    }

    /// `NAME-VERSION` of each distribution in `env`, but for those that a venv comes with.
    pub(crate) fn installed(&self) -> Vec<String> {
        let names = fs::read_dir(self.site()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut stems = Vec::from_iter(names.filter_map(|name| Some(name.strip_suffix(".dist-info")?.to_owned())));
        stems.retain(|stem| !stem.starts_with("pip-") && !stem.starts_with("setuptools-"));
        stems.sort();
        stems
    }

    /// Publishes wheels to the registry `reg`, which is made and trusted as `lab` on first use.
    pub(crate) fn publish(&self, arguments: &str) -> Ran {
        if !self.path("reg").exists() {
            self.ok("registry init reg --keys keys");
            self.ok("registry add lab reg --root reg/root.json");
        }
        self.ok(&format!("registry publish reg {arguments} --keys keys"))
    }

    pub(crate) fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path(folder)).sort_by_file_name().into_iter().map(Result::unwrap);
        entries.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect()
    }

    /// Every file, link and folder of `env`, with the files' hashes.
    pub(crate) fn snapshot(&self) -> BTreeMap<PathBuf, Option<Sha256>> {
        self.snapshot_by(lasting_hash)
    }

    fn snapshot_by(&self, hash_of: fn(&Path) -> Sha256) -> BTreeMap<PathBuf, Option<Sha256>> {
        let entries = walkdir::WalkDir::new(self.path("env")).into_iter().map(Result::unwrap);
        let hash = |entry: &walkdir::DirEntry| entry.file_type().is_file().then(|| hash_of(entry.path()));
        entries.map(|entry| (entry.path().to_owned(), hash(&entry))).collect()
    }

    /// Runs a command that must end with `code` and leave `env` as it was.
    #[track_caller]
    pub(crate) fn untouched(&self, command: &mut Command, code: i32) -> Ran {
        let before = self.snapshot_by(exact_hash);
        let ran = command.exits(code);
        let after = self.snapshot_by(exact_hash);
        let changed: Vec<_> =
            before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path)).take(5).collect();
        assert!(changed.is_empty(), "changed: {changed:?}\n{}", ran.stderr);
        ran
    }

    /// Starts a command, and sends it `signal` as soon as `is_ready`. Returns its exit code.
    pub(crate) fn signal_when(&self, command: &mut Command, signal: &str, is_ready: impl Fn() -> bool) -> Option<i32> {
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        let started = Instant::now();
        while !is_ready() {
            assert!(
                child.try_wait().unwrap().is_none() && started.elapsed() < Duration::from_secs(600),
                "it never got that far"
            );
            std::thread::sleep(Duration::from_millis(5));
        }
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).exits(0);
        child.wait().unwrap().code()
    }

    /// Puts a wheel into `env` as another installer would.
    pub(crate) fn unpack(&self, wheel: wheel::Wheel) {
        let file = fs::File::open(self.path(wheel.save(self, "."))).unwrap();
        zip::ZipArchive::new(file).unwrap().extract(self.site()).unwrap();
    }

    /// Has `command` meet a fault, such as `kill 3`, at a call that changes a file. `None` if it made too few.
    pub(crate) fn strike(&self, command: &mut Command, fault: &str) -> Option<(Option<i32>, String)> {
        if !self.path("shim/faults.so").exists() {
            fatbin::compile(&self.path("shim"), "faults.so", include_str!("../fixtures/faults.c"), &[], &["-ldl"]);
        }
        let output = command.env("LD_PRELOAD", "shim/faults.so").env("FAULT", fault).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        if fs::remove_file(self.path("struck")).is_err() {
            assert_eq!(output.status.code(), Some(0), "{fault} in {:?}: {said}", command.get_args());
            return None;
        }
        Some((output.status.code(), said))
    }

    /// Writes a shell script that can be run.
    pub(crate) fn script(&self, path: &str, text: &str) -> PathBuf {
        self.write(path, format!("#!/bin/sh\n{text}\n"));
        self.command("chmod").args(["+x", path]).exits(0);
        self.path(path)
    }

    /// Compiles the stand-in for the NVIDIA driver into `folder`, under each of `names`.
    pub(crate) fn fake_driver(&self, folder: &str, names: &[&str]) -> PathBuf {
        for name in names {
            fatbin::compile(&self.path(folder), name, include_str!("../fixtures/nvidia_driver.c"), &[], &[]);
        }
        self.path(folder)
    }
}

pub(crate) struct Ran {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

pub(crate) trait Exits {
    fn exits(&mut self, code: i32) -> Ran;
}

impl Exits for Command {
    #[track_caller]
    fn exits(&mut self, code: i32) -> Ran {
        let output = self.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.get_program()));
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert_eq!(output.status.code(), Some(code), "{:?}\n{stdout}{stderr}", self.get_args());
        Ran { stdout, stderr }
    }
}
