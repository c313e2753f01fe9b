//! The commands that mlpkg offers work when they are pasted into a shell.

use std::{fs, path::Path};

use regex::Regex;

use crate::support::{
    Exits, Lab,
    project::Project,
    repository,
    source::Source,
    wheel::{Wheel, publish_core_and_vision},
};

/// Runs `line`, and then the one command that it offers which starts so.
#[track_caller]
fn follow(lab: &Lab, line: &str, code: i32, start: &str) -> String {
    let ran = lab.shell(line).exits(code);
    lab.paste(&ran, start);
    ran.offers(start)
}

fn lab() -> Lab {
    let lab = Lab::new();
    publish_core_and_vision(&lab);
    lab
}

#[test]
fn a_refused_install_offers_one_with_the_same_options() {
    let lab = lab();
    let options = "--python 'my env' --create --offline --gpu 'GTX 1080' --driver 570";
    let line = format!("mlpkg install core@2 {options}");
    assert_eq!(follow(&lab, &line, 3, "mlpkg install core@1"), format!("mlpkg install core@1 {options}"));
    assert_eq!(follow(&lab, &line, 3, "mlpkg install core@2+cpu"), format!("mlpkg install core@2+cpu {options}"));
    assert!(lab.path("my env/bin/python").exists());
    follow(&lab, "mlpkg install core --prefix sdk", 3, "mlpkg install core --python new-env");
    let wheel = Wheel::new("plain", "1").save(&lab, "wheels");
    follow(&lab, &format!("mlpkg resolve {wheel} --python 'my env'"), 2, "mlpkg install");
    follow(&lab, &format!("mlpkg doctor {wheel}"), 2, "mlpkg inspect");
    follow(&lab, "mlpkg resolve core+cuda --gpu sm90 --driver 340", 3, "mlpkg host");
    lab.write("old.json", r#"{"os": "linux", "arch": "x86_64", "glibc": "2.12", "gpus": []}"#);
    follow(&lab, "mlpkg resolve mxnet+cpu --host old.json --build never", 3, "mlpkg info");
    follow(&lab, "mlpkg cache prune --shared 'site cache'", 2, "mlpkg cache share");
}

#[test]
fn a_fault_of_an_environment_offers_its_repair() {
    let lab = lab();
    lab.ok("install core --python env --create");
    follow(&lab, "mlpkg uninstall vision --python env", 1, "mlpkg list");
    lab.write(lab.site().join("core/__init__.py"), "edited");
    follow(&lab, "mlpkg verify --python env", 1, "mlpkg install");
    lab.ok("verify --python env");
    lab.write(lab.site().join("core-2+cpu.dist-info/mlpkg.json"), "damaged");
    follow(&lab, "mlpkg paths core --python env", 1, "mlpkg install");
    for (line, code) in [("mlpkg list --python env", 0), ("mlpkg verify --python env", 1)] {
        lab.write(lab.site().join("core-2+cpu.dist-info/mlpkg.json"), "damaged");
        follow(&lab, line, code, "mlpkg install");
    }
    lab.write(lab.site().join("core-2+cpu.dist-info/RECORD"), "");
    follow(&lab, "mlpkg uninstall core --python env", 3, "mlpkg install");
    lab.ok("verify --python env");
}

#[test]
fn a_project_elsewhere_keeps_its_directory() {
    let lab = lab();
    let sync = "mlpkg sync --project 'my app' --python env --create";
    lab.write("my app/pyproject.toml", "[project]\nname = 'app'\ndependencies = ['core']\n");
    assert_eq!(follow(&lab, sync, 2, "mlpkg lock"), "mlpkg lock --project 'my app'");
    lab.shell(sync).exits(0);
    lab.write("my app/pyproject.toml", lab.read("my app/pyproject.toml") + "[dependency-groups]\nlint = ['vision']\n");
    follow(&lab, "mlpkg lock --project 'my app' --check", 1, "mlpkg lock");
    lab.write("my app/pyproject.toml", lab.read("my app/pyproject.toml").replace("['core']", "['core>=1']"));
    follow(&lab, sync, 1, "mlpkg lock");
    follow(&lab, "mlpkg remove vision --project 'my app' --python env", 2, "mlpkg remove");
    lab.write("my app/mlpkg.lock", "<<<<<<< ours");
    follow(&lab, "mlpkg lock --project 'my app'", 1, "mlpkg lock");
    lab.shell(sync).exits(0);
}

#[test]
fn a_registrys_next_step_keeps_it_and_its_keys() {
    let lab = lab();
    let refresh = follow(&lab, "mlpkg registry init 'new reg' --keys 'new keys'", 0, "mlpkg registry");
    assert_eq!(refresh, "mlpkg registry refresh 'new reg' --keys 'new keys'");
    follow(&lab, "mlpkg registry yank reg absent --keys keys", 1, "mlpkg registry list");
    follow(&lab, "mlpkg registry remove reg vision --keys keys", 0, "mlpkg registry gc");
    follow(&lab, "mlpkg mirror usb core --keys usb-keys", 0, "mlpkg registry refresh");
    follow(&lab, "mlpkg mirror usb core --keys usb-keys", 0, "mlpkg registry add");
    follow(&lab, "mlpkg registry revoke reg nonsense --keys keys", 2, "mlpkg registry check");
    follow(&lab, "mlpkg mirror copy absent --registry lab", 3, "mlpkg registry list");
    follow(&lab, "mlpkg registry add lab 'new reg' --root 'new reg/root.json'", 4, "mlpkg registry remove");
}

#[test]
fn a_source_offers_its_build_and_its_place() {
    let project = Project::new();
    let lab = &project.lab;
    project.spec("[[native]]\nlibrary = ['demo']");
    project.edit_spec("[python]\nimports = [\"demo\"]", "");
    lab.publish("spec");
    follow(lab, "mlpkg mirror usb demo --for prefix --keys usb-keys", 3, "mlpkg build");
    follow(lab, "mlpkg install demo --python env --create", 3, "mlpkg install demo --prefix");
}

/// Those that the code spells out, whichever fault would show them.
#[test]
fn no_fixed_command_in_a_message_lacks_an_argument_or_has_a_placeholder() {
    let command = Regex::new(r"`mlpkg ([^`{]+)`").unwrap();
    let help = Regex::new(r#"Command::help\(.*"#).unwrap();
    let name = Regex::new(r#""([a-z ]+)"[ )]"#).unwrap();
    let placeholder = Regex::new(r"\b[A-Z]{3,}\b|…").unwrap();
    let is_source = |path: &Path| path.extension().is_some_and(|kind| kind == "rs");
    let crates = ["index", "inspect", "system", "registry", "sources", "environment", "builder", "client", "cli"];
    let entries = crates.iter().flat_map(|name| walkdir::WalkDir::new(repository().join(name).join("src")));
    let lab = Lab::new();
    let mut faults = Vec::new();
    let mut count = 0;
    for entry in entries.map(Result::unwrap).filter(|entry| is_source(entry.path())) {
        let text = fs::read_to_string(entry.path()).unwrap();
        for found in help.find_iter(&text).flat_map(|call| name.captures_iter(call.as_str())) {
            lab.ok(&format!("{} --help", &found[1])).says(&format!("Usage: mlpkg {}", &found[1]));
        }
        let lines = text.lines().filter(|line| !line.trim_start().starts_with("//") && !line.contains("Written by"));
        for found in lines.flat_map(|line| command.captures_iter(line)) {
            let said = lab.mlpkg(&found[1]).env("MLPKG_LOG", "mlpkg=none-such").output().unwrap().stderr;
            // The log starts once the arguments are read, and so stops the command before it does anything.
            if placeholder.is_match(&found[1]) || !String::from_utf8_lossy(&said).contains("MLPKG_LOG") {
                faults.push(format!("{} in {}", &found[0], entry.path().display()));
            }
            count += 1;
        }
    }
    assert!(count > 10 && faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_sync_that_is_refused_offers_the_lock_that_cures_it() {
    let lab = lab();
    let sync = "mlpkg sync --project 'my app' --python env --create --gpu sm61 --driver 570";
    let declare = |packages: &str, host: &str| {
        lab.write(
            "my app/mlpkg.toml",
            format!("packages = [{packages}]\n[hosts]\nnode = {{ {host}, driver = '570' }}"),
        );
    };
    let cure = |code: i32, words: &str, edit: &dyn Fn()| {
        let refusal = lab.shell(sync).exits(code);
        edit();
        lab.paste(refusal.says(words), "mlpkg lock --project 'my app'");
        lab.shell(sync).exits(0);
    };
    declare("'core'", "gpus = ['sm90']");
    lab.shell("mlpkg lock --project 'my app'").exits(0);
    cure(3, "add this machine", &|| declare("'core'", "gpus = ['sm61']"));

    declare("'core', 'plain==1'", "gpus = ['sm61']");
    let app = || Wheel::new("app", "1").requires("plain<2");
    for wheel in [Wheel::new("plain", "1"), Wheel::new("plain", "2"), app()] {
        wheel.save(&lab, "pypi");
    }
    cure(1, "was locked", &|| ());

    lab.unpack(app());
    declare("'core', 'plain'", "gpus = ['sm61']");
    lab.shell("mlpkg lock --project 'my app' --upgrade").exits(0);
    cure(3, "would break", &|| declare("'core', 'plain', 'app'", "gpus = ['sm61']"));

    declare("'core', 'app', './own'", "gpus = ['sm61']");
    Source::new("own", "1").save(&lab, "my app/own");
    cure(1, "was locked", &|| ());
    Source::new("own", "1").requires("vision").save(&lab, "my app/own");
    cure(3, "own needs vision", &|| ());
}

#[test]
fn a_hook_that_cannot_follow_an_install_offers_its_renewal() {
    let lab = lab();
    lab.venv(true);
    lab.ok("hook pip --python env");
    lab.write("env/mlpkg-constraints.txt", "the user's own");
    let installed = lab.ok("install core --python env");
    fs::remove_file(lab.path("env/mlpkg-constraints.txt")).unwrap();
    lab.paste(&installed, "mlpkg hook pip");
    assert!(!lab.ok("install vision --python env").stderr.contains("out of date"));
}

#[test]
fn a_sync_is_offered_with_its_entry_its_parts_and_an_environment() {
    let lab = lab();
    for (name, version) in [("numpy", "1.23"), ("requests", "2.31"), ("graphviz", "0.8.4")] {
        Wheel::new(name, version).save(&lab, "pypi");
    }
    let project = |extra: &str| {
        let hosts = "[tool.mlpkg.hosts]\nold = { gpus = ['sm61'], driver = '570' }";
        let extras = format!("[project.optional-dependencies]\nmore = ['{extra}']");
        lab.write("my app/pyproject.toml", format!("[project]\nname = 'app'\n{extras}\n{hosts}"));
        lab.shell("mlpkg lock --project 'my app'").exits(0);
    };
    let options = "--project 'my app' --target old --extra more";
    let creating = format!("mlpkg sync {options} --create");
    project("core");
    assert_eq!(follow(&lab, &format!("mlpkg sync {options}"), 2, "mlpkg sync"), creating);
    lab.command("my app/.venv/bin/python").args(["-c", "import core"]).exits(0);
    project("mxnet==1.9.1");
    assert_eq!(lab.shell(&format!("mlpkg export {options} -o out.txt")).exits(3).offers("mlpkg sync"), creating);
}
