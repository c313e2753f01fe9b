//! `search` and `info`.

use std::collections::BTreeSet;

use indicatif::HumanBytes;
use mlpkg_index::{
    Component, Declared, Dotted, Os, Package, RPackage, Release, Request, Result, SourceRoute, Variant, Version,
    catalog, cuda::Target, hint::Command, rocm::Gfx, text,
};
use mlpkg_sources::{Sources, indexes};
use mlpkg_system::Reporter;
use serde::Serialize;
use serde_json::json;

use crate::{
    args::NetworkArgs,
    terminal::{Terminal, facts, table},
};

const UNVERIFIED: &str = "unverified: never built from its real source";
/// The rows after which no further version is begun.
const SHOWN_BINARIES: usize = 16;
/// Columns of `Build::row`.
const PYTHON: usize = 3;
const DOWNLOAD: usize = 6;

pub(super) fn search(words: &[String], network: &NetworkArgs, terminal: &Terminal) -> Result<()> {
    let matches = indexes::search(&Sources::new(terminal, network.offline)?, words)?;
    if matches.is_empty() {
        terminal.status("No package matches.");
    }
    terminal.result(&json!({"packages": matches}), || {
        table(matches.iter().map(|found| [found.name.to_string(), found.index.clone(), found.summary.clone()]))
    })
}

#[derive(Serialize)]
struct Build<'a> {
    version: &'a Version,
    variant: &'a Variant,
    platform: String,
    licence: Option<&'a str>,
    python: Option<String>,
    python_tags: Vec<&'a String>,
    sass: BTreeSet<Target>,
    ptx: BTreeSet<Target>,
    gfx: BTreeSet<&'a Gfx>,
    oldest_driver: Option<Dotted>,
    /// To download, with its first closure.
    size: u64,
    libraries: Vec<String>,
    system_libraries: BTreeSet<&'a str>,
    yanked: Option<&'a str>,
    unverified: Option<&'a str>,
}

impl<'a> Build<'a> {
    fn of(release: &'a Release, package: &'a Package) -> Self {
        let closure: Vec<&Component> =
            release.closures.iter().take(1).flatten().filter_map(|hash| package.components.get(hash)).collect();
        let artifacts = closure.iter().map(|part| &part.artifacts).chain([&release.artifacts]);
        let kernels = || release.facts.kernels.iter().map(|file| &file.fatbins);
        Self {
            version: &release.version,
            variant: &release.variant,
            platform: release.platform.to_string(),
            licence: release.licence.as_deref(),
            python: release.python.as_ref().and_then(|binding| Some(binding.requires_python.as_ref()?.to_string())),
            python_tags: release.python.iter().flat_map(|binding| &binding.tags).collect(),
            sass: kernels().flat_map(|fatbins| fatbins.sass().common).collect(),
            ptx: kernels().flat_map(|fatbins| fatbins.ptx().common).collect(),
            gfx: release.facts.amd_kernels.iter().flat_map(|file| file.bundles.targets()).collect(),
            oldest_driver: release
                .variant
                .toolkit()
                .and_then(|toolkit| toolkit.oldest_driver(release.platform.os.unwrap_or(Os::Linux))),
            size: artifacts
                .filter_map(|alternatives| alternatives.first())
                .fold(0, |sum, artifact| sum.saturating_add(artifact.size)),
            libraries: closure.iter().map(|part| format!("{} {}", part.name, part.version)).collect(),
            system_libraries: release.system_libraries(&closure),
            yanked: release.yanked.as_deref(),
            unverified: release.unverified.as_deref(),
        }
    }

    fn row(&self) -> [String; 8] {
        let code =
            self.sass.iter().map(ToString::to_string).chain(self.ptx.iter().map(|target| format!("ptx{target}")));
        let note = self
            .yanked
            .map(|why| format!("yanked: {why}"))
            .or(self.unverified.map(|what| format!("unverified: {what}")));
        [
            self.version.to_string(),
            self.variant.to_string(),
            self.platform.clone(),
            match self.python_tags.iter().find(|tag| !tag.starts_with("py")) {
                Some(tag) => match tag.split_once('-') {
                    Some((python, abi)) if abi.starts_with(python) => abi.to_owned(),
                    _ => tag.to_string(),
                },
                None => self.python.as_deref().unwrap_or_default().replace(' ', ""),
            },
            text::join(code.chain(self.gfx.iter().map(ToString::to_string)), " "),
            self.oldest_driver.as_ref().map(ToString::to_string).unwrap_or_default(),
            HumanBytes(self.size).to_string(),
            note.unwrap_or_default(),
        ]
    }
}

