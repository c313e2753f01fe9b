//! Puts a pinned source tree into a directory. Nothing of it is unpacked before its hash is right.

use std::path::Path;

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, ErrorKind, Result, Source, hint};
use mlpkg_system::{copy, link::LinkMode, owned, python::Interpreter};

use super::{archives, remote::Remote};
use crate::{cache, sources::Sources};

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
    Err(failure.hint(format!("{} takes your own copy of the source", hint::name_of("from"))))
}

fn unpack(sources: &Sources<'_>, python: Option<&Interpreter>, artifact: &Artifact, to: &Path) -> Result<()> {
    let trees = archives::trees(sources, python, &[artifact])?;
    let tree = trees[&artifact.sha256].without_top_folder();
    for path in &tree.folders {
        fs::create_dir_all(to.join(path))?;
    }
    // A build may change any of its files.
    let placer = sources.cache()?.placer(LinkMode::Copy);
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
    let remote = Remote::open(sources, url)?;
    sources.reporter.status(&format!("Fetching commit {commit} of {url}"));
    remote.check_out(commit, to)?;
    remote.add_submodules(to)
}
