//! All that some requests need on some hosts. Each is resolved as `install` would resolve it there.

mod build_inputs;

use std::path::PathBuf;

use mlpkg_environment::{
    Kind,
    r::{self, Runtime},
};
use mlpkg_index::{
    Context, Error, Host, HostOverrides, Native, Package, RBinding, Request, Result, Shelf, ShelfKind, Shelved,
    resolve::{Action, BuildPolicy},
    text,
};
use mlpkg_registry::{Contents, Keys};
use mlpkg_sources::{
    Requirements, Sources,
    indexes::{self, Found},
};
use mlpkg_system::{
    files::{self, as_blob},
    host::Machine,
    network,
    python::Interpreter,
};
use pep508_rs::Requirement;
use tempfile::TempDir;

use super::{
    Mirrored, Options,
    complete::Completion,
    load::{self, Load},
    solving::HostSolver,
    wheels,
};
use crate::solve::{Dependency, DependencyFile, Scope, Selected, Solution, Solved, Wanted};

/// What nearly every source is built with.
const BUILD_BACKENDS: [&str; 2] = ["setuptools", "wheel"];

struct Gatherer<'a> {
    sources: &'a Sources<'a>,
    options: &'a Options,
    existing: &'a Contents,
    load: Load,
    completions: Vec<Completion>,
    python: Option<&'a Interpreter>,
    runtime: Option<Runtime>,
    /// Holds the files that are made or downloaded before the transfer.
    scratch: TempDir,
}

pub(super) fn gather(sources: &Sources<'_>, wanted: &Wanted, keys: &Keys, options: &Options) -> Result<Mirrored> {
    let runtime = match &options.rscript {
        Some(named) => Some(Runtime::find(Some(named), None)?),
        None => (options.targets.is_empty() || options.targets.contains(&Kind::R))
            .then(|| Runtime::find(None, None).ok())
            .flatten(),
    };
    let existing = &load::existing(&options.to, keys)?;
    let python = Interpreter::for_reading(None)?;
    let mut earlier = existing.shelves.get(&ShelfKind::Python).cloned().unwrap_or_default();
    earlier.files.retain(|file| {
        !options.upgrade
            && options.to.blob_size(file.artifact.sha256).is_ok_and(|size| size == Some(file.artifact.size))
    });
    indexes::note_holder(sources, &options.to, earlier.files.iter().map(|file| &file.artifact));
    let mut gatherer = Gatherer {
        sources,
        options,
        existing,
        load: Load::default(),
        completions: Vec::new(),
        python: python.as_ref(),
        runtime,
        scratch: sources.cache()?.scratch()?,
    };
    gatherer.load.index_options.clone_from(&wanted.requirements.options);
    if !wanted.is_empty() {
        for described in &options.hosts {
            gatherer.for_host(described, wanted, &earlier)?;
        }
    }
    if let Some(file) = &options.lock {
        super::locked::add(sources, &mut gatherer.load, existing, file)?;
    }
    for path in &options.carry {
        let (kind, file) = match files::file_name(path) {
            name if name.ends_with(".whl") => (ShelfKind::Python, wheels::describe(path)?),
            name if name.ends_with(".tar.gz") => (ShelfKind::R, r::archive::describe(path, as_blob(path)?)?),
            _ => continue,
        };
        gatherer.load.shelve(kind, format!("carried {}", files::file_name(path)), vec![(file, Some(path.clone()))]);
    }
    gatherer.load.add_uv(sources, existing, gatherer.python)?;
    gatherer.load.note_yanks(existing);
    if let (Some(python), false) = (gatherer.python, options.dry_run) {
        gatherer.load.date_files(sources, existing, python)?;
    }
    let mut sizes = gatherer.load.transfer(sources, options)?;
    for completion in std::mem::take(&mut gatherer.completions) {
        if options.dry_run {
            gatherer.load.report.files += 1;
            gatherer.load.report.bytes += completion.estimate();
        } else {
            let (file, path) = completion.make(sources, &gatherer.new_folder()?)?;
            gatherer.load.shelve(completion.shelf(), completion.question()?, vec![(file, Some(path))]);
        }
    }
    sizes.extend(gatherer.load.transfer(sources, options)?);
    if options.prune {
        gatherer.load.prune(existing);
    }
    gatherer.load.sign(options, keys, &sizes, false)
}

