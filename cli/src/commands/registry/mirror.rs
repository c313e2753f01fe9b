//! `mirror`.

use indicatif::HumanBytes;
use mlpkg_client::mirror::{self, Mirrored, Options};
use mlpkg_index::{Result, hint, text};
use mlpkg_registry::Location;
use mlpkg_sources::Sources;
use mlpkg_system::{Reporter, files};

use super::moment;
use crate::{
    args::{HostArgs, registry::MirrorArgs},
    commands::{overrides_of, wanted_of},
    terminal::Terminal,
};

/// Someone must carry each new signing across the gap.
const DEFAULT_DAYS: i64 = 365;
const MAX_LISTED: usize = 12;

pub(crate) fn run(args: MirrorArgs, terminal: &Terminal) -> Result<()> {
    let sources = Sources::new(terminal, false)?;
    let wanted = wanted_of(&args.requests, &args.requirements)?;
    let to = args.destination.parse::<Location>()?;
    let gather = args.gather;
    let files: Vec<_> = if gather.host.is_empty() { vec![None] } else { gather.host.into_iter().map(Some).collect() };
    let hosts = files
        .into_iter()
        .map(|host| overrides_of(&HostArgs { host, gpu: gather.gpu.clone(), driver: gather.driver.clone() }));
    let keys = args.keys.map(|folder| args.more.beside(folder));
    let options = Options {
        hosts: hosts.collect::<Result<_>>()?,
        expires: args.expires.or_else(|| Some(keys.as_ref()?.default_expiry(&to, DEFAULT_DAYS))).unwrap_or_default(),
        to,
        keys,
        registry: args.registry.map(|registry| args.access.to(registry)),
        targets: gather.targets.into_iter().map(Into::into).collect(),
        rscript: gather.rscript,
        sources: gather.sources,
        toolchains: gather.toolchains,
        upgrade: gather.upgrade,
        prune: gather.prune,
        since: args.since,
        dry_run: args.dry_run,
        archive: args.archive,
        lock: gather.locked,
        carry: args.carry,
    };
    let mirrored = mirror::mirror(&sources, &wanted, &options)?;
    terminal.result(&mirrored, || describe(&mirrored, &options))?;
    for warning in &mirrored.warnings {
        terminal.warn(warning);
    }
    Ok(())
}

fn describe(mirrored: &Mirrored, options: &Options) -> Vec<String> {
    let Mirrored { location, files, bytes, unsized_files, present_files, dry_run, .. } = mirrored;
    let mut lines = Vec::new();
    let size = if *unsized_files > 0 {
        format!("{}, and {unsized_files} of unknown size", HumanBytes(*bytes))
    } else {
        HumanBytes(*bytes).to_string()
    };
    let had = if *present_files > 0 { format!("; it had {present_files} already") } else { String::new() };
    lines.push(match (files, dry_run) {
        (0, _) => format!("Nothing to transfer: {location} has all its files"),
        (_, true) => format!("Would transfer {} ({size}) to {location}{had}", text::count(*files, "file")),
        (_, false) => format!("Transferred {} ({size}) to {location}{had}", text::count(*files, "file")),
    });
    // A dry run is for seeing them all.
    let shown = if *dry_run { usize::MAX } else { MAX_LISTED };
    lines.extend(mirrored.contents.iter().take(shown).map(|line| format!("  {line}")));
    if mirrored.contents.len() > shown {
        lines.push(format!("  and {} more, which --json lists", mirrored.contents.len() - shown));
    }
    lines.extend(mirrored.expires.map(moment).map(|end| match mirrored.signed_anew {
        true if *dry_run => format!("With your keys it would be valid until {end}."),
        true => format!(
            "With your keys it is valid until {end}; `{}` extends that.",
            hint::Command::signing("registry refresh", &[], [])
        ),
        false => format!("It keeps the original signatures, which expire on {end}; mirror again before then."),
    }));
    if !mirrored.dropped.is_empty() {
        let verb = if *dry_run { "Would drop" } else { "Dropped" };
        lines.extend(mirrored.dropped.iter().map(|file| format!("{verb} {file}")));
        lines.push(format!("A day later, `{}` deletes those files.", hint::Command::new("registry gc", [location])));
    }
    if let Some((file, bytes)) = mirrored.archive.as_ref().zip(mirrored.archive_bytes) {
        let packed = format!("{} ({})", file.display(), HumanBytes(bytes));
        lines.push(match &options.since {
            Some(earlier) => {
                format!(
                    "Packed the changes into {packed}; `tar -xf` unpacks it over a mirror that has all of {}.",
                    earlier.display()
                )
            }
            None => format!("Packed it into {packed}; `tar -xf` unpacks it."),
        });
        lines.push(format!("Next time, --since {} packs only what is new.", files::quoted(file)));
    }
    if !dry_run && options.since.is_none() && !options.to.needs_network() {
        let root = hint::option("root", format!("{}/root.json", location.trim_end_matches('/')));
        lines
            .push(format!("To use it here: {}", hint::Command::new("registry add", ["mirror", location]).with([root])));
    }
    lines
}
