//! Puts the source in the workspace, and patches it. Nothing of it runs, or is unpacked, before its hash is right.

use std::{collections::BTreeMap, path::Path, process::Command};

use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};
use fs_err as fs;
use mlpkg_index::{Artifact, Context, Error, ErrorKind, RelativePath, Result, Source};
use mlpkg_registry::{files, interrupt};

use super::{Job, layout, workspace::Workspace};
use crate::{
    Session,
    fetch::Fetcher,
    process,
    python::{Pip, Site},
};

pub(super) fn prepare(session: &Session<'_>, job: &Job, workspace: &Workspace) -> Result<()> {
    match &job.checkout {
        Some(checkout) => checkout.copy_to(&workspace.emptied("source")?)?,
        None => fetch_any(session, job, workspace)?,
    }
    let (route, beside) = (&job.plan.route, workspace.emptied("spec")?);
    for (path, text) in &route.files {
        files::write_atomically(&beside.join(path), text.as_bytes())?;
    }
    for name in &route.recipe.patches {
        let text = route.files.get(name).ok_or_else(|| Error::failed(format!("its record lacks the patch {name}")))?;
        match apply_patch(text, &workspace.path("source")) {
            // The user's tree may have been mended already.
            Err(error) if job.checkout.is_some() => {
                session.reporter.warn(&format!("left out the patch {name}: {error}"))
            }
            applied => applied.context(|| format!("the patch {name} does not apply"))?,
        }
    }
    Ok(())
}

/// A source that cannot be had gives way to the next. One that is not the pinned file ends the build.
fn fetch_any(session: &Session<'_>, job: &Job, workspace: &Workspace) -> Result<()> {
    let mut failure = Error::failed("none of its sources could be fetched");
    for source in &job.recipe().sources {
        let to = workspace.emptied("source")?;
        let fetched = match source {
            Source::Archive(artifact) => unpack(session, job, artifact, &to),
            Source::Git { url, commit } => {
                clone(session, url, commit, &to).context(|| format!("cannot fetch commit {commit} of {url}"))
            }
        };
        match fetched {
            Err(error) if error.kind == ErrorKind::Failed => failure = failure.because(error),
            other => return other,
        }
    }
    Err(failure.hint(if session.offline {
        "run once without --offline"
    } else {
        "check the network, or give your own copy of the source with --from DIR"
    }))
}

fn unpack(session: &Session<'_>, job: &Job, artifact: &Artifact, to: &Path) -> Result<()> {
    let (cache, python) = (session.cache()?, job.some_python().ok());
    let site = python.as_ref().map(Site::read).transpose()?;
    let pip = site.as_ref().map(|site| Pip::new(site, cache));
    let trees = Fetcher { session, cache, pip: pip.as_ref(), blobs: &BTreeMap::new() }.fetch_all(&[artifact])?;
    let tree = &trees[&artifact.sha256];
    // Most archives wrap everything in one folder.
    let paths = || tree.files.keys().chain(tree.links.keys()).map(RelativePath::as_str);
    let top = paths().next().and_then(|first| first.get(..=first.find('/')?));
    let top = top.filter(|top| paths().all(|path| path.starts_with(top))).unwrap_or_default();
    let place = |path: &RelativePath| to.join(path.as_str().strip_prefix(top).unwrap_or(path.as_str()));
    for (path, file) in &tree.files {
        interrupt::check()?;
        layout::make_parent(&place(path))?;
        cache.place(file, &place(path))?;
    }
    // Every folder is made before any link, so nothing is ever written through one.
    tree.links.keys().try_for_each(|path| layout::make_parent(&place(path)))?;
    tree.links.iter().try_for_each(|(path, target)| layout::link(&place(target), &place(path)))
}

fn clone(session: &Session<'_>, url: &str, commit: &str, to: &Path) -> Result<()> {
    if !url.starts_with("file://") {
        session.require_network()?;
    }
    session.reporter.status(&format!("Fetching commit {commit} of {url}"));
    let git = |arguments: &[&str]| {
        let mut command = Command::new("git");
        command.args(["-c", "core.autocrlf=false"]).args(arguments).current_dir(to);
        // A hook that runs mlpkg has these set to its own repository.
        command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE");
        process::output(command.env("GIT_TERMINAL_PROMPT", "0"))
    };
    git(&["init", "--quiet", if commit.len() == 64 { "--object-format=sha256" } else { "." }])?;
    git(&["remote", "add", "origin", url])?;
    git(&["fetch", "--quiet", "--depth=1", "origin", commit])?;
    // By its id and not as FETCH_HEAD: git then takes nothing but the commit with that hash.
    git(&["checkout", "--quiet", "--detach", commit])?;
    git(&["submodule", "update", "--quiet", "--init", "--recursive", "--depth=1"]).map(drop)
}

/// Applies a unified diff as `patch -p1` does, wholly or not at all.
fn apply_patch(text: &str, source: &Path) -> Result<()> {
    let mut changed = Vec::new();
    for file in PatchSet::parse(text, ParseOptions::unidiff()) {
        let file = file?;
        let operation = file.operation().strip_prefix(1);
        let (FileOperation::Create(name) | FileOperation::Modify { modified: name, .. }) = &operation else {
            return Err(Error::failed("a patch can only make or change files"));
        };
        let path = source.join(name.parse::<RelativePath>()?);
        let old = if operation.is_create() { String::new() } else { fs::read_to_string(&path)?.replace("\r\n", "\n") };
        let patch = file.patch().as_text().ok_or_else(|| Error::failed("a patch can only change text"))?;
        changed.push((path, diffy::apply(&old, patch).context(|| format!("{name} differs"))?));
    }
    changed.iter().try_for_each(|(path, text)| layout::make_parent(path).and_then(|()| Ok(fs::write(path, text)?)))
}
