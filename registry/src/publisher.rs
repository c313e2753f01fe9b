//! Writes a registry in a folder. Versioned files are only ever created; replacing `timestamp.json` commits.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use fs_err as fs;
use jiff::{SignedDuration, Timestamp};
use mlpkg_index::{Artifact, Context, Error, Hashing, Name, Origin, Package, Release, Result, Sha256};
use serde_json::{Map, Value, json};
use sigstore_tuf::{Metadata, RoleKeys, Root};

use crate::{
    Described, Location, Registry, crypto,
    files::{self, Access},
    interrupt,
    keys::{Key, Keyring, ROLES},
    layout::{self, SearchIndex},
    release,
};

/// The root and the targets roles. Freshness rests on the snapshot and the timestamp.
const LONG_LIFE: SignedDuration = SignedDuration::from_hours(10 * 365 * 24);
const MAX_ROOT_SIZE: u64 = 512_000;

/// Makes an empty registry, and keys for it unless `keys` already has a set. Returns the root to hand out.
pub fn init(folder: &Path, keys: &Path, expires: Timestamp) -> Result<PathBuf> {
    let timestamp = folder.join(layout::metadata("timestamp.json"));
    if timestamp.exists() {
        return Err(Error::failed(format!("{} is already a registry", folder.display()))
            .hint("publish to it, or name another folder"));
    }
    let keyring = open_or_make_keys(folder, keys, expires)?;
    let _lock = lock(folder)?;
    let root_bytes = files::read_at_most(&keys.join(layout::ROOT), MAX_ROOT_SIZE)?;
    let root = Metadata::<Root>::from_slice(&root_bytes)?.into_signed();
    let mut writer = Writer { folder, keyring: &keyring, root: &root, versions: BTreeMap::new(), expires };

    let delegate = writer.role("targets")?.clone();
    let mut roles = Vec::new();
    for prefix in 0..=u8::MAX {
        let name = layout::bin_role(prefix);
        writer.targets(&name, json!({"targets": {}}))?;
        roles.push(json!({
            "name": name, "keyids": delegate.keyids, "threshold": delegate.threshold,
            "terminating": true, "path_hash_prefixes": [format!("{prefix:02x}")],
        }));
    }
    let keys: BTreeMap<_, _> = root.keys.iter().filter(|(id, _)| delegate.keyids.contains(id)).collect();
    writer.targets("targets", json!({"targets": {}, "delegations": {"keys": keys, "roles": roles}}))?;
    for path in [layout::metadata(&format!("{}.root.json", root.version)), layout::ROOT.to_owned()] {
        files::write_atomically(&folder.join(path), &root_bytes)?;
    }
    writer.commit(0, 0)?;
    Ok(folder.join(layout::ROOT))
}

/// The keys keep their own copy of the root, so that a publisher never trusts the served folder.
fn open_or_make_keys(registry: &Path, folder: &Path, expires: Timestamp) -> Result<Keyring> {
    fs::create_dir_all(registry)?;
    let absolute = std::path::absolute(folder)?;
    let existing = absolute.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    if existing.starts_with(fs::canonicalize(registry)?) {
        return Err(Error::usage(format!(
            "the keys folder {} is inside the registry, where it would be served",
            folder.display()
        ))
        .hint("give --keys a folder outside it"));
    }
    if folder.join(layout::ROOT).exists() {
        return Keyring::read(folder);
    }
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).context(|| format!("cannot make {}", folder.display()))?;
    let keys = ROLES.iter().map(|role| Key::generate(folder, role)).collect::<Result<Vec<_>>>()?;
    let public: Map<_, _> = keys.iter().map(|key| (key.id.clone(), key.public.clone())).collect();
    let roles: Map<_, _> = ROLES
        .iter()
        .zip(&keys)
        .map(|(role, key)| ((*role).to_owned(), json!({"keyids": [key.id], "threshold": 1})))
        .collect();
    let root_keys = serde_json::from_value(roles["root"].clone())?;
    let body = json!({"consistent_snapshot": true, "keys": public, "roles": roles, layout::FORMAT_KEY: layout::FORMAT});
    let keyring = Keyring { folder: folder.to_owned(), keys };
    let root = keyring.sign(document("root", 1, long_expiry(expires), body), &root_keys)?;
    files::write_atomically(&folder.join(layout::ROOT), &root)?;
    Ok(keyring)
}

fn long_expiry(expires: Timestamp) -> Timestamp {
    expires.max(Timestamp::now() + LONG_LIFE)
}

fn lock(folder: &Path) -> Result<std::fs::File> {
    files::lock(&folder.join(".lock"), Access::Exclusive, || {})
}

