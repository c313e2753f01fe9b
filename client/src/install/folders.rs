//! The part of an install that goes into an R library or a prefix. One choice of build serves all targets.

use std::{collections::BTreeMap, path::Path};

use mlpkg_builder::{Builder, r_binding};
use mlpkg_environment::{
    Kind, LoadCheck, ResolvedPackage, Transaction,
    folder::{Core, Folder, Receipt, Stage},
};
use mlpkg_index::{
    Context, Host, Name, RBinding, Request, Result,
    resolve::{BuildPolicy, Choice, Needs, Resolution},
};
use mlpkg_sources::{Sources, cache::Tree, fetch};
use mlpkg_system::host::Machine;

use super::{
    options::{Installer, Options},
    outcome::{Outcome, PackageOutcome},
};
use crate::solve::{Selected, Solution};

pub(super) struct Folders<'a> {
    sources: &'a Sources<'a>,
    machine: &'a Machine<'a>,
    builder: &'a Builder<'a>,
    options: &'a Options,
    /// Each with its receipts, as they were when the command began.
    folders: Vec<(&'a dyn Folder, Vec<Receipt>)>,
}

/// A chosen build, and how it was chosen.
pub(super) struct Picked {
    core: Core,
    choice: Choice,
}

/// Checked, and waiting only for the other targets to pass too.
pub(super) struct Staged<'a> {
    stages: Vec<Stage<'a>>,
    outcome: Outcome,
}

impl Staged<'_> {
    pub(super) fn transactions(&mut self) -> Vec<&mut Transaction> {
        self.stages.iter_mut().map(|stage| &mut stage.transaction).collect()
    }

    /// Adds what was done to `outcome`.
    pub(super) fn report(self, outcome: &mut Outcome) {
        outcome.changed |= self.outcome.changed;
        outcome.packages.extend(self.outcome.packages);
        outcome.dependencies.extend(self.outcome.dependencies);
        outcome.removed.extend(self.outcome.removed);
    }
}

impl<'a> Folders<'a> {
    pub(super) fn read(installer: Installer<'a>, folders: &'a [Box<dyn Folder + 'a>]) -> Result<Self> {
        let Installer { sources, machine, builder, options } = installer;
        let folders = folders.iter().map(|folder| Ok((&**folder, folder.receipts()?))).collect::<Result<_>>()?;
        let own = Self { sources, machine, builder, options, folders };
        for (folder, receipts) in &own.folders {
            for (receipt, objection) in
                receipts.iter().filter_map(|receipt| Some((receipt, folder.objection(receipt)?)))
            {
                let root = folder.root().display();
                let title = receipt.package.title();
                sources
                    .reporter
                    .warn(&format!("{root} holds {title}, but {objection}; each R needs a library of its own"));
            }
        }
        Ok(own)
    }

    fn is_usable(&self, folder: &dyn Folder, receipt: &Receipt) -> bool {
        let Options { reinstall, no_deps, from, .. } = self.options;
        let is_wanted_anew = *reinstall || (from.is_some() && receipt.r.is_some());
        !is_wanted_anew
            && (receipt.package.load_checked || *no_deps)
            && folder.objection(receipt).is_none()
            && receipt.is_whole(folder.root())
    }

    /// The one build that every folder already has for `request`, if there is one. This reads no index.
    pub(super) fn settled(&self, request: &Request, host: &Host) -> Option<(&ResolvedPackage, Resolution)> {
        let mut answers = self.folders.iter().map(|(folder, receipts)| {
            let answer = |receipt: &'_ Receipt| {
                receipt.package.recheck(request, host, None).filter(|_| self.is_usable(*folder, receipt))
            };
            receipts.iter().find_map(|receipt| Some((&receipt.package, answer(receipt)?)))
        });
        let first = answers.next()??;
        let is_shared = answers.all(|other| other.is_some_and(|(other, _)| other.is_same_build(first.0)));
        (is_shared && !self.options.chooses_anew()).then_some(first)
    }

    /// Reports a build that `settled` found.
    pub(super) fn report_settled(&self, resolved: &ResolvedPackage, resolution: &Resolution, outcome: &mut Outcome) {
        for (folder, receipts) in &self.folders {
            let receipt = receipts
                .iter()
                .find(|receipt| receipt.package.name == resolved.name && receipt.package.is_same_build(resolved));
            outcome
                .packages
                .extend(resolution.selected.iter().map(|choice| PackageOutcome::in_folder(choice, *folder, receipt)));
        }
    }

    /// The builds of `solution` that these folders get too: those of the packages in `needs`.
    pub(super) fn picks_of(&self, solution: &Solution, needs: &BTreeMap<Name, Needs>) -> Result<Vec<Picked>> {
        let own_folder = self.options.from.as_deref().map(std::path::absolute).transpose()?;
        let pick = |Selected { choice, resolved, found, .. }: &Selected| {
            let r = found.as_ref().and_then(|found| found.package.r.clone()).zip(choice.r.clone());
            Picked {
                core: Core { resolved: resolved.clone(), r, own_folder: own_folder.clone() },
                choice: choice.clone(),
            }
        };
        Ok(solution.packages.iter().filter(|one| needs.contains_key(&one.choice.name)).map(pick).collect())
    }

