//! The root, which says whose signatures count: making the first, and replacing it by the next.
//!
//! A new root waits in the keys folder until enough old and new root keys have signed it, here or on another machine.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use fs_err as fs;
use jiff::Timestamp;
use mlpkg_index::{Context, Error, ErrorKind, Result, hint, text};
use mlpkg_system::{files, owned};
use serde::Serialize;
use serde_json::{Map, Value, json};
use sigstore_tuf::{Metadata, Root, TrustedMetadataSet};

use crate::{
    Keys, Location, crypto,
    keys::{Key, Keyring, envelope},
    layout,
    publisher::until_first,
    writer::{self, Writer, document, long_expiry},
};

pub use crate::keys::ROLES;

const NEXT_ROOT: &str = "next-root.json";
const SIGNERS: &str = "x-mlpkg-old-root-keys";

#[derive(Debug, Serialize)]
pub struct RoleSummary {
    pub role: &'static str,
    pub threshold: usize,
    pub keys: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct RootSummary {
    pub version: u64,
    pub expires: Timestamp,
    pub roles: Vec<RoleSummary>,
}

impl RootSummary {
    pub(crate) fn of(root: &Root) -> Self {
        let roles = ROLES.into_iter().filter_map(|role| {
            root.role(role).map(|keys| RoleSummary { role, threshold: keys.threshold, keys: keys.keyids.clone() })
        });
        Self { version: root.version, expires: root.expires, roles: roles.collect() }
    }
}

/// With nothing set, the root is only renewed.
#[derive(Debug, Default)]
pub struct Rotation {
    /// The roles that get new keys.
    pub roles: Vec<String>,
    /// How many new keys each gets. The default is as many as its threshold needs.
    pub count: Option<usize>,
    /// The old keys stay valid.
    pub add: bool,
    pub threshold: Option<usize>,
    /// The starts of the ids of keys that must no longer count.
    pub revoke: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Rotated {
    pub root: RootSummary,
    /// Set while the new root still lacks signatures.
    pub waiting: Option<PathBuf>,
}

pub(crate) fn parse(bytes: &[u8]) -> Result<Root> {
    Ok(Metadata::<Root>::from_slice(bytes).context(|| "it is not a TUF root")?.into_signed())
}

/// For a place without a timestamp: fails if the rest of a registry is there, which a new index would disown.
pub(crate) fn require_no_index(location: &Location) -> Result<()> {
    if location
        .store()?
        .list("targets")?
        .iter()
        .any(|file| matches!(layout::entry_at(&file.path), Some(layout::Entry::Target(_))))
    {
        return Err(Error::failed(format!("{location} holds a registry that lacks its {}", layout::TIMESTAMP))
            .hint("copy that file from a backup or a mirror; if a copy was cut short, run it again"));
    }
    Ok(())
}

/// A new root key goes to the first folder that lies apart, if there is one.
fn generate(keys: &Keys, role: &str) -> Result<Key> {
    Key::generate(keys.apart.first().filter(|_| role == "root").unwrap_or(&keys.folder), role)
}

/// Makes an empty registry, and keys for it unless there is a set already. Returns where its root lies.
pub fn init(location: &Location, keys: &Keys, expires: Timestamp) -> Result<String> {
    crypto::install();
    let store = location.store()?;
    let already =
        || Error::failed(format!("{location} is already a registry")).hint("publish to it, or name another place");
    keys.require_outside(location)?;
    if !location.is_registry()? {
        require_no_index(location)?;
        location.require_unused()?;
    }
    let _lock = store.lock()?;
    if location.is_registry()? {
        return Err(already());
    }
    require_no_index(location)?;
    if !keys.folder.join(layout::ROOT).exists() {
        // It may be a disk that is not mounted.
        if let Some(folder) = keys.apart.iter().find(|folder| !files::real(folder).parent().is_some_and(Path::is_dir)) {
            return Err(Error::usage(format!("the folder that is to hold {} does not exist", folder.display())));
        }
        let made = ROLES.iter().map(|role| generate(keys, role)).collect::<Result<Vec<_>>>()?;
        let public: Map<_, _> = made.iter().map(|key| (key.id.clone(), key.public.clone())).collect();
        let roles: Map<_, _> = ROLES
            .iter()
            .zip(&made)
            .map(|(role, key)| ((*role).to_owned(), json!({"keyids": [key.id], "threshold": 1})))
            .collect();
        let body =
            json!({"consistent_snapshot": true, "keys": public, "roles": roles, layout::FORMAT_KEY: layout::FORMAT});
        let signed = document("root", 1, long_expiry(expires), body);
        let signatures = Keyring::read(keys.folders())?.signatures(&signed, &[made[0].id.clone()])?;
        files::write_atomically(&keys.folder.join(layout::ROOT), &envelope(&signed, &signatures)?)?;
    }
    let keyring = Keyring::read(keys.folders())?;
    let bytes = keys.root()?;
    let root = parse(&bytes)?;
    for path in [layout::versioned("root", root.version), layout::ROOT.to_owned()] {
        store.put(&path, &bytes)?;
    }
    if !(Writer { location, keys, keyring: &keyring, root: &root, current: None, expires }).commit(
        BTreeMap::new(),
        true,
        &None,
    )? {
        return Err(already());
    }
    Ok(match location {
        Location::Folder(folder) => folder.join(layout::ROOT),
        _ => keys.folder.join(layout::ROOT),
    }
    .display()
    .to_string())
}

/// Drafts the next root, and puts it in force if the root keys are at hand.
pub fn rotate(location: &Location, keys: &Keys, rotation: &Rotation, expires: Timestamp) -> Result<Rotated> {
    let current = keys.open(location)?;
    let file = keys.folder.join(NEXT_ROOT);
    if file.exists() {
        return Err(Error::failed(format!("another new root is waiting in {}", file.display())).hint(format!(
            "finish it with `{}`, which also takes --more-keys; or delete that file",
            hint::Command::finish_rotation()
        )));
    }
    // A mistyped folder must not get a new key.
    Keyring::read(keys.folders())?;
    let old = current.trusted().root();
    let mut roles: BTreeMap<_, _> = RootSummary::of(old).roles.into_iter().map(|role| (role.role, role)).collect();
    for start in &rotation.revoke {
        let named: std::collections::BTreeSet<_> =
            old.keys.keys().filter(|id| id.starts_with(&start.to_lowercase())).collect();
        let Some(id) = named.first().filter(|_| named.len() == 1) else {
            return Err(Error::usage(format!("`{start}` starts the ids of {} keys, and must name one", named.len()))
                .hint(format!("`{}` lists them", hint::Command::new("registry check", [location]))));
        };
        for role in roles.values_mut() {
            role.keys.retain(|listed| listed != *id);
        }
    }
    let mut wanted = Vec::new();
    for (name, role) in &mut roles {
        let is_named = rotation.roles.iter().any(|named| named == name);
        if is_named {
            role.threshold = rotation.threshold.unwrap_or(role.threshold);
            role.keys.retain(|_| rotation.add);
        }
        let lacking = role.threshold.saturating_sub(role.keys.len());
        let count = rotation
            .count
            .filter(|_| is_named)
            .unwrap_or(lacking.max(usize::from(is_named && rotation.threshold.is_none())));
        if count < lacking {
            return Err(Error::usage(format!(
                "{name} would have {} keys, and need {} signatures",
                role.keys.len() + count,
                role.threshold
            ))
            .hint("raise --count"));
        }
        wanted.extend(std::iter::repeat_n(*name, count));
    }

    let mut signed = serde_json::from_slice::<Value>(current.trusted().root_bytes())?["signed"].take();
    for name in wanted {
        let key = generate(keys, name)?;
        signed["keys"][&key.id] = key.public;
        roles.entry(name).and_modify(|role| role.keys.push(key.id));
    }
    for (name, role) in &roles {
        signed["roles"][name] = json!({"keyids": role.keys, "threshold": role.threshold});
    }
    if let Some(listed) = signed["keys"].as_object_mut() {
        listed.retain(|id, _| roles.values().any(|role| role.keys.contains(id)));
    }
    let signed = document("root", old.version + 1, long_expiry(expires), signed);
    // Whoever signs it elsewhere must know the old root's keys too.
    let draft = json!({"signatures": [], "signed": signed, SIGNERS: writer::role(old, "root")?.keyids});
    files::write_atomically(&file, &serde_json::to_vec_pretty(&draft)?)?;
    finish(location, keys, expires)
}

/// The draft in `file`, with a signature added from each old or new root key in `keyring`; and how many those were.
fn signed_draft(file: &Path, keyring: &Keyring) -> Result<(Value, usize)> {
    let text = text::decode(&files::read_at_most(file, layout::MAX_ROOT_SIZE)?)?;
    let root = parse(text.as_bytes())?;
    let mut draft = serde_json::from_str::<Value>(&text)?;
    let old: Vec<String> = serde_json::from_value(draft[SIGNERS].clone()).unwrap_or_default();
    let added = keyring.signatures(&draft["signed"], &[old, writer::role(&root, "root")?.keyids.clone()].concat())?;
    let mut signatures = draft["signatures"].as_array().cloned().unwrap_or_default();
    signatures.retain(|earlier| added.iter().all(|new| new["keyid"] != earlier["keyid"]));
    let count = added.len();
    draft["signatures"] = signatures.into_iter().chain(added).collect();
    Ok((draft, count))
}

pub fn is_waiting(keys: &Keys) -> bool {
    keys.folder.join(NEXT_ROOT).exists()
}

/// Signs a waiting root with the root keys in `folder`. It needs no registry and no network.
pub fn sign(file: &Path, folder: &PathBuf) -> Result<RootSummary> {
    let (draft, added) =
        signed_draft(file, &Keyring::read([folder])?).context(|| format!("cannot sign {}", file.display()))?;
    if added == 0 {
        return Err(Error::untrusted(format!("{} holds no root key of this registry", folder.display())));
    }
    let bytes = serde_json::to_vec_pretty(&draft)?;
    files::write_atomically(file, &bytes)?;
    Ok(RootSummary::of(&parse(&bytes)?))
}

/// Puts the waiting root in force, if it has its signatures; with none waiting, the newest root of these keys.
/// Safe to repeat after an interruption.
pub fn finish(location: &Location, keys: &Keys, expires: Timestamp) -> Result<Rotated> {
    crypto::install();
    let file = keys.folder.join(NEXT_ROOT);
    let keyring = Keyring::read(keys.folders())?;
    if !file.exists() {
        let behind = keys
            .root_behind(location)?
            .ok_or_else(|| Error::failed(format!("no new root is waiting in {}", file.display())))?;
        let newest = parse(&keys.root()?)?;
        let chain = (behind..=newest.version).map(|version| Ok(fs::read(keys.root_file(version))?));
        put_in_force(location, keys, &keyring, &chain.collect::<Result<Vec<_>>>()?, expires)?;
        return Ok(Rotated { root: RootSummary::of(&newest), waiting: None });
    }
    let (draft, _) = signed_draft(&file, &keyring).context(|| "cannot read the waiting root")?;
    files::write_atomically(&file, &serde_json::to_vec_pretty(&draft)?)?;
    let bytes = envelope(&draft["signed"], draft["signatures"].as_array().map_or(&[], Vec::as_slice))?;
    let root = parse(&bytes)?;
    let summary = RootSummary::of(&root);
    let previous = root.version.saturating_sub(1);
    let served = |version| location.read(&layout::versioned("root", version), layout::MAX_ROOT_SIZE);

    // The keys' own root vouches for the one before, unless another publisher's rotations have come since.
    let own = keys.root()?;
    let mut chain = TrustedMetadataSet::from_root(&own)?;
    let unrelated = || Error::failed("the waiting root does not follow one of this registry");
    for version in chain.root().version + 1..=previous {
        chain.update_root(&served(version)?.ok_or_else(unrelated)?)?;
    }
    let before = if chain.root().version == previous {
        chain.root_bytes().to_vec()
    } else {
        fs::read(keys.root_file(previous))?
    };
    if TrustedMetadataSet::from_root(&before)?.update_root(&bytes).is_err() {
        return Ok(Rotated { root: summary, waiting: Some(file) });
    }
    let is_other = |other: Vec<u8>| {
        serde_json::from_slice::<Value>(&other).ok().is_none_or(|other| other["signed"] != draft["signed"])
    };
    if served(root.version)?.is_some_and(is_other) {
        return Err(Error::failed(format!("someone else has made root {}", root.version))
            .hint(format!("delete {}, and rotate again", file.display())));
    }
    served(previous)?.ok_or_else(unrelated)?;
    files::write_atomically(&keys.root_file(previous), &before)?;
    files::write_atomically(&keys.root_file(root.version), &bytes)?;
    put_in_force(location, keys, &keyring, &[before, bytes.clone()], expires)?;
    files::write_atomically(&keys.folder.join(layout::ROOT), &bytes)?;
    owned::remove_if(&file, |_| Ok(true))?;
    Ok(Rotated { root: summary, waiting: None })
}

/// `chain` leads from the root that the registry has to the one that it is to have.
fn put_in_force(
    location: &Location,
    keys: &Keys,
    keyring: &Keyring,
    chain: &[Vec<u8>],
    expires: Timestamp,
) -> Result<()> {
    let (store, [old, .., new]) = (location.store()?, chain) else { return Ok(()) };
    let _lock = store.lock()?;
    let root = parse(new)?;
    // The metadata goes first: signed by old and new keys, it holds under either root.
    until_first(|| {
        let revision = store.revision(layout::TIMESTAMP)?;
        let mut current = match keys.open_under(location, old) {
            // An earlier try got this far without the old keys.
            Err(error) if error.kind == ErrorKind::Untrusted => keys.open_under(location, new).or(Err(error)),
            other => other,
        }?;
        let signers = [current.trusted().root(), &root]
            .map(|root| root.role("targets").map(|role| (role.keyids.clone(), role.threshold)));
        let everything = signers[0] != signers[1];
        everything.then(|| current.load_all_bins()).transpose()?;
        let writer = Writer { location, keys, keyring, root: &root, current: Some(current.trusted()), expires };
        Ok(writer.commit(BTreeMap::new(), everything, &revision)?.then_some(()))
    })?;
    for bytes in &chain[1..] {
        store.put(&layout::versioned("root", parse(bytes)?.version), bytes)?;
    }
    store.put(layout::ROOT, new)
}