fn document(kind: &str, version: u64, expires: Timestamp, mut body: Value) -> Value {
    body["_type"] = kind.into();
    body["spec_version"] = "1.0.31".into();
    body["version"] = version.into();
    body["expires"] = expires.strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into();
    body
}

/// One change to a registry. Readers see none of it until `commit`.
pub struct Publisher {
    folder: PathBuf,
    keyring: Keyring,
    current: Registry,
    changed: BTreeMap<Name, Package>,
    _lock: std::fs::File,
}

impl Publisher {
    pub fn open(folder: &Path, keys: &Path) -> Result<Self> {
        crypto::install();
        if !folder.join(layout::metadata("timestamp.json")).exists() {
            return Err(Error::failed(format!("{} is not a registry folder", folder.display()))
                .hint("make one with `mlpkg registry init`"));
        }
        let keyring = Keyring::read(keys)?;
        let root = files::read_at_most(&keys.join(layout::ROOT), MAX_ROOT_SIZE)?;
        let _lock = lock(folder)?;
        // Expiry is ignored here: signing anew is its cure.
        let current = Registry::open(&Location::Folder(folder.to_owned()), &root, None, Timestamp::UNIX_EPOCH);
        let current = current.context(|| format!("the registry does not match the keys in {}", keys.display()))?;
        Ok(Self { folder: folder.to_owned(), keyring, current, changed: BTreeMap::new(), _lock })
    }

    /// The record as this change has it so far.
    fn record(&mut self, name: &Name) -> Result<Package> {
        let known =
            self.changed.get(name).cloned().map_or_else(|| self.current.package(name), |known| Ok(Some(known)))?;
        Ok(known.unwrap_or_else(|| Package::new(name.clone(), String::new())))
    }

    /// Makes the recipes of `spec` the package's own, and tells for each whether it is new or changed.
    pub fn set_recipes(&mut self, spec: &Package) -> Result<Vec<bool>> {
        let mut package = self.record(&spec.name)?;
        let are_new = spec.sources.iter().map(|route| !package.sources.contains(route)).collect();
        package.sources.clone_from(&spec.sources);
        package.native.clone_from(&spec.native);
        package.r.clone_from(&spec.r);
        package.summary.clone_from(&spec.summary);
        package.version_order.clone_from(&spec.version_order);
        package.requires_client.clone_from(&spec.requires_client);
        self.changed.insert(package.name.clone(), package);
        Ok(are_new)
    }

    /// Gives a package what it lacks of the C++ and R sides of `known`.
    pub fn inherit_sides(&mut self, known: &Package) -> Result<()> {
        let mut package = self.record(&known.name)?;
        let before = package.clone();
        package.inherit_sides(known);
        if package != before {
            self.changed.insert(package.name.clone(), package);
        }
        Ok(())
    }

    /// Stores a wheel or a `.tar.zst` as a blob and lists it. Returns false if the same file was already listed.
    pub fn add_archive(&mut self, archive: &Path, described: &Described) -> Result<bool> {
        let mut blob = files::temporary_in(&self.folder)?;
        let mut hashing = Hashing::new(&mut blob);
        let file = match files::file_name(archive).strip_suffix(".whl") {
            Some(stem) => release::repack(archive, &mut hashing).map(|()| format!("{stem}.tar.zst"))?,
            None => interrupt::copy(fs::File::open(archive)?, &mut hashing, |_| {})
                .map(|()| files::file_name(archive).to_owned())?,
        };
        let (file, (sha256, size)) = (file.parse()?, hashing.finish());
        let release = Release {
            artifacts: vec![Artifact { file, size, sha256, origin: Origin::Blob }],
            ..described.release.clone()
        };

        let mut package = self.record(&described.name)?;
        let twin = package.releases.iter().find(|listed| fills_same_slot(listed, &release));
        let is_new = twin.is_none();
        if twin.is_some_and(|twin| !twin.artifacts.iter().any(|artifact| artifact.sha256 == sha256)) {
            return Err(Error::failed(format!(
                "{} {} for {} is already published, with other contents",
                package.name,
                release.build(),
                release.platform
            ))
            .hint("a published release never changes: give this one a new version or variant"));
        }
        let path = self.folder.join(layout::blob(sha256));
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
        blob.as_file().sync_data()?;
        blob.persist(path)?;
        if is_new {
            package.releases.push(release);
            package.components.extend(described.components.clone());
            if package.versions().first() == Some(&&described.release.version) {
                package.summary.clone_from(&described.summary);
            }
            self.changed.insert(package.name.clone(), package);
        }
        Ok(is_new)
    }

