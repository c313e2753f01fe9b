//! `install` and `resolve`.

use mlpkg_client::{
    install::{self, Options, Outcome, PackageOutcome},
    resolve::{self, OrdinaryResolution, Resolved},
};
use mlpkg_environment::{Change, LoadCheck};
use mlpkg_index::{
    Accelerator, Error, Name, RBinding, Result,
    cuda::Runs,
    hint::Command,
    resolve::{Action, AmdPlan, BuildPolicy, Choice, Reason, Resolution},
    text,
};
use mlpkg_system::Reporter;

use super::{machine_for, sources_with, wanted_of};
use crate::{
    args::{InstallArgs, ResolveArgs},
    terminal::Terminal,
};

/// These keep the report of an install on one screen.
const MAX_CHANGE_LINES: usize = 12;
const MAX_CHANGES: usize = 64;

pub(super) fn install(args: InstallArgs, terminal: &Terminal) -> Result<()> {
    if args.building.from.is_some() && BuildPolicy::from(args.build) == BuildPolicy::Never {
        return Err(Error::usage("--from and --build never contradict each other").hint("leave one out"));
    }
    let mut sources = sources_with(&args.building.spec, args.network.offline, terminal)?;
    sources.no_cache = args.no_cache;
    sources.link_mode = args.linking.link_mode;
    let machine = machine_for(&args.host, terminal)?;
    let wanted = wanted_of(&args.requests, &args.requirements)?;
    let options = Options {
        destinations: args.environment.into(),
        create: args.create,
        base_python: args.base_python,
        upgrade: args.upgrade,
        reinstall: args.reinstall,
        dry_run: args.dry_run,
        no_deps: args.no_deps,
        build: args.build.into(),
        from: args.building.from,
        against: None,
        yes: args.building.yes,
        jobs: args.building.jobs,
    };
    let outcome = install::install(&sources, &machine, &wanted, &options)?;
    terminal.result(&outcome, || describe_outcome(&outcome))?;
    advise(&outcome.warnings, &outcome.hints, terminal);
    Ok(())
}

pub(super) fn resolve(args: ResolveArgs, terminal: &Terminal) -> Result<()> {
    let sources = sources_with(&args.spec, args.network.offline, terminal)?;
    let machine = machine_for(&args.host, terminal)?;
    let resolution =
        match resolve::resolve(&sources, &machine, &args.request, &args.environment.into(), args.build.into())? {
            Resolved::Package(resolution) => resolution,
            Resolved::Ordinary(resolution) => {
                terminal.result(&resolution, || describe_ordinary(&resolution))?;
                advise(&resolution.warnings, &[], terminal);
                return Ok(());
            }
        };
    terminal.result(&resolution, || describe_resolution(&resolution))?;
    if resolution.selected.is_none() {
        return Err(resolution.refusal());
    }
    advise(&resolution.warnings, &resolution.hints, terminal);
    Ok(())
}

pub(super) fn advise(warnings: &[String], hints: &[String], terminal: &Terminal) {
    for warning in warnings {
        terminal.warn(warning);
    }
    for hint in hints {
        terminal.status(&format!("hint: {hint}"));
    }
}

fn describe_resolution(resolution: &Resolution) -> Vec<String> {
    let Some(choice) = &resolution.selected else { return Vec::new() };
    let how = match choice.action {
        Action::Binary { .. } => "a binary",
        Action::Build(_) => "to be built from source",
    };
    let mut lines = vec![format!("{} {} ({}, {how})", choice.name, choice.build(), choice.accelerator)];
    lines.extend(describe_choice(choice).into_iter().chain(describe_closure(choice)).chain(describe_binding(choice)));
    if !choice.tools.is_empty() {
        lines.push(format!("  needs these tools: {}", choice.tools.join("; ")));
    }
    let mut section = |title: &str, items: Vec<String>| {
        lines.extend((!items.is_empty()).then(|| format!("\n{title}")));
        lines.extend(items.iter().map(|item| format!("  {item}")));
    };
    let outranked = resolution.outranked.chunk_by(|a, b| a.detail == b.detail).map(|group| {
        format!(
            "{}: {}",
            text::list(group.iter().map(|lost| {
                let source = if lost.action == "build" { " from source" } else { "" };
                format!("{}+{}{source}", lost.version, lost.variant)
            })),
            group[0].detail
        )
    });
    section("These fit too:", outranked.collect());
    section("Ruled out on this platform:", resolution.objections(|reason| reason > Reason::Arch));
    lines
}

