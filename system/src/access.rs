//! Who else may read or change a file. Windows keeps a user's directories private by itself.

use std::{fs::Metadata, io::Write, path::Path};

use mlpkg_index::{Context, Error, Result};

#[cfg(unix)]
const STICKY: u32 = 0o1000;

/// This user's number, or 0 where there are none.
pub fn user() -> u32 {
    #[cfg(unix)]
    return rustix::process::geteuid().as_raw();
    #[cfg(not(unix))]
    0
}

/// The owner and the permission bits.
fn rights(metadata: &Metadata) -> (u32, u32) {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        (metadata.uid(), metadata.mode() & 0o7777)
    }
    #[cfg(not(unix))]
    (0, if metadata.permissions().readonly() { 0o500 } else { 0o700 })
}

pub fn mode(metadata: &Metadata) -> u32 {
    rights(metadata).1
}

pub fn is_own(metadata: &Metadata) -> bool {
    rights(metadata).0 == user()
}

/// Whether this user alone, and root, can change it.
pub fn is_guarded(metadata: &Metadata) -> bool {
    is_own(metadata) && mode(metadata) & 0o022 == 0
}

/// Whether the owner of `keeper` alone, and root, can change it.
pub fn is_guarded_like(metadata: &Metadata, keeper: &Metadata) -> bool {
    rights(metadata).0 == rights(keeper).0 && mode(metadata) & 0o022 == 0
}

/// Whether only its owner can swap the entries of this directory.
pub fn keeps_entries(directory: &Metadata) -> bool {
    mode(directory) & 0o022 == 0
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    #[cfg(unix)]
    fs_err::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
    #[cfg(not(unix))]
    let _ = (path, mode);
    Ok(())
}

/// Makes a directory, and its missing parents, that only this user can enter.
pub fn create_private_dir(path: &Path) -> Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).context(|| format!("cannot make {}", path.display()))
}

/// Writes a file that only this user can read, at no moment with a wider mode.
pub fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(contents.as_ref())?;
        file.persist(path)?;
        Ok::<_, Error>(())
    };
    write().context(|| format!("cannot write {}", path.display()))
}

/// Sees to it that no other user can swap this user's entries in `directory`, as in `/tmp`. False where that cannot be.
pub fn guard_entries(directory: &Path) -> Result<bool> {
    #[cfg(unix)]
    {
        let (owner, mode) = rights(&fs_err::metadata(directory)?);
        if owner != user() && owner != 0 {
            return Ok(false);
        }
        if mode & 0o022 != 0 && mode & STICKY == 0 {
            return Ok(set_mode(directory, mode | STICKY).is_ok());
        }
    }
    #[cfg(not(unix))]
    let _ = directory;
    Ok(true)
}
