//! Many installs on one cache, damage to it, and what it remembers.

use std::{
    fs,
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    thread,
};

use crate::{
    registry::served,
    support::{
        Exits, Lab,
        server::Reply,
        wheel::{Wheel, noise},
    },
};

const AT_ONCE: usize = 16;
const LARGE: usize = 2 << 20;

fn with_library(name: &str) -> Wheel {
    Wheel::new(name, "1").file(&format!("{name}/libdata.so"), noise(LARGE))
}

fn file_in(lab: &Lab, folder: &str, name: &str) -> PathBuf {
    lab.files(folder).into_iter().find(|path| path.ends_with(name)).unwrap()
}

#[test]
fn sixteen_installs_into_many_environments_download_once() {
    let lab = Lab::new();
    lab.publish(&with_library("demo").save(&lab, "."));
    let server = served(&lab, |_, _| Reply::Normal);
    let names = Vec::from_iter((0..AT_ONCE).map(|number| format!("env{number}")));
    for name in &names {
        lab.venv_in(name, false);
    }
    thread::scope(|scope| {
        for name in &names {
            scope.spawn(|| lab.ok(&format!("install demo --python {}", *name)));
        }
    });
    for name in &names {
        lab.ok(&format!("verify --python {name}")).says("No faults in 1 package");
    }
    assert_eq!(server.requests("blobs").len(), 1);
}

#[test]
fn sixteen_installs_into_one_environment_take_turns() {
    let lab = Lab::new();
    let names = Vec::from_iter((0..AT_ONCE / 2).map(|number| format!("demo{number}")));
    let wheels = names.iter().map(|name| with_library(name).requires("shared")).chain([Wheel::new("shared", "1")]);
    lab.publish(&Vec::from_iter(wheels.map(|wheel| wheel.save(&lab, "."))).join(" "));
    thread::scope(|scope| {
        for name in names.iter().chain(&names) {
            scope.spawn(|| lab.ok(&format!("install {} --python env --create", *name)));
        }
    });
    lab.ok("verify --python env").says("No faults in 9 packages");
    assert!(!lab.path("env/.mlpkg-work").exists());
}

/// Changes the first bytes in place, and puts the file's mode and modification time back.
fn edit_unseen(path: &Path) {
    let before = path.metadata().unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
    let mut file = fs::File::options().write(true).open(path).unwrap();
    file.write_all(b"junk").and_then(|()| file.set_modified(before.modified().unwrap())).unwrap();
    fs::set_permissions(path, before.permissions()).unwrap();
}

fn damaged_by(damage: impl Fn(&Lab)) {
    let lab = Lab::new();
    lab.publish(&with_library("demo").save(&lab, "."));
    for name in ["env", "next"] {
        lab.venv_in(name, false);
    }
    lab.ok("install demo --python env");
    damage(&lab);
    lab.ok("install demo --python next");
    lab.ok("verify --python next");
    assert_eq!(fs::read(file_in(&lab, "next", "libdata.so")).unwrap(), noise(LARGE));
    assert_eq!(fs::read_to_string(file_in(&lab, "next", "demo/__init__.py")).unwrap(), "VERSION = \"1\"\n");
}

fn cached(lab: &Lab, is_large: bool) -> impl Iterator<Item = PathBuf> {
    let files = lab.files("home/cache/v1/files").into_iter();
    files.filter(move |path| (path.metadata().unwrap().len() == LARGE as u64) == is_large)
}

#[test]
fn a_damaged_file_is_never_passed_on() {
    damaged_by(|lab| edit_unseen(&file_in(lab, "env", "libdata.so")));
    damaged_by(|lab| cached(lab, true).for_each(|path| edit_unseen(&path)));
    damaged_by(|lab| cached(lab, false).for_each(|path| edit_unseen(&path)));
    damaged_by(|lab| cached(lab, true).for_each(|path| fs::remove_file(path).unwrap()));
    damaged_by(|lab| {
        let notes = lab.files("home/cache").into_iter().filter(|path| path.extension() == Some("json".as_ref()));
        for path in notes {
            fs::write(path, "{\"archive").unwrap();
        }
    });
}

