//! R packages as `.tar.gz` files, as sources or as installed.

use std::{
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Artifact, Dotted, Error, RName, Result, Shelved};
use mlpkg_inspect::archive::{self, Entry};
use mlpkg_sources::{Cache, cache::Tree};
use mlpkg_system::interrupt;

const MAX_DESCRIPTION_SIZE: u64 = 1 << 20;

/// A field of a `DESCRIPTION`, on one line.
pub(super) fn field(description: &[u8], name: &str) -> Option<String> {
    let text = String::from_utf8_lossy(description);
    let mut lines = text.trim_start_matches('\u{feff}').lines();
    let first = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    let words = std::iter::once(first)
        .chain(lines.take_while(|line| line.starts_with([' ', '\t'])))
        .flat_map(str::split_whitespace);
    Some(words.collect::<Vec<_>>().join(" "))
}

/// The R and the platform in a `Built` field: `R 4.5.1; x86_64-conda-linux-gnu; 2025-09-11 10:00:00 UTC; unix`.
pub(super) fn built_for(built: &str) -> Result<(Dotted, &str)> {
    let mut parts = built.trim_start_matches('R').split(';').map(str::trim);
    Ok((parts.next().unwrap_or_default().parse()?, parts.next().unwrap_or_default()))
}

/// An installed package serves one minor version of R.
pub(super) fn is_same_series(a: &Dotted, b: &Dotted) -> bool {
    [0, 1].iter().all(|part| a.part(*part) == b.part(*part))
}

pub(super) fn suits(file: &Shelved, version: &Dotted, platform: &str) -> bool {
    let is_for = |(r, triple): (Dotted, &str)| is_same_series(&r, version) && (triple.is_empty() || triple == platform);
    file.fields.get("Built").is_none_or(|built| built_for(built).is_ok_and(is_for))
}

/// The name, the version, and the file name that R expects of them.
fn identify(description: &[u8]) -> Result<(RName, String, String)> {
    let required =
        |name| field(description, name).ok_or_else(|| Error::failed(format!("its DESCRIPTION has no {name}")));
    let name = required("Package")?.parse::<RName>()?;
    let version = required("Version")?;
    version.replace('-', ".").parse::<Dotted>()?;
    let file = format!("{name}_{version}.tar.gz");
    Ok((name, version, file))
}

/// What an index must say of the package in `path`, which is the file of `artifact`.
pub fn describe(path: &Path, artifact: Artifact) -> Result<Shelved> {
    let mut description = None;
    archive::walk("package.tar.gz", BufReader::new(fs::File::open(path)?), |path, entry| {
        if let (Some((_, "DESCRIPTION")), Entry::File { contents, .. }) = (path.as_str().split_once('/'), entry) {
            contents.take(MAX_DESCRIPTION_SIZE).read_to_end(description.insert(Vec::new()))?;
        }
        interrupt::check()
    })?;
    let description = description.ok_or_else(|| Error::failed("it has no DESCRIPTION, so it is not an R package"))?;
    let (name, version, file) = identify(&description)?;
    let mut shelved = Shelved::new(name, version, Artifact { file: file.parse()?, ..artifact });
    let fields = ["Depends", "Imports", "LinkingTo", "OS_type", "Built", Shelved::R_PLATFORM].into_iter();
    shelved.fields = fields.filter_map(|key| Some((key.to_owned(), field(&description, key)?))).collect();
    if let Some(built) = shelved.fields.get("Built").cloned() {
        // R's installer knows nothing of installed packages in a source repository, so these keep it to the right R.
        let (r, _) = built_for(&built)?;
        let others = shelved.fields.remove("Depends").map(|listed| format!(", {listed}")).unwrap_or_default();
        let major = r.part(0);
        let minor = r.part(1);
        shelved.fields.insert(
            "Depends".to_owned(),
            format!("R (>= {major}.{minor}.0), R (< {major}.{}.0){others}", minor.saturating_add(1)),
        );
        shelved
            .fields
            .insert("OS_type".to_owned(), if built.ends_with("windows") { "windows" } else { "unix" }.to_owned());
        shelved.fields.remove("LinkingTo");
    }
    let lists = ["Depends", "Imports", "LinkingTo"].into_iter().filter_map(|key| shelved.fields.get(key));
    let names = lists.flat_map(|list| list.split(',')).filter_map(|need| need.trim().split([' ', '(']).next());
    shelved.needs = names.filter(|name| !["", "R"].contains(name)).map(str::to_owned).collect();
    Ok(shelved)
}

/// Packs an installed package into `folder`, as `R CMD INSTALL --build` would. The same files give the same bytes.
pub fn pack(cache: &Cache, package: &Tree, folder: &Path) -> Result<PathBuf> {
    let description =
        package.files.get(&"DESCRIPTION".parse()?).ok_or_else(|| Error::failed("it has no DESCRIPTION"))?;
    let (name, _, file) = identify(&cache.read(description)?)?;
    let path = folder.join(file);
    let mut tar =
        tar::Builder::new(flate2::write::GzEncoder::new(fs::File::create(&path)?, flate2::Compression::new(2)));
    // R takes the package's name from the first entry, which must be its folder.
    let mut top = tar::Header::new_gnu();
    top.set_entry_type(tar::EntryType::Directory);
    top.set_size(0);
    top.set_mode(0o755);
    tar.append_data(&mut top, format!("{name}/"), std::io::empty())?;
    for (inside, file) in package.paths().filter_map(|path| Some((path, package.file(path)?))) {
        interrupt::check()?;
        let mut header = tar::Header::new_gnu();
        // R does not know the older mark for a file, which is the default.
        header.set_entry_type(tar::EntryType::Regular);
        header.set_size(file.size);
        header.set_mode(if file.executable { 0o755 } else { 0o644 });
        tar.append_data(&mut header, format!("{name}/{inside}"), fs::File::open(cache.path_of(file))?)?;
    }
    tar.into_inner()?.finish()?;
    Ok(path)
}
