//! `mlpkg export`: one host's entry, for pip and uv.

use std::{
    collections::BTreeMap,
    fmt::Write,
    path::{Path, PathBuf},
};

use mlpkg_environment::ResolvedPackage;
use mlpkg_index::{Artifact, Context, Error, Host, Name, Origin, Result, Sha256, WheelName, hint::Command};
use mlpkg_registry::serve;
use mlpkg_sources::{Sources, requirements::DirectSource, uv::Uv, vendor};
use mlpkg_system::{
    files,
    host::Machine,
    python::{Interpreter, foreign},
    secret, user_file,
};
use serde::Serialize;
use toml::{Table, toml};

use super::{current::CurrentLock, file::Entry, pick};
use crate::{
    project::{Selection, relative_to},
    solve::DependencyFile,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExportFormat {
    Requirements,
    Pylock,
}

#[derive(Debug)]
pub struct ExportOptions {
    pub project: Option<PathBuf>,
    pub target: Option<String>,
    pub parts: Selection,
    pub format: ExportFormat,
    /// A requirements file can then hold directories and git URLs.
    pub no_hashes: bool,
    pub file: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
pub struct Exported {
    pub target: String,
    pub file: Option<PathBuf>,
    pub text: String,
    pub warnings: Vec<String>,
}

enum Pin {
    File { version: String, file: Artifact },
    Direct(DirectSource),
}

/// The wheel that a build is, if that works without mlpkg.
fn wheel_of(resolved: &ResolvedPackage) -> Result<(Name, Pin)> {
    let wheel = resolved
        .release
        .artifacts
        .iter()
        .find_map(|file| Some((file.file.file_name().parse::<WheelName>().ok()?, file)));
    match wheel {
        Some((name, file)) if resolved.in_own_folder().len() == 1 => {
            Ok((name.distribution, Pin::File { version: name.version.to_string(), file: file.clone() }))
        }
        _ => Err(Error::nothing_fits(format!("{} needs libraries that only mlpkg puts in place", resolved.title()))
            .hint(format!(
                "use `{}`; or mirror it, which makes a wheel that plain pip can install",
                Command::sync_creating()
            ))),
    }
}

fn pins_of(entry: &Entry, warnings: &mut Vec<String>) -> Result<BTreeMap<Name, Pin>> {
    let mut pins = BTreeMap::new();
    for (_, resolved) in &entry.packages {
        pins.extend([wheel_of(resolved)?]);
        if resolved.release.python.iter().any(|binding| !binding.edits.is_empty() || !binding.loosened.is_empty()) {
            warnings.push(format!("mlpkg mends {} as it installs it, and pip and uv will not", resolved.title()));
        }
    }
    for one in &entry.dependencies {
        if one.build.is_some() {
            warnings.push(format!("{} is a source, which pip and uv will not compile for this host's GPU", one.name));
        }
        if one.facts.as_ref().is_some_and(|facts| !facts.code.unsupplied.is_empty() && !facts.code.is_add_on()) {
            warnings.push(format!("without mlpkg, {} may need LD_LIBRARY_PATH to find NVIDIA's libraries", one.name));
        }
        let pin = match &one.file {
            DependencyFile::Wheel(file) | DependencyFile::Sdist(file) => {
                Pin::File { version: one.version.clone(), file: file.clone() }
            }
            DependencyFile::Direct(source) => Pin::Direct(source.clone()),
            DependencyFile::Installed => continue,
        };
        pins.insert(one.name.clone(), pin);
    }
    Ok(pins)
}

struct Exporter<'a> {
    sources: &'a Sources<'a>,
    pins: BTreeMap<Name, Pin>,
    /// Where each file lies that the usual index does not have.
    urls: BTreeMap<Sha256, String>,
    /// Paths count from it.
    folder: PathBuf,
    warnings: Vec<String>,
}

impl Exporter<'_> {
    fn files(&self) -> Vec<&Artifact> {
        self.pins.values().filter_map(|pin| if let Pin::File { file, .. } = pin { Some(file) } else { None }).collect()
    }

    /// At a vendor, or at a registry that is served.
    fn own_url(&self, file: &Artifact) -> Result<Option<String>> {
        if matches!(file.origin, Origin::Vendor(_)) {
            let mut url = vendor::url_of(self.sources, file).context(|| format!("cannot find {}", file.file))?;
            let _ = (url.set_username(""), url.set_password(None));
            url.set_fragment(None);
            return Ok(Some(secret::mask_urls(url.as_str())));
        }
        if file.origin == Origin::Blob {
            for trusted in &self.sources.settings()?.registries {
                let location = trusted.location()?;
                if location.serves(&serve::file_path(file))? {
                    return Ok(Some(format!(
                        "{}/{}",
                        location.to_string().trim_end_matches('/'),
                        serve::file_path(file)
                    )));
                }
            }
        }
        Ok(None)
    }

    fn requirements(&mut self, with_hashes: bool) -> Result<String> {
        let mut text = String::new();
        for (name, pin) in &self.pins {
            let (line, hash) = match pin {
                Pin::File { version, file } => match self.urls.get(&file.sha256) {
                    Some(url) => (format!("{name} @ {url}"), Some(file.sha256)),
                    None => {
                        if file.origin == Origin::Blob {
                            self.warnings
                                .push(format!("{name} is a registry's: give pip and uv its /simple/ as an index"));
                        }
                        (format!("{name}=={version}"), Some(file.sha256))
                    }
                },
                Pin::Direct(DirectSource::Directory { path, editable }) => {
                    let flag = if *editable { "-e " } else { "" };
                    (format!("{flag}{}", relative_to(path, &self.folder)), None)
                }
                Pin::Direct(DirectSource::File { path, sha256, subdirectory: None }) => {
                    (relative_to(path, &self.folder), Some(*sha256))
                }
                Pin::Direct(source) => (format!("{name} @ {}", source.url()?), source.sha256()),
            };
            match hash {
                _ if !with_hashes => writeln!(text, "{line}")?,
                Some(hash) => writeln!(text, "{line} \\\n    --hash=sha256:{hash}")?,
                // pip refuses a file in which only some lines have one.
                None => {
                    writeln!(text, "# {line}")?;
                    self.warnings
                        .push(format!("{name} has no hash, so it is left out; then run: pip install --no-deps {line}"));
                }
            }
        }
        Ok(text)
    }

    fn locked_package(&self, name: &Name, pin: &Pin) -> Result<Table> {
        let name = name.as_str();
        let mut package = toml! { name = name };
        let hashes = |hash: &Sha256| Table::from_iter([("sha256".to_owned(), hash.to_string().into())]);
        let (key, mut place, subdirectory) = match pin {
            Pin::File { version, file } => {
                let url = self.urls.get(&file.sha256).map(String::as_str).ok_or_else(|| {
                    Error::failed(format!("no Python index and no served registry has {}", file.file))
                        .hint("a pylock.toml names each file's URL; a requirements file does not")
                })?;
                package.insert("version".to_owned(), version.as_str().into());
                let file_name = file.file.file_name();
                let key = if file_name.ends_with(".whl") { "wheels" } else { "sdist" };
                (key, toml! { name = file_name url = url hashes = (hashes(&file.sha256)) }, &None)
            }
            Pin::Direct(DirectSource::Directory { path, editable }) => {
                ("directory", toml! { path = (relative_to(path, &self.folder)) editable = (*editable) }, &None)
            }
            Pin::Direct(DirectSource::File { path, sha256, subdirectory }) => {
                ("archive", toml! { path = (relative_to(path, &self.folder)) hashes = (hashes(sha256)) }, subdirectory)
            }
            Pin::Direct(DirectSource::Url { url, sha256, subdirectory }) => {
                ("archive", toml! { url = (url.as_str()) hashes = (hashes(sha256)) }, subdirectory)
            }
            Pin::Direct(DirectSource::Git { url, commit, subdirectory }) => {
                ("vcs", toml! { "type" = "git" url = (url.as_str()) "commit-id" = (commit.as_str()) }, subdirectory)
            }
        };
        place.extend(subdirectory.iter().map(|folder| ("subdirectory".to_owned(), folder.as_str().into())));
        package.insert(key.to_owned(), if key == "wheels" { vec![place].into() } else { place.into() });
        Ok(package)
    }

    fn pylock(&self, host: &Host) -> Result<String> {
        let series = foreign::series(foreign::python_of(host)?);
        let markers = foreign::markers(host)?;
        let system = format!(
            "sys_platform == '{}' and platform_machine == '{}'",
            markers.sys_platform(),
            markers.platform_machine()
        );
        let packages =
            self.pins.iter().map(|(name, pin)| self.locked_package(name, pin)).collect::<Result<Vec<_>>>()?;
        let lock = toml! {
            "lock-version" = "1.0"
            "created-by" = "mlpkg"
            "requires-python" = (format!("=={series}.*"))
            environments = (vec![system])
            packages = packages
        };
        Ok(toml::to_string(&lock)?)
    }
}

