//! An add-on is tied to the build of the framework that it was compiled against.

use crate::support::{Exits, project::Project, wheel::Wheel};

/// The build imports `base`, and leaves its version in `demo.AGAINST`.
const IMPORT_BASE: &str = r#"
[[build]]
framework = "base"
steps = [{ driver = "run", command = [
    "{python}", "-c", "import base; open('demo/__init__.py', 'a').write('AGAINST = %r' % base.VERSION)",
] }]
"#;

#[test]
fn a_pair_is_rebuilt_or_refused_and_never_mismatched() {
    let project = Project::new();
    let lab = &project.lab;
    project.lab.write("demo-1.0/demo/for_base/__init__.py", "import base");
    project.pack();
    project.spec(IMPORT_BASE);
    project.edit_spec(r#"imports = ["demo"]"#, r#"imports = ["demo.for_base"]"#);
    let wheels = ["1+cpu", "1+cpu.debug"].map(|version| Wheel::new("base", version).save(lab, "."));
    lab.publish(&format!("spec {}", wheels.join(" ")));
    let pair = || lab.python("import base, demo; print(base.VERSION, demo.AGAINST)");

    let ran = project.ok("install demo --python env --create");
    assert!(!ran.says("Installed base 1+cpu").stderr.contains("warning"), "{}", ran.stderr);
    assert_eq!(pair(), "1+cpu 1+cpu");
    let refusal = lab.untouched(&mut project.mlpkg("install base+debug --python env"), 3);
    lab.untouched(&mut project.mlpkg("install base+debug --python env --no-deps"), 3).says("compiled against base");
    lab.untouched(&mut project.mlpkg("install demo base+debug --python env --build never"), 3);
    lab.paste(&refusal, "mlpkg install base+debug --python new-env");
    project.ok(&refusal.offers("mlpkg install base@1+cpu-debug demo")["mlpkg ".len()..]);
    assert_eq!((pair().as_str(), project.runs()), ("1+cpu.debug 1+cpu.debug", 2));

    // pip knows nothing of the tie, and `verify` finds what it did.
    lab.pip(&format!("install --force-reinstall {}", wheels[0]));
    project.mlpkg("verify --python env").exits(1).says("compiled against base");
}

#[test]
fn a_registry_holds_one_binary_for_each_build_of_the_framework() {
    let project = Project::new();
    let lab = &project.lab;
    project.spec(IMPORT_BASE);
    let wheels = ["1", "2"].map(|version| Wheel::new("base", version).save(lab, "."));
    lab.publish(&format!("spec {}", wheels.join(" ")));
    for version in ["1", "2"] {
        let written = project.ok(&format!("build demo --against base@{version} --out {version} --json")).json();
        lab.publish(written["file"].as_str().unwrap());
    }
    project.forget();
    for version in ["1", "2"] {
        project.ok(&format!("install base@{version} demo --python env --create --build never"));
        assert_eq!(lab.python("import demo; print(demo.AGAINST)"), version);
    }
}
