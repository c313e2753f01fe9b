//! The registries that the user trusts, in the order that they are asked.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use fs_err as fs;
use jiff::Timestamp;
use mlpkg_index::{Context, Error, ErrorKind, Name, Result, text};
use mlpkg_registry::{
    Location, Registry,
    files::{self, Access},
};
use serde::{Deserialize, Serialize};

use crate::{Home, Session, read_user_file};

const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    format: u32,
    #[serde(default, rename = "registry")]
    registries: Vec<TrustedRegistry>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct TrustedRegistry {
    pub name: Name,
    location: String,
    #[serde(default)]
    pub extends_catalog: bool,
}

impl TrustedRegistry {
    pub fn location(&self) -> Result<Location> {
        self.location.parse()
    }

    pub(crate) fn open(&self, session: &Session<'_>) -> Result<Registry> {
        let folder = trust_folder(&session.home, &self.name);
        let root = read_user_file(&folder.join("root.json")).map_err(|error| error.with_kind(ErrorKind::Untrusted));
        let root = root.hint("remove the registry and add it again")?;
        let (location, memory) = (self.location()?, folder.join("seen"));
        if session.offline && location.needs_network() {
            return Registry::open_offline(&location, &root, &memory, Timestamp::now());
        }
        // Two refreshes at once could store older metadata over newer. A read-only home goes without.
        let _lock = files::lock(&folder.join("lock"), Access::Exclusive, || {});
        Registry::open(&location, &root, Some(&memory), Timestamp::now())
    }
}

fn settings_file(home: &Home) -> PathBuf {
    home.config.join("settings.toml")
}

fn trust_folder(home: &Home, name: &Name) -> PathBuf {
    home.config.join("registries").join(name.as_str())
}

/// Parses a TOML document that carries a `format` number.
pub(crate) fn from_versioned_toml<T: serde::de::DeserializeOwned>(path: &Path, supported: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let read = || {
        let text = text::decode(&read_user_file(path)?)?;
        text::check_format(toml::from_str::<Header>(&text)?.format, supported)?;
        Ok::<_, Error>(toml::from_str(&text)?)
    };
    read().context(|| format!("cannot read {}", path.display()))
}

pub fn registries(home: &Home) -> Result<Vec<TrustedRegistry>> {
    let path = settings_file(home);
    Ok(if path.try_exists()? { from_versioned_toml::<Settings>(&path, FORMAT)?.registries } else { Vec::new() })
}

fn change(home: &Home, edit: impl FnOnce(&mut Vec<TrustedRegistry>) -> Result<()>) -> Result<()> {
    let _lock = files::lock(&home.config.join("lock"), Access::Exclusive, || {})?;
    let mut registries = registries(home)?;
    edit(&mut registries)?;
    // Readable by its owner only, as a location may hold a password.
    let mut file = tempfile::NamedTempFile::new_in(&home.config)?;
    file.write_all(toml::to_string(&Settings { format: FORMAT, registries })?.as_bytes())?;
    file.as_file().sync_data()?;
    file.persist(settings_file(home))?;
    Ok(())
}

/// Pins `root` for a registry. Adding it again with the same root changes its location and keeps its history.
pub fn add_registry(
    session: &Session<'_>,
    name: &Name,
    location: &Location,
    root: &Path,
    extends_catalog: bool,
) -> Result<()> {
    let root = text::decode(&read_user_file(root)?)?;
    let folder = trust_folder(&session.home, name);
    let entry = TrustedRegistry { name: name.clone(), location: location.to_setting(), extends_catalog };
    let added = change(&session.home, |registries| {
        let position = registries.iter().position(|listed| listed.name == *name);
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).ok();
        if position.is_none() {
            files::if_present(fs::remove_dir_all(&folder))?;
            files::write_atomically(&folder.join("root.json"), root.as_bytes())?;
        } else if json(&fs::read_to_string(folder.join("root.json"))?) != json(&root) {
            return Err(Error::untrusted("that name is already pinned to another root")
                .hint(format!("if the change is expected, first run: mlpkg registry remove {name}")));
        }
        match entry.open(session) {
            Err(error) if error.kind == ErrorKind::Failed && location.needs_network() => {
                session
                    .reporter
                    .warn(&format!("the registry could not be reached, and will be checked on first use: {error}"));
            }
            Err(error) => return Err(error),
            Ok(_) => {}
        }
        match position {
            Some(position) => registries[position] = entry,
            None => registries.push(entry),
        }
        Ok(())
    });
    added.context(|| format!("cannot add the registry {name}"))
}

pub fn remove_registry(home: &Home, name: &Name) -> Result<()> {
    change(home, |registries| {
        let position = registries.iter().position(|listed| listed.name == *name);
        let missing =
            || Error::failed(format!("there is no registry named {name}")).hint("`mlpkg registry list` shows them");
        registries.remove(position.ok_or_else(missing)?);
        Ok(())
    })?;
    files::if_present(fs::remove_dir_all(trust_folder(home, name))).map(drop)
}
