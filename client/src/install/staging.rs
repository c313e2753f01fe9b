//! Lays a plan's wheels out in the stage, and makes room for them.

use std::path::PathBuf;

use mlpkg_environment::{
    Transaction,
    python::{
        Distribution, Receipt, Site,
        layout::{StagedWheel, Stager},
    },
    sdk,
};
use mlpkg_index::{Context, Host, Result, text};
use mlpkg_sources::Requirements;
use mlpkg_system::{Reporter, access, files, python::Interpreter};

use super::{fetching::Fetched, inherited, options::Installer, plan::Plan};
use crate::solve::DependencyFile;

fn adopted(replaced: &[&Distribution]) -> Vec<Option<bool>> {
    replaced.iter().map(|old| old.is_adopted()).collect()
}

pub(super) struct Staged {
    pub(super) wheels: Vec<StagedWheel>,
    /// Each step's own files, as they lie in the preview.
    pub(super) files_of_steps: Vec<Vec<PathBuf>>,
}

impl Installer<'_> {
    pub(super) fn stage(
        &self,
        site: &Site<'_>,
        plan: &Plan<'_>,
        host: &Host,
        listed: &Requirements,
        fetched: &Fetched,
        transaction: &mut Transaction,
    ) -> Result<Staged> {
        let cache = self.sources.cache()?;
        let stager = Stager { interpreter: site.interpreter, cache, reporter: self.sources.reporter };
        let mut wheels = Vec::new();
        let mut mended = Vec::new();
        let mut note_mended = |replaced: &[&Distribution], wheel: &StagedWheel| {
            if replaced.iter().any(|old| old.has_lost_record()) {
                mended.extend(wheel.files.iter().map(|(path, _)| path.clone()));
            }
        };
        for dependency in &plan.incoming {
            let tree = fetched.tree_of(dependency);
            let direct =
                if let DependencyFile::Direct(source) = &dependency.file { Some(source.clone()) } else { None };
            let file = match &direct {
                Some(source) => files::name_in_url(source.url()?.trim_end_matches('/')),
                None => text::list(dependency.artifact().map(|file| &file.file)),
            };
            let replaced = Vec::from_iter(plan.leaving.iter().copied().filter(|old| old.name == dependency.name));
            let mut receipt = Receipt::new(file.clone(), tree.archive, None, &adopted(&replaced)).with_source(direct);
            // `--reinstall` names a damaged package by itself.
            let is_named =
                plan.solution.named.contains(&dependency.name) && !replaced.iter().any(|old| old.is_damaged());
            receipt.requested = is_named || replaced.iter().any(|old| old.is_requested());
            let wheel =
                stager.stage(transaction, tree, &[], Some(&receipt)).context(|| format!("cannot install {file}"))?;
            note_mended(&replaced, &wheel);
            wheels.push(wheel);
        }
        let mut files_of_steps = Vec::new();
        for step in &plan.steps {
            let resolved = &step.package.resolved;
            let artifacts = step.files(listed);
            let (None, Some(((_, own), brought))) = (step.kept, artifacts.split_first()) else {
                files_of_steps.push(step.kept.map(Distribution::files).transpose()?.unwrap_or_default());
                continue;
            };
            let failure = || format!("cannot install {}", own.file);
            let tree = &fetched.archives[&own.sha256];
            let closure = Vec::from_iter(
                brought.iter().filter_map(|(part, file)| Some(((*part)?, &fetched.archives[&file.sha256]))),
            );
            if resolved.release.inherits_facts {
                inherited::check(cache, step, tree, host).context(failure)?;
            }
            let receipt = Receipt::new(own.file.to_string(), own.sha256, Some(resolved), &adopted(&step.replaces))
                .with_source(plan.solution.direct.get(&resolved.name).cloned());
            let shares_core = self.options.destinations.has_folders() && !resolved.native.is_empty();
            let shared = shares_core.then(|| sdk::self_contained(cache, resolved, tree)).transpose()?;
            let wheel = stager
                .stage(transaction, shared.as_ref().unwrap_or(tree), &closure, Some(&receipt))
                .context(failure)?;
            note_mended(&step.replaces, &wheel);
            files_of_steps.push(wheel.files.iter().map(|(path, _)| transaction.staged(path)).collect());
            wheels.push(wheel);
        }
        transaction.place_cached(cache).context(|| "cannot put the files in place")?;
        site.make_room(&plan.leaving, self.options.reinstall.then_some(&mended), transaction)?;
        Ok(Staged { wheels, files_of_steps })
    }
}

/// Puts a copy in the place of each of these hard links.
pub(super) fn unlink(
    reporter: &dyn Reporter,
    python: &Interpreter,
    linked: &[PathBuf],
    transaction: &mut Transaction,
) -> Result<()> {
    if !linked.is_empty() {
        reporter.status(&format!("Copying {} that had other hard links", text::count(linked.len(), "file")));
    }
    for path in linked {
        let copy = transaction.add(path)?;
        fs_err::copy(python.prefix.join(path), &copy)?;
        access::set_mode(&copy, 0o755)?;
        transaction.remove(path.clone());
    }
    Ok(())
}
