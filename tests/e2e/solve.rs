//! Which set a request comes to. The host has an sm_61 GPU.

use insta::assert_snapshot;

use crate::support::{
    Exits, Lab, Ran,
    source::Source,
    universe::check_universes,
    wheel::{Wheel, publish_core_and_vision},
};

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("host.json", r#"{"gpus": [61], "driver": "570", "glibc": "2.31"}"#);
    lab.venv(false);
    publish_core_and_vision(&lab);
    let of_registry = [
        Wheel::new("base", "1").extra("gpu", "plugin"),
        Wheel::new("base", "2"),
        Wheel::new("a", "1").requires("base==1"),
        Wheel::new("a", "2").requires("base==2"),
        Wheel::new("b", "1").requires("base==1"),
        Wheel::new("app", "1").requires("base[gpu]==1"),
        Wheel::new("fw", "2.5.1+cpu"),
        Wheel::new("fw", "2.5.1+rocm6.3"),
        Wheel::new("fwvision", "0.20.1+cpu").requires("fw==2.5.1+cpu"),
        Wheel::new("attn", "1+torch2.6"),
        Wheel::new("attn", "1+torch2.7"),
        Wheel::new("dask_cuda", "9").requires("dask").file("dask/__init__.py", "VERSION = '1'\n"),
    ];
    lab.publish(&of_registry.map(|wheel| wheel.save(&lab, "built")).join(" "));
    let of_index = [
        Wheel::new("plugin", "1"),
        Wheel::new("dask", "1"),
        Wheel::new("plain", "1"),
        Wheel::new("plain", "2").extra("more", "plugin"),
        Wheel::new("plain", "3rc1"),
        Wheel::new("server", "1").requires("core==1"),
        Wheel::new("server", "2").requires("core==2"),
        Wheel::new("client", "1").requires("server>=2"),
        Wheel::new("cautious", "1").requires("plain<2"),
        Wheel::new("user", "1").requires("base"),
        Wheel::new("tagged", "1").tag("py2.py3-none-manylinux_2_99_x86_64.manylinux2014_x86_64.manylinux2014_aarch64"),
        // Strangers' files under the registry's names.
        Wheel::new("base", "1.5"),
        Wheel::new("base", "9"),
        Wheel::new("core", "2"),
    ];
    for wheel in of_index {
        wheel.save(&lab, "pypi");
    }
    lab
}

/// Each row has the commands that run first in an empty environment, the last command, and what is installed after it.
fn check_rows(rows: &[(&[&str], &str, &str)]) {
    let lab = lab();
    for (earlier, last, expected) in rows {
        for line in earlier.iter().chain([last]) {
            lab.ok(&format!("install {line} --python env"));
        }
        assert_eq!(lab.installed().join(" "), *expected, "{earlier:?}, then {last}");
        std::fs::remove_dir_all(lab.site()).unwrap();
        lab.venv(false);
    }
}

#[test]
fn requests_come_to_these_sets() {
    check_rows(&[
        (&[], "a b", "a-1 b-1 base-1"),
        (&[], "b a", "a-1 b-1 base-1"),
        (&[], "base b", "b-1 base-1"),
        (&[], "app", "app-1 base-1 plugin-1"),
        (&[], "base[gpu]<2", "base-1 plugin-1"),
        (&[], "server", "core-1+cu126 server-1"),
        (&[], "server core+cpu", "core-2+cpu server-2"),
        (&[], "user", "base-2 user-1"),
        (&[], "plain<2", "plain-1"),
        (&[], "plain@1", "plain-1"),
        (&[], "Plain[more] absent;os_name=='none'", "plain-2 plugin-1"),
        (&[], "plain --pre", "plain-3rc1"),
        (&[], "server --no-deps", "server-2"),
        (&[], "tagged", "tagged-1"),
    ]);
}

#[test]
fn local_versions_and_names_stay_apart() {
    check_rows(&[
        (&[], "fw fwvision", "fw-2.5.1+cpu fwvision-0.20.1+cpu"),
        (&[], "fw==2.5.1+rocm6.3", "fw-2.5.1+rocm6.3"),
        (&[], "attn==1+torch2.6", "attn-1+torch2.6"),
        (&[], "attn==1+torch2.7", "attn-1+torch2.7"),
        (&[], "dask", "dask-1"),
    ]);
}

