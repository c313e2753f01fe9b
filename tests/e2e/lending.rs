//! A small file is one environment's hard link at a time, and may be edited there.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    time::{Duration, SystemTime},
};

use crate::support::{Exits, Lab, wheel::Wheel};

const PART: &str = "ANSWER = 1\n";

fn lab() -> Lab {
    let lab = Lab::new();
    let demo = Wheel::new("demo", "1").file("demo/part.py", PART).file("demo/twin.py", PART);
    lab.publish(&demo.file("demo/include/api.h", "int api;").save(&lab, "."));
    lab
}

fn path(lab: &Lab, environment: &str, name: &str) -> PathBuf {
    lab.files(environment).into_iter().find(|path| path.ends_with(name)).unwrap()
}

/// The inodes of the two files that have the same contents.
fn install(lab: &Lab, environment: &str, flags: &str) -> [(u64, u64); 2] {
    lab.venv_in(environment, false);
    let said = lab.ok(&format!("install demo --python {environment} {flags}")).stderr;
    assert_eq!(said.contains("Fetching"), environment == "first", "{said}");
    lab.ok(&format!("verify --python {environment}"));
    ["part.py", "twin.py"].map(|name| {
        let metadata = path(lab, environment, name).metadata().unwrap();
        assert_eq!(metadata.mode() & 0o777, 0o644);
        (metadata.ino(), metadata.nlink())
    })
}

#[test]
fn no_two_places_have_one_file() {
    let lab = lab();
    let [(lent, 2), (_, 1)] = install(&lab, "first", "") else { panic!("the first is no link") };
    for (environment, flags) in [("second", ""), ("third", "--link-mode hardlink")] {
        assert_eq!(install(&lab, environment, flags).map(|(_, names)| names), [1, 1]);
    }
    lab.command("chmod").args(["-R", "a+rwx", "first"]).exits(0);
    fs::remove_dir_all(lab.path("first")).unwrap();
    assert_eq!(install(&lab, "copied", "--link-mode copy").map(|(_, names)| names), [1, 1]);
    assert_eq!(install(&lab, "next", "")[0], (lent, 2));
}

#[test]
fn an_edit_stays_in_its_environment_and_costs_no_download() {
    for is_deleted in [false, true] {
        let lab = lab();
        install(&lab, "first", "");
        let edited = path(&lab, "first", "part.py");
        let before = edited.metadata().unwrap().modified().unwrap();
        fs::write(&edited, "ANSWER = 2\n").unwrap();
        fs::File::open(&edited).unwrap().set_modified(before).unwrap();
        if is_deleted {
            fs::remove_dir_all(lab.path("first")).unwrap();
        }
        install(&lab, "second", "");
        assert_eq!(lab.read(path(&lab, "second", "part.py")), PART);
        assert!(is_deleted || lab.read(&edited) == "ANSWER = 2\n");
    }
}

#[test]
fn one_edited_file_among_many_is_found() {
    let lab = Lab::new();
    let contents = |number: usize| format!("{number}").repeat(100_000);
    let wheel = (0..9)
        .fold(Wheel::new("demo", "1"), |wheel, number| wheel.file(&format!("demo/{number}.txt"), contents(number)));
    lab.publish(&wheel.save(&lab, "."));
    // The edit comes before the files were first hashed together, and after.
    for is_edited in [true, false, true, false] {
        lab.ok("install demo --python env --create");
        let file = path(&lab, "env", "4.txt");
        assert_eq!((lab.read(&file), file.metadata().unwrap().nlink()), (contents(4), 2));
        if is_edited {
            let before = file.metadata().unwrap().modified().unwrap();
            fs::write(&file, contents(5)).unwrap();
            fs::File::open(&file).unwrap().set_modified(before).unwrap();
        }
        fs::remove_dir_all(lab.path("env")).unwrap();
    }
}

#[test]
fn a_damaged_backup_brings_nothing_wrong() {
    let lab = lab();
    install(&lab, "first", "");
    fs::write(path(&lab, "first", "part.py"), "edited").unwrap();
    let backup = lab.files("home/cache/v1/trees").into_iter().find(|path| path.extension().is_none()).unwrap();
    let text = String::from_utf8(fs::read(&backup).unwrap()).unwrap();
    assert!(text.contains(PART));
    fs::write(&backup, text.replace(PART, "ANSWER = 3\n")).unwrap();
    lab.ok("install demo --python second --create").says("Fetching");
    assert_eq!(lab.read(path(&lab, "second", "part.py")), PART);
}

