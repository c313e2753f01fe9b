//! Walks the entries of a wheel, tarball or conda package, refusing any that is unsafe to unpack.

use std::{
    collections::HashSet,
    io::{self, Read, Seek, SeekFrom},
};

use mlpkg_index::{Context, Error, RelativePath, Result};
use zip::ZipArchive;

const MAX_ENTRIES: usize = 500_000;
/// Real archives unpack to less than ten times their size.
const MAX_RATIO: u64 = 200;
const ALWAYS_ALLOWED_SIZE: u64 = 1 << 30;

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
    let mut walker = Walker { visit, seen: HashSet::new(), budget: size_budget(&mut file)? };
    match name.rsplit('.').next().unwrap_or_default() {
        "whl" | "zip" | "jar" => walker.zip(open_zip(file)?),
        "zst" => walker.tar(zstd::Decoder::new(file)?),
        "gz" | "tgz" => walker.tar(flate2::read::MultiGzDecoder::new(file)),
        "bz2" => walker.tar(bzip2::read::MultiBzDecoder::new(file)),
        "xz" => walker.tar(lzma_rust2::XzReader::new(file, true)),
        "tar" => walker.tar(file),
        "conda" => {
            let mut zip = open_zip(file)?;
            for index in 0..zip.len() {
                let member = zip.by_index(index)?;
                if member.name()?.ends_with(".tar.zst") {
                    walker.tar(zstd::Decoder::new(member)?)?;
                }
            }
            Ok(())
        }
        _ => Err(Error::failed("it is not a wheel, zip, conda package or tar, plain or in zstd, gzip, bzip2 or xz")),
    }
}

fn size_budget(file: &mut impl Seek) -> Result<u64> {
    let size = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    Ok(size.saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED_SIZE))
}

fn too_large() -> Error {
    Error::failed(format!("it unpacks to more than {MAX_RATIO} times its size"))
}

fn too_many() -> Error {
    Error::failed(format!("it has more than {MAX_ENTRIES} entries"))
}

pub(crate) fn open_zip<R: Read + Seek>(mut file: R) -> Result<ZipArchive<R>> {
    let budget = size_budget(&mut file)?;
    let zip = ZipArchive::new(file)?;
    if zip.len() > MAX_ENTRIES {
        return Err(too_many());
    }
    if zip.decompressed_size().is_some_and(|size| size > u128::from(budget)) {
        return Err(too_large());
    }
    Ok(zip)
}

struct Walker<V> {
    visit: V,
    seen: HashSet<RelativePath>,
    budget: u64,
}

impl<V: FnMut(RelativePath, Entry<'_>) -> Result<()>> Walker<V> {
    fn zip(&mut self, mut zip: ZipArchive<impl Read + Seek>) -> Result<()> {
        for index in 0..zip.len() {
            let member = zip.by_index(index)?;
            if member.is_dir() {
                self.folder(&member.name()?)?;
            } else {
                // As in pip, a link in a zip becomes a plain file.
                let (path, size, mode) = (member.name()?.parse()?, member.size(), member.unix_mode().unwrap_or(0));
                self.file(path, size, mode, member)?;
            }
        }
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        for entry in tar::Archive::new(stream).entries()? {
            let entry = entry?;
            let kind = entry.header().entry_type();
            if kind.is_dir() {
                self.folder(str::from_utf8(&entry.path_bytes())?)?;
            }
            if kind.is_dir() || kind.is_pax_global_extensions() {
                continue;
            }
            let path: RelativePath = str::from_utf8(&entry.path_bytes())?.parse()?;
            if kind.is_file() {
                self.file(path, entry.size(), entry.header().mode()?, entry)?;
            } else if let Some(target) = entry.link_name_bytes().filter(|_| kind.is_symlink() || kind.is_hard_link()) {
                let from = if kind.is_symlink() { path.as_str() } else { "" };
                let target = link_target(from, str::from_utf8(&target)?)
                    .context(|| format!("{path} is a link that leads outside"))?;
                self.emit(path, Entry::Link(target))?;
            } else {
                return Err(Error::failed(format!("{path} is a device or other special file")));
            }
        }
        Ok(())
    }

    /// Archives list their own top as `./`, and some list a folder twice.
    fn folder(&mut self, name: &str) -> Result<()> {
        let path = name.parse().ok().filter(|path| !self.seen.contains(path));
        path.map_or(Ok(()), |path| self.emit(path, Entry::Folder))
    }

    fn file(&mut self, path: RelativePath, size: u64, mode: u32, stream: impl Read) -> Result<()> {
        self.budget = self.budget.checked_sub(size).ok_or_else(too_large)?;
        let contents = &mut Exactly { stream, left: size };
        self.emit(path, Entry::File { size, executable: mode & 0o111 != 0, contents })
    }

    fn emit(&mut self, path: RelativePath, entry: Entry<'_>) -> Result<()> {
        if self.seen.len() == MAX_ENTRIES {
            return Err(too_many());
        }
        if !self.seen.insert(path.clone()) {
            return Err(Error::failed(format!("it holds {path} twice")));
        }
        (self.visit)(path.clone(), entry).context(|| format!("at {path}"))
    }
}

fn link_target(link: &str, target: &str) -> Result<RelativePath> {
    let mut parts: Vec<&str> = link.split('/').collect();
    parts.pop();
    for part in target.split('/').filter(|part| *part != ".") {
        if target.starts_with('/') || (part == ".." && parts.pop().is_none()) {
            return Err(Error::failed(format!("its target is {target}")));
        }
        parts.extend((part != "..").then_some(part));
    }
    parts.join("/").parse()
}

/// Fails if the stream is longer or shorter than its header declared.
struct Exactly<R> {
    stream: R,
    left: u64,
}

impl<R: Read> Read for Exactly<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        match self.left.checked_sub(count as u64) {
            Some(left) if count > 0 || left == 0 || buffer.is_empty() => self.left = left,
            _ => return Err(io::Error::other("the entry's size is not the declared one")),
        }
        Ok(count)
    }
}
