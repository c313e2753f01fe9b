//! Loads, before the commit, the packages that have a record or a spec, and the named ones that hold native code.

use std::{collections::BTreeSet, path::PathBuf};

use mlpkg_environment::{
    LoadCheck,
    python::{
        Site,
        check::{self, Checked, Checker, Subject},
    },
};
use mlpkg_index::{Accelerator, Binding, Host, Name, NativeCode, Result, catalog, cuda, deciding, overlap, text};
use mlpkg_inspect::{Wheel, is_library, top_level_module};
use mlpkg_sources::{Cache, cache::Tree};
use mlpkg_system::{Reporter, loader::Loader};

use super::{fetching::Fetched, outcome::Outcome, plan::Plan};
use crate::{measured, solve::DependencyFile};

/// What a failure comes to.
#[derive(Clone, Copy, PartialEq)]
enum Rigour {
    /// A record or a spec says what must work.
    Stated,
    /// Its modules are a guess, and may need more than an import. Only a library that does not load refuses it.
    Guessed,
    /// The same, and it is for a GPU that this machine lacks. It gets only a warning.
    Elsewhere,
}

pub(super) struct Candidate<'a> {
    name: &'a Name,
    title: String,
    tree: &'a Tree,
    code: NativeCode,
    binding: Binding,
    has_spec: bool,
}

struct Check {
    title: String,
    subject: Subject,
    rigour: Rigour,
    /// Its place among the outcome's packages.
    step: Option<usize>,
}

fn places(tree: &Tree) -> impl Iterator<Item = &str> {
    tree.files.keys().filter_map(|path| Wheel::place_of(path.as_str()))
}

/// Its packages that hold a library, and else its public extension modules.
fn native_modules(name: &Name, tree: &Tree) -> Vec<String> {
    let libraries = places(tree).filter(|place| is_library(place) && measured::is_code(name, place));
    let (nested, at_top): (Vec<_>, Vec<_>) = libraries.partition(|place| place.contains('/'));
    let modules = BTreeSet::from_iter(places(tree).filter_map(top_level_module));
    let mut tops = BTreeSet::from_iter(nested.into_iter().map(overlap::top).filter(|top| modules.contains(top)));
    if tops.is_empty() {
        let is_module = |place: &&str| place.ends_with(".pyd") || place.matches('.').count() > 1;
        tops.extend(at_top.into_iter().filter(is_module).filter_map(top_level_module));
    }
    tops.into_iter().filter(|top| !top.starts_with('_')).map(str::to_owned).collect()
}

/// The incoming ordinary packages that are to be checked.
pub(super) fn candidates<'a>(
    cache: &Cache,
    site: &Site<'_>,
    plan: &Plan<'a>,
    fetched: &'a Fetched,
    host: &Host,
) -> Result<Vec<Candidate<'a>>> {
    let mut candidates = Vec::new();
    for dependency in &plan.incoming {
        let name = &dependency.name;
        let tree = fetched.tree_of(dependency);
        // Of a spec's distributions, it is the one with the modules.
        let has_modules = |binding: &&Binding| {
            binding.imports.iter().all(|module| places(tree).any(|place| overlap::top(place) == overlap::top(module)))
        };
        let of_spec = catalog::distribution(name)?.and_then(|known| known.python.as_ref()).filter(has_modules);
        let is_named = plan.solution.named.contains(name) && !cuda::is_from_nvidia(name);
        if of_spec.is_none() && !(is_named && measured::has_libraries(tree)) {
            continue;
        }
        let measured = match dependency.file {
            DependencyFile::Wheel(_) => measured::of_tree(cache, name, tree, host)?,
            _ => measured::of_unpacked(cache, name, tree, host)?,
        };
        let code = measured.facts.code;
        let mut binding =
            of_spec.cloned().unwrap_or_else(|| Binding::new(name.clone(), Vec::new(), native_modules(name, tree)));
        if binding.imports.is_empty() {
            continue;
        }
        // An add-on may leave it to its user to import the framework first.
        let solution = plan.solution;
        let others = solution.packages.iter().map(|one| &one.choice.name);
        let others = others.chain(solution.dependencies.iter().map(|one| &one.name));
        let others = others.chain(site.distributions.iter().map(|found| &found.name));
        let frameworks = BTreeSet::from_iter(others.filter(|other| *other != name && code.is_add_on_to(other)));
        binding.imports.splice(0..0, frameworks.into_iter().map(Name::to_string));
        let title = format!("{name} {}", dependency.version).trim_end().to_owned();
        candidates.push(Candidate { name, title, tree, code, binding, has_spec: of_spec.is_some() });
    }
    Ok(candidates)
}

