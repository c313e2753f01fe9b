//! The settings on indexes and the network, in one form for both programs.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use mlpkg_index::{Name, text};
use mlpkg_system::{Secret, files};
use toml::{Table, Value};

use crate::requirements::public_url;

/// pip's keys that take several values.
pub(super) const LISTS: [&str; 6] =
    ["extra-index-url", "find-links", "trusted-host", "no-binary", "only-binary", "constraint"];
const ALL: &str = ":all:";

#[derive(Debug, Clone)]
pub struct Index {
    /// As uv's settings name it.
    pub name: Option<String>,
    pub url: Secret,
    /// Its other keys in uv's settings.
    pub(super) details: Table,
}

impl Index {
    pub(super) fn at(url: &str) -> Self {
        Self { name: None, url: as_url(url), details: Table::new() }
    }

    /// It supplies only the packages that are tied to it.
    fn is_explicit(&self) -> bool {
        self.details.get("explicit").and_then(Value::as_bool) == Some(true)
    }

    fn is_flat(&self) -> bool {
        self.details.get("format").and_then(Value::as_str) == Some("flat")
    }
}

#[derive(Debug, Clone, Default)]
pub struct IndexSettings {
    /// `None` leaves it to the program.
    pub(super) default_index: Option<Index>,
    /// Those of uv's settings. As in uv, the first that has a name supplies it.
    pub(super) uv_indexes: Vec<Index>,
    /// Those of pip's. As in pip, the best version of all counts.
    pub(super) pip_indexes: Vec<Index>,
    pub(super) find_links: Vec<Secret>,
    pub(super) no_index: bool,
    pub(super) trusted_hosts: Vec<String>,
    /// For HTTP, and for HTTPS.
    pub(super) proxies: [Option<Secret>; 2],
    pub(crate) certificates: Option<PathBuf>,
    pub(crate) client_certificate: Option<PathBuf>,
    pub(crate) timeout: Option<String>,
    /// Names, or `:all:`.
    no_binary: BTreeSet<String>,
    only_binary: BTreeSet<String>,
    /// Files or URLs.
    pub constraints: Vec<Secret>,
    /// Keys of uv's settings that it is given as they are.
    pub(super) for_uv_alone: Table,
}

/// A path counts from where the user stands, and uv and pip run elsewhere.
pub(super) fn as_url(place: &str) -> Secret {
    if place.contains("://") {
        return Secret::around(place);
    }
    let path = match (place.strip_prefix("~/"), dirs::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(place.strip_prefix("file:").unwrap_or(place)),
    };
    Secret::around(url::Url::from_file_path(files::real(&path)).map_or_else(|()| place.to_owned(), String::from))
}

pub(super) fn is_true(value: &str) -> bool {
    ["1", "true", "yes", "on", "y", "t"].contains(&value.trim().to_lowercase().as_str())
}

/// As in pip, a name leaves the other list, and `:all:` empties it.
fn add_formats(list: &mut BTreeSet<String>, other: &mut BTreeSet<String>, names: &str) {
    for name in names.split(',').map(str::trim) {
        if name == ":none:" {
            list.clear();
        } else if name == ALL {
            other.clear();
            *list = BTreeSet::from([ALL.to_owned()]);
        } else if let Ok(name) = name.parse::<Name>() {
            other.remove(name.as_str());
            list.insert(name.to_string());
        }
    }
}

