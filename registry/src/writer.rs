//! Signs and writes TUF metadata. Versioned files are only ever created; replacing `timestamp.json` commits.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mlpkg_index::{Error, Result, Sha256};
use mlpkg_system::parallel;
use serde_json::{Map, Value, json};
use sigstore_tuf::{RoleKeys, Root, TrustedMetadataSet};

use crate::{
    Keys, Location,
    keys::{Keyring, envelope},
    layout,
    store::Revision,
};

/// The root and the targets roles. Freshness rests on the snapshot and the timestamp.
const LONG_LIFE: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);

/// The targets that one delegated role lists.
pub(crate) type Bin = Map<String, Value>;

pub(crate) fn long_expiry(expires: Timestamp) -> Timestamp {
    expires.max(Timestamp::now() + LONG_LIFE)
}

pub(crate) fn document(kind: &str, version: u64, expires: Timestamp, mut body: Value) -> Value {
    body["_type"] = kind.into();
    body["spec_version"] = "1.0.31".into();
    body["version"] = version.into();
    body["expires"] = expires.strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into();
    body
}

pub(crate) fn role<'a>(root: &'a Root, name: &str) -> Result<&'a RoleKeys> {
    root.role(name).ok_or_else(|| Error::failed(format!("the root has no {name} role")))
}

/// What a role that has been loaded lists; nothing for a new registry.
pub(crate) fn listed_in(current: Option<&TrustedMetadataSet>, role: &str) -> Result<Bin> {
    let Some(current) = current else { return Ok(Bin::new()) };
    let role = current.targets_role(role).ok_or_else(|| Error::failed(format!("the registry has no role {role}")))?;
    Ok(role
        .targets
        .iter()
        .map(|(path, file)| (path.clone(), json!({"length": file.length, "hashes": file.hashes})))
        .collect())
}

pub(crate) struct Writer<'a> {
    pub(crate) location: &'a Location,
    pub(crate) keys: &'a Keys,
    pub(crate) keyring: &'a Keyring,
    pub(crate) root: &'a Root,
    /// `None` for a new registry.
    pub(crate) current: Option<&'a TrustedMetadataSet>,
    pub(crate) expires: Timestamp,
}

impl Writer<'_> {
    /// In a rotation the old keys sign too, where they are at hand, so that readers on either root accept it.
    fn sign(&self, kind: &str, signed: &Value) -> Result<Vec<u8>> {
        let own = role(self.root, kind)?;
        self.keyring.require(kind, own)?;
        let old = self.current.and_then(|current| current.root().role(kind)).map(|old| old.keyids.clone());
        envelope(signed, &self.keyring.signatures(signed, &[own.keyids.clone(), old.unwrap_or_default()].concat())?)
    }

    /// Takes the first free version after `after`: a publisher that was killed or overtaken leaves some behind.
    fn create(&self, name: &str, kind: &str, after: u64, expires: Timestamp, body: &Value) -> Result<(u64, Vec<u8>)> {
        for version in after + 1.. {
            let path = layout::versioned(name, version);
            let bytes = self.sign(kind, &document(kind, version, expires, body.clone()))?;
            if self.location.store()?.create(&path, &bytes)? {
                return Ok((version, bytes));
            }
        }
        Err(Error::failed(format!("{name} has run out of versions")))
    }

    /// Writes `bins`, or with `everything` all roles, and commits. False if another publisher came first.
    pub(crate) fn commit(
        &self,
        mut bins: BTreeMap<String, Bin>,
        everything: bool,
        revision: &Revision,
    ) -> Result<bool> {
        let snapshot = self.current.and_then(TrustedMetadataSet::snapshot);
        let mut versions: BTreeMap<String, u64> = snapshot
            .iter()
            .flat_map(|snapshot| &snapshot.meta)
            .map(|(file, meta)| (file.clone(), meta.version))
            .collect();
        let mut roles = Vec::new();
        if everything {
            for name in (0..=u8::MAX).map(layout::bin_role) {
                let listed = bins.remove(&name).map_or_else(|| listed_in(self.current, &name), Ok)?;
                bins.insert(name, listed);
            }
            roles.push(("targets".to_owned(), self.delegations()?));
        }
        roles.extend(bins.into_iter().map(|(name, targets)| (name, json!({"targets": targets}))));
        let written = parallel::map(&roles, |(name, body)| {
            let file = format!("{name}.json");
            let after = versions.get(&file).copied().unwrap_or(0);
            Ok((file, self.create(name, "targets", after, long_expiry(self.expires), body)?.0))
        })?;
        versions.extend(written);

        let meta: Map<_, _> = versions.into_iter().map(|(file, version)| (file, json!({"version": version}))).collect();
        let after = snapshot.map_or(0, |snapshot| snapshot.version);
        let body = json!({"meta": meta, layout::FOLLOWS_KEY: after});
        let (version, bytes) = self.create("snapshot", "snapshot", after, self.expires, &body)?;
        let pin = json!({"version": version, "length": bytes.len(), "hashes": {"sha256": Sha256::of(&bytes)}});
        let last = self.current.and_then(TrustedMetadataSet::timestamp);
        let id = match last {
            Some(last) => last.extra.get(layout::ID_KEY).cloned(),
            None => Some(format!("{:016x}", getrandom::u64().map_err(Error::failed)?).into()),
        };
        let version = last.map_or(0, |last| last.version).saturating_add(1);
        let body = json!({"meta": {"snapshot.json": pin}, layout::ID_KEY: id, layout::ROOT_KEY: self.root.version});
        let timestamp = document("timestamp", version, self.expires, body);
        let is_first =
            self.location.store()?.replace(layout::TIMESTAMP, &self.sign("timestamp", &timestamp)?, revision)?;
        is_first.then(|| self.keys.note_signed(self.location, version)).transpose().map(|_| is_first)
    }

    fn delegations(&self) -> Result<Value> {
        let delegate = role(self.root, "targets")?;
        let keys: BTreeMap<_, _> = self.root.keys.iter().filter(|(id, _)| delegate.keyids.contains(id)).collect();
        let roles = (0..=u8::MAX).map(|prefix| {
            json!({
                "name": layout::bin_role(prefix), "keyids": delegate.keyids, "threshold": delegate.threshold,
                "terminating": true, "path_hash_prefixes": [format!("{prefix:02x}")],
            })
        });
        Ok(json!({"targets": {}, "delegations": {"keys": keys, "roles": roles.collect::<Vec<_>>()}}))
    }
}