impl Candidate<'_> {
    pub(super) fn may_use_gpu(&self) -> bool {
        self.has_spec || self.code.uses_gpu()
    }

    fn into_check(self, checker: &Checker<'_>, host: &Host) -> Check {
        let Self { name, title, tree, code, binding, has_spec } = self;
        let counts = |place: &&str| is_library(place) && !deciding::is_optional_plugin(name.as_str(), place);
        let mut libraries: Vec<PathBuf> = Vec::new();
        // Only for these can mlpkg stand in for a missing driver.
        if cfg!(target_os = "linux") && code.parts().any(|part| part.facts.needs_driver()) {
            libraries.extend(places(tree).filter(counts).map(|place| checker.preview.join(place)));
        }
        let closure = Loader::for_program(Some(&checker.interpreter.executable)).closure(&libraries);
        let has_gpus = !host.gpus.is_empty() && !checker.machine.gpus.is_empty();
        let gpu = (has_gpus && !code.fit(&checker.machine, None).is_refusal()).then_some(Accelerator::Cuda);
        let rigour = match has_spec {
            true => Rigour::Stated,
            false if code.uses_gpu() && !host.gpu_arches().is_subset(&checker.machine.gpu_arches()) => {
                Rigour::Elsewhere
            }
            false => Rigour::Guessed,
        };
        Check { title, subject: Subject { binding, closure, gpu }, rigour, step: None }
    }
}

fn failure(title: &str) -> String {
    format!("{title} failed its load check, so the environment is unchanged")
}

/// `files_of_steps` are each step's own files, as they lie in the preview. Returns whether Python was run.
pub(super) fn run(
    reporter: &dyn Reporter,
    checker: &Checker<'_>,
    plan: &Plan<'_>,
    files_of_steps: &[Vec<PathBuf>],
    candidates: Vec<Candidate<'_>>,
    host: &Host,
    outcome: &mut Outcome,
) -> Result<bool> {
    let mut checks = Vec::new();
    for (position, (step, files)) in plan.steps.iter().zip(files_of_steps).enumerate() {
        let resolved = &step.package.resolved;
        let title = resolved.title();
        let libraries = check::always_opened(step.binding, files);
        let closure = check::library_closure(checker.interpreter, &libraries, checker.preview);
        closure.require_whole().map_err(|error| error.within(failure(&title)))?;
        let is_for_gpu = step.package.choice.accelerator != Accelerator::Cpu;
        let gpu = if is_for_gpu { resolved.gpu_to_try(&checker.machine) } else { None };
        let subject = Subject { binding: step.binding.clone(), closure, gpu };
        checks.push(Check { title, subject, rigour: Rigour::Stated, step: Some(position) });
    }
    checks.extend(candidates.into_iter().map(|candidate| candidate.into_check(checker, host)));
    let verb = if checks.len() == 1 { "loads" } else { "load" };
    reporter.status(&format!("Checking that {} {verb}", text::list(checks.iter().map(|check| &check.title))));

    // All share a process. One that fails after others gets one of its own, as they may only be in its way.
    let mut rest = &checks[..];
    let mut has_run = false;
    while !rest.is_empty() {
        let (passed, is_remembered) = match checker.run(&Vec::from_iter(rest.iter().map(|check| &check.subject)))? {
            Checked::Passed { is_remembered } => (rest.len(), is_remembered),
            Checked::Failed { position: 0, is_native, error } => {
                let Check { title, subject, rigour, .. } = &rest[0];
                if *rigour == Rigour::Stated || (*rigour == Rigour::Guessed && is_native) {
                    let error = error.within("it fails in Python").hint(LoadCheck::hint(subject.is_on_gpu()));
                    return Err(error.within(failure(title)));
                }
                let last_words = error.message.lines().last().unwrap_or_default();
                outcome
                    .warnings
                    .push(format!("cannot tell whether {title} runs, as its import fails here: {last_words}"));
                rest = &rest[1..];
                continue;
            }
            Checked::Failed { position, .. } => (position, false),
        };
        has_run |= !is_remembered;
        for Check { title, subject, step, .. } in &rest[..passed] {
            match step {
                Some(step) => {
                    outcome.packages[*step].load_check = subject.passed();
                    outcome.packages[*step].load_check_remembered = is_remembered;
                }
                None => outcome.load_checked.push(title.clone()),
            }
        }
        rest = &rest[passed..];
    }
    Ok(has_run)
}
