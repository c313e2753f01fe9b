//! `mlpkg install`: finds or makes the environments, plans, and carries the plan out.

mod apply;
mod builds;
mod choosing;
mod extraneous;
mod folders;
mod inherited;
mod libraries;
mod mending;
mod outcome;
mod overlay;
mod plan;
mod staging;
mod wanted;

use std::path::{Path, PathBuf};

use folders::{Folders, Picked};
use mlpkg_environment::{
    Managed, Transaction,
    python::{Interpreter, Site, create},
};
use mlpkg_index::{Dotted, Error, Request, Result, resolve::BuildPolicy};
use plan::Plan;

use crate::{
    Session, Targets, host,
    python::{Requirements, known, stand_ins::Provided},
};

pub use choosing::resolve;
pub(crate) use choosing::with_dependencies;
pub(crate) use libraries::Pinned;
pub use outcome::{Change, Outcome, PackageOutcome};
pub(crate) use overlay::Overlay;

pub use crate::load_check::LoadCheck;

#[derive(Debug, Default)]
pub struct Options {
    pub targets: Targets,
    pub requirements: Requirements,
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
    let (targets, mut overlay) = (&options.targets, Overlay::default());
    if !options.requirements.wanted.is_empty()
        && (targets.has_r() || targets.prefix.is_some() || options.from.is_some())
    {
        return Err(Error::usage("a requirements file is for a Python environment alone")
            .hint("leave out --r, --r-lib, --prefix and --from"));
    }
    overlay.runtime = targets.runtime()?;
    let folders = targets.folders(session, overlay.runtime.clone())?;
    if !folders.is_empty() {
        overlay.needs = unique.iter().map(|request| (request.name.clone(), targets.needs(options.build))).collect();
    }
    if let Some(folder) = &options.from {
        let [request] = &mut unique[..] else {
            return Err(Error::usage("--from takes one request").hint("install the others with a command of their own"));
        };
        let rebuild = options.build == BuildPolicy::Always;
        overlay.take_own_tree(session, folder, request, &host::target_here(session, None)?, rebuild)?;
    }
    let folders = Folders::read(session, options, &folders)?;
    let outcome = if targets.has_python() {
        with_python(session, &unique, options, &folders, overlay)
    } else {
        folders.install_alone(&unique, overlay)
    };
    outcome.map(Outcome::with_unverified_named)
}

/// Installs what `overlay` pins, into Python alone.
pub(crate) fn install_pinned(
    session: &Session<'_>,
    requests: &[Request],
    options: &Options,
    overlay: Overlay,
) -> Result<Outcome> {
    with_python(session, requests, options, &Folders::read(session, options, &[])?, overlay)
}

/// What a new environment of `overlay.host` would get, as far as mlpkg chooses.
pub(crate) struct Planned {
    pub(crate) packages: Vec<(Request, Managed)>,
    pub(crate) libraries: Vec<Pinned>,
    pub(crate) ordinary: Vec<pep508_rs::Requirement>,
    pub(crate) provided: Provided,
    pub(crate) warnings: Vec<String>,
}

pub(crate) fn plan_elsewhere(
    session: &Session<'_>,
    python: &Interpreter,
    requests: &[Request],
    requirements: Requirements,
    overlay: &Overlay,
) -> Result<Planned> {
    let (site, options) =
        (Site::empty(python), Options { requirements, build: BuildPolicy::Never, ..Options::default() });
    let plan = Plan::new(session, &site, requests, &options, overlay)?;
    Ok(Planned {
        provided: plan.provided(&site),
        warnings: plan
            .steps
            .iter()
            .flat_map(|step| {
                step.resolution
                    .warnings
                    .iter()
                    .chain(&step.choice.passed_over)
                    .map(|text| format!("{}: {text}", step.choice.name))
            })
            .collect(),
        packages: plan.steps.into_iter().map(|step| (step.request, step.managed)).collect(),
        libraries: plan.pinned,
        ordinary: plan.ordinary,
    })
}

