//! Detects the host. Every fact can be overridden by a host file or a flag.

mod driver_api;
mod gpus;
mod visible;

use std::{
    collections::BTreeSet,
    env::consts,
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_environment::python::Interpreter;
use mlpkg_index::{Dotted, Error, Host, HostOverrides, Os, Result};
use mlpkg_system::{files::env_path, process};

use crate::{Session, Targets, loader::Loader, r::Runtime};

pub(crate) use gpus::GpuReport;
pub use gpus::{PROBE_COMMAND, probe_in_this_process};

/// A system file, under `MLPKG_SYSROOT` if that is set.
pub(crate) fn system_path(path: &str) -> PathBuf {
    env_path("MLPKG_SYSROOT").unwrap_or_else(|| "/".into()).join(path)
}

/// The host as `mlpkg host` shows it, with the interpreters that are named or else the default ones.
pub fn describe(session: &Session<'_>, targets: &Targets) -> Result<Host> {
    let runtime = targets.runtime()?.or_else(|| Runtime::find(None, None).ok());
    target_with_r(session, Interpreter::for_reading(targets.python.as_deref())?.as_ref(), runtime.as_ref())
}

/// The host to resolve for: this machine, under the user's overrides.
pub(crate) fn target(session: &Session<'_>, interpreter: Option<&Interpreter>) -> Result<Host> {
    target_with_r(session, interpreter, None)
}

pub(crate) fn target_with_r(
    session: &Session<'_>,
    interpreter: Option<&Interpreter>,
    r: Option<&Runtime>,
) -> Result<Host> {
    described_by(&session.overrides, session, interpreter, r)
}

pub(crate) fn described_by(
    overrides: &HostOverrides,
    session: &Session<'_>,
    interpreter: Option<&Interpreter>,
    r: Option<&Runtime>,
) -> Result<Host> {
    let local =
        if overrides.needs_gpu_probe() { this_machine(session, interpreter)? } else { without_gpus(interpreter)? };
    Ok(overrides.apply(r.into_iter().fold(local, |host, r| r.describe(host))))
}

/// The target host of something that must run here, with the facts that the interpreter itself settles.
pub(crate) fn target_here(session: &Session<'_>, interpreter: Option<&Interpreter>) -> Result<Host> {
    let host = target(session, interpreter)?;
    let arch = interpreter.map_or(consts::ARCH, |python| python.markers.platform_machine());
    if host.os != consts::OS.parse()? || host.arch != arch.parse()? {
        return Err(Error::usage(format!(
            "the host file describes {} {}, which this machine is not",
            host.os, host.arch
        ))
        .hint("`mlpkg resolve` answers for any host; install or build on a machine of that kind"));
    }
    let python_abi = interpreter.and_then(|python| python.unusual_abi.clone());
    Ok(Host { python: interpreter.map(|python| python.version.clone()), python_abi, r: None, ..host })
}

pub(crate) fn this_machine(session: &Session<'_>, interpreter: Option<&Interpreter>) -> Result<Host> {
    let report = match session.gpus.get() {
        Some(report) => report,
        None => {
            let report = gpus::detect(session.reporter)?;
            session.gpus.get_or_init(|| report)
        }
    };
    let GpuReport { driver, cuda, fault, gpus, .. } = report.clone();
    Ok(Host { driver, cuda, driver_fault: fault, gpus, ..without_gpus(interpreter)? })
}

pub(crate) fn without_gpus(interpreter: Option<&Interpreter>) -> Result<Host> {
    // The interpreter's architecture is the one that counts, as under Rosetta.
    let arch = interpreter.map_or(consts::ARCH, |python| python.markers.platform_machine());
    let mut host = Host::bare(consts::OS.parse()?, arch.parse()?);
    host.cpu_features = cpu_features();
    host.python = interpreter.map(|python| python.version.clone());
    host.python_abi = interpreter.and_then(|python| python.unusual_abi.clone());
    match host.os {
        Os::Linux => {
            host.glibc = last_word_of("getconf", "GNU_LIBC_VERSION");
            host.musl = host.glibc.is_none().then(musl_version).flatten();
            let loader = Loader::for_program(interpreter.map(|python| python.executable.as_path()));
            host.glibcxx = loader.find("libstdc++.so.6").and_then(|library| library.newest_glibcxx_defined);
            host.opencl = Some(has_opencl_driver());
        }
        Os::MacOs => host.macos = last_word_of("sw_vers", "-productVersion"),
        Os::Windows => {}
    }
    Ok(host)
}

fn last_word_of(program: &str, argument: &str) -> Option<Dotted> {
    // By its full path, since a job's PATH may hold nothing but its environment.
    let output = process::output(Command::new(Path::new("/usr/bin").join(program)).arg(argument)).ok()?;
    output.split_whitespace().last()?.parse().ok()
}

fn musl_version() -> Option<Dotted> {
    let banner =
        process::run(&mut Command::new(format!("/lib/ld-musl-{}.so.1", consts::ARCH)), None, || {}).ok()?.stderr;
    banner.lines().find_map(|line| line.strip_prefix("Version ")?.parse().ok())
}

/// Linux lists what this very CPU has, which in a virtual machine can be less than its model has.
fn cpu_features() -> Option<BTreeSet<String>> {
    if consts::OS != "linux" {
        return Some(archspec::cpu::host().ok()?.all_features().into_iter().collect());
    }
    let info = fs::read_to_string(system_path("proc/cpuinfo")).ok()?;
    let mut fields = info.lines().filter_map(|line| line.split_once(':'));
    let (_, flags) = fields.find(|(key, _)| matches!(key.trim(), "flags" | "Features"))?;
    Some(flags.split_whitespace().map(str::to_owned).collect())
}

fn has_opencl_driver() -> bool {
    let vendors = env_path("OCL_ICD_VENDORS").unwrap_or_else(|| system_path("etc/OpenCL/vendors"));
    env_path("OCL_ICD_FILENAMES").is_some()
        || vendors.is_file()
        || fs::read_dir(vendors).is_ok_and(|mut files| files.next().is_some())
}
