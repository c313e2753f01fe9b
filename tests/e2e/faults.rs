//! `kill -9` and a full disk, at each call by which a command changes a file.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    fs,
};

use mlpkg_index::text;
use walkdir::{DirEntry, WalkDir};

use crate::support::{Exits, Lab, lasting_hash, project::Project, wheel::Wheel};

const TEMPORARY: &str = "home/cache/v1/tmp";

/// Runs `line` with a fault at its first step, then at its second, and so on, each time on `folders` as they are now.
/// `state` is what the next command finds, which must be the old or the new. Run again, the command gives the new.
fn strike_each_step<T: Clone + PartialEq + Debug>(lab: &Lab, line: &str, folders: &[&str], state: impl Fn() -> T) {
    let state = once_for_each(|| listing(lab, folders), state);
    let mut gone_on_from = BTreeSet::new();
    let old = state();
    fs::create_dir(lab.path("saved")).unwrap();
    lab.command("cp").arg("-a").args(folders).arg("saved").exits(0);
    lab.ok(line);
    let new = state();
    assert_ne!(old, new);
    for kind in ["kill", "full"] {
        let mut olds = 0;
        let mut news = 0;
        for step in 0.. {
            for folder in folders {
                fs::remove_dir_all(lab.path(folder)).unwrap();
            }
            lab.command("cp").args(["-a", "saved/.", "."]).exits(0);
            let fault = format!("{kind} {step}");
            let Some((code, said)) = lab.strike(&mut lab.mlpkg(line), &fault) else { break };
            let found = state();
            match (kind, code) {
                ("kill", None) => assert!(found == old || found == new, "{fault}: {found:#?}"),
                ("full", Some(0)) => assert_eq!(found, new, "{fault}"),
                ("full", Some(1)) => {
                    assert_eq!(found, old, "{fault}: {said}");
                    assert!(said.contains("No space left") && said.contains("make room"), "{fault}: {said}");
                }
                _ => panic!("{fault} ended with {code:?}: {said}"),
            }
            if found == new {
                news += 1;
                continue;
            }
            olds += 1;
            // Many steps leave the same files, and from those the command would only do the same again.
            let has_leftovers = fs::read_dir(lab.path(TEMPORARY)).is_ok_and(|mut left| left.next().is_some());
            if !gone_on_from.insert((listing(lab, folders), has_leftovers)) {
                continue;
            }
            lab.ok(line);
            assert_eq!(state(), new, "{fault}, then again");
            assert_eq!(fs::read_dir(lab.path(TEMPORARY)).into_iter().flatten().count(), 0, "{fault}");
        }
        assert!(olds > 5 && (news > 0 || kind == "full" || !folders.contains(&"env")), "{kind}: {olds}, {news}");
    }
}

/// `state`, which is not run again on `files` that it has already passed and left as they were.
fn once_for_each<T: Clone>(files: impl Fn() -> Vec<String>, state: impl Fn() -> T) -> impl Fn() -> T {
    let passed = RefCell::new(BTreeMap::<Vec<String>, T>::new());
    move || {
        let before = files();
        if let Some(known) = passed.borrow().get(&before) {
            return known.clone();
        }
        let found = state();
        if files() == before {
            passed.borrow_mut().insert(before, found.clone());
        }
        found
    }
}

/// All that lies under `folders`, each file with its hash. The cache's temporary files are never read by a later run.
fn listing(lab: &Lab, folders: &[&str]) -> Vec<String> {
    let entries = folders.iter().flat_map(|folder| WalkDir::new(lab.path(folder)).sort_by_file_name());
    let lasting = entries.map(Result::unwrap).filter(|entry| !entry.path().starts_with(lab.path(TEMPORARY)));
    let describe = |entry: DirEntry| {
        let hash = entry.file_type().is_file().then(|| lasting_hash(entry.path()));
        format!("{} {}", entry.path().display(), text::list(hash))
    };
    lasting.map(describe).collect()
}