#[test]
fn what_is_installed_stays_if_it_suits_and_else_gives_way() {
    check_rows(&[
        (&["plain<2"], "plain", "plain-1"),
        (&["plain<2"], "-U plain", "plain-2"),
        (&["cautious"], "-U plain", "cautious-1 plain-1"),
        (&["base@1"], "user", "base-1 user-1"),
        (&["a"], "a b", "a-1 b-1 base-1"),
        (&["a@1"], "a@2", "a-2 base-2"),
        (&["b"], "a", "a-1 b-1 base-1"),
        (&["b"], "-U base", "b-1 base-1"),
    ]);
}

fn start_with(lab: &Lab, requests: &str, by_pip: bool) {
    std::fs::remove_dir_all(lab.path("env")).unwrap();
    lab.venv(true);
    if by_pip {
        lab.pip(&format!("install {requests}"));
    } else {
        lab.ok(&format!("install {requests} --python env"));
    }
}

#[test]
fn a_dependency_that_nothing_needs_any_more_leaves_only_if_it_would_break() {
    let lab = lab();
    let with_modules = |wheel: Wheel, version| {
        ["a", "b", "c"]
            .iter()
            .fold(wheel, |wheel, name| wheel.file(&format!("flow/{name}.py"), format!("V = {version}")))
    };
    let of_index = [
        Wheel::new("proto", "1"),
        Wheel::new("proto", "2"),
        Wheel::new("ui", "1").requires("proto"),
        Wheel::new("ui", "2").requires("proto==1"),
        Wheel::new("ui", "3").requires("proto==2").requires("theme").requires("plain"),
        Wheel::new("theme", "1").requires("bridge"),
        Wheel::new("bridge", "1").requires("proto==2"),
        Wheel::new("viewer", "1").extra("pretty", "theme"),
        Wheel::new("board", "1").requires("theme"),
        Wheel::new("chat", "1").requires("proto").extra("pretty", "theme"),
        Wheel::new("chat", "2").requires("proto==1").extra("pretty", "theme"),
        Wheel::new("chat", "3").requires("proto==2").extra("pretty", "theme"),
        with_modules(Wheel::new("flow", "1"), 1),
        with_modules(Wheel::new("flow", "2"), 2).requires("flow-tracing==2"),
        with_modules(Wheel::new("flow_tracing", "2"), 2),
    ];
    for wheel in of_index {
        wheel.save(&lab, "pypi");
    }
    let rows = [
        ("ui", "ui<3", "plain-2 proto-1 ui-2"),
        ("ui theme", "ui<3", "bridge-1 plain-2 proto-2 theme-1 ui-1"),
        ("ui viewer[pretty]", "ui<3", "bridge-1 plain-2 proto-2 theme-1 ui-1 viewer-1"),
        ("ui board", "ui<3", "board-1 bridge-1 plain-2 proto-2 theme-1 ui-1"),
        ("chat[pretty]", "chat<3", "bridge-1 chat-1 proto-2 theme-1"),
        ("flow", "flow<2", "flow-1"),
    ];
    for (first, then, expected) in rows {
        for by_pip in [false, true] {
            start_with(&lab, first, by_pip);
            lab.ok(&format!("install {then} --python env"));
            assert_eq!(lab.installed().join(" "), expected, "{first}, by pip: {by_pip}");
            lab.pip("check");
        }
    }
    assert_eq!(lab.python("import flow.a; print(flow.a.V)"), "1");

    // With nothing to install, and beside a change.
    for naming in ["theme", "theme dask"] {
        start_with(&lab, "ui", false);
        lab.ok("install ui<3 --python env --dry-run").says("so they go: bridge, theme");
        lab.untouched(&mut lab.mlpkg("install theme --python env --dry-run"), 0);
        lab.ok(&format!("install {naming} --python env"));
        lab.untouched(&mut lab.mlpkg(&format!("install {naming} --python env")), 0);
        lab.ok("verify --python env");
        lab.ok("install ui<3 --python env").says("bridge 1 in the environment needs proto==2");
        lab.pip("uninstall --yes theme");
        assert!(!lab.site().join("theme-1.dist-info").exists());
    }
}

