//! Asks uv what requirements come to, on this machine or on any host.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use fs_err as fs;
use mlpkg_index::{Error, Host, Name, Result, Sha256, requirement, text};
use mlpkg_system::{access, network, python::foreign};
use toml::{Table, Value};

use super::{
    listing::{self, Listed},
    runner::{IF_UNREACHED, Uv, complaint},
};
use crate::{cache::Area, metadata_wheel::MetadataWheel};

/// uv's exit code where it has no answer. Any other is a fault, such as an index that cannot be reached.
const NO_ANSWER: i32 = 1;

/// Each list holds lines of a requirements file.
#[derive(Debug, Clone, Default)]
pub struct Query {
    pub requirements: Vec<String>,
    pub constraints: Vec<String>,
    pub overrides: Vec<String>,
    /// For the environments in which uv asks a source for its metadata.
    pub build_constraints: Vec<String>,
    /// Versions that stay if they can.
    pub preferences: BTreeMap<Name, String>,
    /// Candidates beside those of the indexes.
    pub offered: Vec<MetadataWheel>,
    /// Metadata that holds for a version, whichever file uv finds of it.
    pub known: Vec<MetadataWheel>,
    /// Names whose metadata is not read, so that no source of theirs is run for it.
    pub unread: Vec<Name>,
    /// Names, or `:all:`, that must not be built.
    pub wheels_only: BTreeSet<String>,
    pub no_deps: bool,
    /// `None` for the interpreter that uv runs with.
    pub host: Option<Host>,
    /// For every system, and each Python from the host's on.
    pub is_universal: bool,
    /// A refusal keeps uv's hints.
    pub keeps_advice: bool,
}

pub enum Answer<T> {
    Found(T),
    /// With uv's explanation.
    Refused(String),
}

impl<T> Answer<T> {
    pub fn found(self) -> Option<T> {
        match self {
            Self::Found(found) => Some(found),
            Self::Refused(_) => None,
        }
    }

    pub fn or_error(self) -> Result<T> {
        match self {
            Self::Found(found) => Ok(found),
            Self::Refused(why) => Err(Error::nothing_fits(why)),
        }
    }
}

/// One package of an answer, and how uv came to it.
#[derive(Debug, Default)]
pub struct Traced {
    pub version: String,
    pub needed_by: Vec<Name>,
    pub index: Option<String>,
}

