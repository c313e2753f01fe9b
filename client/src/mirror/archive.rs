//! A mirror as one plain tar file, as its blobs are compressed already. An update holds only what an earlier one lacked.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Context, Error, ErrorKind, Result, Sha256, text};
use mlpkg_system::{files, interrupt};
use serde::{Deserialize, Serialize};

use super::Options;

/// The first file of an archive. Once that is unpacked, it lies at the top of the mirror.
const LIST: &str = ".mlpkg-archive.json";
const FORMAT: u32 = 1;
const MAX_LIST_SIZE: u64 = 256 << 20;

/// What the far side has once it has unpacked an archive, and all before it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Contents {
    format: u32,
    /// Each with its hash, unless its path tells that.
    files: BTreeMap<String, Option<Sha256>>,
}

fn is_named_by_hash(path: &str) -> bool {
    path.starts_with("blobs/") || path.starts_with("targets/")
}

impl Contents {
    /// `file` is an archive, the mirror that it was unpacked into, or the list alone.
    pub(super) fn read(file: &Path, options: &Options) -> Result<Self> {
        if options.archive.as_deref().map(files::real) == Some(files::real(file)) {
            return Err(Error::usage("--archive would replace the file of --since, which the far side needs first")
                .hint("give the update a name of its own"));
        }
        let read = || match file {
            _ if file.is_dir() => Self::parse(&files::read_at_most(&file.join(LIST), MAX_LIST_SIZE)?),
            _ if files::file_name(file).ends_with(".json") => Self::parse(&files::read_at_most(file, MAX_LIST_SIZE)?),
            _ => Self::of_tar(file),
        };
        let contents = read().context(|| format!("cannot read {}", file.display()));
        contents.map_err(|error| error.with_kind(ErrorKind::Usage).hint("give --since a file that --archive wrote"))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        text::from_versioned_json(bytes, FORMAT)
    }

    /// One that has no list is a whole mirror.
    fn of_tar(file: &Path) -> Result<Self> {
        let mut contents = Self::default();
        for entry in tar::Archive::new(fs::File::open(file)?).entries_with_seek()? {
            let entry = entry?;
            let path = text::join(entry.path()?.iter().skip(1).map(|part| part.display()), "/");
            if path == LIST {
                let mut bytes = Vec::new();
                entry.take(MAX_LIST_SIZE).read_to_end(&mut bytes)?;
                return Self::parse(&bytes);
            }
            if is_named_by_hash(&path) {
                contents.files.insert(path, None);
            }
        }
        if contents.files.is_empty() { Err(Error::usage("it holds no mirror")) } else { Ok(contents) }
    }
}

/// Returns the archive's size.
pub(super) fn pack(options: &Options, folder: &Path, file: &Path, before: Option<&Contents>) -> Result<u64> {
    if !options.to.is_registry()? {
        return Err(
            Error::usage(format!("{} is no mirror yet", folder.display())).hint("name the requests that it is for")
        );
    }
    let _lock = files::lock(&folder.join(".lock"), files::Access::Shared, || {}).ok();
    let paths = options.to.own_files(&Vec::from_iter(options.carry.iter().map(|path| files::file_name(path))))?;
    let mut contents = Contents { format: FORMAT, files: BTreeMap::new() };
    for path in &paths {
        let hash = if is_named_by_hash(path) { None } else { Some(files::hash(&folder.join(path))?.0) };
        contents.files.insert(path.clone(), hash);
    }
    let is_new = |path: &&String| before.is_none_or(|before| before.files.get(*path) != contents.files.get(*path));

    let mut tar = tar::Builder::new(files::temporary_in(files::parent(file))?);
    let top = PathBuf::from(files::file_name(&fs::canonicalize(folder)?));
    tar.append_dir(&top, folder)?;
    let list = serde_json::to_vec(&contents)?;
    let mut header = tar::Header::new_gnu();
    header.set_metadata(&fs::metadata(folder.join("root.json"))?);
    header.set_size(list.len() as u64);
    tar.append_data(&mut header, top.join(LIST), &list[..])?;
    let mut folders = BTreeSet::from([PathBuf::new()]);
    // Unpacked over an older mirror, it commits with its last file.
    for path in paths.iter().filter(is_new) {
        interrupt::check()?;
        let parents = Vec::from_iter(Path::new(path).ancestors().skip(1));
        for parent in parents.into_iter().rev().filter(|parent| folders.insert(parent.to_path_buf())) {
            tar.append_dir(top.join(parent), folder.join(parent))?;
        }
        tar.append_path_with_name(folder.join(path), top.join(path))?;
    }
    Ok(tar.into_inner()?.persist(file)?.metadata()?.len())
}
