//! `mlpkg.lock`: for each host one line to a file, and at the end the records by which a sync needs no index.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    path::{Path, PathBuf},
};

use mlpkg_environment::ResolvedPackage;
use mlpkg_index::{
    Artifact, Context, Error, Host, HostOverrides, Name, RelativePath, Request, Result, Sha256, hint, text,
};
use mlpkg_system::files;
use serde::{Deserialize, Serialize};

use super::row::Row;
use crate::{
    project::{self, Declared, Part},
    solve::Dependency,
};

pub(crate) const FILE: &str = "mlpkg.lock";
/// A lock is written in the first format that holds it, so that an upgrade of mlpkg does not change it.
const FORMAT: u32 = 3;
/// A host with PyTorch takes about 50 kB.
const MAX_SIZE: u64 = 32 << 20;

pub(crate) struct Lock {
    pub(crate) declared: Declared,
    pub(crate) is_of_pyproject: bool,
    pub(crate) entries: Vec<Entry>,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) host: Host,
    pub(crate) packages: Vec<(Request, ResolvedPackage)>,
    /// All ordinary distributions, NVIDIA's among them.
    pub(crate) dependencies: Vec<Dependency>,
    /// The packages of either kind that only some extras or groups need.
    pub(crate) optional: BTreeMap<Name, BTreeSet<Part>>,
}

#[derive(Deserialize)]
struct Stored {
    requested: Vec<String>,
    pyproject: Option<Declared>,
    #[serde(rename = "host")]
    hosts: Vec<StoredHost>,
    #[serde(default)]
    records: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct StoredHost {
    name: String,
    facts: serde_json::Value,
    packages: Vec<PackageRow>,
    dependencies: Vec<Row>,
    #[serde(default)]
    optional: Vec<OptionalRow>,
}

#[derive(Serialize, Deserialize)]
struct OptionalRow {
    name: Name,
    #[serde(rename = "for")]
    parts: BTreeSet<Part>,
}

#[derive(Serialize, Deserialize)]
struct PackageRow {
    name: Name,
    build: String,
    request: String,
    file: RelativePath,
    sha256: Sha256,
    record: String,
}

fn inline(value: &impl Serialize) -> Result<String> {
    Ok(value.serialize(toml_edit::ser::ValueSerializer::new())?.to_string())
}

fn rows<T: Serialize>(key: &str, items: impl Iterator<Item = T>) -> Result<String> {
    let lines = items.map(|item| Ok(format!("    {},\n", inline(&item)?))).collect::<Result<String>>()?;
    Ok(format!("{key} = [\n{lines}]\n"))
}

/// A record is named by its own hash, so that an edit to it shows.
fn key_of(record: &str) -> String {
    Sha256::of(record).to_string()[..16].to_owned()
}

fn record_of<'a>(records: &'a BTreeMap<String, String>, key: &str) -> Option<&'a String> {
    records.get(key).filter(|record| key_of(record) == key)
}

pub(super) fn tampered(what: String) -> Error {
    Error::untrusted(what).hint(format!(
        "restore mlpkg.lock from version control, or make it anew with `{}`",
        hint::command("lock").with([hint::switch("upgrade")])
    ))
}

impl Lock {
    /// The nearest one, with its folder.
    pub(super) fn locate(named: Option<&Path>) -> Result<(PathBuf, Self)> {
        let folders = project::folders_from(named)?;
        match folders.iter().find(|folder| folder.join(FILE).is_file()) {
            Some(folder) => Ok((folder.clone(), Self::read(&folder.join(FILE))?)),
            None => Err(Error::usage(format!("there is no {FILE} in {}", folders[0].display()))
                .hint(format!("`{}` writes it", hint::command("lock")))),
        }
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let read = || {
            let text = text::decode(&files::read_at_most(path, MAX_SIZE)?)?;
            text::check_format(toml::from_str::<Header>(&text)?.format, FORMAT)?;
            let Stored { requested, pyproject, hosts, records } = toml::from_str(&text)?;
            Ok::<_, Error>(Self {
                is_of_pyproject: pyproject.is_some(),
                declared: Declared { packages: requested, ..pyproject.unwrap_or_default() },
                entries: hosts
                    .into_iter()
                    .map(|host| host.entry(&records, files::parent(path)))
                    .collect::<Result<_>>()?,
            })
        };
        read().context(|| format!("cannot read {}", path.display()))
    }

