//! The arguments of `cache`.

use std::path::PathBuf;

use clap::Subcommand;
use jiff::Timestamp;

use super::registry::ago;

#[derive(Subcommand)]
pub(crate) enum CacheCommand {
    /// Print the cache's folder
    Dir,
    /// Show how much it holds
    #[command(alias = "size")]
    Info,
    /// Empty it; installed environments keep working
    #[command(alias = "purge")]
    Clean,
    /// Drop what nothing lists, and what was used longest ago until it is within the limits
    Prune {
        /// Drop what has not been used for this long, as in 12h or 30d
        #[arg(long, value_name = "SPAN", value_parser = ago)]
        older_than: Option<Timestamp>,
        /// As in 500M or 20G
        #[arg(long, value_name = "SIZE", value_parser = size)]
        max_size: Option<u64>,
        /// For a quota on files
        #[arg(long, value_name = "N")]
        max_files: Option<u64>,
        /// Prune this shared cache, and not your own
        #[arg(long, value_name = "DIR")]
        shared: Option<PathBuf>,
        /// Show what it would free, and delete nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Copy all that it holds to a directory, which every user can then read as `shared-cache`
    Share {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
}

/// As a quota counts: each unit is 1,024 of the one before.
fn size(text: &str) -> Result<u64, &'static str> {
    let lower = text.trim().to_lowercase();
    let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
    let power =
        ["", "k", "m", "g", "t"].iter().position(|own| *own == unit.trim_end_matches('b').trim_end_matches('i'));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => Ok((number * 1024_f64.powi(power as i32)) as u64),
        _ => Err("give a size such as 500M or 20G"),
    }
}
