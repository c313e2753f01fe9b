//! `--prefix`, and `paths`.

use std::fs;

use crate::support::{Exits, project::Project};

const NATIVE: &str = r#"
[[native]]
library = ["demo"]
headers = [{ from = ["include"] }]
defines = ["EXTRA=1"]

[[native]]
symbol = "answer"
defines = ["HAS_ANSWER"]

[[native]]
symbol = "!answer"
defines = ["NO_ANSWER"]
"#;
const PROGRAM: &str = "#include <demo.h>\n#include <stdio.h>\n#if !defined(HAS_ANSWER) || defined(NO_ANSWER)\n#error\n#endif\n\
                       int main(void) { printf(\"%d\", answer() + EXTRA); }";

fn project() -> Project {
    let project = Project::new();
    project.lab.write("demo-1.0/include/demo.h", "int answer(void);\n");
    project.pack();
    project.spec(NATIVE);
    project.edit_spec(r#"["cpu", "cuda"]"#, r#"["cpu", "cpu-debug"]"#);
    project
}

/// Compiles a program with the flags of `paths`, and returns what it prints.
#[track_caller]
fn use_from_a_shell(project: &Project, prefix: &str) -> String {
    project.lab.write("flags.sh", project.mlpkg("paths demo --format shell --prefix").arg(prefix).exits(0).stdout);
    project.lab.write("main.c", PROGRAM);
    let script = r#". ./flags.sh && eval "cc main.c $DEMO_CFLAGS $DEMO_LIBS -o main" && ./main"#;
    project.lab.command("sh").args(["-c", script]).exits(0).stdout
}

#[test]
fn a_prefix_serves_a_program_wherever_it_is_moved() {
    let project = project();
    let lab = &project.lab;
    project.ok("install demo --spec spec --prefix env --dry-run").says("Would install demo 1.0+cpu");
    assert!(!lab.path("env").exists());
    project.ok("install demo --spec spec --prefix env").says("load check: passed");
    project.forget();
    lab.untouched(&mut project.mlpkg("install demo --prefix env --offline"), 0).says("already installed");
    assert_eq!(use_from_a_shell(&project, "env"), "43");

    let moved = "it's a, \"新\" `touch ran` #1";
    fs::rename(lab.path("env"), lab.path(moved)).unwrap();
    assert_eq!(use_from_a_shell(&project, moved), "43");
    assert_eq!(project.runs(), 1);
    project.mlpkg("verify --prefix").arg(moved).exits(0);
    project.mlpkg("uninstall demo --prefix").arg(moved).exits(0).says("Removed demo 1.0+cpu");
    assert_eq!(fs::read_dir(lab.path(moved)).unwrap().count(), 0);
}

#[test]
fn release_and_debug_lie_side_by_side() {
    let project = project();
    project.ok("install demo --spec spec --prefix env");
    project.mlpkg("paths demo --prefix env --debug").exits(1).says("demo+cpu-debug");
    project.ok("install demo+debug --spec spec --prefix env");
    assert_eq!(project.ok("list --prefix env --json").json()["packages"].as_array().unwrap().len(), 2);
    for (flag, library) in [("", "env/lib/libdemo.so"), ("--debug", "env/debug/lib/libdemo.so")] {
        let found = project.ok(&format!("paths demo --prefix env --json {flag}")).json();
        assert_eq!(found["libraries"][0], project.lab.path(library).to_str().unwrap());
    }
    project.ok("install demo --spec spec --prefix env --reinstall");
    project.ok("verify --prefix env").says("No faults in 2 packages");
    project.ok("uninstall demo --prefix env");
    assert_eq!(project.lab.files("env"), Vec::<std::path::PathBuf>::new());
}

#[test]
fn files_of_others_are_never_overwritten() {
    let project = project();
    let lab = &project.lab;
    lab.write("env/include/demo.h", "int answer(void);\n");
    lab.untouched(&mut project.mlpkg("install demo --spec spec --prefix env"), 3)
        .says("include/demo.h was not put there by mlpkg");
    fs::rename(lab.path("env/include/demo.h"), lab.path("env/include/mine.h")).unwrap();
    project.ok("install demo --spec spec --prefix env");

    lab.write("demo-1.0/include/demo.h", "long answer(void);\n");
    project.pack();
    project.spec(NATIVE);
    project.edit_spec(r#"name = "demo""#, r#"name = "other""#);
    lab.untouched(&mut project.mlpkg("install other --spec spec --prefix env"), 3)
        .says("include/demo.h belongs to demo 1.0+cpu");
    project.ok("uninstall demo --prefix env");
    assert_eq!(lab.files("env"), [lab.path("env/include/mine.h")]);
}

#[test]
fn damage_is_found_and_mended() {
    let project = project();
    project.ok("install demo --spec spec --prefix env");
    project.lab.write("env/include/demo.h", "int answer(long);\n");
    fs::remove_file(project.lab.path("env/lib/libhelper.so")).unwrap();
    let faults = project.mlpkg("verify --prefix env --json").exits(1).json();
    let kinds: Vec<_> =
        faults["faults"].as_array().unwrap().iter().map(|fault| fault["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["changed-file", "missing-file", "missing-library"]);
    project.ok("install demo --spec spec --prefix env").says("Installed demo");
    project.ok("verify --prefix env");
}

#[test]
fn one_failed_target_leaves_all_as_they_were() {
    let project = project();
    project.lab.write("spec/smoke.py", "raise SystemExit('no good')");
    project.edit_spec("imports =", "smoke-test = 'smoke.py'\nimports =");
    project.install_creating("demo --prefix new/sdk").exits(1).says("no good");
    assert!(!project.lab.path("new").exists() && !project.lab.path("env").exists());

    project.lab.write("spec/smoke.py", "");
    project.install("demo").exits(0);
    let both = project.install("demo --prefix sdk --json").exits(0).json();
    let state = |index: usize| {
        (both["packages"][index]["target"].clone(), both["packages"][index]["already_installed"].clone())
    };
    assert_eq!([state(0), state(1)], [("python".into(), true.into()), ("prefix".into(), false.into())]);
    assert_eq!(project.ok("install demo --python env --prefix sdk --offline --json").json()["changed"], false);
    let ran = project.ok("paths demo --python env");
    project.lab.paste(ran.says("demo/libdemo.so").says("has no headers here"), "mlpkg install");
    project.lab.paste(&project.mlpkg("uninstall absent --prefix sdk").exits(1), "mlpkg list");
    project.mlpkg("paths demo --python env --prefix sdk").exits(2);
}

#[test]
fn a_library_that_does_not_load_is_not_installed() {
    let project = project();
    project.lab.write("demo-1.0/helper.c", "#include <stdlib.h>\nint helper(void) { return 0; }\n__attribute__((constructor)) static void f(void) { abort(); }");
    project.pack();
    project.spec(NATIVE);
    project.mlpkg("install demo --spec spec --prefix env").exits(1).says("failed its load check").says("SIGABRT");
    assert!(!project.lab.path("env").exists());
}

#[test]
fn a_target_that_cannot_work_is_refused_before_any_build() {
    let project = project();
    project.mlpkg("install demo --spec spec --prefix host.json").exits(2).says("is a file");
    project.install_creating("demo --prefix ./env/").exits(2).says("two kinds of environment");
    project.mlpkg("install demo --spec spec --r-lib env").env("PATH", "").exits(1).says("no Rscript on PATH");
    project.mlpkg("list --prefix absent").exits(1).says("there is no folder");
    project.edit_spec("EXTRA=1", "A=$(touch ran)");
    project.mlpkg("install demo --spec spec --prefix env").exits(2).says("is not one word").says("line ");
    project.spec("");
    project.mlpkg("install demo --spec spec --prefix env").exits(3).says("no C or C++ library");
    assert_eq!(project.runs(), 0);
}

#[test]
fn a_tree_built_for_windows_is_refused_on_linux() {
    let project = project();
    project.edit_spec(r#""libdemo.so""#, r#""Release/demo.dll""#);
    project.lab.write("demo-1.0/Release/demo.dll", "MZ");
    project.mlpkg("install demo --spec spec --from demo-1.0 --prefix env").exits(3).says("built for Windows");
}