#[test]
fn a_read_only_file_of_the_cache_arrives_writable_and_with_a_time_of_its_own() {
    let lab = lab();
    install(&lab, "first", "");
    fs::remove_dir_all(lab.path("first")).unwrap();
    let sealed = SystemTime::UNIX_EPOCH + Duration::from_secs(1_600_000_000);
    for file in lab.files("home/cache/v1/files") {
        fs::File::open(&file).unwrap().set_modified(sealed).unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o555)).unwrap();
    }
    assert_eq!(install(&lab, "second", "")[0].1, 2);
    assert!(path(&lab, "second", "part.py").metadata().unwrap().modified().unwrap() > sealed);
}

#[test]
fn an_install_with_nothing_to_do_still_sees_what_has_changed() {
    let lab = lab();
    install(&lab, "first", "");
    let again = || lab.ok("install demo --python first --json").json();
    let remove = |name| fs::remove_file(path(&lab, "first", name)).unwrap();
    let empty = |name| fs::write(path(&lab, "first", name), "").unwrap();
    let damages: [&dyn Fn(); 2] = [&|| remove("api.h"), &|| empty("twin.py")];
    for damage in damages {
        // A look is remembered only where the second of the install has passed.
        std::thread::sleep(Duration::from_millis(1100));
        assert_eq!([&again()["changed"], &again()["changed"]], [false, false]);
        damage();
        assert_eq!(again()["changed"], true);
        lab.ok("verify --python first");
    }
    assert_eq!(again()["warnings"], serde_json::json!([]));
    lab.write("elsewhere/demo.py", "");
    let site = path(&lab, "first", "part.py").parent().unwrap().with_file_name("front.pth");
    lab.write(site, format!("import sys; sys.path.insert(0, {:?})", lab.path("elsewhere")));
    assert!(again()["warnings"][0].as_str().unwrap().contains("another copy shadows"));
}

#[test]
fn files_that_were_placed_for_the_last_release_do_not_reach_the_next() {
    let lab = Lab::new();
    let release = |version, files: &[(&str, &str)]| {
        let wheel = files.iter().fold(Wheel::new("demo", version), |wheel, (path, text)| wheel.file(path, text));
        wheel.file("demo/same.py", PART).save(&lab, "pypi");
    };
    let install = |flags: &str| {
        let _ = fs::remove_dir_all(lab.path("env"));
        lab.venv(false);
        lab.ok(&format!("install demo --python env -v {flags}"))
    };
    let contents = || lab.snapshot().into_iter().filter(|(path, _)| !path.ends_with("RECORD")).collect::<Vec<_>>();
    release("1", &[("demo/edited.py", "1"), ("gone/deep/module.py", "2"), ("demo/file", "3"), ("demo/folder/x", "4")]);
    install("");
    install("").says("placed 6 files ahead");
    assert_eq!(path(&lab, "env", "same.py").metadata().unwrap().nlink(), 2);

    release("2", &[("demo/edited.py", "5"), ("demo/file/y", "6"), ("demo/folder", "7")]);
    install("").says("placed 6 files ahead");
    lab.ok("verify --python env");
    assert_eq!(path(&lab, "env", "same.py").metadata().unwrap().nlink(), 2);
    let guessed = contents();
    assert!(!install("--no-cache").stderr.contains("placed 6"));
    assert_eq!(guessed, contents());
}

#[test]
fn files_that_were_placed_ahead_go_with_a_refusal() {
    let lab = Lab::new();
    let wheel = Wheel::new("demo", "1").save(&lab, "pypi");
    lab.venv(false);
    lab.ok("install demo --python env");
    fs::remove_dir_all(lab.path("env")).unwrap();
    fs::remove_file(lab.path(wheel)).unwrap();
    lab.venv(false);
    lab.untouched(&mut lab.mlpkg("install demo --python env -v"), 3).says("placed 1 file ahead");
}
