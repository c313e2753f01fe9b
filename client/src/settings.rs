//! The site's settings and the user's: which registries are trusted, in which order, and what else may be used.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use fs_err as fs;
use jiff::Timestamp;
use mlpkg_index::{Context, Error, ErrorKind, Name, Result, Sha256, text};
use mlpkg_registry::{
    Location, Registry,
    files::{self, Access},
};
use serde::Deserialize;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use crate::{Home, Session, cache::set_mode, read_user_file};

const FORMAT: u32 = 1;
const FILE: &str = "settings.toml";
/// Beside a pinned root: when it was pinned.
const ADDED: &str = "added";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SettingsFile {
    #[serde(rename = "format")]
    _format: u32,
    catalog: Option<bool>,
    upstream: Option<bool>,
    #[serde(default, rename = "registry")]
    registries: Vec<TrustedRegistry>,
}

#[derive(Debug, Default)]
pub struct Settings {
    /// The site's come first.
    pub registries: Vec<TrustedRegistry>,
    /// The file that says so. Neither file can turn on what the other turns off.
    pub catalog_off_by: Option<PathBuf>,
    pub upstream_off_by: Option<PathBuf>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct TrustedRegistry {
    pub name: Name,
    location: String,
    #[serde(default)]
    pub extends_catalog: bool,
    /// Its unsigned list of the files that it has is believed. Any other server could hide releases with one.
    #[serde(default)]
    pub(crate) partial: bool,
    /// These two count from the settings' folder.
    root: Option<PathBuf>,
    token_file: Option<PathBuf>,
    #[serde(skip)]
    pub is_the_sites: bool,
    #[serde(skip)]
    folder: PathBuf,
}

impl Settings {
    pub(crate) fn read(home: &Home) -> Result<Self> {
        let mut settings = Self::default();
        for (folder, is_the_sites) in [(&home.site, true), (&home.config, false)] {
            let path = folder.join(FILE);
            if !path.try_exists().context(|| format!("cannot read {}", path.display()))? {
                continue;
            }
            let SettingsFile { catalog, upstream, registries, .. } = from_versioned_toml(&path, FORMAT)?;
            for (is_on, off_by) in [(catalog, &mut settings.catalog_off_by), (upstream, &mut settings.upstream_off_by)]
            {
                *off_by = off_by.take().or((is_on == Some(false)).then(|| path.clone()));
            }
            for registry in registries {
                if settings.registries.iter().all(|earlier| earlier.name != registry.name) {
                    settings.registries.push(TrustedRegistry { is_the_sites, folder: folder.clone(), ..registry });
                }
            }
        }
        Ok(settings)
    }

    pub(crate) fn registry(&self, name: &str) -> Option<&TrustedRegistry> {
        self.registries.iter().find(|listed| name.parse::<Name>().is_ok_and(|name| name == listed.name))
    }
}

/// A token as it stands alone in a file.
pub fn read_token(path: &Path) -> Result<String> {
    let token = read_user_file(path).and_then(|bytes| text::decode(&bytes)).context(|| "cannot read the token")?;
    match token.trim() {
        token if !token.is_empty() && token.chars().all(|c| c.is_ascii_graphic()) => Ok(token.to_owned()),
        _ => Err(Error::usage(format!("{} must hold one word of ASCII, the token", path.display()))),
    }
}

fn trust_folder(settings_folder: &Path, name: &Name) -> PathBuf {
    settings_folder.join("registries").join(name.as_str())
}

impl TrustedRegistry {
    /// Without its token.
    pub fn address(&self) -> Result<Location> {
        match self.location.contains("://") {
            true => self.location.parse(),
            false => Ok(Location::Folder(self.folder.join(&self.location))),
        }
    }

    pub(crate) fn location(&self) -> Result<Location> {
        self.address()?
            .with_token(self.token_file.as_ref().map(|file| read_token(&self.folder.join(file))).transpose()?)
    }

    pub(crate) fn pinned_root(&self) -> Result<Vec<u8>> {
        let path = self
            .root
            .as_ref()
            .map_or_else(|| trust_folder(&self.folder, &self.name).join("root.json"), |file| self.folder.join(file));
        let root = read_user_file(&path)
            .and_then(|bytes| text::decode(&bytes))
            .map_err(|error| error.with_kind(ErrorKind::Untrusted));
        root.map(String::into_bytes).hint("remove the registry and add it again")
    }

