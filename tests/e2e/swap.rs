//! Variants that own the same folder, whoever installed the first.

use crate::support::{Exits, Lab, wheel::Wheel};

const SWAP: &str = "install demo+cu115 --python env";

fn lab(with_pip: bool) -> Lab {
    let lab = Lab::new();
    lab.venv(with_pip);
    let wheels =
        [Wheel::new("demo", "1").file("demo/cpu.py", ""), Wheel::new("demo_cu115", "1").file("demo/gpu.py", "")];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab
}

#[track_caller]
fn assert_only_the_new_one(lab: &Lab) {
    let site = lab.site();
    let files = lab.files("env");
    let files =
        files.iter().filter_map(|path| path.strip_prefix(&site).ok()?.to_str()).filter(|path| path.starts_with("demo"));
    assert_eq!(
        files
            .filter(|path| !path.starts_with("demo_cu115-1.dist-info/") && !path.ends_with(".pyc"))
            .collect::<Vec<_>>(),
        ["demo/__init__.py", "demo/gpu.py"]
    );
    assert!(!lab.files("env").iter().any(|path| path.to_str().unwrap().contains("__pycache__/cpu.")));
    lab.python("import demo.gpu");
}

#[test]
fn over_mlpkgs_own_install_and_back() {
    let lab = lab(false);
    lab.ok("install demo --python env");
    let before = lab.snapshot();
    lab.python("import demo.cpu");
    lab.ok(SWAP);
    assert_only_the_new_one(&lab);
    lab.mlpkg("install demo+cpu --python env").exits(0);
    assert!(lab.site().join("demo/cpu.py").exists() && !lab.site().join("demo/gpu.py").exists());
    assert_eq!(lab.snapshot(), before);
}

#[test]
fn over_pips_install_even_of_two_variants_at_once() {
    let lab = lab(true);
    let others = [Wheel::new("demo_mkl", "0.9").file("demo/mkl.py", ""), Wheel::new("user", "1").requires("demo")];
    lab.pip(&format!("install demo-1-py3-none-any.whl {}", others.map(|wheel| wheel.save(&lab, ".")).join(" ")));
    lab.untouched(&mut lab.mlpkg("uninstall demo --python env"), 1).says("not installed by mlpkg");
    lab.ok(SWAP)
        .says("- demo 1")
        .says("- demo-mkl 0.9")
        .says("user asks for demo, which is now installed as demo-cu115");
    assert_only_the_new_one(&lab);
}

#[test]
fn over_each_kind_of_egg() {
    let info = "Metadata-Version: 1.1\nName: demo\nVersion: 0.9\n";
    let kinds: [&[(&str, &str)]; 4] = [
        &[("demo-0.9-py3.egg/EGG-INFO/PKG-INFO", info), ("demo-0.9-py3.egg/demo/__init__.py", "")],
        &[("demo-0.9-py3.egg", "zipped")],
        &[
            ("demo-0.9.egg-info/PKG-INFO", info),
            ("demo-0.9.egg-info/installed-files.txt", "../demo/old.py\n./\n"),
            ("demo/old.py", ""),
        ],
        &[("demo.egg-link", "./demo-0.9-py3.egg\n.")],
    ];
    for files in kinds {
        let lab = lab(false);
        let site = lab.site();
        for (path, contents) in files {
            lab.write(site.join(path), contents);
        }
        lab.write(site.join("easy-install.pth"), "./other.egg\n./demo-0.9-py3.egg\n");
        lab.ok(SWAP).says("- demo 0");
        assert_only_the_new_one(&lab);
        if !files[0].0.contains("egg-info") {
            assert_eq!(std::fs::read_to_string(site.join("easy-install.pth")).unwrap(), "./other.egg\n");
        }
    }
}

#[test]
fn a_copy_that_shadows_the_install_is_reported() {
    let lab = lab(false);
    lab.write("checkout/demo/__init__.py", "raise ImportError");
    lab.mlpkg(SWAP)
        .env("PYTHONPATH", "checkout")
        .exits(0)
        .says("shadows this install")
        .says("checkout/demo/__init__.py");
    lab.mlpkg("verify --python env").env("PYTHONPATH", "checkout").exits(1).says("shadows");
    assert!(!lab.ok(SWAP).stderr.contains("shadows"));
}

#[test]
fn files_of_conda_or_of_an_unrelated_package_are_not_replaced() {
    let lab = lab(false);
    lab.ok("install demo --python env");
    let owned = lab.site().join("demo/cpu.py");
    lab.write(
        "env/conda-meta/py-demo-1-0.json",
        serde_json::json!({"name": "py-demo", "files": [owned.strip_prefix(lab.path("env")).unwrap()]}).to_string(),
    );
    lab.untouched(&mut lab.mlpkg(SWAP), 3).says("belongs to the conda package py-demo").says("--create");

    lab.publish(&Wheel::new("rude", "1").file("demo/cpu.py", "mine = True").save(&lab, "."));
    lab.untouched(&mut lab.mlpkg("install rude --python env"), 3).says("belongs to demo 1");
}
