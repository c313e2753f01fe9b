//! `lock` and `sync`.

use std::fs;

use crate::support::{
    Exits, Lab,
    wheel::{Wheel, publish_core_and_vision},
};

const HOSTS: &str =
    "[hosts]\nlaptop = { gpus = [] }\nold = 'old.json'\n[hosts.new]\ngpus = ['sm90']\ndriver = 570.10\n";

fn lab() -> Lab {
    let lab = Lab::new();
    publish_core_and_vision(&lab);
    lab.write("old.json", r#"{"gpus": [61], "driver": "570"}"#);
    lab.write("mlpkg.toml", format!("packages = ['vision']\n{HOSTS}"));
    lab.ok("lock");
    lab
}

fn core(lab: &Lab) -> String {
    lab.python("import core, vision; print(core.VERSION)")
}

#[test]
fn each_host_gets_its_own_entry_or_a_refusal() {
    let lab = lab();
    let rows = [
        ("", "2+cpu"),
        ("--gpu sm61 --driver 570", "1+cu126"),
        ("--gpu sm90 --driver 570", "2+cu126"),
        ("--target old", "1+cu126"),
    ];
    for (host, expected) in rows {
        lab.ok(&format!("sync --python env --create {host}"));
        assert_eq!(core(&lab), expected);
    }
    assert_eq!(lab.untouched(&mut lab.mlpkg("sync --python env --target old --json"), 0).json()["changed"], false);
    lab.untouched(&mut lab.mlpkg("sync --python env --gpu sm75 --driver 570"), 3)
        .says("old: core 1+cu126: no kernels for sm_75");
    lab.untouched(&mut lab.mlpkg("sync --python env --target node"), 2).says("laptop, new, old");
}

#[test]
fn a_lock_is_stable_until_it_is_upgraded() {
    let lab = lab();
    let first = lab.read("mlpkg.lock");
    assert!(first.contains(r#"driver = "570.10""#), "{first}");
    lab.publish(&Wheel::new("vision", "3").save(&lab, "."));
    lab.write("mlpkg.toml", format!("\u{feff}Packages = ['vision']\n\n{HOSTS}").replace('\n', "\r\n"));
    lab.ok("lock --check");
    lab.ok("sync --python env --create");
    assert_eq!((lab.read("mlpkg.lock"), core(&lab).as_str()), (first, "2+cpu"));

    lab.mlpkg("lock --upgrade --check").exits(1);
    lab.ok("lock --upgrade").says("vision 3+cpu");
    lab.ok("sync --python env").says("- core 2+cpu");
    lab.write("mlpkg.toml", format!("packages = ['vision', 'core']\n{HOSTS}"));
    lab.untouched(&mut lab.mlpkg("sync --python env"), 1).says("mlpkg lock");
}

#[test]
fn a_sync_needs_no_index_and_refuses_a_changed_hash() {
    let lab = lab();
    fs::remove_dir_all(lab.path("reg/metadata")).unwrap();
    lab.ok("sync --python env --create --offline");
    let text = lab.read("mlpkg.lock");
    let hash = &text.split("sha256 = \"").nth(1).unwrap()[..64];
    for changed in [text.replacen(hash, &"0".repeat(64), 1), text.replace(hash, &"0".repeat(64))] {
        lab.write("mlpkg.lock", changed);
        lab.untouched(&mut lab.mlpkg("sync --python env"), 4).says("was changed");
    }
}

#[test]
fn mistakes_in_a_project_name_their_key() {
    let lab = Lab::new();
    lab.mlpkg("lock").exits(2).says("no mlpkg.toml");
    let rows = [
        ("package = ['a']", "`package`"),
        ("packages = 'a'", "a list"),
        ("packages = ['a']\n[hosts.a]\ngpu = 61", "`gpu`"),
        ("packages = ['a']\nhosts.a = 'absent.json'", "absent.json"),
        ("packages = ['a']\nformat = 2", "upgrade mlpkg"),
    ];
    for (text, words) in rows {
        lab.write("mlpkg.toml", text);
        lab.mlpkg("lock").exits(2).says(words);
    }
}

#[test]
fn a_mirror_carries_a_lock_and_mlpkg_itself() {
    let lab = lab();
    lab.write("dist/mlpkg", "a program");
    let wheel = Wheel::new("mlpkg", "0.1.0").save(&lab, "dist");
    lab.ok(&format!("mirror usb --locked mlpkg.lock --keys site --carry dist/mlpkg {wheel}"));
    lab.ok("registry check usb");
    let server = lab.serve("usb");
    assert_eq!(server.page("/installers/mlpkg"), "a program");
    assert!(server.page("/simple/mlpkg/").contains("mlpkg-0.1.0-py3-none-any.whl"));
    lab.ok("registry remove lab");
    lab.ok("registry add site usb --root usb/root.json");
    lab.ok("sync --python env --create --target old --offline");
    assert_eq!(core(&lab), "1+cu126");
}

#[test]
fn a_sync_keeps_what_pips_packages_need() {
    let lab = lab();
    lab.ok("sync --python env --create");
    let user = Wheel::new("user", "1").requires("vision").save(&lab, ".");
    let site = lab.python("import sysconfig; print(sysconfig.get_path('purelib'))");
    lab.command("python3").args(["-m", "zipfile", "-e", &user, &site]).exits(0);
    lab.write("mlpkg.toml", format!("packages = ['core']\n{HOSTS}"));
    lab.ok("lock");
    lab.ok("sync --python env");
    assert_eq!(core(&lab), "2+cpu");
}

fn removed_by_sync(lab: &Lab) -> Vec<serde_json::Value> {
    let synced = lab.ok("sync --python env --json").json();
    synced["removed"].as_array().unwrap().iter().map(|gone| gone["name"].clone()).collect()
}

/// Locks `packages` for a host like this one.
fn lock_only(lab: &Lab, packages: &str) {
    lab.write("mlpkg.toml", format!("packages = [{packages}]\n[hosts]\nlaptop = {{ gpus = [] }}"));
    lab.ok("lock");
}

#[test]
fn a_sync_removes_only_what_mlpkg_brought_and_nothing_needs() {
    let lab = lab();
    lab.venv(false);
    for name in ["pip", "moved", "fast", "optional", "spare"] {
        Wheel::new(name, "2").save(&lab, "pypi");
    }
    Wheel::new("middle", "2").requires("fast; extra == 'speed'").requires("spare; extra == 'other'").save(&lab, "pypi");
    let needs = ["pip>=2", "moved>=2", "middle", "fast", "optional", "spare"];
    lab.publish(&needs.into_iter().fold(Wheel::new("demo", "1"), Wheel::requires).save(&lab, "."));
    lab.unpack(Wheel::new("moved", "1"));
    lab.unpack(Wheel::new("tool", "1").requires("middle[speed]").requires("optional; extra == 'more'"));
    lab.ok("install demo --python env").says("- moved 1");
    assert_eq!(removed_by_sync(&lab), ["demo", "spare"]);
}

#[test]
fn a_sync_breaks_no_package_of_pips() {
    let lab = lab();
    lock_only(&lab, "'core@1'");
    lab.ok("sync --python env --create");
    lab.unpack(Wheel::new("app", "1").requires("core<2; extra == 'fast'"));
    lab.unpack(Wheel::new("tool", "1").requires("app[fast]"));
    lock_only(&lab, "'core@2'");
    lab.untouched(&mut lab.mlpkg("sync --python env"), 3).says("app 1 needs core<2, and the lock has 2");
}

#[test]
fn a_sync_refuses_a_lock_for_another_host_or_python() {
    let lab = lab();
    lab.venv(false);
    let project = lab.read("mlpkg.toml");
    for changed in
        [project.replace("sm90", "sm80"), project.replace("570.10", "580"), format!("python = '3.2'\n{project}")]
    {
        lab.write("mlpkg.toml", changed);
        lab.untouched(&mut lab.mlpkg("sync --python env"), 1).says("is not as it was locked");
    }
    lab.write("mlpkg.toml", "packages = ['vision']");
    lab.ok("lock");
    lab.ok("sync --python env");
    lab.write("mlpkg.toml", "packages = ['vision']\npython = '3.2'");
    lab.untouched(&mut lab.mlpkg("sync --python env"), 1).says("`python` is not as it was locked");
}

#[test]
fn a_sync_tells_of_an_extra_that_it_may_break() {
    let lab = lab();
    lock_only(&lab, "'core@1'");
    lab.ok("sync --python env --create");
    lab.unpack(Wheel::new("app", "1").requires("core<2; extra == 'fast'"));
    lock_only(&lab, "'core@2'");
    lab.ok("sync --python env").says("for an extra, app 1 needs core<2, and the lock has 2");
}

#[test]
fn a_sync_keeps_what_each_kind_of_egg_needs() {
    let lab = lab();
    lab.venv(false);
    let needs = ["linked", "marked", "optional", "zipped", "unused"];
    for name in needs {
        Wheel::new(name, "1").save(&lab, "pypi");
    }
    lab.publish(&needs.into_iter().fold(Wheel::new("demo", "1"), Wheel::requires).save(&lab, "."));
    lab.ok("install demo --python env");
    let site = lab.site();
    lab.write(site.join("my-tool.egg-link"), format!("{}\n.", lab.path("checkout").display()));
    lab.write("checkout/my_tool.egg-info/requires.txt", "linked\n");
    let sections =
        "\r\n[:python_version >= '3']\r\nmarked\r\n[more]\r\noptional\r\n[old:python_version < '3']\r\nunused\r\n";
    lab.write(site.join("app-1.egg-info/requires.txt"), sections);
    let egg = Wheel::new("packed", "1").file("EGG-INFO/requires.txt", "zipped").save(&lab, ".");
    fs::rename(lab.path(egg), site.join("packed-1-py3.egg")).unwrap();
    assert_eq!(removed_by_sync(&lab), ["demo", "unused"]);
}

#[test]
fn a_second_sync_changes_nothing_where_two_wheels_share_a_file() {
    let lab = Lab::new();
    lab.venv(false);
    for name in ["cv_full", "cv_headless"] {
        Wheel::new(name, "1").file("cv/build.py", name).save(&lab, "pypi");
    }
    lock_only(&lab, "'cv-full', 'cv-headless'");
    lab.ok("sync --python env");
    assert_eq!(lab.untouched(&mut lab.mlpkg("sync --python env --json"), 0).json()["changed"], false);
}
