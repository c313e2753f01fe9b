//! The part of an install that goes into an R library or a prefix. One choice of build serves all targets.

use mlpkg_environment::{Managed, Transaction, python::Interpreter};
use mlpkg_index::{
    Context, Host, RBinding, Request, Result,
    resolve::{BuildPolicy, Choice, Resolution},
};

use super::{LoadCheck, Options, Outcome, Overlay, PackageOutcome, overlay::Chosen, plan::Plan};
use crate::{
    Session,
    build::{self, Job, r_binding},
    cache::Tree,
    fetch,
    folder::{Core, Folder, Receipt, Stage},
    host,
    indexes::Found,
};

pub(super) struct Folders<'a> {
    session: &'a Session<'a>,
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
    pub(super) fn read(session: &'a Session<'a>, options: &'a Options, folders: &'a [Box<dyn Folder>]) -> Result<Self> {
        let folders = folders.iter().map(|folder| Ok((&**folder, folder.receipts()?))).collect::<Result<_>>()?;
        let own = Self { session, options, folders };
        for (folder, receipts) in &own.folders {
            for (receipt, objection) in
                receipts.iter().filter_map(|receipt| Some((receipt, folder.objection(receipt)?)))
            {
                let (root, title) = (folder.root().display(), receipt.package.title());
                session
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
    pub(super) fn settled(&self, request: &Request, host: &Host) -> Option<(&Managed, Resolution)> {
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
    pub(super) fn report_settled(&self, managed: &Managed, resolution: &Resolution, outcome: &mut Outcome) {
        for (folder, receipts) in &self.folders {
            let receipt = receipts
                .iter()
                .find(|receipt| receipt.package.name == managed.name && receipt.package.is_same_build(managed));
            outcome
                .packages
                .extend(resolution.selected.iter().map(|choice| PackageOutcome::in_folder(choice, *folder, receipt)));
        }
    }

    fn pick(&self, choice: &Choice, managed: &Managed, found: &Found) -> Result<Picked> {
        let own_folder = self.options.from.as_deref().map(std::path::absolute).transpose()?;
        let r = found.package.r.clone().zip(choice.r.clone());
        Ok(Picked { core: Core { managed: managed.clone(), r, own_folder }, choice: choice.clone() })
    }

    /// The builds that Python's plan chose for all targets.
    pub(super) fn picks_of(&self, plan: &Plan<'_>) -> Result<Vec<Picked>> {
        let shared = plan.steps.iter().filter(|step| step.shares_core);
        shared.filter_map(|step| Some(self.pick(&step.choice, &step.managed, step.found.as_ref()?))).collect()
    }

    /// The receipt of this very build, with a binding that will do.
    fn existing<'r>(&self, folder: &dyn Folder, receipts: &'r [Receipt], core: &Core) -> Option<&'r Receipt> {
        receipts.iter().find(|receipt| {
            let must_compile =
                self.options.build == BuildPolicy::Always && receipt.r.as_ref().is_some_and(|r| !r.compiled);
            let is_same = receipt.package.name == core.managed.name && receipt.package.is_same_build(&core.managed);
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
            folder.admit(core).context(|| format!("cannot install {}", core.managed.title()))?;
            if self.options.dry_run {
                continue;
            }
            let existing = folder.root().ancestors().find(|path| path.exists()).unwrap_or(folder.root());
            let writable =
                tempfile::tempfile_in(existing).context(|| format!("cannot write to {}", folder.root().display()));
            writable.hint(format!("give {} a folder that you can write to", folder.kind().flag()))?;
            if let Some((_, RBinding::Source(source))) = core.r.as_ref().filter(|_| folder.kind() == crate::Kind::R) {
                r_binding::announce(self.session, &core.managed.title(), source, self.options.yes)?;
            }
        }
        Ok(())
    }

    /// The whole install, where no Python environment is among the targets.
    pub(super) fn install_alone(&self, requests: &[Request], mut overlay: Overlay) -> Result<Outcome> {
        let (session, options) = (self.session, self.options);
        let host = host::target_here(session, None)?;
        let mut outcome = Outcome::empty(self.folders[0].0.root(), options);
        let mut pending = Vec::new();
        for request in requests {
            match self.settled(request, &host) {
                Some((managed, resolution)) => {
                    self.report_settled(managed, &resolution, &mut outcome);
                    outcome.warnings.extend(resolution.warnings);
                }
                None => pending.push(request),
            }
        }
        let choose = |overlay: &Overlay| {
            pending
                .iter()
                .map(|request| overlay.choose(session, request, &host, None, None, options.build))
                .collect::<Result<Vec<_>>>()
        };
        let picks = |chosen: &[Chosen]| {
            chosen
                .iter()
                .map(|one| self.pick(&one.choice, &one.managed(options.no_deps)?, &one.found))
                .collect::<Result<Vec<_>>>()
        };
        let mut chosen = choose(&overlay)?;
        for (request, Chosen { choice, .. }) in pending.iter().zip(&chosen) {
            session.reporter.status(&format!("Resolved {request} to {} {}", choice.name, choice.build()));
        }
        self.admit(&picks(&chosen)?)?;
        if !options.dry_run && chosen.iter().any(|one| one.job.is_some()) {
            let jobs: Vec<(&Job, &Found)> =
                chosen.iter().filter_map(|one| Some((one.job.as_ref()?, &one.found))).collect();
            build::announce(session, jobs.iter().map(|(job, _)| *job), options.yes, || Ok(()))?;
            for (job, known) in jobs {
                overlay.add_built(job.cached_or_run(session, |_| Ok(None))?, known);
                overlay.finished.push(job.clone());
            }
            chosen = choose(&overlay)?;
        }
        let mut staged = self.stage(&picks(&chosen)?)?;
        Transaction::commit(&mut staged.transactions())?;
        staged.report(&mut outcome);
        for Chosen { resolution, .. } in chosen {
            outcome.warnings.extend(resolution.warnings);
            outcome.hints.extend(resolution.hints);
        }
        overlay.finish(session, outcome)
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
                        unopened => unopened.insert(Stage::begin(self.session, *folder)?),
                    };
                    self.stage_one(*folder, stage, core, &trees, &mut package, &mut staged.outcome)?;
                }
                if existing.is_none() && self.options.dry_run {
                    let is_replaced = |old: &&Receipt| {
                        let is_beside = folder.kind() == crate::Kind::Prefix
                            && old.package.release.variant.debug != choice.variant.debug;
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
        let artifacts = core.managed.artifacts();
        let trees = fetch::trees(self.session, Interpreter::on_path().next().as_ref(), &artifacts)?;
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
        let (session, title) = (self.session, core.managed.title());
        let failure = || format!("cannot install {title} into {}", folder.root().display());
        let layout = folder.lay_out(session, core, trees, &stage.path()).context(failure)?;
        let leaving = stage.add(session, core, &layout, self.options.reinstall).context(failure)?;
        if let Some(obstacle) = folder.obstacle_to_check(core).filter(|_| !self.options.no_deps) {
            session.reporter.warn(&format!("{title} was not load-checked: {obstacle}"));
        } else if !self.options.no_deps {
            session.reporter.status(&format!(
                "Checking that {title} loads{}",
                if layout.r.is_some() { " in R" } else { " from the prefix" }
            ));
            let checked: Result<LoadCheck> = stage.load_check(session, core, &layout);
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
