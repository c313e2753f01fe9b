//! Detects the host. Every fact can be overridden by a host file or a flag.

mod amd;
mod driver;
mod driver_api;
mod gpus;
mod visible;

use std::{collections::BTreeSet, env::consts, path::Path, process::Command, sync::OnceLock};

use driver::GpuReport;
use fs_err as fs;
use mlpkg_index::{Dotted, Error, Host, HostOverrides, Os, Result};

use crate::{
    Reporter,
    files::{env_path, system_path},
    loader::Loader,
    process,
    python::Interpreter,
};

pub use gpus::{PROBE_COMMAND, probe_in_this_process};

/// This machine, and what the user says of the one that an install is for. A clone does not probe its GPUs again.
#[derive(Clone)]
pub struct Machine<'a> {
    pub overrides: HostOverrides,
    reporter: &'a dyn Reporter,
    gpus: OnceLock<GpuReport>,
}

impl<'a> Machine<'a> {
    pub fn new(overrides: HostOverrides, reporter: &'a dyn Reporter) -> Self {
        Self { overrides, reporter, gpus: OnceLock::new() }
    }

    /// The host to resolve for: this machine, under the overrides.
    pub fn target(&self, interpreter: Option<&Interpreter>) -> Result<Host> {
        Ok(self.overrides.apply(self.detected(interpreter)?))
    }

    /// As much of this machine as the overrides leave open.
    pub fn detected(&self, interpreter: Option<&Interpreter>) -> Result<Host> {
        if self.overrides.needs_gpu_probe() { self.local(interpreter) } else { without_gpus(interpreter) }
    }

    /// The target of something that must run here, with the facts that the interpreter itself settles.
    pub fn target_here(&self, interpreter: Option<&Interpreter>) -> Result<Host> {
        let host = self.target(interpreter)?;
        let arch = interpreter.map_or(consts::ARCH, |python| python.markers.platform_machine());
        if host.os != consts::OS.parse()? || host.arch != arch.parse()? {
            let message = format!("the host file describes {} {}, which this machine is not", host.os, host.arch);
            return Err(Error::usage(message)
                .hint("`resolve` answers for any host; install or build on a machine of that kind"));
        }
        let python_abi = interpreter.and_then(|python| python.unusual_abi.clone());
        Ok(Host { python: interpreter.map(|python| python.version.clone()), python_abi, r: None, ..host })
    }

    /// This machine, whatever the overrides say.
    pub fn local(&self, interpreter: Option<&Interpreter>) -> Result<Host> {
        let report = match self.gpus.get() {
            Some(report) => report,
            None => {
                let report = gpus::detect(self.reporter)?;
                self.gpus.get_or_init(|| report)
            }
        };
        let GpuReport { driver, cuda, fault, gpus, .. } = report.clone();
        Ok(Host { driver, cuda, driver_fault: fault, gpus, amd_gpus: amd::detect(), ..without_gpus(interpreter)? })
    }
}

pub fn without_gpus(interpreter: Option<&Interpreter>) -> Result<Host> {
    // The interpreter's architecture is the one that counts, as under Rosetta.
    let arch = interpreter.map_or(consts::ARCH, |python| python.markers.platform_machine());
    let mut host = Host::bare(consts::OS.parse()?, arch.parse()?);
    host.cpu_features = cpu_features();
    host.python = interpreter.map(|python| python.version.clone());
    host.python_abi = interpreter.and_then(|python| python.unusual_abi.clone());
    match host.os {
        Os::Linux => {
            static GLIBC: OnceLock<Option<Dotted>> = OnceLock::new();
            host.glibc = GLIBC.get_or_init(|| last_word_of("getconf", "GNU_LIBC_VERSION")).clone();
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
#[cfg(target_os = "linux")]
fn cpu_features() -> Option<BTreeSet<String>> {
    let info = fs::read_to_string(system_path("proc/cpuinfo")).ok()?;
    let mut fields = info.lines().filter_map(|line| line.split_once(':'));
    let (_, flags) = fields.find(|(key, _)| matches!(key.trim(), "flags" | "Features"))?;
    Some(flags.split_whitespace().map(str::to_owned).collect())
}

#[cfg(not(target_os = "linux"))]
fn cpu_features() -> Option<BTreeSet<String>> {
    Some(archspec::cpu::host().ok()?.all_features().into_iter().collect())
}

fn has_opencl_driver() -> bool {
    let vendors = env_path("OCL_ICD_VENDORS").unwrap_or_else(|| system_path("etc/OpenCL/vendors"));
    env_path("OCL_ICD_FILENAMES").is_some()
        || vendors.is_file()
        || fs::read_dir(vendors).is_ok_and(|mut files| files.next().is_some())
}

/// In bytes, under a container's or a scheduler's limit.
pub fn memory() -> u64 {
    let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
    system.refresh_memory();
    system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory))
}
