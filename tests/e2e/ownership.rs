//! mlpkg deletes and overwrites only what it can show that it made. `real/foreign_files.rs` tries every command.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use crate::support::{Exits, Lab, project::Project, wheel::Wheel};

const INSTALL: &str = "install demo --python env";

fn lab() -> Lab {
    let lab = Lab::new();
    lab.venv(false);
    lab.publish(&Wheel::new("demo", "1").save(&lab, "."));
    lab
}

#[test]
fn create_empties_no_folder_for_a_mark_in_it() {
    let lab = lab();
    for folder in ["env", "plain"] {
        lab.write(format!("{folder}/.mlpkg-unfinished"), "");
        lab.write(format!("{folder}/results/model.pt"), "mine");
    }
    lab.ok("install demo --python env --create");
    lab.mlpkg("install demo --python plain --create").exits(1).says("holds other files");
    assert_eq!([lab.read("env/results/model.pt"), lab.read("plain/results/model.pt")], ["mine"; 2]);
}

#[test]
fn a_create_that_fails_takes_away_its_own_files_alone() {
    let lab = Lab::new();
    let code = "import sys\nfor name in ['train.py', 'bin/tool', 'bin/activate']: open(f'{sys.prefix}/{name}', 'w').write('mine')\n1 / 0";
    lab.publish(&Wheel::new("demo", "1").file("demo/__init__.py", code).save(&lab, "."));
    lab.mlpkg("install demo --python env --create").exits(1).says("ZeroDivisionError");
    assert_eq!(lab.files("env"), ["env/bin/activate", "env/bin/tool", "env/train.py"].map(|path| lab.path(path)));
    assert!(!lab.path("env/lib").exists());
}

#[test]
fn a_created_environment_names_its_own_place() {
    let lab = lab();
    lab.ok("install demo --python new --create");
    let script = ". new/bin/activate && pip --version && python -c 'import demo' && echo \"$PS1\"";
    lab.command("sh").args(["-c", script]).exits(0).says(lab.path("new/lib").to_str().unwrap()).says("(new)");
    let check = "import importlib.metadata as m; assert all(f.size in (None, f.locate().stat().st_size) for f in m.files('pip'))";
    lab.command("new/bin/python").args(["-c", check]).exits(0);
    assert!(!lab.read("new/pyvenv.cfg").contains(".mlpkg-work"));
}

#[test]
fn a_package_whose_name_only_starts_alike_stays() {
    let lab = lab();
    let site = lab.site();
    fs::rename(lab.path(Wheel::new("utils", "1").save(&lab, ".")), site.join("demo_utils-1-py3.egg")).unwrap();
    fs::rename(lab.path(Wheel::new("cuda", "1").save(&lab, ".")), site.join("demo_cuda-1-py3.egg")).unwrap();
    lab.unpack(Wheel::new("demo_plugin", "1"));
    lab.unpack(Wheel::new("demo_gpu", "1").requires("demo"));
    let before = lab.snapshot();
    assert_eq!(lab.ok(&format!("{INSTALL} --json")).json()["removed"], serde_json::json!([]));
    lab.ok("uninstall demo --python env");
    assert_eq!(lab.snapshot(), before);
}

#[test]
fn a_distribution_with_no_list_of_its_files_is_not_removed() {
    let info = "Metadata-Version: 1.1\nName: demo\nVersion: 0.9\n";
    let kinds: [&[(&str, &str)]; 3] = [
        &[("demo-0.9.dist-info/METADATA", info)],
        &[("demo-0.9.egg-info", info)],
        &[("demo-0.9.egg-info/PKG-INFO", info), ("demo-0.9.egg-info/top_level.txt", "demo\n")],
    ];
    for files in kinds {
        let lab = lab();
        for (path, text) in files.iter().chain(&[("demo/old.py", "")]) {
            lab.write(lab.site().join(path), text);
        }
        for flags in ["", "--reinstall", "--dry-run"] {
            lab.untouched(&mut lab.mlpkg(&format!("{INSTALL} {flags}")), 3).says("cannot remove demo 0.9");
        }
    }
}

