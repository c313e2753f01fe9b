//! `check`, on the files that uv really writes.

use serde_json::json;

use crate::support::{
    Exits, Lab,
    source::Source,
    wheel::{Wheel, publish_core_and_vision},
};

const OLD: &str = "--gpu sm61 --driver 570";
const NEW: &str = "--gpu H100 --driver 570";

/// `ops` has no record. Its newest release is for a new GPU alone, as that of `core` is.
fn lab() -> Lab {
    let lab = Lab::new();
    publish_core_and_vision(&lab);
    for file in ["core-1+cu126", "core-2+cu126", "vision-1", "vision-2"].map(|stem| format!("{stem}-py3-none-any.whl"))
    {
        std::fs::copy(lab.path(&file), lab.path("pypi").join(&file)).unwrap();
    }
    for (version, sms) in [("1", &[60, 90][..]), ("2", &[90])] {
        Wheel::new("ops", version).kernels(&lab, "ops/libops.so", sms).save(&lab, "pypi");
    }
    lab
}

fn uv(lab: &Lab, line: &str) {
    lab.command("uv").args(line.split(' ')).args(["--no-cache", "--no-index", "--find-links", "pypi"]).exits(0);
}

#[test]
fn a_requirements_file_is_judged_as_pip_would_install_it() {
    let lab = lab();
    lab.write("requirements.txt", "vision\nabsent; sys_platform == 'win32'\n");
    lab.ok(&format!("check requirements.txt {NEW}")).says("It runs, with 2 packages");
    let host = &lab.mlpkg(&format!("check requirements.txt {OLD} --json")).exits(1).json()["hosts"][0];
    assert_eq!([&host["verdict"], &host["nearest"]], [&json!("will-not-run"), &json!(["core==1+cu126", "vision==1"])]);
    assert!(host["faults"][0].as_str().unwrap().starts_with("core 2+cu126: no kernels for sm_61"), "{host}");

    lab.write("requirements.txt", "ops==2\n");
    lab.mlpkg(&format!("check requirements.txt {OLD}")).exits(1).says("ops 2: no kernels").says("run: ops==1");
    lab.write("requirements.txt", "core==1+cu126\n");
    lab.mlpkg(&format!("check requirements.txt {NEW}")).exits(1).says("run: core==2+cu126");
    lab.write("requirements.txt", "absent\n");
    lab.mlpkg("check requirements.txt").exits(1).says("absent");
    lab.mlpkg("check missing.txt").exits(2);
}

#[test]
fn no_source_is_run() {
    let lab = lab();
    Source::new("old", "1").save(&lab, "old-1");
    let trap = format!("open({:?}, 'w')\n", lab.path("ran"));
    lab.write("old-1/backend.py", trap + &lab.read("old-1/backend.py"));
    lab.command("tar").args(["-czf", "pypi/old-1.tar.gz", "old-1"]).exits(0);
    Wheel::new("user", "1").requires("old==1.*").requires("ops").save(&lab, "pypi");
    for requirements in ["user", "old\nops", "./old-1\nops"] {
        lab.write("requirements.txt", requirements);
        let host = &lab.ok(&format!("check requirements.txt {NEW} --json")).json()["hosts"][0];
        assert!(host["verdict"] == "cannot-tell" && host["warnings"].to_string().contains("old"), "{host}");
    }
    lab.write(
        "old-1/pyproject.toml",
        lab.read("old-1/pyproject.toml") + "[project]\nname = 'old'\ndependencies = ['ops']",
    );
    lab.write("requirements.txt", "-e old-1");
    lab.mlpkg(&format!("check requirements.txt {OLD}")).exits(1).says("ops 2: no kernels");
    assert!(!lab.path("ran").exists());
}

#[test]
fn uvs_locks_are_judged_on_each_of_the_projects_hosts() {
    let lab = lab();
    let project = "[project]\nname = 'mine'\nversion = '1'\nrequires-python = '>=3.8'\ndependencies = ['vision']\n\
                   optional-dependencies.fast = ['ops']\n\
                   [tool.mlpkg.hosts]\nlaptop = {}\nnew = { gpus = ['H100'] }\nold = { gpus = ['GTX 1080'] }\n";
    lab.write("pyproject.toml", project);
    uv(&lab, "lock");
    uv(&lab, "export --all-extras --output-file pylock.toml");
    for file in ["uv.lock", "pylock.toml"] {
        let checked = lab.mlpkg(&format!("check {file} --json")).exits(1).json();
        let verdicts = Vec::from_iter(checked["hosts"].as_array().unwrap().iter().map(|host| &host["verdict"]));
        assert_eq!(verdicts, ["runs", "runs", "will-not-run"], "{checked}");
        lab.write(file, format!("\u{feff}{}", lab.read(file).replace('\n', "\r\n")));
        lab.ok(&format!("check {file} --target new"));
    }
    let nearest = |flags: &str| lab.mlpkg(&format!("check uv.lock {OLD} {flags}")).exits(1).stdout;
    assert!(nearest("").contains("run: core==1+cu126 vision==1\n"), "{}", nearest(""));
    assert!(nearest("--extra fast").contains("ops==1"));
    lab.mlpkg("check uv.lock --python-version 3.7").exits(1).says("it is for Python >=3.8");
    lab.write("poetry.lock", "[[package]]\nname = 'a'");
    lab.mlpkg("check poetry.lock").exits(2).says("neither a uv.lock nor a pylock.toml");
}
