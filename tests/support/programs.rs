//! The `PATH` that the tests run with.

use std::{env, ffi::OsString, path::PathBuf, process::Command, sync::LazyLock};

use super::{Exits, repository};

/// `python3` is that of an empty venv, as a wrapper such as pyenv's, and a base Python's packages, slow each start.
pub(super) static PATH: LazyLock<OsString> = LazyLock::new(|| {
    let venv = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("python");
    if !venv.join("bin/python3").exists() {
        Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&venv).exits(0);
    }
    let usual = env::var_os("PATH").unwrap_or_default();
    env::join_paths([venv.join("bin"), uv_folder()].into_iter().chain(env::split_paths(&usual))).unwrap()
});

/// Memory, where the system offers it with room and lets programs run there, as the tests flush many small files.
pub(super) static QUICK_FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let trial = "test $(df -Pk . | awk 'NR == 2 { print $4 }') -gt 2000000 && cp /bin/true . && ./true";
    let is_usable = tempfile::tempdir_in("/dev/shm")
        .and_then(|folder| Command::new("sh").args(["-c", trial]).current_dir(&folder).output())
        .is_ok_and(|output| output.status.success());
    PathBuf::from(if is_usable { "/dev/shm" } else { env!("CARGO_TARGET_TMPDIR") })
});

/// The release that CI pins, fetched once.
pub(crate) fn uv_folder() -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let pins = std::fs::read_to_string(repository().join(".ci/requirements.txt")).unwrap();
        let pin = pins.lines().find(|line| line.starts_with("uv==")).unwrap();
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(pin.replace("==", "-"));
        if !folder.join("bin/uv").exists() {
            Command::new("python3").args(["-m", "pip", "install", "--quiet", pin, "--target"]).arg(&folder).exits(0);
        }
        folder.join("bin")
    });
    FOLDER.clone()
}
