//! Downloads a Debian package, or a file of its source, with apt-get, from the machine's own mirror, without root.

use std::{path::Path, process::Command};

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, Purl, Result};
use mlpkg_system::{
    clients::{Client, Tool},
    process,
};

use crate::Cache;

fn mirror() -> Result<String> {
    let listed = |filter: &[&str]| {
        let format = ["indextargets", "--format", "$(REPO_URI) $(RELEASE)"];
        process::output(Command::new("apt-get").args(format).args(filter))
    };
    let mut mirrors = listed(&["Label: Debian"])?;
    // apt knows no labels before its first update.
    if mirrors.trim().is_empty() {
        mirrors = listed(&["--no-release-info", "Component: main"])?;
    }
    let mut mirrors = mirrors.lines().filter_map(|line| line.rsplit_once(' '));
    let found = mirrors.find(|(_, suite)| !suite.ends_with("-security")).map(|(uri, _)| uri.to_owned());
    found.ok_or_else(|| Error::failed("this machine's apt has no Debian mirror"))
}

pub(super) fn download(cache: &Cache, purl: &Purl, artifact: &Artifact, to: &Path) -> Result<()> {
    let suite = purl.qualifiers.get("distro").ok_or_else(|| Error::failed(format!("{purl} has no `distro`")))?;
    let mirror = mirror()?;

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
