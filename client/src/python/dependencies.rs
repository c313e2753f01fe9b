//! Ordinary dependencies, such as numpy: pip chooses and downloads them, and mlpkg stages them with everything else.

use std::{collections::BTreeSet, path::Path, sync::OnceLock};

use fs_err as fs;
use mlpkg_environment::python::{Distribution, Site};
use mlpkg_index::{
    Context, Error, ErrorKind, Host, Name, Result, Sha256, WheelName, requirement::accepts, resolve::Environment, text,
};
use mlpkg_system::{files, network, parallel};
use pep508_rs::{Requirement, VersionOrUrl};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::{
    Pip, Requirements,
    stand_ins::{self, Provided},
};
use crate::{
    Cache, Session,
    cache::{Area, Tree},
    fetch,
    shelves::Wheels,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Dependency {
    pub(crate) name: Name,
    pub(crate) version: String,
    pub(crate) file: String,
    /// Where the index gives one; always known after `fetch`.
    pub(crate) sha256: Option<Sha256>,
    #[serde(default)]
    pub(crate) requires: Vec<Requirement>,
}

impl Dependency {
    fn unpacked_from(mut self, folder: &Path, cache: &Cache) -> Result<Self> {
        let path = folder.join(&self.file);
        let (hash, _) = files::hash(&path)?;
        cache.tree(hash).map_or_else(|| cache.unpack(&path, &self.file, hash), Ok)?;
        self.sha256 = Some(hash);
        Ok(self)
    }
}

/// The requirements among `wanted`, and theirs in turn, that the environment does not meet.
pub(crate) fn unmet(site: &Site<'_>, environment: &Environment, wanted: &[Requirement]) -> Vec<Requirement> {
    unmet_under(site, environment, wanted, &[])
}

fn unmet_under(
    site: &Site<'_>,
    environment: &Environment,
    wanted: &[Requirement],
    constraints: &[Requirement],
) -> Vec<Requirement> {
    let (mut queue, mut seen, mut unmet) = (wanted.to_vec(), BTreeSet::new(), Vec::new());
    while let Some(requirement) = queue.pop() {
        let is_allowed = |found: &&Distribution| {
            let ranges = constraints.iter().filter(|constraint| constraint.name == requirement.name);
            ranges.chain([&requirement]).all(|range| accepts(range, &found.version))
        };
        match site.find(&Name::from(&requirement.name)).filter(is_allowed) {
            Some(found) => {
                if seen.insert((&found.name, requirement.extras.clone())) {
                    queue.extend(environment.active_with_extras(&found.requires, &requirement.extras));
                }
            }
            None => unmet.push(requirement),
        }
    }
    unmet
}

/// One question to pip: what must be installed so that `wanted` holds and nothing else breaks?
pub(crate) struct Question {
    wanted: Vec<Requirement>,
    unmet: Vec<Requirement>,
    constraints: String,
    provided: Provided,
    /// The user's own list, whose entries may need packages of the catalog.
    listed: Requirements,
    flags: &'static [&'static str],
    /// Tells this question from all others, for answering it again offline.
    key: Sha256,
    /// The wheels that pip downloaded as it chose.
    downloads: OnceLock<Result<TempDir>>,
}

impl Question {
    /// `None` if the environment meets `wanted` already.
    pub(crate) fn new(
        site: &Site<'_>,
        environment: &Environment,
        wanted: &[Requirement],
        leaving: &[&Distribution],
        provided: Provided,
        listed: &Requirements,
    ) -> Option<Self> {
        let mut unmet = unmet_under(site, environment, wanted, &environment.active(&listed.constraints));
        unmet.retain(|needed| provided.get(&Name::from(&needed.name)).is_none_or(|version| !accepts(needed, version)));
        if unmet.is_empty() {
            return None;
        }
        let staying = || site.distributions.iter().filter(|found| !leaving.iter().any(|gone| gone.path == found.path));
        // A requirement that is broken already is not this install's to uphold.
        let upheld = staying().flat_map(|found| environment.active(&found.requires)).filter(|requirement| {
            matches!(requirement.version_or_url, Some(VersionOrUrl::VersionSpecifier(_)))
                && site.find(&Name::from(&requirement.name)).is_none_or(|found| accepts(requirement, &found.version))
        });
        let constraints = upheld.chain(environment.active(&listed.constraints));
        let constraints =
            text::join(constraints.map(|requirement| Requirement { extras: Vec::new(), ..requirement }), "\n");
        let installed = text::list(staying().map(|found| format!("{} {}", found.name, found.version)));
        let markers = &environment.markers;
        let python = (
            &site.interpreter.version,
            &site.interpreter.unusual_abi,
            markers.sys_platform(),
            markers.platform_machine(),
        );
        let key = Sha256::of(format!("{:?}", (text::join(wanted, "\n"), &constraints, installed, python, &provided)));
        Some(Self {
            key,
            wanted: wanted.to_vec(),
            unmet,
            constraints,
            provided,
            listed: listed.clone(),
            flags: &[],
            downloads: OnceLock::new(),
        })
    }

