//! What an install did, or would do.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mlpkg_builder::Built;
use mlpkg_environment::{
    Change, Kind, LoadCheck,
    folder::{Folder, Receipt},
};
use mlpkg_index::{
    Name, RBinding,
    resolve::{Action, Choice},
};
use serde::Serialize;

use super::{options::Options, plan::Plan};

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    /// The first of the targets.
    pub environment: PathBuf,
    /// With `dry_run`, whether it would.
    pub changed: bool,
    pub dry_run: bool,
    pub packages: Vec<PackageOutcome>,
    pub dependencies: Vec<Change>,
    pub removed: Vec<Change>,
    /// A line for each named ordinary package that is not at its newest.
    pub held_back: Vec<String>,
    /// The dependencies that passed a load check, each with its version.
    pub load_checked: Vec<String>,
    pub warnings: Vec<String>,
    pub hints: Vec<String>,
    #[serde(skip)]
    pub no_deps: bool,
    #[serde(skip)]
    pub(crate) built: BTreeMap<Name, Built>,
}

#[derive(Debug, Serialize)]
pub struct PackageOutcome {
    #[serde(flatten)]
    pub choice: Choice,
    pub target: Kind,
    pub environment: PathBuf,
    pub already_installed: bool,
    /// On this machine, by this run or an earlier one.
    pub built: bool,
    pub load_check: LoadCheck,
    /// It passed in an earlier run, and nothing that it rests on has changed.
    pub load_check_remembered: bool,
    /// A line of R that computes on the GPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_gpu: Option<String>,
}

impl PackageOutcome {
    fn new(choice: &Choice, target: Kind, environment: &Path, already_installed: bool) -> Self {
        let choice = Choice { r: choice.r.clone().filter(|_| target == Kind::R), ..choice.clone() };
        let environment = environment.to_owned();
        let load_check = LoadCheck::Skipped;
        Self {
            choice,
            target,
            environment,
            already_installed,
            built: false,
            load_check,
            load_check_remembered: false,
            use_gpu: None,
        }
    }

    pub(super) fn in_folder(choice: &Choice, folder: &dyn Folder, existing: Option<&Receipt>) -> Self {
        let use_gpu = existing.and_then(|receipt| receipt.r.as_ref()?.use_gpu.get(&choice.accelerator).cloned());
        Self { use_gpu, ..Self::new(choice, folder.kind(), folder.root(), existing.is_some()) }
    }
}

impl Outcome {
    /// A real install says this before it builds.
    pub(super) fn with_unverified_named(mut self) -> Self {
        for PackageOutcome { choice, .. } in self.packages.iter().filter(|one| self.dry_run && !one.already_installed) {
            let core = matches!(&choice.action, Action::Build(plan) if !plan.route.verified).then_some("its recipe");
            let binding = matches!(&choice.r, Some(RBinding::Source(source)) if !source.verified)
                .then_some("compiling its R binding");
            let warn =
                |what| format!("{}: {what} is unverified, as it has never been run on the real source", choice.name);
            self.warnings.extend(core.into_iter().chain(binding).map(warn));
        }
        self.warnings.dedup();
        self
    }

    pub(super) fn empty(environment: &Path, options: &Options) -> Self {
        Self {
            environment: environment.to_owned(),
            dry_run: options.dry_run,
            no_deps: options.no_deps,
            ..Self::default()
        }
    }

    pub(super) fn of(plan: &Plan<'_>, environment: &Path, options: &Options) -> Self {
        let mut outcome = Self { changed: !plan.is_empty(), ..Self::empty(environment, options) };
        for step in &plan.steps {
            let mut choice = step.package.choice.clone();
            // The report is to name the versions that will be there.
            if let Action::Binary { closure, .. } = &mut choice.action {
                for part in closure.iter_mut().filter(|part| part.is_distribution) {
                    let version = plan.solution.version_of(&part.name).and_then(|version| version.parse().ok());
                    part.version = version.unwrap_or(part.version.clone());
                }
            }
            outcome.packages.push(PackageOutcome::new(&choice, Kind::Python, environment, step.kept.is_some()));
            outcome.warnings.extend(step.package.resolution.warnings.clone());
        }
        outcome.warnings.extend(plan.solution.warnings.iter().chain(&plan.warnings).cloned());
        outcome.hints = plan.fresh().flat_map(|step| step.package.resolution.hints.clone()).collect();
        outcome.held_back.clone_from(&plan.solution.held_back);
        let change = |name: &Name, version: &String| Change { name: name.to_string(), version: version.clone() };
        outcome.dependencies = plan.incoming.iter().map(|one| change(&one.name, &one.version)).collect();
        outcome.removed = plan.leaving.iter().map(|found| change(&found.name, &found.version)).collect();
        outcome
    }

    pub(super) fn with_builds(mut self, built: BTreeMap<Name, Built>) -> Self {
        for package in &mut self.packages {
            package.built = built.contains_key(&package.choice.name);
        }
        Self { built, ..self }
    }
}
