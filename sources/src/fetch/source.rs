//! Puts a pinned source tree into a directory. Nothing of it is unpacked before its hash is right.

use std::path::Path;

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, ErrorKind, Result, Source};
use mlpkg_system::{
    Secret,
    clients::{Client, Tool},
    copy,
    link::LinkMode,
    network, owned,
    python::Interpreter,
    secret,
};

use super::archives;
use crate::{cache, git, sources::Sources};

/// A source that cannot be had gives way to the next. One that is not the pinned file ends the build.
pub fn source_tree(
    sources: &Sources<'_>,
    alternatives: &[Source],
    python: Option<&Interpreter>,
    to: &Path,
) -> Result<()> {
    let mut failure = Error::failed("none of its sources could be had");
    for source in alternatives {
        owned::remove(to)?;
        fs::create_dir_all(to)?;
        let fetched = match source {
            Source::Archive(artifact) => unpack(sources, python, artifact, to),
            Source::Git { url, commit } => {
                clone(sources, url, commit, to).context(|| format!("cannot fetch commit {commit} of {url}"))
            }
        };
        match fetched {
            Err(error) if error.kind == ErrorKind::Failed => {
                failure = error.hints.iter().fold(failure.because(&error), Error::hint);
            }
            other => return other,
        }
    }
    failure.hints.dedup();
    Err(failure.hint("--from DIR takes your own copy of the source"))
}

fn unpack(sources: &Sources<'_>, python: Option<&Interpreter>, artifact: &Artifact, to: &Path) -> Result<()> {
    let trees = archives::trees(sources, python, &[artifact])?;
    let tree = trees[&artifact.sha256].without_top_folder();
    for path in &tree.folders {
        fs::create_dir_all(to.join(path))?;
    }
    // A build may change any of its files.
    let mut placer = sources.cache()?.placer(LinkMode::Copy);
    for (path, file) in &tree.files {
        copy::make_parent(&to.join(path))?;
        placer.place(file, &to.join(path))?;
        // With one time for all, make takes no generated file of the archive for stale.
        copy::set_modified(&to.join(path), cache::seal())?;
    }
    // Every folder is made before any link, so nothing is ever written through one.
    for path in tree.links.keys() {
        copy::make_parent(&to.join(path))?;
    }
    tree.links.iter().try_for_each(|(path, target)| copy::link(&to.join(target), &to.join(path)))
}

fn clone(sources: &Sources<'_>, url: &str, commit: &str, to: &Path) -> Result<()> {
    secret::in_urls(url);
    if !url.starts_with("file://") {
        network::require_upstream()?;
    }
    sources.reporter.status(&format!("Fetching commit {commit} of {url}"));
    let scratch = sources.cache()?.scratch()?;
    let remote = git::without_credentials(url)?;
    let settings = git::private_settings(scratch.path(), &[Secret::around(url)], None)?;
    let git = |arguments: &[&str]| {
        let mut command = Client::new(Tool::Git, "git")?;
        command.envs(settings.clone());
        command.args(["-c", "core.autocrlf=false"]).args(arguments).current_dir(to);
        // A hook that runs mlpkg has these set to its own repository.
        command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        command.env("GIT_TERMINAL_PROMPT", "0");
        command.stdout()
    };
    git(&["init", "--quiet", if commit.len() == 64 { "--object-format=sha256" } else { "." }])?;
    git(&["remote", "add", "origin", remote.as_str()])?;
    git(&["fetch", "--quiet", "--depth=1", "origin", commit])?;
    // By its id and not as FETCH_HEAD: git then takes nothing but the commit with that hash.
    git(&["checkout", "--quiet", "--detach", commit])?;
    git(&["submodule", "update", "--quiet", "--init", "--recursive", "--depth=1"]).map(drop)
}
