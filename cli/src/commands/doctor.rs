//! `doctor`.

use mlpkg_client::doctor::{self, Options, Repair, Report};
use mlpkg_index::{Error, Result, hint, text};
use mlpkg_sources::Sources;
use mlpkg_system::{Reporter, files::file_name};

use super::{install::describe_outcome, machine_for};
use crate::{args::DoctorArgs, terminal::Terminal};

pub(super) fn run(args: DoctorArgs, terminal: &Terminal) -> Result<()> {
    // A repair is solved for its preview, and again to be made.
    terminal.say_each_once();
    let sources = Sources::new(terminal, args.network.offline)?;
    let machine = machine_for(&args.host, terminal)?;
    let options = Options {
        path: args.path,
        classpath: args.classpath,
        destinations: args.environment.into(),
        library_path: args.library_path,
    };
    let mut report = doctor::doctor(&sources, &machine, &options)?;
    let mut repaired = None;
    let tried = if args.fix { Vec::from_iter(report.repairs().into_iter().map(str::to_owned)) } else { Vec::new() };
    if args.fix && !report.repairs().is_empty() {
        for fault in report.faults.iter().filter(|fault| fault.repair.is_some()) {
            terminal.status(&format!("To repair: {}", fault.detail));
        }
        let repair = Repair::plan(&sources, &machine, &options, &report)?;
        let preview = repair.install(&sources, &machine, true)?;
        let command = hint::Command::related("install", &repair.requests);
        let place = options.path.iter().map(|path| hint::option("python", path.display()));
        terminal.status(&format!("The repair is: {}", command.with(place).with([hint::switch("reinstall")])));
        for line in describe_outcome(&preview) {
            terminal.status(&line);
        }
        if !args.yes && !terminal.confirm("Make it?")? {
            return Err(Error::failed("nothing was repaired"));
        }
        repaired = Some(repair.install(&sources, &machine, false)?);
        report = doctor::doctor(&sources, &machine, &options)?;
    }
    let mut data = serde_json::to_value(&report)?;
    data["repaired"] = serde_json::to_value(&repaired)?;
    terminal.result(&data, || repaired.iter().flat_map(describe_outcome).chain(describe(&report)).collect())?;
    for warning in repaired.iter().flat_map(|outcome| &outcome.warnings).chain(&report.warnings) {
        terminal.warn(warning);
    }
    let error = Error::failed(format!("found {}", text::count(report.faults.len(), "fault")));
    // One repair can bring another fault to light.
    let repairs = report.faults.iter().filter_map(|fault| fault.repair.as_ref());
    let repairable = repairs.filter(|repair| !tried.contains(repair)).count();
    match (report.faults.len(), repairable) {
        (0, _) => Ok(()),
        (_, 0) if args.fix => Err(error.hint("no install can repair what is left")),
        (_, 0) => Err(error),
        _ => {
            let fix = hint::Command::related("doctor", options.path.iter().map(|path| path.display()));
            let fix = fix.with([hint::switch("fix")]);
            Err(error
                .hint(format!("`{fix}` repairs {repairable} of them, by installing {}", text::list(report.repairs()))))
        }
    }
}

fn describe(report: &Report) -> Vec<String> {
    if report.faults.is_empty() && report.binaries == 0 {
        return vec!["No faults, as there is no library or program".to_owned()];
    }
    if report.faults.is_empty() {
        return vec![format!("No faults in {}", text::count(report.binaries, "native file"))];
    }
    let mut lines = Vec::new();
    for (position, fault) in report.faults.iter().enumerate() {
        lines.extend([format!("{}. {}", position + 1, fault.detail), format!("   in: {}", fault.file.display())]);
        let chain = text::join(fault.chain.iter().map(|path| file_name(path)), " -> ");
        lines.extend((fault.chain.len() > 1).then(|| format!("   loaded by: {chain}")));
        lines.extend(fault.near_misses.iter().map(|path| format!("   near miss: {}", path.display())));
        lines.push(format!("   fix: {}{}", if fault.repair.is_some() { "--fix, or " } else { "" }, fault.fix));
    }
    lines
}
