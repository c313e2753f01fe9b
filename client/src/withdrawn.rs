//! Asks the trusted registries whether builds that are in use have since been yanked or removed.

use std::{collections::BTreeMap, sync::mpsc, thread, time::Duration};

use mlpkg_environment::ResolvedPackage;
use mlpkg_index::{
    Context, Error, Name, Origin, Package, Release, Result, WheelName,
    hint::{self, Argument, Command},
};
use mlpkg_sources::{Home, Sources, indexes, settings::TrustedRegistry};
use mlpkg_system::network;
use serde::Serialize;

/// How long a command that needs no registry waits for their word.
const PATIENCE: Duration = Duration::from_secs(2);

/// A build that an environment or a lock holds.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Held {
    Build {
        name: Name,
        release: Box<Release>,
        indexes: Vec<String>,
    },
    /// Another tool has installed it, so only its name and version are known.
    Wheel {
        name: Name,
        version: pep440_rs::Version,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Withdrawal {
    pub name: Name,
    pub build: String,
    pub registry: Name,
    /// `yanked` or `removed`.
    pub state: &'static str,
    pub reason: Option<String>,
}

impl std::fmt::Display for Withdrawal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} was {} by the registry {}", self.name, self.build, self.state, self.registry)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}

impl Withdrawal {
    pub(crate) fn for_lock(&self) -> String {
        format!(
            "{self}; to lock another: {}",
            hint::command("lock").with([hint::option("upgrade-package", &self.name)])
        )
    }

    /// `target` names the environment.
    pub(crate) fn for_environment(&self, target: Argument) -> String {
        format!(
            "{self}; to move to another: {}",
            Command::new("install", [&self.name]).with([hint::switch("upgrade"), target])
        )
    }

    pub(crate) fn is_of(&self, held: &Held) -> bool {
        matches!(held, Held::Build { name, release, .. } if *name == self.name && release.build() == self.build)
    }
}

type Records = BTreeMap<Name, Package>;

impl Held {
    pub(crate) fn of(resolved: &ResolvedPackage) -> Self {
        let release = Box::new(resolved.release.clone());
        Self::Build { name: resolved.name.clone(), release, indexes: resolved.indexes.clone() }
    }

    fn names(&self) -> Vec<Name> {
        match self {
            Self::Build { name, .. } => vec![name.clone()],
            Self::Wheel { name, .. } => indexes::base_name(name).into_iter().chain([name.clone()]).collect(),
        }
    }

    fn is(&self, listed: &Release) -> bool {
        match self {
            // A mirror also lists what it does not carry.
            Self::Build { release, .. } if listed.artifacts.is_empty() => {
                listed.yanked.is_some() && listed.fills_slot_of(release)
            }
            Self::Build { release, .. } => {
                listed.artifacts.iter().any(|file| release.artifacts.iter().any(|own| own.sha256 == file.sha256))
            }
            Self::Wheel { name, version } => {
                let mut wheels =
                    listed.artifacts.iter().filter_map(|file| file.file.file_name().parse::<WheelName>().ok());
                wheels.any(|wheel| wheel.distribution == *name && wheel.version == *version)
            }
        }
    }

    fn withdrawal(&self, registries: &[(Name, Records)]) -> Option<Withdrawal> {
        let mut is_listed = false;
        for (registry, records) in registries {
            for package in self.names().iter().filter_map(|name| records.get(name)) {
                for listed in package.releases.iter().filter(|listed| self.is(listed)) {
                    is_listed = true;
                    if listed.yanked.is_some() {
                        let name = package.name.clone();
                        let reason = listed.yanked.clone();
                        return Some(Withdrawal {
                            name,
                            build: listed.build(),
                            registry: registry.clone(),
                            state: "yanked",
                            reason,
                        });
                    }
                }
            }
        }
        let Self::Build { name, release, indexes } = self else { return None };
        let was_in_registry = release.artifacts.iter().any(|file| file.origin == Origin::Blob);
        let (registry, _) = registries.iter().find(|(own, _)| indexes.iter().any(|index| index == own.as_str()))?;
        if is_listed || !was_in_registry {
            return None;
        }
        Some(Withdrawal {
            name: name.clone(),
            build: release.build(),
            registry: registry.clone(),
            state: "removed",
            reason: None,
        })
    }
}

fn records_of(trusted: &TrustedRegistry, home: &Home, held: &[Held]) -> Result<Records> {
    let mut registry = trusted.open(home)?;
    let mut names = Vec::from_iter(held.iter().flat_map(Held::names));
    names.sort();
    names.dedup();
    // Most wheels are of no registry, and each look-up is a request.
    if held.iter().any(|one| matches!(one, Held::Wheel { .. })) {
        let listed = registry.summaries()?;
        names.retain(|name| listed.contains_key(name));
    }
    let mut records = Records::new();
    for name in names {
        records.extend(registry.package(&name)?.map(|package| (name, package)));
    }
    Ok(records)
}

/// For each of `held`. A registry that cannot be read is an error.
pub(crate) fn each(sources: &Sources<'_>, held: &[Held]) -> Result<Vec<Option<Withdrawal>>> {
    let mut registries = Vec::new();
    for trusted in &sources.settings()?.registries {
        let records =
            records_of(trusted, &sources.home, held).context(|| format!("cannot use the registry {}", trusted.name))?;
        registries.push((trusted.name.clone(), records));
    }
    Ok(held.iter().map(|one| one.withdrawal(&registries)).collect())
}

/// For a command that works without the registries. One that is slow or cannot be read costs only a warning.
pub(crate) fn heard(sources: &Sources<'_>, held: Vec<Held>) -> Vec<Withdrawal> {
    let Ok(settings) = sources.settings() else { return Vec::new() };
    if held.is_empty() {
        return Vec::new();
    }
    let ask = |trusted: &TrustedRegistry| {
        let (answer, answers) = mpsc::channel();
        let question = (trusted.clone(), sources.home.clone(), held.clone());
        thread::spawn(move || answer.send(records_of(&question.0, &question.1, &question.2)));
        answers
    };
    let asked = Vec::from_iter(settings.registries.iter().map(|trusted| (trusted, ask(trusted))));
    let mut registries = Vec::new();
    for (trusted, answers) in asked {
        let is_far = trusted.address().is_ok_and(|location| location.needs_network());
        let answer = if is_far { answers.recv_timeout(PATIENCE).ok() } else { answers.recv().ok() };
        match answer.unwrap_or_else(|| Err(Error::failed(format!("it gave no answer in {PATIENCE:?}")))) {
            Ok(records) => registries.push((trusted.name.clone(), records)),
            Err(_) if network::is_offline() => {}
            Err(error) => {
                sources.reporter.warn(&format!("cannot tell whether {} has yanked a build: {error}", trusted.name))
            }
        }
    }
    let mut all = Vec::new();
    // It may be among those that did not answer.
    let is_complete = registries.len() == settings.registries.len();
    for withdrawal in held.iter().filter_map(|one| one.withdrawal(&registries)) {
        if (is_complete || withdrawal.reason.is_some()) && !all.contains(&withdrawal) {
            all.push(withdrawal);
        }
    }
    all
}

/// Each of `held` comes with the flag that names its environment.
pub(crate) fn warnings(sources: &Sources<'_>, held: &[(Held, Argument)]) -> Vec<String> {
    let withdrawn = heard(sources, held.iter().map(|(one, _)| one.clone()).collect());
    let warning = |(held, target): &(Held, Argument)| {
        Some(withdrawn.iter().find(|one| one.is_of(held))?.for_environment(target.clone()))
    };
    held.iter().filter_map(warning).collect()
}