    /// For these very releases alone, whatever the environment holds. `None` if there are none.
    pub(crate) fn again(site: &Site<'_>, pins: Vec<Requirement>, listed: &Requirements) -> Option<Self> {
        let python = &site.interpreter.markers;
        (!pins.is_empty()).then(|| Self {
            key: Sha256::of(format!("again {} {python:?}", text::list(&pins))),
            wanted: pins.clone(),
            unmet: pins,
            constraints: String::new(),
            provided: Provided::new(),
            listed: listed.clone(),
            flags: &["--ignore-installed", "--no-deps"],
            downloads: OnceLock::new(),
        })
    }

    fn downloads(&self, cache: &Cache) -> Result<&Path> {
        self.downloads.get_or_init(|| cache.scratch()).as_ref().map(TempDir::path).map_err(Clone::clone)
    }

    /// The trusted registries' own wheels come first, where they are enough.
    pub(crate) fn ask(&self, session: &Session<'_>, host: &Host, pip: &Pip<'_>) -> Result<Vec<Dependency>> {
        let cache = session.cache()?;
        if network::is_offline()
            && let Some(answer) = cache.recall(Area::Dependencies, self.key)
        {
            return Ok(answer);
        }
        if let Some(wheels) = Wheels::gather(session, host, &self.unmet, &self.wanted, &self.provided)? {
            match self.put_to_pip(session, pip, Some(&wheels)) {
                Err(error) if error.kind != ErrorKind::Interrupted && network::require_upstream().is_ok() => {
                    session
                        .reporter
                        .warn(&format!("the registries' wheels are not enough, so pip's own index is asked: {error}"));
                }
                answer => {
                    let is_there = |dependency: &Dependency| wheels.folder().join(&dependency.file).exists();
                    let unpack = |one: Dependency| {
                        if is_there(&one) { one.unpacked_from(wheels.folder(), cache) } else { Ok(one) }
                    };
                    return answer?.into_iter().map(unpack).collect();
                }
            }
        }
        if session.settings()?.upstream_off_by.is_some() {
            network::require_upstream().context(|| format!("cannot get {}", text::list(&self.unmet)))?;
        }
        self.put_to_pip(session, pip, None)
    }

    fn put_to_pip(&self, session: &Session<'_>, pip: &Pip<'_>, only: Option<&Wheels>) -> Result<Vec<Dependency>> {
        let scratch = session.cache()?.scratch()?;
        let refusal = network::require_upstream().err();
        let [wanted, constraints, report] =
            ["wanted.txt", "constraints.txt", "report.json"].map(|name| scratch.path().join(name));
        fs::write(&wanted, stand_ins::lines(scratch.path(), &self.provided)? + &text::join(&self.wanted, "\n"))?;
        fs::write(&constraints, &self.constraints)?;
        let mut command = pip.command_with(if only.is_some() { &[] } else { &self.listed.pip_arguments })?;
        command.args(["install", "--dry-run", "--prefer-binary"]).args(refusal.as_ref().map(|_| "--no-index"));
        command.args(self.flags);
        if let Some(wheels) = only {
            wheels.restrict(&mut command);
        }
        if !self.listed.wanted.is_empty() && session.settings()?.catalog_off_by.is_none() {
            command.arg("--find-links").arg(stand_ins::for_catalog(scratch.path())?);
        }
        command.arg("--requirement").arg(wanted).arg("--constraint").arg(constraints).arg("--report").arg(&report);
        let kept = self.downloads(session.cache()?)?;
        command.env("TMPDIR", scratch.path());
        let finished = command.run(|| keep_wheels(scratch.path(), kept))?;
        if finished.stderr.contains("ResolutionImpossible")
            && !finished.stderr.contains("Retrying")
            && refusal.is_none()
        {
            let causes = finished.stdout.lines().skip_while(|line| !line.contains("conflict is caused by")).skip(1);
            let causes =
                causes.take_while(|line| !line.contains("To fix this")).map(str::trim).filter(|line| !line.is_empty());
            return Err(Error::nothing_fits(
                "no set of dependencies suits both this install and the packages already there",
            )
            .because_of(causes.map(|line| {
                line.replace("The user requested (constraint)", "the environment needs")
                    .replace("The user requested", "this install needs")
                    .split(" (from ")
                    .take(1)
                    .collect::<String>()
            }))
            .hint("use a separate environment: --python NEW_ENV --create"));
        }
        let hint = refusal.and_then(|mut refusal| refusal.hints.pop());
        let hint = hint.as_deref().unwrap_or("check the network and pip's index settings, then run the command again");
        finished.success().context(|| "pip could not choose the dependencies").hint(hint)?;
        let report: serde_json::Value = serde_json::from_slice(&fs::read(report)?)?;
        let is_provided = |item: &serde_json::Value| {
            item["metadata"]["name"]
                .as_str()
                .and_then(|name| name.parse().ok())
                .is_some_and(|name| self.provided.contains_key(&name))
        };
        report["install"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|item| !is_provided(item))
            .map(read_report_item)
            .collect()
    }

