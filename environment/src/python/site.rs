//! The distributions that an environment holds.

use std::{collections::BTreeSet, path::PathBuf, sync::LazyLock, time::SystemTime};

use fs_err as fs;
use mlpkg_index::{Binding, Name, Result, Sha256, requirement::accepts, resolve::Environment};
use mlpkg_sources::{Cache, cache::Area};
use mlpkg_system::{directory::Directory, files, parallel, python::Interpreter};
use pep508_rs::Requirement;
use regex::Regex;

use super::{
    Distribution,
    record::{self, Row},
};

/// The endings by which projects name their builds on PyPI, as in `-gpu`, `-cu102mkl` and `-cuda12x`.
static VARIANT_ENDING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(-(cpu|gpu|cuda\d*x?|cu\d+|rocm[\d-]*|opencl|native|mkl)+)+$").expect("the pattern is valid")
});

pub struct Site<'a> {
    pub interpreter: &'a Interpreter,
    /// In the order that `import` finds them; some may belong to the Python that a venv was made from.
    pub distributions: Vec<Distribution>,
}

impl<'a> Site<'a> {
    pub fn read(interpreter: &'a Interpreter) -> Result<Self> {
        Ok(Self { interpreter, distributions: read_all(&interpreter.sites)? })
    }

    /// A new environment of this interpreter.
    pub fn empty(interpreter: &'a Interpreter) -> Self {
        Self { interpreter, distributions: Vec::new() }
    }

    pub fn find(&self, name: &Name) -> Option<&Distribution> {
        self.distributions.iter().find(|distribution| distribution.answers_to(name))
    }

    /// Those that lie in this environment, and so may be changed.
    pub fn own(&self) -> impl Iterator<Item = &Distribution> {
        self.distributions.iter().filter(|distribution| distribution.path.starts_with(&self.interpreter.prefix))
    }

    /// Quick: it looks at sizes alone. A file that two wheels have may be the other's.
    pub fn is_whole(&self, distribution: &Distribution) -> Result<bool> {
        self.is_whole_since(distribution, None)
    }

    /// As `is_whole`, and quicker from the second time on.
    pub fn is_still_whole(&self, distribution: &Distribution, cache: &Cache) -> Result<bool> {
        let key = Sha256::of(format!("whole {:?}", distribution.path));
        let installed = Directory::open(&distribution.path).and_then(|info| info.changed());
        let now = SystemTime::now();
        let checked =
            cache.recall(Area::LoadChecks, key).filter(|checked| installed < Some(*checked) && *checked < now);
        let is_whole = self.is_whole_since(distribution, checked)?;
        if is_whole && checked.is_none() {
            // A cache that cannot be written to only costs the next run time.
            let _ = cache.remember(Area::LoadChecks, key, &now);
        }
        Ok(is_whole)
    }

    fn is_whole_since(&self, distribution: &Distribution, checked: Option<SystemTime>) -> Result<bool> {
        let bytes = distribution.record_bytes()?;
        if record::lists(&bytes, files::file_name(&distribution.path))
            && record::has_right_sizes(&bytes, distribution.site(), checked)?
        {
            return Ok(true);
        }
        let is_right =
            |row: &Row| row.path.metadata().is_ok_and(|found| row.size.is_none_or(|size| size == found.len()));
        let record = distribution.record()?;
        let mut wrong = BTreeSet::from_iter(record.iter().filter(|row| !is_right(row)).map(|row| &row.path));
        for other in self.own().filter(|other| other.path != distribution.path) {
            if wrong.is_empty() {
                break;
            }
            for row in other.record()? {
                if wrong.contains(&row.path) && is_right(&row) {
                    wrong.remove(&row.path);
                }
            }
        }
        Ok(distribution.lists_itself(&record) && wrong.is_empty())
    }

    /// The requirements among `wanted`, and theirs in turn, that it does not meet within `constraints`.
    pub fn unmet(
        &self,
        environment: &Environment,
        wanted: &[Requirement],
        constraints: &[Requirement],
    ) -> Vec<Requirement> {
        let mut queue = wanted.to_vec();
        let mut seen = BTreeSet::new();
        let mut unmet = Vec::new();
        while let Some(requirement) = queue.pop() {
            let is_allowed = |found: &&Distribution| {
                let ranges = constraints.iter().filter(|constraint| constraint.name == requirement.name);
                ranges.chain([&requirement]).all(|range| accepts(range, &found.version))
            };
            match self.find(&Name::from(&requirement.name)).filter(is_allowed) {
                Some(found) if seen.insert((&found.name, requirement.extras.clone())) => {
                    queue.extend(environment.active_with_extras(&found.requires, &requirement.extras));
                }
                Some(_) => {}
                None => unmet.push(requirement),
            }
        }
        unmet
    }

    pub fn environment(&self) -> Result<Environment> {
        let installed = self.distributions.iter().map(Distribution::to_installed).collect::<Result<_>>()?;
        Ok(Environment::new(self.interpreter.markers.clone(), installed))
    }

    /// What a binding of the package `name` takes the place of: itself, and its variants under other names.
    pub fn replaced_by(&self, name: &Name, binding: &Binding) -> Result<Vec<&Distribution>> {
        let mut replaced = Vec::new();
        for distribution in self.own() {
            let mut is_variant = distribution.answers_to(name) || distribution.name == binding.distribution;
            // A plugin may ship the package's `__init__.py` too, and have a name like a variant's.
            let is_plugin = distribution.requires.iter().any(|needed| Name::from(&needed.name) == *name);
            if !is_plugin && is_variant_name(&distribution.name, name) {
                for module in &binding.imports {
                    is_variant |= distribution.provides_module(module)?;
                }
            }
            replaced.extend(is_variant.then_some(distribution));
        }
        Ok(replaced)
    }

    /// The copies in the user site that `import` takes for these requirements, though they do not meet them.
    pub fn shadowing(&self, requirements: &[Requirement]) -> Result<Vec<String>> {
        let mut found = Vec::new();
        for copy in read_all(&self.interpreter.user_site)? {
            let unmet =
                requirements.iter().find(|one| Name::from(&one.name) == copy.name && !accepts(one, &copy.version));
            found.extend(unmet.map(|unmet| {
                format!("{unmet} is needed, and {} {} in {} shadows it", copy.name, copy.version, copy.site().display())
            }));
        }
        Ok(found)
    }
}

fn read_all<'a>(folders: impl IntoIterator<Item = &'a PathBuf>) -> Result<Vec<Distribution>> {
    let mut distributions = Vec::new();
    for folder in folders {
        let entries = files::if_present(fs::read_dir(folder))?.into_iter().flatten();
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        paths.sort();
        distributions.extend(parallel::map(&paths, |path| Distribution::read(path.clone()))?.into_iter().flatten());
    }
    Ok(distributions)
}

fn is_variant_name(distribution: &Name, package: &Name) -> bool {
    distribution.as_str().strip_prefix(package.as_str()).is_some_and(|ending| VARIANT_ENDING.is_match(ending))
}
