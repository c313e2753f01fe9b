//! Small Python projects: as a directory, an sdist or a git repository.

use super::{Exits, Lab};

pub(crate) struct Source {
    name: &'static str,
    version: &'static str,
    metadata: String,
    tools: Vec<&'static str>,
}

impl Source {
    /// Its module has `VERSION`. `NAME_built.WITH` lists the versions of the tools that it was built with.
    pub(crate) fn new(name: &'static str, version: &'static str) -> Self {
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        Self { name, version, metadata, tools: Vec::new() }
    }

    pub(crate) fn requires(mut self, requirement: &str) -> Self {
        self.metadata += &format!("Requires-Dist: {requirement}\n");
        self
    }

    pub(crate) fn extra(mut self, extra: &str, requirement: &str) -> Self {
        self.metadata += &format!("Provides-Extra: {extra}\n");
        self.requires(&format!("{requirement}; extra == '{extra}'"))
    }

    pub(crate) fn built_with(mut self, tool: &'static str) -> Self {
        self.tools.push(tool);
        self
    }

    pub(crate) fn save(&self, lab: &Lab, folder: &str) {
        let Self { name, version, metadata, tools } = self;
        let system = format!("[build-system]\nrequires = {tools:?}\nbuild-backend = 'backend'\nbackend-path = ['.']\n");
        lab.write(format!("{folder}/pyproject.toml"), system);
        lab.write(format!("{folder}/backend.py"), include_str!("../fixtures/backend.py"));
        lab.write(format!("{folder}/PKG-INFO"), metadata);
        lab.write(format!("{folder}/tools.txt"), tools.join("\n"));
        lab.write(format!("{folder}/src/{name}.py"), format!("VERSION = {version:?}\ndef main(): print(VERSION)\n"));
    }

    /// Returns its path in the lab.
    pub(crate) fn save_sdist(&self, lab: &Lab, folder: &str) -> String {
        let stem = format!("{}-{}", self.name, self.version);
        let path = format!("{folder}/{stem}.tar.gz");
        self.save(lab, &format!("sources/{stem}"));
        lab.command("tar").args(["-C", "sources", "-czf", &path, &stem]).exits(0);
        path
    }

    /// Returns the commit.
    pub(crate) fn commit(&self, lab: &Lab, folder: &str) -> String {
        self.save(lab, folder);
        let script = "git init -q && git add . && git -c user.name=test -c user.email=test@localhost commit -qm next \
                      && git rev-parse HEAD";
        lab.command("sh").args(["-c", script]).current_dir(lab.path(folder)).exits(0).stdout.trim().to_owned()
    }
}
