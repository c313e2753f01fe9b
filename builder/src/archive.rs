//! Writes a folder as a wheel or as a `.tar.zst`. The same files give the same bytes.

use std::{io::Write, path::Path};

use fs_err as fs;
use mlpkg_environment::python::record::spell_hash;
use mlpkg_index::{Hashing, Result, text};
use mlpkg_system::{copy, interrupt};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::layout::{self, INFO};

const ZSTD_LEVEL: i32 = 3;

fn name_within(root: &Path, path: &Path) -> Result<String> {
    Ok(text::join(path.strip_prefix(root)?.iter().map(|part| part.display()), "/"))
}

/// `level` is deflate's.
pub fn write_wheel(root: &Path, stem: &str, level: Option<i64>, to: impl Write + std::io::Seek) -> Result<()> {
    let mut zip = ZipWriter::new(to);
    let mut record = csv::Writer::from_writer(Vec::new());
    for entry in layout::entries(root)? {
        let mut name = name_within(root, entry.path())?;
        // The two folders that a wheel names after its version.
        if let Some((top, rest)) = name.split_once('/')
            && let Some(kind) = [INFO, ".data"].into_iter().find(|kind| top.ends_with(kind))
        {
            name = format!("{stem}{kind}/{rest}");
        }
        let options = SimpleFileOptions::default()
            .compression_level(level)
            .unix_permissions(if copy::is_executable(entry.path()) { 0o755 } else { 0o644 })
            .large_file(entry.metadata()?.len() > u64::from(u32::MAX / 2));
        zip.start_file(&name, options)?;
        let mut hashing = Hashing::new(&mut zip);
        interrupt::copy(fs::File::open(entry.path())?, &mut hashing, |_| {})?;
        let (hash, size) = hashing.finish();
        record.write_record([name, spell_hash(hash), size.to_string()])?;
    }
    let name = format!("{stem}{INFO}/RECORD");
    record.write_record([&name, "", ""])?;
    zip.start_file(name, SimpleFileOptions::default())?;
    zip.write_all(&record.into_inner()?)?;
    Ok(zip.finish()?.flush()?)
}

pub fn write_tar(root: &Path, to: impl Write) -> Result<()> {
    let mut tar = tar::Builder::new(zstd::Encoder::new(to, ZSTD_LEVEL)?);
    tar.mode(tar::HeaderMode::Deterministic);
    tar.follow_symlinks(false);
    tar.sparse(false);
    for entry in layout::entries(root)? {
        interrupt::check()?;
        tar.append_path_with_name(entry.path(), name_within(root, entry.path())?)?;
    }
    tar.into_inner()?.finish()?;
    Ok(())
}
