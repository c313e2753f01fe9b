//! Downloads a file of a Debian source package with apt-get, from the machine's own mirror, without root.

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
    fs::write(
        folder.join("sources.list"),
        format!("deb-src [trusted=yes check-valid-until=no] {mirror} {suite} main\n"),
    )?;
    let settings = [
        ("Dir::Etc::SourceList", "sources.list"),
        ("Dir::Etc::SourceParts", "parts"),
        ("Dir::State::Lists", "lists"),
        ("Dir::Cache", "cache"),
    ];
    let apt = |arguments: &[&str]| {
        let mut command = Client::new(Tool::Apt, "apt-get")?;
        command.args(settings.map(|(key, name)| format!("-o{key}={}", folder.join(name).display())));
        command.args(["-oDebug::NoLocking=1", "-qq"]).args(arguments).current_dir(folder);
        command.stdout().context(|| "apt-get failed")
    };
    apt(&["update"])?;
    apt(&["source", "--download-only", &format!("{}={}", purl.name, purl.version)])?;
    Ok(fs::rename(folder.join(artifact.file.file_name()), to)?)
}