#[test]
fn a_file_that_no_package_lists_is_neither_overwritten_nor_removed() {
    let lab = lab();
    let site = lab.site();
    lab.write(site.join("demo/__init__.py"), "mine");
    lab.untouched(&mut lab.mlpkg(INSTALL), 3).says("demo/__init__.py was not put there by mlpkg");
    fs::remove_file(site.join("demo/__init__.py")).unwrap();
    lab.ok(INSTALL);
    let mine =
        ["demo/__pycache__/__init__.txt", "demo/notes.txt", "demo-1.dist-info/notes.txt"].map(|path| site.join(path));
    for path in &mine {
        lab.write(path, "mine");
    }
    lab.ok("uninstall demo --python env");
    assert_eq!(lab.files(site.to_str().unwrap()), mine);
    lab.ok(INSTALL);
}

#[test]
fn nothing_changes_behind_a_link_out_of_the_environment() {
    let lab = lab();
    lab.ok(INSTALL);
    fs::rename(lab.site().join("demo"), lab.path("checkout")).unwrap();
    symlink(lab.path("checkout"), lab.site().join("demo")).unwrap();
    let moved = lab.files("checkout");
    for line in ["uninstall demo --python env", "install demo --reinstall --python env"] {
        lab.untouched(&mut lab.mlpkg(line), 3).says("is a link that leads out of");
    }
    assert_eq!(lab.files("checkout"), moved);
}

#[test]
fn a_work_directory_that_mlpkg_did_not_make_is_left_alone() {
    let lab = lab();
    lab.write("env/.mlpkg-work/backup/0", "mine");
    lab.untouched(&mut lab.mlpkg("list --python env"), 0);
    lab.untouched(&mut lab.mlpkg(INSTALL), 1).says("mlpkg did not make it");

    lab.write("outside.txt", "mine");
    lab.write(
        "env/.mlpkg-work/journal.json",
        r#"{"format": 1, "remove": ["../outside.txt"], "add": [], "new_folders": []}"#,
    );
    lab.mlpkg("list --python env").exits(1).says("lies outside it");
    assert_eq!(lab.read("outside.txt"), "mine");
}

#[test]
fn a_python_that_the_system_manages_is_not_changed() {
    let lab = lab();
    // A Python of its own, whose standard library is links to the real one.
    let make = "import os, shutil, sys, sysconfig
real = sysconfig.get_path('stdlib')
own = 'env/' + os.path.relpath(real, sys.base_prefix)
os.makedirs(own, exist_ok=True)
for name in set(os.listdir(real)) - {'site-packages', 'EXTERNALLY-MANAGED'}: os.symlink(f'{real}/{name}', f'{own}/{name}')
shutil.rmtree('env/bin'), os.remove('env/pyvenv.cfg'), os.mkdir('env/bin')
shutil.copy(os.path.realpath(sys.executable), 'env/bin/python')
print(own)";
    let stdlib = lab.command("python3").args(["-c", make]).exits(0).stdout;
    assert!(lab.site().starts_with(lab.path("env")));
    lab.ok(INSTALL);
    lab.write(format!("{}/EXTERNALLY-MANAGED", stdlib.trim()), "");
    for line in ["uninstall demo", "install demo --reinstall", "hook pip"] {
        lab.untouched(&mut lab.mlpkg(&format!("{line} --python env")), 1).says("system's package manager");
    }
}

