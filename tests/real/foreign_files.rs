//! Files of the user's lie in every directory that mlpkg writes to. No command changes one, however it ends.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    support::{Exits, Lab, project::Project, wheel::Wheel},
    with_uv,
};

const MINE: &str = "mine";
/// The lab's directories that commands write to.
const PLACES: [&str; 11] = ["env", "sdk", "fresh", "home", "reg", "keys", "usb", "copy", "dist", "app", "empty"];

/// Each looks like something of mlpkg's, or of a package that is about to go.
fn names() -> Vec<String> {
    let hash = "ab".repeat(32);
    let plain = [
        "notes.txt",
        ".mlpkg-unfinished",
        ".tmpAb12Cd",
        "2024.notes.json",
        "demo_utils-1-py3.egg",
        "__init__.py.orig",
        "__init__.notes",
        "libdemo.so.bak",
        "v7/features.npy",
        "0123456789ab/done/source",
        "demo-notes.log",
    ];
    plain.map(str::to_owned).into_iter().chain([format!("{hash}.txt")]).collect()
}

/// What lies in one run's scratch directory, one build's or one tool's is mlpkg's, as it made the directory for that.
fn is_private(folder: &Path) -> bool {
    let parent = folder.parent().and_then(Path::file_name).unwrap_or_default();
    ["tmp", "built", "work", "tools", ".mlpkg-work"].iter().any(|name| parent == *name)
}

struct Planted<'a> {
    project: &'a Project,
    builds: PathBuf,
    files: BTreeSet<PathBuf>,
}

impl Planted<'_> {
    fn lab(&self) -> &Lab {
        &self.project.lab
    }

    fn plant(&mut self) {
        let tops = PLACES.iter().filter(|name| **name != "empty").map(|name| self.lab().path(name));
        let is_new = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            // pip's own directories are many, and mlpkg has no business there.
            let is_passed_over = ["v7", "0123456789ab", "pip", "setuptools", "pkg_resources"].contains(&&*name);
            entry.file_type().is_dir() && !is_passed_over && (entry.depth() == 0 || !is_private(entry.path()))
        };
        let walks =
            tops.chain([self.builds.clone()]).map(|top| walkdir::WalkDir::new(top).into_iter().filter_entry(is_new));
        for folder in Vec::from_iter(walks.flatten().flatten().map(walkdir::DirEntry::into_path)) {
            for path in names().iter().map(|name| folder.join(name)).filter(|path| !path.exists()) {
                self.lab().write(&path, MINE);
                self.files.insert(path);
            }
        }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = with_uv(self.lab(), line);
        command.env("MLPKG_BUILD_DIR", &self.builds).env("TMPDIR", self.project.temporary.path());
        command.env("R_PROFILE_USER", self.lab().path("app/profile.R"));
        command
    }

    #[track_caller]
    fn assert_unchanged(&self, after: &str) {
        for path in &self.files {
            assert_eq!(fs::read_to_string(path).ok().as_deref(), Some(MINE), "{} after {after}", path.display());
        }
    }

    /// Runs `line` into a full disk and into a kill, at later and later steps, and then to its end. `undo` makes it
    /// possible again where a run that was struck got through.
    fn run(&mut self, line: &str, undo: &[&str]) {
        for (kind, growth) in [("full", 4), ("kill", 2)] {
            for step in std::iter::successors(Some(1), |step| Some(step * growth)) {
                self.plant();
                let fault = format!("{kind} {}", step - 1);
                let struck = self.lab().strike(&mut self.command(line), &fault);
                self.assert_unchanged(&format!("{fault} in {line}"));
                assert!(struck.is_some() || step > 1, "{line} changes nothing");
                for other in undo {
                    match other.strip_prefix("rm ") {
                        Some(path) => self.lab().command("rm").args(["-rf", path]).output().unwrap(),
                        None => self.command(other).output().unwrap(),
                    };
                }
                if struck.is_none() {
                    break;
                }
            }
        }
        self.plant();
        self.command(line).exits(0);
        self.assert_unchanged(line);
    }
}