    pub(super) fn first_root(&self) -> Option<&Path> {
        self.folders.first().map(|(folder, _)| folder.root())
    }

    /// The receipt of this very build, with a binding that will do.
    fn existing<'r>(&self, folder: &dyn Folder, receipts: &'r [Receipt], core: &Core) -> Option<&'r Receipt> {
        receipts.iter().find(|receipt| {
            let must_compile =
                self.options.build == BuildPolicy::Always && receipt.r.as_ref().is_some_and(|r| !r.compiled);
            let is_same = receipt.package.name == core.resolved.name && receipt.package.is_same_build(&core.resolved);
            is_same && !must_compile && self.is_usable(folder, receipt)
        })
    }

    /// All that can be found out or asked before anything is fetched or built.
    pub(super) fn admit(&self, picks: &[Picked]) -> Result<()> {
        for ((folder, receipts), Picked { core, .. }) in
            self.folders.iter().flat_map(|folder| picks.iter().map(move |pick| (folder, pick)))
        {
            if self.existing(*folder, receipts, core).is_some() {
                continue;
            }
            folder.admit(core).context(|| format!("cannot install {}", core.resolved.title()))?;
            if self.options.dry_run {
                continue;
            }
            let existing = folder.root().ancestors().find(|path| path.exists()).unwrap_or(folder.root());
            let writable =
                tempfile::tempfile_in(existing).context(|| format!("cannot write to {}", folder.root().display()));
            writable.hint(format!("give {} a folder that you can write to", folder.kind().flag()))?;
            if let Some((_, RBinding::Source(source))) = core.r.as_ref().filter(|_| folder.kind() == Kind::R) {
                r_binding::announce(self.builder, &core.resolved.title(), source, self.options.yes)?;
            }
        }
        Ok(())
    }

    pub(super) fn stage(&self, picks: &[Picked]) -> Result<Staged<'a>> {
        let mut staged = Staged { stages: Vec::new(), outcome: Outcome::empty("".as_ref(), self.options) };
        for (folder, receipts) in &self.folders {
            let mut stage = None;
            for Picked { core, choice } in picks {
                let existing = self.existing(*folder, receipts, core);
                let mut package = PackageOutcome::in_folder(choice, *folder, existing);
                staged.outcome.changed |= existing.is_none();
                if existing.is_none() && !self.options.dry_run {
                    let trees = self.fetch(core)?;
                    let stage = match &mut stage {
                        Some(stage) => stage,
                        unopened => unopened.insert(Stage::begin(self.sources.reporter, *folder)?),
                    };
                    self.stage_one(*folder, stage, core, &trees, &mut package, &mut staged.outcome)?;
                }
                if existing.is_none() && self.options.dry_run {
                    let is_replaced = |old: &&Receipt| {
                        let is_beside =
                            folder.kind() == Kind::Prefix && old.package.release.variant.debug != choice.variant.debug;
                        old.package.name == choice.name && !is_beside
                    };
                    staged.outcome.removed.extend(receipts.iter().filter(is_replaced).map(Receipt::as_change));
                }
                staged.outcome.packages.push(package);
            }
            staged.stages.extend(stage);
        }
        Ok(staged)
    }

    fn fetch(&self, core: &Core) -> Result<Vec<Tree>> {
        let artifacts = core.resolved.artifacts();
        let trees = fetch::trees(self.sources, None, &artifacts)?;
        Ok(artifacts.iter().map(|artifact| trees[&artifact.sha256].clone()).collect())
    }

    fn stage_one(
        &self,
        folder: &dyn Folder,
        stage: &mut Stage<'_>,
        core: &Core,
        trees: &[Tree],
        package: &mut PackageOutcome,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let sources = self.sources;
        let title = core.resolved.title();
        let failure = || format!("cannot install {title} into {}", folder.root().display());
        let layout = folder.lay_out(sources, core, trees, &stage.path()).context(failure)?;
        let leaving = stage.add(sources.cache()?, core, &layout, self.options.reinstall).context(failure)?;
        if let Some(obstacle) = folder.obstacle_to_check(core).filter(|_| !self.options.no_deps) {
            sources.reporter.warn(&format!("{title} was not load-checked: {obstacle}"));
        } else if !self.options.no_deps {
            sources.reporter.status(&format!(
                "Checking that {title} loads{}",
                if layout.r.is_some() { " in R" } else { " from the prefix" }
            ));
            let checked: Result<LoadCheck> = stage.load_check(self.machine, core, &layout);
            package.load_check =
                checked.context(|| format!("{title} failed its load check, so nothing has changed"))?;
        }
        package.use_gpu = layout.r.and_then(|mut r| r.use_gpu.remove(&package.choice.accelerator));
        let own = leaving.iter().map(Receipt::as_change);
        let others = layout
            .replaced
            .into_iter()
            .filter(|gone| leaving.iter().all(|old| old.r.as_ref().is_none_or(|r| r.package.as_str() != gone.name)));
        outcome.removed.extend(own.chain(others));
        outcome.dependencies.extend(layout.dependencies);
        Ok(())
    }
}