    /// Signs every change at once. With none, it only moves the expiry.
    pub fn commit(mut self, expires: Timestamp) -> Result<()> {
        let mut targets = BTreeMap::new();
        let listed = self.current.summaries()?;
        let mut summaries = listed.clone();
        for (name, package) in &self.changed {
            summaries.insert(name.clone(), package.summary.clone());
            targets.insert(layout::record_target(name), serde_json::to_vec(package)?);
        }
        if summaries != listed {
            targets.insert(
                layout::SEARCH_TARGET.to_owned(),
                serde_json::to_vec(&SearchIndex { format: layout::FORMAT, summaries })?,
            );
        }

        // Looking a target up, as was done for each of these, has loaded and verified its bin.
        let trusted = self.current.trusted();
        let mut bins = BTreeMap::<String, Value>::new();
        for (path, bytes) in targets {
            let hash = Sha256::of(&bytes);
            let (parent, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            files::write_atomically(&self.folder.join(layout::target_file(&format!("{parent}{hash}.{file}"))), &bytes)?;
            let role = layout::bin_of(&path);
            let listed =
                trusted.targets_role(&role).ok_or_else(|| Error::failed(format!("the registry has no role {role}")))?;
            let bin = bins.entry(role).or_insert_with(|| {
                listed
                    .targets
                    .iter()
                    .map(|(path, file)| (path.clone(), json!({"length": file.length, "hashes": file.hashes})))
                    .collect()
            });
            bin[path] = json!({"length": bytes.len(), "hashes": {"sha256": hash}});
        }

        let (snapshot, timestamp) =
            trusted.snapshot().zip(trusted.timestamp()).ok_or_else(|| Error::failed("the registry has no snapshot"))?;
        let versions = snapshot.meta.iter().map(|(file, meta)| (file.clone(), meta.version)).collect();
        let mut writer =
            Writer { folder: &self.folder, keyring: &self.keyring, root: trusted.root(), versions, expires };
        for (role, targets) in bins {
            writer.targets(&role, json!({"targets": targets}))?;
        }
        writer.commit(snapshot.version, timestamp.version)
    }
}

fn fills_same_slot(a: &Release, b: &Release) -> bool {
    let tags = |release: &Release| release.python.as_ref().map(|binding| binding.tags.clone());
    (&a.version, &a.variant, &a.platform, tags(a)) == (&b.version, &b.variant, &b.platform, tags(b))
        && a.built_against == b.built_against
}

/// Signs and writes TUF metadata.
struct Writer<'a> {
    folder: &'a Path,
    keyring: &'a Keyring,
    root: &'a Root,
    /// What the next snapshot lists.
    versions: BTreeMap<String, u64>,
    expires: Timestamp,
}

impl Writer<'_> {
    fn role(&self, name: &str) -> Result<&RoleKeys> {
        self.root.role(name).ok_or_else(|| Error::failed(format!("the root has no {name} role")))
    }

    /// Uses the first free version after `after`: a publisher that was killed may have left some behind.
    fn create(&self, name: &str, kind: &str, after: u64, expires: Timestamp, body: Value) -> Result<(u64, Vec<u8>)> {
        let path = |version| self.folder.join(layout::metadata(&format!("{version}.{name}.json")));
        let version = (after + 1..).find(|version| !path(*version).exists()).unwrap_or(u64::MAX);
        let bytes = self.keyring.sign(document(kind, version, expires, body), self.role(kind)?)?;
        files::write_atomically(&path(version), &bytes)?;
        Ok((version, bytes))
    }

    fn targets(&mut self, name: &str, body: Value) -> Result<()> {
        let file = format!("{name}.json");
        let after = self.versions.get(&file).copied().unwrap_or(0);
        let (version, _) = self.create(name, "targets", after, long_expiry(self.expires), body)?;
        self.versions.insert(file, version);
        Ok(())
    }

    fn commit(self, last_snapshot: u64, last_timestamp: u64) -> Result<()> {
        let expires = self.expires;
        let meta: Map<_, _> =
            self.versions.iter().map(|(file, version)| (file.clone(), json!({"version": version}))).collect();
        let (version, bytes) = self.create("snapshot", "snapshot", last_snapshot, expires, json!({"meta": meta}))?;
        let pin = json!({"version": version, "length": bytes.len(), "hashes": {"sha256": Sha256::of(&bytes)}});
        let timestamp = document("timestamp", last_timestamp + 1, expires, json!({"meta": {"snapshot.json": pin}}));
        let bytes = self.keyring.sign(timestamp, self.role("timestamp")?)?;
        files::write_atomically(&self.folder.join(layout::metadata("timestamp.json")), &bytes)
    }
}
