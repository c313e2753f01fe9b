//! `install -r`, and packages that are chosen together.

use crate::support::{
    Exits, Lab,
    wheel::{Wheel, publish_core_and_vision},
};

const VERSIONS: &str = "import core, plain; print(core.VERSION, plain.VERSION)";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.venv(true);
    lab.write("host.json", r#"{"gpus": [61], "driver": "570"}"#);
    publish_core_and_vision(&lab);
    for wheel in [Wheel::new("plain", "1"), Wheel::new("plain", "2"), Wheel::new("model", "1").requires("core")] {
        wheel.save(&lab, "pypi");
    }
    // What pip would take by itself.
    Wheel::new("core", "2").save(&lab, "pypi");
    lab
}

#[test]
fn a_package_follows_the_release_of_its_dependency_that_fits() {
    let lab = lab();
    lab.ok("resolve vision").says("vision 1+").says("no core that it goes with fits: no kernels for sm_61");
    for requests in ["vision", "core vision", "vision core"] {
        lab.ok(&format!("install {requests} --python env --dry-run")).says("vision 1+").says("core 1+cu126");
    }
    lab.ok("install core+cpu vision@1 --python env --dry-run").says("core 1+cpu");
    lab.mlpkg("install core@2+cpu vision@1 --python env --dry-run").exits(3).says("core@2+cpu was asked for");
}

#[test]
fn a_file_is_read_as_users_save_it() {
    let lab = lab();
    lab.write("more/base.txt", "Plain \\\r\n  >=1  # any\r\n-c ../caps.txt\r\n");
    lab.write("caps.txt", "plain<2");
    lab.write("wanted.txt", "\u{feff}# Models\r\n\r\nCORE>=1\r\n-rmore/base.txt\r\nabsent; python_version < '3'\r\n");
    lab.ok("install -r wanted.txt --python env").says("core 1+cu126").says("+ plain 1");
    assert_eq!(lab.python(VERSIONS), "1+cu126 1");
    assert_eq!(lab.untouched(&mut lab.mlpkg("install -r wanted.txt --python env --json"), 0).json()["changed"], false);
    lab.write("wanted.txt", "core==2+cpu\n");
    lab.ok("install -r wanted.txt --python env").says("core 2+cpu");
}

#[test]
fn a_package_that_only_a_dependency_needs_is_mlpkgs_too() {
    let lab = lab();
    lab.write("wanted.txt", "model\nplain\n");
    lab.ok("install -r wanted.txt --python env");
    assert_eq!(lab.python(VERSIONS), "1+cu126 2");
    lab.pip("check");
}

#[test]
fn mistakes_name_their_line_and_change_nothing() {
    let lab = lab();
    let other_hash = format!("plain==1 --hash=sha256:{}", "0".repeat(64));
    let rows = [
        ("plain\n-e .", 2, "line 2"),
        ("./plain", 2, "there is no"),
        ("plain >= = 1", 2, "line 1"),
        ("-r wanted.txt", 2, "include itself"),
        ("-r absent.txt", 2, "absent.txt"),
        ("--frobnicate", 2, "--frobnicate"),
        ("core==2", 3, "no kernels for sm_61"),
        ("plain-", 2, "must end with a letter"),
        ("plain[a_]", 2, "must end with a letter"),
        ("core==1+rocm6.3", 3, "rocm6.3"),
        ("--require-hashes\nplain", 4, "has no hash"),
        (&other_hash, 4, "hashes"),
    ];
    for (text, code, words) in rows {
        lab.write("wanted.txt", text);
        lab.untouched(&mut lab.mlpkg("install -r wanted.txt --python env"), code).says(words);
    }
}

#[test]
fn a_constraint_binds_a_package_that_is_only_needed() {
    let lab = lab();
    lab.write("host.json", "{}");
    lab.write("caps.txt", "core<2");
    Wheel::new("core", "1").save(&lab, "pypi");
    for name in ["vision", "model"] {
        lab.write("wanted.txt", format!("-c caps.txt\n{name}"));
        lab.ok("install -r wanted.txt --python env --dry-run").says("core 1+cpu");
    }
}

#[test]
fn a_variants_name_stands_for_its_package() {
    let lab = lab();
    Wheel::new("light", "1").requires("xgboost-cpu").save(&lab, "pypi");
    Wheel::new("xgboost_cpu", "3.2.0").save(&lab, "pypi");
    lab.write("host.json", r#"{"gpus": [80], "driver": "570", "glibc": "2.31"}"#);
    lab.write("wanted.txt", "xgboost==3.2.0\nlight");
    for name in ["numpy", "scipy"] {
        Wheel::new(name, "2").save(&lab, "pypi");
    }
    let ran = lab.ok("install -r wanted.txt --python env --dry-run");
    ran.says("xgboost 3.2.0+cu").says("+ light 1");
    assert!(!ran.stdout.contains("xgboost-cpu"), "{}", ran.stdout);
    lab.write("wanted.txt", format!("xgboost==3.2.0 --hash=sha256:{}", "0".repeat(64)));
    lab.write("host.json", r#"{"gpus": []}"#);
    lab.mlpkg("install -r wanted.txt --python env --dry-run").exits(4).says("hashes");
}