    pub(crate) fn open(&self, session: &Session<'_>) -> Result<Registry> {
        let (root, location) = (self.pinned_root()?, self.location()?);
        // What was seen says nothing once another root is pinned, or the administrator has added it anew.
        let trust = trust_folder(&self.folder, &self.name);
        let pin = Sha256::of([root.clone(), fs::read(trust.join(ADDED)).unwrap_or_default()].concat());
        let folder = match self.is_the_sites || self.root.is_some() {
            true => session.home.config.join("seen").join(format!("{}-{pin}", self.name)),
            false => trust,
        };
        let (memory, is_offline) = (folder.join("seen"), session.offline && location.needs_network());
        // Two refreshes at once could store older metadata over newer. A read-only home goes without.
        let _lock = files::lock(&folder.join("lock"), Access::Exclusive, || {});
        let mut registry = match is_offline {
            true => Registry::open_offline(&location, &root, &memory, Timestamp::now()),
            false => Registry::open(&location, &root, Some(&memory), Timestamp::now()),
        }?;
        self.partial.then(|| registry.believe_partial()).transpose()?;
        Ok(registry)
    }
}

/// Parses a TOML document that carries a `format` number.
pub(crate) fn from_versioned_toml<T: serde::de::DeserializeOwned>(path: &Path, supported: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    // The parser's own message quotes the line, which in settings may hold a password.
    let describe = |text: &str, error: toml::de::Error| match error
        .span()
        .filter(|_| text.contains('@') && path.ends_with(FILE))
    {
        Some(span) => Error::failed(format!(
            "at line {}: {}",
            text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1,
            error.message()
        )),
        None => error.into(),
    };
    let read = || {
        let text = text::decode(&read_user_file(path)?)?;
        text::check_format(toml::from_str::<Header>(&text).map_err(|error| describe(&text, error))?.format, supported)?;
        toml::from_str(&text).map_err(|error| describe(&text, error))
    };
    read().context(|| format!("cannot read {}", path.display()))
}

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
    let old = files::if_present(fs::read(folder.join(FILE)))?.map(|bytes| text::decode(&bytes)).transpose()?;
    let mut document: DocumentMut = old.unwrap_or_else(|| format!("format = {FORMAT}\n")).parse()?;
    let mut registries =
        document.remove("registry").and_then(|item| item.into_array_of_tables().ok()).unwrap_or_default();
    edit(folder, &mut registries, &settings)?;
    document["registry"] = Item::ArrayOfTables(registries);
    // A user's is readable by its owner only, as a location may hold a password.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(document.to_string().as_bytes())?;
    for_site.then(|| set_mode(file.path(), 0o644)).transpose()?;
    file.as_file().sync_data()?;
    file.persist(folder.join(FILE))?;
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
pub fn add_registry(session: &Session<'_>, addition: &Addition) -> Result<()> {
    let Addition { name, location, extends_catalog, for_site, .. } = addition;
    let root = text::decode(&read_user_file(&addition.root)?)?;
    let added = change(&session.home, *for_site, |folder, registries, settings| {
        refuse_the_sites(settings, name, *for_site)?;
        let (position, trust) = (position_of(registries, name), trust_folder(folder, name));
        let token_file = addition.token_file.as_deref().map(std::path::absolute).transpose()?;
        let earlier = settings.registry(name.as_str()).filter(|_| position.is_some());
        let entry = TrustedRegistry {
            name: name.clone(),
            location: location.to_setting(),
            extends_catalog: *extends_catalog,
            partial: false,
            root: earlier.and_then(|earlier| earlier.root.clone()),
            token_file,
            is_the_sites: *for_site,
            folder: folder.to_owned(),
        };
        if position.is_none() {
            files::if_present(fs::remove_dir_all(&trust))?;
            files::write_atomically(&trust.join("root.json"), root.as_bytes())?;
            files::write_atomically(&trust.join(ADDED), Timestamp::now().to_string().as_bytes())?;
        }
        if *for_site {
            // Whatever the administrator's umask.
            trust
                .ancestors()
                .take(3)
                .filter(|folder| folder.exists())
                .try_for_each(|folder| set_mode(folder, 0o755))?;
            ["root.json", ADDED]
                .map(|file| trust.join(file))
                .iter()
                .filter(|file| file.exists())
                .try_for_each(|file| set_mode(file, 0o644))?;
            if location.to_setting() != location.to_string() {
                session.reporter.warn("every user of this machine can read the password in its URL");
            }
        }
        let (opened, json) =
            (entry.open(session), |bytes: &[u8]| serde_json::from_slice::<serde_json::Value>(bytes).ok());
        let known = [Some(entry.pinned_root()?), opened.as_ref().ok().map(|registry| registry.root().to_vec())];
        if !known.iter().flatten().any(|known| json(known) == json(root.as_bytes())) {
            return Err(Error::untrusted("that name is already pinned to another root")
                .hint(format!("if the change is expected, first run: mlpkg registry remove {name}")));
        }
        let is_partial = match opened {
            Err(error) if error.kind == ErrorKind::Failed && location.needs_network() => {
                let hints = error.hints.iter().map(|hint| format!("; {hint}")).collect::<String>();
                session.reporter.warn(&format!(
                    "the registry could not be read now, and will be checked on first use: {error}{hints}"
                ));
                false
            }
            opened => opened?.believe_partial()?,
        };
        if is_partial {
            session.reporter.status("It is a filtered copy: mlpkg will choose among the builds that it says it has.");
        }
        let mut table = position.and_then(|position| registries.get(position).cloned()).unwrap_or_else(Table::new);
        table["name"] = value(name.as_str());
        table["location"] = value(&entry.location);
        table["extends-catalog"] = value(*extends_catalog);
        table["partial"] = if is_partial { value(true) } else { Item::None };
        table["token-file"] = entry.token_file.map_or(Item::None, |file| value(&*file.to_string_lossy()));
        match position.and_then(|position| registries.get_mut(position)) {
            Some(listed) => *listed = table,
            None => registries.push(table),
        }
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
    files::if_present(fs::remove_dir_all(trust_folder(if for_site { &home.site } else { &home.config }, name)))
        .map(drop)
}
