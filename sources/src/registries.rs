//! `registry add` and `registry remove`: which registries a user, or a site, trusts.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mlpkg_index::{Context, Error, ErrorKind, Name, Result, text};
use mlpkg_registry::Location;
use mlpkg_system::{
    Secret,
    access::{self, set_mode},
    files::{self, Access},
    owned,
    user_file::{self, Edits},
};
use toml_edit::{ArrayOfTables, DocumentMut, Item, value};

use crate::{
    Home,
    settings::{ADDED, CREDENTIALS, FILE, FORMAT, Settings, TrustedRegistry, trust_folder},
    sources::Sources,
};

/// Edits the registries in one settings file, and leaves all else in it, comments too.
fn change(
    home: &Home,
    for_site: bool,
    edit: impl FnOnce(&Path, &mut ArrayOfTables, &Settings) -> Result<()>,
) -> Result<()> {
    let folder = if for_site { &home.site } else { &home.config };
    let _lock = files::lock(&folder.join("lock"), Access::Exclusive, || {}).hint(if for_site {
        "--site needs the right to write there"
    } else {
        "set MLPKG_HOME to a folder that you can write to"
    })?;
    let settings = Settings::read(home)?;
    let old = user_file::read_if_present(&folder.join(FILE))?.map(|bytes| text::decode(&bytes)).transpose()?;
    let is_new = old.is_none();
    let mut document: DocumentMut = old.unwrap_or_else(|| format!("format = {FORMAT}\n")).parse()?;
    let mut registries =
        document.remove("registry").and_then(|item| item.into_array_of_tables().ok()).unwrap_or_default();
    edit(folder, &mut registries, &settings)?;
    document["registry"] = Item::ArrayOfTables(registries);
    user_file::rewrite(&folder.join(FILE), document.to_string().as_bytes())?;
    if is_new {
        // A password may be typed into a user's later.
        set_mode(&folder.join(FILE), if for_site { 0o644 } else { 0o600 })?;
    }
    Ok(())
}

/// Deletes what mlpkg has stored of a registry. A token or a root that the user put there stays.
fn forget(trust: &Path) -> Result<()> {
    let seen = trust.join("seen");
    let lock = trust.join("lock");
    if lock.is_file() && owned::is_claimable(&seen, &lock) {
        let is_metadata = |path: &Path| {
            let document = serde_json::from_slice::<serde_json::Value>(&fs_err::read(path)?).unwrap_or_default();
            Ok(document["signed"].is_object() || document["format"].is_number())
        };
        for entry in walkdir::WalkDir::new(&seen).contents_first(true).into_iter().flatten() {
            if !owned::remove_if(entry.path(), is_metadata)? {
                let _ = std::fs::remove_dir(entry.path());
            }
        }
    }
    let was_added = |_: &Path| Ok(trust.join(ADDED).is_file());
    for name in ["root.json", CREDENTIALS, ADDED] {
        owned::remove_if(&trust.join(name), was_added)?;
    }
    owned::remove_if(&lock, |lock| Ok(lock.metadata()?.len() == 0))?;
    let _ = std::fs::remove_dir(trust);
    Ok(())
}

fn position_of(registries: &ArrayOfTables, name: &Name) -> Option<usize> {
    registries
        .iter()
        .position(|table| table.get("name").and_then(|own| own.as_str()?.parse::<Name>().ok()).as_ref() == Some(name))
}

fn refuse_the_sites(settings: &Settings, name: &Name, for_site: bool) -> Result<()> {
    match settings.registry(name.as_str()).filter(|listed| listed.is_the_sites && !for_site) {
        Some(listed) => {
            Err(Error::failed(format!("{name} is pinned for every user, in {}", listed.folder.join(FILE).display()))
                .hint("an administrator changes it with --site"))
        }
        None => Ok(()),
    }
}

#[derive(Debug)]
pub struct Addition {
    pub name: Name,
    pub location: Location,
    pub root: PathBuf,
    pub token_file: Option<PathBuf>,
    pub extends_catalog: bool,
    pub for_site: bool,
}

