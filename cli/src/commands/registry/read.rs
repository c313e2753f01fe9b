//! The commands that only read a registry.

use std::{
    io::Write,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use indicatif::HumanBytes;
use jiff::Timestamp;
use mlpkg_index::{Context, Error, ErrorKind, Result, text};
use mlpkg_registry::{
    audit,
    roots::RootSummary,
    serve::{Identity, Server},
};
use mlpkg_sources::{Named, Sources, settings};
use mlpkg_system::{Reporter, secret};
use serde_json::json;

use super::moment;
use crate::terminal::{Terminal, table};

/// As much as a key's file name shows.
const SHORT_ID: usize = 8;

pub(super) fn describe_root(root: &RootSummary) -> Vec<String> {
    let roles = root.roles.iter().map(|role| {
        let ids = text::list(role.keys.iter().map(|id| id.chars().take(SHORT_ID).collect::<String>()));
        [format!("  {}", role.role), format!("{} of {}", role.threshold, role.keys.len()), ids]
    });
    [format!("Root {}, valid until {}:", root.version, moment(root.expires))].into_iter().chain(table(roles)).collect()
}

pub(super) fn check(named: &Named, warn_until: Timestamp, terminal: &Terminal) -> Result<()> {
    let sources = Sources::new(terminal, false)?;
    let checked = audit::check(&mut named.open(&sources, Timestamp::UNIX_EPOCH)?, warn_until)?;
    if !named.is_pinned(&sources)? {
        terminal.status("Checked against its own root; --root also shows whose it is.");
    }
    terminal.result(&checked, || {
        let packages = text::count(checked.packages, "package");
        let files = text::count(checked.blobs, "file");
        let verdict = format!(
            "No faults in {packages} and {files} ({}), signed until {}",
            HumanBytes(checked.bytes),
            moment(checked.expires)
        );
        describe_root(&checked.root).into_iter().chain(checked.faults.is_empty().then_some(verdict)).collect()
    })?;
    for warning in &checked.warnings {
        terminal.warn(warning);
    }
    if checked.faults.is_empty() {
        return Ok(());
    }
    let is_untrusted =
        checked.faults.iter().any(|fault| ["changed-blob", "changed-root", "expired"].contains(&fault.kind));
    let kind = if is_untrusted { ErrorKind::Untrusted } else { ErrorKind::Failed };
    let error = Error::new(kind, format!("the registry has {}", text::count(checked.faults.len(), "fault")));
    let error = checked.faults.iter().fold(error, |error, fault| error.because(&fault.detail));
    match checked.faults.iter().any(|fault| fault.kind.ends_with("blob")) {
        true => Err(error.hint("delete a changed file; publishing or mirroring again puts back what is missing")),
        false => Err(error),
    }
}

pub(super) fn list(named: &Named, terminal: &Terminal) -> Result<()> {
    let mut registry = named.open(&Sources::new(terminal, false)?, Timestamp::UNIX_EPOCH)?;
    let contents = registry.held_contents()?;
    let mut entries = Vec::new();
    let mut rows = Vec::new();
    let mut add = |kind: &str,
                   [name, version, variant, platform]: [String; 4],
                   size: Option<u64>,
                   yanked: Option<&String>| {
        let note = yanked.map_or_else(|| kind.replace("binary", ""), |reason| format!("yanked: {reason}"));
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        entries.push(json!({"kind": kind, "name": name, "version": version, "variant": known(&variant), "platform": known(&platform), "size": size, "yanked": yanked}));
        rows.push([
            name,
            version,
            variant,
            platform,
            size.map(|size| HumanBytes(size).to_string()).unwrap_or_default(),
            note,
        ]);
    };
    for package in &contents.packages {
        let name = || package.name.to_string();
        for (release, file) in package.releases.iter().filter_map(|release| Some((release, release.artifacts.first()?)))
        {
            let words =
                [name(), release.version.to_string(), release.variant.to_string(), release.platform.to_string()];
            add("binary", words, Some(file.size), release.yanked.as_ref());
        }
        for route in &package.sources {
            add(
                "recipe",
                [name(), route.version.to_string(), route.variant.to_string(), route.os.to_string()],
                None,
                None,
            );
        }
    }
    for (kind, shelf) in &contents.shelves {
        for file in &shelf.files {
            add(
                &format!("for-{}", kind.name()),
                [file.name.clone(), file.version.clone(), String::new(), String::new()],
                Some(file.artifact.size),
                None,
            );
        }
    }
    if rows.is_empty() {
        terminal.status("Nothing is published yet.");
    }
    terminal.result(&json!({"contents": entries, "expires": registry.expires()}), || table(rows))
}

pub(super) fn serve(
    folder: &Path,
    address: SocketAddr,
    identity: Identity,
    token_file: Option<PathBuf>,
    terminal: &Terminal,
) -> Result<()> {
    let token = token_file.as_deref().map(settings::read_token).transpose()?;
    let is_quiet = terminal.is_quiet();
    let log = move |line: &str| {
        _ = (!is_quiet).then(|| std::io::stderr().write_all(format!("{}\n", secret::mask(line)).as_bytes()))
    };
    let server =
        Server::new(folder, identity, token.as_ref(), log).context(|| format!("cannot serve {}", folder.display()))?;
    server.run(address, |address| {
        if token.is_some() && !address.ip().is_loopback() {
            terminal.warn("the token will travel unencrypted; put a proxy with TLS in front");
        }
        let url = format!("http://{address}");
        terminal.result(&json!({"url": url}), || {
            let clients =
                [("pip and uv", format!("--index-url {url}/simple/")), ("R", format!("repos = \"{url}/cran\""))];
            let clients = table(clients.map(|(client, setting)| [format!("  {client}"), setting]));
            [format!("Serving {} at {url}/ until Ctrl-C", folder.display())].into_iter().chain(clients).collect()
        })
    })
}
