//! The content-addressed cache: one copy of each file, and for each archive the list of its files.

use std::{
    collections::BTreeMap,
    io::BufReader,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use fs_err as fs;
use mlpkg_index::{Component, Context, Error, Hashing, RelativePath, Result, Sha256, text};
use mlpkg_inspect::archive::{self, Entry};
pub(crate) use mlpkg_inspect::is_library;
use mlpkg_registry::{
    files::{self, Access},
    interrupt,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tempfile::TempDir;

use crate::{
    Reporter,
    build::{layout, workspace},
};

/// The version of the layout. Another version's folder is ignored, and removed by `cache clean`.
const LAYOUT: &str = "v1";
const LOCK: &str = "lock";
/// The standard mark that tells backup tools, and `--from`, to pass the folder over.
const TAG: (&str, &str) = ("CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n");
/// Smaller files are copied: they may be edited, and sharing them saves little.
const MIN_LINKED_SIZE: u64 = 1 << 20;
/// The kernel follows no more either.
const MAX_LINKS: usize = 40;

/// Every cached file is given this modification time, so that any later write shows.
pub(crate) fn seal() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000)
}

/// An unpacked archive.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Tree {
    pub(crate) archive: Sha256,
    pub(crate) archive_size: u64,
    pub(crate) files: BTreeMap<RelativePath, CachedFile>,
    pub(crate) links: BTreeMap<RelativePath, RelativePath>,
    #[serde(default)]
    pub(crate) folders: Vec<RelativePath>,
}

impl Tree {
    /// For files that come from no one archive.
    pub(crate) fn empty() -> Self {
        Self {
            archive: Sha256::of(""),
            archive_size: 0,
            files: BTreeMap::new(),
            links: BTreeMap::new(),
            folders: Vec::new(),
        }
    }

    /// Puts the files and links of `other` under `folder`, which may be empty.
    pub(crate) fn graft(&mut self, folder: &str, other: &Self) -> Result<()> {
        let moved = |path: &RelativePath| format!("./{folder}/{path}").parse::<RelativePath>();
        for (path, file) in &other.files {
            self.files.insert(moved(path)?, *file);
        }
        for (path, target) in &other.links {
            self.links.insert(moved(path)?, moved(target)?);
        }
        Ok(())
    }

