//! The commands that a wheel puts into `bin/` or `Scripts\`.

use std::io::{BufReader, Cursor, Write};

use fs_err as fs;
use mlpkg_index::{Error, RelativePath, Result};
use mlpkg_inspect::Members;
use mlpkg_system::python::Interpreter;

/// The kernel cuts a longer `#!` line.
const MAX_SHEBANG: usize = 127;

fn shebang(interpreter: &Interpreter) -> Result<String> {
    let python = interpreter.executable.to_string_lossy();
    if cfg!(windows) {
        return Ok(format!("#!\"{python}\"\n"));
    }
    if python.len() + 2 <= MAX_SHEBANG && !python.contains(char::is_whitespace) {
        return Ok(format!("#!{python}\n"));
    }
    // The shell runs the second line; to Python it is the start of a string.
    Ok(format!("#!/bin/sh\n'''exec' {} \"$0\" \"$@\"\n' '''\n", shlex::try_quote(&python)?))
}

pub(super) fn with_own_shebang(interpreter: &Interpreter, script: Vec<u8>) -> Result<Vec<u8>> {
    if !script.starts_with(b"#!python") {
        return Ok(script);
    }
    let body = script.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
    Ok([shebang(interpreter)?.as_bytes(), body].concat())
}

/// The file name and contents of each program that `entry_points.txt` lists.
pub(super) fn of_entry_points(interpreter: &Interpreter, listing: &str) -> Result<Vec<(String, Vec<u8>)>> {
    let is_dotted_name = |text: &str| {
        text.split('.').all(|part| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_'))
    };
    let mut scripts = Vec::new();
    let mut section = "";
    for line in listing.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';'])) {
        if line.starts_with('[') {
            section = line;
        } else if ["[console_scripts]", "[gui_scripts]"].contains(&section) {
            let parts = line.split_once('=').and_then(|(name, target)| {
                let (module, function) = target.split('[').next()?.split_once(':')?;
                let name = name.trim().parse::<RelativePath>().ok().filter(|name| name.as_str() == name.file_name())?;
                Some((name, module.trim(), function.trim()))
                    .filter(|(_, module, function)| is_dotted_name(module) && is_dotted_name(function))
            });
            let (name, module, function) = parts
                .ok_or_else(|| Error::failed(format!("the entry point `{line}` is not NAME = MODULE:FUNCTION")))?;
            let imported = function.split('.').next().unwrap_or(function);
            let source = format!(
                "import sys\nfrom {module} import {imported}\n\nif __name__ == \"__main__\":\n    sys.exit({function}())\n"
            );
            scripts.push(match cfg!(windows) {
                true => (format!("{name}.exe"), launcher(interpreter, &source, section == "[gui_scripts]")?),
                false => (name.to_string(), (shebang(interpreter)? + &source).into_bytes()),
            });
        }
    }
    Ok(scripts)
}

/// As pip makes one: its small launcher, the interpreter's path, and the script as a zip.
fn launcher(interpreter: &Interpreter, source: &str, is_windowed: bool) -> Result<Vec<u8>> {
    let machine = match interpreter.markers.platform_machine() {
        "ARM64" => "64-arm",
        "AMD64" => "64",
        _ => "32",
    };
    let name = format!("pip/_vendor/distlib/{}{machine}.exe", if is_windowed { 'w' } else { 't' });
    let installed = interpreter.sites.iter().find_map(|site| fs::read(site.join(&name)).ok());
    let bundled = || {
        let wheel = fs::File::open(interpreter.bundled_pips.first()?).ok()?;
        let mut bytes = Vec::new();
        Members::of(BufReader::new(wheel)).ok()?.open(&name, |member| Ok(member.read_to_end(&mut bytes)?)).ok()?;
        Some(bytes)
    };
    let start = installed.or_else(bundled).ok_or_else(|| {
        Error::failed("its commands need pip's launcher, and this Python has no pip")
            .hint("install pip into the environment")
    })?;
    let mut script = zip::ZipWriter::new(Cursor::new(Vec::new()));
    script.start_file("__main__.py", zip::write::SimpleFileOptions::default())?;
    script.write_all(source.as_bytes())?;
    let line = shebang(interpreter)?;
    let line = if is_windowed { line.replace("python.exe\"", "pythonw.exe\"") } else { line };
    Ok([start, line.into_bytes(), script.finish()?.into_inner()].concat())
}
