//! Layout, dependencies, and the commands on an installed environment.

use std::fs;

use crate::support::{
    Exits, Lab,
    server::{Reply, Server},
    wheel::Wheel,
};

#[test]
fn a_wheel_is_laid_out_so_that_pip_can_check_and_remove_it() {
    let lab = Lab::new();
    let wheel = Wheel::new("demo", "1.0")
        .file("demo/tool.py", "def main():\n    print('entry point')\n")
        .file("demo/a, b.txt", "")
        .file("*.dist-info/entry_points.txt", "[console_scripts]\ndemo-tool = demo.tool:main [extra]\n[other]\nx = y\n")
        .file("*.data/scripts/demo-script", "#!python\nimport demo\nprint(demo.VERSION)\n")
        .file("*.data/data/share/demo.txt", "")
        .file("*.data/headers/demo.h", "");
    lab.publish(&wheel.save(&lab, "."));
    lab.ok("install demo --python env --create").says("Installed demo 1.0+cpu").says("load check: passed");
    assert_eq!(lab.command("env/bin/demo-tool").exits(0).stdout, "entry point\n");
    assert_eq!(lab.command("env/bin/demo-script").exits(0).stdout, "1.0\n");
    assert!(lab.path("env/share/demo.txt").exists());
    assert_eq!(lab.files("env/include").len(), 1);
    assert_eq!(fs::read_to_string(lab.site().join("demo-1.0.dist-info/INSTALLER")).unwrap(), "mlpkg\n");
    lab.pip("check");
    lab.pip("uninstall -y demo");
    assert_eq!(lab.files("env").iter().filter(|path| path.to_string_lossy().contains("demo")).count(), 0);
    assert_eq!(lab.ok("list --python env --json").json()["packages"].as_array().unwrap().len(), 0);
}

#[test]
fn uninstall_restores_the_environment() {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1.0").file("*.data/data/share/a/b", "").save(&lab, "."));
    let before = lab.snapshot();
    lab.mlpkg("install demo").env("VIRTUAL_ENV", lab.path("env")).exits(0);
    lab.python("import demo");
    lab.ok("list --python env/bin/python").says("demo  1.0  cpu  lab");
    lab.untouched(&mut lab.mlpkg("uninstall demo absent --python env"), 1).says("absent is not installed");
    lab.ok("uninstall demo --python env");
    assert_eq!(lab.snapshot(), before);
}

#[test]
fn an_installed_build_stays_until_an_upgrade_is_asked_for() {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1.0").file("demo/old.py", "").save(&lab, "."));
    lab.ok("install demo --python env");
    lab.publish(&Wheel::new("demo", "1.1").save(&lab, "."));
    assert_eq!(lab.untouched(&mut lab.mlpkg("install demo --python env --json"), 0).json()["changed"], false);
    lab.untouched(&mut lab.mlpkg("install demo --python env --upgrade --dry-run"), 0).says("Would install demo 1.1");
    lab.ok("install demo --python env --upgrade").says("- demo 1.0");
    assert!(!lab.site().join("demo/old.py").exists());
    lab.untouched(&mut lab.mlpkg("install demo --python env --upgrade"), 0).says("already installed");
    lab.mlpkg("install demo@1.0 demo@1.1 --python env").exits(2);
}

fn with_numpy() -> Lab {
    let lab = Lab::new();
    for version in ["1.22", "1.23", "2.0"] {
        Wheel::new("numpy", version).save(&lab, "pypi");
    }
    lab.write("spec/spec.toml", "format = 1\nname = 'demo'\nsummary = ''\nlicence = 'MIT'\n[python]\nimports = ['demo']\ncaps = ['numpy<1.24']\n");
    lab.publish(&(Wheel::new("demo", "1.0").requires("numpy").save(&lab, ".") + " --spec spec"));
    lab
}

#[test]
fn dependencies_come_under_the_caps() {
    let lab = with_numpy();
    lab.venv(true);
    lab.pip("install numpy");
    lab.ok("install demo --python env").says("- numpy 2.0").says("+ numpy 1.23");
    assert_eq!(lab.python("import numpy; print(numpy.VERSION)"), "1.23");
    let hash = mlpkg_system::files::hash(&lab.path("pypi/numpy-1.23-py3-none-any.whl")).unwrap().0;
    assert_eq!(lab.ok("list --python env --json").json()["dependencies"][0]["sha256"], hash.to_string());

    lab.pip("install --upgrade numpy").says("demo 1.0 requires numpy<1.24");
    lab.mlpkg("verify --python env").exits(1).says("it needs numpy<1.24, and the environment has 2.0");
    lab.ok("install demo --python env").says("already installed").says("+ numpy 1.23");
    lab.ok("verify --python env");
}

#[test]
fn an_environment_without_pip_works_and_can_be_made_again_offline() {
    let lab = with_numpy();
    lab.venv(false);
    lab.ok("install demo --python env").says("+ numpy 1.23");
    fs::remove_dir_all(lab.path("env")).and_then(|()| fs::remove_dir_all(lab.path("pypi"))).unwrap();
    lab.venv(false);
    lab.ok("install demo --python env --offline").says("+ numpy 1.23");
}

