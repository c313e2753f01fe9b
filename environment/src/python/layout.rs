//! Stages a wheel as the wheel standard lays it out, with the libraries and edits that its record adds.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Binding, Component, Context, Dotted, Edit, Error, Name, RelativePath, Result, Sha256, cuda};
use mlpkg_inspect::{Wheel, is_library};
use mlpkg_sources::{
    Cache,
    cache::{CachedFile, Tree},
};
use mlpkg_system::{Reporter, access::set_mode, link::LARGE_SIZE, python::Interpreter};

use super::{
    Receipt, programs,
    record::{is_bytecode, spell_hash},
};
use crate::Transaction;

/// Files of the wheel's `.dist-info` that an installer writes itself, or that its changes make untrue.
const REWRITTEN: [&str; 7] =
    ["RECORD", "RECORD.jws", "RECORD.p7s", "INSTALLER", "REQUESTED", "direct_url.json", Receipt::FILE];

pub struct Stager<'a> {
    pub interpreter: &'a Interpreter,
    pub cache: &'a Cache,
    pub reporter: &'a dyn Reporter,
}

pub struct StagedWheel {
    pub archive: Sha256,
    /// Relative to the prefix.
    pub files: Vec<(PathBuf, Sha256)>,
}

/// The files staged so far for one wheel, relative to the prefix.
struct Staging<'a> {
    transaction: &'a mut Transaction,
    files: BTreeMap<OsString, (Sha256, u64)>,
}

impl Staging<'_> {
    fn place(&mut self, path: PathBuf, file: &CachedFile) -> Result<()> {
        self.transaction.add_cached(&path, file)?;
        self.files.insert(path.into(), (file.sha256, file.size));
        Ok(())
    }

    fn write(&mut self, path: PathBuf, contents: impl AsRef<[u8]>, executable: bool) -> Result<()> {
        let staged = self.transaction.add(&path)?;
        let contents = contents.as_ref();
        fs::write(&staged, contents)?;
        set_mode(&staged, if executable { 0o755 } else { 0o644 })?;
        self.files.insert(path.into(), (Sha256::of(contents), contents.len() as u64));
        Ok(())
    }
}

impl Stager<'_> {
    /// With no `receipt` the wheel is the user's, as a venv's pip is. Its files lie in the stage after `place_cached`.
    pub fn stage(
        &self,
        transaction: &mut Transaction,
        tree: &Tree,
        closure: &[(&Component, &Tree)],
        receipt: Option<&Receipt>,
    ) -> Result<StagedWheel> {
        let binding = receipt.and_then(|receipt| receipt.package.as_ref()?.release.python.as_ref());
        let [site, scripts] = self.interpreter.folders()?;
        let info_name = tree.files.keys().find_map(|path| Wheel::dist_info_of(path.as_str()));
        let info_name = info_name.ok_or_else(|| Error::failed("it has no .dist-info/METADATA"))?;
        let info = site.join(info_name);
        if let Some(about) = tree.files.get(&format!("{info_name}/WHEEL").parse()?) {
            Wheel::check_version(&self.cache.read(about)?)?;
        }
        let edits = edits(self.cache, binding, tree, &self.interpreter.version)?;
        let mut staging = Staging { transaction, files: BTreeMap::new() };

        for (path, file) in &tree.files {
            let in_info = path.as_str().strip_prefix(info_name).and_then(|rest| rest.strip_prefix('/'));
            let to = self.destination(path, info_name, [site, scripts])?;
            if cuda::is_driver_library(path.file_name()) {
                self.reporter.warn(&format!("left out {path}: it would hide the NVIDIA driver's own library"));
            } else if in_info.is_some_and(|name| REWRITTEN.contains(&name)) || is_bytecode(&to) {
            } else if let Some(binding) = binding.filter(|_| in_info == Some("METADATA")) {
                staging.write(to, with_caps(self.cache.read(file)?, binding), false)?;
            } else if let Some(text) = edits.get(path) {
                staging.write(to, text, file.executable)?;
            } else if to.parent() == Some(scripts) {
                staging.write(to, programs::with_own_shebang(self.interpreter, self.cache.read(file)?)?, true)?;
            } else {
                staging.place(to, file)?;
            }
            if in_info == Some("entry_points.txt") {
                let listing = String::from_utf8(self.cache.read(file)?)?;
                for (name, program) in programs::of_entry_points(self.interpreter, &listing)? {
                    staging.write(scripts.join(name), program, true)?;
                }
            }
        }
        for (component, tree) in closure {
            let folder = binding.and_then(|binding| binding.library_dir.as_ref());
            let folder = folder.ok_or_else(|| Error::failed("its record names no folder for its libraries"))?;
            let file_at =
                |path| tree.files.get(path).ok_or_else(|| Error::failed(format!("{} has no {path}", component.name)));
            for library in
                component.libraries.iter().filter(|library| !cuda::is_driver_library(library.name.file_name()))
            {
                staging.place(site.join(folder).join(&library.name), file_at(&library.path)?)?;
            }
            for path in &component.licence_files {
                staging.place(
                    info.join("licenses").join(component.name.as_str()).join(path.file_name()),
                    file_at(path)?,
                )?;
            }
        }
        staging.write(info.join("INSTALLER"), "mlpkg\n", false)?;
        if let Some(receipt) = receipt {
            staging.write(info.join(Receipt::FILE), serde_json::to_vec(receipt)?, false)?;
        }
        if let Some(direct) = receipt.and_then(|receipt| receipt.direct.as_ref()) {
            staging.write(info.join("direct_url.json"), direct.as_direct_url()?.to_string(), false)?;
        }
        if binding.is_some() || receipt.is_some_and(|receipt| receipt.requested) {
            staging.write(info.join("REQUESTED"), "", false)?;
        }
        let record = record(&staging.files, site, info_name)?;
        staging.write(info.join("RECORD"), record, false)?;
        let files = staging.files.into_iter().map(|(path, (hash, _))| (path.into(), hash)).collect();
        Ok(StagedWheel { archive: tree.archive, files })
    }

    fn destination(&self, path: &RelativePath, info_name: &str, [site, scripts]: [&Path; 2]) -> Result<PathBuf> {
        let stem = info_name.trim_end_matches(".dist-info");
        let in_data = path.as_str().split_once(".data/").filter(|(folder, _)| folder.eq_ignore_ascii_case(stem));
        let Some((_, in_data)) = in_data else { return Ok(site.join(path)) };
        let version = &self.interpreter.version;
        match in_data.split_once('/') {
            Some(("purelib" | "platlib", rest)) => Ok(site.join(rest)),
            Some(("scripts", rest)) => Ok(scripts.join(rest)),
            Some(("data", rest)) if !rest.starts_with(".mlpkg-") => Ok(rest.into()),
            Some(("headers", rest)) => {
                let name = stem.split('-').next().unwrap_or(stem);
                Ok(format!("include/site/python{}.{}/{name}/{rest}", version.part(0), version.part(1)).into())
            }
            _ => Err(Error::failed(format!("{path} has no place in an environment"))),
        }
    }
}

