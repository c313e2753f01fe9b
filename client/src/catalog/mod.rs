//! Generates records from specs and the real files, for the built-in catalog or a registry.
//!
//! `pinned`, `jars`, `upstream` and `wheels` each read one kind of table; `measure` is what they share.

mod jars;
mod measure;
mod pinned;
pub(crate) mod r_binaries;
mod upstream;
mod wheels;

use std::path::{Path, PathBuf};

use fs_err as fs;
use jiff::Timestamp;
use measure::Measurer;
use mlpkg_builder::spec::{self, DistributionSpec, Spec};
use mlpkg_index::{
    Context, Error, KnownDistribution, LibraryRule, Name, Package, Release, Result, Source, Upstream, Version, hint,
};
use mlpkg_registry::{Described, Keys, Location, Publisher};
use mlpkg_sources::{Requirements, Sources, download::Downloader, indexes, uv::Uv};
use mlpkg_system::{files, python::Interpreter, user_file};
use serde::Serialize;
use upstream::Follower;

#[derive(Debug, Serialize)]
pub struct Generated {
    pub file: PathBuf,
    pub releases: usize,
    pub recipes: usize,
    pub changed: bool,
}

#[derive(Debug, Default)]
pub struct Options {
    /// Empty for every package.
    pub only: Vec<Name>,
    /// Only tell which records would change.
    pub check: bool,
    /// Keep the measured binaries as they are, and so fetch nothing.
    pub recipes_only: bool,
    /// Also measure the files that the record has already.
    pub remeasure: bool,
}

impl Options {
    fn measures_anew(&self) -> bool {
        self.remeasure || (self.check && !self.recipes_only)
    }

    /// Writes `contents`, unless this is only a check.
    fn save(&self, file: PathBuf, contents: &impl Serialize, releases: usize, recipes: usize) -> Result<Generated> {
        let json = serde_json::to_string_pretty(contents)? + "\n";
        let changed = files::if_present(fs::read_to_string(&file))?.as_ref() != Some(&json);
        if changed && !self.check {
            fs::create_dir_all(files::parent(&file))?;
            files::write_atomically(&file, json.as_bytes())?;
        }
        Ok(Generated { file, releases, recipes, changed })
    }
}

fn read_specs(folder: &Path, needed: &[Name]) -> Result<Vec<Spec>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder)? {
        let own = entry?.path();
        all.extend(own.join(spec::FILE).is_file().then(|| Spec::read(&own)).transpose()?);
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    match needed.iter().find(|name| all.iter().all(|spec| spec.name != **name)) {
        Some(unknown) => Err(Error::usage(format!("{} has no spec of {unknown}", folder.display()))),
        None => Ok(all),
    }
}

