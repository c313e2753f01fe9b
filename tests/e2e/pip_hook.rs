//! `hook pip`, with real pip on empty wheels that have the names and versions of the catalog's.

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
fn the_users_own_constraint_stays_in_force_and_comes_back_byte_for_byte() {
    let lab = lab();
    lab.write("own.txt", "plain<3");
    lab.write("other.txt", "plain!=2");
    let rows = [
        ("[global]\r\n# caf\u{e9}\r\nconstraint = own.txt", "plain-2"),
        ("  [global]\n  constraint = own.txt\n", "plain-2"),
        ("[install]\n  Constraint:\n    own.txt\n\n    other.txt\n  compile = no\n[list]\nformat = freeze", "plain-1"),
        ("[install]", "plain-3"),
        ("", "plain-3"),
    ];
    for (conf, plain) in rows {
        lab.write("env/pip.conf", conf);
        lab.ok("hook pip --python env");
        lab.ok("hook pip torch@2.6 --python env");
        assert_eq!(pip_takes(&lab, "torch plain"), format!("{plain} torch-2.6.0"), "{}", lab.read("env/pip.conf"));
        lab.ok("hook pip --python env --remove");
        assert_eq!(lab.read("env/pip.conf"), conf);
    }
    lab.mlpkg("hook pip --python env").env("PIP_CONSTRAINT", "own.txt").exits(0).says("outranks the hook");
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
fn a_project_keeps_its_settings_for_uv() {
    let lab = lab();
    let rows = [
        ("pyproject.toml", "[project]\nname = 'a'"),
        ("pyproject.toml", "\u{feff}[tool.uv] # mine\r\npackage = false\r\n"),
        ("pyproject.toml", "[tool.uv]\nconstraint-dependencies = ['plain<3']\n"),
        ("pyproject.toml", "[tool.uv.sources]\n"),
        ("uv.toml", "[pip]\nstrict = true\n"),
    ];
    for (position, (file, text)) in rows.into_iter().enumerate() {
        let file = format!("{position}/{file}");
        lab.write(&file, text);
        lab.ok(&format!("hook pip --project {position}"));
        assert!(lab.read(&file).contains("torch<=2.7.1"));
        lab.ok(&format!("hook pip --project {position} --remove"));
        assert_eq!((lab.read(&file).as_str(), lab.files(&position.to_string()).len()), (text, 1));
    }
    lab.write("inline/pyproject.toml", "tool = { uv = { package = false } }\n");
    lab.mlpkg("hook pip --project inline").exits(1).says("[tool.uv]");
}

#[test]
fn settings_made_after_the_hook_outlive_it() {
    let lab = lab();
    lab.ok("hook pip --python env");
    lab.write("env/pip.conf", lab.read("env/pip.conf") + "compile = no\n");
    lab.ok("hook pip --python env --remove");
    assert_eq!(lab.read("env/pip.conf"), "[install]\ncompile = no\n");

    lab.ok("hook pip --python env");
    lab.pip("config --site set list.format freeze");
    lab.ok("hook pip --python env --remove");
    assert_eq!(pip_takes(&lab, "torch"), "torch-2.16.0");

    lab.write("app/uv.toml", "");
    lab.ok("hook pip --project app");
    lab.write("app/uv.toml", lab.read("app/uv.toml").replace("\n]", "\n    'plain<3',\n]"));
    lab.ok("hook pip --project app");
    lab.ok("hook pip --project app --remove");
    assert_eq!(lab.read("app/uv.toml"), "constraint-dependencies = [\n    'plain<3',\n]\n");
}

#[test]
fn torchvision_follows_the_torch_that_was_named() {
    let lab = lab();
    lab.ok("hook pip torch@2.6 --python env").says("torchvision 0.21.0");
    lab.ok("hook pip torch+cpu --python env --gpu sm75 --driver 470.82").says("torchvision 0.");
}
