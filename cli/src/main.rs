//! The `mlpkg` binary. A command parses its arguments, calls one operation, and prints the result.

mod args;
mod commands;
mod terminal;

use std::process::ExitCode;

use clap::Parser;
use mlpkg_index::ErrorKind;
use mlpkg_registry::interrupt;

use crate::{args::Cli, terminal::Terminal};

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let terminal = Terminal::new(cli.json, cli.quiet);
    if cli.command.must_clean_up() {
        // A second Ctrl-C leaves at once; the journal makes that safe. Without a handler, so does the first.
        let _ = ctrlc::set_handler(|| {
            if interrupt::raise() {
                std::process::exit(INTERRUPTED.into());
            }
        });
    }
    let Err(error) = commands::run(cli.command, &terminal) else { return ExitCode::SUCCESS };
    // Ctrl-C also reaches child programs, whose failure is then beside the point.
    let error = interrupt::check().err().unwrap_or(error);
    terminal.error(&error);
    ExitCode::from(match error.kind {
        ErrorKind::Failed => 1,
        ErrorKind::Usage => 2,
        ErrorKind::NothingFits => 3,
        ErrorKind::Untrusted => 4,
        ErrorKind::Interrupted => INTERRUPTED,
    })
}
