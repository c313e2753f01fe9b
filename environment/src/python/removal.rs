//! Which files may go from a Python environment: those that a record lists for a leaving distribution, and for no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Error, Result, hint};
use mlpkg_sources::Cache;
use mlpkg_system::{
    files::{self, file_name},
    link,
};

use super::{
    Distribution, Site,
    distribution::files_under,
    record::{normalise, parse_hash},
};
use crate::Transaction;

impl Site<'_> {
    /// Each file of the distributions that stay, with its owner.
    fn owners(&self, leaving: &[&Distribution]) -> Result<BTreeMap<PathBuf, &Distribution>> {
        let mut owners = BTreeMap::new();
        for staying in self.own().filter(|own| !leaving.iter().any(|gone| gone.path == own.path)) {
            owners.extend(staying.files()?.into_iter().map(|path| (path, staying)));
        }
        Ok(owners)
    }

    /// Marks the files of `leaving` for removal, and checks that nothing else is removed or overwritten.
    ///
    /// `mended` is for `--reinstall`: the staged files of those whose own `RECORD` is lost, relative to the prefix.
    pub fn make_room(
        &self,
        leaving: &[&Distribution],
        mended: Option<&[PathBuf]>,
        transaction: &mut Transaction,
    ) -> Result<()> {
        let prefix = &self.interpreter.prefix;
        for folder in self.interpreter.folders()? {
            transaction.keep_folder(folder);
        }
        let owners = self.owners(leaving)?;
        for path in transaction.added() {
            let real = prefix.join(path);
            if let Some(owner) = owners.get(&real).filter(|_| real.is_file())
                && files::hash(&real)? != files::hash(&transaction.staged(path))?
            {
                return Err(refusal(format!("{} belongs to {} {}", real.display(), owner.name, owner.version)));
            }
        }
        let mut doomed = self.files_of(leaving, mended.is_some())?;
        doomed.extend(mended.unwrap_or_default().iter().map(|path| prefix.join(path)));
        doomed.retain(|path| !owners.contains_key(path));
        let bytecode = bytecode_of(&doomed);
        for path in doomed.iter().chain(&bytecode).filter_map(|path| path.strip_prefix(prefix).ok()) {
            // `installed-files.txt` lists folders too, and they go only if they end up empty.
            if prefix.join(path).symlink_metadata().is_ok_and(|found| !found.is_dir()) {
                transaction.remove(path.to_owned());
            }
        }
        self.drop_path_entries(leaving, transaction)?;
        self.check_conda_owns_none(transaction.added().iter().chain(transaction.removed()).map(PathBuf::as_path))?;
        transaction.check_room()
    }

    /// The large files of mlpkg's distributions that stay, which another environment has too, or may get. They count from the prefix.
    pub fn linked_files(&self, leaving: &[&Distribution], cache: &Cache) -> Result<Vec<PathBuf>> {
        let stays = |found: &&Distribution| found.is_mlpkgs() && leaving.iter().all(|gone| gone.path != found.path);
        let mut linked = Vec::new();
        for distribution in self.own().filter(stays) {
            for row in distribution.record()? {
                if row.size >= Some(link::LARGE_SIZE)
                    && !row.path.is_symlink()
                    && link::names_of(&row.path) > Some(1)
                    && !parse_hash(&row.hash).is_some_and(|hash| cache.has_lent_alone(hash, &row.path))
                {
                    linked.extend(row.path.strip_prefix(&self.interpreter.prefix).map(Path::to_owned));
                }
            }
        }
        Ok(linked)
    }

    fn files_of(&self, leaving: &[&Distribution], may_mend: bool) -> Result<BTreeSet<PathBuf>> {
        let mut files = BTreeSet::new();
        for distribution in leaving {
            let Distribution { name, version, path, .. } = distribution;
            match distribution.listed_files()? {
                Some(listed) => files.extend(listed),
                None if may_mend && distribution.is_mlpkgs() => files.extend(files_under(path)),
                None => {
                    let cure = match distribution.is_mlpkgs() {
                        true => &format!(
                            "`{}` mends it",
                            hint::Command::mend([hint::option("python", self.interpreter.prefix.display())])
                        ),
                        false => {
                            "remove it with the tool that installed it, or use a separate environment: --python new-env --create"
                        }
                    };
                    return Err(Error::nothing_fits(format!(
                        "cannot remove {name} {version}, as nothing shows which files are its"
                    ))
                    .because(format!("{} has no list of them", path.display()))
                    .hint(cure));
                }
            }
        }
        Ok(files)
    }

    /// The part of `make_room` that can be known before anything is fetched.
    pub fn check_removable(&self, leaving: &[&Distribution], may_mend: bool) -> Result<()> {
        let files = leaving.iter().map(|distribution| distribution.files()).collect::<Result<Vec<_>>>()?;
        self.check_conda_owns_none(
            files.iter().flatten().filter_map(|path| path.strip_prefix(&self.interpreter.prefix).ok()),
        )?;
        self.files_of(leaving, may_mend).map(drop)
    }

    fn check_conda_owns_none<'p>(&self, touched: impl Iterator<Item = &'p Path>) -> Result<()> {
        #[derive(serde::Deserialize)]
        struct CondaRecord {
            name: String,
            #[serde(default)]
            files: Vec<PathBuf>,
        }
        let prefix = &self.interpreter.prefix;
        let Some(records) = files::if_present(fs::read_dir(prefix.join("conda-meta")))? else { return Ok(()) };
        let touched: BTreeSet<&Path> = touched.collect();
        for entry in records {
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
        let list = site.join("easy-install.pth");
        let site = self.interpreter.prefix.join(site);
        if !entries.is_empty()
            && let Some(text) = files::if_present(fs::read_to_string(self.interpreter.prefix.join(&list)))?
        {
            let kept = text.split_inclusive('\n').filter(|line| !entries.contains(&normalise(&site.join(line.trim()))));
            fs::write(transaction.add(&list)?, kept.collect::<String>())?;
            transaction.remove(list);
        }
        Ok(())
    }
}

fn refusal(cause: String) -> Error {
    Error::nothing_fits("this would replace a file of another package")
        .because(cause)
        .hint("use a separate environment: --python new-env --create")
}

/// The files in `__pycache__` that Python compiled from `sources`.
fn bytecode_of(sources: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
    let folders: BTreeSet<&Path> = sources.iter().filter_map(|path| path.parent()).collect();
    let compiled = folders.into_iter().flat_map(|folder| {
        let entries =
            std::fs::read_dir(folder.join("__pycache__")).into_iter().flatten().flatten().map(|entry| entry.path());
        entries.filter(|path| {
            file_name(path).ends_with(".pyc")
                && sources
                    .contains(&folder.join(format!("{}.py", file_name(path).split('.').next().unwrap_or_default())))
        })
    });
    compiled.collect()
}
