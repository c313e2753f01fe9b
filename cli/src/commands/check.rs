//! `check` and `audit`, which change nothing and fail on what they find.

use std::path::PathBuf;

use mlpkg_client::{
    audit,
    check::{self, CheckedHost, Options},
};
use mlpkg_index::{Error, Result, hint, text};
use mlpkg_sources::Sources;

use super::{install::advise, machine_for};
use crate::{args::project::CheckArgs, terminal::Terminal};

fn describe(checked: &CheckedHost) -> Vec<String> {
    let CheckedHost { name, host, verdict, packages, faults, warnings, nearest } = checked;
    let verdict = match *verdict {
        "runs" => format!("It runs, with {},", text::count(*packages, "package")),
        "cannot-tell" => "Nothing is known to fail".to_owned(),
        _ => "It will not run".to_owned(),
    };
    let mut lines = vec![format!("{verdict} on {name} ({host})")];
    lines.extend(faults.iter().map(|fault| format!("  {}", fault.replace('\n', "\n    "))));
    lines.extend(warnings.iter().map(|warning| format!("  note: {warning}")));
    if !nearest.is_empty() {
        lines.push(format!("  the nearest pins that run: {}", nearest.join(" ")));
    }
    lines
}

pub(super) fn check(args: CheckArgs, terminal: &Terminal) -> Result<()> {
    let CheckArgs { file, target, python_version, network, parts, host } = args;
    let describes_host = host.host.is_some() || !host.gpu.is_empty() || host.driver.is_some();
    let options = Options { file, target, describes_host, python: python_version, parts: parts.selection()? };
    let checked = check::check(&Sources::new(terminal, network.offline)?, &machine_for(&host, terminal)?, &options)?;
    terminal.result(&checked, || checked.hosts.iter().flat_map(describe).collect())?;
    let failing = Vec::from_iter(checked.hosts.iter().filter(|host| !host.faults.is_empty()).map(|host| &host.name));
    if failing.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!("{} will not run on {}", checked.file.display(), text::list(failing))).hint(format!(
        "change its pins; or have mlpkg choose a set for each host, as `{}` tells",
        hint::Command::help("lock")
    )))
}

pub(super) fn audit(paths: &[PathBuf], terminal: &Terminal) -> Result<()> {
    let audited = audit::audit(&Sources::new(terminal, false)?, paths)?;
    terminal.result(&audited, || match &audited.findings[..] {
        [] => vec![format!("No yanked or removed build. Environments and locks that were read: {}", audited.places)],
        findings => findings.iter().map(|one| format!("{}: {}", one.path.display(), one.withdrawal)).collect(),
    })?;
    advise(&audited.warnings, &[], terminal);
    if audited.findings.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!("found {}", text::count(audited.findings.len(), "withdrawn build")))
        .hint("`mlpkg list` in an environment, and `mlpkg lock` in a project, give the command that moves on"))
}
