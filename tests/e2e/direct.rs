//! Requests for a directory, a file, a URL, a git repository or a source archive, in `install` and in a lock.

use std::fs;

use mlpkg_index::Sha256;

use crate::support::{
    Exits, Lab,
    server::{Reply, Server},
    source::Source,
    wheel::{Wheel, publish_core_and_vision},
};

fn lab() -> Lab {
    let lab = Lab::new();
    lab.write("host.json", r#"{"gpus": [61], "driver": "570"}"#);
    lab.venv(false);
    publish_core_and_vision(&lab);
    Wheel::new("plain", "1").save(&lab, "pypi");
    Wheel::new("core", "9").save(&lab, "pypi");
    lab
}

fn git_url(lab: &Lab, folder: &str) -> String {
    format!("git+file://{}", lab.path(folder).display()).replace(' ', "%20")
}

#[test]
fn an_editable_project_gets_the_build_that_fits_and_follows_its_edits() {
    let lab = lab();
    Source::new("mine", "1").requires("core").extra("dev", "plain").save(&lab, "mine");
    lab.write("mine/wanted.txt", "-e .[dev]\n");
    let mut install = lab.mlpkg("install -r wanted.txt --python ../env");
    install.current_dir(lab.path("mine")).env("PIP_FIND_LINKS", "../pypi").exits(0);
    assert_eq!(lab.installed(), ["core-1+cu126", "mine-1", "plain-1"]);
    lab.write("mine/src/mine.py", "def main(): print('edited')");
    assert_eq!(lab.command("env/bin/mine").exits(0).stdout, "edited\n");
    assert!(lab.read(lab.site().join("mine-1.dist-info/direct_url.json")).contains(r#""editable":true"#));
    lab.ok("verify --python env");
    lab.ok("uninstall mine --python env");
    assert!(lab.path("mine/src/mine.py").exists() && !lab.path("env/bin/mine").exists());
}

#[test]
fn each_kind_of_place_is_taken_as_an_argument() {
    let lab = lab();
    let server = Server::start(lab.path("www"), |_, _| Reply::Normal);
    Source::new("folder", "1").requires("core").save(&lab, "folder");
    Source::new("cloned", "1").commit(&lab, "repo");
    Wheel::new("remote", "1+local").requires("plain").save(&lab, "www");
    let requests = [
        "./folder".to_owned(),
        Wheel::new("file", "1").save(&lab, "dist"),
        Source::new("packed", "1").save_sdist(&lab, "dist"),
        format!("{}/remote-1%2blocal-py3-none-any.whl?download=1", server.url),
        git_url(&lab, "repo"),
    ];
    lab.mlpkg("install --python env").args(requests).exits(0);
    let expected = ["cloned-1", "core-1+cu126", "file-1", "folder-1", "packed-1", "plain-1", "remote-1+local"];
    assert_eq!(lab.installed(), expected);
    lab.python("import cloned, file, folder, packed, remote");
    let absent = format!("absent @ {}/absent-1-py3-none-any.whl", server.url);
    lab.untouched(lab.mlpkg("install --python env").arg(absent), 1).says("cannot read the package");
    assert!(!lab.site().join("plain-1.dist-info/direct_url.json").exists());
}

#[test]
fn a_source_is_built_with_the_registrys_own_package() {
    let lab = lab();
    Source::new("ext", "1").built_with("core").built_with("plain").requires("core").save_sdist(&lab, "pypi");
    lab.ok("install ext --python env");
    let built_with = lab.python("import core, ext_built; print(core.VERSION, *ext_built.WITH)");
    assert_eq!(built_with, "1+cu126 1+cpu 1");

    fs::remove_dir_all(lab.path("env")).unwrap();
    lab.venv(false);
    lab.ok("install ext --python env --gpu sm90");
    assert_eq!(lab.python("import ext_built; print(ext_built.WITH[0])"), "2+cpu", "the earlier build is not reused");
}

#[test]
fn a_wheel_beats_a_source_unless_no_binary_says_otherwise() {
    let lab = lab();
    Source::new("plain", "1").save_sdist(&lab, "pypi");
    Source::new("plain", "2").save_sdist(&lab, "pypi");
    let rows =
        [("plain", "plain-1", false), ("plain==1 --no-binary plain", "plain-1", true), ("plain==2", "plain-2", true)];
    for (line, expected, is_built) in rows {
        lab.ok(&format!("install {line} --reinstall --python env"));
        assert_eq!(lab.installed(), [expected]);
        assert_eq!(lab.site().join("plain_built.py").exists(), is_built, "{line}");
    }
    lab.mlpkg("install plain==2 --only-binary :all: --reinstall --python env").exits(3);
}

#[test]
fn a_source_with_another_hash_is_never_run() {
    let lab = lab();
    let path = Source::new("ext", "1").save_sdist(&lab, "pypi");
    let hash = Sha256::of(fs::read(lab.path(&path)).unwrap());
    lab.write("wanted.txt", format!("ext==1 --hash=sha256:{hash}"));
    lab.ok("install -r wanted.txt --python env");
    lab.ok("uninstall ext --python env");
    lab.ok("cache clean");
    lab.write("sources/ext-1/backend.py", format!("open({:?}, 'w')", lab.path("ran").to_str().unwrap()));
    lab.command("tar").args(["-C", "sources", "-czf", &path, "ext-1"]).exits(0);
    lab.untouched(&mut lab.mlpkg("install -r wanted.txt --python env"), 4);
    assert!(!lab.path("ran").exists());
}

#[test]
fn a_failed_build_changes_nothing_and_shows_its_error() {
    let lab = lab();
    Source::new("mine", "1").save(&lab, "mine");
    lab.write("mine/backend.py", "raise SystemExit('no compiler here')");
    let ran = lab.untouched(&mut lab.mlpkg("install core ./mine --python env"), 1);
    ran.says("no compiler here");
}

#[test]
fn a_lock_holds_each_kind_and_moves_with_its_project() {
    let lab = lab();
    let server = Server::start(lab.path("www"), |_, _| Reply::Normal);
    Source::new("mine", "1").requires("core").requires("ext").save(&lab, "project");
    Source::new("ext", "1").save_sdist(&lab, "pypi");
    Wheel::new("file", "1").save(&lab, "project/wheels");
    Wheel::new("remote", "1+local").save(&lab, "www");
    let commit = Source::new("cloned", "1").commit(&lab, "repo");
    let packages = [
        "-e .".to_owned(),
        "wheels/file-1-py3-none-any.whl".to_owned(),
        format!("remote @ {}/remote-1%2blocal-py3-none-any.whl?download=1", server.url),
        format!("cloned @ {}", git_url(&lab, "repo")),
    ];
    lab.write("project/mlpkg.toml", format!("packages = {packages:?}"));
    lab.ok("lock --project project");
    let text = lab.read("project/mlpkg.lock");
    assert!(text.contains("format = 2") && text.contains(&commit) && text.contains("ext-1.tar.gz"), "{text}");

    Source::new("cloned", "2").commit(&lab, "repo");
    fs::rename(lab.path("project"), lab.path("moved")).unwrap();
    lab.ok("lock --project moved --check");
    lab.ok("sync --project moved --python env");
    assert_eq!(lab.installed(), ["cloned-1", "core-1+cu126", "ext-1", "file-1", "mine-1", "remote-1+local"]);
    assert!(lab.python("import mine; print(mine.__file__)").ends_with("moved/src/mine.py"));
    assert_eq!(lab.untouched(&mut lab.mlpkg("sync --project moved --python env --json"), 0).json()["changed"], false);

    lab.ok("lock --project moved --upgrade");
    lab.ok("sync --project moved --python env").says("+ cloned 2");
    Wheel::new("file", "1").file("other.py", "").save(&lab, "moved/wheels");
    lab.ok("uninstall file --python env");
    lab.ok("cache clean");
    lab.untouched(&mut lab.mlpkg("sync --project moved --python env"), 4);
}
