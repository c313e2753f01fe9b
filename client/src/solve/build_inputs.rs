//! What uv may put into the environment in which it builds a source. A registry's names are safe there too.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use fs_err as fs;
use mlpkg_index::{
    Context, Error, Name, Request, Result, Toolchain, Version, VersionRequest,
    resolve::{self, Action, BuildPolicy, Needs, Situation},
};
use mlpkg_sources::{
    Requirements, Sources,
    download::Downloader,
    indexes,
    uv::{Answer, Uv},
};
use mlpkg_system::{clients, host, python::Interpreter};
use tempfile::TempDir;

/// No file has this version. It shows in uv's refusal, and so tells which package the build needs.
const IN_A_REGISTRY: &str = "0+in.a.registry";

pub(crate) struct BuildInputs<'a> {
    sources: &'a Sources<'a>,
    python: &'a Interpreter,
    /// The registries' names, each with its wheel once a build has asked for it.
    owned: BTreeMap<Name, Option<PathBuf>>,
    /// The releases that the environment gets. A build is given the same, unless it asks for another.
    pub(crate) versions: BTreeMap<Name, Version>,
    folder: TempDir,
}

impl<'a> BuildInputs<'a> {
    pub(crate) fn new(sources: &'a Sources<'a>, python: &'a Interpreter) -> Result<Self> {
        let owned =
            indexes::names(sources)?.into_iter().filter(|(_, is_owned)| *is_owned).map(|(name, _)| (name, None));
        Ok(Self {
            sources,
            python,
            owned: owned.collect(),
            versions: BTreeMap::new(),
            folder: sources.cache()?.scratch()?,
        })
    }

    /// Calls `attempt` with build constraints, and again each time that its refusal shows one to be in the way.
    pub(crate) fn attempt<T>(&mut self, attempt: impl Fn(Vec<String>) -> Result<Answer<T>>) -> Result<Answer<T>> {
        let mut pins = self.versions.clone();
        pins.retain(|name, _| !self.owned.contains_key(name));
        loop {
            let mut lines = Vec::from_iter(pins.iter().map(|(name, version)| format!("{name}==={version}")));
            for (name, wheel) in &self.owned {
                lines.push(match wheel.as_ref().and_then(|path| url::Url::from_file_path(path).ok()) {
                    Some(url) => format!("{name} @ {url}"),
                    None => format!("{name}=={IN_A_REGISTRY}"),
                });
            }
            let answer = attempt(lines)?;
            let Answer::Refused(why) = &answer else { return Ok(answer) };
            let words = BTreeSet::from_iter(why.split([' ', '\n', ',', '`']));
            let pinned = pins.len();
            pins.retain(|name, version| !words.contains(format!("{name}=={version}").as_str()));
            let needed = self.owned.keys().find(|name| words.contains(format!("{name}=={IN_A_REGISTRY}").as_str()));
            match needed.cloned() {
                Some(name) => {
                    let wheel = self.fetch(&name).context(|| format!("a build needs {name}, which is a registry's"))?;
                    self.owned.insert(name, Some(wheel));
                }
                None if pins.len() < pinned => {}
                None => return Ok(answer),
            }
        }
    }

    fn fetch(&self, name: &Name) -> Result<PathBuf> {
        let request = Request {
            version: self.versions.get(name).cloned().map(VersionRequest::Prefix),
            ..Request::bare(name.clone())
        };
        let situation = Situation {
            host: &host::without_gpus(Some(self.python))?,
            environment: None,
            missing_clients: &clients::missing(),
            build: BuildPolicy::Never,
            toolchain: &Toolchain::default(),
            needs: Needs::default(),
        };
        let resolution = resolve::resolve(&request, &indexes::require(self.sources, name)?.package, situation)?;
        let Some(Action::Binary { release, .. }) = resolution.selected.as_ref().map(|choice| &choice.action) else {
            return Err(resolution.refusal());
        };
        let wheel = release.artifacts.iter().find(|file| file.file.as_str().ends_with(".whl"));
        let wheel = wheel.ok_or_else(|| Error::nothing_fits("the registry does not carry its wheel"))?;
        let path = self.folder.path().join(wheel.file.file_name());
        let uv = Uv::new(self.sources, self.python, &Requirements::default())?;
        let downloader = Downloader { sources: self.sources, cache: self.sources.cache()?, pip: Some(&uv.pip) };
        downloader.with_file(wheel, |file| Ok(fs::rename(file, &path)?))?;
        Ok(path)
    }
}