    /// `folder` is where it will lie.
    pub(super) fn to_text(&self, folder: &Path) -> Result<String> {
        let mut all = self.entries.iter().flat_map(|entry| &entry.dependencies);
        let mut builds = self.entries.iter().flat_map(|entry| &entry.packages).map(|(_, resolved)| &resolved.release);
        let is_plain = builds.all(|release| release.vendor_file().is_none() && !release.variant.rocm)
            && self.entries.iter().all(|entry| entry.host.amd_gpus.is_empty());
        let (format, project) = match self.is_of_pyproject {
            true => (FORMAT, "pyproject.toml"),
            false if is_plain && all.all(|one| Row::new(one, folder).fits_format_1()) => (1, "mlpkg.toml"),
            false => (2, "mlpkg.toml"),
        };
        let mut text = format!("# Written by `mlpkg lock` from {project}. Do not edit it.\nformat = {format}\n");
        let mut records = BTreeMap::new();
        text += &rows("requested", self.declared.packages.iter())?;
        if self.is_of_pyproject {
            write!(text, "\n{}", toml::to_string(&BTreeMap::from([("pyproject", &self.declared)]))?)?;
        }
        for Entry { name, host, packages, dependencies, optional } in &self.entries {
            let mut listed = Vec::new();
            for (request, resolved) in packages {
                let record = serde_json::to_string(&resolved.without_secrets())?;
                let name = resolved.name.clone();
                let own =
                    resolved.release.artifacts.first().ok_or_else(|| Error::failed(format!("{name} has no file")))?;
                let build = resolved.release.build();
                let request = request.to_string();
                let file = own.file.clone();
                listed.push(PackageRow { name, build, request, file, sha256: own.sha256, record: key_of(&record) });
                records.insert(key_of(&record), record);
            }
            write!(text, "\n[[host]]\nname = {}\nfacts = {}\n", inline(name)?, inline(host)?)?;
            text += &rows("packages", listed.iter())?;
            let mut others = Vec::new();
            for dependency in dependencies {
                let mut row = Row::new(dependency, folder);
                if let Some(facts) = &dependency.facts {
                    let record = serde_json::to_string(facts)?;
                    row.facts = Some(key_of(&record));
                    records.insert(key_of(&record), record);
                }
                others.push(row);
            }
            text += &rows("dependencies", others.iter())?;
            if !optional.is_empty() {
                let row =
                    |(name, parts): (&Name, &BTreeSet<Part>)| OptionalRow { name: name.clone(), parts: parts.clone() };
                text += &rows("optional", optional.iter().map(row))?;
            }
        }
        text += "\n# What the index said of each build: its kernels, its libraries and its load check.\n[records]\n";
        for (key, record) in &records {
            writeln!(text, "{key} = {}", inline(record)?)?;
        }
        Ok(text)
    }
}

impl Entry {
    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.packages.iter().map(|(_, resolved)| &resolved.name).chain(self.dependencies.iter().map(|one| &one.name))
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&Name) -> bool) {
        self.packages.retain(|(_, resolved)| is_kept(&resolved.name));
        self.dependencies.retain(|one| is_kept(&one.name));
    }

    /// With only what is always needed, what `parts` need, and what `stays`.
    pub(super) fn narrowed(&self, parts: &BTreeSet<Part>, stays: impl Fn(&Name) -> bool) -> Self {
        let mut entry = self.clone();
        entry.retain(|name| self.optional.get(name).is_none_or(|own| !own.is_disjoint(parts)) || stays(name));
        entry
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &Artifact> {
        let of_packages = self.packages.iter().flat_map(|(_, resolved)| resolved.in_own_folder()).map(|(_, file)| file);
        of_packages.chain(self.dependencies.iter().filter_map(Dependency::artifact))
    }
}

impl StoredHost {
    fn entry(self, records: &BTreeMap<String, String>, folder: &Path) -> Result<Entry> {
        let stated = HostOverrides::parse(self.facts.to_string().as_bytes())?;
        let mut packages = Vec::new();
        for row in self.packages {
            let record = record_of(records, &row.record);
            let resolved =
                record.map(|record| serde_json::from_str::<ResolvedPackage>(record)).transpose()?.filter(|resolved| {
                    let own = resolved.release.artifacts.first().map(|file| (&file.file, file.sha256));
                    (&resolved.name, resolved.release.build(), own)
                        == (&row.name, row.build.clone(), Some((&row.file, row.sha256)))
                });
            let resolved = resolved.ok_or_else(|| {
                tampered(format!("the hash or the record of {} for {} was changed", row.name, self.name))
            })?;
            packages.push((row.request.parse()?, resolved));
        }
        let mut dependencies = Vec::new();
        for mut row in self.dependencies {
            let key = row.facts.take();
            let mut dependency = row.dependency(folder)?;
            if let Some(key) = key {
                let changed = || tampered(format!("the facts of {} for {} were changed", dependency.name, self.name));
                dependency.facts = Some(serde_json::from_str(record_of(records, &key).ok_or_else(changed)?)?);
            }
            dependencies.push(dependency);
        }
        let host = stated.apply(Host::bare(mlpkg_index::Os::Linux, "x86_64".parse()?));
        let optional = self.optional.into_iter().map(|row| (row.name, row.parts)).collect();
        Ok(Entry { name: self.name, host, packages, dependencies, optional })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_of_each_format_opens_whole() {
        let folder = files::real(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats"));
        for name in ["lock-1.toml", "lock-1-facts.toml", "lock-2.toml", "lock-2-vendor.toml", "lock-3.toml"] {
            let path = folder.join(name);
            let written = Lock::read(&path).unwrap().to_text(&folder).unwrap();
            assert_eq!(written, std::fs::read_to_string(&path).unwrap(), "{name}");
        }
    }
}
