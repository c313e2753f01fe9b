//! Lays a plan's wheels out in the stage, and makes room for them.

use std::{collections::BTreeMap, path::PathBuf};

use mlpkg_environment::{
    Transaction,
    python::{Distribution, Receipt, Site},
};
use mlpkg_index::{Context, Result, Sha256};

use super::{Options, inherited, plan::Plan};
use crate::{
    Session,
    cache::Tree,
    python::{dependencies::Dependency, layout::Stager},
    sdk,
};

pub(super) struct Fetched {
    /// Of the steps and the pinned distributions, by the hash of each archive.
    pub(super) trees: BTreeMap<Sha256, Tree>,
    /// What pip chose.
    pub(super) wheels: Vec<(Dependency, Tree)>,
}

/// Returns each step's own files, as they lie in the preview.
pub(super) fn stage(
    session: &Session<'_>,
    site: &Site<'_>,
    plan: &Plan<'_>,
    options: &Options,
    Fetched { trees, wheels }: &Fetched,
    leaving: &[&Distribution],
    transaction: &mut Transaction,
) -> Result<Vec<Vec<PathBuf>>> {
    let cache = session.cache()?;
    let stager = Stager { interpreter: site.interpreter, cache, reporter: session.reporter };
    let mut mended = Vec::new();
    let mut note_mended = |replaced: &[&Distribution], files: &[PathBuf]| {
        if replaced.iter().any(|old| old.has_lost_record()) {
            mended.extend_from_slice(files);
        }
    };
    let chosen = wheels.iter().map(|(one, tree)| (&one.name, one.file.as_str(), tree));
    let pinned = plan.pinned.iter().map(|one| (&one.name, one.artifact.file.as_str(), &trees[&one.artifact.sha256]));
    for (name, file, tree) in chosen.chain(pinned) {
        options.requirements.check_hash(&[name], std::iter::once(tree.archive))?;
        let replaced = Vec::from_iter(leaving.iter().copied().filter(|old| old.name == *name));
        let receipt = Receipt::new(file.to_owned(), tree.archive, None, &replaced);
        let files = stager.stage(transaction, tree, &[], &receipt).context(|| format!("cannot install {file}"))?;
        note_mended(&replaced, &files);
    }
    let mut files_of_steps = Vec::new();
    for step in &plan.steps {
        let artifacts = plan.files_of(step, &options.requirements);
        let (None, Some(((_, own), brought))) = (step.kept, artifacts.split_first()) else {
            files_of_steps.push(step.kept.map(Distribution::files).transpose()?.unwrap_or_default());
            continue;
        };
        let failure = || format!("cannot install {}", own.file);
        let tree = &trees[&own.sha256];
        let closure = Vec::from_iter(brought.iter().filter_map(|(part, file)| Some(((*part)?, &trees[&file.sha256]))));
        if step.managed.release.inherits_facts {
            inherited::check(cache, step, tree, &plan.host).context(failure)?;
        }
        let receipt = Receipt::new(own.file.to_string(), own.sha256, Some(&step.managed), &step.replaces);
        let shared = step.shares_core.then(|| sdk::self_contained(cache, &step.managed, tree)).transpose()?;
        let files = stager.stage(transaction, shared.as_ref().unwrap_or(tree), &closure, &receipt).context(failure)?;
        note_mended(&step.replaces, &files);
        files_of_steps.push(files.iter().map(|path| transaction.staged(path)).collect());
    }
    site.make_room(leaving, options.reinstall.then_some(&mended), transaction)?;
    Ok(files_of_steps)
}
