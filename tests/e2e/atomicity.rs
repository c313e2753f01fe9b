//! Whatever stops an install, the environment is the old one, its dependencies included.

use std::fs;

use crate::support::{Lab, wheel::Wheel};

const UPGRADE: &str = "install demo@2 --python env";

/// demo 1 with numpy 2 is installed; demo 2 runs `code` on import, and needs numpy 1.
fn about_to_upgrade(code: &str) -> Lab {
    let lab = Lab::new();
    lab.venv(false);
    let _ = ["1", "2"].map(|version| Wheel::new("numpy", version).save(&lab, "pypi"));
    let code = code.replace("LAB", &format!("{:?}", lab.path("").to_str().unwrap()));
    let wheels = [
        Wheel::new("demo", "1").requires("numpy"),
        Wheel::new("demo", "2").requires("numpy<2").file("demo/__init__.py", code),
    ];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab.ok("install demo@1 --python env");
    lab
}

#[test]
fn a_failed_download() {
    let lab = about_to_upgrade("");
    fs::remove_dir_all(lab.path("reg/blobs")).unwrap();
    lab.untouched(&mut lab.mlpkg(UPGRADE), 1).says("cannot fetch demo-2");
}

#[test]
fn a_failed_load_check() {
    let lab = about_to_upgrade("import numpy\nraise RuntimeError('broken with numpy ' + numpy.VERSION)");
    lab.untouched(&mut lab.mlpkg(UPGRADE), 1).says("broken with numpy 1").says("the environment is unchanged");
    lab.untouched(&mut lab.mlpkg("install demo@2 --python new/env --create"), 1);
    assert!(!lab.path("new").exists());
}

#[test]
fn a_crash_in_the_load_check() {
    let lab = about_to_upgrade("import os\nos.kill(os.getpid(), 4)");
    lab.untouched(&mut lab.mlpkg(UPGRADE), 1).says("SIGILL");
}

#[test]
fn ctrl_c_termination_and_kill() {
    let lab = about_to_upgrade(
        "import os, time\nopen(LAB + 'checking', 'w').close()\nwhile os.path.exists(LAB + 'checking'): time.sleep(0.05)",
    );
    let before = lab.snapshot();
    for (signal, code) in [("INT", Some(130)), ("TERM", Some(130)), ("KILL", None)] {
        assert_eq!(lab.signal_when(&mut lab.mlpkg(UPGRADE), signal, || lab.path("checking").exists()), code);
        fs::remove_file(lab.path("checking")).unwrap();
        if code.is_none() {
            lab.ok("verify --python env");
        }
        assert_eq!(lab.snapshot(), before, "{signal}");
    }
}
