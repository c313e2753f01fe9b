//! What an environment holds, and the rules for taking things out of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Binding, Error, Name, Result, resolve::Environment};
use mlpkg_registry::files::{self, file_name};

use super::{Distribution, Interpreter, distribution::normalise};
use crate::transaction::Transaction;

pub(crate) struct Site<'a> {
    pub(crate) interpreter: &'a Interpreter,
    /// In the order that `import` finds them; some may belong to the Python that a venv was made from.
    pub(crate) distributions: Vec<Distribution>,
}

impl<'a> Site<'a> {
    pub(crate) fn read(interpreter: &'a Interpreter) -> Result<Self> {
        let mut distributions = Vec::new();
        for folder in &interpreter.sites {
            let entries = files::if_present(fs::read_dir(folder))?.into_iter().flatten();
            for path in entries.map(|entry| Ok(entry?.path())).collect::<Result<BTreeSet<_>>>()? {
                distributions.extend(Distribution::read(path)?);
            }
        }
        Ok(Self { interpreter, distributions })
    }

    /// A new environment of this interpreter.
    pub(crate) fn empty(interpreter: &'a Interpreter) -> Self {
        Self { interpreter, distributions: Vec::new() }
    }

    pub(crate) fn find(&self, name: &Name) -> Option<&Distribution> {
        self.distributions.iter().find(|distribution| distribution.answers_to(name))
    }

    /// Those that lie in this environment, and so may be changed.
    pub(crate) fn own(&self) -> impl Iterator<Item = &Distribution> {
        self.distributions.iter().filter(|distribution| distribution.path.starts_with(&self.interpreter.prefix))
    }

    pub(crate) fn environment(&self) -> Result<Environment> {
        let installed = self.distributions.iter().map(Distribution::to_installed).collect::<Result<_>>()?;
        Ok(Environment::new(self.interpreter.markers.clone(), installed))
    }

    /// What a binding of the package `name` takes the place of: itself, and its variants under other names.
    pub(crate) fn replaced_by(&self, name: &Name, binding: &Binding) -> Result<Vec<&Distribution>> {
        let mut replaced = Vec::new();
        for distribution in self.own() {
            let mut is_variant = distribution.answers_to(name) || distribution.name == binding.distribution;
            if distribution.name.as_str().starts_with(&format!("{name}-")) {
                for module in &binding.imports {
                    is_variant |= distribution.provides_module(module)?;
                }
            }
            replaced.extend(is_variant.then_some(distribution));
        }
        Ok(replaced)
    }

    /// Each file of the distributions that stay, with its owner.
    fn owners(&self, leaving: &[&Distribution]) -> Result<BTreeMap<PathBuf, &Distribution>> {
        let mut owners = BTreeMap::new();
        for staying in self.own().filter(|own| !leaving.iter().any(|gone| gone.path == own.path)) {
            owners.extend(staying.files()?.into_iter().map(|path| (path, staying)));
        }
        Ok(owners)
    }

    /// Marks the files of `leaving` for removal, and checks that nothing else is removed or overwritten.
    pub(crate) fn make_room(&self, leaving: &[&Distribution], transaction: &mut Transaction) -> Result<()> {
        let prefix = &self.interpreter.prefix;
        let owners = self.owners(leaving)?;
        for path in transaction.added() {
            let real = prefix.join(path);
            if let Some(owner) = owners.get(&real).filter(|_| real.is_file())
                && files::hash(&real)? != files::hash(&transaction.staged(path))?
            {
                return Err(refusal(format!("{} belongs to {} {}", real.display(), owner.name, owner.version)));
            }
        }
        let mut doomed = BTreeSet::new();
        for distribution in leaving {
            doomed.extend(distribution.files()?.into_iter().filter(|path| !owners.contains_key(path)));
        }
        let bytecode = bytecode_of(&doomed);
        for path in doomed.iter().chain(&bytecode).filter_map(|path| path.strip_prefix(prefix).ok()) {
            // `installed-files.txt` lists folders too, and they go only if they end up empty.
            if prefix.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                transaction.remove(path.to_owned());
            }
        }
        self.drop_path_entries(leaving, transaction)?;
        self.check_conda_owns_none(transaction.added().iter().chain(transaction.removed()).map(PathBuf::as_path))
    }

    /// The part of `make_room` that can be known before anything is fetched.
    pub(crate) fn check_removable(&self, leaving: &[&Distribution]) -> Result<()> {
        let files = leaving.iter().map(|distribution| distribution.files()).collect::<Result<Vec<_>>>()?;
        self.check_conda_owns_none(
            files.iter().flatten().filter_map(|path| path.strip_prefix(&self.interpreter.prefix).ok()),
        )
    }

    fn check_conda_owns_none<'p>(&self, touched: impl Iterator<Item = &'p Path>) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct CondaRecord {
            name: String,
            #[serde(default)]
            files: Vec<PathBuf>,
        }
        let prefix = &self.interpreter.prefix;
        let touched: BTreeSet<&Path> = touched.collect();
        for entry in files::if_present(fs::read_dir(prefix.join("conda-meta")))?.into_iter().flatten() {
            let Some(record) =
                fs::read(entry?.path()).ok().and_then(|bytes| serde_json::from_slice::<CondaRecord>(&bytes).ok())
            else {
                continue;
            };
            if let Some(file) =
                record.files.iter().find(|file| touched.contains(file.as_path()) && prefix.join(file).exists())
            {
                return Err(refusal(format!("{} belongs to the conda package {}", file.display(), record.name))
                    .hint(format!("or change {} with conda first", record.name)));
            }
        }
        Ok(())
    }

    fn drop_path_entries(&self, leaving: &[&Distribution], transaction: &mut Transaction) -> Result<()> {
        let entries: Vec<PathBuf> = leaving.iter().filter_map(|distribution| distribution.path_entry()).collect();
        let [site, _] = self.interpreter.folders()?;
        let (list, site) = (site.join("easy-install.pth"), self.interpreter.prefix.join(site));
        if !entries.is_empty()
            && let Some(text) = files::if_present(fs::read_to_string(self.interpreter.prefix.join(&list)))?
        {
            let kept = text.split_inclusive('\n').filter(|line| !entries.contains(&normalise(&site.join(line.trim()))));
            fs::write(transaction.add(&list)?, kept.collect::<String>())?;
        }
        Ok(())
    }
}

fn refusal(cause: String) -> Error {
    Error::nothing_fits("this would replace a file of another package")
        .because(cause)
        .hint("use a separate environment: --python NEW_ENV --create")
}

/// The files in `__pycache__` that Python compiled from `sources`.
fn bytecode_of(sources: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let folders: BTreeSet<&Path> = sources.iter().filter_map(|path| path.parent()).collect();
    let compiled = folders.into_iter().flat_map(|folder| {
        let entries =
            std::fs::read_dir(folder.join("__pycache__")).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|path| {
            sources.contains(&folder.join(format!("{}.py", file_name(path).split('.').next().unwrap_or_default())))
        })
    });
    compiled.collect()
}
