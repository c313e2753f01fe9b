//! The ways in which mlpkg itself reaches a machine.

use std::path::Path;

use crate::{
    lab,
    mxnet::{ON_CPU_BUILD, PRODUCT},
    support::{Exits, Lab, repository},
    tool,
};

fn installs_mxnet(lab: &Lab, program: &str) {
    lab.command(program).args(["install", "mxnet", "--python", "env", "--create"]).exits(0);
    assert_eq!(lab.python(PRODUCT), ON_CPU_BUILD);
}

/// Both routes from git compile the same crates.
fn with_shared_target(lab: &Lab, program: impl AsRef<Path>) -> std::process::Command {
    let mut command = lab.command(program);
    command.env("CARGO_TARGET_DIR", tool("packaging-target"));
    command
}

#[test]
#[ignore = "makes two release builds"]
fn long_the_release_files_run_on_glibc_2_17_and_under_wine() {
    let lab = lab();
    let dist = repository().join("dist");
    lab.command(repository().join("packaging/release")).exits(0);
    lab.venv(true);
    lab.command("env/bin/pip").args(["install", "--no-index", "mlpkg", "--find-links"]).arg(&dist).exits(0);
    let code = "import mlpkg; mlpkg.install('mxnet'); print(mlpkg.paths('mxnet')['libraries'][0].split('/')[-1])";
    assert_eq!([lab.python(code), lab.python(PRODUCT)], ["libmxnet.so", ON_CPU_BUILD]);
    lab.command("env/bin/python").args(["-m", "mlpkg", "verify"]).exits(0);
    lab.command("env/bin/mlpkg").args(["list", "--python", "env"]).exits(0).says("mxnet");

    // The probe is the process that loads NVML.
    let old = tool("glibc2.17/x86_64-conda-linux-gnu/sysroot/lib64");
    let driver = lab.fake_driver("driver", &["libnvidia-ml.so.1"]);
    let mut probe = lab.command(old.join("ld-linux-x86-64.so.2"));
    probe.arg("--library-path").arg(std::env::join_paths([&old, &driver]).unwrap()).arg(dist.join("mlpkg"));
    probe.arg(mlpkg_system::host::PROBE_COMMAND).env("FAKE_SMS", "61").exits(0).says(r#""sm":"61""#);

    let mut wine = lab.command("wine");
    wine.arg(dist.join("mlpkg.exe"))
        .args(["resolve", "mxnet"])
        .env("WINEPREFIX", tool("wine"))
        .env("LC_ALL", "C.UTF-8");
    wine.exits(0).says("1.7.0.post2");
}

#[test]
#[ignore = "makes a release build"]
fn long_pip_and_cargo_install_it_from_git() {
    let lab = lab();
    let url = format!("file://{}", repository().display());
    with_shared_target(&lab, "cargo").args(["install", "--locked", "--root", "cargo", "--git", &url, "mlpkg"]).exits(0);
    installs_mxnet(&lab, "cargo/bin/mlpkg");
    std::fs::remove_dir_all(lab.path("env")).unwrap();
    lab.venv(true);
    with_shared_target(&lab, "env/bin/pip").args(["install", &format!("git+{url}")]).exits(0);
    installs_mxnet(&lab, "env/bin/mlpkg");
}

#[test]
#[ignore = "compiles all of mlpkg twice"]
fn long_it_compiles_for_macos_and_aarch64_linux() {
    for target in ["aarch64-apple-darwin", "aarch64-unknown-linux-gnu"] {
        lab().command(repository().join(".ci/cross")).args([target, "check"]).exits(0);
    }
}