/// The files of these wheels that `Stager` takes as they are, unless a record edits them. Large libraries are left out:
/// they are few, and may have to be copied.
pub fn plain_files<'a>(site: &Path, wheels: impl Iterator<Item = &'a Tree>) -> Vec<(PathBuf, CachedFile)> {
    let mut seen = foldhash::HashSet::default();
    let mut files = Vec::new();
    for tree in wheels.filter(|tree| tree.files.keys().any(|path| Wheel::dist_info_of(path.as_str()).is_some())) {
        for (path, file) in &tree.files {
            let top = path.as_str().split('/').next().unwrap_or_default();
            let is_large_library = file.size >= LARGE_SIZE && is_library(path.file_name());
            if !is_large_library
                && !top.ends_with(".dist-info")
                && !top.ends_with(".data")
                && seen.insert(path.as_str())
            {
                files.push((site.join(path), *file));
            }
        }
    }
    files
}

/// The new text of each file that this Python needs changed.
pub fn edits(
    cache: &Cache,
    binding: Option<&Binding>,
    tree: &Tree,
    python: &Dotted,
) -> Result<BTreeMap<RelativePath, String>> {
    let applies = |edit: &&Edit| edit.python.as_ref().is_none_or(|range| python.satisfies(range));
    let mut edited = BTreeMap::<RelativePath, String>::new();
    for edit in binding.iter().flat_map(|binding| &binding.edits).filter(applies) {
        let pattern = regex::Regex::new(&edit.find).context(|| "an edit in its record is not valid")?;
        for path in &edit.files {
            let original =
                || Ok::<_, Error>(tree.files.get(path).map(|file| cache.read(file)).transpose()?.unwrap_or_default());
            let text = match edited.remove(path) {
                Some(text) => text,
                None => String::from_utf8(original()?)?,
            };
            if !pattern.is_match(&text) {
                return Err(Error::failed(format!(
                    "its record edits `{}` in {path}, which has no such text",
                    edit.find
                )));
            }
            edited.insert(path.clone(), pattern.replace_all(&text, &edit.replace).into_owned());
        }
    }
    Ok(edited)
}

/// Declares the caps, so that `pip check` and later installs know of them.
pub fn with_caps(metadata: Vec<u8>, binding: &Binding) -> Vec<u8> {
    let is_loosened = |line: &[u8]| {
        let declared =
            mlpkg_index::requirement::parse(str::from_utf8(line.strip_prefix(b"Requires-Dist:")?).ok()?.trim()).ok()?;
        binding.loosened.get(&Name::from(&declared.name))
    };
    let lines = metadata.split_inclusive(|byte| *byte == b'\n').filter(|line| is_loosened(line).is_none());
    with_requirements(&Vec::from_iter(lines).concat(), &binding.caps)
}

/// They go after its first line, which names the version of the format.
pub fn with_requirements(metadata: &[u8], requirements: &[impl std::fmt::Display]) -> Vec<u8> {
    let added = String::from_iter(requirements.iter().map(|one| format!("Requires-Dist: {one}\n")));
    let mut lines = Vec::from_iter(metadata.split_inclusive(|byte| *byte == b'\n'));
    lines.insert(lines.len().min(1), added.as_bytes());
    lines.concat()
}

fn record(files: &BTreeMap<OsString, (Sha256, u64)>, site: &Path, info_name: &str) -> Result<Vec<u8>> {
    let to_prefix: PathBuf = site.components().map(|_| "..").collect();
    let mut record = csv::Writer::from_writer(Vec::new());
    for (path, (hash, size)) in files {
        let path = Path::new(path);
        let from_site = path.strip_prefix(site).map_or_else(|_| to_prefix.join(path), Path::to_owned);
        record.write_record([from_site.to_string_lossy().replace('\\', "/"), spell_hash(*hash), size.to_string()])?;
    }
    record.write_record([&format!("{info_name}/RECORD"), "", ""])?;
    Ok(record.into_inner()?)
}
