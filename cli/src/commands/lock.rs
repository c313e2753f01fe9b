//! `lock` and `sync`.

use mlpkg_client::lock::{self, SyncOptions};
use mlpkg_index::{Error, Result, text};
use mlpkg_sources::Sources;

use super::{
    install::{advise, describe_outcome},
    machine_for,
};
use crate::{
    args::project::{LockArgs, SyncArgs},
    terminal::{Terminal, table},
};

pub(super) fn lock(args: &LockArgs, terminal: &Terminal) -> Result<()> {
    let sources = Sources::new(terminal, args.network.offline)?;
    let machine = machine_for(&args.host, terminal)?;
    let locked = lock::lock(&sources, &machine, args.project.as_deref(), args.upgrade, args.check)?;
    terminal.result(&locked, || {
        let hosts = table(locked.hosts.iter().map(|host| {
            let packages = host.packages.iter().map(|one| format!("{} {}+{}", one.name, one.version, one.variant));
            [format!("  {}", host.name), text::list(packages.chain([text::count(host.dependencies, "other wheel")]))]
        }));
        let title = match (locked.changed, args.check) {
            (false, _) => format!("{} is up to date", locked.file.display()),
            (true, true) => format!("{} would be:", locked.file.display()),
            (true, false) => format!("Wrote {}", locked.file.display()),
        };
        std::iter::once(title).chain(hosts).collect()
    })?;
    advise(&locked.warnings, &[], terminal);
    if args.check && locked.changed {
        return Err(Error::failed("the lock is out of date").hint("run `mlpkg lock`"));
    }
    Ok(())
}

pub(super) fn sync(args: SyncArgs, terminal: &Terminal) -> Result<()> {
    let SyncArgs { project, target, python, create, base_python, dry_run, linking, network, host } = args;
    let mut sources = Sources::new(terminal, network.offline)?;
    let machine = machine_for(&host, terminal)?;
    sources.link_mode = linking.link_mode;
    let synced =
        lock::sync(&sources, &machine, &SyncOptions { project, target, python, create, base_python, dry_run })?;
    terminal.result(&synced, || {
        [vec![format!("The lock's entry is {}", synced.target)], describe_outcome(&synced.outcome)].concat()
    })?;
    advise(&synced.outcome.warnings, &[], terminal);
    Ok(())
}
