//! The `mlpkg` binary. A command parses its arguments, calls one operation, and prints the result.

mod args;
mod commands;
mod log;
mod r_value;
mod terminal;

use std::{io::Write, process::ExitCode, sync::Arc};

use clap::{CommandFactory, FromArgMatches};
use mlpkg_index::{
    ErrorKind,
    hint::{self, Language},
};
use mlpkg_system::{interrupt, secret};

use crate::{args::Cli, terminal::Terminal};

/// What a shell reports for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// clap quotes an argument that it does not take, and that may be a URL with its password.
fn exit_on_usage(error: &clap::Error) -> ! {
    let text = error.render().to_string();
    let masked = secret::mask(&text);
    if !error.use_stderr() || masked == text {
        error.exit();
    }
    let _ = write!(std::io::stderr(), "{masked}");
    std::process::exit(error.exit_code())
}

fn main() -> ExitCode {
    secret::learn_own();
    let mut command = Cli::command();
    let matches = command.try_get_matches_from_mut(std::env::args_os()).unwrap_or_else(|error| exit_on_usage(&error));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| exit_on_usage(&error));
    hint::set_language(if cli.for_r { Language::R } else { Language::Shell });
    args::repeated::tell_hints(&command, &matches);
    let terminal = Arc::new(Terminal::new(cli.json, cli.quiet));
    if cli.command.must_clean_up() {
        // A second Ctrl-C leaves at once; the journal makes that safe. Without a handler, so does the first.
        let _ = ctrlc::set_handler(|| {
            if interrupt::raise() {
                std::process::exit(INTERRUPTED.into());
            }
        });
    }
    if cli.command.may_take_long() {
        terminal.restart_spinner();
    }
    let ended = log::start(cli.verbose, &terminal).and_then(|()| commands::run(cli.command, &terminal));
    terminal.stop_spinner();
    let Err(error) = ended else { return ExitCode::SUCCESS };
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
