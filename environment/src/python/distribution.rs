//! One installed distribution, whoever installed it: a `.dist-info`, an `.egg-info`, an egg, or a link to one.

use std::{
    collections::BTreeSet,
    io::BufReader,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{
    Context, Name, Result, Sha256,
    resolve::{Environment, Installed},
};
use mlpkg_inspect::{Members, Metadata};
use mlpkg_system::files::{self, file_name};
use pep508_rs::Requirement;

use super::{
    Receipt, egg,
    record::{self, Row, normalise},
};
use crate::{ResolvedPackage, Transaction};

/// What installers put into a `.dist-info` folder, whether or not `RECORD` lists it.
const STANDARD_FILES: [&str; 7] =
    ["METADATA", "WHEEL", "RECORD", "INSTALLER", "REQUESTED", "direct_url.json", Receipt::FILE];

#[derive(Debug)]
pub struct Distribution {
    pub name: Name,
    pub version: String,
    pub requires: Vec<Requirement>,
    pub receipt: Option<Receipt>,
    /// It has a receipt that cannot be read.
    pub has_damaged_receipt: bool,
    /// Its entry in site-packages.
    pub path: PathBuf,
}

impl Distribution {
    pub const STAND_IN_FILE: &str = "mlpkg-stand-in";

    /// `None` if `path` is no distribution.
    pub(super) fn read(path: PathBuf) -> Result<Option<Self>> {
        let Some((stem, kind)) = file_name(&path).rsplit_once('.') else { return Ok(None) };
        let metadata = match kind {
            // Only a file of the user's has kept the folder.
            "dist-info" if !STANDARD_FILES.iter().any(|name| path.join(name).exists()) => return Ok(None),
            "dist-info" => fs::read(path.join("METADATA")).ok(),
            "egg-info" | "egg" | "egg-link" => egg::read(&path, "PKG-INFO"),
            _ => return Ok(None),
        };
        let (name, version, mut requires) = match metadata.and_then(|bytes| Metadata::parse(&bytes).ok()) {
            Some(found) => (found.name.clone(), found.version.clone(), found.requires().flatten().collect()),
            // The metadata is lost or damaged, and the file name tells enough to replace it.
            None => {
                let (name, rest) =
                    if kind == "egg-link" { (stem, "0") } else { stem.split_once('-').unwrap_or((stem, "0")) };
                let Ok(name) = name.parse() else { return Ok(None) };
                (name, rest.split('-').next().unwrap_or(rest).to_owned(), Vec::new())
            }
        };
        if let Some(listed) = egg::read(&path, "requires.txt") {
            requires.extend(egg::requirements(&String::from_utf8_lossy(&listed)));
        }
        let stored = files::if_present(fs::read(path.join(Receipt::FILE)))?;
        let receipt = stored.as_deref().map(Receipt::from_json).transpose();
        let receipt = receipt.context(|| format!("cannot read the receipt in {}", path.display()))?.flatten();
        let has_damaged_receipt = stored.is_some() && receipt.is_none();
        Ok(Some(Self { name, version, requires, receipt, has_damaged_receipt, path }))
    }

    /// Whether each file has the size that this distribution lists, whoever else has that path.
    pub fn has_own_sizes(&self) -> Result<bool> {
        record::has_right_sizes(&self.record_bytes()?, self.site(), None)
    }

    /// The build that has its files, where only its metadata was installed.
    pub fn stood_for_by(&self) -> Option<Name> {
        self.receipt.as_ref()?;
        fs::read_to_string(self.path.join(Self::STAND_IN_FILE)).ok()?.parse().ok()
    }

    /// The module that loads NVIDIA's libraries for the distribution `name`.
    pub fn preloader_of(name: &Name) -> String {
        format!("_mlpkg_preload_{}", name.as_str().replace('-', "_"))
    }

    pub fn has_preloader(&self) -> bool {
        self.site().join(format!("{}.pth", Self::preloader_of(&self.name))).exists()
    }

    /// It came from a path or a URL, and so is on no index.
    pub fn is_direct(&self) -> bool {
        self.path.join("direct_url.json").exists()
    }

    /// The user named it to its installer.
    pub fn is_requested(&self) -> bool {
        self.path.join("REQUESTED").exists()
    }

    /// For one that stays as it is otherwise.
    pub fn mark_requested(&self, prefix: &Path, transaction: &mut Transaction) -> Result<()> {
        let info = self.path.strip_prefix(prefix)?;
        let row = format!("{}/REQUESTED,{},0\n", file_name(info), record::spell_hash(Sha256::of("")));
        fs::write(transaction.add(&info.join("REQUESTED"))?, "")?;
        fs::write(transaction.add(&info.join("RECORD"))?, fs::read_to_string(self.path.join("RECORD"))? + &row)?;
        transaction.remove(info.join("RECORD"));
        Ok(())
    }

    pub fn is_mlpkgs(&self) -> bool {
        self.receipt.is_some() || self.has_damaged_receipt
    }

    /// Whether the user installed it otherwise, now or before mlpkg replaced it. `None` where that is not known.
    pub fn is_adopted(&self) -> Option<bool> {
        match &self.receipt {
            Some(receipt) => receipt.adopted,
            None => (!self.is_mlpkgs()).then_some(true),
        }
    }

    /// Whether mlpkg installed it, and its receipt or its `RECORD` is lost.
    pub fn is_damaged(&self) -> bool {
        self.has_damaged_receipt || self.has_lost_record()
    }

    pub fn has_lost_record(&self) -> bool {
        let is_sound = |bytes: Vec<u8>| {
            record::lists(&bytes, file_name(&self.path)) || self.lists_itself(&record::parse(&bytes, self.site()))
        };
        self.is_mlpkgs() && !self.record_bytes().is_ok_and(is_sound)
    }

    /// A `RECORD` that does not is empty or damaged.
    pub(super) fn lists_itself(&self, record: &[Row]) -> bool {
        record.iter().any(|row| row.path.starts_with(&self.path))
    }

    /// Its requirements under any of its extras. No installer records which of those the user asked for.
    pub fn may_require(&self, environment: &Environment) -> Vec<Requirement> {
        let under_any_extra = Vec::from_iter(self.requires.iter().map(|requirement| Requirement {
            marker: requirement.marker.clone().simplify_extras_with(|_| true),
            ..requirement.clone()
        }));
        environment.active(self.requires.iter().chain(&under_any_extra))
    }

    pub fn resolved(&self) -> Option<&ResolvedPackage> {
        self.receipt.as_ref()?.package.as_ref()
    }

    /// Whether mlpkg or pip knows it by this name.
    pub fn answers_to(&self, name: &Name) -> bool {
        self.name == *name || self.resolved().is_some_and(|resolved| resolved.name == *name)
    }

    pub fn site(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// A path as it counts from site-packages, with `/` on every system.
    pub fn place_of(&self, path: &Path) -> Option<String> {
        Some(path.strip_prefix(self.site()).ok()?.to_string_lossy().replace('\\', "/"))
    }

    pub fn record(&self) -> Result<Vec<Row>> {
        Ok(record::parse(&self.record_bytes()?, self.site()))
    }

    pub fn has_libraries(&self) -> bool {
        self.record_bytes().is_ok_and(|bytes| record::lists_libraries(&bytes))
    }

    pub(super) fn record_bytes(&self) -> Result<Vec<u8>> {
        Ok(files::if_present(fs::read(self.path.join("RECORD")))?.unwrap_or_default())
    }

    fn kind(&self) -> &str {
        file_name(&self.path).rsplit('.').next().unwrap_or_default()
    }

    /// The files that it is known to own, without bytecode. `None` if its installer left no list of them.
    pub(super) fn listed_files(&self) -> Result<Option<Vec<PathBuf>>> {
        match self.kind() {
            "dist-info" => {
                let record = self.record()?;
                let is_usable = self.lists_itself(&record);
                let listed =
                    record.into_iter().map(|row| row.path).chain(STANDARD_FILES.map(|name| self.path.join(name)));
                Ok(is_usable.then(|| BTreeSet::from_iter(listed).into_iter().collect()))
            }
            "egg-info" => {
                let Ok(listed) = fs::read_to_string(self.path.join("installed-files.txt")) else { return Ok(None) };
                let listed = listed.lines().map(|line| normalise(&self.path.join(line)));
                Ok(Some(listed.chain(files_under(&self.path)).collect()))
            }
            // An egg holds all its files, and a link to one none.
            _ => Ok(Some(files_under(&self.path).collect())),
        }
    }

    /// As `listed_files`, with a guess where there is no list. It is for reading, and never for deleting.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        if let Some(mut listed) = self.listed_files()? {
            listed.retain(|path| !path.starts_with(&self.path) || path.exists());
            return Ok(listed);
        }
        let modules = fs::read_to_string(self.path.join("top_level.txt")).unwrap_or_default();
        let is_name = |module: &&str| !module.is_empty() && module.chars().all(|c| c.is_alphanumeric() || c == '_');
        let trees = modules.lines().filter(is_name).flat_map(|module| [module.to_owned(), format!("{module}.py")]);
        Ok(trees
            .map(|name| self.site().join(name))
            .chain([self.path.clone()])
            .flat_map(|tree| files_under(&tree))
            .collect())
    }

    /// The folder or file that `easy-install.pth` puts on the path for it.
    pub(super) fn path_entry(&self) -> Option<PathBuf> {
        match self.path.extension()?.to_str()? {
            "egg" => Some(self.path.clone()),
            "egg-link" => egg::checkout(&self.path),
            _ => None,
        }
    }

    pub(super) fn provides_module(&self, module: &str) -> Result<bool> {
        let sources = [format!("{module}/__init__.py"), format!("{module}.py")];
        Ok(match self.path_entry() {
            Some(zipped) if zipped.is_file() => {
                let names = Members::of(BufReader::new(fs::File::open(zipped)?)).map(|zip| zip.names());
                names.is_ok_and(|names| sources.iter().any(|source| names.contains(source)))
            }
            Some(folder) => sources.iter().any(|source| folder.join(source).exists()),
            None => {
                let files = self.files()?;
                sources.iter().any(|source| files.contains(&self.site().join(source)))
            }
        })
    }

    pub fn to_installed(&self) -> Result<Installed> {
        if let Some(resolved) = self.resolved() {
            return Ok(Installed::from_release(&resolved.name, &resolved.release, &resolved.closure));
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

pub(super) fn files_under(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = walkdir::WalkDir::new(path).follow_root_links(false).into_iter().flatten();
    entries.filter(|entry| !entry.file_type().is_dir()).map(walkdir::DirEntry::into_path)
}
