//! The user's own source. It is built in a copy, so that their folder never changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::SystemTime,
};

use fs_err as fs;
use mlpkg_index::{Result, Sha256};
use mlpkg_system::{copy, files, owned};

use crate::{
    extension::{
        files::is_source,
        project::{BuildSystem, Project},
    },
    workspace::Workspace,
};

#[derive(Debug, Clone)]
pub struct Checkout {
    pub folder: PathBuf,
    pub hash: Sha256,
    /// By their paths within `folder`.
    files: BTreeMap<PathBuf, Sha256>,
    folders: Vec<PathBuf>,
    pub(crate) editable: Option<Editable>,
}

#[derive(Debug, Clone)]
pub(crate) struct Editable {
    pub(crate) build_system: BuildSystem,
    /// A library from before this is not of this build.
    pub(crate) begun: SystemTime,
}

impl Checkout {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut files = BTreeMap::new();
        let mut folders = Vec::new();
        let walk = walkdir::WalkDir::new(folder).min_depth(1).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| is_source(entry.path())).filter_map(Result::ok) {
            let path = entry.path().strip_prefix(folder)?.to_owned();
            if entry.file_type().is_dir() {
                folders.push(path);
            } else if entry.file_type().is_file() {
                files.insert(path, files::hash(entry.path())?.0);
            }
        }
        Ok(Self { folder: folder.to_owned(), hash: Sha256::of(format!("{files:?}")), files, folders, editable: None })
    }

    /// For a project that is compiled in its own directory.
    pub fn editable(folder: &Path, project: &Project) -> Self {
        let begun = SystemTime::now();
        Self {
            folder: folder.to_owned(),
            // Nothing shows whether what an earlier build left in the directory is still right.
            hash: Sha256::of(format!("{begun:?}")),
            files: BTreeMap::new(),
            folders: Vec::new(),
            editable: Some(Editable { build_system: project.build_system.clone(), begun }),
        }
    }

    /// Brings the workspace's source up to date. Only what changed is touched, so only that is compiled again.
    pub(crate) fn update_copy(&self, workspace: &Workspace) -> Result<()> {
        let to = workspace.path("source");
        let list = workspace.path("copied.json");
        let earlier: BTreeSet<String> = match files::if_present(fs::read(&list))? {
            Some(bytes) => serde_json::from_slice(&bytes)?,
            None => BTreeSet::new(),
        };
        for gone in earlier.iter().filter(|path| !self.files.contains_key(Path::new(path))) {
            owned::remove(&to.join(gone))?;
        }
        let names: Vec<_> = self.files.keys().map(|path| path.to_string_lossy()).collect();
        files::write_atomically(&list, &serde_json::to_vec(&names)?)?;
        fs::create_dir_all(&to)?;
        for path in &self.folders {
            fs::create_dir_all(to.join(path))?;
        }
        for (path, hash) in &self.files {
            let from = self.folder.join(path);
            let to = to.join(path);
            if files::hash(&to).is_ok_and(|(found, _)| found == *hash) {
                continue;
            }
            copy::copy_file(&from, &to)?;
            // A later change must be newer than its objects, whatever its own time says.
            if earlier.is_empty() {
                copy::set_modified(&to, fs::metadata(from)?.modified()?)?;
            }
        }
        Ok(())
    }
}
