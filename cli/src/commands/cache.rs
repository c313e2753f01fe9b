//! `cache …`.

use std::time::{Duration, SystemTime};

use indicatif::HumanBytes;
use jiff::Timestamp;
use mlpkg_index::Result;
use mlpkg_sources::{Cache, Home, Usage, cache::Limits};
use mlpkg_system::link::LinkMode;
use serde_json::json;

use crate::{args::cache::CacheCommand, terminal::Terminal};

fn amount(usage: Usage) -> String {
    format!("{} in {} files", HumanBytes(usage.bytes), usage.files)
}

fn since_epoch(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::try_from(time.as_duration()).unwrap_or_default()
}

pub(super) fn run(command: CacheCommand, terminal: &Terminal) -> Result<()> {
    let own = Home::locate()?.cache;
    let (folder, usage, verb) = match command {
        CacheCommand::Dir => {
            return terminal.result(&json!({"path": own.to_string_lossy()}), || vec![own.display().to_string()]);
        }
        CacheCommand::Prune { older_than, max_size, max_files, shared, dry_run } => {
            let limits = Limits { used_since: older_than.map(since_epoch), bytes: max_size, files: max_files };
            let pruned = match &shared {
                Some(folder) => Cache::prune_shared(folder, &limits, dry_run)?,
                None => Cache::prune(&own, &limits, dry_run, terminal)?,
            };
            let folder = shared.unwrap_or(own);
            let data = json!({"path": folder.to_string_lossy(), "removed": pruned.removed, "kept": pruned.kept, "dry_run": dry_run});
            let verb = if dry_run { "Would remove" } else { "Removed" };
            let line = format!(
                "{verb} {}, which leaves {} in {}",
                amount(pruned.removed),
                amount(pruned.kept),
                folder.display()
            );
            return terminal.result(&data, || vec![line]);
        }
        CacheCommand::Info => (own.clone(), Cache::usage(&own), "holds"),
        CacheCommand::Clean => (own.clone(), Cache::clean(&own, terminal)?, "is now empty; it held"),
        CacheCommand::Share { folder } => {
            let added = Cache::open(&own, LinkMode::Copy, terminal)?.share(&folder)?;
            (folder, added, "has gained")
        }
    };
    terminal.result(&json!({"path": folder.to_string_lossy(), "files": usage.files, "bytes": usage.bytes}), || {
        vec![format!("{} {verb} {}", folder.display(), amount(usage))]
    })
}