pub fn export(sources: &Sources<'_>, machine: &Machine<'_>, options: &ExportOptions) -> Result<Exported> {
    let CurrentLock { folder, mut lock, listed } = CurrentLock::open(machine, options.project.as_deref())?;
    let parts = options.parts.among(lock.declared.parts.keys(), &lock.declared.default_parts)?;
    let entry = match &options.target {
        Some(target) => pick::named(lock.entries, target)?,
        None if lock.entries.len() == 1 => lock.entries.remove(0),
        None => pick::pick(lock.entries, &machine.target(None)?, None)?,
    };
    let entry = entry.narrowed(&parts, |_| false);
    let mut warnings = Vec::new();
    let pins = pins_of(&entry, &mut warnings)?;
    // pip counts the paths of a pylock.toml from that file, and those of a requirements file from where it runs.
    let beside = options.file.as_deref().map(std::path::absolute).transpose()?;
    let folder = match beside {
        Some(file) if options.format == ExportFormat::Pylock => files::real(files::parent(&file)),
        _ => folder,
    };
    let mut exporter = Exporter { sources, pins, urls: BTreeMap::new(), folder, warnings };
    let mut urls = BTreeMap::new();
    for file in exporter.files() {
        urls.extend(exporter.own_url(file)?.map(|url| (file.sha256, url)));
    }
    // The usual index lacks a package that is tied to another, too.
    let mut of_indexes = exporter.files();
    of_indexes.retain(|file| {
        let is_tied = listed
            .indexes
            .keys()
            .any(|name| matches!(exporter.pins.get(name), Some(Pin::File { file: own, .. }) if own == *file));
        !urls.contains_key(&file.sha256) && (is_tied || options.format == ExportFormat::Pylock)
    });
    if !of_indexes.is_empty() {
        let python = Interpreter::for_reading(None)?;
        let python =
            python.ok_or_else(|| Error::failed("finding the files takes a Python").hint("put python3 on PATH"))?;
        let links = Uv::new(sources, &python, &listed)?.locate(&of_indexes, &entry.host);
        let links = links
            .context(|| "cannot find the URLs of the files")
            .hint("a registry must be served, and added by its URL")?;
        urls.extend(links.into_iter().map(|(hash, link)| (hash, link.url)));
    }
    exporter.urls = urls;
    let body = match options.format {
        ExportFormat::Requirements => exporter.requirements(!options.no_hashes)?,
        ExportFormat::Pylock => exporter.pylock(&entry.host)?,
    };
    let title = format!("{} ({})", entry.name, entry.host).replace(char::is_control, " ");
    let text = format!("# Written by `mlpkg export` for {title}.\n{body}");
    if let Some(file) = &options.file {
        write(file, &text)?;
    }
    Ok(Exported { target: entry.name, file: options.file.clone(), text, warnings: exporter.warnings })
}

fn write(file: &Path, text: &str) -> Result<()> {
    if ["mlpkg.toml", "pyproject.toml", super::FILE].contains(&files::file_name(file)) {
        return Err(Error::usage(format!("{} is the project's own", file.display())).hint("name another file"));
    }
    user_file::rewrite(file, text.as_bytes())
}
