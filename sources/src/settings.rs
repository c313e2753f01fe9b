//! The site's settings and the user's: which registries are trusted, in which order, and what else may be used.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use fs_err as fs;
use jiff::Timestamp;
use mlpkg_index::{Context, Error, ErrorKind, Name, Result, Sha256, catalog, text};
use mlpkg_registry::{Location, Registry};
use mlpkg_system::{
    Secret,
    files::{self, Access},
    link::LinkMode,
    network, user_file,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_with::{As, DisplayFromStr, PickFirst, Same};

use crate::Home;

pub const FORMAT: u32 = 1;
pub const FILE: &str = "settings.toml";
/// Beside a pinned root: when it was pinned.
pub const ADDED: &str = "added";
/// Beside it too, and private: the registry's URL with its password.
pub const CREDENTIALS: &str = "url-with-password";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SettingsFile {
    #[serde(rename = "format")]
    _format: IgnoredAny,
    catalog: Option<bool>,
    upstream: Option<bool>,
    #[serde(rename = "link-mode")]
    link_mode: Option<LinkMode>,
    #[serde(rename = "shared-cache")]
    shared_cache: Option<PathBuf>,
    #[serde(default)]
    indexes: BTreeMap<Name, String>,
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
    /// The user's outranks the site's.
    pub link_mode: Option<LinkMode>,
    /// Likewise.
    pub shared_cache: Option<PathBuf>,
    /// Where a vendor's indexes lie, or `off`. The user's outranks the site's.
    pub indexes: BTreeMap<Name, Secret>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct TrustedRegistry {
    pub name: Name,
    #[serde(deserialize_with = "Secret::deserialize_around")]
    pub location: Secret,
    #[serde(default)]
    pub extends_catalog: bool,
    /// Its unsigned list of the files that it has is believed. Any other server could hide releases with one.
    #[serde(default)]
    pub partial: bool,
    /// These two count from the settings' folder.
    pub root: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    #[serde(skip)]
    pub is_the_sites: bool,
    #[serde(skip)]
    pub folder: PathBuf,
}

impl Settings {
    pub fn read(home: &Home) -> Result<Self> {
        let mut settings = Self::default();
        for (folder, is_the_sites) in [(&home.site, true), (&home.config, false)] {
            let path = folder.join(FILE);
            if !path.try_exists().context(|| format!("cannot read {}", path.display()))? {
                continue;
            }
            let SettingsFile { catalog: has_catalog, upstream, link_mode, shared_cache, indexes, registries, .. } =
                from_versioned_toml(&path, FORMAT)?;
            settings.link_mode = link_mode.or(settings.link_mode);
            settings.shared_cache = shared_cache.map(|path| folder.join(path)).or(settings.shared_cache);
            for (name, place) in indexes {
                if catalog::vendors().iter().all(|vendor| vendor.name != name) {
                    let known = text::list(catalog::vendors().iter().map(|vendor| &vendor.name));
                    return Err(Error::usage(format!(
                        "{} names the index `{name}`, which is not known",
                        path.display()
                    ))
                    .hint(format!("known indexes: {known}")));
                }
                settings.indexes.insert(name, Secret::around(place));
            }
            for (is_on, off_by) in
                [(has_catalog, &mut settings.catalog_off_by), (upstream, &mut settings.upstream_off_by)]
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

    pub fn upstream_refusal(&self) -> Option<Error> {
        let file = self.upstream_off_by.as_ref()?.display();
        let error = Error::failed(format!("no registry has it, and {file} turns upstream access off"));
        Some(error.hint("ask whoever runs your site's registry to mirror it"))
    }

    pub fn registry(&self, name: &str) -> Option<&TrustedRegistry> {
        self.registries.iter().find(|listed| name.parse::<Name>().is_ok_and(|name| name == listed.name))
    }
}

/// A token as it stands alone in a file.
pub fn read_token(path: &Path) -> Result<Secret> {
    let token = user_file::read(path).and_then(|bytes| text::decode(&bytes)).context(|| "cannot read the token")?;
    match token.trim() {
        token if !token.is_empty() && token.chars().all(|c| c.is_ascii_graphic()) => Ok(Secret::new(token)),
        _ => Err(Error::usage(format!("{} must hold one word of ASCII, the token", path.display()))),
    }
}

pub fn trust_folder(settings_folder: &Path, name: &Name) -> PathBuf {
    settings_folder.join("registries").join(name.as_str())
}

impl TrustedRegistry {
    /// Without its token.
    pub fn address(&self) -> Result<Location> {
        let text = self.location.expose();
        if Location::looks_like_url(text) { text.parse() } else { Ok(Location::Folder(self.folder.join(text))) }
    }

    pub fn location(&self) -> Result<Location> {
        let mut location = self.address()?;
        let stored = user_file::read_if_present(&trust_folder(&self.folder, &self.name).join(CREDENTIALS));
        if let Some(bytes) = stored.hint("ask the administrator to let you read the registry's password")? {
            let with_password: Location = text::decode(&bytes)?.parse()?;
            // The password is for that address alone, whatever the settings have come to say.
            if with_password.to_string() == location.to_string() && location.with_credentials().is_none() {
                location = with_password;
            }
        }
        location.with_token(self.token_file.as_ref().map(|file| read_token(&self.folder.join(file))).transpose()?)
    }

    pub fn pinned_root(&self) -> Result<Vec<u8>> {
        let path = self
            .root
            .as_ref()
            .map_or_else(|| trust_folder(&self.folder, &self.name).join("root.json"), |file| self.folder.join(file));
        let root = user_file::read(&path)
            .and_then(|bytes| text::decode(&bytes))
            .map_err(|error| error.with_kind(ErrorKind::Untrusted));
        root.map(String::into_bytes).hint("remove the registry and add it again")
    }

    pub fn open(&self, home: &Home) -> Result<Registry> {
        let root = self.pinned_root()?;
        let location = self.location()?;
        // What was seen says nothing once another root is pinned, or the administrator has added it anew.
        let trust = trust_folder(&self.folder, &self.name);
        let pin = Sha256::of([root.clone(), fs::read(trust.join(ADDED)).unwrap_or_default()].concat());
        let folder = match self.is_the_sites || self.root.is_some() {
            true => home.config.join("seen").join(format!("{}-{pin}", self.name)),
            false => trust,
        };
        let memory = folder.join("seen");
        let is_offline = network::is_offline() && location.needs_network();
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
pub fn from_versioned_toml<T: serde::de::DeserializeOwned>(path: &Path, supported: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Header {
        #[serde(with = "As::<PickFirst<(Same, DisplayFromStr)>>")]
        format: u32,
    }
    // The parser's own message quotes the line, which in settings may hold a password.
    let describe = |text: &str, error: toml::de::Error| match error.span() {
        Some(span) if path.ends_with(FILE) => {
            let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
            Error::failed(format!("at line {line}: {}", error.message()))
        }
        _ => error.into(),
    };
    let read = || {
        let text = text::decode(&user_file::read(path)?)?;
        text::check_format(toml::from_str::<Header>(&text).map_err(|error| describe(&text, error))?.format, supported)?;
        toml::from_str(&text).map_err(|error| describe(&text, error))
    };
    read().context(|| format!("cannot read {}", path.display()))
}