impl IndexSettings {
    /// Takes one value of one of pip's keys, and passes over the keys that are not about indexes.
    pub(super) fn set(&mut self, key: &str, value: &str) {
        match key {
            "index-url" => self.default_index = Some(Index::at(value)),
            "extra-index-url" => self.pip_indexes.push(Index::at(value)),
            "find-links" => self.find_links.push(as_url(value)),
            "no-index" => self.no_index = is_true(value),
            "trusted-host" => self.trusted_hosts.push(value.to_owned()),
            "proxy" => self.proxies = [value; 2].map(|proxy| Some(Secret::around(proxy))),
            "cert" => self.certificates = Some(files::real(value.as_ref())),
            "client-cert" => self.client_certificate = Some(files::real(value.as_ref())),
            "timeout" | "default-timeout" => self.timeout = value.split('.').next().map(str::to_owned),
            "no-binary" => add_formats(&mut self.no_binary, &mut self.only_binary, value),
            "only-binary" => add_formats(&mut self.only_binary, &mut self.no_binary, value),
            // The hook's own constraints are for pip alone.
            "constraint" if !value.ends_with("/mlpkg-constraints.txt") && value != super::pip::NULL_FILE => {
                self.constraints.push(Secret::around(value));
            }
            "pre" if is_true(value) => {
                self.for_uv_alone.insert("prerelease".to_owned(), "allow".into());
            }
            "keyring-provider" if ["import", "subprocess"].contains(&value) => {
                self.for_uv_alone.insert(key.to_owned(), "subprocess".into());
            }
            _ => {}
        }
    }

    /// Whether the user has said where packages come from, in place of the usual index or beside it.
    pub fn has_own_index(&self) -> bool {
        let has_more = !self.uv_indexes.iter().all(Index::is_explicit) || !self.pip_indexes.is_empty();
        self.no_index || self.default_index.is_some() || has_more
    }

    /// The same, or has named a directory or a page of files.
    pub fn has_own_files(&self) -> bool {
        self.has_own_index() || !self.uv_indexes.is_empty() || !self.find_links.is_empty()
    }

    /// Whether `--no-binary` names it.
    pub fn names_for_source(&self, name: &Name) -> bool {
        self.no_binary.contains(name.as_str())
    }

    /// Whether `--no-binary` holds for it.
    pub fn wants_source(&self, name: &Name) -> bool {
        self.names_for_source(name) || (self.no_binary.contains(ALL) && !self.only_binary.contains(name.as_str()))
    }

    /// The same, with the links of `page` as the only place to look.
    pub fn only_from(&self, page: Option<&Path>) -> Self {
        let find_links = page.iter().map(|page| as_url(&page.to_string_lossy())).collect();
        Self { no_index: true, find_links, ..self.clone() }
    }

    pub fn named_indexes(&self) -> impl Iterator<Item = &Index> {
        self.uv_indexes.iter().chain(&self.default_index).filter(|index| index.name.is_some())
    }

    /// The name that uv's settings give the index at `url`.
    pub fn name_of_index(&self, url: &str) -> Option<String> {
        let place = |url: &str| Some(public_url(as_url(url).expose()).ok()?.trim_end_matches('/').to_owned());
        self.named_indexes().find(|index| place(index.url.expose()) == place(url))?.name.clone()
    }

    /// For files that a hash vouches for: any index may supply them, in any form.
    pub(crate) fn for_pinned_files(&self) -> Self {
        let mut settings = Self { no_binary: BTreeSet::new(), only_binary: BTreeSet::new(), ..self.clone() };
        settings.for_uv_alone.insert("index-strategy".to_owned(), "unsafe-best-match".into());
        for index in &mut settings.uv_indexes {
            index.details.remove("explicit");
        }
        settings
    }

    pub(crate) fn proxy(&self) -> Option<&Secret> {
        self.proxies.iter().rev().flatten().next()
    }

