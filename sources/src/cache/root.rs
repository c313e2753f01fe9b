//! Which directory a run takes for its cache. It is one user's alone, as what it holds is past the signatures.

use std::path::{Path, PathBuf};

use fs_err as fs;
use mlpkg_index::{Error, Result};
use mlpkg_system::{Reporter, access, files, owned};

use super::Area;

/// The version of the layout. Another version's directory is left alone.
const LAYOUT: &str = "v1";
pub(super) const LOCK: &str = "lock";
/// The standard mark that tells backup tools, and `--from`, to pass the directory over. It also shows who made it.
const TAG: &str = "CACHEDIR.TAG";
const TAG_TEXT: &str = "Signature: 8a477f597d28d172789f06886806bc55\n";

fn is_usable(root: &Path) -> bool {
    owned::is_claimable(root, &root.join(TAG))
}

/// This user's directory in `folder`, which other users and programs may have theirs in. It need not exist yet.
pub(super) fn locate(folder: &Path) -> PathBuf {
    let usual = folder.join(LAYOUT);
    let apart = folder.join(format!("{LAYOUT}-{}", access::user()));
    if is_usable(&usual) && !apart.join(TAG).exists() { usual } else { apart }
}

/// Makes `root` if need be, and closes it to other users.
pub(super) fn claim(root: &Path) -> Result<()> {
    access::create_private_dir(root)?;
    mark(root)?;
    access::set_mode(root, 0o700)
}

pub(super) fn mark(root: &Path) -> Result<()> {
    owned::claim(root, &root.join(TAG), TAG_TEXT)
}

/// The parts that another user could have written to.
fn exposed(root: &Path) -> Vec<PathBuf> {
    let is_exposed = |path: &PathBuf| {
        path.symlink_metadata().is_ok_and(|link| !access::is_own(&link))
            || path.metadata().is_ok_and(|found| !access::is_guarded(&found))
    };
    // conda opens its own directory to the group, behind the closed root.
    let areas = Area::ALL.into_iter().filter(|area| *area != Area::Conda).map(|area| root.join(area.name()));
    areas.chain([root.to_owned()]).filter(is_exposed).collect()
}

/// The directory, or why it cannot be trusted. `empty` is for one that others could have written to.
pub(super) fn open(
    folder: &Path,
    empty: fn(&Path) -> Result<()>,
    reporter: &dyn Reporter,
) -> Result<Result<PathBuf, String>> {
    fs::create_dir_all(folder)?;
    if !access::guard_entries(folder)? {
        return Ok(Err(format!("another user can swap what lies in {}", folder.display())));
    }
    let root = locate(folder);
    let found = exposed(&root);
    claim(&root)?;
    let Some(first) = found.first() else { return Ok(Ok(root)) };
    let why = format!("other users could write to {}", first.display());
    let start_anew = || {
        let _lock = files::try_lock(&root.join(LOCK)).ok_or_else(|| Error::failed("it is in use"))?;
        empty(&root)?;
        for path in exposed(&root) {
            let is_own = !path.is_symlink() && access::is_own(&fs::metadata(&path)?);
            if is_own { access::set_mode(&path, 0o700)? } else { owned::remove(&path)? }
        }
        Ok::<_, Error>(())
    };
    // Some file systems keep no modes.
    if start_anew().is_err() || !exposed(&root).is_empty() {
        return Ok(Err(why));
    }
    reporter.warn(&format!("{why}, so the cache was emptied and closed to them"));
    Ok(Ok(root))
}
