//! Downloads a Debian package, or a file of its source, with apt-get, from the machine's own mirror, without root.

use std::{path::Path, process::Command};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, Purl, Result};
use mlpkg_system::{
    clients::{Client, Tool},
    process,
};

use crate::Cache;

pub(super) fn download(cache: &Cache, purl: &Purl, artifact: &Artifact, to: &Path) -> Result<()> {
    let suite = purl.qualifiers.get("distro").ok_or_else(|| Error::failed(format!("{purl} has no `distro`")))?;
    let mirrors = process::output(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI)",
    ]))?;
    let mirror = mirrors.lines().find(|uri| uri.trim_end_matches('/').ends_with("/debian"));
    let mirror = mirror.ok_or_else(|| Error::failed("this machine's apt has no Debian mirror"))?;

    // apt gets a list and a state of its own. The suite's key may have expired; the spec's hash vouches for the file.
    let scratch = cache.scratch()?;
    let folder = scratch.path();
    for name in ["lists/partial", "cache", "parts"] {
        fs::create_dir_all(folder.join(name))?;
    }
    let arch = purl.qualifiers.get("arch");
    let component = purl.qualifiers.get("component").map_or("main", String::as_str);
    let start = arch.map_or("deb-src [".to_owned(), |arch| format!("deb [arch={arch} "));
    let line = format!("{start}trusted=yes check-valid-until=no] {mirror} {suite} {component}\n");
    fs::write(folder.join("sources.list"), line)?;
    let settings = [
        ("Dir::Etc::SourceList", "sources.list"),
        ("Dir::Etc::SourceParts", "parts"),
        ("Dir::State::Lists", "lists"),
        ("Dir::Cache", "cache"),
    ];
    let apt = |arguments: &[&str]| {
        let mut command = Client::new(Tool::Apt, "apt-get")?;
        command.args(settings.map(|(key, name)| format!("-o{key}={}", folder.join(name).display())));
        command.args(["-oDebug::NoLocking=1", "-oAcquire::Languages=none", "-qq"]).args(arguments).current_dir(folder);
        command.stdout().context(|| "apt-get failed")
    };
    apt(&["update"])?;
    let package = format!("{}={}", purl.name, purl.version);
    match arch {
        Some(_) => apt(&["download", &package])?,
        None => apt(&["source", "--download-only", &package])?,
    };
    Ok(fs::rename(folder.join(artifact.file.file_name()), to)?)
}
