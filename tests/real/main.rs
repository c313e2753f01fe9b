//! Tests on real packages and with real clients. They download gigabytes, so they run only when asked for:
//! `.ci/run` runs all but those with `long` in their name, and `.ci/run long` runs those. Each tool is looked for under `MLPKG_TEST_TOOLS`.

#[path = "../support/mod.rs"]
mod support;

mod amd;
mod builds;
mod clients;
mod doctor;
mod extensions;
mod faults;
mod following;
mod foreign_files;
mod frameworks;
mod java;
mod judging;
mod long;
mod long_builds;
mod mirrors;
mod mxnet;
mod packaging;
mod pages;
mod r;
mod r_hooks;
mod r_profile;
mod r_sources;
mod sdk;
mod secrets;
mod site;
mod solving;
mod stores;
mod system_python;
mod uv_hook;
mod vendor;
mod windows;

use std::{fs, path::PathBuf};

use support::{Exits, Lab};

fn tool(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("MLPKG_TEST_TOOLS").expect("run these tests through .ci/run")).join(path)
}

/// A lab whose cache is shared with the other tests, through a link that can be deleted.
fn lab() -> Lab {
    let lab = Lab::with_upstream();
    fs::create_dir_all(tool("cache")).and_then(|()| fs::create_dir(lab.path("home"))).unwrap();
    std::os::unix::fs::symlink(tool("cache"), lab.path("home/cache")).unwrap();
    lab
}

fn with_uv(lab: &Lab, line: &str) -> std::process::Command {
    let mut command = lab.mlpkg(line);
    command.env("PATH", format!("{}:{}", std::env::var("PATH").unwrap(), tool("venv/bin").display()));
    // The hook asks uv which settings it reads, and reaches no index.
    if line.starts_with("hook") {
        command.env_remove("UV_NO_CONFIG");
    }
    command
}

/// A folder with the toolkit's own stub of the driver.
fn driver_stub(lab: &Lab) -> PathBuf {
    lab.write("stub/libcuda.so.1", fs::read(tool("cuda/targets/x86_64-linux/lib/stubs/libcuda.so")).unwrap());
    lab.path("stub")
}

/// Runs Python in `env` with that stub on the loader's path.
fn python_with_stub(lab: &Lab, code: &str) -> String {
    lab.command("env/bin/python")
        .args(["-c", code])
        .env("LD_LIBRARY_PATH", driver_stub(lab))
        .exits(0)
        .stdout
        .trim()
        .to_owned()
}

/// The libraries that the real loader cannot find for `library`, apart from a driver that this machine has.
fn unresolved(lab: &Lab, library: PathBuf) -> Vec<String> {
    let listing = lab.command("ldd").arg(library).exits(0).stdout;
    let from_outside = |line: &&str| line.contains("not found") || line.trim().starts_with("libcuda.so.1 ");
    listing.lines().filter(from_outside).filter_map(|line| Some(line.split_whitespace().next()?.to_owned())).collect()
}
