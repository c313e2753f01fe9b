//! Walks the entries of a wheel, jar, tarball or conda package, refusing any that is unsafe to unpack.

mod names;
mod streams;

use std::{
    cell::Cell,
    io::{self, Read, Seek, SeekFrom},
    rc::Rc,
};

use mlpkg_index::{Context, Error, RelativePath, Result};
use names::{MAX_ENTRIES, MAX_PATH_LENGTH, Names, link_target};
use streams::{Exactly, Rationed};
use zip::ZipArchive;

/// Real archives unpack to less than ten times their size.
const MAX_RATIO: u64 = 200;
const ALWAYS_ALLOWED_SIZE: u64 = 1 << 30;
/// Both are held in memory whole.
const MAX_ZIP_LISTING_SIZE: u64 = 24 << 20;
const MAX_TAR_HEADER_SIZE: u64 = 1 << 20;
/// The bits of a Unix mode that tell a file's kind, and the kinds that an archive may hold.
const KIND: u32 = 0o170_000;
const PLAIN_KINDS: [u32; 3] = [0, 0o100_000, 0o040_000];
const LINK_KIND: u32 = 0o120_000;

pub enum Entry<'a> {
    File {
        size: u64,
        executable: bool,
        contents: &'a mut dyn Read,
    },
    /// A symbolic or hard link, with its target given from the archive's top.
    Link(RelativePath),
    Folder,
}