#[test]
fn a_build_that_fails_after_a_step_back_says_what_led_to_it() {
    let lab = lab();
    Wheel::new("models", "1").requires("ancient").save(&lab, "pypi");
    Wheel::new("models", "2").requires("plain>=2").save(&lab, "pypi");
    Source::new("ancient", "1").save(&lab, "ancient-1");
    // From this version on uv takes the metadata as it stands, and builds only to install.
    lab.write("ancient-1/PKG-INFO", "Metadata-Version: 2.2\nName: ancient\nVersion: 1\n");
    lab.write("ancient-1/backend.py", "raise SystemExit('too old')");
    lab.command("tar").args(["-czf", "pypi/ancient-1.tar.gz", "ancient-1"]).exits(0);
    lab.ok("install cautious --python env");
    let failed = lab.untouched(&mut lab.mlpkg("install models --python env"), 1);
    failed.says("too old").says("cautious 1 in the environment needs plain<2");
}

/// Both streams, without what differs between machines.
fn shown(lab: &Lab, ran: &Ran) -> String {
    let python = lab.python("import platform; print(platform.python_version())");
    let text = format!("{}--- stderr\n{}", ran.stdout, ran.stderr);
    text.replace(lab.path("").to_str().unwrap(), "").replace(&python, "3.x").replace(std::env::consts::ARCH, "ARCH")
}

#[test]
fn messages_say_what_led_there() {
    let lab = lab();
    lab.ok("install cautious --python env");
    let rows = [
        ("held_back", "server", 0),
        ("held_back_by_a_request", "a b", 0),
        ("dependency_does_not_fit", "client", 3),
        ("requests_conflict", "a@2 b", 3),
        ("would_break_an_installed_package", "plain>=2", 3),
        ("unknown_name", "absent", 3),
    ];
    for (name, requests, code) in rows {
        let ran = lab.untouched(&mut lab.mlpkg(&format!("install {requests} --python env --dry-run")), code);
        assert_snapshot!(name, shown(&lab, &ran));
        if ran.stderr.contains("shows how each build fares") {
            lab.paste(&ran, "mlpkg resolve");
        }
    }
}

#[test]
fn a_dry_run_for_a_new_environment_gives_the_real_answer() {
    let lab = lab();
    lab.mlpkg("install plain==999 --python new --create --dry-run").exits(3).says("plain==999");
    lab.ok("install server --python new --create --dry-run").says("core 1+cu126").says("+ server 1");
    assert!(!lab.path("new").exists());
}

#[test]
fn a_new_environment_has_a_pip_that_works() {
    let lab = lab();
    std::fs::remove_dir_all(lab.path("env")).unwrap();
    lab.ok("install server --python env --create");
    lab.command("env/bin/pip").arg("check").exits(0);
}

#[test]
fn lock_and_mirror_say_what_was_held_back() {
    let lab = lab();
    lab.write("mlpkg.toml", "packages = ['server']");
    lab.ok("lock").says("server 1: 2 is newer").says("no kernels for sm_61");
    lab.ok("mirror usb server --host host.json --keys site").says("server 1: 2 is newer");
}

#[test]
fn the_log_names_each_program_that_is_run() {
    let lab = lab();
    let line = "install plain --python env --dry-run";
    assert!(!lab.ok(line).stderr.contains("pip compile"));
    assert_eq!(lab.ok(&format!("{line} -v")).says("pip compile").stdout, lab.ok(line).stdout);
    lab.mlpkg(line).env("MLPKG_LOG", "debug").exits(0).says("pip compile");
    lab.mlpkg(line).env("MLPKG_LOG", "loud").exits(2).says("MLPKG_LOG");
}

#[test]
fn install_lock_and_mirror_find_the_same_set_wherever_there_is_one() {
    check_universes(7, 10);
}