/// Pins a root for a registry. Adding it again with a root of the same registry changes the rest, and keeps its history.
pub fn add_registry(sources: &Sources<'_>, addition: &Addition) -> Result<()> {
    let Addition { name, location, extends_catalog, for_site, .. } = addition;
    let root = text::decode(&user_file::read(&addition.root)?)?;
    let added = change(&sources.home, *for_site, |folder, registries, settings| {
        refuse_the_sites(settings, name, *for_site)?;
        let position = position_of(registries, name);
        let trust = trust_folder(folder, name);
        let token_file = addition.token_file.as_deref().map(std::path::absolute).transpose()?;
        let earlier = settings.registry(name.as_str()).filter(|_| position.is_some());
        let entry = TrustedRegistry {
            name: name.clone(),
            location: Secret::around(location.to_string()),
            extends_catalog: *extends_catalog,
            partial: false,
            root: earlier.and_then(|earlier| earlier.root.clone()),
            token_file,
            is_the_sites: *for_site,
            folder: folder.to_owned(),
        };
        if position.is_none() {
            forget(&trust)?;
            owned::require_replaceable(&trust.join("root.json"), |found| {
                Ok(text::decode(&user_file::read(found)?)? == root)
            })?;
            files::write_atomically(&trust.join(ADDED), Timestamp::now().to_string().as_bytes())?;
            files::write_atomically(&trust.join("root.json"), root.as_bytes())?;
        }
        let credentials = trust.join(CREDENTIALS);
        let stored = user_file::read_if_present(&credentials).ok().flatten();
        // An addition that fails leaves the password as it was.
        let mut edits = Edits::default();
        match location.with_credentials() {
            Some(url) if stored.is_some() => edits.set(&credentials, Some(url.expose().as_bytes()))?,
            Some(url) => {
                fs_err::create_dir_all(&trust)?;
                access::write_private(&credentials, url.expose())?;
            }
            None => edits.set(&credentials, None)?,
        }
        if *for_site {
            // Whatever the administrator's umask.
            for folder in trust.ancestors().take(3).filter(|folder| folder.exists()) {
                set_mode(folder, 0o755)?;
            }
            for file in [trust.join("root.json"), trust.join(ADDED)].iter().filter(|file| file.exists()) {
                set_mode(file, 0o644)?;
            }
            if location.with_credentials().is_some() && stored.is_none() {
                let file = credentials.display();
                sources.reporter.warn(&format!(
                    "only you can read the password in {file}; open it to the group that is to use the registry"
                ));
            }
        }
        let opened = entry.open(&sources.home);
        let json = |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).ok();
        let known = [Some(entry.pinned_root()?), opened.as_ref().ok().map(|registry| registry.root().to_vec())];
        if !known.iter().flatten().any(|known| json(known) == json(root.as_bytes())) {
            return Err(Error::untrusted("that name is already pinned to another root")
                .hint(format!("if the change is expected, first run: mlpkg registry remove {name}")));
        }
        let is_partial = match opened {
            Err(error) if error.kind == ErrorKind::Failed && location.needs_network() => {
                let hints = error.hints.iter().map(|hint| format!("; {hint}")).collect::<String>();
                sources.reporter.warn(&format!(
                    "the registry could not be read now, and will be checked on first use: {error}{hints}"
                ));
                false
            }
            opened => opened?.believe_partial()?,
        };
        if is_partial {
            sources.reporter.status("It is a filtered copy: mlpkg will choose among the builds that it says it has.");
        }
        let mut table = position.and_then(|position| registries.get(position).cloned()).unwrap_or_default();
        table["name"] = value(name.as_str());
        table["location"] = value(entry.location.expose());
        table["extends-catalog"] = value(*extends_catalog);
        table["partial"] = if is_partial { value(true) } else { Item::None };
        table["token-file"] = entry.token_file.map_or(Item::None, |file| value(&*file.to_string_lossy()));
        match position.and_then(|position| registries.get_mut(position)) {
            Some(listed) => *listed = table,
            None => registries.push(table),
        }
        edits.keep();
        Ok(())
    });
    added.context(|| format!("cannot add the registry {name}"))
}

pub fn remove_registry(home: &Home, name: &Name, for_site: bool) -> Result<()> {
    change(home, for_site, |_, registries, settings| {
        refuse_the_sites(settings, name, for_site)?;
        let missing =
            || Error::failed(format!("there is no registry named {name}")).hint("`mlpkg registry list` shows them");
        registries.remove(position_of(registries, name).ok_or_else(missing)?);
        Ok(())
    })?;
    forget(&trust_folder(if for_site { &home.site } else { &home.config }, name))
}
