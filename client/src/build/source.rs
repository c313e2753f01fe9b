//! Puts the source in the workspace, and patches it. Nothing of it runs, or is unpacked, before its hash is right.

use std::{collections::BTreeMap, path::Path};

use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};
use fs_err as fs;
use mlpkg_environment::python::Interpreter;
use mlpkg_index::{Artifact, Context, Error, ErrorKind, RelativePath, Result, Source};
use mlpkg_system::{
    access,
    clients::{Client, Tool},
    files,
    link::LinkMode,
    network, owned, secret,
};

use super::{Job, layout, workspace::Workspace};
use crate::{Session, cache, fetch};

pub(super) fn prepare(session: &Session<'_>, job: &Job, workspace: &Workspace) -> Result<()> {
    let (route, source) = (&job.plan.route, workspace.path("source"));
    match &job.checkout {
        Some(checkout) => checkout.update_copy(workspace)?,
        None => fetch_any(session, &route.recipe.sources, job.some_python().ok().as_ref(), &source)?,
    }
    write_files(&route.files, &workspace.emptied("spec")?)?;
    for name in &route.recipe.patches {
        let text = route.files.get(name).ok_or_else(|| Error::failed(format!("its record lacks the patch {name}")))?;
        match apply_patch(text, &source) {
            // The user's tree may have been mended already.
            Err(error) if job.checkout.is_some() => {
                session.reporter.warn(&format!("left out the patch {name}: {error}"))
            }
            applied => applied.context(|| format!("the patch {name} does not apply"))?,
        }
    }
    Ok(())
}

pub(super) fn write_files(files: &BTreeMap<RelativePath, String>, folder: &Path) -> Result<()> {
    files.iter().try_for_each(|(path, text)| files::write_atomically(&folder.join(path), text.as_bytes()))
}

/// A source that cannot be had gives way to the next. One that is not the pinned file ends the build.
pub(crate) fn fetch_any(
    session: &Session<'_>,
    sources: &[Source],
    python: Option<&Interpreter>,
    to: &Path,
) -> Result<()> {
    let mut failure = Error::failed("none of its sources could be had");
    for source in sources {
        owned::remove(to)?;
        fs::create_dir_all(to)?;
        let fetched = match source {
            Source::Archive(artifact) => unpack(session, python, artifact, to),
            Source::Git { url, commit } => {
                clone(session, url, commit, to).context(|| format!("cannot fetch commit {commit} of {url}"))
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

fn unpack(session: &Session<'_>, python: Option<&Interpreter>, artifact: &Artifact, to: &Path) -> Result<()> {
    let trees = fetch::trees(session, python, &[artifact])?;
    let tree = trees[&artifact.sha256].without_top_folder();
    tree.folders.iter().try_for_each(|path| fs::create_dir_all(to.join(path)))?;
    // A build may change any of its files.
    let mut placer = session.cache()?.placer(LinkMode::Copy);
    for (path, file) in &tree.files {
        layout::make_parent(&to.join(path))?;
        placer.place(file, &to.join(path))?;
        // With one time for all, make takes no generated file of the archive for stale.
        layout::set_modified(&to.join(path), cache::seal())?;
    }
    // Every folder is made before any link, so nothing is ever written through one.
    tree.links.keys().try_for_each(|path| layout::make_parent(&to.join(path)))?;
    tree.links.iter().try_for_each(|(path, target)| layout::link(&to.join(target), &to.join(path)))
}

fn clone(session: &Session<'_>, url: &str, commit: &str, to: &Path) -> Result<()> {
    secret::in_urls(url);
    if !url.starts_with("file://") {
        network::require_upstream()?;
    }
    session.reporter.status(&format!("Fetching commit {commit} of {url}"));
    // git hands its remote's URL to a helper on the command line, so a password goes into a store of git's.
    let scratch = session.cache()?.scratch()?;
    let mut remote = url::Url::parse(url)?;
    let mut settings = Vec::new();
    if remote.scheme().starts_with("http") && (!remote.username().is_empty() || remote.password().is_some()) {
        let store = scratch.path().join("credentials");
        let user = remote.username();
        let password = remote.password().unwrap_or_default();
        let host = &remote[url::Position::BeforeHost..url::Position::AfterPort];
        access::write_private(&store, format!("{}://{user}:{password}@{host}\n", remote.scheme()))?;
        let helper = format!("credential.helper=store --file={}", shlex::try_quote(&store.to_string_lossy())?);
        settings.extend(["-c", "credential.helper=", "-c", &helper].map(str::to_owned));
        let _ = (remote.set_username(""), remote.set_password(None));
    }
    let git = |arguments: &[&str]| {
        let mut command = Client::new(Tool::Git, "git")?;
        command.args(&settings);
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

/// Applies a unified diff as `patch -p1` does, wholly or not at all.
fn apply_patch(text: &str, source: &Path) -> Result<()> {
    let mut changed = BTreeMap::new();
    for file in PatchSet::parse(text, ParseOptions::unidiff()) {
        let file = file?;
        let operation = file.operation().strip_prefix(1);
        let (FileOperation::Create(name) | FileOperation::Modify { modified: name, .. }) = &operation else {
            return Err(Error::failed("a patch can only make or change files"));
        };
        let path = source.join(name.parse::<RelativePath>()?);
        let old = match changed.remove(&path) {
            _ if operation.is_create() => String::new(),
            Some(text) => text,
            None => fs::read_to_string(&path)?.replace("\r\n", "\n"),
        };
        let patch = file.patch().as_text().ok_or_else(|| Error::failed("a patch can only change text"))?;
        changed.insert(path, diffy::apply(&old, patch).context(|| format!("{name} differs"))?);
    }
    changed.iter().try_for_each(|(path, text)| layout::make_parent(path).and_then(|()| Ok(fs::write(path, text)?)))
}