#[test]
fn damage_that_no_metadata_shows_is_not_passed_on() {
    damaged_by(|lab| {
        edit_unseen(&file_in(lab, "env", "libdata.so"));
        fs::remove_dir_all(lab.path("env")).unwrap();
    });
}

#[test]
fn environments_share_a_library_only_on_purpose() {
    let lab = Lab::new();
    lab.publish(&with_library("demo").save(&lab, "."));
    let library = |name: &str| file_in(&lab, name, "libdata.so").metadata().unwrap();
    let install = |name: &str, flags: &str| {
        lab.venv_in(name, false);
        lab.ok(&format!("install demo --python {name} {flags}"));
        library(name)
    };
    assert_eq!(install("copy", "--link-mode copy").nlink(), 1);
    assert_ne!(install("first", "").ino(), install("second", "").ino());
    assert_eq!(
        install("shared", "--link-mode HardLink").ino(),
        cached(&lab, true).next().unwrap().metadata().unwrap().ino()
    );
    assert_eq!(library("first").nlink(), 1);
    lab.write(
        "home/config/settings.toml",
        format!("link-mode = 'hardlink'\n{}", lab.read("home/config/settings.toml")),
    );
    assert_eq!(install("by-setting", "").ino(), library("shared").ino());

    // Nor does a later install undo what was done to a linked file.
    lab.command("chmod").args(["-R", "ug+w", "shared"]).exits(0);
    let mode = library("shared").mode();
    assert_eq!((install("last", "--link-mode auto").nlink(), library("shared").mode()), (1, mode));
    lab.mlpkg("install demo --python last --link-mode clone").exits(2).says("auto, hardlink and copy");
}

#[test]
fn reinstall_ends_the_sharing_of_a_dependencys_library() {
    let lab = Lab::new();
    with_library("helper").save(&lab, "pypi");
    lab.publish(&Wheel::new("demo", "1").requires("helper").save(&lab, "."));
    for name in ["first", "second"] {
        lab.venv_in(name, false);
        lab.ok(&format!("install demo --python {name} --link-mode hardlink"));
    }
    let links = || file_in(&lab, "first", "libdata.so").metadata().unwrap().nlink();
    lab.ok("install --reinstall --python first --link-mode hardlink");
    assert_eq!(links(), 3);
    lab.ok("install --reinstall --python first");
    assert_eq!(links(), 1);
    lab.ok("verify --python first");

    // A link that is one environment's alone is no sharing.
    lab.ok("cache clean");
    lab.ok("install demo --python third --create");
    assert_eq!(lab.ok("install --reinstall --python third --json").json()["changed"], false);
}

#[test]
fn a_cache_that_others_can_write_gets_nothing_past_the_signatures() {
    for (flags, opened) in [("-R", "home/cache"), ("-c", "home/cache/v1/trees"), ("-c", "home/cache/v1")] {
        damaged_by(|lab| {
            let [right, evil] = ["VERSION = \"1\"\n", "VERSION = \"X\"\n"];
            let [old, new] = [right, evil].map(|text| mlpkg_index::Sha256::of(text).to_string());
            lab.write(format!("home/cache/v1/files/{}/{new}", &new[..2]), evil);
            let tree = lab.files("home/cache/v1/trees").remove(0);
            assert!(lab.read(&tree).contains(&old));
            lab.write(&tree, lab.read(&tree).replace(&old, &new));
            lab.command("chmod").args([flags, "a+rwX", opened]).exits(0);
        });
    }
}

#[test]
fn the_cache_is_private_under_any_umask() {
    let lab = Lab::new();
    lab.publish(&with_library("demo").save(&lab, "."));
    for name in ["first", "second"] {
        lab.venv_in(name, false);
        let script = format!("umask 000 && \"$0\" install demo --python {name}");
        let said = lab.command("sh").args(["-c", &script, env!("CARGO_BIN_EXE_mlpkg")]).exits(0).stderr;
        assert_eq!((said.contains("Fetching"), said.contains("warning")), (name == "first", false), "{said}");
    }
    let mode = |path: &str| lab.path(path).metadata().unwrap().mode() & 0o7777;
    assert_eq!([mode("home/cache"), mode("home/cache/v1")], [0o1777, 0o700]);
}

