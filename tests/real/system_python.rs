//! Debian 11's own Python 3.9 with apt's numpy, unpacked into the lab. Ubuntu 20.04's has the same patches.

use std::{fs, process::Command};

use crate::{
    lab,
    support::{Exits, Lab, wheel::Wheel},
    tool,
};

/// Its libraries are older than this system's, and its numpy needs a BLAS.
fn on_debian_11(lab: &Lab, mut command: Command) -> Command {
    command.env("LD_LIBRARY_PATH", lab.path("root/usr/lib/x86_64-linux-gnu")).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

#[test]
#[ignore = "downloads real packages"]
fn an_install_goes_where_that_python_looks_and_apts_packages_stay_whole() {
    let lab = lab();
    lab.command("cp").arg("-a").arg(tool("debian11")).arg("root").exits(0);
    // `env` is what apt installed.
    std::os::unix::fs::symlink("root/usr/lib", lab.path("env")).unwrap();
    let mlpkg = |line: &str| on_debian_11(&lab, lab.mlpkg(&format!("{line} --python root/usr/bin/python3.9")));
    let python = |arguments: &[&str]| {
        let mut command = on_debian_11(&lab, lab.command("root/usr/bin/python3.9"));
        command.args(arguments);
        command
    };
    let show = "import lightgbm, numpy; print(lightgbm.__file__, numpy.__file__)";
    let of_sysconfig =
        python(&["-c", "import sys, sysconfig; print(sysconfig.get_path('platlib') in sys.path)"]).exits(0);
    assert_eq!(of_sysconfig.stdout, "False\n");
    python(&["-c", "import numpy; print(numpy.__version__)"]).exits(0).says("1.19.5");

    lab.write("wanted.txt", "numpy>=1.22,<2\n");
    lab.untouched(&mut mlpkg("install lightgbm+cpu -r wanted.txt"), 0).says("load check: passed");
    let local = "root/usr/local/lib/python3.9/dist-packages";
    python(&["-c", show]).exits(0).says(&format!("{local}/lightgbm")).says(&format!("{local}/numpy"));
    mlpkg("verify").exits(0);

    lab.write("host.json", r#"{"gpus": [61], "driver": "570.86"}"#);
    lab.untouched(&mut mlpkg("hook pip"), 0);
    for version in ["2.7.1", "2.8.0"] {
        Wheel::new("torch", version).save(&lab, "pypi");
    }
    let pip = ["-m", "pip", "install", "--no-index", "--find-links", "pypi", "--target", "out", "torch"];
    python(&pip).exits(0).says("installed torch-2.7.1");

    lab.untouched(&mut mlpkg("uninstall lightgbm numpy"), 0);
    python(&["-c", "import numpy; print(numpy.__version__)"]).exits(0).says("1.19.5");
    assert!(fs::symlink_metadata(lab.path("root/usr/lib/python3.9/site-packages")).is_err());
}