    /// pip passes over a directory that is not there, and reads the pages in one that is. uv does neither.
    fn present_links(&self) -> Vec<String> {
        let mut links = Vec::new();
        for link in self.find_links.iter().map(Secret::expose) {
            let local = url::Url::parse(link).ok().filter(|url| url.scheme() == "file");
            let Some(Ok(path)) = local.map(|url| url.to_file_path()) else {
                links.push(link.to_owned());
                continue;
            };
            links.extend(path.exists().then(|| link.to_owned()));
            let entries =
                BTreeSet::from_iter(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            let pages =
                entries.iter().filter(|entry| entry.extension().is_some_and(|kind| kind == "html" || kind == "htm"));
            links.extend(pages.filter_map(|page| Some(url::Url::from_file_path(page).ok()?.into())));
        }
        links
    }

    /// As pip's variables, for a private file.
    pub(crate) fn for_pip(&self) -> BTreeMap<&'static str, String> {
        let (flat, simple): (Vec<&Index>, Vec<&Index>) =
            self.uv_indexes.iter().chain(&self.pip_indexes).partition(|index| index.is_flat());
        let links = flat.iter().map(|index| index.url.expose().to_owned()).chain(self.present_links());
        let path = |path: &Option<PathBuf>| text::list(path.iter().map(|path| path.display()));
        let keyring = self.for_uv_alone.get("keyring-provider").and_then(Value::as_str);
        let mut variables = BTreeMap::from([
            ("PIP_INDEX_URL", text::list(self.default_index.iter().map(|index| index.url.expose()))),
            ("PIP_EXTRA_INDEX_URL", text::join(simple.iter().map(|index| index.url.expose()), " ")),
            ("PIP_FIND_LINKS", text::join(links, " ")),
            ("PIP_NO_INDEX", if self.no_index { "1" } else { "" }.to_owned()),
            ("PIP_TRUSTED_HOST", self.trusted_hosts.join(" ")),
            ("PIP_PROXY", text::list(self.proxy().map(Secret::expose))),
            ("PIP_CERT", path(&self.certificates)),
            ("PIP_CLIENT_CERT", path(&self.client_certificate)),
            ("PIP_TIMEOUT", text::list(&self.timeout)),
            ("PIP_KEYRING_PROVIDER", text::list(keyring)),
        ]);
        variables.retain(|_, value| !value.is_empty());
        variables
    }

    /// As a `uv.toml`, for a private file. `offered` is the directory of metadata-only wheels, and `wheels_only` are
    /// the names that must not be built.
    pub(crate) fn for_uv(&self, offered: Option<&Path>, wheels_only: &BTreeSet<String>) -> Table {
        let mut table = self.for_uv_alone.clone();
        let describe = |index: &Index, is_default: bool| {
            let mut entry = index.details.clone();
            entry.extend(index.name.iter().map(|name| ("name".to_owned(), name.as_str().into())));
            entry.insert("url".to_owned(), index.url.expose().into());
            entry.insert("default".to_owned(), is_default.into());
            Value::Table(entry)
        };
        let mut indexes = Vec::from_iter(self.uv_indexes.iter().map(|index| describe(index, false)));
        // Where two have the same version, pip takes the one of its main index. uv asks its default last.
        match (&self.default_index, self.pip_indexes.split_last()) {
            (Some(main), Some((last, others))) => {
                indexes.extend([main].into_iter().chain(others).map(|index| describe(index, false)));
                indexes.push(describe(last, true));
            }
            (main, _) => {
                indexes.extend(self.pip_indexes.iter().map(|index| describe(index, false)));
                indexes.extend(main.iter().map(|index| describe(index, true)));
            }
        }
        if !self.no_index {
            table.insert("index".to_owned(), indexes.into());
        }
        table.insert("no-index".to_owned(), self.no_index.into());
        if self.uv_indexes.iter().all(Index::is_explicit) {
            table.entry("index-strategy").or_insert("unsafe-best-match".into());
        }
        let offered = offered.map(|folder| as_url(&folder.to_string_lossy()));
        let links = offered.iter().map(|url| url.expose().to_owned()).chain(self.present_links());
        table.insert("find-links".to_owned(), Vec::from_iter(links).into());
        table.insert("allow-insecure-host".to_owned(), self.trusted_hosts.clone().into());
        for (key, proxy) in ["http-proxy", "https-proxy"].into_iter().zip(&self.proxies) {
            table.extend(proxy.iter().map(|proxy| (key.to_owned(), proxy.expose().into())));
        }
        let mut formats = Table::new();
        formats.insert("only-binary".to_owned(), Vec::from_iter(self.only_binary.union(wheels_only).cloned()).into());
        formats.insert("no-binary".to_owned(), Vec::from_iter(self.no_binary.difference(wheels_only).cloned()).into());
        table.insert("pip".to_owned(), formats.into());
        table
    }
}
