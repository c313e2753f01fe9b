//! Gathers a build's files into one folder, laid out as its wheel or prefix will be.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::BufReader,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Name, Placeholder, Placement, Result, SourceRoute, WheelName, text};
use mlpkg_inspect::{
    Binary, Wheel,
    archive::{self, Entry},
    top_level_module,
};
use mlpkg_system::{
    access::set_mode,
    copy,
    files::{self, file_name},
    interrupt, owned,
};

use crate::values::Values;

/// Where a wheel's metadata lies until the result's version is known.
pub(crate) const INFO: &str = ".dist-info";

pub(crate) struct Gathered {
    pub(crate) root: PathBuf,
    pub(crate) is_wheel: bool,
    /// The wheel that the project's own backend made.
    pub(crate) backend: Option<WheelName>,
    /// Where each copied file came from.
    pub(crate) origins: BTreeMap<PathBuf, PathBuf>,
}

impl Gathered {
    pub(crate) fn metadata_folder(&self, name: &Name) -> PathBuf {
        self.root.join(if self.is_wheel { INFO.to_owned() } else { format!("share/mlpkg/{name}") })
    }

    pub(crate) fn entries(&self) -> Result<Vec<walkdir::DirEntry>> {
        entries(&self.root)
    }

    /// For a load check that no spec describes: the package of its own name, and the modules that hold `binaries`.
    pub(crate) fn modules(&self, name: &Name, binaries: &[(String, Binary)]) -> Result<BTreeSet<String>> {
        let entries = self.entries()?;
        let places = entries.iter().filter_map(|entry| entry.path().strip_prefix(&self.root).ok()?.to_str());
        let mut all = BTreeSet::from_iter(places.filter_map(top_level_module));
        // An editable wheel has only a pointer to them.
        let listed = files::if_present(fs::read_to_string(self.root.join(INFO).join("top_level.txt")))?;
        if let Some(listed) = &listed
            && all.iter().all(|module| module.starts_with("__editable__"))
        {
            all.extend(listed.lines());
        }
        all.retain(|module| {
            module.parse::<Name>().is_ok_and(|own| own == *name)
                || binaries.iter().any(|(path, _)| path.split(['/', '.']).next() == Some(module))
        });
        Ok(all.into_iter().map(str::to_owned).collect())
    }

    fn unpack(&mut self, wheel: &Path) -> Result<()> {
        self.backend = Some(file_name(wheel).parse()?);
        let mut info = None;
        archive::walk(file_name(wheel), BufReader::new(fs::File::open(wheel)?), |path, entry| {
            info = info.take().or(Wheel::dist_info_of(path.as_str()).map(str::to_owned));
            let (Entry::File { executable, contents, .. }, to) = (entry, self.root.join(path)) else { return Ok(()) };
            copy::make_parent(&to)?;
            interrupt::copy(contents, fs::File::create(&to)?, |_| {})?;
            set_mode(&to, if executable { 0o755 } else { 0o644 })
        })?;
        let info = info.ok_or_else(|| Error::failed("the backend's wheel has no .dist-info/METADATA"))?;
        Ok(fs::rename(self.root.join(info), self.root.join(INFO))?)
    }

    fn place(&mut self, placement: &Placement, values: &Values) -> Result<()> {
        let source = glob::Pattern::escape(values.get(Placeholder::Source));
        let mut matches = Vec::new();
        for template in &placement.from {
            let pattern = Path::new(&source).join(template.fill(|name| glob::Pattern::escape(values.get(name))));
            matches = glob::glob(&pattern.to_string_lossy())?.collect::<Result<_, _>>()?;
            if !matches.is_empty() {
                break;
            }
        }
        if matches.is_empty() && !placement.optional {
            let looked_for = placement.from.iter().map(|template| values.fill(template));
            return Err(Error::failed(format!("there is no {}", text::join(looked_for, " or "))));
        }
        let into = placement.into.iter().fold(self.root.clone(), |root, folder| root.join(folder));
        for from in matches.iter().filter(|path| !is_litter(path)) {
            let to = into.join(from.file_name().unwrap_or_default());
            copy::copy_tree(from, &to, |path| !is_litter(path), |from, to| _ = self.origins.insert(to, from))?;
        }
        Ok(())
    }

    /// A library's other names become links again, where the format has them.
    fn restore_links(&self) -> Result<()> {
        for (to, from) in self.origins.iter().filter(|_| !self.is_wheel) {
            let Ok(target) = fs::read_link(from) else { continue };
            let sibling = to.with_file_name(&target);
            if self.origins.get(&sibling) == Some(&from.with_file_name(&target)) {
                owned::remove(to)?;
                copy::link(&sibling, to)?;
            }
        }
        Ok(())
    }
}

/// The files and links under `root`, in a fixed order.
pub(crate) fn entries(root: &Path) -> Result<Vec<walkdir::DirEntry>> {
    let all = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(all.into_iter().filter(|entry| !entry.file_type().is_dir()).collect())
}

fn is_litter(path: &Path) -> bool {
    ["__pycache__", ".git"].contains(&file_name(path))
}

/// `wheels` holds the backend's wheel, if a step made one; the placements go on top of it.
pub(crate) fn gather(route: &SourceRoute, values: &Values, wheels: &Path, to: &Path) -> Result<Gathered> {
    let mut gathered =
        Gathered { root: to.to_owned(), is_wheel: route.python.is_some(), backend: None, origins: BTreeMap::new() };
    if let Some(wheel) = files::if_present(fs::read_dir(wheels))?.into_iter().flatten().next() {
        gathered.unpack(&wheel?.path())?;
    }
    let placed = route.recipe.layout.iter().try_for_each(|placement| gathered.place(placement, values));
    placed.context(|| "the files are not where its spec expects them")?;
    if gathered.entries()?.is_empty() {
        return Err(Error::failed("its spec's layout matches no file"));
    }
    gathered.restore_links()?;
    Ok(gathered)
}
