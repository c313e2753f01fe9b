//! `mlpkg install`: finds or makes the environment, plans, and carries the plan out.

mod apply;
mod builds;
mod overlay;
mod plan;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mlpkg_index::{
    Dotted, Error, Name, Request, Result,
    resolve::{BuildPolicy, Choice},
};
pub(crate) use overlay::Overlay;
use plan::Plan;
pub use plan::resolve;
use serde::Serialize;

pub use crate::python::check::LoadCheck;
use crate::{
    Session,
    build::Built,
    host,
    python::{Interpreter, Site, create},
    transaction::Transaction,
};

#[derive(Debug, Default)]
pub struct Options {
    pub python: Option<PathBuf>,
    pub create: bool,
    /// The interpreter or version that `create` uses.
    pub base_python: Option<PathBuf>,
    pub upgrade: bool,
    pub reinstall: bool,
    pub dry_run: bool,
    pub no_deps: bool,
    pub build: BuildPolicy,
    /// The user's own tree, in place of the pinned source.
    pub from: Option<PathBuf>,
    /// A framework to install first, which `build` does not apply to.
    pub against: Option<Request>,
    /// Do not ask before building.
    pub yes: bool,
}

impl Options {
    /// Whether an installed build stays only if it is the one that would be chosen now.
    fn chooses_anew(&self) -> bool {
        self.upgrade || self.build == BuildPolicy::Always || self.from.is_some()
    }
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub environment: PathBuf,
    /// With `dry_run`, whether it would.
    pub changed: bool,
    pub dry_run: bool,
    pub packages: Vec<PackageOutcome>,
    pub dependencies: Vec<Change>,
    pub removed: Vec<Change>,
    pub warnings: Vec<String>,
    pub hints: Vec<String>,
    #[serde(skip)]
    pub(crate) built: BTreeMap<Name, Built>,
}

#[derive(Debug, Serialize)]
pub struct PackageOutcome {
    #[serde(flatten)]
    pub choice: Choice,
    pub already_installed: bool,
    /// On this machine, by this run or an earlier one.
    pub built: bool,
    pub load_check: LoadCheck,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub name: Name,
    pub version: String,
}

impl Outcome {
    fn of(plan: &Plan<'_>, environment: &Path, options: &Options) -> Self {
        let packages = plan.steps.iter().map(|step| PackageOutcome {
            choice: step.choice.clone(),
            already_installed: step.kept.is_some(),
            built: false,
            load_check: LoadCheck::Skipped,
        });
        let fresh = || plan.steps.iter().filter(|step| step.kept.is_none());
        Self {
            environment: environment.to_owned(),
            changed: fresh().next().is_some(),
            dry_run: options.dry_run,
            packages: packages.collect(),
            dependencies: Vec::new(),
            removed: Vec::new(),
            warnings: plan.steps.iter().flat_map(|step| step.resolution.warnings.clone()).collect(),
            hints: fresh().flat_map(|step| step.resolution.hints.clone()).collect(),
            built: BTreeMap::new(),
        }
    }
}

pub fn install(session: &Session<'_>, requests: &[Request], options: &Options) -> Result<Outcome> {
    let mut unique: Vec<Request> = Vec::new();
    for request in requests {
        match unique.iter().find(|earlier| earlier.name == request.name) {
            Some(earlier) if earlier != request => {
                return Err(Error::usage(format!("{earlier} and {request} cannot share an environment"))
                    .hint("keep one of them"));
            }
            Some(_) => {}
            None => unique.push(request.clone()),
        }
    }
    let mut overlay = Overlay::default();
    if let Some(folder) = &options.from {
        let [request] = &mut unique[..] else {
            return Err(Error::usage("--from takes one request").hint("install the others with a command of their own"));
        };
        let rebuild = options.build == BuildPolicy::Always;
        overlay.take_own_tree(session, folder, request, &host::target_here(session, None)?, rebuild)?;
    }
    let requests = &unique;
    let fill = |interpreter: &Interpreter, transaction: Option<&mut Transaction>, mut overlay: Overlay| {
        let site = Site::read(interpreter)?;
        let plan = builds::plan_with_builds(session, &site, requests, options, &mut overlay)?;
        let mut outcome = apply::run(session, &site, &plan, options, transaction)?;
        for package in &mut outcome.packages {
            package.built = overlay.built.contains_key(&package.choice.name);
        }
        overlay.finished.iter().try_for_each(|job| job.tidy(session))?;
        Ok(Outcome { built: overlay.built, ..outcome })
    };

    if let Some(folder) = options.python.as_deref().filter(|_| options.create)
        && create::is_needed(folder)?
    {
        let (base, preview) = choose_base(session, requests, folder, options, &overlay)?;
        if options.dry_run {
            return Ok(preview);
        }
        return create::with_new_environment(folder, &base, session.reporter, |interpreter, transaction| {
            fill(interpreter, Some(transaction), overlay)
        });
    }
    let interpreter = Interpreter::require(options.python.as_deref())?;
    Transaction::settle(&interpreter.prefix, session.reporter)?;
    let site = Site::read(&interpreter)?;
    if let Some(plan) = Plan::already_done(session, &site, requests, options)? {
        let mut outcome = Outcome::of(&plan, &interpreter.prefix, options);
        outcome.warnings.extend(apply::shadows(&interpreter, &plan));
        return Ok(outcome);
    }
    interpreter.check_writable()?;
    let mut transaction =
        (!options.dry_run).then(|| Transaction::begin(&interpreter.prefix, session.reporter)).transpose()?;
    fill(&interpreter, transaction.as_mut(), overlay)
}

/// The first Python for which the requests resolve, and what installing would do there.
fn choose_base(
    session: &Session<'_>,
    requests: &[Request],
    folder: &Path,
    options: &Options,
    overlay: &Overlay,
) -> Result<(Interpreter, Outcome)> {
    let as_version = options.base_python.as_deref().and_then(|text| text.to_str()?.parse::<Dotted>().ok());
    let named = options.base_python.as_deref().filter(|_| as_version.is_none());
    let version = as_version.as_ref().or(session.overrides.python());
    let candidates: Box<dyn Iterator<Item = Interpreter>> = match named {
        Some(path) => Box::new(std::iter::once(Interpreter::require(Some(path))?)),
        // A host file's patch level need not be met.
        None => Box::new(Interpreter::on_path().filter(|found| {
            version.is_none_or(|wanted| [0, 1].iter().all(|part| found.version.part(*part) == wanted.part(*part)))
        })),
    };
    let mut first_refusal = None;
    for base in candidates {
        match Plan::new(session, &Site::empty(&base), requests, options, overlay) {
            Ok(plan) => return Ok((base.clone(), Outcome::of(&plan, &std::path::absolute(folder)?, options))),
            Err(error) if error.causes.iter().any(|cause| cause.contains("[python]")) => {
                first_refusal = first_refusal.or(Some(error))
            }
            Err(error) => return Err(error),
        }
    }
    let wanted = version.map_or_else(|| "3".to_owned(), Dotted::to_string);
    let error = first_refusal.unwrap_or_else(|| {
        Error::failed(format!("there is no Python {wanted} on PATH to create the environment with"))
    });
    Err(error.hint("install a Python that fits, or name one with --base-python"))
}