#[test]
fn a_load_check_is_remembered_until_something_that_it_rests_on_changes() {
    let lab = Lab::new();
    lab.write("outside/setting.py", "OK = True\n");
    let code = format!(
        "import sys\nopen({:?}, 'a').write('x')\nsys.path.append({:?})\nimport setting\nassert setting.OK\n",
        lab.path("runs").to_str().unwrap(),
        lab.path("outside").to_str().unwrap()
    );
    let wheels = [Wheel::new("demo", "1").file("demo/__init__.py", code), Wheel::new("other", "1")];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    let in_new = |name: &str| {
        lab.venv_in(name, false);
        lab.mlpkg(&format!("install demo --python {name} --json"))
    };
    let is_remembered = |install: &mut std::process::Command| {
        lab.write("runs", "");
        let package = &install.exits(0).json()["packages"][0];
        assert_eq!(
            (&package["load_check"], &package["load_check_remembered"]),
            (&"cpu".into(), &lab.read("runs").is_empty().into())
        );
        lab.read("runs").is_empty()
    };
    assert!(!is_remembered(&mut in_new("first")));
    assert!(is_remembered(&mut in_new("second")));
    assert!(!is_remembered(in_new("forced").arg("--reinstall")));
    assert!(!is_remembered(in_new("steered").env("DEMO_ENGINE", "other")));
    assert!(!is_remembered(in_new("searching").env("LD_LIBRARY_PATH", "outside")));
    let mut beside_another = in_new("shared");
    lab.ok("install other --python shared");
    assert!(!is_remembered(&mut beside_another));
    lab.write("outside/setting.py", "OK = False\n");
    in_new("broken").exits(1).says("AssertionError");
}

#[test]
fn a_remembered_load_check_does_not_vouch_for_a_dependency_that_was_changed_in_place() {
    let lab = Lab::new();
    lab.venv(false);
    let wheels = [
        Wheel::new("demo", "1").requires("helper").file("demo/__init__.py", "import helper"),
        Wheel::new("helper", "1"),
    ];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab.ok("install demo --python env");
    lab.ok("uninstall demo --python env");
    fs::write(lab.site().join("helper/__init__.py"), "raise RuntimeError('edited')").unwrap();
    lab.mlpkg("install demo --python env").exits(1).says("edited");
}

#[test]
fn a_remembered_python_is_not_taken_for_one_that_is_laid_out_otherwise() {
    let lab = Lab::new();
    let entry_points = ("*.dist-info/entry_points.txt", "[console_scripts]\ndemo = demo:main\n");
    lab.publish(&Wheel::new("demo", "1").file(entry_points.0, entry_points.1).save(&lab, "."));
    for name in ["first", "second", "third", "env"] {
        lab.venv_in(name, false);
    }
    for name in ["first", "second"] {
        lab.ok(&format!("install demo --python {name}"));
    }
    assert_eq!(lab.files("home/cache/v1/interpreters").len(), 1);
    lab.command("second/bin/python").args(["-c", "import demo"]).exits(0);
    lab.ok("install demo --python pypi/../third");
    assert!(lab.read("third/bin/demo").contains(lab.path("third/bin/python").to_str().unwrap()));
    fs::rename(lab.path("env/lib"), lab.path("elsewhere")).unwrap();
    std::os::unix::fs::symlink("../elsewhere", lab.path("env/lib")).unwrap();
    lab.mlpkg("install demo --python env").exits(1).says("outside its prefix");
}

#[test]
fn nothing_of_an_archive_with_the_wrong_hash_stays_in_the_cache() {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&[Wheel::new("demo", "1"), Wheel::new("evil", "1")].map(|wheel| wheel.save(&lab, ".")).join(" "));
    let is_packed = |path: &PathBuf| !fs::read(path).unwrap().starts_with(b"PK");
    let [one, other] = &Vec::from_iter(lab.files("reg/blobs").into_iter().filter(is_packed))[..] else { panic!() };
    let [first, second] = [one, other].map(|path| fs::read(path).unwrap());
    fs::write(one, second).and_then(|()| fs::write(other, first)).unwrap();
    lab.untouched(&mut lab.mlpkg("install demo --python env"), 4).says("not the file that the index vouches for");
    assert!(!lab.path("home/cache/v1/files").exists() && lab.files("home/cache/v1/tmp").is_empty());
}