fn with_measurer<T>(
    sources: &Sources<'_>,
    known: Package,
    trusts_cache: bool,
    work: impl FnOnce(&Measurer<'_>) -> Result<T>,
) -> Result<T> {
    let interpreter = Interpreter::for_reading(None)?;
    let cache = sources.cache()?;
    let uv = interpreter.as_ref().map(|python| Uv::new(sources, python, &Requirements::default())).transpose()?;
    work(&Measurer {
        downloader: Downloader { sources, cache, pip: uv.as_ref().map(|uv| &uv.pip) },
        known,
        trusts_cache,
    })
}

pub fn generate(sources: &Sources<'_>, specs: &Path, out: &Path, options: &Options) -> Result<Vec<Generated>> {
    let all = read_specs(specs, &options.only)?;
    let mut generated = Vec::new();
    for spec in all.iter().filter(|spec| options.only.is_empty() || options.only.contains(&spec.name)) {
        let written = generate_one(sources, spec, spec.record()?, &all, out, options);
        generated.extend(written.context(|| format!("cannot generate the record of {}", spec.name))?);
        if let Some(vendor) = &spec.vendor {
            generated.push(options.save(out.join(format!("vendors/{}.json", vendor.name)), vendor, 0, 0)?);
        }
        for distribution in &spec.distributions {
            let written = generate_facts(sources, spec, distribution, out, options);
            generated.push(written.context(|| format!("cannot generate the facts of {}", distribution.name))?);
        }
    }
    Ok(generated)
}

fn generate_facts(
    sources: &Sources<'_>,
    spec: &Spec,
    distribution: &DistributionSpec,
    out: &Path,
    options: &Options,
) -> Result<Generated> {
    let file = wheels::facts_file(out, &distribution.name);
    let anew = options.measures_anew();
    let earlier: Option<KnownDistribution> = if anew { None } else { wheels::read(&file)? };
    let earlier = earlier.map(|known| known.wheels).unwrap_or_default();
    let known = with_measurer(sources, Package::new(spec.name.clone(), String::new()), !anew, |measurer| {
        wheels::distribution(measurer, spec, distribution, &earlier)
    })?;
    options.save(file, &known, known.wheels.len(), 0)
}

fn generate_exports(sources: &Sources<'_>, package: &Package, out: &Path, options: &Options) -> Result<Generated> {
    let file = wheels::exports_file(out, &package.name);
    let anew = options.measures_anew();
    let earlier = if anew { Vec::new() } else { wheels::read(&file)?.unwrap_or_default() };
    let known = with_measurer(sources, Package::new(package.name.clone(), String::new()), !anew, |measurer| {
        wheels::exports(measurer, package, &earlier)
    })?;
    options.save(file, &known, known.len(), 0)
}

/// `package` is the spec's own record. A spec that lists no build has none.
fn generate_one(
    sources: &Sources<'_>,
    spec: &Spec,
    mut package: Package,
    all: &[Spec],
    out: &Path,
    options: &Options,
) -> Result<Vec<Generated>> {
    if spec.wheels.is_empty()
        && package.sources.is_empty()
        && package.upstream.is_none()
        && spec.jar_builds()?.is_empty()
    {
        return Ok(Vec::new());
    }
    let licensed =
        |owner: &Spec, rule: &LibraryRule| LibraryRule { licence: Some(owner.licence.clone()), ..rule.clone() };
    for rules in
        package.upstream.iter_mut().filter(|rules| rules.distributions.iter().any(|one| !one.closures.is_empty()))
    {
        rules.libraries =
            all.iter().flat_map(|owner| owner.libraries.iter().map(|rule| licensed(owner, rule))).collect();
    }
    let file = out.join(format!("{}.json", spec.name));
    let old = files::if_present(fs::read_to_string(&file))?;
    let anew = options.measures_anew();
    let known = if anew { None } else { old.map(|old| Package::from_json(old.as_bytes())).transpose()? };
    if let Some(known) = known.clone().filter(|_| options.recipes_only) {
        for version in known.upstream.iter().flat_map(|rules| &rules.versions) {
            keep_header_source(&mut package, &known, version)?;
        }
        (package.releases, package.components) = (known.releases, known.components);
        if let (Some(new), Some(old)) = (&mut package.r, known.r) {
            new.binaries = old.binaries;
        }
    } else {
        let known = known.unwrap_or_else(|| Package::new(spec.name.clone(), String::new()));
        with_measurer(sources, known, !anew, |measurer| {
            pinned::measure(measurer, &mut package, spec, all)?;
            jars::measure(measurer, &mut package, spec)?;
            package.upstream.clone().iter().try_for_each(|rules| follow(measurer, &mut package, rules))
        })?;
        r_binaries::measure_binaries(sources, spec, &mut package)?;
    }
    let mut generated = vec![options.save(file, &package, package.releases.len(), package.sources.len())?];
    if spec.has_add_ons() {
        generated.push(generate_exports(sources, &package, out, options)?);
    }
    Ok(generated)
}

/// A version that the earlier record followed by the same rules is kept, and its index is not asked again.
fn follow(measurer: &Measurer<'_>, package: &mut Package, rules: &Upstream) -> Result<()> {
    let known = &measurer.known;
    let mut follower = None;
    let deciding = |rules: &Upstream| {
        let left_out = rules.python.as_ref().map(|binding| binding.opened_on_use.clone());
        (rules.distributions.clone(), rules.deciding.clone(), rules.libraries.clone(), left_out)
    };
    let earlier = known.upstream.as_ref().filter(|earlier| deciding(earlier) == deciding(rules));
    let fresh = Measurer { known: Package::new(package.name.clone(), String::new()), ..*measurer };
    for version in &rules.versions {
        if earlier.is_some_and(|earlier| earlier.versions.contains(version)) {
            for mut release in known.releases.iter().filter(|release| release.version == *version).cloned() {
                let used = known.components.iter().filter(|(hash, _)| release.uses_component(hash));
                package.components.extend(used.map(|(hash, component)| (*hash, component.clone())));
                upstream::complete(rules, &mut release);
                package.releases.push(release);
            }
            keep_header_source(package, known, version)?;
            continue;
        }
        let Downloader { sources, .. } = measurer.downloader;
        sources.reporter.status(&format!("Measuring {} {version}", package.name));
        let follower = match &mut follower {
            Some(follower) => follower,
            unmade => unmade.insert(Follower {
                measurer: &fresh,
                uv: Uv::new(sources, measurer.downloader.pip()?.interpreter, &Requirements::default())?,
                rules,
            }),
        };
        follower.add(package, version)?;
    }
    Ok(())
}

fn keep_header_source(package: &mut Package, known: &Package, version: &Version) -> Result<()> {
    match mlpkg_index::Native::merge(&known.native, version, |_| false)?.sources.pop() {
        Some(Source::Archive(source)) => upstream::add_header_source(package, version, source),
        _ => Ok(()),
    }
}

fn not_followed(name: &Name) -> Error {
    Error::usage(format!("the spec of {name} has no [upstream] table, so it names each of its files itself"))
        .hint(format!("a registry takes any wheel; `{}` tells how", hint::Command::help("registry publish")))
}

/// Measures one more version, and lists it in the spec and the record.
pub fn add(sources: &Sources<'_>, specs: &Path, out: &Path, name: &Name, version: &Version) -> Result<Vec<Generated>> {
    let all = read_specs(specs, std::slice::from_ref(name))?;
    let spec = all.iter().find(|spec| spec.name == *name).ok_or_else(|| not_followed(name))?;
    let mut package = spec.record()?;
    let versions = &mut package.upstream.as_mut().ok_or_else(|| not_followed(name))?.versions;
    versions.extend((!versions.contains(version)).then(|| version.clone()));
    let text = spec.text_with_version(version)?;
    let generated = generate_one(sources, spec, package, &all, out, &Options::default())?;
    user_file::rewrite(&spec.file, text.as_bytes())?;
    Ok(generated)
}

/// Measures one version and signs it into a registry; the files stay upstream. Returns the releases that are new there.
pub fn add_to_registry(
    sources: &Sources<'_>,
    registry: &Location,
    keys: &Keys,
    expires: Timestamp,
    name: &Name,
    version: &Version,
) -> Result<Vec<Release>> {
    let publisher = Publisher::open(registry, keys)?;
    let known = indexes::require(sources, name)?.package;
    let rules =
        Upstream { versions: vec![version.clone()], ..known.upstream.clone().ok_or_else(|| not_followed(name))? };
    let mut package = Package::new(name.clone(), known.summary.clone());
    package.inherit_sides(&known);
    with_measurer(sources, Package::new(name.clone(), String::new()), true, |measurer| {
        follow(measurer, &mut package, &rules)
    })?;
    publisher.commit(expires, |draft| {
        let mut new = Vec::new();
        for release in &package.releases {
            let mut components = package.components.clone();
            components.retain(|hash, _| release.uses_component(hash));
            let described =
                Described { name: name.clone(), summary: known.summary.clone(), release: release.clone(), components };
            new.extend(draft.add_release(&described, &release.artifacts)?.then(|| release.clone()));
        }
        let listed = draft.package(name)?;
        listed.inherit_sides(&package);
        keep_header_source(listed, &package, version).map(|()| new)
    })
}
