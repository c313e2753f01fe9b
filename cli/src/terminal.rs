//! The one owner of the terminal. Data goes to stdout; progress, warnings and errors go to stderr.

use std::{
    cell::Cell,
    collections::HashSet,
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use mlpkg_index::{
    Error, ErrorKind, Result,
    hint::{self, Language},
    text,
};
use mlpkg_system::{Reporter, interrupt, secret};
use serde::Serialize;

use crate::r_value;

const BAR: &str = "{wide_msg} {bar:24} {binary_bytes:>11} / {binary_total_bytes:<11}";
const TASK_BAR: &str = "{wide_msg} {bar:24} {percent:>3}% {elapsed_precise}";
const SPINNER: &str = "{spinner} {elapsed}";
const TICK: Duration = Duration::from_millis(250);
/// Without a terminal, a task prints a line each time it has come this many percent further.
const TASK_STEP: u64 = 20;

/// In characters to a line.
const LONGEST_CAUSE: usize = 2000;

pub(crate) struct Terminal {
    json: bool,
    quiet: bool,
    bars: MultiProgress,
    /// Shows that the step which was last announced is still going on.
    spinner: Mutex<Option<ProgressBar>>,
    printed_data: AtomicBool,
    /// The steps that have been announced, where none is to be again.
    said: Mutex<Option<HashSet<String>>>,
}

/// Text from an index or a file must not be able to steer the terminal.
fn plain(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}

impl Terminal {
    pub(crate) fn new(json: bool, quiet: bool) -> Self {
        let target = if quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        Self {
            json,
            quiet,
            bars: MultiProgress::with_draw_target(target),
            spinner: Mutex::default(),
            printed_data: AtomicBool::new(false),
            said: Mutex::default(),
        }
    }

    pub(crate) fn say_each_once(&self) {
        *self.said.lock().unwrap_or_else(PoisonError::into_inner) = Some(HashSet::new());
    }

    fn is_news(&self, message: &str) -> bool {
        let mut said = self.said.lock().unwrap_or_else(PoisonError::into_inner);
        said.as_mut().is_none_or(|said| said.insert(message.to_owned()))
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.quiet
    }

    /// Prints a command's result: `data` under `--json`, and otherwise the lines that `text` gives.
    pub(crate) fn result(&self, data: &impl Serialize, text: impl FnOnce() -> Vec<String>) -> Result<()> {
        let lines = match (self.json, hint::language()) {
            (true, Language::Shell) => vec![secret::mask_urls(&serde_json::to_string_pretty(data)?)],
            (true, Language::R) => vec![r_value::write(&serde_json::to_value(data)?)],
            (false, _) => text().iter().map(|line| secret::mask_urls(&plain(line))).collect(),
        };
        self.stop_spinner();
        self.printed_data.store(true, Ordering::Relaxed);
        let mut stdout = io::stdout().lock();
        match lines.iter().try_for_each(|line| writeln!(stdout, "{line}")) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn say(&self, prefix: &str, message: impl Display) {
        let text = plain(secret::mask(&message.to_string()).trim_end().replace("\r\n", "\n")).replace('\n', "\n    ");
        // There is nowhere left to report a failure to write here.
        let _ = self.bars.suspend(|| writeln!(io::stderr(), "{prefix}{text}"));
    }

    fn bar(&self, template: &str, label: &str, total: u64) -> ProgressBar {
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = self.bars.add(ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear));
        bar.set_message(plain(secret::mask(label)));
        bar
    }

    pub(crate) fn restart_spinner(&self) {
        self.stop_spinner();
        if !self.bars.is_hidden() && !self.printed_data.load(Ordering::Relaxed) {
            let spinner = self.bar(SPINNER, "", 0);
            spinner.enable_steady_tick(TICK);
            *self.spinner.lock().unwrap_or_else(PoisonError::into_inner) = Some(spinner);
        }
    }

    pub(crate) fn stop_spinner(&self) {
        if let Some(spinner) = self.spinner.lock().unwrap_or_else(PoisonError::into_inner).take() {
            spinner.finish_and_clear();
            self.bars.remove(&spinner);
        }
    }

    pub(crate) fn log(&self, event: &str) {
        self.say("", event);
    }

    pub(crate) fn hint(&self, hint: impl Display) {
        self.say("hint: ", hint);
    }

    fn say_error(&self, error: &Error) {
        self.say("error: ", &error.message);
        // A parser may quote a whole line of its input.
        let clipped =
            |cause: &str| text::join(secret::mask(cause).lines().map(|line| format!("{line:.LONGEST_CAUSE$}")), "\n");
        for cause in &error.causes {
            self.say("  - ", clipped(cause));
        }
        for hint in &error.hints {
            self.hint(hint);
        }
    }

    pub(crate) fn error(&self, error: &Error) {
        let is_in_json = self.json && !self.printed_data.load(Ordering::Relaxed);
        // The R package shows stderr as it comes, and raises the error itself.
        if !is_in_json || hint::language() == Language::Shell {
            self.say_error(error);
        }
        if is_in_json {
            let kind = match error.kind {
                ErrorKind::Failed => "failed",
                ErrorKind::Usage => "usage",
                ErrorKind::NothingFits => "nothing-fits",
                ErrorKind::Untrusted => "not-trusted",
                ErrorKind::Interrupted => "interrupted",
            };
            let masked = |lines: &[String]| Vec::from_iter(lines.iter().map(|line| secret::mask(line)));
            let body = serde_json::json!({
                "kind": kind, "message": secret::mask(&error.message), "causes": masked(&error.causes), "hints": masked(&error.hints),
            });
            let _ = self.result(&serde_json::json!({"error": body}), Vec::new);
        }
    }
}

impl Reporter for Terminal {
    fn status(&self, message: &str) {
        if !self.quiet && self.is_news(message) {
            self.say("", message);
            if self.spinner.lock().unwrap_or_else(PoisonError::into_inner).is_some() {
                self.restart_spinner();
            }
        }
    }

    fn warn(&self, message: &str) {
        self.say("warning: ", message);
    }

    fn progress(&self, label: &str, total: u64) -> Box<dyn Fn(u64) + '_> {
        if self.bars.is_hidden() {
            let size = if total > 0 { format!(" ({})", HumanBytes(total)) } else { String::new() };
            self.status(&format!("Fetching {label}{size}"));
        }
        let bar = self.bar(BAR, label, total);
        Box::new(move |position| bar.set_position(position))
    }

    fn task(&self, label: &str) -> Box<dyn Fn(u64) + '_> {
        if !self.bars.is_hidden() {
            let bar = self.bar(TASK_BAR, label, 100);
            bar.enable_steady_tick(Duration::from_secs(1));
            return Box::new(move |percent| bar.set_position(percent));
        }
        self.status(label);
        let shown = Cell::new(0);
        Box::new(move |percent| {
            if percent / TASK_STEP > shown.get() {
                shown.set(percent / TASK_STEP);
                self.status(&format!("  {percent}%"));
            }
        })
    }

    fn confirm(&self, question: &str) -> Result<bool> {
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            return Ok(true);
        }
        self.stop_spinner();
        write!(io::stderr(), "{question} [Y/n] ")?;
        // Reading does not end on Ctrl-C, so another thread does it.
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || sender.send(io::stdin().lines().next()));
        loop {
            if let Ok(answer) = answers.recv_timeout(interrupt::POLL) {
                let answer = answer.transpose()?.map(|line| line.trim().to_lowercase());
                self.restart_spinner();
                return Ok(matches!(answer.as_deref(), Some("" | "y" | "yes")));
            }
            interrupt::check()?;
        }
    }
}

/// Aligns the columns of `rows`.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let pad = |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width - cell.chars().count() + 2));
    rows.iter().map(|row| row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned()).collect()
}

/// A table of labels and values, without the labels that have none.
pub(crate) fn facts<'a>(rows: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Vec<String> {
    table(
        rows.into_iter()
            .filter_map(|(label, value)| Some([label.to_owned(), value.filter(|value| !value.is_empty())?])),
    )
}
