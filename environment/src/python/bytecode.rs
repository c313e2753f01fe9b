//! Keeps the bytecode that a load check compiles, for this environment and for later ones with the same wheels.
//!
//! Python takes a `.pyc` file while its header has the time and size of its source, and mends the paths in it by itself.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    io::Read,
    path::{Path, PathBuf},
    time::SystemTime,
};

use fs_err as fs;
use mlpkg_index::{RelativePath, Result, Sha256};
use mlpkg_sources::{
    Cache,
    cache::{CachedFile, Tree, folder_of},
};
use mlpkg_system::{
    files::{self, file_name},
    parallel,
    python::Interpreter,
};

use super::layout::StagedWheel;
use crate::Transaction;

const FOLDER: &str = "__pycache__";
/// The part of the header that ties it to its source: flags, time and size.
const STAMP: std::ops::Range<usize> = 4..16;

/// In the cache, a wheel's bytecode is a tree with paths like `HASH-OF-THE-SOURCE/cpython-311.pyc`.
pub struct Bytecode<'a> {
    pub interpreter: &'a Interpreter,
    pub cache: &'a Cache,
    pub wheels: &'a [StagedWheel],
}

fn stamp_of(source: &Path) -> Result<Vec<u8>> {
    let metadata = fs::metadata(source)?;
    let seconds = metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    Ok([0, seconds as u32, metadata.len() as u32].map(u32::to_le_bytes).concat())
}

/// A source that is a hard link has the time that it had for the check. For any other, the file is written anew.
fn stamp(path: &Path, source: &Path) -> Result<()> {
    let stamp = stamp_of(source)?;
    let mut header = [0; STAMP.end];
    fs::File::open(path)?.read_exact(&mut header)?;
    if header[STAMP] != stamp {
        let mut bytes = fs::read(path)?;
        bytes.splice(STAMP, stamp);
        fs::remove_file(path)?;
        fs::write(path, bytes)?;
    }
    Ok(())
}

fn sources(wheel: &StagedWheel) -> impl Iterator<Item = &(PathBuf, Sha256)> {
    wheel.files.iter().filter(|(path, _)| path.as_os_str().as_encoded_bytes().ends_with(b".py"))
}

/// An install never fails over bytecode, so it gives way to any other file.
fn has_room(transaction: &Transaction, source: &Path, path: &Path) -> bool {
    let root = transaction.root();
    let is_free = |path: &Path| root.join(path).symlink_metadata().is_err() || transaction.removed().contains(path);
    let folder = files::parent(path);
    // A link in the stage is the preview's, and leads into the environment itself.
    let is_link = || root.join(folder).is_symlink() || transaction.staged(folder).is_symlink();
    // A source that another package has put there already stays, with its own time.
    !transaction.added().contains(path) && is_free(source) && is_free(path) && !is_link()
}

impl Bytecode<'_> {
    /// Of the tree with the bytecode of the wheel `archive`.
    pub fn key(interpreter: &Interpreter, archive: Sha256) -> Sha256 {
        let Interpreter { version, markers, .. } = interpreter;
        Sha256::of(format!("bytecode {archive} {} {version}", markers.implementation_name()))
    }

    /// Stages what checks have compiled, but for what is staged already. The sources must lie in the stage.
    pub fn restore(&self, transaction: &mut Transaction) -> Result<()> {
        let key = |wheel: &StagedWheel| Self::key(self.interpreter, wheel.archive);
        let trees = self.cache.trees(self.wheels.iter().map(key));
        let mut restored = Vec::new();
        for wheel in self.wheels {
            let Some(tree) = trees.get(&key(wheel)) else { continue };
            let mut by_source = HashMap::<Sha256, Vec<_>>::new();
            for (name, file) in &tree.files {
                by_source.entry(folder_of(name).parse()?).or_default().push((name.file_name(), file));
            }
            for (source, hash) in sources(wheel) {
                for (ending, file) in by_source.get(hash).into_iter().flatten() {
                    let path = files::parent(source).join(FOLDER).join(file_name(source)).with_extension(ending);
                    if has_room(transaction, source, &path) {
                        transaction.add_cached(&path, file)?;
                        restored.push((transaction.staged(&path), transaction.staged(source)));
                    }
                }
            }
        }
        // A check may have left its own there.
        for (path, _) in &restored {
            files::if_present(std::fs::remove_file(path))?;
        }
        transaction.place_cached(self.cache)?;
        parallel::map(&restored, |(path, source)| stamp(path, source)).map(drop)
    }

    /// Puts what a check has just compiled into the cache, for `restore`.
    pub(super) fn save(&self, transaction: &Transaction) -> Result<()> {
        for wheel in self.wheels {
            let compiled = compiled_for(wheel, transaction);
            if compiled.is_empty() {
                continue;
            }
            let stored = parallel::map(&compiled, |(source, path)| self.store(transaction, source, path))?;
            let archive = Self::key(self.interpreter, wheel.archive);
            let mut tree = self.cache.tree(archive).unwrap_or_else(|| Tree { archive, ..Tree::empty() });
            tree.files.extend(stored.into_iter().flatten());
            self.cache.remember_tree(&tree)?;
        }
        Ok(())
    }

    /// `None` if it is not of this source.
    fn store(
        &self,
        transaction: &Transaction,
        source: &Path,
        path: &Path,
    ) -> Result<Option<(RelativePath, CachedFile)>> {
        let source = transaction.staged(source);
        let bytes = fs::read(transaction.staged(path))?;
        if bytes.get(STAMP) != Some(&stamp_of(&source)?) {
            return Ok(None);
        }
        let ending = file_name(path).split_once('.').unwrap_or_default().1;
        let name = format!("{}/{ending}", Sha256::of(fs::read(source)?));
        Ok(Some((name.parse()?, self.cache.store_text(bytes)?)))
    }
}

/// The new bytecode in the stage, each file after its source.
fn compiled_for(wheel: &StagedWheel, transaction: &Transaction) -> Vec<(PathBuf, PathBuf)> {
    let mut compiled = Vec::new();
    let own: HashSet<&PathBuf> = sources(wheel).map(|(path, _)| path).collect();
    for folder in BTreeSet::from_iter(own.iter().map(|path| files::parent(path))) {
        for entry in std::fs::read_dir(transaction.staged(&folder.join(FOLDER))).into_iter().flatten().flatten() {
            let path = folder.join(FOLDER).join(entry.file_name());
            let [module, _, "pyc"] = Vec::from_iter(file_name(&path).split('.'))[..] else { continue };
            let source = folder.join(format!("{module}.py"));
            if own.contains(&source) && has_room(transaction, &source, &path) {
                compiled.push((source, path));
            }
        }
    }
    compiled
}
