//! Brings files into the cache. An archive passes through three threads, which decompress, hash and write.

use std::{
    io::{BufReader, Read, Seek, Write},
    path::Path,
    sync::mpsc::{self, Receiver, Sender, SyncSender},
};

use fs_err as fs;
use mlpkg_index::{Context, Hashing, RelativePath, Result, Sha256, text};
use mlpkg_inspect::archive::{self, Entry};
use mlpkg_system::{access, copy, files, interrupt, link::LARGE_SIZE, parallel};
use tempfile::TempPath;

use super::{
    Cache, CachedFile, Tree, batches, digests,
    soundness::{Hashed, put_seal},
};

const PIECE_SIZE: usize = 256 << 10;
const PIECES_IN_FLIGHT: usize = 16;
/// A large file goes to the disk in steps of this size while it is unpacked, as a commit must wait for that.
const FLUSH_STEP: u64 = 16 << 20;

type Visit<'a> = &'a mut dyn FnMut(RelativePath, Entry<'_>) -> Result<()>;

/// What one thread hands to the next.
enum Piece {
    /// A buffer, and how much of it is filled.
    Bytes(Vec<u8>, usize),
    EndOfFile,
}

/// An archive's files, which join the cache only through `Cache::keep`.
pub struct Unpacked {
    tree: Tree,
    written: Vec<(RelativePath, CachedFile, TempPath)>,
}

impl Cache {
    /// Unpacks an archive whose hash has been checked. `name` tells its format.
    pub fn unpack(&self, path: &Path, name: &str, hash: Sha256) -> Result<Tree> {
        let mut archive = BufReader::with_capacity(128 << 10, fs::File::open(path)?);
        let size = archive.get_ref().metadata()?.len();
        let failure = || format!("cannot unpack {name}");
        let unpacked = self.write_out(|visit| {
            // Java reads a jar as it is, and may well unpack it.
            if name.ends_with(".jar") {
                archive::check(name, &mut archive)?;
                archive.rewind()?;
                return visit(name.parse()?, Entry::File { size, executable: false, contents: &mut archive });
            }
            archive::walk(name, archive, visit)
        });
        self.keep(unpacked.context(failure)?, hash, size).context(failure)
    }

    /// Unpacks a `.tar.zst` whose hash is not known yet, up to `budget` bytes.
    pub fn unpack_stream(&self, stream: impl Read, budget: u64) -> Result<Unpacked> {
        self.write_out(|visit| archive::walk_stream(stream, budget, visit))
    }

    pub fn keep(&self, unpacked: Unpacked, archive: Sha256, archive_size: u64) -> Result<Tree> {
        let mut tree = Tree { archive, archive_size, ..unpacked.tree };
        for (path, file, temporary) in unpacked.written {
            self.admit(&file, temporary)?;
            tree.files.insert(path, file);
        }
        self.remember_tree(&tree).map(|()| tree)
    }

    fn write_out(&self, walk: impl FnOnce(Visit<'_>) -> Result<()>) -> Result<Unpacked> {
        let [(to_hash, unhashed), (to_write, unwritten)] = [(); 2].map(|()| mpsc::sync_channel(PIECES_IN_FLIGHT));
        let (give_back, buffers) = mpsc::channel();
        let (listed, (hashes, written)) = parallel::both(
            || decompress(walk, &buffers, to_hash),
            || parallel::both(|| self.hash_pieces(unhashed, to_write), || self.write(unwritten, &give_back)),
        );
        // Where writing failed, that is the cause of any other error.
        let written = written.context(|| format!("cannot write to {}", self.root.display()))?;
        let (tree, names) = listed?;
        let files = names.into_iter().zip(hashes?).zip(written);
        let written = files.map(|(((path, executable), (sha256, size)), temporary)| {
            (path, CachedFile { sha256, size, executable }, temporary)
        });
        Ok(Unpacked { tree, written: written.collect() })
    }

    fn hash_pieces(&self, pieces: Receiver<Piece>, to: SyncSender<Piece>) -> Result<Vec<(Sha256, u64)>> {
        let mut hashes = Vec::new();
        let mut digests = digests::start()?;
        for piece in pieces {
            match &piece {
                Piece::Bytes(buffer, count) => digests.write_all(&buffer[..*count])?,
                Piece::EndOfFile => hashes.push(self.conclude(std::mem::replace(&mut digests, digests::start()?))),
            }
            if to.send(piece).is_err() {
                break;
            }
        }
        Ok(hashes)
    }

    fn write(&self, pieces: Receiver<Piece>, give_back: &Sender<Vec<u8>>) -> Result<Vec<TempPath>> {
        let mut written = Vec::new();
        let mut open = None;
        let mut unflushed = 0..0;
        for piece in pieces {
            let mut file = open.take().map_or_else(|| files::temporary_in(self.scratch.path()), Ok)?;
            match piece {
                Piece::Bytes(buffer, count) => {
                    file.write_all(&buffer[..count])?;
                    unflushed.end += count as u64;
                    if unflushed.end - unflushed.start >= FLUSH_STEP {
                        files::start_flush(file.as_file(), unflushed.clone());
                        unflushed.start = unflushed.end;
                    }
                    open = Some(file);
                    let _ = give_back.send(buffer);
                }
                Piece::EndOfFile => {
                    written.push(file.into_temp_path());
                    unflushed = 0..0;
                }
            }
        }
        Ok(written)
    }

    /// A sound file is left in place, as environments may share it.
    fn admit(&self, file: &CachedFile, temporary: TempPath) -> Result<()> {
        if !self.is_sound(file) {
            let path = self.path_of(file);
            if file.size >= LARGE_SIZE {
                put_seal(fs::OpenOptions::new().write(true).open(&temporary)?.file(), &temporary)?;
            }
            let modified = fs::metadata(&temporary)?.modified()?;
            if !files::parent(&path).is_dir() {
                access::create_private_dir(files::parent(&path))?;
            }
            temporary.persist(path)?;
            self.note_hashed(file, Hashed { modified, is_free: cfg!(unix) });
        }
        Ok(())
    }

    /// Takes in an archive that another program has checked and unpacked on this file system. Its files are moved.
    pub(crate) fn adopt(&self, folder: &Path, archive: Sha256, archive_size: u64) -> Result<Tree> {
        let mut found = Vec::new();
        for entry in walkdir::WalkDir::new(folder) {
            let entry = entry?;
            if entry.file_type().is_file() {
                found.push((entry.metadata()?.len(), entry.into_path()));
            }
        }
        let take = |path: &Path| {
            let (sha256, size) = self.hash(path)?;
            let file = CachedFile { sha256, size, executable: copy::is_executable(path) };
            self.admit(&file, TempPath::try_from_path(path)?)?;
            let name = text::join(path.strip_prefix(folder)?.iter().map(|part| part.display()), "/");
            Ok((name.parse()?, file))
        };
        let taken = parallel::map(&batches(&found, |(size, _)| *size), |batch| {
            batch.iter().map(|(_, path)| take(path)).collect::<Result<Vec<_>>>()
        })?;
        let tree = Tree { archive, archive_size, files: taken.into_iter().flatten().collect(), ..Tree::empty() };
        self.remember_tree(&tree)?;
        Ok(tree)
    }

    /// Stores the files under `folder`, following links.
    pub fn store_folder(&self, folder: &Path) -> Result<Tree> {
        let mut tree = Tree::empty();
        for entry in walkdir::WalkDir::new(folder).follow_links(true) {
            let entry = match entry {
                Err(error) if error.path().is_some_and(Path::is_symlink) => continue,
                other => other?,
            };
            if entry.file_type().is_file() {
                let path = text::join(entry.path().strip_prefix(folder)?.iter().map(|part| part.display()), "/");
                let file = self.store(&mut fs::File::open(entry.path())?, copy::is_executable(entry.path()))?;
                tree.files.insert(path.parse()?, file);
            }
        }
        Ok(tree)
    }

    pub fn store_text(&self, text: impl AsRef<[u8]>) -> Result<CachedFile> {
        self.store(&mut text.as_ref(), false)
    }

    pub fn store(&self, contents: &mut dyn Read, executable: bool) -> Result<CachedFile> {
        let mut temporary = files::temporary_in(self.scratch.path())?;
        let mut hashing = Hashing::new(&mut temporary);
        interrupt::copy(contents, &mut hashing, |_| {})?;
        let (sha256, size) = hashing.finish();
        let file = CachedFile { sha256, size, executable };
        self.admit(&file, temporary.into_temp_path()).map(|()| file)
    }
}

/// Returns the folders and links, and in their order each file's path and whether it is executable.
fn decompress(
    walk: impl FnOnce(Visit<'_>) -> Result<()>,
    buffers: &Receiver<Vec<u8>>,
    to: SyncSender<Piece>,
) -> Result<(Tree, Vec<(RelativePath, bool)>)> {
    let mut tree = Tree::empty();
    let mut names = Vec::new();
    let mut spare = None;
    walk(&mut |path, entry| {
        match entry {
            Entry::Folder => tree.folders.push(path),
            Entry::Link(target) => _ = tree.links.insert(path, target),
            Entry::File { executable, contents, .. } => loop {
                interrupt::check()?;
                let mut buffer =
                    spare.take().or_else(|| buffers.try_recv().ok()).unwrap_or_else(|| vec![0; PIECE_SIZE]);
                let count = fill(&mut buffer, contents)?;
                if count == 0 {
                    spare = Some(buffer);
                    names.push((path, executable));
                    break to.send(Piece::EndOfFile)?;
                }
                to.send(Piece::Bytes(buffer, count))?;
            },
        }
        Ok(())
    })?;
    Ok((tree, names))
}

/// Reads until `buffer` is full or `from` ends.
fn fill(buffer: &mut [u8], from: &mut dyn Read) -> Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match from.read(&mut buffer[filled..])? {
            0 => break,
            count => filled += count,
        }
    }
    Ok(filled)
}
