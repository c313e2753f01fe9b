//! One installed distribution, whoever installed it: a `.dist-info`, an `.egg-info`, an egg, or a link to one.

use std::path::{Component, Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Context, Name, Result, Sha256, resolve::Installed};
use mlpkg_inspect::Metadata;
use mlpkg_registry::files::{self, file_name};

use super::Receipt;
use crate::managed::Managed;

#[derive(Debug)]
pub(crate) struct Distribution {
    pub(crate) name: Name,
    pub(crate) version: String,
    pub(crate) requires: Vec<pep508_rs::Requirement>,
    pub(crate) receipt: Option<Receipt>,
    /// Its entry in site-packages.
    pub(crate) path: PathBuf,
}

/// A line of `RECORD`.
#[derive(Debug)]
pub(crate) struct Recorded {
    pub(crate) path: PathBuf,
    pub(crate) hash: String,
    pub(crate) size: Option<u64>,
}

impl Distribution {
    /// `None` if `path` is no distribution.
    pub(super) fn read(path: PathBuf) -> Result<Option<Self>> {
        let Some((stem, kind)) = file_name(&path).rsplit_once('.') else { return Ok(None) };
        let metadata = match kind {
            "dist-info" => path.join("METADATA"),
            "egg-info" if path.is_file() => path.clone(),
            "egg-info" => path.join("PKG-INFO"),
            "egg" | "egg-link" => path.join("EGG-INFO/PKG-INFO"),
            _ => return Ok(None),
        };
        let (name, version, mut requires) =
            match fs::read(&metadata).ok().and_then(|bytes| Metadata::parse(&bytes).ok()) {
                Some(found) => (found.name.clone(), found.version.clone(), found.requires().flatten().collect()),
                // A zipped egg, a link, or damaged metadata: the file name tells enough to replace it.
                None => {
                    let (name, rest) =
                        if kind == "egg-link" { (stem, "0") } else { stem.split_once('-').unwrap_or((stem, "0")) };
                    let Ok(name) = name.parse() else { return Ok(None) };
                    (name, rest.split('-').next().unwrap_or(rest).to_owned(), Vec::new())
                }
            };
        if kind != "dist-info"
            && let Ok(listed) = fs::read_to_string(metadata.with_file_name("requires.txt"))
        {
            requires.extend(
                listed
                    .lines()
                    .take_while(|line| !line.starts_with('['))
                    .filter_map(|line| mlpkg_index::requirement::parse(line).ok()),
            );
        }
        let receipt =
            files::if_present(fs::read(path.join(Receipt::FILE)))?.map(|bytes| Receipt::from_json(&bytes)).transpose();
        let receipt = receipt
            .context(|| format!("cannot read the receipt in {}", path.display()))
            .hint(format!("`pip uninstall {name}` removes it"))?;
        Ok(Some(Self { name, version, requires, receipt, path }))
    }

    pub(crate) fn managed(&self) -> Option<&Managed> {
        self.receipt.as_ref()?.package.as_ref()
    }

    /// Quick: it looks at sizes alone.
    pub(crate) fn is_whole(&self) -> Result<bool> {
        let is_right =
            |row: &Recorded| row.path.metadata().is_ok_and(|found| row.size.is_none_or(|size| size == found.len()));
        Ok(self.record()?.iter().all(is_right))
    }

    /// Whether mlpkg installed it from that archive, and it is still whole.
    pub(crate) fn came_from(&self, archive: Sha256) -> bool {
        self.receipt.as_ref().is_some_and(|receipt| receipt.sha256 == archive) && self.is_whole().unwrap_or(false)
    }

    /// Whether mlpkg or pip knows it by this name.
    pub(crate) fn answers_to(&self, name: &Name) -> bool {
        self.name == *name || self.managed().is_some_and(|managed| managed.name == *name)
    }

    pub(crate) fn site(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub(crate) fn record(&self) -> Result<Vec<Recorded>> {
        let Some(bytes) = files::if_present(fs::read(self.path.join("RECORD")))? else { return Ok(Vec::new()) };
        let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(&bytes[..]);
        let rows = reader.records().map(|row| {
            let row = row.context(|| format!("cannot read RECORD in {}", self.path.display()))?;
            let field = |index| row.get(index).unwrap_or_default();
            Ok(Recorded {
                path: normalise(&self.site().join(field(0))),
                hash: field(1).to_owned(),
                size: field(2).parse().ok(),
            })
        });
        rows.collect()
    }

    /// Every file that it owns, without bytecode.
    pub(crate) fn files(&self) -> Result<Vec<PathBuf>> {
        let mut owned: Vec<PathBuf> = self.record()?.into_iter().map(|row| row.path).collect();
        if let Ok(listed) = fs::read_to_string(self.path.join("installed-files.txt")) {
            owned.extend(listed.lines().map(|line| normalise(&self.path.join(line))));
        }
        let mut trees = vec![self.path.clone()];
        if owned.is_empty() && self.path.extension().is_some_and(|kind| kind != "egg") {
            // `setup.py install` kept no list of files.
            let modules = fs::read_to_string(self.path.join("top_level.txt")).unwrap_or_default();
            let modules = modules
                .lines()
                .filter(|module| !module.is_empty() && module.chars().all(|c| c.is_alphanumeric() || c == '_'));
            trees.extend(
                modules.flat_map(|module| [self.site().join(module), self.site().join(format!("{module}.py"))]),
            );
        }
        let walked =
            trees.iter().flat_map(|tree| walkdir::WalkDir::new(tree).follow_root_links(false)).filter_map(Result::ok);
        owned.extend(walked.filter(|entry| !entry.file_type().is_dir()).map(walkdir::DirEntry::into_path));
        Ok(owned)
    }

    /// The folder or file that `easy-install.pth` puts on the path for it.
    pub(super) fn path_entry(&self) -> Option<PathBuf> {
        match self.path.extension()?.to_str()? {
            "egg" => Some(self.path.clone()),
            "egg-link" => {
                Some(normalise(&self.site().join(fs::read_to_string(&self.path).ok()?.lines().next()?.trim())))
            }
            _ => None,
        }
    }

    pub(crate) fn provides_module(&self, module: &str) -> Result<bool> {
        let is_module = |path: &Path| {
            [self.site().join(module).join("__init__.py"), self.site().join(format!("{module}.py"))]
                .iter()
                .any(|own| own == path)
        };
        Ok(match self.path_entry() {
            // A zipped egg is not opened: its name has to do.
            Some(entry) => entry.join(module).exists() || entry.is_file(),
            None => self.files()?.iter().any(|path| is_module(path)),
        })
    }

    pub(crate) fn to_installed(&self) -> Result<Installed> {
        if let Some(managed) = self.managed() {
            return Ok(Installed::from_release(&managed.name, &managed.release, &managed.closure));
        }
        // NVIDIA's own wheels end in the CUDA major, as in `-cu12`.
        let cuda_major =
            self.name.as_str().rsplit_once("-cu").and_then(|(_, major)| major.parse().ok()).filter(|major| *major < 70);
        let files = if cuda_major.is_some() { self.record()? } else { Vec::new() };
        Ok(Installed {
            name: self.name.clone(),
            version: self.version.clone(),
            build: None,
            variant: None,
            requires: self.requires.clone(),
            cuda_major,
            libraries: files.iter().map(|row| file_name(&row.path).to_owned()).collect(),
            built_against: Default::default(),
        })
    }
}

/// Resolves `.` and `..` by spelling alone.
pub(super) fn normalise(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, component| {
        match component {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            other => normal.push(other),
        }
        normal
    })
}
