//! The bytecode that a load check leaves, in its own environment and in later ones.

use std::fs;

use crate::support::{Exits, Lab, wheel::Wheel};

const DEMO: &str = "import single\nfrom . import part\ndef here(): return here.__code__.co_filename\n";

fn lab() -> Lab {
    let lab = Lab::new();
    let demo = Wheel::new("demo", "1").requires("helper").file("demo/__init__.py", DEMO);
    lab.publish(&demo.file("demo/part.py", "ANSWER = 1").file("demo/unused.py", "").save(&lab, "."));
    Wheel::new("helper", "1").file("single.py", "").save(&lab, "pypi");
    lab.venv(false);
    lab
}

/// The modules that `import demo` takes from bytecode.
fn precompiled(lab: &Lab) -> Vec<String> {
    let said = lab.command("env/bin/python").args(["-B", "-v", "-c", "import demo"]).exits(0).stderr;
    let sources = said.lines().filter_map(|line| Some(line.split_once(" matches ")?.1.split_once("site-packages/")?.1));
    sources.map(str::to_owned).collect()
}

#[test]
fn a_first_import_compiles_nothing_that_a_load_check_did() {
    let lab = lab();
    for is_remembered in [false, true] {
        fs::remove_dir_all(lab.path("env")).unwrap();
        lab.venv(false);
        let outcome = lab.ok("install demo --python env --json").json();
        assert_eq!(outcome["packages"][0]["load_check_remembered"], is_remembered);
        assert_eq!(precompiled(&lab), ["demo/__init__.py", "single.py", "demo/part.py"]);
        assert_eq!(
            lab.python("import demo; print(demo.here())"),
            lab.site().join("demo/__init__.py").to_str().unwrap()
        );
    }
    lab.ok("verify --python env");
    lab.ok("uninstall demo helper --python env");
    assert_eq!(fs::read_dir(lab.site()).unwrap().count(), 0);
}

#[test]
fn bytecode_never_outlives_its_source() {
    let lab = lab();
    lab.ok("install demo --python env");
    let newer =
        Wheel::new("demo", "2").file("demo/__init__.py", "from . import part").file("demo/part.py", "ANSWER = 2");
    lab.publish(&newer.save(&lab, "."));
    for version in ["2", "1", "2"] {
        lab.ok(&format!("install demo@{version} --python env"));
        assert_eq!(lab.python("import demo; print(demo.part.ANSWER)"), version);
    }
    lab.write(lab.site().join("demo/part.py"), "ANSWER = 33");
    assert_eq!(lab.python("import demo; print(demo.part.ANSWER)"), "33");
}

#[test]
fn damaged_or_stray_bytecode_stops_no_install() {
    let lab = lab();
    lab.ok("install demo --python env");
    let compiled = Vec::from_iter(lab.files("env").into_iter().filter(|path| path.to_str().unwrap().ends_with(".pyc")));
    let magic = fs::read(&compiled[0]).unwrap()[..4].to_vec();
    lab.ok("uninstall demo helper --python env");
    for path in &compiled {
        lab.write(path, "left by another installer");
    }
    lab.ok("install demo --python env");
    assert!(compiled.iter().all(|path| lab.read(path) == "left by another installer"));

    let mut damaged = 0;
    for path in lab.files("home/cache/v1/files") {
        let mut bytes = fs::read(&path).unwrap();
        if bytes.starts_with(&magic) {
            bytes[16..].fill(0xff);
            fs::remove_file(&path).unwrap();
            fs::write(&path, bytes).unwrap();
            damaged += 1;
        }
    }
    assert_eq!(damaged, 3);
    fs::remove_dir_all(lab.path("env")).unwrap();
    lab.ok("install demo --python env --create");
    assert_eq!(lab.python("import demo; print(demo.part.ANSWER)"), "1");
}

#[test]
fn a_check_that_fails_compiles_nothing_into_the_environment() {
    let lab = lab();
    lab.ok("install helper --python env");
    lab.publish(&Wheel::new("broken", "1").file("broken/__init__.py", "import helper, single, absent").save(&lab, "."));
    lab.untouched(&mut lab.mlpkg("install broken --python env"), 1).says("absent");
}

#[test]
fn a_check_that_looks_a_library_up_is_still_remembered() {
    let lab = lab();
    for (name, code, is_remembered) in [
        ("finder", "import ctypes.util; assert ctypes.util.find_library('c')", true),
        ("runner", "import subprocess; subprocess.run(['true'])", false),
    ] {
        lab.publish(&Wheel::new(name, "1").file(&format!("{name}/__init__.py"), code).save(&lab, "."));
        lab.ok(&format!("install {name} --python first-{name} --create"));
        let second = lab.ok(&format!("install {name} --python second-{name} --create --json")).json();
        assert_eq!(second["packages"][0]["load_check_remembered"], is_remembered, "{name}");
    }
}

#[test]
fn bytecode_that_a_wheel_brings_is_no_fault_once_python_has_run() {
    let lab = lab();
    let tag = lab.python("import sys; print(sys.implementation.cache_tag)");
    Wheel::new("stale", "1").file(&format!("stale/__pycache__/__init__.{tag}.pyc"), "old").save(&lab, "pypi");
    lab.ok("install stale --python env");
    lab.command("env/bin/python").env_remove("PYTHONDONTWRITEBYTECODE").args(["-c", "import stale"]).exits(0);
    lab.ok("verify --python env");
}

#[test]
fn a_check_that_outlives_a_killed_install_is_in_nobodys_way() {
    let lab = lab();
    let code = format!(
        "import os, time\ndef note(name): open(os.path.join({0:?}, name), 'w').close()\nnote('begun')\n\
         while not os.path.exists(os.path.join({0:?}, 'go')): time.sleep(0.01)\n\
         from importlib.machinery import SourceFileLoader as Loader\n\
         Loader('late', '').set_data(__cached__, b'')\nnote('ended')\n",
        lab.path("")
    );
    lab.publish(&Wheel::new("slow", "1").file("slow/__init__.py", code).save(&lab, "."));
    lab.signal_when(&mut lab.mlpkg("install slow --python env"), "KILL", || lab.path("begun").exists());
    lab.ok("verify --python env");
    lab.write("go", "");
    while !lab.path("ended").exists() {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(!lab.path("env/.mlpkg-work").exists());

    lab.write("env/.mlpkg-work/stage/slow/__pycache__/late.pyc", "");
    lab.ok("install demo --python env");
    assert!(!lab.path("env/.mlpkg-work").exists());
}