impl Uv<'_> {
    /// The releases, with their files. Offline, the last answer to the same query stands.
    pub fn compile(&self, query: &Query) -> Result<Answer<Vec<Listed>>> {
        let cache = self.sources.cache()?;
        let Query { requirements, constraints, overrides, preferences, offered, wheels_only, no_deps, host, .. } =
            query;
        let python = self.pip.interpreter;
        let settings = self.settings().for_uv(None, wheels_only);
        let asked = (requirements, constraints, overrides, preferences, offered, no_deps, host, settings.get("index"));
        let key = Sha256::of(format!("{asked:?} {:?} {:?} {:?}", query.known, python.markers, python.unusual_abi));
        let is_by_name = requirements.iter().all(|line| !line.contains(":/"));
        if network::is_offline()
            && is_by_name
            && let Some(earlier) = cache.recall(Area::Dependencies, key)
        {
            return Ok(Answer::Found(earlier));
        }
        let mut preferred = "lock-version = '1.0'\ncreated-by = 'mlpkg'\n".to_owned();
        for (name, version) in preferences {
            preferred += &format!("[[packages]]\nname = '{name}'\nversion = '{version}'\n");
        }
        let answer = self.ask(query, "pylock.toml", &preferred, &[], listing::parse)?;
        if let Answer::Found(listed) = &answer {
            cache.remember(Area::Dependencies, key, listed)?;
        }
        Ok(answer)
    }

    /// The same answer, with what needs each package in place of its files.
    pub fn trace(&self, query: &Query) -> Result<Answer<BTreeMap<Name, Traced>>> {
        let preferred = text::join(query.preferences.iter().map(|(name, version)| format!("{name}=={version}")), "\n");
        let flags = ["--annotation-style=line", "--emit-index-annotation"];
        self.ask(query, "pins.txt", &preferred, &flags, |text, _| Ok(parse_annotations(text)))
    }

    /// uv takes its preferences from the file that it then writes.
    pub(super) fn ask<T>(
        &self,
        query: &Query,
        output: &str,
        preferred: &str,
        flags: &[&str],
        read: impl FnOnce(&str, &Path) -> Result<T>,
    ) -> Result<Answer<T>> {
        tracing::debug!("asking uv for {} within {}", text::list(&query.requirements), text::list(&query.constraints));
        let offered = self.sources.cache()?.scratch()?;
        for wheel in &query.offered {
            wheel.write(offered.path())?;
        }
        let mut run = self.start_compile(&self.settings_for(query, offered.path()))?;
        let folder = run.folder.path().to_owned();
        access::write_private(&folder.join("requirements.txt"), query.requirements.join("\n"))?;
        if !query.preferences.is_empty() {
            fs::write(folder.join(output), preferred)?;
        }
        run.command.args(["requirements.txt", "--no-header", "--output-file", output]).args(flags);
        if let Some(project) = self.project_of_pins(query)? {
            access::write_private(&folder.join("pyproject.toml"), project)?;
            run.command.arg("pyproject.toml");
        }
        run.pass("--constraints", &query.constraints)?;
        run.pass("--overrides", &query.overrides)?;
        run.pass("--build-constraints", &query.build_constraints)?;
        run.command.args(query.no_deps.then_some("--no-deps"));
        if let Some(host) = &query.host {
            run.command.arg(format!("--python-version={}", foreign::python_of(host)?));
            run.command.arg(match query.is_universal {
                true => "--universal".to_owned(),
                false => format!("--python-platform={}", foreign::platform(host)),
            });
            run.command.env("MACOSX_DEPLOYMENT_TARGET", foreign::macos_of(host));
        }
        let finished = run.command.run(|| {})?;
        match finished.status.and_then(|status| status.code()) {
            Some(0) => read(&fs::read_to_string(folder.join(output))?, &folder).map(Answer::Found),
            Some(NO_ANSWER) => {
                tracing::debug!("uv has no answer: {}", complaint(&finished));
                Ok(Answer::Refused(if query.keeps_advice { finished.stderr } else { complaint(&finished) }))
            }
            _ => {
                Err(Error::failed("uv could not choose the packages").because(complaint(&finished)).hint(IF_UNREACHED))
            }
        }
    }

    /// Only a project can tie a package to an index.
    fn project_of_pins(&self, query: &Query) -> Result<Option<String>> {
        if self.pinned_indexes.is_empty() {
            return Ok(None);
        }
        let asked = query.requirements.iter().filter_map(|line| requirement::parse(line).ok());
        let mut dependencies = Vec::new();
        let mut sources = Table::new();
        for needed in asked {
            let name = Name::from(&needed.name);
            if let Some(index) = self.pinned_indexes.get(&name)
                && query.offered.iter().all(|wheel| wheel.name != name)
            {
                dependencies.push(needed.to_string());
                sources
                    .insert(name.to_string(), Table::from_iter([("index".to_owned(), index.as_str().into())]).into());
            }
        }
        let Some(indexes) = self.settings().for_uv(None, &BTreeSet::new()).remove("index") else { return Ok(None) };
        let project = toml::toml! {
            [project]
            name = "mlpkg-query"
            version = "0"
            dependencies = dependencies
            [tool.uv]
            sources = sources
            index = indexes
        };
        Ok(Some(toml::to_string(&project)?))
    }

    fn settings_for(&self, query: &Query, offered: &Path) -> Table {
        let mut wheels_only = query.wheels_only.clone();
        let names = BTreeSet::from_iter(query.offered.iter().map(|wheel| &wheel.name));
        wheels_only.extend(names.iter().filter(|name| self.settings().wants_source(name)).map(ToString::to_string));
        let mut settings = self.settings().for_uv(Some(offered), &wheels_only);
        if settings.contains_key("exclude-newer") {
            // The offered files have no date, and would be dropped.
            let exempt = Table::from_iter(names.iter().map(|name| (name.to_string(), false.into())));
            settings.insert("exclude-newer-package".to_owned(), exempt.into());
        }
        let known = query.known.iter().map(|wheel| {
            Value::Table(Table::from_iter([
                ("name".to_owned(), wheel.name.as_str().into()),
                ("version".to_owned(), wheel.version.to_string().into()),
                ("requires-dist".to_owned(), Vec::from_iter(wheel.requires.iter().map(ToString::to_string)).into()),
                ("provides-extra".to_owned(), Vec::from_iter(wheel.extras()).into()),
            ]))
        });
        let unread =
            query.unread.iter().map(|name| Table::from_iter([("name".to_owned(), name.as_str().into())]).into());
        settings.insert("dependency-metadata".to_owned(), Vec::from_iter(known.chain(unread)).into());
        settings
    }
}

/// Of lines such as `a==1  # via b, c`, each of which a `# from URL` may follow.
fn parse_annotations(text: &str) -> BTreeMap<Name, Traced> {
    let mut traced: Vec<(Name, Traced)> = Vec::new();
    for line in text.lines().map(str::trim) {
        if let (Some(url), Some((_, last))) = (line.strip_prefix("# from "), traced.last_mut()) {
            last.index = Some(url.to_owned());
        }
        let (pin, users) = line.split_once("# via ").unwrap_or((line, ""));
        let Some((Ok(name), version)) = pin.split_once("==").map(|(name, version)| (name.parse(), version)) else {
            continue;
        };
        let needed_by = users.split(", ").filter_map(|user| user.trim().parse().ok()).collect();
        let version = version.split([' ', ';']).next().unwrap_or_default().to_owned();
        traced.push((name, Traced { version, needed_by, index: None }));
    }
    traced.into_iter().collect()
}