/// Calls `visit` for each file, link and folder. `name` tells the format.
pub fn walk(
    name: &str,
    mut file: impl Read + Seek,
    visit: impl FnMut(RelativePath, Entry<'_>) -> Result<()>,
) -> Result<()> {
    let mut walker = Walker { visit, names: Names::default(), budget: size_budget(&mut file)? };
    match name.rsplit('.').next().unwrap_or_default() {
        "whl" | "zip" | "jar" => walker.zip(open_zip(file)?),
        "zst" => walker.tar(streams::zstd(file)?),
        "gz" | "tgz" => walker.tar(flate2::read::MultiGzDecoder::new(file)),
        "bz2" => walker.tar(bzip2::read::MultiBzDecoder::new(file)),
        "xz" => walker.tar(streams::xz(file)),
        "tar" => walker.tar(file),
        "conda" => {
            let mut zip = open_zip(file)?;
            for index in 0..zip.len() {
                let member = zip.by_index(index)?;
                if member.name()?.ends_with(".tar.zst") {
                    walker.tar(streams::zstd(member)?)?;
                }
            }
            Ok(())
        }
        _ => Err(Error::failed("it is not a wheel, zip, conda package or tar, plain or in zstd, gzip, bzip2 or xz")),
    }
}

/// As `walk`, for a `.tar.zst` that is still arriving. It fails past `budget` bytes of files.
pub fn walk_stream(
    stream: impl Read,
    budget: u64,
    visit: impl FnMut(RelativePath, Entry<'_>) -> Result<()>,
) -> Result<()> {
    Walker { visit, names: Names::default(), budget }.tar(streams::zstd(stream)?)
}

fn size_budget(file: &mut impl Seek) -> Result<u64> {
    let size = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    Ok(size.saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED_SIZE))
}

fn too_large() -> Error {
    Error::failed(format!("it unpacks to more than {MAX_RATIO} times its size"))
}

fn special(path: &str) -> Error {
    Error::failed(format!("{path} is a device or other special file"))
}

/// The count in a zip64 end record, for which the `zip` crate would reserve memory at once. Other zips have few.
fn declared_entries(file: &mut (impl Read + Seek)) -> Result<u64> {
    const ENDS_AND_COMMENT: u64 = 66 << 10;
    let size = file.seek(SeekFrom::End(0))?;
    let mut end = Vec::new();
    file.seek(SeekFrom::Start(size.saturating_sub(ENDS_AND_COMMENT)))?;
    file.read_to_end(&mut end).and_then(|_| file.rewind())?;
    let record = end.windows(40).rfind(|record| record.starts_with(b"PK\x06\x06,\0\0\0\0\0\0\0"));
    Ok(record.and_then(<[u8]>::last_chunk).map_or(0, |count| u64::from_le_bytes(*count)))
}

pub(crate) fn open_zip<R: Read + Seek>(mut file: R) -> Result<ZipArchive<Rationed<R>>> {
    let budget = size_budget(&mut file)?;
    let left = Rc::new(Cell::new(MAX_ZIP_LISTING_SIZE));
    if declared_entries(&mut file)? > MAX_ENTRIES as u64 {
        return Err(names::too_many());
    }
    let zip = ZipArchive::new(Rationed { stream: file, left: left.clone() });
    if left.replace(u64::MAX) == 0 {
        let limit = MAX_ZIP_LISTING_SIZE >> 20;
        return Err(Error::failed(format!("it is no zip file, or its list of files is larger than {limit} MB")));
    }
    let zip = zip?;
    if zip.len() > MAX_ENTRIES {
        return Err(names::too_many());
    }
    if zip.decompressed_size().is_some_and(|size| size > u128::from(budget)) {
        return Err(too_large());
    }
    Ok(zip)
}

/// The sum of the sizes that a wheel declares for its files.
pub fn declared_size(zip: impl Read + Seek) -> Result<u64> {
    Ok(open_zip(zip)?.decompressed_size().map_or(Ok(u64::MAX), u64::try_from)?)
}

struct Walker<V> {
    visit: V,
    names: Names,
    budget: u64,
}

impl<V: FnMut(RelativePath, Entry<'_>) -> Result<()>> Walker<V> {
    fn zip(&mut self, mut zip: ZipArchive<impl Read + Seek>) -> Result<()> {
        for index in 0..zip.len() {
            let mut member = zip.by_index(index)?;
            let name = member.name()?.into_owned();
            let size = member.size();
            let mode = member.unix_mode().unwrap_or(0);
            if member.is_dir() {
                self.folder(&name)?;
            } else if mode & KIND == LINK_KIND {
                let mut target = String::new();
                member.by_ref().take(MAX_PATH_LENGTH as u64).read_to_string(&mut target)?;
                link_target(&name, &name, &target)?;
                // As in pip, it becomes a plain file.
                self.file(&name, size, mode, target.as_bytes())?;
            } else if PLAIN_KINDS.contains(&(mode & KIND)) {
                self.file(&name, size, mode, member)?;
            } else {
                return Err(special(&name));
            }
        }
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        let left = Rc::new(Cell::new(MAX_TAR_HEADER_SIZE));
        for entry in tar::Archive::new(Rationed { stream, left: left.clone() }).entries()? {
            if left.replace(MAX_TAR_HEADER_SIZE) == 0 {
                return Err(Error::failed(format!("a header is larger than {} MB", MAX_TAR_HEADER_SIZE >> 20)));
            }
            let entry = entry?;
            let kind = entry.header().entry_type();
            let name = String::from_utf8(entry.path_bytes().into_owned())?;
            if kind.is_pax_global_extensions() {
                self.folder("")?;
            } else if kind.is_dir() {
                self.folder(&name)?;
            } else if kind.is_file() {
                left.set(MAX_TAR_HEADER_SIZE.saturating_add(entry.size()));
                self.file(&name, entry.size(), entry.header().mode()?, entry)?;
            } else if let Some(target) = entry.link_name_bytes().filter(|_| kind.is_symlink() || kind.is_hard_link()) {
                let target = str::from_utf8(&target)?;
                let path = self.names.leaf(&name, target.len())?;
                let target = link_target(&name, if kind.is_symlink() { path.as_str() } else { "" }, target)?;
                self.emit(path, Entry::Link(target))?;
            } else {
                return Err(special(&name));
            }
        }
        Ok(())
    }

    fn folder(&mut self, name: &str) -> Result<()> {
        self.names.folder(name)?.map_or(Ok(()), |path| self.emit(path, Entry::Folder))
    }

    fn file(&mut self, name: &str, size: u64, mode: u32, stream: impl Read) -> Result<()> {
        let path = self.names.leaf(name, 0)?;
        self.budget = self.budget.checked_sub(size).ok_or_else(too_large)?;
        let contents = &mut Exactly { stream, left: size };
        self.emit(path, Entry::File { size, executable: mode & 0o111 != 0, contents })
    }

    fn emit(&mut self, path: RelativePath, entry: Entry<'_>) -> Result<()> {
        (self.visit)(path.clone(), entry).context(|| format!("at {path}"))
    }
}

/// Fails where unpacking would, for an archive that is installed whole.
pub fn check(name: &str, file: impl Read + Seek) -> Result<()> {
    walk(name, file, |_, entry| match entry {
        Entry::File { contents, .. } => Ok(io::copy(contents, &mut io::sink()).map(drop)?),
        Entry::Link(_) | Entry::Folder => Ok(()),
    })
}