fn describe_ordinary(resolution: &OrdinaryResolution) -> Vec<String> {
    let OrdinaryResolution { selected, packages, dependencies, held_back, .. } = resolution;
    let others = text::count(packages.len() + dependencies.len(), "other package");
    let mut lines = vec![format!("{} {}, with {others}", selected.name, selected.version)];
    lines.extend(held_back.iter().map(|line| format!("  {line}")));
    for choice in packages {
        lines.push(format!("{} {} ({})", choice.name, choice.build(), choice.accelerator));
        lines.extend(describe_choice(choice));
    }
    lines
}

fn describe_binding(choice: &Choice) -> Option<String> {
    let how = match choice.r.as_ref()? {
        RBinding::Binary(_) => "prebuilt, and made to load this build",
        RBinding::Source(source) if source.repositories.is_some() => {
            "compiled against this build, from the source package in R's repositories"
        }
        RBinding::Source(_) => "compiled against this build",
    };
    Some(format!("  R binding: {how}"))
}

fn describe_choice(choice: &Choice) -> Vec<String> {
    let mut lines = Vec::new();
    for gpu in &choice.gpus {
        let name = gpu.name.as_ref().map_or_else(|| gpu.sm.to_string(), |name| format!("{name}, {},", gpu.sm));
        lines.push(match gpu.runs {
            Some(runs @ Runs::MachineCode(_)) => format!("{name} will run the {runs} code"),
            Some(runs @ Runs::Ptx(_)) => format!("{name} will run the {runs} PTX"),
            None if gpu.sm.is_newer_than_tables() => format!("{name} has no code that is known to run on it"),
            None => format!("{name} could not be checked: this build holds no kernels of its own"),
        });
    }
    for AmdPlan { gpu, runs } in &choice.amd_gpus {
        lines.extend(runs.iter().map(|code| format!("{gpu} will run the {code} code")));
    }
    lines.dedup();
    lines.extend(choice.passed_over.clone());
    if choice.accelerator == Accelerator::Cpu && !choice.variant.is_cpu_only() {
        lines.push("this build also serves the CPU, with no GPU or driver".to_owned());
    }
    match &choice.driver_floors {
        (Some(floor), Some(full)) if full > floor => {
            lines.push(format!(
                "needs NVIDIA driver {floor} or newer, and {full} for kernels that it generates at run time"
            ));
        }
        (Some(floor), _) => lines.push(format!("needs NVIDIA driver {floor} or newer")),
        (None, _) => {}
    }
    if let Action::Build(plan) = &choice.action {
        let nvcc = plan.nvcc.as_ref().map(|nvcc| format!(" and nvcc {}", nvcc.version)).unwrap_or_default();
        let time = plan.route.recipe.minutes.map(|minutes| format!(", in about {minutes} minutes on two cores"));
        lines.push(format!("built with {}{nvcc}{}", plan.compiler, time.unwrap_or_default()));
    }
    lines.iter().map(|line| format!("  {line}")).collect()
}

fn describe_closure(choice: &Choice) -> Option<String> {
    let closure = choice.closure();
    if matches!(&choice.action, Action::Binary { release, .. } if release.java.is_some()) {
        let paths = Command::related("paths", [&choice.name]);
        return Some(format!("  brings {}; `{paths}` prints the classpath", text::count(closure.len() + 1, "jar")));
    }
    let parts = closure.iter().map(|part| format!("{} {}", part.name, part.version));
    (!closure.is_empty()).then(|| format!("  brings {}", text::list(parts)))
}

