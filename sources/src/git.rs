//! Keeps passwords off git's command lines: it hands a remote's URL to a helper as an argument.

use std::{ffi::OsString, path::Path};

use mlpkg_index::Result;
use mlpkg_system::{Secret, access};
use url::{Position, Url};

/// Whether it is a commit's whole id.
pub fn is_commit(text: &str) -> bool {
    [40, 64].contains(&text.len()) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn has_credentials(url: &Url) -> bool {
    url.scheme().starts_with("http") && (!url.username().is_empty() || url.password().is_some())
}

/// `url` may begin with `git+`.
pub(crate) fn without_credentials(url: &str) -> Result<String> {
    let rest = url.strip_prefix("git+").unwrap_or(url);
    let parsed = Url::parse(rest)?;
    if !has_credentials(&parsed) {
        return Ok(url.to_owned());
    }
    Ok(format!("{}{}://{}", &url[..url.len() - rest.len()], parsed.scheme(), &parsed[Position::BeforeHost..]))
}

/// Writes the credentials of `remotes`, and `proxy`, into the private `folder`. Returns the variables that have git
/// read them, after any settings that the user gives it the same way.
pub(crate) fn private_settings(
    folder: &Path,
    remotes: &[Secret],
    proxy: Option<&Secret>,
) -> Result<Vec<(String, OsString)>> {
    let mut credentials = String::new();
    for remote in remotes {
        let url = Url::parse(remote.expose().trim_start_matches("git+"))?;
        if has_credentials(&url) {
            let host = &url[Position::BeforeHost..Position::AfterPort];
            let password = url.password().unwrap_or_default();
            credentials += &format!("{}://{}:{password}@{host}\n", url.scheme(), url.username());
        }
    }
    // git reads a quoted value much as JSON does.
    let mut settings = String::new();
    if !credentials.is_empty() {
        let store = folder.join("git-credentials");
        access::write_private(&store, credentials)?;
        let helper = format!("store --file={}", shlex::try_quote(&store.to_string_lossy())?);
        settings += &format!("[credential]\nhelper =\nhelper = {}\n", serde_json::to_string(&helper)?);
    }
    if let Some(proxy) = proxy {
        settings += &format!("[http]\nproxy = {}\n", serde_json::to_string(proxy.expose())?);
    }
    if settings.is_empty() {
        return Ok(Vec::new());
    }
    let file = folder.join("git-settings");
    access::write_private(&file, settings)?;
    let count: u16 = std::env::var("GIT_CONFIG_COUNT").ok().and_then(|count| count.parse().ok()).unwrap_or(0);
    Ok(vec![
        ("GIT_CONFIG_COUNT".to_owned(), (u32::from(count) + 1).to_string().into()),
        (format!("GIT_CONFIG_KEY_{count}"), "include.path".into()),
        (format!("GIT_CONFIG_VALUE_{count}"), file.into()),
    ])
}
