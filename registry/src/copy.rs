//! Copies a registry's index byte for byte, so that its signatures still hold and no key is needed.

use std::collections::BTreeSet;

use mlpkg_index::{Context, Error, Result, Sha256, text};
use mlpkg_system::parallel;
use serde::{Deserialize, Serialize};
use sigstore_tuf::{Metadata, Timestamp};

use crate::{Location, Registry, layout};

#[derive(Serialize, Deserialize)]
struct Partial {
    format: u32,
    blobs: BTreeSet<Sha256>,
}

/// For a filtered copy: the blobs that it says it has.
pub(crate) fn carried(location: &Location) -> Result<Option<BTreeSet<Sha256>>> {
    let parse = |bytes: Vec<u8>| {
        text::from_versioned_json::<Partial>(&bytes, layout::FORMAT)
            .context(|| format!("cannot read {}", layout::PARTIAL))
    };
    Ok(location.read(layout::PARTIAL, layout::MAX_DOCUMENT_SIZE)?.map(parse).transpose()?.map(|partial| partial.blobs))
}

pub(crate) fn write_carried(to: &Location, blobs: BTreeSet<Sha256>) -> Result<()> {
    put_if_changed(to, layout::PARTIAL, &serde_json::to_vec(&Partial { format: layout::FORMAT, blobs })?)
}

fn put_if_changed(to: &Location, path: &str, bytes: &[u8]) -> Result<()> {
    if to.read(path, layout::MAX_DOCUMENT_SIZE)?.as_deref() == Some(bytes) {
        Ok(())
    } else {
        to.store()?.put(path, bytes)
    }
}

/// Fails unless `to` is empty, or a copy of `source` that is no newer.
pub fn check_destination(source: &Registry, to: &Location, is_filtered: bool) -> Result<()> {
    let Some(timestamp) = to.read(layout::TIMESTAMP, layout::MAX_ROOT_SIZE)? else { return to.require_unused() };
    let version = Metadata::<sigstore_tuf::Root>::from_slice(&crate::audit::own_root(to)?)?.signed().version;
    let [theirs, ours] = [to, source.location()]
        .map(|location| location.read(&layout::versioned("root", version), layout::MAX_ROOT_SIZE));
    let timestamp = Metadata::<Timestamp>::from_slice(&timestamp)?.into_signed();
    let id = source.trusted().timestamp().and_then(|own| own.extra.get(layout::ID_KEY));
    if theirs? != ours? || timestamp.extra.get(layout::ID_KEY) != id {
        return Err(Error::failed(format!("{to} is another registry"))
            .hint("name an empty folder; or with --keys, add to that one and sign it anew"));
    }
    if is_filtered && to.store()?.size(layout::PARTIAL)?.is_none() {
        return Err(Error::usage(format!("{to} is a whole copy, whose users expect every file in its index"))
            .hint("copy all of it, or filter into another folder"));
    }
    if timestamp.version > source.version() {
        return Err(Error::untrusted(format!("{to} already has a newer index than {}", source.location())));
    }
    Ok(())
}

/// Call it once the blobs are in `to`. Readers there go from the old index to the new one at once.
pub fn commit(source: &mut Registry, to: &Location, is_filtered: bool) -> Result<()> {
    let store = to.store()?;
    let mut documents = source.documents()?;
    let _lock = store.lock()?;
    check_destination(source, to, is_filtered)?;
    let timestamp =
        documents.remove(layout::TIMESTAMP).ok_or_else(|| Error::failed("the registry has no timestamp"))?;
    // Clients that pinned an older root verify these for themselves.
    let mut roots = Vec::new();
    for path in (1..=source.trusted().root().version).map(|version| layout::versioned("root", version)) {
        let bytes = documents
            .remove(&path)
            .map_or_else(|| source.location().read(&path, layout::MAX_ROOT_SIZE), |bytes| Ok(Some(bytes)))?;
        roots.extend(bytes.map(|bytes| (path, bytes)));
    }
    roots.push((layout::ROOT.to_owned(), source.trusted().root_bytes().to_vec()));
    parallel::map(&Vec::from_iter(documents), |(path, bytes)| put_if_changed(to, path, bytes))?;

    let listed: BTreeSet<Sha256> = source.contents()?.blobs().into_keys().collect();
    let stored: BTreeSet<String> = store.list("blobs")?.into_iter().map(|file| file.path).collect();
    let blobs: BTreeSet<Sha256> = listed.iter().copied().filter(|hash| stored.contains(&layout::blob(*hash))).collect();
    // Once there, it stays: an archive that is unpacked over an older one deletes nothing.
    if carried(to)?.is_some() || is_filtered {
        write_carried(to, blobs)?;
    }
    for (path, bytes) in &roots {
        put_if_changed(to, path, bytes)?;
    }
    put_if_changed(to, layout::TIMESTAMP, &timestamp)
}
