//! Files of the user's lie in every directory that mlpkg writes to. No command changes one, however it ends.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    support::{Exits, Lab, fatbin::compile, project::Project, wheel::Wheel},
    with_uv,
};

const MINE: &str = "mine";
/// The lab's directories that commands write to.
const PLACES: [&str; 12] = ["env", "sdk", "rlib", "fresh", "home", "reg", "keys", "safe", "usb", "copy", "dist", "app"];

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
        let tops = PLACES.iter().map(|name| self.lab().path(name));
        let is_new = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            // The directories of pip and uv are many, and mlpkg has no business there.
            let is_passed_over =
                ["v7", "0123456789ab", "pip", "uv-cache", "setuptools", "pkg_resources"].contains(&&*name);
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

    /// A line that starts with `!` is the shell's.
    fn undo(&mut self, line: &str) {
        if let Some(script) = line.strip_prefix("! ") {
            self.lab().command("sh").args(["-c", script]).exits(0);
            self.files.retain(|path| path.exists());
        } else {
            self.command(line).output().unwrap();
            self.assert_unchanged(line);
        }
    }

    /// Runs `line` into a failing disk and into a kill, at later and later steps, and then to its end. `undo` makes it
    /// possible again where a run that was struck got through.
    fn run(&mut self, line: &str, undo: &[&str]) {
        for (kind, growth) in [("error", 9), ("kill", 3)] {
            for step in std::iter::successors(Some(1), |step| Some(step * growth)) {
                self.plant();
                let fault = format!("{kind} {}", step - 1);
                let struck = self.lab().strike(&mut self.command(line), &fault);
                self.assert_unchanged(&format!("{fault} in {line}"));
                assert!(struck.is_some() || step > 1, "{line} changes nothing");
                self.plant();
                for other in undo {
                    self.undo(other);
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

fn on_environments(planted: &mut Planted<'_>) {
    planted.run("install tool@2 --python env", &["install tool@1 --python env"]);
    planted.run("install tool --reinstall --python env", &[]);
    let create = "install tool --python fresh --create";
    planted.run(create, &[create, "! rm -rf fresh"]);
    let all = "demo --python env --prefix sdk --r-lib rlib";
    let [install, uninstall] = [format!("install {all} --spec spec"), format!("uninstall {all}")];
    // A folder that only foreign files have kept is no R package, and an install refuses it.
    let clear = "! rm -rf rlib/demo";
    planted.run(&install, &[&uninstall, clear]);
    planted.run(&uninstall, &[&uninstall, clear, &install]);
    planted.run("build demo --spec spec --out dist", &[]);
    planted.run("lock --project app", &["! rm -f app/mlpkg.lock"]);
    planted.run("sync --project app --python env", &["install tool@1 --python env"]);

    // A second variant over the same folder is what the doctor repairs.
    let variant = Wheel::new("tool_gpu", "2").file("tool/libtool.so", "").save(planted.lab(), ".");
    let damage = format!("! python3 -m zipfile -e {variant} env/lib/*/site-packages");
    planted.undo(&damage);
    planted.run("doctor env --fix --yes", &["list --python env", &damage]);
    for line in ["install broken --python env", "install broken --python dist --create"] {
        planted.command(line).exits(1);
        planted.assert_unchanged(line);
    }
}

fn on_hooks(planted: &mut Planted<'_>) {
    for hook in ["hook pip --python env", "hook pip --project app", "hook r"] {
        let remove = format!("{hook} --remove");
        planted.run(hook, &[&remove]);
        planted.run(&remove, &[hook]);
    }
}

fn on_registries(planted: &mut Planted<'_>) {
    let publish = format!("registry publish reg {} --keys keys", Wheel::new("late", "1").save(planted.lab(), "."));
    let remove = "registry remove reg late --keys keys";
    let refresh = "registry refresh reg --keys keys";
    planted.run(&publish, &[remove]);
    planted.run("registry yank reg late --keys keys", &["registry yank reg late --keys keys --undo"]);
    planted.run(remove, &[&publish]);
    planted.run(refresh, &[]);
    planted.run("mirror usb tool --keys keys --for python --carry app/mlpkg.toml --archive dist/usb.tar", &[]);
    planted.run("mirror usb --locked app/mlpkg.lock --keys keys", &[]);
    planted.run("mirror copy --registry lab", &[refresh]);
    planted.run("registry init empty --keys keys", &["! rm -rf empty"]);
    let add = "registry add second copy --root copy/root.json";
    planted.run(add, &["registry remove second"]);
    planted.run("registry remove second", &[add]);
    planted.run("registry gc reg --older-than 0s", &[refresh]);
    for line in ["registry init dist --keys keys", "mirror dist --registry lab"] {
        planted.command(line).exits(1);
        planted.assert_unchanged(line);
    }
}

fn on_keys(planted: &mut Planted<'_>) {
    let finish = "registry rotate reg --keys keys --finish";
    planted.run("registry rotate reg --keys keys --role snapshot", &[finish]);
    // A key is revoked only once, so each try gets the registry and the keys as they were.
    let roles = planted.lab().ok("registry check reg --json").json()["root"]["roles"].clone();
    planted.lab().command("sh").args(["-c", "mkdir saved && cp -a reg keys saved"]).exits(0);
    planted.run(
        &format!("registry revoke reg {} --keys keys", roles[2]["keys"][0].as_str().unwrap()),
        &["! rm -r reg keys && cp -a saved/. ."],
    );
    planted.lab().command("sh").args(["-c", "mv keys/root-*.key safe"]).exits(0);
    planted.command("registry rotate reg --keys keys").exits(1).says("not in force yet");
    planted.run("registry sign keys/next-root.json --keys safe", &[]);
}

fn on_the_catalog_and_the_cache(planted: &mut Planted<'_>) {
    let spec = "format = 1\nname = 'plain'\nsummary = ''\nlicence = 'MIT'\n[python]\nimports = ['plain']\n\
                [upstream]\nversions = []\n[[upstream.distribution]]\nname = 'plain'\n";
    planted.lab().write("app/specs/plain/spec.toml", spec);
    planted.run("catalog add plain@1 --specs app/specs --out dist", &[]);
    planted.run("catalog generate plain --remeasure --specs app/specs --out dist", &[]);
    planted.run("cache clean", &["install tool --reinstall --python env"]);
}

#[test]
#[ignore = "needs uv and R"]
fn every_command_leaves_them_as_they_are() {
    let project = Project::new();
    let lab = &project.lab;
    crate::r::add_binding(&project, "", "");
    lab.venv(false);
    Wheel::new("plain", "1").save(lab, "pypi");
    let library = compile(&lab.path("c"), "libtool.so", "int value;", &[], &[]);
    let wheels = [
        Wheel::new("tool", "1").requires("plain").file("tool/old/part.py", "").file("*.data/scripts/tool", ""),
        Wheel::new("tool", "2").file("tool/new/part.py", "").file("tool/libtool.so", library),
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
    let builds = project.temporary.path().join("builds");
    for folder in [lab.path("sdk"), lab.path("rlib"), lab.path("dist"), lab.path("safe"), builds.clone()] {
        fs::create_dir(folder).unwrap();
    }
    let mut planted = Planted { project: &project, builds, files: BTreeSet::new() };
    for commands in [on_environments, on_hooks, on_registries, on_keys, on_the_catalog_and_the_cache] {
        commands(&mut planted);
    }
}
