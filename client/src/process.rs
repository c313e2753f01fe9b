//! Runs other programs, with their output captured, so that neither a hang nor Ctrl-C can strand mlpkg.

use std::{
    io::{Read, Seek},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use mlpkg_index::{Context, Error, Result};
use mlpkg_registry::interrupt;

/// How long a child gets to stop its own children before it is killed.
#[cfg(unix)]
const GRACE: Duration = Duration::from_secs(2);
const ERROR_LINES: usize = 12;

pub(crate) struct Finished {
    /// `None` if it ran out of time.
    pub(crate) status: Option<ExitStatus>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    /// Its standard output, or an error that ends with its last words.
    pub(crate) fn success(self) -> Result<String> {
        let ending = match self.status {
            Some(status) if status.success() => return Ok(self.stdout),
            Some(status) if status.code().is_some() => None,
            Some(status) => Some(format!("it ended with {status}")),
            None => Some("it did not finish in time".to_owned()),
        };
        let output = if self.stderr.trim().is_empty() { &self.stdout } else { &self.stderr };
        let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).chain(ending.as_deref()).collect();
        let last_words = lines[lines.len().saturating_sub(ERROR_LINES)..].join("\n");
        Err(Error::failed(if last_words.is_empty() { "it failed without a message" } else { &last_words }))
    }
}

pub(crate) fn output(command: &mut Command) -> Result<String> {
    run(command, None, || {})?.success()
}

/// Calls `tick` now and then while the program runs.
pub(crate) fn run(command: &mut Command, limit: Option<Duration>, tick: impl FnMut()) -> Result<Finished> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let status = wait(command, limit, tick)?;
    let read = |mut file: std::fs::File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(Finished { status, stdout: read(stdout)?, stderr: read(stderr)? })
}

/// Runs a command whose output the caller has directed. `None` if it ran out of time.
pub(crate) fn wait(command: &mut Command, limit: Option<Duration>, tick: impl FnMut()) -> Result<Option<ExitStatus>> {
    supervise(command.stdin(Stdio::null()), limit, tick)
}

/// As `wait`, for a program whose own children must stop with it. The caller directs its input too.
pub(crate) fn wait_for_group(command: &mut Command, tick: impl FnMut()) -> Result<ExitStatus> {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    supervise(command, None, tick)?.ok_or_else(|| Error::failed("it was stopped"))
}

fn supervise(command: &mut Command, limit: Option<Duration>, mut tick: impl FnMut()) -> Result<Option<ExitStatus>> {
    let mut child = command.spawn().context(|| format!("cannot run {}", command.get_program().display()))?;
    let started = Instant::now();
    loop {
        let status = child.try_wait()?;
        let interrupted = interrupt::check();
        if status.is_none() && (interrupted.is_err() || limit.is_some_and(|limit| started.elapsed() > limit)) {
            stop(&mut child);
        } else if status.is_none() {
            tick();
            thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(1), interrupt::POLL));
            continue;
        }
        return interrupted.map(|()| status);
    }
}

/// Never waits for the kill: a process that is stuck in a driver may not die.
fn stop(child: &mut Child) {
    #[cfg(unix)]
    {
        use rustix::process::{Pid, Signal, kill_process, kill_process_group};
        let (pid, asked) = (Pid::from_child(child), Instant::now());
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