/// `demo` 2 swaps a file for a folder, and needs another `helper`.
fn with_two_releases() -> Lab {
    let lab = Lab::new();
    lab.venv(false);
    let wheels = [
        Wheel::new("demo", "1").file("demo/part", ""),
        Wheel::new("demo", "2").file("demo/part/inner", "").requires("helper"),
        Wheel::new("helper", "1"),
    ];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab
}

fn strike_environment(lab: &Lab, line: &str) {
    strike_each_step(lab, line, &["env", "home"], || {
        lab.ok("verify --python env");
        listing(lab, &["env"])
    });
}

#[test]
fn in_an_install() {
    strike_environment(&with_two_releases(), "install demo@1 --python env");
}

#[test]
fn in_an_upgrade() {
    let lab = with_two_releases();
    lab.ok("install demo --python env");
    lab.ok("uninstall helper --python env");
    lab.ok("install demo@1 --python env");
    strike_environment(&lab, "install demo --upgrade --python env");
}

#[test]
fn in_an_uninstall() {
    let lab = with_two_releases();
    lab.ok("install demo@1 --python env");
    strike_environment(&lab, "uninstall demo --python env");
}

/// The next command names only one of the two, and settles both.
fn strike_two_targets(lab: &Lab, line: &str, next: &str) {
    strike_each_step(lab, line, &["env", "sdk"], || {
        lab.ok(next);
        let files = ["env", "sdk"].into_iter().flat_map(|folder| lab.files(folder));
        // A lock, and a stage that was never committed, wait for a command on that environment.
        let installed = files.filter(|path| !path.to_string_lossy().contains(".mlpkg-work"));
        Vec::from_iter(installed.map(|path| format!("{} {}", path.display(), lasting_hash(&path))))
    });
}

fn with_a_build_for_two_targets() -> Project {
    let project = Project::new();
    project.spec("[[native]]\nlibrary = ['demo']");
    project.lab.venv(false);
    project.lab.write("sdk/notes.txt", "");
    project.ok("build demo --spec spec --out dist");
    let wheel = project.lab.files("dist").remove(0);
    project.lab.publish(&format!("dist/{} --spec spec", wheel.file_name().unwrap().display()));
    project.ok("install demo --python env --prefix sdk");
    project
}

#[test]
fn in_an_install_into_two_targets() {
    let project = with_a_build_for_two_targets();
    project.ok("uninstall demo --python env --prefix sdk");
    strike_two_targets(&project.lab, "install demo --python env --prefix sdk", "list --prefix sdk");
}

#[test]
fn in_an_uninstall_from_two_targets() {
    let project = with_a_build_for_two_targets();
    strike_two_targets(&project.lab, "uninstall demo --python env --prefix sdk", "list --python env");
}

/// What `registry` lists, once every file that it names has been checked.
fn checked(lab: &Lab, registry: &str) -> [serde_json::Value; 2] {
    let report = lab.ok(&format!("registry check {registry} --root reg/root.json --json")).json();
    [report["packages"].clone(), report["blobs"].clone()]
}

#[test]
fn in_a_publish() {
    let lab = with_two_releases();
    let line = format!("registry publish reg {} --keys keys", Wheel::new("other", "1").save(&lab, "."));
    strike_each_step(&lab, &line, &["reg", "keys"], || checked(&lab, "reg"));
}

#[test]
fn in_a_mirror() {
    let lab = with_two_releases();
    lab.ok("mirror copy --registry lab");
    lab.publish(&Wheel::new("other", "1").save(&lab, "."));
    strike_each_step(&lab, "mirror copy --registry lab", &["copy", "home"], || checked(&lab, "copy"));
}

#[test]
fn in_a_mirror_of_requests() {
    let lab = with_two_releases();
    lab.ok("mirror usb demo@1 --keys keys --for python");
    strike_each_step(&lab, "mirror usb helper --keys keys --for python", &["usb", "keys", "home"], || {
        lab.ok("registry check usb --json").json()["blobs"].clone()
    });
}