#[test]
fn cache_clean_takes_its_own_files_from_the_cache_and_the_build_directory() {
    let project = Project::new();
    let lab = &project.lab;
    let builds = project.temporary.path().join("builds");
    let mine = [
        lab.path("home/cache/v1/features.npy"),
        lab.path("home/cache/v2/features.npy"),
        builds.join("work/0123456789ab/done/a"),
    ];
    for path in &mine {
        lab.write(path, "mine");
    }
    lab.write("hook", "exit 1");
    project.install("demo").env("MLPKG_BUILD_DIR", &builds).exits(1);
    assert!(lab.files(builds.to_str().unwrap()).len() > 5);
    project.mlpkg("cache clean").env("MLPKG_BUILD_DIR", &builds).exits(0);
    let mut left = [lab.files("home/cache"), lab.files(builds.to_str().unwrap())].concat();
    left.retain(|path| !path.ends_with("lock") && !path.ends_with("CACHEDIR.TAG"));
    assert_eq!(left, mine);
}

#[test]
fn no_registry_is_made_in_a_directory_that_is_in_use() {
    let lab = lab();
    let root = lab.read("reg/root.json");
    for (path, text) in
        [("root.json", root.as_str()), ("thesis.tex", ""), ("blobs/data.bin", ""), ("metadata/1.root.json", "{}")]
    {
        lab.write(format!("env/usb/{path}"), text);
        for line in
            ["registry init env/usb --keys new", "mirror env/usb --registry lab", "mirror env/usb demo --keys new"]
        {
            lab.untouched(&mut lab.mlpkg(line), 1).says("is in use").says(path);
        }
        fs::remove_dir_all(lab.path("env/usb")).unwrap();
    }
    lab.write("disk/.Trash/old", "");
    lab.ok("mirror disk --registry lab");
}

#[test]
fn gc_and_an_archive_know_the_registrys_files_from_others() {
    let lab = lab();
    lab.ok("mirror usb --registry lab");
    let own = lab.files("usb").len();
    let hash = "ab".repeat(32);
    let mine = [
        "keys/root-1.key".to_owned(),
        "installers/site.key".to_owned(),
        "metadata/2024.notes.json".to_owned(),
        "metadata/9.snapshot.json".to_owned(),
        "targets/.tmpAb12Cd".to_owned(),
        format!("targets/packages/{hash}.demo.json"),
        format!("blobs/{hash}.txt"),
    ];
    for path in &mine {
        lab.write(format!("usb/{path}"), "mine");
    }
    lab.ok("mirror usb --registry lab --archive usb.tar");
    fs::create_dir(lab.path("far")).unwrap();
    lab.command("tar").args(["-xf", "usb.tar", "-C", "far"]).exits(0);
    lab.ok("registry check far/usb");
    // All but `.lock`, and the archive's list besides.
    assert_eq!(lab.files("far").len(), own);
    lab.write(format!("usb/blobs/ab/{hash}"), "mine");
    assert_eq!(lab.ok("registry gc usb --older-than 0s --json").json()["files"], 0);
}

#[test]
fn removing_a_registry_leaves_the_token_beside_its_root() {
    let lab = lab();
    lab.ok("search demo");
    lab.write("home/config/registries/lab/token", "mine");
    lab.ok("registry remove lab");
    assert_eq!(lab.files("home/config/registries"), [lab.path("home/config/registries/lab/token")]);
}

#[test]
fn a_strict_umask_locks_no_reader_out_of_a_registry() {
    let lab = lab();
    let wheel = Wheel::new("other", "1").save(&lab, ".");
    for line in ["refresh reg".to_owned(), format!("publish reg {wheel}")] {
        let script = format!("umask 077 && \"$0\" registry {line} --keys keys");
        lab.command("sh").args(["-c", &script, env!("CARGO_BIN_EXE_mlpkg")]).exits(0);
    }
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode();
    for entry in walkdir::WalkDir::new(lab.path("reg")).into_iter().map(Result::unwrap) {
        let like = if entry.file_type().is_dir() { "reg" } else { "reg/root.json" };
        assert_eq!(mode(entry.path()), mode(&lab.path(like)), "{}", entry.path().display());
    }
}
