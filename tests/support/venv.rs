//! Python environments for tests.

use std::{fs, path::PathBuf, sync::LazyLock};

use super::{Exits, Lab};

/// A venv with pip as a tar, and where it was made. Installing pip takes longer than most tests.
static WITH_PIP: LazyLock<(Vec<u8>, PathBuf)> = LazyLock::new(|| {
    let lab = Lab::new();
    let mut archive = tar::Builder::new(Vec::new());
    lab.command("python3").args(["-m", "venv", "env"]).exits(0);
    archive.follow_symlinks(false);
    archive.append_dir_all("", lab.path("env")).unwrap();
    (archive.into_inner().unwrap(), lab.path("env"))
});

impl Lab {
    /// Makes the environment `env`.
    pub(crate) fn venv(&self, with_pip: bool) {
        if !with_pip {
            self.command("python3").args(["-m", "venv", "env", "--without-pip"]).exits(0);
            return;
        }
        let ((archive, origin), env) = (&*WITH_PIP, self.path("env"));
        tar::Archive::new(archive.as_slice()).unpack(&env).unwrap();
        for path in self.files("env/bin").into_iter().chain([env.join("pyvenv.cfg")]) {
            fs::write(&path, self.read(&path).replace(origin.to_str().unwrap(), env.to_str().unwrap())).unwrap();
        }
    }
}
