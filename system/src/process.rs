//! Runs other programs, with their output captured, so that neither a hang nor Ctrl-C can strand mlpkg.
//!
//! None gets a secret in its arguments, and only a download client gets those in the environment.

use std::{
    io::{Read, Seek},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use mlpkg_index::{Context, Error, Result, text};

use crate::{files, interrupt, secret};

/// How long a child gets to stop its own children before it is killed.
#[cfg(unix)]
const GRACE: Duration = Duration::from_secs(2);
const ERROR_LINES: usize = 12;

pub struct Finished {
    /// `None` if it ran out of time.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Its standard output, or an error that ends with its last words.
    pub fn success(self) -> Result<String> {
        let ending = match self.status {
            Some(status) if status.success() => return Ok(self.stdout),
            Some(status) if status.code().is_some() => None,
            Some(status) => Some(format!("it ended with {status}")),
            None => Some("it did not finish in time".to_owned()),
        };
        let output = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).chain(ending.as_deref()).collect();
        let last_words = secret::mask(&lines[lines.len().saturating_sub(ERROR_LINES)..].join("\n"));
        Err(Error::failed(if last_words.is_empty() { "it failed without a message" } else { &last_words }))
    }
}

pub fn output(command: &mut Command) -> Result<String> {
    run(command, None, || {})?.success()
}

/// Calls `tick` now and then while the program runs.
pub fn run(command: &mut Command, limit: Option<Duration>, tick: impl FnMut()) -> Result<Finished> {
    capture(without_secrets(command), limit, tick)
}

fn without_secrets(command: &mut Command) -> &mut Command {
    for name in secret::variables() {
        command.env_remove(name);
    }
    command
}

pub(crate) fn capture(command: &mut Command, limit: Option<Duration>, tick: impl FnMut()) -> Result<Finished> {
    let stdout = files::scratch_file()?;
    let stderr = files::scratch_file()?;
    command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let status = supervise(command.stdin(Stdio::null()), limit, tick)?;
    let read = |mut file: std::fs::File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(Finished { status, stdout: read(stdout)?, stderr: read(stderr)? })
}

/// Runs a program whose own children must stop with it. The caller directs its input and output.
pub fn wait_for_group(command: &mut Command, tick: impl FnMut()) -> Result<ExitStatus> {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    supervise(without_secrets(command), None, tick)?.ok_or_else(|| Error::failed("it was stopped"))
}

fn supervise(command: &mut Command, limit: Option<Duration>, mut tick: impl FnMut()) -> Result<Option<ExitStatus>> {
    if let Some(word) = command.get_args().find(|word| !secret::in_urls(&word.to_string_lossy()).is_empty()) {
        let word = secret::mask(&word.to_string_lossy());
        return Err(Error::failed(format!("every user of this machine could read the secret in the argument {word}"))
            .hint(format!("give {} its credentials in a file of its own", command.get_program().display())));
    }
    tracing::debug!("running {}", command_line(command));
    let mut child = command.spawn().context(|| format!("cannot run {}", command.get_program().display()))?;
    let started = Instant::now();
    loop {
        let status = child.try_wait()?;
        let interrupted = interrupt::check();
        if status.is_none() && (interrupted.is_err() || limit.is_some_and(|limit| started.elapsed() > limit)) {
            stop(&mut child);
        } else if status.is_none() {
            tick();
            thread::sleep((started.elapsed() / 100).clamp(Duration::from_millis(1), interrupt::POLL));
            continue;
        }
        let ending = status.map_or_else(|| "stopped".to_owned(), |status| status.to_string());
        tracing::debug!("{} took {:.2?} ({ending})", command.get_program().display(), started.elapsed());
        return interrupted.map(|()| status);
    }
}

/// Never waits for the kill: a process that is stuck in a driver may not die.
fn stop(child: &mut Child) {
    #[cfg(unix)]
    {
        use rustix::process::{Pid, Signal, kill_process, kill_process_group};
        let pid = Pid::from_child(child);
        let asked = Instant::now();
        // Only a child that leads a group of its own has one of that number.
        let signalled = kill_process_group(pid, Signal::TERM).or_else(|_| kill_process(pid, Signal::TERM));
        while signalled.is_ok() && asked.elapsed() < GRACE && matches!(child.try_wait(), Ok(None)) {
            thread::sleep(interrupt::POLL);
        }
    }
    #[cfg(windows)]
    let _ = Command::new("taskkill").args(["/T", "/F", "/PID", &child.id().to_string()]).output();
    let _ = child.kill();
}

/// For the log. A script that is given as an argument is cut to its start.
fn command_line(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words = words.map(|word| match word.to_string_lossy().split_once('\n') {
        Some((first, _)) => format!("'{first}…'"),
        None => files::quoted(word.as_ref()),
    });
    text::join(words, " ")
}
