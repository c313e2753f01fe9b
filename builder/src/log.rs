//! Runs a step into the build's log, and reads its progress and its first real error from there.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read, Seek, SeekFrom, Write},
    process::Command,
    sync::LazyLock,
};

use fs_err as fs;
use mlpkg_index::{Error, Result, text};
use mlpkg_system::{process, secret};
use regex::Regex;

use crate::workspace::Workspace;

const SHOWN_LINES: usize = 6;
const SHOWN_WIDTH: usize = 240;

/// `[12/80]` from Ninja, `[ 15%]` from make.
static PROGRESS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^\s*\[ *(\d{1,9})(?:%|/(\d{1,9}))\]").expect("the pattern is valid"));
/// Compilers, linkers, CMake and Python name a cause this way. Ninja and make only repeat that there was one.
static CAUSE: LazyLock<Regex> = LazyLock::new(|| {
    let signs = [
        r"(^|[\s:])(fatal )?error( [A-Z]+\d+)? ?:",
        r"^\s*CMake Error",
        r"^\s*\w*(Error|Exception): ",
        r"undefined reference to|ld: cannot find|nvcc fatal|No space left on device",
    ];
    Regex::new(&signs.join("|")).expect("the pattern is valid")
});
/// How projects say, in passing, that they build without CUDA.
static WITHOUT_CUDA: LazyLock<Regex> = LazyLock::new(|| {
    let signs = [
        r"\b(cuda|nvcc|gpu)\b.{0,40}\b(not found|not available|not detected|disabled|missing)",
        r"\b(no|without|skipping|not find)\b.{0,30}\b(cuda|nvcc|gpu)",
        r"\bcpu.only|\w_cuda\w*[ :=]+(off|false|0)\b",
    ];
    Regex::new(&format!("(?i){}", signs.join("|"))).expect("the pattern is valid")
});

/// What the project itself has said of leaving CUDA out.
pub(crate) fn remark_on_cuda(workspace: &Workspace) -> Option<String> {
    let lines = BufReader::new(fs::File::open(&workspace.log).ok()?).split(b'\n').map_while(Result::ok);
    let mut lines = lines.map(|line| String::from_utf8_lossy(&line).trim().to_owned());
    // A longer one is a command line.
    lines.find(|line| line.len() <= SHOWN_WIDTH && WITHOUT_CUDA.is_match(line))
}

pub(crate) fn run(command: &mut Command, workspace: &Workspace, progress: &dyn Fn(u64)) -> Result<()> {
    let mut log = fs::OpenOptions::new().create(true).append(true).open(&workspace.log)?.into_file();
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    writeln!(log, "$ {}", secret::mask(&text::join(words.map(|word| word.display()), " ")))?;
    let mut reader = fs::File::open(&workspace.log)?;
    let start = reader.seek(SeekFrom::End(0))?;
    command.stdin(workspace.lock.try_clone()?).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let status = process::wait_for_group(command, || {
        let mut added = Vec::new();
        if reader.read_to_end(&mut added).is_ok() {
            percent(&String::from_utf8_lossy(&added)).into_iter().for_each(progress);
        }
    });
    mask_from(start, &mut reader, &mut log)?;
    let status = status?;
    if status.success() {
        return Ok(());
    }
    reader.seek(SeekFrom::Start(start))?;
    let lines = BufReader::new(reader).split(b'\n').map_while(Result::ok);
    let source = format!("{}/", workspace.path("source").display());
    let excerpt = first_error(lines.map(|line| String::from_utf8_lossy(&line).replace(&source, "")));
    let next = if excerpt.contains("Killed") {
        "the machine may have run out of memory; run the command again with --jobs 1"
    } else {
        "once that is mended, the same command goes on from where this one stopped"
    };
    let error = Error::failed(if excerpt.is_empty() { format!("a step ended with {status}") } else { excerpt });
    Err(error.hint(format!("the whole log is {}", workspace.log.display())).hint(next))
}

/// Masks what a step has written. People send their logs to others.
fn mask_from(start: u64, reader: &mut fs::File, log: &mut std::fs::File) -> Result<()> {
    let mut written = Vec::new();
    reader.seek(SeekFrom::Start(start))?;
    reader.read_to_end(&mut written)?;
    let written = String::from_utf8_lossy(&written);
    let masked = secret::mask(&written);
    if masked != written {
        fs::OpenOptions::new().write(true).open(reader.path())?.set_len(start)?;
        log.write_all(masked.as_bytes())?;
    }
    Ok(())
}

fn percent(output: &str) -> Option<u64> {
    let found = PROGRESS.captures_iter(output).last()?;
    let total = found.get(2).map_or(Some(100), |total| total.as_str().parse().ok())?;
    (found[1].parse::<u64>().ok()? * 100).checked_div(total).map(|percent| percent.min(100))
}

/// The first cause with the lines that explain it, or else the last lines.
fn first_error(lines: impl Iterator<Item = String>) -> String {
    let mut lines = lines.filter(|line| !line.trim().is_empty());
    let mut shown = VecDeque::new();
    while let Some(line) = lines.next() {
        if CAUSE.is_match(&line) && !line.contains("warning:") {
            let is_explanation = |line: &String| !PROGRESS.is_match(line) && !line.trim().starts_with("ninja: ");
            shown = std::iter::once(line).chain(lines.take(SHOWN_LINES - 1).take_while(is_explanation)).collect();
            break;
        }
        shown.push_back(line);
        shown.drain(..shown.len().saturating_sub(SHOWN_LINES));
    }
    text::join(shown.iter().map(|line| line.trim_end().chars().take(SHOWN_WIDTH).collect::<String>()), "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_cause_is_shown_and_not_its_echoes() {
        for cause in [
            "src/a.cc:3:1: error: 'x' was not declared",
            "a.cc:1:10: fatal error: cudnn.h: No such file or directory",
            "a.cu(12): error: identifier \"x\" is undefined",
            r"C:\b\a.cc(7,1): error C2065: 'x': undeclared identifier",
            "  CMake Error at CMakeLists.txt:9 (message):",
            "a.cc:(.text+0x5): undefined reference to `f()'",
            "nvcc fatal   : Unsupported gpu architecture 'compute_61'",
            "  ModuleNotFoundError: No module named 'yaml'",
        ] {
            let noise =
                "[1/9] Building error.cc.o\nFAILED: a.o\nc++ -Werror=format -c a.cc\na.h:1: warning: error: old";
            let log = format!("{noise}\n{cause}\n  detail\n[2/9] Building b.o\nb.cc:1:1: error: later\nninja: stopped");
            assert_eq!(first_error(log.lines().map(String::from)), format!("{cause}\n  detail"));
        }
    }

    #[test]
    fn a_log_without_a_known_sign_shows_its_end() {
        assert_eq!(first_error((1..=20).map(|line| line.to_string())), "15\n16\n17\n18\n19\n20");
    }

    #[test]
    fn progress_is_read_from_ninja_and_make() {
        let read = ["[1/8] a\n[2/8] b", "  [ 45%] Building", "[3/0] x", "a[1/2]", "[9/2]"].map(percent);
        assert_eq!(read, [Some(25), Some(45), None, None, Some(100)]);
    }
}