impl Gatherer<'_> {
    fn new_folder(&self) -> Result<PathBuf> {
        Ok(TempDir::new_in(self.scratch.path())?.keep())
    }

    fn for_host(&mut self, described: &HostOverrides, wanted: &Wanted, earlier: &Shelf) -> Result<()> {
        let machine = Machine::new(described.clone(), self.sources.reporter);
        let host = match &self.runtime {
            Some(runtime) => runtime.target(&machine, self.python)?,
            None => machine.target(self.python)?,
        };
        self.load.report.contents.push(format!("For {host}:"));
        self.load.hosts.push(host.clone());
        let with_sources = self.options.sources || self.options.toolchains;
        let solver = &HostSolver {
            sources: self.sources,
            described,
            host,
            python: self.python,
            r: self.runtime.clone(),
            earlier: Some(earlier),
            with_sources,
        };
        let mut for_python = Wanted { requests: Vec::new(), ..wanted.clone() };
        for (request, for_pip) in &wanted.requests {
            if self.add_cores(solver, request)? {
                for_python.requests.push((request.clone(), for_pip.clone()));
            }
        }
        if for_python.is_empty() {
            return Ok(());
        }
        let solutions = solver.python_solutions(&for_python)?;
        if solutions.len() > 1 {
            let warning = "no one set of packages suits all of these, so some need environments of their own";
            self.load.report.warnings.push(warning.to_owned());
        }
        for solution in solutions {
            self.add_with_builds(solver, Kind::Python, solution)?;
        }
        Ok(())
    }

    /// Adds what R and a prefix need of `request`, and tells whether Python needs it too. A kind of environment that
    /// was not named is passed over where nothing fits it.
    fn add_cores(&mut self, solver: &HostSolver<'_>, request: &Request) -> Result<bool> {
        let kinds = self.kinds_for(request, &solver.host)?;
        if kinds == [Kind::Python] {
            return Ok(true);
        }
        let mut is_for_python = false;
        let mut refusals = Vec::new();
        for kind in &kinds {
            match solver.solution(&Wanted::of([request.clone()]), *kind, Scope::Cores)? {
                Ok(_) if *kind == Kind::Python => is_for_python = true,
                Ok(solution) => self.add_with_builds(solver, *kind, solution)?,
                Err(refusal) => refusals.push((*kind, refusal)),
            }
        }
        let is_fatal = refusals.len() == kinds.len() || !self.options.targets.is_empty();
        for (kind, refusal) in refusals {
            if is_fatal {
                return Err(refusal);
            }
            let flag = kind.name().to_lowercase().replace("a ", "");
            self.load
                .report
                .contents
                .push(format!("  {request}: nothing fits {}; `--for {flag}` says why", kind.name()));
        }
        Ok(is_for_python)
    }

    /// The kinds of environment that were named, or else each that the host and the package both have.
    fn kinds_for(&self, request: &Request, host: &Host) -> Result<Vec<Kind>> {
        let Some(Found { package, .. }) = indexes::find(self.sources, &request.name)? else {
            return Ok(vec![Kind::Python]);
        };
        // A wheel with its headers serves a prefix too, and a solve for that alone could take gigabytes of another.
        let mut headers = package.native.iter().flat_map(|part| &part.headers).peekable();
        let wheel_will_do = headers.peek().is_some() && headers.all(|headers| headers.in_wheel);
        let is_prefix_apart = !wheel_will_do || !self.options.targets.is_empty();
        let offered = [
            (Kind::Python, package.has_python()),
            (Kind::R, package.r.is_some() && host.r.is_some()),
            (Kind::Prefix, package.suits_prefix() && is_prefix_apart),
        ];
        let named = &self.options.targets;
        let kinds =
            offered.into_iter().filter(|(kind, is_offered)| *is_offered && (named.is_empty() || named.contains(kind)));
        let kinds = Vec::from_iter(kinds.map(|(kind, _)| kind));
        if kinds.is_empty() && named.contains(&Kind::R) && host.r.is_none() {
            return Err(Error::usage("the host's R is not known")
                .hint("give its version as `r` in the host file, or name an R with --rscript"));
        }
        Ok(if kinds.is_empty() { named.clone() } else { kinds })
    }

    fn add_with_builds(&mut self, solver: &HostSolver<'_>, kind: Kind, solution: Solution) -> Result<()> {
        let builds = solver.builds_of(&solution, kind)?;
        for solution in [solution].into_iter().chain(builds) {
            for package in &solution.packages {
                let Some(found) = &package.found else { continue };
                self.add(solver, kind, package, &found.package)
                    .context(|| format!("cannot gather {}", package.request))?;
                self.load.report.warnings.extend(package.resolution.warnings.clone());
                self.load.add_package(found.package.clone());
            }
            self.load.report.warnings.extend(solution.held_back.iter().chain(&solution.warnings).cloned());
            self.add_ordinary(&solution, &solver.host);
            if solution.dependencies.iter().any(|one| !matches!(one.file, DependencyFile::Wheel(_))) {
                self.add_tools(solver, BUILD_BACKENDS.iter().map(|name| name.parse()).collect::<Result<_, _>>()?)?;
            }
        }
        Ok(())
    }

    fn add_ordinary(&mut self, solution: &Solution, host: &Host) {
        self.load.shelve_python(self.existing, &solution.dependencies);
        let files = solution.dependencies.iter().filter_map(Dependency::artifact);
        self.load.report.contents.extend(files.map(|file| format!("  {}", file.file)));
        if solution.needs_uv {
            self.load.needs_uv(host);
        }
    }

    /// What a build takes from a Python index.
    fn add_tools(&mut self, solver: &HostSolver<'_>, named: Vec<Requirement>) -> Result<()> {
        if named.is_empty() {
            return Ok(());
        }
        let failure = format!("cannot gather {} for {}", text::list(&named), solver.host);
        let wanted = Wanted { requirements: Requirements { named, ..Requirements::default() }, ..Wanted::default() };
        let solved = solver.attempt(&wanted, Kind::Python, Scope::Whole, BuildPolicy::Never);
        self.add_ordinary(&solved.and_then(Solved::or_error).context(|| failure)?, &solver.host);
        Ok(())
    }

    fn add(&mut self, solver: &HostSolver<'_>, kind: Kind, selected: &Selected, package: &Package) -> Result<()> {
        let host = &solver.host;
        let choice = &selected.choice;
        let how = if matches!(choice.action, Action::Build(_)) { ", as source" } else { "" };
        self.load.report.contents.push(format!("  {} {} for {}{how}", choice.name, choice.build(), kind.name()));
        let (binding, resolved) = match &choice.action {
            Action::Binary { release, .. } => {
                let resolved = selected.resolved.clone();
                for file in resolved.artifacts() {
                    self.load.add(file, None, false);
                }
                self.load.add_wheel_of(release);
                (&release.python, Some(resolved))
            }
            Action::Build(plan) => self.add_build(solver, plan).map(|()| (&plan.route.python, None))?,
        };
        let native = Native::merge(&package.native, &choice.version, |_| false)?;
        let has_headers = matches!(&choice.r, Some(RBinding::Source(source)) if source.repositories.is_some())
            || native.headers.iter().all(|headers| headers.in_wheel);
        if kind != Kind::Python && binding.is_some() && !has_headers {
            self.add_source(&native.sources)?;
        }
        if let Some((r, binding)) = package.r.as_ref().zip(choice.r.as_ref()) {
            self.add_binding(r, binding, host)?;
        }
        let completion = resolved.and_then(|resolved| Completion::of(kind, resolved, package, choice, host));
        if let Some(completion) = completion
            .filter(|new| self.completions.iter().all(|earlier| earlier.question().ok() != new.question().ok()))
            && !self.has_answer(completion.shelf(), &completion.question()?)
        {
            for file in completion.parts() {
                self.load.add(file, None, true);
            }
            self.completions.push(completion);
        }
        Ok(())
    }

    /// Whether this run or an earlier one has gathered the files for `question`, and the mirror still has them.
    fn has_answer(&mut self, kind: ShelfKind, question: &str) -> bool {
        let is_stored = |file: &&Shelved| {
            self.options.to.blob_size(file.artifact.sha256).is_ok_and(|size| size == Some(file.artifact.size))
        };
        let earlier = self
            .existing
            .shelves
            .get(&kind)
            .and_then(|shelf| shelf.set(question))
            .filter(|files| files.iter().all(is_stored));
        for file in earlier.iter().flatten() {
            self.load.add(&file.artifact, None, false);
        }
        earlier.is_some() || self.load.shelves.get(&kind).is_some_and(|shelf| shelf.sets.contains_key(question))
    }

    fn answer(
        &mut self,
        kind: ShelfKind,
        question: String,
        ask: impl FnOnce(&Self) -> Result<Vec<(Shelved, Option<PathBuf>)>>,
    ) -> Result<()> {
        let is_asked = self.load.shelves.get(&kind).is_some_and(|shelf| shelf.sets.contains_key(&question));
        if is_asked || (!self.options.upgrade && self.has_answer(kind, &question)) {
            return Ok(());
        }
        // A mirror of a mirror takes the answer that that one got.
        let shelf = indexes::shelf(self.sources, kind)?;
        let files = match shelf.set(&question).filter(|_| !self.options.upgrade) {
            Some(files) => files.into_iter().map(|file| (file.clone(), None)).collect(),
            None => network::require_upstream().and_then(|()| ask(self))?,
        };
        self.load.shelve(kind, question, files);
        Ok(())
    }
}
