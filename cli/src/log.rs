//! `-v` and `MLPKG_LOG`. The log passes through the terminal, and so is masked like all other output.

use std::{io, sync::Arc};

use mlpkg_index::{Error, Result};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use crate::terminal::Terminal;

struct LogWriter(Arc<Terminal>);

impl io::Write for LogWriter {
    /// Each event comes in one call.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.log(&String::from_utf8_lossy(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn start(verbose: bool, terminal: &Arc<Terminal>) -> Result<()> {
    let stated = std::env::var("MLPKG_LOG").unwrap_or_default();
    let filter = match stated.trim() {
        "" if verbose => "mlpkg=debug".to_owned(),
        "" => return Ok(()),
        // A level alone is for mlpkg, and not for the libraries in it.
        level if !level.contains(['=', ',']) => format!("mlpkg={level}"),
        directives => directives.to_owned(),
    };
    let targets: Targets = filter.parse().map_err(|error| {
        Error::usage(format!("MLPKG_LOG is `{stated}`: {error}")).hint("give it a level such as debug, or MODULE=LEVEL")
    })?;
    let terminal = terminal.clone();
    let layer = fmt::layer()
        .with_timer(fmt::time::uptime())
        .with_target(false)
        .with_writer(move || LogWriter(terminal.clone()));
    Ok(tracing_subscriber::registry().with(layer.with_filter(targets)).try_init()?)
}
