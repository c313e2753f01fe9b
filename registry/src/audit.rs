//! `registry check`: every signature and every hash.

use jiff::{SignedDuration, Timestamp};
use mlpkg_index::{Artifact, Context, Error, ErrorKind, Result, hint};
use mlpkg_system::{files, parallel};
use serde::Serialize;
use sigstore_tuf::TrustedMetadataSet;

use crate::{Location, Registry, layout, roots::RootSummary};

#[derive(Debug, Serialize)]
pub struct Fault {
    /// `missing-blob`, `changed-blob`, `missing-root`, `changed-root`, `expired` or `exposed-key`.
    pub kind: &'static str,
    pub detail: String,
}

#[derive(Debug, Serialize)]
pub struct Checked {
    pub root: RootSummary,
    pub expires: Timestamp,
    pub packages: usize,
    pub blobs: usize,
    pub bytes: u64,
    pub faults: Vec<Fault>,
    pub warnings: Vec<String>,
}

/// The root that a registry gives for itself. Checked against it, a registry is whole, but may be anyone's.
pub fn own_root(location: &Location) -> Result<Vec<u8>> {
    let root = location.read(layout::ROOT, layout::MAX_ROOT_SIZE)?;
    root.ok_or_else(|| {
        Error::failed(format!("{location} is not a registry: it has no {}", layout::ROOT))
            .hint(format!("`{}` tells how to make one", hint::Command::help("registry init")))
    })
}

/// A bad signature is an error, as nothing behind it can be read. Open `registry` with no memory and no regard to expiry.
pub fn check(registry: &mut Registry, warn_until: Timestamp) -> Result<Checked> {
    registry.documents()?;
    let contents = registry.contents()?;
    let location = registry.location();
    let expires = registry.expires();
    let (blobs, left_out): (Vec<_>, Vec<_>) =
        contents.blobs().into_values().partition(|blob| registry.holds(blob.sha256));
    let mut faults: Vec<Fault> =
        parallel::map(&blobs, |blob| check_blob(location, blob))?.into_iter().flatten().collect();
    faults.extend(check_old_roots(location, registry.trusted().root().version)?);
    let signed =
        |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).ok().map(|mut root| root["signed"].take());
    if location.read(layout::ROOT, layout::MAX_ROOT_SIZE)?.and_then(|bytes| signed(&bytes)) != signed(registry.root()) {
        let refresh = hint::Command::help("registry refresh");
        let detail = format!("its {} is not its newest root; refresh it, as `{refresh}` tells", layout::ROOT);
        faults.push(Fault { kind: "changed-root", detail });
    }
    if let Ok(store) = location.store() {
        let keys = store.list("")?.into_iter().filter(|file| file.path.ends_with(".key"));
        faults.extend(keys.map(|file| Fault {
            kind: "exposed-key",
            detail: format!("{} is served with the registry; revoke that key", file.path),
        }));
    }

    let root = RootSummary::of(registry.trusted().root());
    let now = Timestamp::now();
    let mut warnings = Vec::new();
    warnings.extend(
        (!left_out.is_empty()).then(|| {
            format!("it says that it is a filtered copy, without {} of the files in its index", left_out.len())
        }),
    );
    let cure = hint::Command::help(if root.expires == expires { "registry rotate" } else { "registry refresh" });
    let when = expires.strftime("%Y-%m-%d %H:%M UTC");
    if expires <= now {
        faults.push(Fault {
            kind: "expired",
            detail: format!("it expired on {when}; `{cure}` tells how to sign it again"),
        });
    } else if expires <= warn_until {
        warnings.push(format!("it expires on {when}; `{cure}` tells how to sign it again"));
    }
    // A root key that is kept offline takes longer to get at.
    if root.expires > expires && root.expires <= now + SignedDuration::from_hours(365 * 24) {
        warnings.push(format!(
            "its root expires on {}; `{}` tells how to renew it",
            root.expires.strftime("%Y-%m-%d"),
            hint::Command::help("registry rotate")
        ));
    }
    let bytes = blobs.iter().fold(0, |sum: u64, blob| sum.saturating_add(blob.size));
    Ok(Checked { root, expires, packages: contents.packages.len(), blobs: blobs.len(), bytes, faults, warnings })
}

fn check_blob(location: &Location, blob: &Artifact) -> Result<Option<Fault>> {
    let path = layout::blob(blob.sha256);
    let hashed = match location {
        Location::Folder(folder) => files::hash(&folder.join(&path)),
        _ => {
            let copy = tempfile::NamedTempFile::new()?;
            location.download(&path, copy.path(), blob.size, &|_| {}).and_then(|()| files::hash(copy.path()))
        }
    };
    Ok(match hashed {
        Ok((hash, _)) if hash == blob.sha256 => None,
        Ok(_) => Some(Fault { kind: "changed-blob", detail: format!("{path}, which is {}, was changed", blob.file) }),
        Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
        Err(error) => Some(Fault { kind: "missing-blob", detail: format!("{} cannot be read: {error}", blob.file) }),
    })
}

/// A client that is some roots behind must find each one on its way.
fn check_old_roots(location: &Location, newest: u64) -> Result<Option<Fault>> {
    let mut chain: Option<TrustedMetadataSet> = None;
    for path in (1..=newest).map(|version| layout::versioned("root", version)) {
        let followed = match (location.read(&path, layout::MAX_ROOT_SIZE)?, &mut chain) {
            // A registry made with keys that had been rotated starts at a later root.
            (None, None) => continue,
            (None, Some(_)) => {
                return Ok(Some(Fault {
                    kind: "missing-root",
                    detail: format!("{path} is missing, so clients on an older root cannot catch up"),
                }));
            }
            (Some(bytes), Some(chain)) => chain.update_root(&bytes),
            (Some(bytes), first) => TrustedMetadataSet::from_root(&bytes).map(|set| *first = Some(set)),
        };
        followed
            .context(|| format!("{path} is not validly signed"))
            .map_err(|error| error.with_kind(ErrorKind::Untrusted))?;
    }
    Ok(None)
}