/// Builds that differ only in their Python share a row. Also returns the versions that found no room.
fn binary_rows<'a>(builds: &[Build<'a>], shows_all: bool) -> (Vec<[String; 8]>, Vec<&'a Version>) {
    let mut rows: Vec<[String; 8]> = Vec::new();
    let mut older = Vec::new();
    for of_version in builds.chunk_by(|a, b| a.version == b.version) {
        if rows.len() >= SHOWN_BINARIES && !shows_all {
            older.push(of_version[0].version);
            continue;
        }
        for row in of_version.iter().map(Build::row) {
            let is_sibling = |own: &&mut [String; 8]| {
                (0..row.len()).all(|at| [PYTHON, DOWNLOAD].contains(&at) || own[at] == row[at])
            };
            match rows.iter_mut().find(is_sibling) {
                Some(own) => {
                    let mut pythons = Vec::from_iter(own[PYTHON].split(' ').chain([row[PYTHON].as_str()]));
                    // cp39 comes before cp310.
                    pythons.sort_by_key(|python| (python.trim_end_matches('t').len(), *python));
                    pythons.dedup();
                    own[PYTHON] = pythons.join(" ");
                }
                None => rows.push(row),
            }
        }
    }
    (rows, older)
}

#[derive(Serialize)]
struct Recipe<'a> {
    version: &'a Version,
    variant: &'a Variant,
    os: Os,
    licence: Option<&'a str>,
    verified: bool,
    minutes: Option<u32>,
}

impl<'a> Recipe<'a> {
    fn of(route: &'a SourceRoute) -> Self {
        let SourceRoute { version, variant, os, licence, verified, recipe, .. } = route;
        Self { version, variant, os: *os, licence: licence.as_deref(), verified: *verified, minutes: recipe.minutes }
    }

    fn row(&self) -> [String; 5] {
        [
            self.version.to_string(),
            self.variant.to_string(),
            self.os.to_string(),
            self.minutes.map(|minutes| format!("{minutes} min")).unwrap_or_default(),
            if self.verified { "" } else { UNVERIFIED }.to_owned(),
        ]
    }
}

#[derive(Serialize)]
struct RBuild<'a> {
    version: &'a Version,
    action: &'static str,
    platform: String,
    requires_r: Option<String>,
    verified: bool,
    /// The versions whose source is taken from R's repositories.
    repositories: Option<String>,
}

impl<'a> RBuild<'a> {
    fn all(r: &'a RPackage) -> impl Iterator<Item = Self> {
        let binaries = r.binaries.iter().map(|binary| Self {
            version: &binary.version,
            action: "binary",
            platform: binary.platform.to_string(),
            requires_r: Some(binary.requires_r.to_string()),
            verified: true,
            repositories: None,
        });
        let sources = r.sources.iter().filter(|source| source.repositories.is_some() || !source.sources.is_empty());
        binaries.chain(sources.map(|source| Self {
            version: &source.version,
            action: "build",
            platform: "any".to_owned(),
            requires_r: source.requires_r.as_ref().map(ToString::to_string),
            verified: source.verified,
            repositories: source.repositories.as_ref().map(ToString::to_string),
        }))
    }

    fn row(&self) -> [String; 5] {
        let (how, state) = match (&self.repositories, self.verified) {
            (Some(_), true) => ("compiled, from R's repositories", format!("unverified, except {}", self.version)),
            (Some(_), false) => ("compiled, from R's repositories", UNVERIFIED.to_owned()),
            (None, true) if self.action == "binary" => ("prebuilt", String::new()),
            (None, true) => ("compiled", String::new()),
            (None, false) => ("compiled", UNVERIFIED.to_owned()),
        };
        [
            self.repositories.clone().unwrap_or_else(|| self.version.to_string()),
            how.to_owned(),
            self.platform.clone(),
            self.requires_r.clone().unwrap_or_default(),
            state,
        ]
    }
}

fn declared_row(Declared { name, versions, arch, sass, gfx }: &Declared) -> [String; 4] {
    let code = sass.iter().map(ToString::to_string).chain(gfx.iter().map(ToString::to_string));
    [name.to_string(), text::list(versions), text::list(arch), text::join(code, " ")]
}

