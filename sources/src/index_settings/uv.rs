//! Reads uv's settings on indexes and the network. Its others, such as `universal` or a hook's constraints, would
//! change what mlpkg asks of it.

use std::{
    env,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use mlpkg_index::{Context, Error, Result, text};
use mlpkg_system::{
    Secret,
    files::{self, env_path, system_path},
    secret, user_file,
};
use toml::{Table, Value};

use super::model::{Index, IndexSettings, as_url, is_true};

/// uv is given these as they are.
const PASSED: [&str; 7] =
    ["index-strategy", "keyring-provider", "prerelease", "exclude-newer", "no-proxy", "native-tls", "system-certs"];

static PROJECT: OnceLock<PathBuf> = OnceLock::new();

/// For the rest of this run, uv's settings are looked for from `folder` upwards, as with uv's own `--project`.
pub fn use_project(folder: &Path) {
    let _ = PROJECT.set(folder.to_owned());
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// `None` where there is no such file, or a `pyproject.toml` says nothing to uv.
fn table_in(path: &Path) -> Result<Option<Table>> {
    let Some(bytes) = user_file::read_if_present(path)? else { return Ok(None) };
    let parsed = text::decode(&bytes).and_then(|text| {
        // The parser's whole message quotes the line, which may hold a password.
        text.parse::<Table>().map_err(|error| Error::usage(error.message()))
    });
    if path.ends_with("pyproject.toml") {
        return Ok(parsed.ok().and_then(|table| table.get("tool")?.get("uv")?.as_table().cloned()));
    }
    parsed.map(Some).context(|| format!("cannot read uv's settings in {}", path.display()))
}

/// Each with the directory that its paths count from; the weakest first.
fn tables() -> Result<Vec<(PathBuf, Table)>> {
    let mut choices: Vec<Vec<PathBuf>> = Vec::new();
    if let Some(named) = env_path("UV_CONFIG_FILE") {
        choices.push(vec![named]);
    } else if !variable("UV_NO_CONFIG").is_some_and(|value| is_true(&value)) {
        let (shared, user) = if cfg!(windows) {
            (Vec::from_iter(env_path("ProgramData")), env_path("APPDATA"))
        } else {
            let shared = env_path("XDG_CONFIG_DIRS").unwrap_or_else(|| system_path("etc/xdg"));
            let user = env_path("XDG_CONFIG_HOME").or_else(|| Some(dirs::home_dir()?.join(".config")));
            (env::split_paths(&shared).chain([system_path("etc")]).collect(), user)
        };
        choices.push(shared.iter().map(|folder| folder.join("uv/uv.toml")).collect());
        choices.push(user.iter().map(|folder| folder.join("uv/uv.toml")).collect());
        let here = PROJECT.get().cloned().map_or_else(env::current_dir, Ok)?;
        choices.push(
            here.ancestors().flat_map(|folder| [folder.join("uv.toml"), folder.join("pyproject.toml")]).collect(),
        );
    }
    let mut tables = Vec::new();
    for paths in choices {
        if let Some((path, table)) = paths.iter().find_map(|path| Some((path, table_in(path).transpose()?))) {
            tables.push((files::parent(path).to_owned(), table?));
        }
    }
    Ok(tables)
}

/// The variables, in the form of a file.
fn table_of_variables() -> Table {
    let mut table = Table::new();
    let words = |name: &str| Vec::from_iter(variable(name).unwrap_or_default().split_whitespace().map(str::to_owned));
    let mut indexes = Vec::new();
    for (name, is_default) in [("UV_INDEX", false), ("UV_DEFAULT_INDEX", true)] {
        for word in words(name) {
            let mut index = Table::from_iter([("default".to_owned(), is_default.into())]);
            match word.split_once('=').filter(|(name, _)| !name.contains([':', '/'])) {
                Some((name, url)) => index.extend([("name".to_owned(), name.into()), ("url".to_owned(), url.into())]),
                None => index.extend([("url".to_owned(), word.into())]),
            }
            indexes.push(Value::Table(index));
        }
    }
    table.insert("index".to_owned(), indexes.into());
    table.insert("extra-index-url".to_owned(), words("UV_EXTRA_INDEX_URL").into());
    table.insert("allow-insecure-host".to_owned(), words("UV_INSECURE_HOST").into());
    let links = variable("UV_FIND_LINKS").unwrap_or_default();
    table.insert("find-links".to_owned(), Vec::from_iter(links.split_terminator(',')).into());
    for key in ["index-url", "index-strategy", "keyring-provider", "prerelease", "exclude-newer"] {
        let value = variable(&format!("UV_{}", key.to_uppercase().replace('-', "_")));
        table.extend(value.map(|value| (key.to_owned(), value.into())));
    }
    table
}

/// Credentials in variables go into the URL, as build scripts would inherit the variables.
fn with_credentials(name: &str, url: Secret) -> Secret {
    let stem = format!("UV_INDEX_{}", name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
    let Ok(mut parsed) = url::Url::parse(url.expose()) else { return url };
    let encoded = |part: &str| {
        let value = variable(&format!("{stem}_{part}"))?;
        Some(percent_encoding::utf8_percent_encode(&value, percent_encoding::NON_ALPHANUMERIC).to_string())
    };
    // Only a URL with no host refuses them.
    if let Some(user) = encoded("USERNAME") {
        let _ = parsed.set_username(&user);
    }
    if let Some(password) = encoded("PASSWORD") {
        let _ = parsed.set_password(Some(&password));
    }
    Secret::around(parsed)
}

fn apply(settings: &mut IndexSettings, folder: &Path, table: &Table) {
    let place =
        |text: &str| if text.contains("://") { text.to_owned() } else { folder.join(text).display().to_string() };
    let list = |key: &str| table.get(key).and_then(Value::as_array).into_iter().flatten();
    let texts = |key: &str| list(key).filter_map(Value::as_str);
    if let Some(url) = table.get("index-url").and_then(Value::as_str) {
        settings.default_index = Some(Index::at(&place(url)));
    }
    let mut indexes = Vec::new();
    for mut details in list("index").filter_map(Value::as_table).cloned() {
        let Some(Value::String(url)) = details.remove("url") else { continue };
        let name = details.remove("name").and_then(|name| name.as_str().map(str::to_owned));
        let is_default = details.remove("default") == Some(true.into());
        let mut url = as_url(&place(&url));
        if let Some(name) = &name {
            url = with_credentials(name, url);
            settings.uv_indexes.retain(|weaker| weaker.name.as_ref() != Some(name));
        }
        let index = Index { name, url, details };
        if is_default { settings.default_index = Some(index) } else { indexes.push(index) }
    }
    indexes.extend(texts("extra-index-url").map(|url| Index::at(&place(url))));
    settings.uv_indexes.splice(..0, indexes);
    settings.find_links.extend(texts("find-links").map(|link| as_url(&place(link))));
    settings.trusted_hosts.extend(texts("allow-insecure-host").chain(texts("trusted-host")).map(str::to_owned));
    settings.no_index |= table.get("no-index").and_then(Value::as_bool) == Some(true);
    for key in ["no-binary", "only-binary"] {
        for names in texts(key) {
            settings.set(key, names);
        }
    }
    for (key, proxy) in ["http-proxy", "https-proxy"].into_iter().zip(&mut settings.proxies) {
        if let Some(url) = table.get(key).and_then(Value::as_str) {
            *proxy = Some(Secret::around(url));
        }
    }
    let passed = table.iter().filter(|(key, _)| PASSED.contains(&key.as_str()));
    settings.for_uv_alone.extend(passed.map(|(key, value)| (key.clone(), value.clone())));
}

pub(super) fn read_into(settings: &mut IndexSettings) -> Result<()> {
    for (folder, table) in tables()? {
        apply(settings, &folder, &table);
        if let Some(of_pip_commands) = table.get("pip").and_then(Value::as_table) {
            apply(settings, &folder, of_pip_commands);
        }
    }
    apply(settings, &env::current_dir()?, &table_of_variables());
    // A variable with a password is kept from uv, so its proxy must be among the settings.
    for (scheme, proxy) in ["http", "https"].into_iter().zip(&mut settings.proxies) {
        let names = [scheme, "all"].map(|start| format!("{start}_proxy"));
        let named = names.iter().find_map(|name| variable(&name.to_uppercase()).or_else(|| variable(name)));
        if let Some(url) = named.filter(|url| proxy.is_none() && !secret::in_urls(url).is_empty()) {
            *proxy = Some(Secret::around(url));
        }
    }
    if let Some(hosts) = variable("NO_PROXY").or_else(|| variable("no_proxy")) {
        let hosts = Vec::from_iter(hosts.split(',').map(str::trim));
        settings.for_uv_alone.entry("no-proxy").or_insert(hosts.into());
    }
    Ok(())
}
