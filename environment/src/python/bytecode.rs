//! Keeps the bytecode that a load check compiles, for this environment and for later ones with the same wheels.
//!
//! Python takes a `.pyc` file while its header has the time and size of its source, and mends the paths in it by itself.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::SystemTime,
};

use fs_err as fs;
use mlpkg_index::{RelativePath, Result, Sha256};
use mlpkg_sources::{
    Cache,
    cache::{Area, CachedFile, Tree},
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

fn sources(wheel: &StagedWheel) -> impl Iterator<Item = (&PathBuf, &Sha256)> {
    wheel.files.iter().filter(|(path, _)| path.extension().is_some_and(|kind| kind == "py"))
}

/// An install never fails over bytecode, so it gives way to any other file.
fn has_room(transaction: &Transaction, source: &Path, path: &Path) -> bool {
    let root = transaction.root();
    let is_free = |path: &Path| root.join(path).symlink_metadata().is_err() || transaction.removed().contains(path);
    let folder = files::parent(path);
    // A link in the stage is the preview's, and leads into the environment itself.
    let is_link = root.join(folder).is_symlink() || transaction.staged(folder).is_symlink();
    // A source that another package has put there already stays, with its own time.
    is_free(source) && is_free(path) && !is_link && !transaction.added().contains(path)
}

impl Bytecode<'_> {
    fn key(&self, wheel: &StagedWheel) -> Sha256 {
        let Interpreter { version, markers, .. } = self.interpreter;
        Sha256::of(format!("bytecode {} {} {version}", wheel.archive, markers.implementation_name()))
    }

    /// Stages what checks have compiled, but for what is staged already. The sources must lie in the stage.
    pub fn restore(&self, transaction: &mut Transaction) -> Result<()> {
        let trees = self.cache.trees(self.wheels.iter().map(|wheel| self.key(wheel)));
        let mut pending = Vec::new();
        for wheel in self.wheels {
            let Some(tree) = trees.get(&self.key(wheel)) else { continue };
            let endings = BTreeSet::from_iter(tree.files.keys().map(RelativePath::file_name));
            for (source, hash) in sources(wheel) {
                for ending in &endings {
                    let Some(file) = tree.files.get(&format!("{hash}/{ending}").parse()?) else { continue };
                    let path = files::parent(source).join(FOLDER).join(file_name(source)).with_extension(ending);
                    if has_room(transaction, source, &path) {
                        pending.push((file, transaction.staged(source), transaction.add(&path)?));
                    }
                }
            }
        }
        parallel::map(&pending, |(file, source, to)| {
            let mut bytes = self.cache.read(file)?;
            bytes.splice(STAMP, stamp_of(source)?);
            Ok(fs::write(to, bytes)?)
        })?;
        Ok(())
    }

    /// Puts what a check has just compiled into the cache, for `restore`.
    pub(super) fn save(&self, transaction: &Transaction) -> Result<()> {
        for wheel in self.wheels {
            let compiled = compiled_for(wheel, transaction);
            if compiled.is_empty() {
                continue;
            }
            let stored = parallel::map(&compiled, |(source, path)| self.store(transaction, source, path))?;
            let archive = self.key(wheel);
            let mut tree = self.cache.tree(archive).unwrap_or_else(|| Tree { archive, ..Tree::empty() });
            tree.files.extend(stored.into_iter().flatten());
            self.cache.remember(Area::Trees, archive, &tree)?;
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
        let mut bytes = fs::read(transaction.staged(path))?;
        if bytes.get(STAMP) != Some(&stamp_of(&source)?) {
            return Ok(None);
        }
        bytes[STAMP].fill(0);
        let ending = file_name(path).split_once('.').unwrap_or_default().1;
        let name = format!("{}/{ending}", Sha256::of(fs::read(source)?));
        Ok(Some((name.parse()?, self.cache.store_text(bytes)?)))
    }
}

/// The new bytecode in the stage, each file after its source.
fn compiled_for(wheel: &StagedWheel, transaction: &Transaction) -> Vec<(PathBuf, PathBuf)> {
    let mut compiled = Vec::new();
    for folder in BTreeSet::from_iter(sources(wheel).map(|(path, _)| files::parent(path))) {
        for entry in std::fs::read_dir(transaction.staged(&folder.join(FOLDER))).into_iter().flatten().flatten() {
            let path = folder.join(FOLDER).join(entry.file_name());
            let [module, _, "pyc"] = Vec::from_iter(file_name(&path).split('.'))[..] else { continue };
            let source = folder.join(format!("{module}.py"));
            if wheel.files.contains_key(&source) && has_room(transaction, &source, &path) {
                compiled.push((source, path));
            }
        }
    }
    compiled
}
