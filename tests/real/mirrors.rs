//! Mirrors of real packages: across an air gap, for other hosts, and under pip, uv and R.

use std::{collections::BTreeSet, fs, process::Command};

use crate::{
    clients::TRAIN_LIGHTGBM,
    lab,
    mxnet::{ON_CPU_BUILD, PRODUCT},
    r::{R, TRAIN_XGBOOST, add_to_cran},
    support::{Exits, Lab},
    tool,
};

const MIRROR: &str = "mirror usb mxnet@1.9+cpu lightgbm xgboost --keys keys";
/// Hides Debian's `r-cran-*` packages, so that they too must come from the mirror.
const BARE_R: [(&str, &str); 1] = [("R_LIBS_SITE", "/dev/null")];

/// mlpkg in a network namespace that has no network, behind `wrapper`.
pub(crate) fn cut_off(lab: &Lab, wrapper: &[&str], line: &str) -> Command {
    let mut command = lab.command("unshare");
    command.arg("-rn").args(wrapper).arg(env!("CARGO_BIN_EXE_mlpkg")).args(line.split_whitespace());
    command
}

/// Moves the mirror to a lab that has nothing else.
pub(crate) fn carry(from: &Lab) -> Lab {
    let far = Lab::new();
    fs::rename(from.path("usb"), far.path("mirror")).unwrap();
    cut_off(&far, &[], "registry add site mirror --root mirror/root.json").exits(0);
    far
}

/// Takes this machine's own pip and uv settings away from a plain client.
pub(crate) fn plain(lab: &Lab, program: impl AsRef<std::path::Path>, line: &str) -> Command {
    let mut command = lab.command(program);
    let is_setting = |name: &String| name.starts_with("PIP_") || name.starts_with("UV_");
    for name in std::env::vars().map(|(name, _)| name).filter(is_setting) {
        command.env_remove(name);
    }
    command
        .env_remove("PIP_NO_INDEX")
        .env_remove("PIP_FIND_LINKS")
        .env("PIP_CONFIG_FILE", "/dev/null")
        .env("UV_NO_CONFIG", "1");
    command.args(line.split_whitespace());
    command
}

#[test]
#[ignore = "downloads real packages"]
fn three_packages_cross_an_air_gap() {
    let lab = lab();
    add_to_cran(&lab, "unused", "1.0");
    R::Debian.mlpkg(&lab, MIRROR).exits(0).says("xgboost 2.0.3");
    assert_eq!(cut_off(&lab, &[], &format!("{MIRROR} --json")).exits(0).json()["bytes"], 0);

    let far = carry(&lab);
    cut_off(&far, &[], "install mxnet@1.9+cpu lightgbm --python env --create").exits(0);
    assert_eq!(far.python(PRODUCT), ON_CPU_BUILD);
    assert_eq!(far.python(TRAIN_LIGHTGBM), "4.7.0 True");
    far.pip("check");
    cut_off(&far, &["faketime", "+90 days"], "install xgboost --r-lib r").envs(BARE_R).exits(0).says("+ data.table");
    R::Debian.run(&far, TRAIN_XGBOOST).env("R_LIBS", "r").envs(BARE_R).exits(0).says("2.0.3.1 0 1");
    cut_off(&far, &["faketime", "+90 days"], "install lightgbm --python later --create").exits(0);
    cut_off(&far, &["faketime", "+400 days"], "resolve lightgbm").exits(4).says("expired");
    cut_off(&far, &[], "resolve mxnet+cu115-sm61").exits(3).says("[not-mirrored]");
}

#[test]
#[ignore = "downloads real packages"]
fn plain_pip_uv_and_r_install_from_a_served_mirror() {
    let lab = lab();
    let user = Lab::new();
    lab.ok("mirror usb mxnet@1.9+cpu --for python --keys keys");
    add_to_cran(&lab, "unused", "1.0");
    R::Debian.mlpkg(&lab, "mirror usb xgboost --for r --keys keys").exits(0);
    let server = lab.serve("usb");
    let install = format!("install mxnet --no-cache-dir --index-url {}/simple/", server.url());
    for (program, line) in [
        ("env/bin/python".into(), format!("-m pip {install}")),
        (tool("venv/bin/uv"), format!("pip {install} --python env")),
    ] {
        user.venv(true);
        plain(&user, program, &line).exits(0);
        assert_eq!(user.python(PRODUCT), ON_CPU_BUILD);
        user.pip("check");
        fs::remove_dir_all(user.path("env")).unwrap();
    }
    fs::create_dir(user.path("env")).unwrap();
    let code = format!("install.packages('xgboost', repos = '{}/cran')\n{TRAIN_XGBOOST}", server.url());
    R::Debian.run(&user, &code).envs(BARE_R).exits(0).says("data.table").says("2.0.3.1 0 1");
}

#[test]
#[ignore = "downloads real packages"]
fn a_mirror_for_another_host_holds_what_only_that_host_needs() {
    let lab = lab();
    lab.command(tool("venv/bin/pip"))
        .args(["download", "--no-deps", "-d", "pypi", "click==8.1.7", "jsonschema==4.23.0"])
        .exits(0);
    let wheels: Vec<_> =
        lab.files("pypi").iter().map(|path| path.strip_prefix(lab.path("")).unwrap().display().to_string()).collect();
    lab.publish(&wheels.join(" "));
    let files = |name: &str, host: &str| -> BTreeSet<String> {
        lab.write("other.json", host);
        lab.ok(&format!("mirror {name} lightgbm@4.6 click jsonschema --host other.json --for python --keys keys"));
        let listed = lab.ok(&format!("registry list {name} --json")).json();
        listed["contents"].as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap().to_owned()).collect()
    };
    let here = files("here", r#"{"python": "3.11", "gpus": []}"#);
    let windows = files("windows", r#"{"os": "windows", "python": "3.11", "gpus": []}"#);
    assert_eq!(Vec::from_iter(windows.difference(&here)), ["colorama"]);
    assert!(lab.serve("windows").page("/simple/numpy/").contains("cp311-win_amd64.whl"));
    let old = files("usb", r#"{"python": "3.8", "gpus": []}"#);
    assert_eq!(Vec::from_iter(old.difference(&here)), ["importlib-resources", "pkgutil-resolve-name", "zipp"]);

    let far = carry(&lab);
    cut_off(&far, &[], "install lightgbm jsonschema --python env --create --base-python")
        .arg(tool("python3.8"))
        .exits(0);
    assert_eq!(far.python(TRAIN_LIGHTGBM), "4.6.0 True");
    far.pip("check");
}

#[test]
#[ignore = "downloads real packages"]
fn a_mirror_of_a_lock_leaves_no_file_out_for_want_of_a_client() {
    let lab = crate::lab();
    lab.venv(false);
    lab.write("mlpkg.toml", "packages = ['mxnet@1.9+cu110']\n[hosts]\nnode = { gpus = ['sm70'], driver = '570.86' }");
    crate::with_uv(&lab, "lock").exits(0);
    assert!(lab.read("mlpkg.lock").contains("pkg:conda/"));
    let line = "mirror usb --locked mlpkg.lock --keys keys --dry-run --json";
    let mut without = lab.mlpkg(line);
    without.env("PATH", lab.path("env/bin")).env_remove("MAMBA_EXE").env_remove("CONDA_EXE");
    assert_eq!(without.exits(0).json()["files"].as_u64().unwrap(), lab.ok(line).json()["files"]);
}
