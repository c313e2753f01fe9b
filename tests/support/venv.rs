//! Python environments for tests. Each is a copy, as making one takes longer than most tests.

use std::{fs, path::PathBuf, sync::LazyLock};

use super::{Exits, Lab};

static BARE: LazyLock<Template> = LazyLock::new(|| Template::new(&["--without-pip"]));
static WITH_PIP: LazyLock<Template> = LazyLock::new(|| Template::new(&[]));

struct Template {
    archive: Vec<u8>,
    /// Where it was made.
    origin: PathBuf,
}

impl Template {
    fn new(options: &[&str]) -> Self {
        let lab = Lab::new();
        lab.command("python3").args(["-m", "venv", "env"]).args(options).exits(0);
        let mut archive = tar::Builder::new(Vec::new());
        archive.follow_symlinks(false);
        archive.append_dir_all("", lab.path("env")).unwrap();
        Self { archive: archive.into_inner().unwrap(), origin: lab.path("env") }
    }
}

impl Lab {
    /// Makes the environment `env`.
    pub(crate) fn venv(&self, with_pip: bool) {
        self.venv_in("env", with_pip);
    }

    pub(crate) fn venv_in(&self, folder: &str, with_pip: bool) {
        let template = if with_pip { &WITH_PIP } else { &BARE };
        let env = self.path(folder);
        tar::Archive::new(template.archive.as_slice()).unpack(&env).unwrap();
        for path in self.files(&format!("{folder}/bin")).into_iter().chain([env.join("pyvenv.cfg")]) {
            let text = self.read(&path).replace(template.origin.to_str().unwrap(), env.to_str().unwrap());
            fs::write(&path, text).unwrap();
        }
    }
}