    /// Adds a component's libraries and licences, from its `archive`.
    pub(crate) fn add_component(
        &mut self,
        component: &Component,
        archive: &Self,
        libraries: &str,
        licences: &str,
    ) -> Result<()> {
        let file_at =
            |path| archive.files.get(path).ok_or_else(|| Error::failed(format!("{} has no {path}", component.name)));
        for library in &component.libraries {
            self.files.insert(format!("{libraries}/{}", library.name).parse()?, *file_at(&library.path)?);
        }
        for path in &component.licence_files {
            self.files.insert(format!("{licences}/{}/{}", component.name, path.file_name()).parse()?, *file_at(path)?);
        }
        Ok(())
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &RelativePath> + Clone {
        self.files.keys().chain(self.links.keys())
    }

    /// The file at `path`, or at the end of its links.
    pub(crate) fn file(&self, path: &RelativePath) -> Option<&CachedFile> {
        let chain = std::iter::successors(Some(path), |path| self.links.get(path));
        chain.take(MAX_LINKS).find_map(|path| self.files.get(path))
    }

    /// What lies under `folder`, with its paths counted from there.
    pub(crate) fn within(&self, folder: &str) -> Self {
        let inside = |path: &RelativePath| path.as_str().strip_prefix(folder)?.strip_prefix('/')?.parse().ok();
        Self {
            files: self.files.iter().filter_map(|(path, file)| Some((inside(path)?, *file))).collect(),
            links: self.links.iter().filter_map(|(path, target)| inside(path).zip(inside(target))).collect(),
            folders: self.folders.iter().filter_map(inside).collect(),
            ..*self
        }
    }

    /// Most source archives wrap everything in one folder.
    pub(crate) fn without_top_folder(&self) -> Self {
        let mut tops = self.files.keys().chain(self.links.keys()).map(|path| Some(path.as_str().split_once('/')?.0));
        match tops.next().flatten() {
            Some(top) if tops.all(|other| other == Some(top)) => self.within(top),
            _ => self.clone(),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CachedFile {
    pub(crate) sha256: Sha256,
    pub(crate) size: u64,
    pub(crate) executable: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Usage {
    pub files: u64,
    pub bytes: u64,
}

pub struct Cache {
    root: PathBuf,
    /// This run's own folder for temporary files.
    scratch: TempDir,
    /// Shared with other runs; `clean` waits for them all.
    _lock: Option<std::fs::File>,
}

impl Cache {
    pub(crate) fn open(folder: &Path, reporter: &dyn Reporter) -> Result<Self> {
        let open = || {
            let lock = files::lock(&folder.join(LOCK), Access::Shared, || {
                reporter.status("Waiting for the cache to be cleaned")
            })?;
            let root = folder.join(LAYOUT);
            fs::create_dir_all(root.join("tmp"))?;
            if !root.join(TAG.0).exists() {
                fs::write(root.join(TAG.0), TAG.1)?;
            }
            Ok::<_, Error>(Self { scratch: TempDir::new_in(root.join("tmp"))?, root, _lock: Some(lock) })
        };
        open()
            .context(|| "cannot open the cache")
            .hint("set MLPKG_HOME to a folder that you can write to, or pass --no-cache")
    }

    pub(crate) fn temporary() -> Result<Self> {
        let scratch = TempDir::with_prefix("mlpkg-")?;
        Ok(Self { root: scratch.path().join(LAYOUT), scratch, _lock: None })
    }

    pub fn usage(folder: &Path) -> Usage {
        let entries = [folder, &workspace::stand_in(folder)].map(walkdir::WalkDir::new).into_iter().flatten();
        let sizes = entries.filter_map(|entry| entry.ok()?.metadata().ok());
        let sizes = sizes.filter(|metadata| metadata.is_file() && metadata.len() > 0);
        sizes.fold(Usage::default(), |sum, metadata| Usage { files: sum.files + 1, bytes: sum.bytes + metadata.len() })
    }

    /// Empties the cache, and returns what it held.
    pub fn clean(folder: &Path, reporter: &dyn Reporter) -> Result<Usage> {
        let _lock = files::lock(&folder.join(LOCK), Access::Exclusive, || {
            reporter.status("Waiting for other mlpkg runs to finish")
        })?;
        let usage = Self::usage(folder);
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if files::file_name(&path).strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok()) {
                fs::remove_dir_all(path)?;
            }
        }
        files::if_present(fs::remove_dir_all(workspace::stand_in(folder)))?;
        Ok(usage)
    }

    pub(crate) fn builds_in(folder: &Path) -> PathBuf {
        folder.join(LAYOUT).join("build")
    }

    pub(crate) fn folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.root.join(name);
        fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    pub(crate) fn scratch(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(self.scratch.path())?)
    }

    pub(crate) fn lock(&self, name: &str, on_wait: impl FnOnce()) -> Result<std::fs::File> {
        files::lock(&self.root.join("locks").join(name), Access::Exclusive, on_wait)
    }

    /// A remembered value. One that cannot be read is simply not there.
    pub(crate) fn recall<T: DeserializeOwned>(&self, kind: &str, key: Sha256) -> Option<T> {
        serde_json::from_slice(&fs::read(self.root.join(kind).join(format!("{key}.json"))).ok()?).ok()
    }

    pub(crate) fn remember(&self, kind: &str, key: Sha256, value: &impl Serialize) -> Result<()> {
        files::write_atomically(&self.root.join(kind).join(format!("{key}.json")), &serde_json::to_vec(value)?)
    }

    pub(crate) fn path_of(&self, file: &CachedFile) -> PathBuf {
        let name = file.sha256.to_string();
        self.root.join("files").join(&name[..2]).join(name)
    }

    /// The archive with this hash, if all its files are here and sound.
    pub(crate) fn tree(&self, archive: Sha256) -> Option<Tree> {
        self.recall::<Tree>("trees", archive).filter(|tree| tree.files.values().all(|file| self.is_sound(file)))
    }

    pub(crate) fn is_sound(&self, file: &CachedFile) -> bool {
        let path = self.path_of(file);
        let Ok(metadata) = path.metadata() else { return false };
        let is_sealed = metadata.modified().is_ok_and(|time| time == seal());
        metadata.len() == file.size && (is_sealed || files::hash(&path).is_ok_and(|(hash, _)| hash == file.sha256))
    }

    /// Unpacks an archive whose hash has been checked. `name` tells its format.
    pub(crate) fn unpack(&self, path: &Path, name: &str, hash: Sha256) -> Result<Tree> {
        let mut archive = fs::File::open(path)?;
        let mut tree = Tree { archive: hash, archive_size: archive.metadata()?.len(), ..Tree::empty() };
        // Java reads a jar as it is.
        if name.ends_with(".jar") {
            tree.files.insert(name.parse()?, self.store(&mut archive, false)?);
            return self.remember("trees", hash, &tree).map(|()| tree);
        }
        let unpacked = archive::walk(name, BufReader::with_capacity(128 << 10, archive), |path, entry| {
            match entry {
                Entry::Folder => tree.folders.push(path),
                Entry::Link(target) => _ = tree.links.insert(path, target),
                Entry::File { executable, contents, .. } => {
                    _ = tree.files.insert(path, self.store(contents, executable)?)
                }
            }
            Ok(())
        });
        unpacked.context(|| format!("cannot unpack {name}"))?;
        self.remember("trees", hash, &tree)?;
        Ok(tree)
    }

    /// Stores the files under `folder`, following links.
    pub(crate) fn store_folder(&self, folder: &Path) -> Result<Tree> {
        let mut tree = Tree::empty();
        for entry in walkdir::WalkDir::new(folder).follow_links(true) {
            let entry = match entry {
                Err(error) if error.path().is_some_and(Path::is_symlink) => continue,
                other => other?,
            };
            if entry.file_type().is_file() {
                let path = text::join(entry.path().strip_prefix(folder)?.iter().map(|part| part.display()), "/");
                let file = self.store(&mut fs::File::open(entry.path())?, layout::is_executable(entry.path()))?;
                tree.files.insert(path.parse()?, file);
            }
        }
        Ok(tree)
    }

    pub(crate) fn store_text(&self, text: impl AsRef<[u8]>) -> Result<CachedFile> {
        self.store(&mut text.as_ref(), false)
    }

    pub(crate) fn store(&self, contents: &mut dyn std::io::Read, executable: bool) -> Result<CachedFile> {
        let mut temporary = files::temporary_in(self.scratch.path())?;
        let mut hashing = Hashing::new(&mut temporary);
        interrupt::copy(contents, &mut hashing, |_| {})?;
        let (sha256, size) = hashing.finish();
        let file = CachedFile { sha256, size, executable };
        if !self.is_sound(&file) {
            temporary.as_file().set_modified(seal())?;
            set_mode(temporary.path(), 0o555)?;
            let path = self.path_of(&file);
            fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
            temporary.persist(path)?;
        }
        Ok(file)
    }

    pub(crate) fn read(&self, file: &CachedFile) -> Result<Vec<u8>> {
        Ok(fs::read(self.path_of(file))?)
    }

    /// Writes `tree` out at the paths that `to` gives.
    pub(crate) fn place_tree(&self, tree: &Tree, mut to: impl FnMut(&RelativePath) -> Result<PathBuf>) -> Result<()> {
        for path in tree.paths() {
            interrupt::check()?;
            // Only a link to a file of the same folder stays one, so nothing is ever written through a link.
            let (Some(file), at) = (tree.file(path), to(path)?) else { continue };
            layout::make_parent(&at)?;
            match tree.links.get(path).filter(|target| cfg!(unix) && folder_of(target) == folder_of(path)) {
                Some(target) => layout::link(&at.with_file_name(target.file_name()), &at)?,
                None => self.place(file, &at)?,
            }
        }
        Ok(())
    }

    /// Puts a cached file at `to`: by reflink, else by a read-only hard link if it is a large library, else by copy.
    pub(crate) fn place(&self, file: &CachedFile, to: &Path) -> Result<()> {
        let from = self.path_of(file);
        if reflink_copy::reflink(&from, to).is_err() {
            let is_native = is_library(files::file_name(to)) || files::file_name(to).ends_with(".jar");
            if file.size >= MIN_LINKED_SIZE && is_native && std::fs::hard_link(&from, to).is_ok() {
                return Ok(());
            }
            fs::copy(&from, to)?;
        }
        set_mode(to, if file.executable { 0o755 } else { 0o644 })
    }
}

/// Empty at the top.
pub(crate) fn folder_of(path: &RelativePath) -> &str {
    path.as_str().rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub(crate) fn set_mode(path: &Path, mode: u32) -> Result<()> {
    #[cfg(unix)]
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    #[cfg(not(unix))]
    let _ = (path, mode);
    Ok(())
}
