//! Changes to one folder, staged and checked, and not yet committed.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Accelerator, Error, Result, hint};
use mlpkg_inspect::is_library;
use mlpkg_sources::Cache;
use mlpkg_system::{Reporter, driver_stub, files::file_name, host::Machine};

use super::{Core, Folder, Layout, Receipt, Trial};
use crate::{Transaction, load_check::LoadCheck};

/// Dropping it leaves the folder as it was.
pub struct Stage<'a> {
    folder: &'a dyn Folder,
    /// As they will be after the commit.
    pub receipts: Vec<Receipt>,
    pub transaction: Transaction,
}

impl<'a> Stage<'a> {
    pub fn begin(reporter: &dyn Reporter, folder: &'a dyn Folder) -> Result<Self> {
        let transaction = Transaction::begin(folder.root(), reporter)?;
        Ok(Self { folder, receipts: folder.receipts()?, transaction })
    }

    pub fn path(&self) -> PathBuf {
        self.transaction.stage()
    }

    /// Takes out the packages that `leaves`, and returns them. A file that another package also lists stays.
    pub fn remove(&mut self, leaves: impl Fn(&Receipt) -> bool) -> Result<Vec<Receipt>> {
        let leaving: Vec<Receipt> = self.receipts.extract_if(.., |receipt| leaves(receipt)).collect();
        let shared: BTreeSet<&Path> = self.receipts.iter().flat_map(Receipt::paths).map(AsRef::as_ref).collect();
        for receipt in &leaving {
            let own = self.folder.files_of(receipt)?.into_iter().filter(|path| !shared.contains(path.as_path()));
            for path in own {
                self.transaction.remove(path);
            }
        }
        Ok(leaving)
    }

    /// Returns the packages of mlpkg's that it replaces. With `may_mend`, it also replaces one whose receipt is damaged.
    pub fn add(&mut self, cache: &Cache, core: &Core, layout: &Layout, may_mend: bool) -> Result<Vec<Receipt>> {
        let receipt = Receipt::new(&core.resolved, layout);
        let leaving = self.remove(|old| old.path == receipt.path)?;
        for path in &layout.cleared {
            self.transaction.remove(path.clone());
        }
        if self.folder.damaged_receipts()?.contains(&self.folder.root().join(&receipt.path)) {
            if !may_mend {
                return Err(Error::nothing_fits(format!("its receipt, {}, is damaged", receipt.path))
                    .hint(format!("{} writes over its files", hint::switch("reinstall"))));
            }
            for path in receipt.paths().filter(|path| !self.receipts.iter().any(|other| other.files.contains_key(path)))
            {
                self.transaction.remove(path.as_ref().to_owned());
            }
        }
        self.check_room(&receipt)?;
        for tree in [&layout.dependency_files, &layout.tree] {
            cache.place_tree(tree, |path| self.transaction.add(path.as_ref()))?;
        }
        fs::write(self.transaction.add(receipt.path.as_ref())?, serde_json::to_vec(&receipt)?)?;
        self.transaction.check_room()?;
        self.receipts.push(receipt);
        Ok(leaving)
    }

    /// Two packages may share a file, but neither may change the other's, or one that is not mlpkg's.
    fn check_room(&self, new: &Receipt) -> Result<()> {
        let root = self.folder.root();
        let clashes = new.files.iter().filter_map(|(path, file)| {
            if let Some(owner) = self.receipts.iter().find(|other| other.files.contains_key(path)) {
                let differs = owner.files[path].sha256 != file.sha256;
                return differs.then(|| format!("{path} belongs to {}", owner.package.title()));
            }
            let is_leaving =
                || Path::new(path.as_str()).ancestors().any(|path| self.transaction.removed().contains(path));
            (root.join(path).symlink_metadata().is_ok() && !is_leaving())
                .then(|| format!("{path} was not put there by mlpkg"))
        });
        let clashes: Vec<String> = clashes.collect();
        if clashes.is_empty() {
            return Ok(());
        }
        Err(Transaction::refusal(root, clashes))
    }

    pub fn load_check(&self, machine: &Machine<'_>, core: &Core, layout: &Layout) -> Result<LoadCheck> {
        let stage = self.path();
        let scratch = tempfile::tempdir()?;
        let arch = std::env::consts::ARCH.parse()?;
        let tools =
            layout.tree.files.iter().filter(|(path, file)| file.executable && !is_library(file_name(path.as_ref())));
        let roots = layout.interface.libraries.iter().chain(tools.map(|(path, _)| path));
        let closure = self.folder.loader().closure(&roots.map(|path| stage.join(path)).collect::<Vec<_>>());
        closure.require_whole()?;
        let stubs = driver_stub::provide(&closure, &arch, scratch.path())?;
        let has_driver = stubs.is_none();
        let may_use_gpu = has_driver && core.resolved.accelerator != Accelerator::Cpu;
        let gpu =
            may_use_gpu.then(|| machine.local(None)).transpose()?.and_then(|local| core.resolved.gpu_to_try(&local));
        let on_gpu = self.folder.load(core, layout, Trial { stage: &stage, stubs, gpu }).map_err(|mut error| {
            for cause in &mut error.causes {
                *cause = cause.replace(&stage.display().to_string(), "");
            }
            error.hint(LoadCheck::hint(gpu.is_some()))
        })?;
        Ok(LoadCheck::passed(on_gpu, has_driver))
    }
}