#[test]
fn other_packages_requirements_are_upheld() {
    let lab = with_numpy();
    lab.venv(true);
    let [new, old] = [("3.0", "numpy>=2"), ("1.0", "numpy<1.23")]
        .map(|(version, needs)| Wheel::new("pandas", version).requires(needs).save(&lab, "."));
    lab.pip(&format!("install {new}"));
    let refusal = lab.untouched(&mut lab.mlpkg("install demo --python env"), 3);
    refusal.says("it needs numpy<1.24, and pandas 3.0 in the environment needs numpy>=2").says("--create");

    Wheel::new("helper", "1").requires("numpy<2").save(&lab, "pypi");
    lab.publish(&Wheel::new("indirect", "1").requires("helper").save(&lab, "."));
    lab.untouched(&mut lab.mlpkg("install indirect --python env"), 3)
        .says("pandas 3.0 in the environment needs numpy>=2");

    lab.pip(&format!("install --no-deps {old}"));
    lab.pip("uninstall -y numpy");
    lab.ok("install demo --python env").says("+ numpy 1.22");
}

#[test]
fn a_dependency_that_a_registry_lists_is_never_taken_from_pip() {
    let lab = Lab::new();
    lab.venv(false);
    Wheel::new("core", "9").save(&lab, "pypi");
    let wheels =
        [Wheel::new("demo", "1").requires("core>=1"), Wheel::new("core", "1")].map(|wheel| wheel.save(&lab, "."));
    lab.publish(&wheels.join(" "));
    lab.ok("install demo --python env");
    assert_eq!(lab.python("import core; print(core.VERSION)"), "1");
    lab.ok("uninstall core --python env").says("demo still needs core");
}

#[test]
fn no_deps_skips_the_dependencies_and_the_load_check() {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1").requires("absent").file("demo/__init__.py", "import absent").save(&lab, "."));
    let outcome = lab.ok("install demo --python env --no-deps --no-cache --json").json();
    assert_eq!(outcome["packages"][0]["load_check"], "skipped");
    assert!(!lab.path("home/cache").exists());
    lab.untouched(&mut lab.mlpkg("install demo --python env"), 3).says("absent");
}

#[test]
fn verify_finds_changes_and_its_fix_works() {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1").file("demo/a.py", "a = 1").file("demo/b.py", "").save(&lab, "."));
    lab.ok("install demo --python env");
    lab.write(lab.site().join("demo/a.py"), "a = 2");
    fs::remove_file(lab.site().join("demo/b.py")).unwrap();
    let ran = lab.mlpkg("verify --python env --json").exits(1);
    assert_eq!([0, 1].map(|index| ran.json()["faults"][index]["kind"].clone()), ["changed-file", "missing-file"]);
    ran.says("mlpkg install demo@1+cpu --reinstall");
    let said = lab.ok("install demo@1+cpu --reinstall --python env").stdout;
    assert!(said.contains("Installed demo 1") && !said.contains("- demo"), "{said}");
    lab.ok("verify --python env");
}

#[test]
fn create_leaves_other_folders_alone() {
    let lab = Lab::new();
    lab.publish(&Wheel::new("demo", "1").save(&lab, "."));
    lab.write("env/thesis.tex", "");
    lab.untouched(&mut lab.mlpkg("install demo --python env --create"), 1).says("holds other files");
    lab.ok("install demo --python new --create --dry-run").says("Would install");
    lab.mlpkg("install demo@2 --python new --create").exits(3);
    lab.mlpkg("install demo --python new --create --base-python 3.99").exits(1).says("no Python 3.99");
    assert!(!lab.path("new").exists());
}

#[test]
fn a_specs_edits_apply_by_python_version_and_its_mistakes_name_their_line() {
    let lab = Lab::new();
    lab.venv(false);
    let spec = "\u{feff}format = 1\r\nname = 'Demo'\r\nsummary = ''\r\nlicence = 'MIT'\r\n\r\n[python]\r\nimports = ['demo']\r\n\
                [[python.edit]]\r\nfiles = ['demo/__init__.py']\r\nfind = 'VERSION'\r\nreplace = 'EDITED'\r\npython = '>=3'\r\n\
                [[python.edit]]\r\nfiles = ['demo/__init__.py']\r\nfind = 'EDITED'\r\nreplace = 'WRONG'\r\npython = '<3'\r\n";
    let arguments = Wheel::new("demo", "1").save(&lab, ".") + " --spec spec.toml";
    lab.write("spec.toml", spec);
    lab.publish(&arguments);
    lab.ok("install demo --python env");
    assert_eq!(lab.python("import demo; print(demo.EDITED)"), "1");
    lab.ok("verify --python env");
    lab.write("spec.toml", spec.replace("imports", "inports"));
    lab.mlpkg(&format!("registry publish reg {arguments} --keys keys")).exits(2).says("line 7").says("inports");
}

#[test]
fn a_page_in_a_directory_of_links_is_followed_as_pip_does() {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1").requires("numpy").save(&lab, "."));
    fs::create_dir(lab.path("index")).unwrap();
    let wheel = Wheel::new("numpy", "1").save(&lab, "index");
    let server = Server::start(lab.path(""), |_, _| Reply::Normal);
    let hash = mlpkg_system::files::hash(&lab.path(&wheel)).unwrap().0;
    lab.write("pypi/links.html", format!("<a href='{}/{wheel}#sha256={hash}'>wheel</a>", server.url));
    lab.ok("install demo --python env").says("+ numpy 1");
}

#[test]
fn list_calls_only_what_was_not_named_a_dependency() {
    let lab = Lab::new();
    Wheel::new("app", "1").requires("helper").save(&lab, "pypi");
    Wheel::new("helper", "1").save(&lab, "pypi");
    lab.ok("install app --python env --create");
    let listed = lab.ok("list --python env").stdout;
    assert_eq!(Vec::from_iter(listed.split_whitespace()), ["app", "1", "helper", "1", "(dependency)"]);
}
