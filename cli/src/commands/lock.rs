//! The commands on a project's lock.

use mlpkg_client::lock::{
    self, Change, ChangeOptions, ExportFormat, ExportOptions, LockOptions, Locked, Part, SyncOptions,
};
use mlpkg_index::{Error, Result, hint, text};
use mlpkg_sources::Sources;

use super::{
    install::{advise, describe_outcome},
    machine_for,
};
use crate::{
    args::project::{ChangeArgs, ExportArgs, LockArgs, SyncArgs},
    terminal::{Terminal, table},
};

fn describe(locked: &Locked, is_written: bool) -> Vec<String> {
    let hosts = table(locked.hosts.iter().map(|host| {
        let packages = host.packages.iter().map(|one| format!("{} {}+{}", one.name, one.version, one.variant));
        [format!("  {}", host.name), text::list(packages.chain([text::count(host.dependencies, "other wheel")]))]
    }));
    let title = match (locked.changed, is_written) {
        (false, _) => format!("{} is up to date", locked.file.display()),
        (true, false) => format!("{} would be:", locked.file.display()),
        (true, true) => format!("Wrote {}", locked.file.display()),
    };
    std::iter::once(title).chain(hosts).collect()
}

pub(super) fn lock(args: LockArgs, terminal: &Terminal) -> Result<()> {
    let sources = Sources::new(terminal, args.network.offline)?;
    let machine = machine_for(&args.host, terminal)?;
    let options = LockOptions { upgrade: args.upgrade, upgraded: args.upgrade_package, check: args.check };
    let locked = lock::lock(&sources, &machine, args.project.as_deref(), &options)?;
    terminal.result(&locked, || describe(&locked, !args.check))?;
    advise(&locked.warnings, &[], terminal);
    if args.check && locked.changed {
        return Err(Error::failed("the lock is out of date").hint(format!("run `{}`", hint::command("lock"))));
    }
    Ok(())
}

pub(super) fn sync(args: SyncArgs, terminal: &Terminal) -> Result<()> {
    let SyncArgs { project, target, python, create, base_python, dry_run, linking, network, parts, host } = args;
    let mut sources = Sources::new(terminal, network.offline)?;
    let machine = machine_for(&host, terminal)?;
    sources.link_mode = linking.link_mode;
    let parts = parts.selection()?;
    let options =
        SyncOptions { project, target, python, create, base_python, dry_run, parts, keeps_other_parts: false };
    let synced = lock::sync(&sources, &machine, &options)?;
    terminal.result(&synced, || {
        [vec![format!("The lock's entry is {}", synced.target)], describe_outcome(&synced.outcome)].concat()
    })?;
    advise(&synced.outcome.warnings, &[], terminal);
    Ok(())
}

pub(super) fn change(change: &Change, args: ChangeArgs, terminal: &Terminal) -> Result<()> {
    let ChangeArgs { project, optional, group, dev, frozen, no_sync, python, network, host } = args;
    let group = if dev { Some(Part::DEV.parse()?) } else { group };
    let part = optional.map(Part::Extra).or(group.map(Part::Group));
    let sources = Sources::new(terminal, network.offline)?;
    let options = ChangeOptions { project, part, frozen, no_sync, python };
    let changed = lock::change(&sources, &machine_for(&host, terminal)?, change, &options)?;
    terminal.result(&changed, || {
        let file = changed.file.display();
        let mut lines =
            vec![if changed.changed { format!("Changed {file}") } else { format!("{file} has that already") }];
        lines.extend(changed.lock.iter().flat_map(|locked| describe(locked, true)));
        lines.extend(changed.sync.iter().flat_map(|synced| describe_outcome(&synced.outcome)));
        lines
    })?;
    let mut warnings = changed.lock.map(|locked| locked.warnings).unwrap_or_default();
    for warning in changed.sync.into_iter().flat_map(|synced| synced.outcome.warnings) {
        if !warnings.iter().any(|said| said.ends_with(&warning)) {
            warnings.push(warning);
        }
    }
    advise(&warnings, &[], terminal);
    Ok(())
}

pub(super) fn export(args: ExportArgs, terminal: &Terminal) -> Result<()> {
    let ExportArgs { project, target, format, output_file, no_hashes, parts, host } = args;
    let named = format.or_else(|| Some(output_file.as_ref()?.display().to_string())).unwrap_or_default();
    let format =
        if named.to_lowercase().ends_with(".toml") { ExportFormat::Pylock } else { ExportFormat::Requirements };
    let options = ExportOptions { project, target, parts: parts.selection()?, format, no_hashes, file: output_file };
    let exported = lock::export(&Sources::new(terminal, false)?, &machine_for(&host, terminal)?, &options)?;
    terminal.result(&exported, || match &exported.file {
        Some(file) => vec![format!("Wrote {} for {}", file.display(), exported.target)],
        None => exported.text.lines().map(str::to_owned).collect(),
    })?;
    advise(&exported.warnings, &[], terminal);
    Ok(())
}