/// Every target is staged and checked before any of them changes.
fn with_python(
    session: &Session<'_>,
    requests: &[Request],
    options: &Options,
    folders: &Folders<'_>,
    mut overlay: Overlay,
) -> Result<Outcome> {
    let fill = |interpreter: &Interpreter, mut transaction: Option<&mut Transaction>, mut overlay: Overlay| {
        let site = Site::read(interpreter)?;
        if options.reinstall {
            overlay.indirect.extend(mending::indexed(session, &site, requests)?);
        }
        loop {
            let admit = |plan: &Plan<'_>| folders.admit(&folders.picks_of(plan)?);
            let plan = builds::plan_with_builds(session, &site, requests, options, &mut overlay, admit)?;
            let mut staged = folders.stage(&folders.picks_of(&plan)?)?;
            let mut outcome =
                apply::run(session, &site, &plan, options, transaction.as_deref_mut(), staged.transactions())?;
            if outcome.also_needed.is_empty() {
                staged.report(&mut outcome);
                return overlay.finish(session, outcome);
            }
            // Each round adds a package that pip is not asked about again.
            overlay.indirect.append(&mut outcome.also_needed);
        }
    };

    let python = options.targets.python.as_deref();
    if let Some(folder) = python.filter(|_| options.create)
        && create::is_needed(folder, session.reporter)?
    {
        let (base, mut preview, picks) = choose_base(session, requests, folder, options, &overlay, folders)?;
        if options.dry_run {
            folders.stage(&picks)?.report(&mut preview);
            return Ok(preview);
        }
        return create::with_new_environment(folder, &base, session.reporter, |interpreter, transaction| {
            fill(interpreter, Some(transaction), overlay)
        });
    }
    let interpreter = match session.cache() {
        Ok(cache) => known::interpreter(cache, python),
        // An install that is done already needs no cache.
        Err(_) => Interpreter::require(python),
    }?;
    Transaction::settle(&interpreter.prefix, session.reporter)?;
    let site = Site::read(&interpreter)?;
    let mut settled = Outcome::default();
    if !overlay.needs.is_empty() {
        let host = host::target_here(session, None)?;
        for request in requests {
            let in_python = site.find(&request.name).and_then(|found| found.managed());
            if let Some((managed, resolution)) = folders
                .settled(request, &host)
                .filter(|(managed, _)| in_python.is_some_and(|own| own.is_same_build(managed)))
            {
                folders.report_settled(managed, &resolution, &mut settled);
                overlay.needs.remove(&request.name);
            }
        }
    }
    let mut outcome = match Plan::already_done(session, &site, requests, options)?.filter(|_| overlay.needs.is_empty())
    {
        Some(plan) => {
            apply::require_unshadowed(&site, &plan, options)?;
            let mut outcome = Outcome::of(&plan, &interpreter.prefix, options);
            outcome.warnings.extend(apply::shadows(&interpreter, &plan));
            outcome
        }
        None => {
            interpreter.check_writable()?;
            let mut transaction =
                (!options.dry_run).then(|| Transaction::begin(&interpreter.prefix, session.reporter)).transpose()?;
            fill(&interpreter, transaction.as_mut(), overlay)?
        }
    };
    outcome.packages.append(&mut settled.packages);
    Ok(outcome)
}

/// The first Python for which the requests resolve, and what installing would do there.
fn choose_base(
    session: &Session<'_>,
    requests: &[Request],
    folder: &Path,
    options: &Options,
    overlay: &Overlay,
    folders: &Folders<'_>,
) -> Result<(Interpreter, Outcome, Vec<Picked>)> {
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
            Ok(plan) => {
                return Ok((
                    base.clone(),
                    Outcome::of(&plan, &std::path::absolute(folder)?, options),
                    folders.picks_of(&plan)?,
                ));
            }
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
