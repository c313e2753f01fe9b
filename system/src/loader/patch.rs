//! Changes where an ELF file looks for its libraries.

use std::{
    io::{Seek, SeekFrom, Write},
    path::Path,
};

use fs_err as fs;
use mlpkg_index::{Context, Error, Result};
use mlpkg_inspect::Elf;

/// Overwrites the search path where it stands. False if the file has none, or one too short.
pub fn write_search_path(path: &Path, elf: &Elf, list: &str) -> Result<bool> {
    let Some(slot) = elf.search_path_slot.filter(|slot| list.len() <= slot.length) else { return Ok(false) };
    let write = || {
        let mut file = fs::OpenOptions::new().write(true).open(path)?;
        // The old text's tail stays, as the linker may have made it another string's too.
        file.seek(SeekFrom::Start(slot.text_at))?;
        file.write_all(format!("{list}\0").as_bytes())?;
        // RPATH and not RUNPATH: it outranks LD_LIBRARY_PATH, and the libraries brought in inherit it.
        file.seek(SeekFrom::Start(slot.tag_at))?;
        file.write_all(&[Elf::RPATH_TAG])?;
        Ok::<_, Error>(true)
    };
    write().context(|| format!("cannot set the search path of {}", path.display()))
}
