//! `hook pip`, with real pip on empty wheels that have the names and versions of the catalog's.

use std::fs;

use crate::support::{Exits, Lab, wheel::Wheel};

fn lab() -> Lab {
    let lab = Lab::new();
    lab.venv(true);
    lab.write("host.json", r#"{"gpus": [61], "driver": "570.86", "glibc": "2.31", "cpu_features": ["avx2"]}"#);
    let offered = [("torch", "2.6.0"), ("torch", "2.7.1"), ("torch", "2.16.0"), ("mxnet_cu115", "1.9.1")];
    for (name, version) in offered.into_iter().chain([("plain", "1"), ("plain", "2"), ("plain", "3")]) {
        Wheel::new(name, version).save(&lab, "pypi");
    }
    lab
}

fn pip_takes(lab: &Lab, names: &str) -> String {
    lab.pip(&format!("install --dry-run {names}")).stdout.lines().last().unwrap().replace("Would install ", "")
}

#[test]
fn pip_takes_what_fits_and_removal_leaves_no_trace() {
    let lab = lab();
    let before = lab.snapshot();
    lab.ok("hook pip --python env").says("torch 2.7.1");
    assert_eq!(lab.untouched(&mut lab.mlpkg("hook pip --python env --json"), 0).json()["changed"], false);
    let mut pip = lab.command("env/bin/python");
    pip.args(["-B", "-m", "pip", "install", "--dry-run", "torch"]).exits(0).says("Would install torch-2.7.1");
    pip.arg("mxnet-cu115").exits(1).says("run.mlpkg.install.mxnet");
    lab.ok("hook pip --python env --remove");
    assert_eq!(lab.snapshot(), before);
}

#[test]
fn the_users_own_constraint_stays_in_force_as_it_changes() {
    let lab = lab();
    lab.write("own.txt", "plain<3");
    lab.write("other.txt", "plain!=2");
    lab.ok("hook pip --python env");
    lab.ok("hook pip torch@2.6 --python env");
    let rows =
        [("[global]\nconstraint = own.txt", "plain-2"), ("[install]\nconstraint = own.txt other.txt", "plain-1")];
    for (conf, plain) in rows {
        lab.write("env/pip.conf", conf);
        assert_eq!(pip_takes(&lab, "torch plain"), format!("{plain} torch-2.6.0"));
    }
}

#[test]
fn caps_follow_what_mlpkg_installs_and_removes() {
    let lab = lab();
    let spec =
        "format = 1\nname = 'demo'\nsummary = ''\nlicence = 'MIT'\n[python]\nimports = ['demo']\ncaps = ['plain<3']";
    lab.write("spec/spec.toml", spec);
    lab.publish(&(Wheel::new("demo", "1").save(&lab, ".") + " --spec spec"));
    lab.ok("hook pip --python env");
    lab.ok("install demo --python env").says("+ plain 2");
    lab.pip("install -U plain");
    assert_eq!(lab.python("import plain; print(plain.VERSION)"), "2");
    lab.ok("uninstall demo --python env");
    assert_eq!(pip_takes(&lab, "-U plain"), "plain-3");
}

#[test]
fn a_host_that_nothing_fits_gets_nothing() {
    let lab = lab();
    lab.mlpkg("hook pip torch --python env --gpu sm75 --driver 470.82").exits(3);
    lab.ok("hook pip --python env --gpu sm75 --driver 470.82");
    lab.command("env/bin/pip").args(["install", "torch"]).exits(1).says("nothing.fits");
    lab.ok("hook pip torch+cpu --python env --gpu sm75 --driver 470.82");
    assert_eq!(pip_takes(&lab, "torch"), "torch-2.16.0");
}

#[test]
fn the_hook_holds_whichever_settings_pip_reads_and_wherever_the_environment_moves() {
    let lab = lab();
    lab.write("own.txt", "plain<3");
    lab.write("elsewhere.conf", "[install]\nconstraint = own.txt\n");
    lab.ok("hook pip --python env");
    fs::rename(lab.path("env"), lab.path("moved")).unwrap();
    for (name, value) in [("PIP_CONSTRAINT", "own.txt"), ("PIP_CONFIG_FILE", "elsewhere.conf")] {
        let mut pip = lab.command("moved/bin/python");
        pip.args(["-m", "pip", "install", "--dry-run", "torch", "plain"]).env(name, value);
        pip.exits(0).says("Would install plain-2 torch-2.7.1");
    }
}

#[test]
fn a_hard_linked_copy_of_an_environment_has_a_hook_of_its_own() {
    let lab = lab();
    lab.ok("hook pip --python env");
    lab.command("cp").args(["-al", "env", "copy"]).exits(0);
    lab.untouched(&mut lab.mlpkg("hook pip torch@2.6 --python copy"), 0);
    assert!(lab.read("copy/mlpkg-constraints.txt").contains("torch>=2.6"));
}

#[test]
fn a_hook_that_pip_does_not_obey_fails_and_leaves_nothing() {
    let lab = lab();
    lab.write(
        lab.site().join("zz.pth"),
        "import sys; sys.meta_path[:] = [one for one in sys.meta_path if isinstance(one, type)]\n",
    );
    lab.untouched(&mut lab.mlpkg("hook pip --python env"), 1).says("pip does not obey the hook");
}

#[test]
fn files_of_the_user_with_the_hooks_names_stay() {
    for name in ["mlpkg-constraints.txt", "mlpkg-hook.json"] {
        let lab = lab();
        lab.write(format!("env/{name}"), "mine");
        lab.untouched(&mut lab.mlpkg("hook pip --python env"), 1).says("mlpkg did not make it");
        lab.untouched(&mut lab.mlpkg("hook pip --python env --remove"), 0);
    }
}

#[test]
fn torchvision_follows_the_torch_that_was_named() {
    let lab = lab();
    lab.ok("hook pip torch@2.6 --python env").says("torchvision 0.21.0");
    lab.ok("hook pip torch+cpu --python env --gpu sm75 --driver 470.82").says("torchvision 0.");
}
