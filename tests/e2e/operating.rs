//! `registry yank`, `remove`, `list`, `gc` and `check`, and site-wide settings.

use std::fs;

use crate::{
    registry::{INSTALL, flip_a_byte, published},
    support::{Exits, Lab, wheel::Wheel},
};

#[test]
fn a_yanked_release_is_passed_over_with_its_reason() {
    let lab = published();
    lab.publish(&Wheel::new("demo", "1.1").save(&lab, "."));
    lab.ok("registry yank reg demo@1.1 --keys keys --reason crashes").says("Yanked demo 1.1+cpu");
    lab.ok("resolve demo").says("demo 1.0+cpu");
    lab.mlpkg("resolve demo@1.1").exits(3).says("[yanked]").says("crashes");
    lab.ok("registry list lab").says("yanked: crashes");
    lab.mlpkg("registry yank reg demo@2 --keys keys").exits(1).says("has no demo@2");
    lab.ok("registry yank reg demo@1.1 --keys keys --undo");
    lab.ok("resolve demo@1.1");
}

#[test]
fn gc_frees_what_was_removed_once_no_reader_can_want_it() {
    let lab = published();
    lab.publish(&Wheel::new("other", "1").save(&lab, "."));
    lab.mlpkg("registry remove reg other").exits(2);
    lab.ok("registry remove reg other --keys keys").says("Removed other 1+cpu");
    lab.mlpkg("resolve other").exits(3);
    assert_eq!(lab.ok("registry list reg --json").json()["contents"].as_array().unwrap().len(), 1);

    let before = lab.files("reg");
    lab.ok("registry gc reg").says("Deleted 0 files");
    lab.ok("registry gc reg --older-than 0s --dry-run").says("Would delete");
    assert_eq!((lab.files("reg"), lab.files("reg/blobs").len()), (before, 4));
    lab.ok("registry gc reg --older-than 0s");
    assert_eq!(lab.files("reg/blobs").len(), 2);
    lab.ok("registry check lab").says("No faults in 1 package and 2 files");
    lab.ok(INSTALL);
}

#[test]
fn check_finds_each_kind_of_damage() {
    let lab = published();
    let fault = |code| lab.mlpkg("registry check lab --json").exits(code).json()["faults"][0]["kind"].clone();
    assert_eq!(lab.ok("registry check reg --root reg/root.json").stderr, "");
    lab.ok("registry check lab --warn-within 100d").says("warning: it expires on");

    flip_a_byte(&lab, "reg/blobs");
    assert_eq!(fault(4), "changed-blob");
    fs::remove_dir_all(lab.path("reg/blobs")).unwrap();
    assert_eq!(fault(1), "missing-blob");
    lab.publish("demo-1.0-py3-none-any.whl");
    lab.write("reg/backup/root.key", "");
    assert_eq!(fault(1), "exposed-key");
    fs::remove_dir_all(lab.path("reg/backup")).unwrap();

    lab.write("reg/root.json", "{}");
    assert_eq!(fault(4), "changed-root");
    lab.mlpkg("registry refresh reg --keys keys --expires 6m").exits(2).says("mo for months");
    lab.ok("registry refresh reg --keys keys --expires 6mo");

    // No client that asks for `demo` reads this role.
    let unused = lab.read("reg/metadata/1.bin-00.json");
    lab.write("reg/metadata/1.bin-00.json", unused.replace("\"expires\":\"2", "\"expires\":\"3"));
    lab.mlpkg("registry check lab").exits(4).says("threshold not met");
    lab.write("reg/metadata/1.bin-00.json", unused);
    lab.ok("registry refresh reg --keys keys --expires 1s");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(fault(4), "expired");
}

#[test]
fn a_change_keeps_a_longer_expiry() {
    let lab = published();
    let long = lab.ok("registry refresh reg --keys keys --expires 2y --json").json()["expires"].as_str().unwrap()[..19]
        .to_owned();
    lab.publish(&format!("{} --json", Wheel::new("demo", "2").save(&lab, "."))).says(&long);
}

#[test]
fn a_site_pins_registries_and_turns_the_rest_off() {
    let lab = Lab::new();
    lab.venv(true);
    Wheel::new("helper", "1").save(&lab, "pypi");
    lab.publish(&Wheel::new("demo", "1").requires("helper").save(&lab, "."));
    let as_user = |user: &str, line: &str| {
        let mut command = lab.mlpkg(line);
        command.env("MLPKG_SYSROOT", lab.path("machine")).env("MLPKG_HOME", lab.path(user));
        command
    };
    lab.write("machine/etc/mlpkg/settings.toml", "format = 1\n# Ask the admins.\ncatalog = false\nupstream = false\n");
    as_user("root", "registry add site reg --root reg/root.json --site").exits(0);
    assert!(lab.read("machine/etc/mlpkg/settings.toml").contains("# Ask the admins."));

    lab.write("user/config/settings.toml", "format = 1\ncatalog = true\nupstream = true\n");
    as_user("user", "registry list").exits(0).says("pinned for every user").says("turns upstream access off");
    as_user("user", "registry remove site").exits(1).says("an administrator");
    as_user("user", "resolve mxnet").exits(3).says("turns the built-in catalog off");
    lab.untouched(&mut as_user("user", INSTALL), 1).says("turns upstream access off");
    lab.ok("mirror reg demo --keys keys");
    as_user("user", INSTALL).exits(0).says("+ helper 1");
}

#[test]
fn gc_spares_what_was_just_in_force_even_after_a_killed_publisher() {
    let lab = published();
    fs::copy(lab.path("reg/metadata/1.snapshot.json"), lab.path("reg/metadata/3.snapshot.json")).unwrap();
    lab.command("touch").args(["-d", "3 days ago"]).args(lab.files("reg")).exits(0);
    lab.ok("registry remove reg demo --keys keys");
    lab.ok("registry gc reg");
    assert_eq!(lab.files("reg/blobs").len(), 2);
}

#[test]
fn a_site_gets_over_a_restored_backup_by_adding_it_again() {
    let lab = published();
    let run = |line: &str, code| lab.mlpkg(line).env("MLPKG_SYSROOT", lab.path("machine")).exits(code);
    let add = "registry add site reg --root reg/root.json --site";
    let old = lab.read("reg/metadata/timestamp.json");
    lab.ok("registry remove lab");
    lab.ok("registry refresh reg --keys keys");
    run(add, 0);
    lab.write("reg/metadata/timestamp.json", old);
    run("resolve demo", 4);
    run("registry remove site --site", 0);
    run(add, 0);
    run("resolve demo", 0);
}

#[test]
fn nothing_that_is_there_is_disowned_or_collected() {
    let lab = published();
    let strays = ["reg/metadata/samples.csv", "reg/targets/labels.json", "reg/blobs/notes/a.txt"];
    for path in &strays {
        lab.write(path, "mine");
    }
    lab.ok("registry gc reg --older-than 0s");
    assert_eq!(strays.map(|path| lab.read(path)), ["mine"; 3]);
    fs::remove_file(lab.path("reg/metadata/timestamp.json")).unwrap();
    for command in ["refresh", "init"] {
        lab.mlpkg(&format!("registry {command} reg --keys keys")).exits(1).says("lacks its metadata/timestamp.json");
    }
}