pub(super) fn info(package: &str, network: &NetworkArgs, terminal: &Terminal) -> Result<()> {
    let request: Request = package.parse()?;
    let sources = &Sources::new(terminal, network.offline)?;
    let mut known = indexes::known_distributions(sources)?;
    known.retain(|one| one.package == request.name || one.name == request.name);
    if !known.is_empty() && indexes::find(sources, &request.name)?.is_none() {
        return super::known::info(&request, &known, terminal);
    }
    let found = indexes::require(sources, &request.name)?;
    let package = &found.package;
    request.check_version(package)?;
    let releases = package.releases.iter().filter(|release| request.allows(&release.version));
    let mut builds: Vec<_> = releases.map(|release| Build::of(release, package)).collect();
    builds.sort_by_cached_key(|build| std::cmp::Reverse(package.version_rank(build.version)));
    let mut recipes: Vec<_> =
        package.sources.iter().filter(|route| request.allows(&route.version)).map(Recipe::of).collect();
    recipes.sort_by_cached_key(|recipe| std::cmp::Reverse(package.version_rank(recipe.version)));
    let bindings: Vec<_> =
        package.r.iter().flat_map(RBuild::all).filter(|build| request.allows(build.version)).collect();
    let targets = [("python", package.has_python()), ("r", !bindings.is_empty()), ("prefix", package.suits_prefix())];
    let targets: Vec<_> = targets.iter().filter_map(|(name, is_offered)| is_offered.then_some(name)).collect();
    let vendor = catalog::vendors().iter().find(|vendor| vendor.framework == package.name && !found.is_owned);
    let declared = Vec::from_iter(vendor.iter().flat_map(|vendor| &vendor.variants));
    let report = json!({
        "name": package.name, "summary": package.summary, "indexes": found.indexes,
        "features": package.features(), "framework": package.framework(), "releases": builds, "recipes": recipes,
        "r_bindings": bindings, "targets": targets, "declared": declared,
    });
    terminal.result(&report, || {
        let distinct = |values: BTreeSet<&str>| Some(text::join(values, "; "));
        let licences = builds.iter().filter_map(|build| build.licence);
        let mut lines = vec![format!("{}: {}", package.name, package.summary)];
        lines.extend(facts([
            ("from", Some(text::list(&found.indexes))),
            ("licence", distinct(licences.chain(recipes.iter().filter_map(|recipe| recipe.licence)).collect())),
            ("add-on to", package.framework().map(ToString::to_string)),
            ("installs with", Some(text::list(targets.iter().map(|name| format!("--{name}"))))),
            ("features", Some(text::list(package.features()))),
        ]));
        if !builds.is_empty() {
            let header = ["VERSION", "VARIANT", "PLATFORM", "PYTHON", "GPU CODE", "DRIVER", "DOWNLOAD", ""];
            lines.push(if declared.is_empty() { "\nBinaries" } else { "\nBinaries, as measured" }.to_owned());
            let (rows, older) = binary_rows(&builds, request.version.is_some());
            lines.extend(table([header.map(String::from)].into_iter().chain(rows)));
            if let (Some(next), Some(oldest)) = (older.first(), older.last()) {
                let command = Command::new("info", [format!("{}@{next}", package.name)]);
                lines.push(format!("Older versions go back to {oldest}. Name one to see it: {command}"));
            }
        }
        if let Some(vendor) = vendor {
            lines.push(format!(
                "\nOn the {} index, as declared and not measured; each is measured before it is installed",
                vendor.name
            ));
            let header = ["VARIANT", "VERSIONS", "ARCH", "GPU CODE"].map(String::from);
            lines.extend(table([header].into_iter().chain(declared.iter().map(|one| declared_row(one)))));
            lines.push(
                "unverified: that index has never been reached in a test, and nothing has run on an AMD GPU".to_owned(),
            );
        }
        if !recipes.is_empty() {
            let header = ["VERSION", "VARIANT", "OS", "ON 2 CORES", ""];
            lines.push("\nFrom source".to_owned());
            lines.extend(table([header.map(String::from)].into_iter().chain(recipes.iter().map(Recipe::row))));
        }
        if !bindings.is_empty() {
            let header = ["VERSION", "BINDING", "PLATFORM", "R", ""];
            lines.push("\nFor R, each with any variant of its version".to_owned());
            lines.extend(table([header.map(String::from)].into_iter().chain(bindings.iter().map(RBuild::row))));
        }
        lines
    })
}
