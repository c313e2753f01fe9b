//! Where builds and their tools lie, so that `cache clean` knows them.

use std::{
    env,
    path::{Path, PathBuf},
};

use mlpkg_index::{Result, Sha256};
use mlpkg_system::{
    access,
    files::{self, env_path, file_name},
    owned,
};

/// How many digits of a key name a directory.
const KEY_LENGTH: usize = 12;

/// In a tool's directory, once it is whole.
pub const COMPLETE: &str = ".mlpkg-complete";

pub fn short(key: Sha256) -> String {
    key.to_string()[..KEY_LENGTH].to_owned()
}

/// Where builds run for a cache whose own path is not plain.
pub fn plain_root(cache: &Path) -> PathBuf {
    env::temp_dir().join(format!("mlpkg-build-{}", short(Sha256::of(cache.as_os_str().as_encoded_bytes()))))
}

/// The directories of builds that lie outside the cache in `cache`.
pub fn roots_apart(cache: &Path) -> Vec<PathBuf> {
    let private = Some(plain_root(cache))
        .filter(|folder| folder.symlink_metadata().is_ok_and(|found| access::is_guarded(&found)));
    private.into_iter().chain(env_path("MLPKG_BUILD_DIR")).collect()
}

/// Whether `name` is one that `short` gives.
pub fn is_key(name: &str) -> bool {
    name.len() == KEY_LENGTH && name.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// A build's directory and its lock.
pub fn place_of(root: &Path, key: &str) -> (PathBuf, PathBuf) {
    (root.join("work").join(key), root.join("locks").join(key))
}

/// Each build and each tool under `root`, with its lock. That is made first, so it shows that mlpkg made the directory.
pub fn directories(root: &Path) -> Vec<(PathBuf, PathBuf)> {
    let locks = |folder: &str| {
        let entries = root.join(folder).read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.metadata().is_ok_and(|found| found.is_file() && found.len() == 0))
            .map(|entry| entry.path())
    };
    let builds = locks("locks").map(|lock| place_of(root, file_name(&lock)));
    let tools =
        locks("tools").filter(|lock| file_name(lock).ends_with(".lock")).map(|lock| (lock.with_extension(""), lock));
    builds.chain(tools).filter(|(directory, _)| is_key(file_name(directory))).collect()
}

/// One build or tool, whose lock the caller holds.
pub(super) fn remove(directory: &Path, lock: &Path) -> Result<()> {
    if !owned::is_claimable(directory, lock) {
        return Ok(());
    }
    owned::claim(directory, lock, "")?;
    // The markers go first, so that a half-removed directory is never taken for a whole one.
    for part in [directory.join("done"), directory.join(COMPLETE), directory.to_owned()] {
        owned::remove(&part)?;
    }
    owned::remove_if(lock, |_| Ok(true)).map(drop)
}

/// Removes the builds and tools under `root`, unless a run with another cache is at work there.
pub fn clean(root: &Path) -> Result<()> {
    let found = directories(root);
    let Some(_locks) = found.iter().map(|(_, lock)| files::try_lock(lock)).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    for (directory, lock) in &found {
        remove(directory, lock)?;
    }
    for (directory, lock) in &found {
        let _ = (std::fs::remove_dir(files::parent(directory)), std::fs::remove_dir(files::parent(lock)));
    }
    Ok(())
}