    /// Brings the wheels into the cache, completing each dependency with the file that was used.
    pub(crate) fn fetch(&self, answer: &mut [Dependency], cache: &Cache, pip: &Pip<'_>) -> Result<Vec<Tree>> {
        let downloads = self.downloads(cache)?;
        let mut trees = parallel::map(answer, |Dependency { file, sha256, .. }| {
            let (Some(expected), path) = (*sha256, downloads.join(file)) else { return Ok(None) };
            match cache.tree(expected) {
                None if files::hash(&path).is_ok_and(|(hash, _)| hash == expected) => {
                    cache.unpack(&path, file, expected).map(Some)
                }
                tree => Ok(tree),
            }
        })?;
        let missing = answer.iter().zip(&trees).filter(|(_, tree)| tree.is_none());
        let pins: Vec<String> =
            missing.map(|(dependency, _)| format!("{}=={}", dependency.name, dependency.version)).collect();
        let scratch = cache.scratch()?;
        let output = scratch.path().join("wheels");
        if !pins.is_empty() {
            let mut command = pip.command_with(&self.listed.pip_arguments)?;
            command
                .args(["wheel", "--no-deps", "--prefer-binary"])
                .args(network::require_upstream().is_err().then_some("--no-index"));
            command.arg("--wheel-dir").arg(&output).args(&pins).env("TMPDIR", scratch.path());
            command.stdout().context(|| format!("pip could not fetch {}", text::list(&pins)))?;
        }
        for entry in files::if_present(fs::read_dir(&output))?.into_iter().flatten() {
            let path = entry?.path();
            let file = files::file_name(&path);
            let name = file.parse::<WheelName>()?.distribution;
            let Some(position) = answer.iter().position(|dependency| dependency.name == name) else { continue };
            let ((hash, _), dependency) = (files::hash(&path)?, &mut answer[position]);
            // A wheel that pip built from source has a name and a hash of its own.
            if let Some(expected) = dependency.sha256.filter(|expected| dependency.file == file && *expected != hash) {
                return Err(fetch::hash_mismatch(expected).within(format!("cannot fetch {file}")));
            }
            (dependency.file, dependency.sha256) = (file.to_owned(), Some(hash));
            trees[position] = Some(cache.unpack(&path, file, hash)?);
        }
        cache.remember(Area::Dependencies, self.key, &answer)?;
        trees
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| Error::failed("pip did not save every dependency that it had chosen"))
    }
}

/// Most pips download what they choose, and delete it as they end. A link saves them from downloading it again.
fn keep_wheels(temporary: &Path, to: &Path) {
    let entries = walkdir::WalkDir::new(temporary).min_depth(2).max_depth(2).into_iter().flatten();
    for wheel in entries.filter(|entry| files::file_name(entry.path()).ends_with(".whl")) {
        let _ = std::fs::hard_link(wheel.path(), to.join(wheel.file_name()));
    }
}

fn read_report_item(item: &serde_json::Value) -> Result<Dependency> {
    let field = |pointer| item.pointer(pointer).and_then(serde_json::Value::as_str);
    let required = |pointer| field(pointer).ok_or_else(|| Error::failed(format!("pip's report has no {pointer}")));
    let (name, version) = (required("/metadata/name")?.parse::<Name>()?, required("/metadata/version")?);
    if item["is_direct"] == true {
        return Err(Error::failed(format!("the dependency {name} is given by URL, which mlpkg does not follow"))
            .hint("install it with pip first"));
    }
    let legacy_hash = field("/download_info/archive_info/hash").and_then(|hash| hash.strip_prefix("sha256="));
    let declared = item["metadata"]["requires_dist"].as_array().into_iter().flatten();
    Ok(Dependency {
        name,
        version: version.to_owned(),
        file: files::name_in_url(required("/download_info/url")?),
        sha256: field("/download_info/archive_info/hashes/sha256").or(legacy_hash).map(str::parse).transpose()?,
        requires: declared.filter_map(|line| mlpkg_index::requirement::parse(line.as_str()?).ok()).collect(),
    })
}
