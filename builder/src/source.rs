//! Puts the source in the workspace, and patches it.

use std::{collections::BTreeMap, path::Path};

use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};
use fs_err as fs;
use mlpkg_index::{Context, Error, RelativePath, Result};
use mlpkg_sources::{Sources, fetch};
use mlpkg_system::{copy, files};

use crate::{job::Job, workspace::Workspace};

pub(crate) fn prepare(sources: &Sources<'_>, job: &Job, workspace: &Workspace) -> Result<()> {
    let route = &job.plan.route;
    let source = workspace.path("source");
    match &job.checkout {
        Some(checkout) => checkout.update_copy(workspace)?,
        None => fetch::source_tree(sources, &route.recipe.sources, job.some_python().ok().as_ref(), &source)?,
    }
    write_files(&route.files, &workspace.emptied("spec")?)?;
    for name in &route.recipe.patches {
        let text = route.files.get(name).ok_or_else(|| Error::failed(format!("its record lacks the patch {name}")))?;
        match apply_patch(text, &source) {
            // The user's tree may have been mended already.
            Err(error) if job.checkout.is_some() => {
                sources.reporter.warn(&format!("left out the patch {name}: {error}"))
            }
            applied => applied.context(|| format!("the patch {name} does not apply"))?,
        }
    }
    Ok(())
}

pub(crate) fn write_files(files: &BTreeMap<RelativePath, String>, folder: &Path) -> Result<()> {
    files.iter().try_for_each(|(path, text)| files::write_atomically(&folder.join(path), text.as_bytes()))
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
    changed.iter().try_for_each(|(path, text)| copy::make_parent(path).and_then(|()| Ok(fs::write(path, text)?)))
}