/// A line for each of a few, and one for all of many.
fn describe_changes<'a>(sign: char, changes: impl Iterator<Item = &'a Change>) -> Vec<String> {
    let titles =
        Vec::from_iter(changes.map(|change| format!("{} {}", change.name, change.version).trim_end().to_owned()));
    if titles.len() <= MAX_CHANGE_LINES {
        return titles.iter().map(|title| format!("{sign} {title}")).collect();
    }
    let mut line = format!("{sign} {}", text::list(titles.iter().take(MAX_CHANGES)));
    if titles.len() > MAX_CHANGES {
        line += &format!(" and {} more, which --json lists", titles.len() - MAX_CHANGES);
    }
    vec![line]
}

/// Whether that very release is installed again, and has a line other than `+`.
fn is_named_as_new(outcome: &Outcome, gone: &Change) -> bool {
    let is_it = |name: &Name, version: &str| name.as_str() == gone.name && version == gone.version;
    outcome.packages.iter().filter(|one| !one.already_installed).any(|PackageOutcome { choice, .. }| {
        let release = choice.release();
        let name = release.python.as_ref().map_or(&choice.name, |binding| &binding.distribution);
        is_it(name, &choice.version.to_string())
            || is_it(name, &choice.build())
            || choice.closure().iter().any(|part| is_it(&part.name, &part.version.to_string()))
    })
}

pub(super) fn describe_outcome(outcome: &Outcome) -> Vec<String> {
    let mut lines = Vec::new();
    if !outcome.dependencies.is_empty() && outcome.packages.iter().all(|package| package.already_installed) {
        let verb = if outcome.dry_run { "Would install" } else { "Installed" };
        let count = text::count(outcome.dependencies.len(), "package");
        lines.push(format!("{verb} {count} into {}", outcome.environment.display()));
    }
    for (position, package) in outcome.packages.iter().enumerate() {
        let environment = package.environment.display();
        let name = format!("{} {}", package.choice.name, package.choice.build());
        lines.push(match (package.already_installed, outcome.dry_run) {
            (true, _) => format!("{name} is already installed in {environment}"),
            (false, true) => format!("Would install {name} into {environment}"),
            (false, false) => format!("Installed {name} into {environment}"),
        });
        if outcome.packages[..position].iter().all(|earlier| earlier.choice.name != package.choice.name) {
            lines.extend(describe_choice(&package.choice));
            if !outcome.no_deps && !package.already_installed {
                lines.extend(describe_closure(&package.choice));
            }
        }
        if !package.already_installed {
            lines.extend(describe_binding(&package.choice));
        }
        lines.extend(package.use_gpu.iter().map(|line| format!("  to use the GPU: {line}")));
        let check = match (package.load_check, package.choice.accelerator) {
            (LoadCheck::Skipped, _) => continue,
            (LoadCheck::Gpu, _) => "passed, and a kernel ran on the GPU",
            (LoadCheck::DriverStub, _) => {
                "passed against a stand-in for the NVIDIA driver; the GPU itself was not tried"
            }
            (LoadCheck::Cpu, Accelerator::Cpu) => "passed",
            (LoadCheck::Cpu, _) => "passed on the CPU; the GPU itself was not tried",
        };
        let when =
            if package.load_check_remembered { " (in an earlier install; nothing has changed since)" } else { "" };
        lines.push(format!("  load check: {check}{when}"));
    }
    let fresh = outcome.packages.iter().filter(|one| !one.already_installed);
    let brought = Vec::from_iter(fresh.flat_map(|one| one.choice.closure()).map(|part| part.name.as_str()));
    lines.extend(describe_changes('-', outcome.removed.iter().filter(|gone| !is_named_as_new(outcome, gone))));
    let others = outcome.dependencies.iter().filter(|change| !brought.contains(&change.name.as_str()));
    lines.extend(describe_changes('+', others));
    if !outcome.load_checked.is_empty() {
        lines.push(format!("load check: passed for {}", text::list(&outcome.load_checked)));
    }
    lines.extend(outcome.held_back.clone());
    if lines.is_empty() {
        lines.push(format!("{} has all that was asked for", outcome.environment.display()));
    }
    lines
}