#[test]
#[ignore = "needs uv and R"]
fn every_command_leaves_them_as_they_are() {
    let project = Project::new();
    let lab = &project.lab;
    project.spec("[[native]]\nlibrary = ['demo']");
    lab.venv(false);
    Wheel::new("plain", "1").save(lab, "pypi");
    let wheels = [
        Wheel::new("tool", "1").requires("plain").file("tool/old/part.py", "").file("*.data/scripts/tool", ""),
        Wheel::new("tool", "2").file("tool/new/part.py", ""),
        Wheel::new("broken", "1").file("broken/__init__.py", "1 / 0"),
    ];
    lab.publish(&wheels.map(|wheel| wheel.save(lab, ".")).join(" "));
    lab.write("app/mlpkg.toml", "packages = ['tool']\n[hosts]\nnode = {}\n");
    lab.write("app/pyproject.toml", "[project]\nname = 'a'\nversion = '1'\n");
    for line in
        ["install tool@1 --python env", "mirror usb tool@1 --keys keys --for python", "mirror copy --registry lab"]
    {
        lab.ok(line);
    }
    for folder in ["sdk", "dist"] {
        fs::create_dir(lab.path(folder)).unwrap();
    }
    let builds = project.temporary.path().join("builds");
    fs::create_dir(&builds).unwrap();
    let mut planted = Planted { project: &project, builds, files: BTreeSet::new() };
    let publish = format!("registry publish reg {} --keys keys", Wheel::new("late", "1").save(lab, "."));

    let both = "demo --python env --prefix sdk";
    let install = format!("install {both} --spec spec");
    let rows: &[(&str, &[&str])] = &[
        ("install tool@2 --python env", &["install tool@1 --python env"]),
        ("install tool --reinstall --python env", &[]),
        ("install tool --python fresh --create", &["uninstall tool --python fresh"]),
        (&install, &[&format!("uninstall {both}")]),
        ("build demo --spec spec --out dist", &[]),
        (&format!("uninstall {both}"), &[&install]),
        ("lock --project app", &["rm app/mlpkg.lock"]),
        ("sync --project app --python env", &["install tool@1 --python env"]),
        ("hook pip --python env", &["hook pip --python env --remove"]),
        ("hook pip --python env --remove", &["hook pip --python env"]),
        ("hook pip --project app", &["hook pip --project app --remove"]),
        ("hook pip --project app --remove", &["hook pip --project app"]),
        ("hook r", &["hook r --remove"]),
        (&publish, &["registry remove reg late --keys keys"]),
        ("registry yank reg late --keys keys", &["registry yank reg late --keys keys --undo"]),
        ("registry remove reg late --keys keys", &[&publish]),
        ("registry refresh reg --keys keys", &[]),
        ("mirror usb tool --keys keys --for python --archive dist/usb.tar", &[]),
        ("mirror copy --registry lab", &["registry refresh reg --keys keys"]),
        ("registry init empty --keys keys", &["rm empty"]),
        ("registry rotate reg --keys keys --role snapshot", &["registry rotate reg --keys keys --finish"]),
        ("registry add second copy --root copy/root.json", &["registry remove second"]),
    ];
    for (line, undo) in rows {
        planted.run(line, undo);
    }
    // These need no room, so only a kill stops them.
    for line in ["hook r --remove", "registry remove second", "registry gc reg --older-than 0s", "cache clean"] {
        planted.plant();
        assert!(lab.strike(&mut planted.command(line), "kill 0").is_some(), "{line}");
        planted.assert_unchanged(line);
        planted.command(line).exits(0);
        planted.assert_unchanged(line);
    }
    for (line, code) in [
        ("install broken --python env", 1),
        ("install broken --python dist --create", 1),
        ("registry init dist --keys keys", 1),
        ("mirror dist --registry lab", 1),
        ("doctor env --fix --yes", 0),
    ] {
        planted.command(line).exits(code);
        planted.assert_unchanged(line);
    }
}
